"""Recognition of the workspace's private lines in other text."""

import json

import pytest

from ivy_router.workspace.chunking import MEMORY_LABEL
from ivy_router.workspace.markdown import parse_markdown_lines
from ivy_router.workspace.private_lines import LineIndex, PrivateLineMatcher, build_line_patterns

NOTES = """# Memory
## Home and garden
- Gate code: 4821
- Dark roast
- Sertraline
- **Pronouns:**
- Éloïse keeps the "blue" folder behind the piano in the hall. <!-- project: house -->
- The boiler man comes on the first Monday of each month and leaves his invoice in the porch.
- Tabs over spaces <!-- public -->
```
git status
```"""
PRIVATE_LINES = [line for line in NOTES.split("\n")[2:8] if "Pronouns" not in line]


@pytest.fixture(scope="module")
def matcher():
    file_patterns = [build_line_patterns(parse_markdown_lines(NOTES, MEMORY_LABEL))]
    return PrivateLineMatcher([LineIndex(file_patterns)], file_patterns)


@pytest.mark.parametrize(
    "format_line",
    [
        str,
        str.upper,
        "notes.txt:12:{}".format,
        "notes.txt-12-{}".format,
        "    12\t{}".format,
        "12→{}".format,
        lambda line: json.dumps({"text": f"a\n{line}\nb"}),
        lambda line: json.dumps({"text": json.dumps({"text": line})}, indent=2),
    ],
)
@pytest.mark.parametrize("line", PRIVATE_LINES)
def test_private_line_matches_in_any_format(matcher, format_line, line):
    text = f"first\r\n{format_line(line)}\r\nlast"
    ((start, end, label),) = matcher.find(text)
    assert not label.public
    assert text[:start].startswith("first")
    assert text[end:].endswith("last")


def test_long_line_matches_by_ngram(matcher):
    assert matcher.find("He said the boiler man comes on the first Monday of something")


@pytest.mark.parametrize(
    "text",
    [
        "## Home and garden",
        "- **Pronouns:**",
        "Is dark roast stronger than light roast?",
        "How does sertraline work?",
        "sertraline",
        "$ git status",
        "- Tabs over spaces",
        "Port 4821 is open",
    ],
)
def test_benign_text_does_not_match(matcher, text):
    assert not matcher.find(text)
