"""Reading and editing OpenClaw's JSON5 config."""

import json

import json5
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.hosts.openclaw.setup.config_file import ConfigDocument

KEYS = st.sampled_from(["a", "b", "é", "x/y", "//", "}"])
SCALARS = st.integers() | st.booleans() | st.text("a'\"\\/*{},: \né", max_size=6)
VALUES = st.recursive(SCALARS, lambda child: st.lists(child, max_size=3) | st.dictionaries(KEYS, child), max_leaves=6)
OBJECTS = st.dictionaries(KEYS, VALUES)
EDITS = st.lists(st.tuples(KEYS, st.none() | VALUES), max_size=4)
PADDING = st.sampled_from(["", " ", "\n", "\r\n\t", " // it's {, \n", '/* "] */'])
KEY_QUOTERS = st.sampled_from([repr, json.dumps])


def draw_json5_text(value, draw):
    """Serialize `value` as JSON5, with random comments and whitespace between the tokens."""

    def draw_padded_text(child):
        return draw(PADDING) + draw_json5_text(child, draw) + draw(PADDING)

    def join_children(children):
        trailing_comma = "," if children and draw(st.booleans()) else ""
        return ",".join(children) + trailing_comma + draw(PADDING)

    if isinstance(value, dict):
        members = [f"{draw(KEY_QUOTERS)(key)}{draw(PADDING)}:{draw_padded_text(child)}" for key, child in value.items()]
        return f"{{{join_children(members)}}}"
    if isinstance(value, list):
        return f"[{join_children([draw_padded_text(child) for child in value])}]"
    return json.dumps(value)


def apply_edits(directory, text, edits):
    path = directory / "openclaw.json"
    path.write_bytes(text.encode())
    document = ConfigDocument(path)
    for key, value in edits:
        document.set_value((key,), value)
    return document.texts[path]


@pytest.fixture
def layered_config_path(tmp_path):
    (tmp_path / "one.json5").write_text("{list: [1], inner: {a: 1, b: 1}, twice: 1, twice: 2}")
    (tmp_path / "two.json5").write_text("{list: [2], inner: {b: 2}}")
    path = tmp_path / "openclaw.json"
    path.write_text('{$include: ["one.json5", "two.json5"], inner: {c: 3}}')
    return path


@given(settings=OBJECTS, edits=EDITS, data=st.data())
def test_edit_changes_only_its_key_in_json_and_json5(tmp_path, settings, edits, data):
    expected = {key: value for key, value in (settings | dict(edits)).items() if value is not None}
    assert json5.loads(apply_edits(tmp_path, draw_json5_text(settings, data.draw), edits)) == expected
    assert json.loads(apply_edits(tmp_path, json.dumps(settings, indent=2), edits)) == expected


def test_includes_merge_objects_and_concatenate_arrays(layered_config_path):
    assert ConfigDocument(layered_config_path).get_value() == {
        "list": [1, 2],
        "inner": {"a": 1, "b": 2, "c": 3},
        "twice": 2,
    }


def test_edit_applies_to_every_included_definition(layered_config_path):
    document = ConfigDocument(layered_config_path)
    document.set_value(("list",), [9])
    document.set_value(("inner", "b"), None)
    document.set_value(("twice",), None)
    assert document.get_value() == {"list": [9], "inner": {"a": 1, "c": 3}}
    assert layered_config_path not in document.changed_texts
