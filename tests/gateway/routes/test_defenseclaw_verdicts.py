"""Verdicts for a DefenseClaw that shows one truncated message and discards low-confidence answers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ivy_router.gateway.routes import defenseclaw
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_private_message,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

CLOUD_RULE = {"decisions": [{"name": "always", "model_refs": [CLOUD_MODEL]}]}
LIMIT_BYTES = 8192


@pytest.fixture(autouse=True)
def long_deadline(monkeypatch):
    monkeypatch.setattr(defenseclaw, "TIMEOUT_SECONDS", 60)


@pytest.fixture
def permissive_router(start_router):
    return start_router(routing=CLOUD_RULE | {"cloud_without_history": True})


def request_verdict(router, **body):
    """Return the alias, the decision and the confidence."""
    response_body = router.http.post("/api/v1/classify/intent", json=body).json()
    return (
        response_body["recommended_model"],
        response_body["routing_decision"],
        response_body["classification"]["confidence"],
    )


def test_local_verdicts_have_full_confidence(router, monkeypatch):
    for text in (
        make_private_message("Lyon"),
        f"Stay local. {HARD_PROMPT}",
        f"{HARD_PROMPT} Use {make_api_key()}",
        EASY_PROMPTS[0],
        HARD_PROMPT,
        3,
    ):
        alias, _, confidence = request_verdict(router, text=text)
        assert (alias, confidence) == (LOCAL_MODEL, 1.0)
    monkeypatch.setattr(defenseclaw, "MAX_OVERDUE_REQUESTS", 0)
    assert request_verdict(router, text=HARD_PROMPT) == (LOCAL_MODEL, "busy", 1.0)


def test_lone_message_is_local_by_default(start_router):
    router = start_router(routing=CLOUD_RULE)
    assert request_verdict(router, text=HARD_PROMPT) == (LOCAL_MODEL, "no_history", 1.0)
    assert request_verdict(router, messages=[make_user_message(HARD_PROMPT)]) == (LOCAL_MODEL, "no_history", 1.0)
    messages = [make_user_message("Hello"), make_assistant_message("Hi."), make_user_message(HARD_PROMPT)]
    assert request_verdict(router, messages=messages)[0] == CLOUD_MODEL


def test_message_truncated_at_either_end_is_local(permissive_router):
    sentences = ["Sort the list, then merge both halves. ", "Le théorème est déjà démontré. ", "A → B → C → D. "]

    @settings(max_examples=20, derandomize=True, deadline=None)
    @given(st.sampled_from(sentences), st.integers(0, 40), st.booleans(), st.booleans())
    def check_verdict(sentence, offset, keeps_start, has_history):
        encoded = (sentence * 600).encode()[offset : -offset - 1]
        visible = encoded[:LIMIT_BYTES] if keeps_start else encoded[-LIMIT_BYTES:]
        history = [make_user_message("Hello"), make_assistant_message("Hi.")] if has_history else []
        messages = [*history, make_user_message(visible.decode(errors="ignore").strip())]
        assert request_verdict(permissive_router, messages=messages) == (LOCAL_MODEL, "truncated", 1.0)

    check_verdict()


def test_complete_message_gets_cloud_alias(permissive_router):
    sentence = "Sort the list, then merge both halves. "
    assert request_verdict(permissive_router, text=sentence * 190)[0] == CLOUD_MODEL
    messages = [make_user_message("Hello"), make_assistant_message("Hi."), make_user_message(sentence * 300)]
    assert request_verdict(permissive_router, messages=messages)[0] == CLOUD_MODEL
    assert request_verdict(permissive_router, text=sentence * 300)[1] == "truncated"
