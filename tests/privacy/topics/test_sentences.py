import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.privacy.topics.sentences import split_sentences

PRIVATE_CLAUSE = "my brother's kidneys are failing and he starts dialysis in the spring"
PADDING = "\n\nThe build is green.\n" * 20  # A short text has a lower minimum word count.


@pytest.mark.parametrize(
    "text",
    [
        f"```python\nx = 1  # {PRIVATE_CLAUSE}\n```",
        f'log.info("{PRIVATE_CLAUSE}", extra={{"id": 3}})',
        f"/* {PRIVATE_CLAUSE} */ int a = 0;",
        json.dumps({"id": "9f8e7d6c", "rows": [{"note": PRIVATE_CLAUSE, "seen": True}]}),
        json.dumps(json.dumps({"body": f"Hello,\n\n{PRIVATE_CLAUSE}\n"})),
        f"| 4 | {PRIVATE_CLAUSE} | open |",
        f"17,{PRIVATE_CLAUSE},2026-01-02",
        f"<td class='note'>{PRIVATE_CLAUSE.replace('kidneys', '<b>kidneys</b>')}</td>",
        f"2026-03-01 10:22:07 INFO inbox_worker: {PRIVATE_CLAUSE}",
        textwrap.indent(textwrap.fill(PRIVATE_CLAUSE, 44), "> ").replace("\n", "\r\n"),
        textwrap.indent(textwrap.fill(PRIVATE_CLAUSE, 44), "    # "),
        f"- _{PRIVATE_CLAUSE}_",
        PRIVATE_CLAUSE.replace("kidneys", "kid\u200bneys").replace("'", "’").replace("dialysis", "ｄｉａｌｙｓｉｓ"),
    ],
)
def test_embedded_prose_is_extracted_intact(text):
    assert any(PRIVATE_CLAUSE in sentence for sentence in split_sentences(text + PADDING))


@pytest.mark.parametrize(
    "text", ["My HbA1c = 9.2", "I owe £120,000.", "My 14-year-old ran away.", "hamileyim😢", "我得了癌症"]
)
def test_numbers_and_short_messages_are_preserved(text):
    assert split_sentences(text) == [text]


def test_escaped_accents_are_decoded():
    assert "j'ai été opérée hier" in split_sentences(json.dumps({"x": 1, "y": ["j'ai été opérée hier"]}))[0]


def test_code_lock_files_and_ids_are_skipped():
    text = """
import os
from a.b import c
def f(x: int) -> None:
    if x is not None:
        return g(x[0], key=lambda y: y.z)
"node_modules/left-pad": {"version": "1.3.0", "integrity": "sha512-XI5MPzVNApjAyhQzphX8Bk=="},
3f2b8c1e-41d4-4716-a716-446655440000
d41d8cd98f00b204e9800998ecf8427e  /usr/lib/libz.so.1
"""
    assert split_sentences(text) == []


def test_log_is_reduced_to_distinct_messages():
    log = "".join(f"2026-03-01T10:{index % 60:02}:07 job-{index:06} finished without errors\n" for index in range(2000))
    assert split_sentences(log) == ["finished without errors"]


def test_titles_and_initials_do_not_end_a_sentence():
    assert split_sentences("I saw Dr. Amin and J. Roy. It went well!") == [
        "I saw Dr. Amin and J. Roy.",
        "It went well!",
    ]


@given(st.integers(0, 150), st.integers(0, 150))
def test_clause_of_long_sentence_is_intact_in_one_window(prefix_count, suffix_count):
    clause = "my brother starts dialysis in the spring"
    assert any(
        clause in window
        for window in split_sentences("and so on " * prefix_count + clause + " and so forth" * suffix_count)
    )


@given(st.text(st.characters()))
def test_any_text_gives_short_encodable_sentences(text):
    for sentence in split_sentences(text * 9):
        assert sentence.encode()
        assert len(sentence) <= 200
