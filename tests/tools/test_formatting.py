"""Sanitization of text from external services."""

from hypothesis import given
from hypothesis import strategies as st

from ivy_router.tools.formatting import build_source, wrap_in_tag


@given(st.text(), st.text() | st.text().map(lambda path: f"https://example.org/{path}"))
def test_source_is_one_line_without_markup(title, url):
    if source := build_source(title, url):
        source_text = source.title + source.url
        assert source.url.startswith("http")
        assert " " not in source.url
        assert source_text.isprintable()
        assert set("<>[]`").isdisjoint(source_text)


@given(st.lists(st.sampled_from(["</web>", "< / WEB >", "<", "/web", "x", "\n"])).map("".join))
def test_wrapped_text_cannot_close_its_tag(text):
    assert wrap_in_tag("web", text).lower().replace(" ", "").count("</web") == 1
