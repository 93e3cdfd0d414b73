"""Parsing of labelled examples."""

import pytest

from ivy_router.evaluation.datasets import read_examples
from ivy_router.state.errors import ConfigError


def test_bom_crlf_blank_lines_and_field_case_are_accepted(tmp_path):
    path = tmp_path / "examples.jsonl"
    path.write_bytes('\ufeff{"Text": "é\u2028a", "PRIVATE": true, "id": 1}\r\n\r\n  {"text": "b"}'.encode())
    examples = [(example.kind, example.fields, example.location[-6:]) for example in read_examples(path)]
    assert examples == [("private", {"text": "é\u2028a", "private": True}, "line 1"), ("text", {"text": "b"}, "line 3")]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("{quokka", "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deeply-nested"),
        ('[{"text": "quokka"}]', "not an object"),
        ('{"text": "quokka", "private": "false"}', '"private" must be true or false'),
        ('{"text": "quokka", "is_private": true}', 'nearly named "private"'),
        ('{"text": "quokka", "label": "private"}', '"label" does not say'),
        ('{"text": "quokka", "Text": "b"}', "twice"),
        ('{"text": " "}', "is empty"),
        ('{"text": "quokka \\ud83d"}', "surrogate"),
        ('{"request": "a", "reply": "b", "text": "quokka"}', '"miss" must be'),
        ('{"text": "a", "spans": [{"value": "quokka", "type": "T"}]}', "not in the text"),
        ('{"text": "quokka", "spans": ["quokka"]}', "write each span"),
    ],
)
def test_invalid_line_error_gives_line_number_without_content(tmp_path, line, expected_message):
    path = tmp_path / "examples.jsonl"
    path.write_text('{"text": "fine"}\n' + line)
    with pytest.raises(ConfigError, match=f"line 2.*{expected_message}") as exception_info:
        list(read_examples(path))
    assert "quokka" not in str(exception_info.value)
