"""Private turns stay local, labels propagate with the data, and the cloud receives the public remainder."""

import json
from typing import NamedTuple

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
from tests.support.recorder import make_chunk, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

PRIVATE_MESSAGE = make_private_message("Lyon")
# Each function builds a request that quotes `line` in a different position.
QUOTING_REQUESTS = {
    "pasted": lambda line: [make_user_message(f"{HARD_PROMPT}\n{line}")],
    "block quote": lambda line: [make_user_message(f"> 1. {line.upper()}\r\n{HARD_PROMPT}")],
    "inline": lambda line: [make_user_message(f'You wrote "{line}" and so on. {HARD_PROMPT}')],
    "after a colon": lambda line: [make_user_message(f"{HARD_PROMPT} From before: {line}")],
    "system": lambda line: [make_system_message(f"Be brief.\n- {line}"), make_user_message(HARD_PROMPT)],
    "summary": lambda line: [
        make_user_message(f"<summary>{line}</summary>"),
        make_assistant_message("Ok."),
        make_user_message(HARD_PROMPT),
    ],
    "arguments": lambda line: [
        make_user_message(HARD_PROMPT),
        make_tool_call("write", content=f"# Notes\n{line}\n"),
        make_tool_result("ok"),
    ],
    "result": lambda line: build_read_turn(json.dumps({"text": f"12\t{line}"}), path="n.txt"),
}
PRIVATE_SOURCE_CALLS = [
    make_tool_call("memory_search", query="shelf"),
    make_tool_call("tool_call", id="memory_get", args={"path": "x"}),
    make_tool_call("notes__recallMemory"),
    make_tool_call("conversation_search", query="shelf"),
    make_tool_call("read", path="/w/USER.md"),
    make_tool_call("read", file="memory/2027-01-01.md"),
    make_tool_call("exec", command="head -n 5 ./memory.md | sort"),
    make_tool_call("read", path="~/vault/list.txt"),
]


class HistoryCanaries(NamedTuple):
    """The canaries in a private history, by the message that contains each."""

    private_message: str
    reply: str
    follow_up: str


def create_private_history(router, local, session):
    """Send one private turn and three sticky turns, and return the history and its canaries."""
    canaries = HistoryCanaries(make_canary(), make_canary(), make_canary())
    local.reply = f"Noted.\n{make_benign_line(canaries.reply)} It ends with a fugue."
    history = []
    router.send_conversation(
        history,
        make_private_message(canaries.private_message),
        f"Which key suits the {canaries.follow_up} sonata best of all?",
        *EASY_PROMPTS[:2],
        session=session,
    )
    local.reset()
    return history, canaries


@with_and_without_session
def test_three_sticky_turns_follow_private_turn_and_do_not_reset_counter(router, session):
    models = router.send_conversation([], PRIVATE_MESSAGE, *EASY_PROMPTS, model="cloud", session=session)
    assert models == [LOCAL_MODEL, *STICKY_THEN_CLOUD, CLOUD_MODEL]


def test_sticky_counter_applies_when_client_sends_no_history(router):
    models = [router.send_chat(text, "cloud", "s").model for text in (PRIVATE_MESSAGE, *EASY_PROMPTS[:4])]
    assert models == [LOCAL_MODEL, *STICKY_THEN_CLOUD]


def test_tool_steps_and_retries_do_not_decrement_sticky_counter(router):
    router.send_chat(PRIVATE_MESSAGE, "cloud", "s")
    messages = [make_user_message(EASY_PROMPTS[0])]
    for step_index in range(5):
        router.send_chat(messages, "cloud", "s")
        call_id = f"c{step_index}"
        messages += [make_tool_call("read", call_id, path="a"), make_tool_result("ok", call_id)]

    models = [router.send_chat(text, "cloud", "s").model for text in EASY_PROMPTS[1:4]]
    assert models == [LOCAL_MODEL, LOCAL_MODEL, CLOUD_MODEL]


def test_conversations_with_same_first_message_share_no_labels(router, cloud):
    router.send_conversation([], "hi", PRIVATE_MESSAGE, "ok")
    assert router.send_conversation([], "hi", "ok", HARD_PROMPT)[-1] == CLOUD_MODEL
    assert not cloud.has_received("IVY_WITHHELD")


@with_and_without_session
def test_private_parts_are_replaced_by_notices_in_later_public_turn(router, local, cloud, session):
    history, canaries = create_private_history(router, local, session)
    expected_contents = [NOTICE] * 8 + [HARD_PROMPT]

    assert router.send_conversation(history, HARD_PROMPT, session=session) == [CLOUD_MODEL]
    assert get_cloud_contents(cloud, 0) == expected_contents

    follow_up = "Now do it for the heavy ball method."
    assert router.send_conversation(history, follow_up, model="cloud", session=session) == [CLOUD_MODEL]
    assert get_cloud_contents(cloud, 1)[len(expected_contents)] == "cloud says so."
    assert not filter_received(cloud, canaries)
    for canary in canaries:
        assert not router.find_files_containing(canary)


