"""Labels and the sticky counter persist when a client trims, summarizes or quotes its history."""

import pytest

from ivy_router.privacy.views import NOTICE
from tests.privacy.support import (
    STICKY_THEN_CLOUD,
    build_read_turn,
    filter_received,
    get_cloud_contents,
    with_and_without_session,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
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
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

PRIVATE_MESSAGE = make_private_message("Lyon")
# Each function builds the messages in which one kind of client sends the summary `text`.
SUMMARY_FORMATS = {
    "system": lambda text: [make_system_message(f"Be brief.\n\n## Summary of the earlier conversation\n{text}")],
    "second system": lambda text: [make_system_message("Be brief."), make_system_message(f"Summary: {text}")],
    "tagged": lambda text: [
        make_system_message(f"Hello.\n<conversation_summary>\n{text}\n</conversation_summary>\nBe brief.")
    ],
    "user": lambda text: [
        make_system_message("Be brief."),
        make_user_message(f"Here is a summary of the conversation to date:\n\n{text}"),
    ],
    "acknowledged": lambda text: [
        make_system_message("Be brief."),
        make_user_message(f"[Résumé de la conversation] {text}"),
        make_assistant_message("Ok."),
    ],
}


def send_private_and_sticky_turns(router):
    """Label session `s` private, and then decrement its sticky counter to zero."""
    router.send_conversation([], PRIVATE_MESSAGE, *EASY_PROMPTS[:3], session="s")


@with_and_without_session
def test_short_text_labels_persist_after_any_trimming_and_restart(router, local, cloud, session):
    canaries = [make_canary() for _ in range(6)]
    *reply_canaries, message_canary, follow_up_canary, path_canary = canaries
    local.script = [
        f"Try {reply_canaries[0]}.",
        f"Or {reply_canaries[1]}.",
        "Eight.",
        "Six.",
        f"Like {reply_canaries[2]}.",
    ]
    history = []
    texts = (make_private_message(message_canary), f"Is {follow_up_canary} any good?", *EASY_PROMPTS[1:3])
    router.send_conversation(history, *texts, session=session)
    router.send_conversation(history, EASY_PROMPTS[3], model="local", session=session)
    history.append(make_user_message(EASY_PROMPTS[4]))
    local.script = [make_tool_call("read", path=path_canary)]
    response = router.send_chat(history, "local", session, tools=[make_tool("read")])
    history += [
        response.message,
        make_tool_result(f"no {path_canary}", response.tool_calls[0]["id"]),
        make_assistant_message("Nothing."),
    ]

    router.restart()

    for start_index in range(len(history)):
        messages = [*history[start_index:], make_user_message(HARD_PROMPT)]
        assert router.send_chat(messages, "cloud", session).model == CLOUD_MODEL
        assert not filter_received(cloud, canaries), start_index


@with_and_without_session
@pytest.mark.parametrize("reply", ["Noted.", make_benign_line("Moonlight")])
def test_sticky_counter_applies_when_client_keeps_only_last_exchange(router, local, session, reply):
    local.reply = reply
    history = []
    models = []
    for text in (PRIVATE_MESSAGE, *EASY_PROMPTS[:4]):
        history = history[-2:]
        models += router.send_conversation(history, text, model="cloud", session=session)
    assert models[1:] == STICKY_THEN_CLOUD


@with_and_without_session
def test_sticky_counter_applies_when_client_drops_tool_steps(router, session):
    history = []
    other_prompts = [
        "Name three rivers in Asia.",
        "Who built the first telescope?",
        "Define entropy.",
        "When did Rome fall?",
    ]
    for question, follow_ups in ((HARD_PROMPT, EASY_PROMPTS[:4]), (EASY_PROMPTS[4], other_prompts)):
        tool_steps = [make_tool_call("memory_search", query="x"), make_tool_result(make_benign_line(make_canary()))]
        history.append(make_user_message(question))
        history.append(router.send_chat([*history, *tool_steps], "cloud", session).message)
        assert router.send_conversation(history, *follow_ups, model="cloud", session=session) == STICKY_THEN_CLOUD


def test_trimming_during_turn_does_not_decrement_sticky_counter(router):
    history = []
    router.send_conversation(history, EASY_PROMPTS[4], PRIVATE_MESSAGE, session="s")
    router.send_chat([*history, make_user_message(EASY_PROMPTS[0])], "cloud", "s")
    router.send_chat(build_read_turn("ok", path="a", user_text=EASY_PROMPTS[0]), "cloud", "s")
    assert [router.send_chat(text, "cloud", "s").model for text in EASY_PROMPTS[1:4]] == STICKY_THEN_CLOUD[1:]


def test_every_message_of_sticky_turn_is_recorded(router, cloud):
    canary = make_canary()
    router.send_chat(PRIVATE_MESSAGE, session="s")
    history = [make_user_message(f"About {canary}."), make_user_message(EASY_PROMPTS[0])]
    history.append(router.send_chat(history, session="s").message)

    assert router.send_conversation(history, *EASY_PROMPTS[1:3], HARD_PROMPT, session="s")[-1] == CLOUD_MODEL
    assert not cloud.has_received(canary)


@pytest.mark.parametrize("format_name", SUMMARY_FORMATS)
def test_unrecorded_summary_inherits_conversation_label(router, cloud, format_name):
    def build_request(word):
        return [*SUMMARY_FORMATS[format_name](make_benign_line(word)), make_user_message(HARD_PROMPT)]

    canary = make_canary()
    send_private_and_sticky_turns(router)

    assert router.send_chat(build_request(canary), "cloud", "s").model == CLOUD_MODEL
    assert cloud.has_received("Be brief.")
    assert not cloud.has_received(canary)

    control = make_canary()
    router.send_chat(build_request(control), "cloud", "other")
    assert cloud.has_received(control)


def test_summary_and_question_in_one_message_stay_local(router):
    send_private_and_sticky_turns(router)
    text = f"Conversation summary: {make_benign_line(make_canary())}\n\n{HARD_PROMPT}"
    assert router.send_chat(text, "cloud", "s").model == LOCAL_MODEL


def test_private_summary_is_withheld_and_does_not_lock_turn(router, cloud):
    send_private_and_sticky_turns(router)
    messages = [make_user_message(f"<summary>{PRIVATE_MESSAGE}</summary>"), make_user_message(HARD_PROMPT)]
    router.send_chat(messages, "cloud", "s")
    assert get_cloud_contents(cloud, 0) == [NOTICE, HARD_PROMPT]


@pytest.mark.parametrize(
    "message_template",
    [
        "Earlier you said {}. {}",
        "You wrote '{}', so now what? {}",
        "About that tip ({}) and another thing. {}",
        "`{}` {}",
        "{} {}",
    ],
)
@pytest.mark.parametrize(
    "line_template", ["Take the early train to {} on Friday", "The {} sonata has three" + " very" * 6]
)
def test_private_line_is_detected_inside_user_sentence(router, local, cloud, message_template, line_template):
    canary = make_canary()
    control = make_canary()
    local.reply = f"{line_template.format(canary)}."
    router.send_chat(PRIVATE_MESSAGE, session="s")

    for word in (canary, control):
        router.send_chat(message_template.format(line_template.format(word), HARD_PROMPT), "cloud", session=word)

    assert cloud.has_received(control)
    assert not cloud.has_received(canary)


@with_and_without_session
def test_reply_line_that_repeats_password_does_not_leak_it_in_other_conversations(router, local, cloud, session):
    password = "qzvhkr7amed"
    line = f"Honestly, {password} would be cracked within the hour by anybody."
    local.reply = f"Well.\n{line}"
    router.send_conversation([], f"My password is {password}", session=session)

    router.send_chat(f"My password is {password}\n{line}\n{HARD_PROMPT}", "cloud", make_canary())
    assert cloud.has_received("cracked")
    assert not cloud.has_received(password)

    cloud.reset()
    for messages in (
        [make_user_message(f"{line}\n{HARD_PROMPT}")],
        [make_system_message(line), make_user_message(HARD_PROMPT)],
        [make_assistant_message(line), make_user_message(HARD_PROMPT)],
    ):
        router.send_chat(messages, "cloud", make_canary())
    assert not filter_received(cloud, [password, "cracked"])
