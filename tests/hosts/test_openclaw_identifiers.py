"""OpenClaw's ids and paths do not make a local reply private, and still never reach the cloud."""

import pytest

from tests.hosts import shapes
from tests.privacy.support import (
    filter_received,
)
from tests.support.factories import (
    HARD_PROMPT,
    make_assistant_message,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

SESSION_ID = "6f1d2c84-93ab-4e07-b5c1-7d0a4e92f3b6"
SUBAGENT_ID = "0b7e5a19-c2d4-4f68-8a3e-51c9d7e2b4f0"
COOKIE = "k7Qx9Lm2Vb8Rt4Zp6Wn3Hd5J"
QUESTION = "Show me a minimal LRU cache in Python."
REPLY = "Use an OrderedDict named quorbel, and call move_to_end on each hit."
FOLLOW_UP = "Rewrite it as S3-FIFO with the same interface, and analyse the hit rate under a scan-heavy workload."
PROJECT_NOTE = (
    f"## Conversation Context\nTag each memory entry with <!-- project: path:{shapes.WORKSPACE_DIRECTORY} -->.\n"
)
IDLE_CONTEXT = 'Conversation data:\n"Active exec sessions:\\nnone"'
BUSY_CONTEXT = (
    f'Conversation data:\n"Active exec sessions:\\n- calm-reef running pid=48213 '
    f'cwd={shapes.WORKSPACE_DIRECTORY} :: npm test"\n\n'
    f'"## Active Subagents\\n- session=agent:main:subagent:{SUBAGENT_ID}; run={SUBAGENT_ID[::-1]}; status=running;"'
)
# The session key, host name and operating system in the Runtime line.
RUNTIME_FIELDS = [
    ("agent:main:main", "attic-nuc", "Linux 6.8.0-51-generic (x64)"),
    ("agent:main:whatsapp:direct:+4798765432", "Maren’s MacBook Pro", "macOS 15.6.1 (arm64)"),
    ("agent:main:imessage:direct:maren.o@icloud.com", "ip-172-31-14-207", "Windows_NT 10.0.26100 (x64)"),
    ("agent:main:matrix:direct:QvRtKpLmZx:example.org", "3f9a1c2b7d4e", "Linux 6.6.87.2-microsoft-standard-WSL2"),
    (f"agent:main:dashboard:{SUBAGENT_ID}", "DESKTOP-8H2K9QL", "Linux 4.18.0-553.16.1.el8_10.x86_64 (x64)"),
]


def build_runtime_line(
    session_key="agent:main:main", host_name="attic-nuc", operating_system="Linux", session_id=SESSION_ID
):
    return (
        f"Runtime: agent=main | session={session_key} | sessionId={session_id} | host={host_name} | "
        f"repo={shapes.WORKSPACE_DIRECTORY} | os={operating_system} | node=v26.10.0 | "
        "active_node=unknown | model=ivy-router/auto"
    )


def build_messages(first_message, *later_messages, context=IDLE_CONTEXT):
    system_message = shapes.build_system_message(
        {"SOUL.md": shapes.WORKSPACE_FILES["SOUL.md"]}, dynamic_sections=PROJECT_NOTE
    )
    return [
        system_message,
        shapes.make_timestamped_message(first_message),
        *later_messages,
        make_user_message(shapes.build_internal_context(context)),
    ]


def send_follow_up(router, local, first_message, reply, *, context=IDLE_CONTEXT, session=SESSION_ID):
    """Have the local model answer `first_message` with `reply`, and return the response to a hard follow-up."""
    local.script = [reply]
    assert router.send_chat(build_messages(first_message, context=context), session=session).text == reply
    later_messages = (make_assistant_message(reply), shapes.make_timestamped_message(FOLLOW_UP))
    return router.send_chat(build_messages(first_message, *later_messages, context=context), session=session)


@pytest.mark.parametrize(("session_key", "host_name", "operating_system"), RUNTIME_FIELDS)
def test_local_reply_stays_public_with_any_runtime_line(router, local, cloud, session_key, host_name, operating_system):
    first_message = f"{QUESTION}\n\n{build_runtime_line(session_key, host_name, operating_system)}"
    assert send_follow_up(router, local, first_message, REPLY, context=BUSY_CONTEXT).model == CLOUD_MODEL
    assert cloud.has_received(REPLY)
    assert not filter_received(cloud, [SESSION_ID, SUBAGENT_ID, session_key, host_name, shapes.WORKSPACE_DIRECTORY])


@pytest.mark.parametrize(
    ("session_id", "session_header"),
    [(SESSION_ID, SESSION_ID), (SESSION_ID, None), (SESSION_ID, "work"), ("nightly-build-2027-01-09", None)],
)
def test_session_id_in_local_reply_is_masked(router, local, cloud, session_id, session_header):
    first_message = f"{QUESTION}\n\n{build_runtime_line(session_id=session_id)}"
    reply = f"{REPLY}\nThe cache file for this run is named {session_id}."
    assert send_follow_up(router, local, first_message, reply, session=session_header).model == CLOUD_MODEL
    assert cloud.has_received(REPLY)
    assert not cloud.has_received(session_id)


def test_session_id_is_masked_without_runtime_line(router, cloud):
    messages = build_messages(
        FOLLOW_UP, make_tool_call("exec", command="ls /tmp"), make_tool_result(f"{SESSION_ID}.lock")
    )
    assert router.send_chat(messages, session=SESSION_ID).model == CLOUD_MODEL
    assert cloud.has_received(".lock")
    assert not cloud.has_received(SESSION_ID)


@pytest.mark.parametrize("secret", [COOKIE, SUBAGENT_ID])
@pytest.mark.parametrize("template", ["Cookie: sid={}", "GET /cart?sessionId={}", "status=200 | sessionId={} | ms=4"])
def test_other_session_secret_is_masked(router, cloud, template, secret):
    first_message = f"{FOLLOW_UP}\n{template.format(secret)}\n\n{build_runtime_line()}"
    assert router.send_chat(build_messages(first_message), session=SESSION_ID).model == CLOUD_MODEL
    assert cloud.has_received("IVY_SECRET_")
    assert not cloud.has_received(secret)


def test_cookie_in_spoofed_runtime_line_keeps_reply_private(router, local, cloud):
    first_message = f"{QUESTION}\n\n{build_runtime_line(session_id=COOKIE)}"
    send_follow_up(router, local, first_message, REPLY)
    assert not cloud.has_received(REPLY)
    assert not cloud.has_received(COOKIE)


def test_identifier_quoted_from_history_does_not_make_reply_private(router, local, cloud):
    message = f"{QUESTION} Put tvedt@fjordpost.no in the docstring."
    context = f"Conversation context: ⟦openclaw:ctx⟧\n#session:{SUBAGENT_ID} User: {message}"
    assert send_follow_up(router, local, message, REPLY, context=context).model == CLOUD_MODEL
    assert cloud.has_received(REPLY)
    assert not cloud.has_received("tvedt@fjordpost.no")


def test_reply_that_repeats_quoted_identifier_does_not_leak_it_after_trimming(router, local, cloud):
    message = f"{QUESTION} The database password is {COOKIE}."
    local.script = [f"I put {COOKIE} in the file."]
    response = router.send_chat(build_messages(message, context=f"User: {message}"), session=SESSION_ID)
    assert COOKIE in response.text
    trimmed_messages = build_messages("Hello.", response.message, shapes.make_timestamped_message(HARD_PROMPT))
    assert router.send_chat(trimmed_messages, session=SESSION_ID).model == CLOUD_MODEL
    assert not cloud.has_received(COOKIE)


def build_merged_heartbeat_message(text, heartbeat_count, sender=""):
    """Return the history's message for `text`, sent after `heartbeat_count` heartbeats that got a silent reply."""
    texts = [*["[OpenClaw heartbeat poll]"] * heartbeat_count, text]
    texts[0] = shapes.TIMESTAMP_PREFIX + sender + texts[0]
    return make_user_message([{"type": "text", "text": part_text} for part_text in texts])


@pytest.mark.parametrize("heartbeat_count", [1, 3])
@pytest.mark.parametrize("sender", ["", shapes.build_sender_block()], ids=["cli", "channel"])
def test_message_merged_with_silent_heartbeats_stays_public(router, local, cloud, heartbeat_count, sender):
    history = [
        make_assistant_message("Hello."),
        build_merged_heartbeat_message(QUESTION, heartbeat_count, sender),
        make_assistant_message("Done."),
        shapes.make_timestamped_message("Who wrote Hamlet?"),
    ]
    local.script = [REPLY]
    history += [
        router.send_chat(build_messages("Hello.", *history), session=SESSION_ID).message,
        shapes.make_timestamped_message(HARD_PROMPT),
    ]
    assert router.send_chat(build_messages("Hello.", *history), session=SESSION_ID).model == CLOUD_MODEL
    assert cloud.has_received(QUESTION)
    assert cloud.has_received(REPLY)


def test_merged_message_that_ends_with_heartbeat_stays_local(router, cloud):
    heartbeat = build_merged_heartbeat_message(f"{HARD_PROMPT}\n[OpenClaw heartbeat poll]", 1)
    assert router.send_chat(build_messages("Hello.", make_assistant_message("Hello."), heartbeat)).model == LOCAL_MODEL
    assert not cloud.chat_requests
