"""Routing across the turns and tool steps of a conversation."""

import time
from unittest.mock import Mock

import pytest

from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import FakeModel, make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

with_and_without_session = pytest.mark.parametrize("session", ["s", None])
CORRECTION = "No, you misunderstood my question."
SECOND_CORRECTION = "That's still wrong."


def get_scores(explanation):
    return explanation["location"], explanation["difficulty"], explanation["category"]


def test_difficulty_depends_only_on_user_text(router):
    greeting = "Good morning!"
    expected_scores = get_scores(router.explain(greeting))
    assert expected_scores[0] == "local"

    messages = [make_system_message(f"{HARD_PROMPT}\n" * 300), make_user_message(greeting)]
    assert get_scores(router.explain(messages)) == expected_scores

    tools = [make_tool(f"t{index}", HARD_PROMPT) for index in range(32)]
    assert get_scores(router.explain(greeting, tools=tools)) == expected_scores

    wrapped_text = (
        f"<system-reminder>{HARD_PROMPT}</system-reminder>\n{greeting}\n"
        f"<environment_details>{HARD_PROMPT}</environment_details>"
    )
    assert get_scores(router.explain(wrapped_text)) == expected_scores


@with_and_without_session
def test_ten_tool_steps_use_one_classification_and_one_model(router, local, cloud, session, monkeypatch):
    classifier = router.runtime.services.signals.models[0]
    classify_spy = Mock(wraps=classifier.classify)
    monkeypatch.setattr(classifier, "classify", classify_spy)
    local.script = [make_error_response(404)]
    cloud.reply = make_tool_call("read", path="a.rs")
    messages = [make_user_message(EASY_PROMPTS[0])]
    for _ in range(10):
        response = router.send_chat(messages, session=session, tools=[make_tool("read")])
        messages += [response.message, make_tool_result("fn main() {}", response.tool_calls[0]["id"])]
    assert classify_spy.call_count == 1
    assert len(local.chat_requests) == 1
    assert len(cloud.chat_requests) == 10
    messages[-1]["content"] = make_private_message("Lyon")
    assert router.send_chat(messages, session=session, tools=[make_tool("read")]).model == LOCAL_MODEL


@with_and_without_session
def test_approval_inherits_difficulty_until_unrelated_question(router, cloud, session):
    cloud.reply = "First a Lyapunov function, then the lower bound. Shall I write it out?"
    models = router.send_conversation(
        [], HARD_PROMPT, "Go ahead.", "vas-y", EASY_PROMPTS[0], "Go ahead.", session=session
    )
    assert models == [CLOUD_MODEL] * 3 + [LOCAL_MODEL] * 2


@with_and_without_session
def test_corrections_escalate_model_then_reasoning_effort(router, cloud, session):
    models = router.send_conversation(
        [], EASY_PROMPTS[0], CORRECTION, SECOND_CORRECTION, EASY_PROMPTS[1], session=session
    )
    assert models == [LOCAL_MODEL, CLOUD_MODEL, CLOUD_MODEL, LOCAL_MODEL]
    assert [call["reasoning_effort"] for call in cloud.chat_requests] == ["medium", "high"]


def test_correction_outside_window_is_not_counted(start_router):
    router = start_router(routing={"escalation": {"window_s": 0.2}})
    history = []
    router.send_conversation(history, EASY_PROMPTS[0], CORRECTION, session="s")
    time.sleep(0.3)
    assert router.explain([*history, make_user_message(SECOND_CORRECTION)], session="s")["escalation"] == 1


@pytest.mark.parametrize(
    "history",
    [
        [make_user_message(EASY_PROMPTS[0]), make_user_message(EASY_PROMPTS[0])],
        [
            make_user_message(EASY_PROMPTS[0]),
            make_assistant_message("[ivy-router] I did not answer, because no model could."),
            make_user_message(EASY_PROMPTS[0]),
        ],
        [
            make_user_message(EASY_PROMPTS[0]),
            make_assistant_message("Kilimanjaro."),
            make_user_message("my build didn't work, why?"),
        ],
        [make_user_message(CORRECTION)],
    ],
)
def test_retry_or_unrelated_complaint_is_not_correction(router, history):
    assert router.explain(history)["escalation"] == 0


@pytest.mark.parametrize(
    ("mode", "expected_models"), [("single_turn", [CLOUD_MODEL, LOCAL_MODEL]), ("disabled", [LOCAL_MODEL, LOCAL_MODEL])]
)
def test_mode_disables_escalation_or_scoring(start_router, mode, expected_models):
    assert start_router(routing={"mode": mode}).send_conversation([], HARD_PROMPT, CORRECTION) == expected_models


def test_private_conversation_escalates_only_among_local_models(start_router, local, cloud):
    with FakeModel("big") as large_model:
        local_config, cloud_config = make_model_configs(local, cloud)
        router = start_router(
            models=[local_config, cloud_config, local_config | {"name": "big", "base_url": large_model.url}]
        )
        models = router.send_conversation([], make_private_message("Lyon"), CORRECTION, SECOND_CORRECTION, session="s")
        assert models == [LOCAL_MODEL, "big", "big"]
    assert not cloud.received


@pytest.mark.parametrize(
    ("text", "requested_model", "expected_model"),
    [
        (f"Demande au cloud : {EASY_PROMPTS[0]}", "auto", CLOUD_MODEL),
        (f"Ask Claude: {EASY_PROMPTS[0]}", "auto", CLOUD_MODEL),
        (f"Think hard: {EASY_PROMPTS[0]}", "auto", CLOUD_MODEL),
        (f"Reste en local. {HARD_PROMPT}", "cloud", LOCAL_MODEL),
        (f"Don't ask the cloud. {HARD_PROMPT}", "auto", LOCAL_MODEL),
        (f"Ask the cloud. {HARD_PROMPT}", "local", LOCAL_MODEL),
        (f"Ask the cloud. {make_private_message('Lyon')}", CLOUD_MODEL, LOCAL_MODEL),
    ],
)
def test_intent_and_requested_model_select_model(start_router, text, requested_model, expected_model):
    router = start_router(routing={"intents": {"cloud": ["think hard"]}})
    assert router.send_chat(text, requested_model).model == expected_model


@pytest.mark.parametrize("requested_model", ["local", LOCAL_MODEL])
def test_requested_local_model_never_falls_back_to_cloud(router, local, cloud, requested_model):
    local.fail_with_status(500)
    assert router.send_chat(HARD_PROMPT, requested_model).status == 503
    assert not cloud.received


def test_model_name_with_slashes_resolves_exactly(start_router, local, cloud):
    local_config, cloud_config = make_model_configs(local, cloud)
    router = start_router(models=[local_config, cloud_config | {"name": "hf.co/org/model:q4"}])
    assert router.send_chat(EASY_PROMPTS[0], "hf.co/org/model:q4").model == "hf.co/org/model:q4"
    assert router.send_chat(EASY_PROMPTS[0], "org/model:q4").error["code"] == "model_not_found"