@with_and_without_session
def test_labels_persist_after_any_trimming_and_restart(router, local, cloud, session):
    history, canaries = create_private_history(router, local, session)
    router.restart()
    for start_index in range(len(history)):
        for request_session in (session, make_canary(), None):
            router.send_chat([*history[start_index:], make_user_message(HARD_PROMPT)], "cloud", request_session)
    assert cloud.chat_requests
    assert not filter_received(cloud, canaries)


@pytest.mark.parametrize("position", QUOTING_REQUESTS)
def test_line_of_private_reply_is_private_in_any_role_and_conversation(router, local, cloud, position):
    build_request = QUOTING_REQUESTS[position]
    _, canaries = create_private_history(router, local, "s")

    router.send_chat(build_request(make_benign_line(canaries.reply)), "cloud", "other")
    assert not cloud.has_received(canaries.reply)

    control = make_canary()
    router.send_chat(build_request(make_benign_line(control)), "cloud", "third")
    assert cloud.has_received(control)


def test_public_line_stays_public_when_private_reply_repeats_it(router, local):
    local.reply = HARD_PROMPT
    messages = [make_user_message(HARD_PROMPT), make_assistant_message("Later."), make_user_message(PRIVATE_MESSAGE)]
    router.send_chat(messages, session="s")
    assert router.send_chat(HARD_PROMPT, "cloud", "other").model == CLOUD_MODEL


def test_unrecorded_reply_inherits_conversation_label(router, cloud):
    canary = make_canary()
    for text in (PRIVATE_MESSAGE, *EASY_PROMPTS[:3]):
        router.send_chat(text, session="s")

    messages = [make_assistant_message(make_benign_line(canary)), make_user_message(HARD_PROMPT)]
    assert router.send_chat(messages, "cloud", "s").model == CLOUD_MODEL
    assert not cloud.has_received(canary)


def test_truncated_reply_is_recorded(router, local, cloud):
    canary = make_canary()
    local.reply = make_event_stream([make_chunk({"content": make_benign_line(canary)})], truncated=True)
    assert router.send_chat(PRIVATE_MESSAGE, stream=True).error

    router.send_chat([make_assistant_message(make_benign_line(canary)), make_user_message(HARD_PROMPT)], "cloud")

    assert cloud.chat_requests
    assert not cloud.has_received(canary)


def test_withheld_tool_calls_keep_their_ids_and_pairing(router, cloud):
    canary = make_canary()
    history = [
        make_user_message(PRIVATE_MESSAGE),
        make_tool_call("write", "call9", path=canary),
        make_tool_result(f"wrote {canary}", "call9"),
    ]
    for text in (*EASY_PROMPTS[:3], HARD_PROMPT):
        history += [make_assistant_message("Done."), make_user_message(text)]

    router.send_chat(history, tools=[make_tool("write")])

    _, call_message, result_message, *_ = cloud.chat_requests[0]["messages"]
    assert call_message["tool_calls"][0]["id"] == "call9"
    assert result_message["tool_call_id"] == "call9"
    assert not cloud.has_received(canary)


@pytest.mark.parametrize("tool_call", PRIVATE_SOURCE_CALLS)
def test_result_from_private_source_makes_turn_local_and_stays_private(start_router, cloud, tool_call):
    router = start_router(privacy={"paths": ["~/vault"]})
    line = make_benign_line(make_canary())
    messages = [make_user_message(HARD_PROMPT), tool_call, make_tool_result(line)]

    assert router.send_chat(messages, "cloud", "s").model == LOCAL_MODEL
    assert router.send_chat(EASY_PROMPTS[0], "cloud", "s").model == LOCAL_MODEL
    router.send_chat(build_read_turn(line, path="copy.txt"), "cloud", "other")
    assert not cloud.received


def test_private_lines_of_system_prompt_are_withheld_and_do_not_lock_turn(router, cloud):
    system_prompt = (
        "You write Rust.\r\n"
        f"{make_private_message(make_canary())}\r\n"
        f"I was diagnosed with lupus\r\nat the {make_canary()} place.\r\n"
        f"## Family\r\n- {make_canary()}\r\n"
        "## Style\r\nUse tabs."
    )
    assert router.send_chat([make_system_message(system_prompt), make_user_message(HARD_PROMPT)]).model == CLOUD_MODEL
    assert get_cloud_contents(cloud, 0)[0] == f"You write Rust.\r\n{NOTICE}\r\n## Style\r\nUse tabs."


