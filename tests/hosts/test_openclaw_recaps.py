"""A recap that quotes a public message does not make that message private."""

import json

import pytest

from tests.hosts import shapes
from tests.support.factories import (
    HARD_PROMPT,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_private_message,
    make_system_message,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

QUESTION = "Show me a minimal LRU cache in Python, with type annotations."


def request_recap(router, local, previous_recap, recap):
    """Send OpenClaw's recap request for `QUESTION`, and have the local model answer with `recap`."""
    local.script = [recap]
    conversation = json.dumps({"previousRecap": previous_recap, "messages": [f"user: {QUESTION}"]})
    messages = [make_system_message("Write an Activity recap for this session."), make_user_message(conversation)]
    assert router.send_chat(messages, "local", headers={"x-ivy-host": "openclaw"}).text == recap


@pytest.mark.parametrize("previous_recap", ["", make_private_message("Valdrenne")], ids=["public", "private"])
def test_quoted_public_message_stays_public(router, local, cloud, previous_recap):
    system_message = shapes.build_system_message({"SOUL.md": shapes.WORKSPACE_FILES["SOUL.md"]})
    reply = router.send_chat(shapes.build_request(QUESTION, system_message=system_message), session="main").text
    request_recap(router, local, previous_recap, f"The user asked: {QUESTION}")
    messages = shapes.build_request(
        QUESTION,
        make_assistant_message(reply),
        shapes.make_timestamped_message(HARD_PROMPT),
        system_message=system_message,
    )
    assert router.send_chat(messages, session="main").model == CLOUD_MODEL
    assert cloud.has_received(QUESTION)


def test_new_line_in_private_recap_is_recorded_private(router, local, cloud):
    new_line = make_benign_line(make_canary())
    request_recap(router, local, make_private_message("Valdrenne"), f"The user asked: {QUESTION}\n{new_line}")
    assert router.send_chat(f"{new_line}\n{HARD_PROMPT}").model == LOCAL_MODEL
    assert not cloud.chat_requests
