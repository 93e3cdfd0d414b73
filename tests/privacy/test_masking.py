"""Unit tests of `Masker` and `StreamRestorer`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.privacy.fingerprints import Hasher
from ivy_router.privacy.masking import Masker, StreamRestorer
from ivy_router.state.labels import Finding

SECRET_VALUES = ["ana@example.org", 'p"w\\1IVY', "abc-123", "123-xyz"]
SECRET_FINDINGS = [Finding("secret", value, "test") for value in SECRET_VALUES]
TEXT_FRAGMENTS = [*SECRET_VALUES, "I", "IVY_", "IVY_SECRET_", "ivy", " ", "é", "0", "-xyz"]


def make_masker(findings=SECRET_FINDINGS, hash_key="key"):
    return Masker(findings, Hasher(hash_key))


@given(st.lists(st.sampled_from(TEXT_FRAGMENTS)).map("".join))
def test_reply_split_at_any_offset_is_restored_identically(text):
    masker = make_masker()
    masked_text = masker.mask(text)
    for value in SECRET_VALUES:
        assert value not in masked_text
    for offset in range(len(masked_text) + 1):
        restorer = StreamRestorer(masker.table)
        assert restorer.feed(masked_text[:offset]) + restorer.feed(masked_text[offset:]) + restorer.flush() == text


def test_text_without_placeholder_prefix_is_not_buffered():
    masker = make_masker()
    masker.mask(SECRET_VALUES[0])
    assert StreamRestorer(masker.table).feed("Hello there, ") == "Hello there, "


def test_overlapping_values_are_masked_completely():
    assert "xyz" not in make_masker().mask("abc-123-xyz")


def test_name_or_pin_is_masked_only_at_word_boundaries():
    masker = make_masker([Finding("name", "Ana", "test"), Finding("secret", "4821", "test")])
    assert masker.mask("Analysis of 1948210") == "Analysis of 1948210"
    assert "Ana" not in masker.mask("Ana's pin")
    assert "4821" not in masker.mask("pin:4821.")


def test_placeholders_depend_on_hash_key():
    email = "ana@example.org"
    findings = [Finding("email", email, "test")]
    assert make_masker(findings).mask(email) != make_masker(findings, hash_key="other").mask(email)


@pytest.mark.parametrize("value", ["kim@example.org", 'a"b\\c', "é-secret", "4111111111111111"])
def test_value_in_tool_schema_is_masked_in_every_json_encoding(value):
    unicode_escapes = "".join(f"\\u{ord(character):04x}" for character in value)
    tools = [
        {"description": value},
        {"description": json.dumps([value])},
        {"description": f'["{unicode_escapes}"]'},
        {"default": int(value) if value.isdigit() else value},
        {"name": "read"},
    ]

    masked_body = make_masker([Finding("secret", value, "secret.test")]).mask({"tools": tools})

    assert ["IVY_SECRET" in str(tool) for tool in masked_body["tools"]] == [True, True, True, True, False]