def test_reply_to_private_system_prompt_is_private_and_its_follow_up_stays_local(router, local, cloud):
    canary = make_canary()
    history = [make_system_message(PRIVATE_MESSAGE)]
    local.reply = make_benign_line(canary)
    assert router.send_conversation(history, EASY_PROMPTS[0], session="s") == [LOCAL_MODEL]

    explanation = router.explain([*history, make_user_message("Translate that into German.")], "cloud", "s")
    assert explanation["cause"] == "withheld"

    assert router.send_conversation(history, "No, that's wrong, you misunderstood me.", session="s") == [CLOUD_MODEL]
    assert cloud.has_received(EASY_PROMPTS[0])
    assert not cloud.has_received(canary)


def test_private_tool_schema_is_not_sent_to_cloud(router, cloud):
    tools = [
        make_tool("read", "Reads a patient's medical record."),
        make_tool("book", make_private_message(make_canary())),
        make_tool("memory_search"),
    ]
    router.send_chat(HARD_PROMPT, tools=tools)
    assert [tool["function"]["name"] for tool in cloud.chat_requests[0]["tools"]] == ["read"]


@pytest.mark.parametrize("part_type", ["image_url", "input_audio", "file", "hologram"])
def test_non_text_content_part_is_private(router, cloud, part_type):
    canary = make_canary()
    content = [{"type": "text", "text": EASY_PROMPTS[4]}, {"type": part_type, part_type: {"data": canary}}]
    history = [make_user_message(content)]
    assert router.send_chat(history, "cloud").model == LOCAL_MODEL

    history.append(make_assistant_message("Seen."))
    assert router.send_conversation(history, *EASY_PROMPTS[:3], HARD_PROMPT)[-1] == CLOUD_MODEL
    assert not cloud.has_received(canary)


def test_configured_keywords_and_ids_extend_built_in_rules(start_router, local):
    router = start_router(privacy={"keywords": ["Projet Éclair"], "blocked_ids": ["998877665544"]})
    assert router.explain("status of projet eclair?", "cloud")["rule"] == "owner.keyword"
    assert router.explain("post it in 998877665544", "cloud")["sensitivity"] == "sealed"
    assert router.send_chat("post it in 998877665544", "cloud").model == LOCAL_MODEL
    assert local.has_received("998877665544")


def test_sealed_text_from_host_or_tool_reaches_no_model(start_router, local, cloud):
    router = start_router(privacy={"sealed_keywords": ["nightjar"], "sealed_paths": ["~/locked"]})
    canary = make_canary()
    messages = [
        make_system_message(f"Be brief.\nNightjar is {canary}."),
        *build_read_turn(canary, path="~/locked/a", user_text=EASY_PROMPTS[0]),
    ]
    assert router.send_chat(messages).model == LOCAL_MODEL
    assert local.has_received("Be brief")
    assert not local.has_received(canary)
    assert not cloud.received


def test_explain_lists_withheld_parts_and_records_nothing(router, local, cloud):
    assert router.explain(PRIVATE_MESSAGE, "cloud", "s")["sensitivity"] == "private"

    explanation = router.explain([make_system_message(PRIVATE_MESSAGE), make_user_message(HARD_PROMPT)], "cloud", "s")

    assert explanation["location"] == "cloud"
    assert [part["place"] for part in explanation["withheld"]] == ["messages[0]"]
    assert not local.chat_requests
    assert not cloud.received


def test_allow_list_exempts_only_listed_false_positive(start_router, tmp_path):
    allowed_text = "Is it OK to drink on my new dose?"
    similar_text = "Can I still drive after the new pills they put me on?"
    assert start_router().explain(allowed_text, "cloud")["flagged"] == [allowed_text]

    router = start_router(home=tmp_path / "second", privacy={"allow": [allowed_text]})

    assert router.send_chat(allowed_text, "cloud").model == CLOUD_MODEL
    assert router.send_chat(similar_text, "cloud").model == LOCAL_MODEL


@with_and_without_session
def test_cloud_tool_loop_with_restored_values_continues_after_private_history(router, local, cloud, session):
    tools = [make_tool("write")]
    history, _ = create_private_history(router, local, session)
    history.append(make_user_message(f"{HARD_PROMPT} Sign it ana@example.org"))
    cloud.script = [lambda body: make_tool_call("write", content=body["messages"][-1]["content"])]

    response = router.send_chat(history, session=session, tools=tools)
    history += [response.message, make_tool_result("saved", response.tool_calls[0]["id"])]
    router.send_chat(history, session=session, tools=tools)

    assert NOTICE not in json.dumps(cloud.chat_requests[1]["messages"][-2:])
    assert not cloud.has_received("ana@")
