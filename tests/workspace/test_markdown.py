"""Line labels that come from the file, its headings and its marks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.state.labels import PUBLIC
from ivy_router.workspace.chunking import MEMORY_LABEL
from ivy_router.workspace.markdown import parse_markdown_lines

MARKED_TEXTS = [
    "- HIDDEN\n- VISIBLE <!-- public -->\n- HIDDEN",
    "## A <!-- public -->\n- VISIBLE\n### B\n- VISIBLE\n## C\n- HIDDEN",
    "## A\n<!-- public -->\n- VISIBLE\n\n## B\n- HIDDEN",
    "## A\n\n<!-- public -->\n- VISIBLE\n- HIDDEN",
    "- HIDDEN\n\n<!-- public -->\n## A\n- VISIBLE",
    "- HIDDEN\n<!-- public -->\n- VISIBLE\n- HIDDEN",
    "- VISIBLE <!-- public -->\n<!-- public -->\n## A\n- HIDDEN",
    "# Title\n<!-- public -->\n- VISIBLE\n## A\n- HIDDEN",
    "## A <!-- public -->\n- VISIBLE\n### Health\n- HIDDEN",
    "## A <!-- public -->\n- VISIBLE\n\n**Family:**\n- HIDDEN",
    "## A <!-- public -->\n- VISIBLE\n\nB\n---\nHIDDEN",
    "## A <!-- public -->\n- VISIBLE\n##B\nHIDDEN",
    "## A <!-- public -->\n- VISIBLE\n```\n## B\nHIDDEN",
    "## A <!-- public -->\n- x <!-- private -->\n  - HIDDEN\n- VISIBLE",
    "## A <!-- sealed -->\n- HIDDEN <!-- public -->\n## B <!-- public -->\nVISIBLE",
    "- HIDDEN `<!-- public -->`\n- HIDDEN <!-- not public -->\n- VISIBLE <!-- public -->",
    "a HIDDEN line\nan VISIBLE line <!-- public -->\nand a HIDDEN one",
]
PRIVATE_HEADINGS = ["## Health", "##   HEALTH  ", "##Santé", "  ## 🩺 Mental  Health ##", "Family\n---"]
BOMS = st.sampled_from(["", "\ufeff"])
LINE_ENDINGS = st.sampled_from(["\n", "\r\n", "\r", "  \n"])
PUBLIC_MARKS = st.sampled_from(["<!-- public -->", "<!--public-->", "<!--  PUBLIC\t-->", "<!--\u00a0Public -->"])


def find_public_canaries(text, default_label):
    """Return those of the words VISIBLE and HIDDEN that occur in a public line of `text`."""
    public_text = " ".join(line.text for line in parse_markdown_lines(text, default_label) if line.label.public)
    return [word for word in ("VISIBLE", "HIDDEN") if word in public_text]


@pytest.mark.parametrize("text", MARKED_TEXTS)
@given(bom=BOMS, line_ending=LINE_ENDINGS, mark=PUBLIC_MARKS)
def test_public_mark_applies_only_to_its_scope(text, bom, line_ending, mark):
    file_text = bom + text.replace("<!-- public -->", mark).replace("\n", line_ending)
    assert find_public_canaries(file_text, MEMORY_LABEL) == ["VISIBLE"]


@pytest.mark.parametrize("heading", PRIVATE_HEADINGS)
@given(bom=BOMS, line_ending=LINE_ENDINGS)
def test_private_heading_makes_section_private_in_public_file(heading, bom, line_ending):
    file_text = bom + f"{heading}\n- HIDDEN\n## Style\n- VISIBLE".replace("\n", line_ending)
    assert find_public_canaries(file_text, PUBLIC) == ["VISIBLE"]
