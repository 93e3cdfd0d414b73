"""Unambiguous `privacy` lists are normalized, and an ambiguous entry is reported with its line number."""

import pytest

from ivy_router.config.loader import load_config, parse_config, read_document, write_document
from ivy_router.state.errors import ConfigError

HEADER = "models: [{name: brain, provider: ollama, model: m}]\nprivacy:\n"
EXPECTED_KEYWORDS = ["Lark", "Project Heron"]
VALID_LISTS = [
    *(
        ("keywords", source, EXPECTED_KEYWORDS)
        for source in [
            " [“Lark”, «\xa0Project Heron\xa0»]",
            " [“Lark” “Project Heron”]",
            " Lark, Project Heron  # birds",
            " ['Lark; Project\xa0Heron.']",
            " [Lark\n    Project Heron]",
            "\n    - Lark  # a bird\n    # - Wren\n    #- Owl\n    - Project Heron,",
            "\n    - Lark\n      - Project Heron",
            "\n    - Lark\n      Project Heron",
            "\n    Lark\n    Project Heron",
            "\n    -Lark\n    -Project Heron",
            "\n    - Lark\n    -Project Heron",
            "\n    • Lark\n    • Project Heron",
            "\n    * Lark\n    * Project Heron",
            "\n    1. Lark\n    2. Project Heron",
            "\n    -\xa0Lark\n    -\xa0Project Heron",
            "\n    - Lark (the house)\n    - '**Project Heron**'",
            " |\n    Lark\n    Project Heron",
            " >\n    Lark\n    Project Heron",
            " #birds\n    - Lark  # see #12\n    - Project Heron",
        ]
    ),
    ("keywords", "\n    - #heron\n    - Lark, #wren\n    #owl", ["#heron", "Lark", "#wren", "#owl"]),
    ("keywords", " #heron #wren", ["#heron", "#wren"]),
    ("keywords", "\n    - Project: Heron\n    - Lark:", ["Project: Heron", "Lark"]),
    ("keywords", "\n    - Lark*\n    - *wren", ["Lark*", "*wren"]),
    ("keywords", " [c++, .net, 'Acme, Inc.', '10,000 Oaks']", ["c++", ".net", "Acme", "10,000 Oaks"]),
    ("keywords", " [true, null, 2027-01-02, 1.10]", ["true", "null", "2027-01-02", "1.10"]),
    ("blocked_ids", " [0123, -100123, +33612345678, 0x1F]", ["0123", "-100123", "+33612345678", "0x1F"]),
    ("blocked_ids", " 1234567 7654321", ["1234567", "7654321"]),
    ("names", "\n    - Smith, John\n    - Robert (Bob); Zoé", ["Smith, John", "Robert", "Bob", "Zoé"]),
    ("paths", " ~/a, ~/b", ["~/a, ~/b", "~/a", "~/b"]),
    ("paths", "\n    - ~/a\n      ~/b", ["~/a", "~/b"]),
    ("sealed_paths", " [“~/My Files”]", ["“~/My Files”", "~/My Files"]),
    ("allow", " Yes, my salary; no more.", ["Yes, my salary; no more."]),
    ("allow", "\n    - One long,\n      sentence.\n      - Another.", ["One long, sentence.", "Another."]),
    ("memory_tools", " notes_*, diary", ["notes_*", "diary"]),
]


@pytest.fixture
def write_config(tmp_path):
    def write_list(key, source):
        path = tmp_path / "config.yaml"
        path.write_text(f"{HEADER}  {key}:{source}\n  caution: 1.0  # last\n")
        return path

    return write_list


@pytest.mark.parametrize(("key", "source", "expected"), VALID_LISTS)
def test_list_syntax_variants_are_normalized(write_config, key, source, expected):
    assert getattr(load_config(write_config(key, source)).privacy, key) == expected


@pytest.mark.parametrize(("key", "source", "expected"), VALID_LISTS)
def test_rewriting_preserves_entries_and_comments(write_config, key, source, expected):
    path = write_config(key, source)
    comments = [line.partition("# ")[2] for line in path.read_text().splitlines()]
    write_document(path, read_document(path))
    config = load_config(path)
    assert getattr(config.privacy, key) == expected
    assert [comment for comment in comments if comment not in path.read_text()] == []
    assert parse_config(config.model_dump(exclude_unset=True)).privacy == config.privacy


@pytest.mark.parametrize(
    "entry",
    ["- “”", "- '*'", "- He*on", "- \\bLark\\b", "- # Lark", "-", "- work: [a, b]", "- names: Zoé", "  Wr*en"],
)
def test_ambiguous_entry_is_reported_with_line_number(write_config, entry):
    with pytest.raises(ConfigError, match=r"config\.yaml:5: "):
        load_config(write_config("keywords", f"\n    - Lark\n    {entry}"))


def test_allow_command_extends_bare_string(write_config, ivy):
    path = write_config("allow", " First, one.\n  keywords:\n    - Lark\n      Project Heron")
    assert ivy("--config", path, "allow", "Second, two.").exit_code == 0
    privacy = load_config(path).privacy
    assert privacy.allow == ["First, one.", "Second, two."]
    assert privacy.keywords == EXPECTED_KEYWORDS
