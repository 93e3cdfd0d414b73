"""A private turn withholds only its private parts from the cloud, and keeps only three later turns local."""

import json

import pytest

from ivy_router.privacy.views import NOTICE
from tests.privacy.support import (
    CLOUD_PROVIDERS,
    STICKY_THEN_CLOUD,
    build_read_turn,
    filter_received,
    replace_detectors,
    with_and_without_session,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

PRIVATE_MESSAGE = make_private_message("Lyon")
PRIVATE_THEN_STICKY_THEN_CLOUD = [LOCAL_MODEL, *STICKY_THEN_CLOUD]


class SingleWordClassifier:
    """A topic classifier that labels every single word private, as it would a role or a key of the wire format."""

    def classify_texts(self, texts, *, second_stage):
        return ["private" if self._is_single_word(text) else "public" for text in texts]

    @staticmethod
    def _is_single_word(text):
        return bool(text) and " " not in text and "\n" not in text


@with_and_without_session
def test_reply_that_repeats_follow_up_does_not_reset_sticky_counter(router, local, session):
    local.reply = lambda body: body["messages"][-1]["content"]
    texts = [PRIVATE_MESSAGE, make_benign_line(make_canary()), EASY_PROMPTS[1], EASY_PROMPTS[4], HARD_PROMPT]
    assert router.send_conversation([], *texts, model="cloud", session=session) == PRIVATE_THEN_STICKY_THEN_CLOUD


@with_and_without_session
def test_reply_that_quotes_tool_result_does_not_reset_sticky_counter(router, local, cloud, session):
    canary = make_canary()
    line = make_benign_line(canary)
    history = []
    router.send_conversation(history, PRIVATE_MESSAGE, *EASY_PROMPTS[:2], session=session)
    history += build_read_turn(f"Notes\n{line}", user_text=EASY_PROMPTS[2])
    local.reply = f"It says:\n{line}"
    history.append(router.send_chat(history, session=session).message)

    assert router.send_conversation(history, HARD_PROMPT, session=session) == [CLOUD_MODEL]
    router.send_chat(line, "cloud", "other")
    assert not cloud.has_received(canary)


@pytest.mark.parametrize("phrase", ["Go ahead", "ok, continue", "Oui, vas-y !", "No, that's not what I meant."])
def test_common_phrase_from_sticky_turn_is_public_when_repeated(router, phrase):
    texts = [PRIVATE_MESSAGE, phrase, *EASY_PROMPTS[:2], HARD_PROMPT, phrase]
    models = router.send_conversation([], *texts, model="cloud", session="s")
    assert models == [*PRIVATE_THEN_STICKY_THEN_CLOUD, CLOUD_MODEL]


def test_boilerplate_result_of_memory_tool_does_not_taint_other_tools(router):
    memory_turn = [make_user_message(EASY_PROMPTS[0]), make_tool_call("memory_save", text="x"), make_tool_result("OK")]
    router.send_chat(memory_turn, session="s")
    router.send_conversation([], *EASY_PROMPTS[1:4], session="s")

    write_turn = [make_user_message(HARD_PROMPT), make_tool_call("write", path="a"), make_tool_result("OK")]
    assert router.send_chat(write_turn, "cloud", "s").model == CLOUD_MODEL


@with_and_without_session
@pytest.mark.parametrize("arguments", [{}, {"command": "cargo test --workspace --all-features --release"}])
def test_cloud_tool_call_is_not_withheld_when_private_turn_made_same_call(router, local, cloud, session, arguments):
    tools = [make_tool("exec")]
    local.script = [make_tool_call("exec", **arguments)]
    cloud.script = [make_tool_call("exec", **arguments)]
    history = [make_user_message(PRIVATE_MESSAGE)]
    response = router.send_chat(history, session=session, tools=tools)
    history += [
        response.message,
        make_tool_result("1 failed", response.tool_calls[0]["id"]),
        make_assistant_message("Done."),
    ]
    router.send_conversation(history, *EASY_PROMPTS[:3], session=session)

    history.append(make_user_message(HARD_PROMPT))
    response = router.send_chat(history, session=session, tools=tools)
    history += [response.message, make_tool_result("ok", response.tool_calls[0]["id"])]
    router.send_chat(history, session=session, tools=tools)

    cloud_messages = cloud.chat_requests[1]["messages"]
    assert NOTICE in json.dumps(cloud_messages[1])
    assert NOTICE not in json.dumps(cloud_messages[-3:])


@with_and_without_session
def test_public_reply_stays_public_when_private_reply_had_same_closing_line(router, local, cloud, session):
    closing_line = "Let me know if there is anything else that I can help with."
    local.script = [f"I see.\n{closing_line}", f"It is Mount {make_canary()}.\n{closing_line}"]
    router.send_chat(PRIVATE_MESSAGE, session="other")

    assert router.send_conversation([], EASY_PROMPTS[0], HARD_PROMPT, session=session) == [LOCAL_MODEL, CLOUD_MODEL]
    assert not cloud.has_received(NOTICE)
    assert cloud.has_received(closing_line)


@with_and_without_session
@pytest.mark.parametrize(
    "template", ["{text}\n<system-reminder>\n{boilerplate}\n</system-reminder>", "{boilerplate}\n{text}"]
)
def test_client_boilerplate_in_every_message_does_not_reset_sticky_counter(router, cloud, session, template):
    canary = make_canary()
    boilerplate = "Answer in plain text, and never use more than three paragraphs."
    texts = [
        template.format(text=text, boilerplate=boilerplate)
        for text in (PRIVATE_MESSAGE, make_benign_line(canary), *EASY_PROMPTS[:2], HARD_PROMPT)
    ]

    assert router.send_conversation([], *texts, model="cloud", session=session) == PRIVATE_THEN_STICKY_THEN_CLOUD
    router.send_chat(f"Put this in French:\n{make_benign_line(canary)}", "cloud", "other")
    assert not cloud.has_received(canary)


def test_host_metadata_is_not_recorded_when_client_sends_no_history(router):
    metadata = (
        "\n<environment_details>\nThe current working directory is the root of the project.\n</environment_details>"
    )
    texts = (PRIVATE_MESSAGE, "Go ahead", *EASY_PROMPTS[:2], "Go ahead")
    models = [router.send_chat(text + metadata, "cloud", "s").model for text in texts]
    assert models == PRIVATE_THEN_STICKY_THEN_CLOUD


def test_private_reply_that_quotes_tool_description_does_not_block_egress(router, local):
    description = "Reads a text file from the disk and gives back all of its lines."
    local.reply = f"I can do this:\n{description}"
    texts = (PRIVATE_MESSAGE, *EASY_PROMPTS[:3], HARD_PROMPT)
    models = router.send_conversation([], *texts, session="s", tools=[make_tool("read", description)])
    assert models[-1] == CLOUD_MODEL


@pytest.mark.parametrize("provider", CLOUD_PROVIDERS)
def test_every_provider_receives_only_public_parts_of_history(start_router, local, cloud, monkeypatch, provider):
    monkeypatch.setenv("A_KEY", "k")
    local_model, cloud_model = make_model_configs(local, cloud)
    router = start_router(models=[local_model, cloud_model | {"provider": provider, "api_key_env": "A_KEY"}])
    canaries = [make_canary() for _ in range(6)]
    path_canary, reasoning_canary, content_canary, system_canary, *result_canaries = canaries
    api_key = make_api_key()
    tools = [make_tool("read"), make_tool("memory_search")]
    reasoning = {"reasoning_content": make_benign_line(reasoning_canary)}
    parallel_calls = make_tool_call("read", path=path_canary) | reasoning | {"content": content_canary}
    parallel_calls["tool_calls"] += make_tool_call("memory_search", "c2", query="shelf")["tool_calls"]
    local.script = [parallel_calls]
    private_line = make_private_message(system_canary)
    history = [make_system_message(f"Use {api_key}\n{private_line}"), make_user_message(EASY_PROMPTS[4])]
    response = router.send_chat(history, session="s", tools=tools, stream=True)
    history.append(response.message | reasoning)
    for canary, call in zip(result_canaries, response.tool_calls, strict=True):
        history.append(make_tool_result(canary, call["id"]))
    history.append(router.send_chat(history, session="s", tools=tools).message)
    router.send_conversation(history, *EASY_PROMPTS[:3], session="s")

    history += [make_system_message(private_line), make_user_message(HARD_PROMPT)]
    router.send_chat(history, "cloud", "s", tools=tools)

    assert cloud.has_received(HARD_PROMPT)
    assert cloud.has_received(EASY_PROMPTS[4])
    assert not filter_received(cloud, [*canaries, api_key])


def test_wire_format_keywords_are_not_classified_by_topic(router):
    replace_detectors(router, topics=SingleWordClassifier())
    assert router.send_chat(build_read_turn("It is done.", path="a"), "cloud").model == CLOUD_MODEL
    assert router.send_chat("Chlamydia", "cloud").model == LOCAL_MODEL
