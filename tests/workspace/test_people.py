"""Extraction of names from the fields of USER.md."""

from ivy_router.workspace.chunking import MEMORY_LABEL
from ivy_router.workspace.markdown import parse_markdown_lines
from ivy_router.workspace.people import iter_person_names


def test_names_come_only_from_name_and_relation_fields():
    text = (
        "- **Name:** Maren Olstad\n- Kids: Ask (7) and Liv\n- Employer: Nordvik Marine\n- Editor: Emacs\n- Wife: none"
    )
    names = set(iter_person_names(parse_markdown_lines(text, MEMORY_LABEL)))
    assert {"Maren Olstad", "Liv", "Nordvik Marine"} <= names
    assert "Emacs" not in names
    assert "none" not in names
