"""A client's background requests stay local, and change the label of no conversation."""

import pytest

from tests.hosts.shapes import build_request, build_system_message, make_timestamped_message
from tests.privacy.support import (
    with_and_without_session,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_system_message,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

OPENCLAW_SUMMARY_TEMPLATE = "The conversation history before this point was compacted:\n<summary>\n{}\n</summary>"
GENERIC_SUMMARY_TEMPLATE = "Summary of the conversation so far:\n{}"
TAGS_PROMPT_TEMPLATE = "### Task:\nList tags for this chat.\n<chat_history>\nUSER: {}\nASSISTANT: Yes.\n</chat_history>"


def build_title_request(text):
    return [make_system_message("You are a title generator. Output only a title."), make_user_message(text)]


def build_openclaw_compaction(*texts):
    transcript = "\n".join(f"[User]: {text}" for text in texts)
    return [
        make_system_message("You are a context summarization assistant."),
        make_user_message(f"<conversation>\n{transcript}\n</conversation>"),
    ]


@with_and_without_session
def test_title_and_tag_requests_stay_local_and_record_nothing(router, cloud, session):
    for model in ("auto", "local"):
        assert router.send_chat(build_title_request(HARD_PROMPT), model, session).model == LOCAL_MODEL
        assert router.send_chat(TAGS_PROMPT_TEMPLATE.format(HARD_PROMPT), model, session).model == LOCAL_MODEL
    assert router.send_chat(HARD_PROMPT, session=session).model == CLOUD_MODEL


@with_and_without_session
@pytest.mark.parametrize("model", ["auto", "local"])
def test_plain_summary_is_private_only_after_local_turn(router, local, cloud, session, model):
    for summary in (make_benign_line(make_canary()), f"Use the {make_canary()} parser."):
        history = []
        session = make_canary() if session else None
        router.send_conversation(history, EASY_PROMPTS[0], session=session)
        router.send_conversation(history, f"Is {make_canary()} any good?", model=model, session=session)
        local.script = [summary]
        router.send_chat([*history, make_user_message("Summarize our conversation so far.")], "local", session)
        messages = [
            make_user_message(GENERIC_SUMMARY_TEMPLATE.format(summary)),
            make_assistant_message("Ok."),
            make_user_message(HARD_PROMPT),
        ]
        assert router.send_chat(messages, session=session).model == CLOUD_MODEL
        assert cloud.has_received(summary) == (model == "auto")


def test_summary_request_with_new_content_is_local_turn(router, cloud):
    canary = make_canary()
    history = [make_user_message(EASY_PROMPTS[0]), make_assistant_message("Kilimanjaro.")]
    router.send_conversation(history, f"Summarize our conversation, and add that we chose {canary}.", model="local")
    assert router.send_conversation(history, HARD_PROMPT) == [CLOUD_MODEL]
    assert not cloud.has_received(canary)


@pytest.mark.parametrize("compaction_session", ["s", None])
@pytest.mark.parametrize("model", ["auto", "local"])
def test_openclaw_summary_is_private_only_after_local_turn(router, local, cloud, compaction_session, model):
    summary = make_benign_line(make_canary())
    question = f"Is {make_canary()} any good?"
    router.send_chat(build_request(question), model, "s")
    local.script = [summary]
    router.send_chat(build_openclaw_compaction(question), "local", compaction_session)
    messages = [
        build_system_message(),
        make_user_message(OPENCLAW_SUMMARY_TEMPLATE.format(summary)),
        make_timestamped_message(HARD_PROMPT),
    ]
    assert router.send_chat(messages, session="s").model == CLOUD_MODEL
    assert cloud.has_received(summary) == (model == "auto")


@pytest.mark.parametrize("heartbeat_reply", ["HEARTBEAT_OK", "The build has finished."])
def test_openclaw_title_and_heartbeat_do_not_keep_first_turn_local(router, local, cloud, heartbeat_reply):
    local.reply = heartbeat_reply
    router.send_chat(
        [make_system_message("Generate a concise session title."), make_user_message(HARD_PROMPT)], "local", "s"
    )
    router.send_chat([build_system_message(), make_user_message("Read HEARTBEAT.md if it exists.")], "local", "s")
    assert router.send_chat(build_request(HARD_PROMPT), session="s").model == CLOUD_MODEL
