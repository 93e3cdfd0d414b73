"""The level and the extent of each way to write a workspace mark."""

import json
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.state.labels import PUBLIC, Level
from ivy_router.workspace.chunking import MEMORY_LABEL
from ivy_router.workspace.markdown import parse_markdown_lines
from ivy_router.workspace.marked_text import MarkedLines
from ivy_router.workspace.marks import find_evident_marks, has_opener_fragment
from tests.workspace import mark_cases as cases

MARKS = [
    *((mark, Level.PRIVATE, False) for mark in (*cases.EVIDENT_PRIVATE, *cases.WORKSPACE_ONLY_PRIVATE)),
    *((mark, Level.SEALED, False) for mark in cases.EVIDENT_SEALED),
    *((mark, Level.PRIVATE, True) for mark in cases.UNCLEAR_PRIVATE),
    *((mark, Level.SEALED, True) for mark in cases.UNCLEAR_SEALED),
]


def assert_coverage(text, level):
    lines = parse_markdown_lines(text)
    for word, expected_level in (("covered", level), ("visible", Level.PUBLIC)):
        count = sum(line.text.lower().count(word) for line in lines if line.label.level is expected_level)
        assert count == text.lower().count(word), text


@pytest.mark.parametrize(("mark", "level", "is_reported"), MARKS)
def test_mark_sets_level_in_every_layout(mark, level, is_reported):
    for layout in cases.LAYOUTS.values():
        text = layout.format(mark)
        assert_coverage(text, level)
        assert any(line.mark_problem for line in parse_markdown_lines(text)) == is_reported, text


@pytest.mark.parametrize("name", cases.DOCUMENTS)
def test_mark_covers_its_extent(name):
    assert_coverage(cases.DOCUMENTS[name], Level.PRIVATE)


@pytest.mark.parametrize("text", cases.ORDINARY_TEXT)
def test_ordinary_text_is_unchanged_and_unreported(text):
    (line,) = parse_markdown_lines(f"- Use tabs {text}")
    assert (line.text, line.label, line.mark_problem) == (f"- Use tabs {text}", PUBLIC, None)


def test_sealed_child_of_private_item_seals_its_own_children():
    lines = parse_markdown_lines("- a <!-- private -->\n  - b <!-- sealed -->\n    - c\n  - d\n- e")
    assert [str(line.label.level) for line in lines] == ["private", "sealed", "sealed", "private", "public"]


@given(
    mark=st.sampled_from(MARKS),
    layout=st.sampled_from(list(cases.LAYOUTS.values())),
    change_case=st.sampled_from([str, str.upper, str.title]),
    bom=st.sampled_from(["", "\ufeff"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r", "  \n"]),
)
def test_mark_survives_case_bom_and_line_ending(mark, layout, change_case, bom, line_ending):
    spelling, level, _ = mark
    spelling = spelling if "&" in spelling else change_case(spelling)  # entity names are case-sensitive
    assert_coverage(bom + layout.format(spelling).replace("\n", line_ending), level)


@given(word=st.sampled_from(["private", "sealed", "confidential", "secret"]), data=st.data())
def test_mark_with_one_typo_keeps_its_level(word, data):
    index = data.draw(st.integers(0, len(word) - 2))
    letter = data.draw(st.sampled_from("abcdefghijklmnopqrstuvwxyz"))
    edits = ["", letter, word[index] + letter]
    typos = [word[:index] + edit + word[index + 1 :] for edit in edits]
    typos.append(word[:index] + word[index + 1] + word[index] + word[index + 2 :])
    for typo in typos:
        assert_coverage(f"- covered <!-- {typo} -->\n- visible", Level.SEALED if word == "sealed" else Level.PRIVATE)


@given(st.lists(st.sampled_from([*"<!->%`\\\n #|?", "<!--", "-->", "—", "public", "not ", "- a", "## "]), max_size=12))
def test_only_exact_public_mark_lowers_level(pieces):
    text = "- note " + "".join(pieces)
    if "<!--public-->" not in "".join(text.split()):
        assert not any(line.label.public for line in parse_markdown_lines(text, MEMORY_LABEL))


@pytest.mark.parametrize("mark", [*cases.EVIDENT_PRIVATE, "<!-- privte -->", "<!-- private"])
@pytest.mark.parametrize("encode", [str, lambda text: json.dumps({"text": text}).replace("<", r"\u003c")])
def test_mark_is_found_in_unindexed_text(mark, encode):
    text = "first\r\n\r\n" + encode(f"- covered {mark}") + "\r\n\r\nlast"
    spans = MarkedLines().find(text)
    assert "covered" in text[spans[0][0] : spans[0][1]]
    assert "last" in text[spans[-1][1] :]


@pytest.mark.parametrize(
    "text",
    [
        *cases.ORDINARY_TEXT,
        *cases.WORKSPACE_ONLY_PRIVATE,
        "<!-- Privacy policy -->",
        "<!-- public -->",
        "/* private */",
    ],
)
def test_web_page_or_code_is_not_marked(text):
    assert not MarkedLines().find(f"<div>{text}</div>")


def test_prefilter_accepts_every_evident_opener():
    less_signs = ["", "<", "\\<", "＜", "‹", "&lt;", "&LT;", "&amp;lt;", "&#60;", "&#x3c;", "←"]
    spaces = ["", " ", "\u00a0", "\u202f", "\u200b"]
    bangs = ["", "!", "\\!", "！", "&excl;"]
    dashes = ["", *"-‐‑‒–—―−", "\\-", "&mdash;"]
    texts = [f"{''.join(opener)} private -->" for opener in product(less_signs, spaces, bangs, dashes)]
    texts += ["%% private %%", "[//]: # (private)", "[comment]:<> (private)"]
    marked_texts = [text for text in texts if find_evident_marks(text)]
    assert len(marked_texts) > len(texts) / 2
    assert [text for text in marked_texts if not has_opener_fragment(text)] == []
