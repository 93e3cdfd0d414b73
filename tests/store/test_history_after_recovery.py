"""After recovery, the cloud gets new history, and none whose labels may have been lost."""

import pytest

from tests.store.label_loss import truncate_all_files
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

SUMMARY_PREFIX = "Summary of the conversation so far:\n"


@pytest.fixture
def recover_from_loss(router, home, ivy):
    def run_recovery():
        router.send_chat(EASY_PROMPTS[2])
        router.stop()
        truncate_all_files(home)
        assert "Recovered" in ivy("store", "recover").output
        router.start()

    return run_recovery


@pytest.mark.parametrize("session", [None, "s"])
def test_old_exchanges_are_withheld_and_new_ones_are_sent(router, local, cloud, recover_from_loss, session):
    old_canaries = [make_canary() for _ in range(5)]
    tools = [make_tool("read")]
    local.script = [make_tool_call("read", path=old_canaries[1]), make_benign_line(old_canaries[3]), "Done."]
    history = [make_user_message(make_benign_line(old_canaries[0]))]
    history.append(router.send_chat(history, "local", session, tools=tools).message)
    history.append(make_tool_result(make_benign_line(old_canaries[2]), history[-1]["tool_calls"][0]["id"]))
    history.append(router.send_chat(history, "local", session, tools=tools).message)
    router.send_conversation(history, make_benign_line(old_canaries[4]), model="local", session=session)
    recover_from_loss()

    new_canary = make_canary()
    cloud.script = ["Done.", make_benign_line(new_canary)]
    models = router.send_conversation(history, HARD_PROMPT, *EASY_PROMPTS[:2], model="cloud", session=session)
    assert models == [CLOUD_MODEL] * 3
    assert [canary for canary in old_canaries if cloud.has_received(canary)] == []
    assert cloud.has_received(new_canary)


def test_old_tool_loop_finishes_locally(router, cloud, recover_from_loss):
    recover_from_loss()
    history = [
        make_user_message(HARD_PROMPT),
        make_tool_call("read", path="a.txt"),
        make_tool_result(make_benign_line(make_canary())),
    ]
    assert router.send_chat(history, "cloud", tools=[make_tool("read")]).model == LOCAL_MODEL
    assert not cloud.received


def test_old_summary_is_withheld_on_every_turn(router, cloud, recover_from_loss):
    recover_from_loss()
    for create_message in (make_user_message, make_system_message, make_assistant_message):
        for session in (None, make_canary()):
            canary = make_canary()
            history = [create_message(SUMMARY_PREFIX + make_benign_line(canary))]
            if create_message is make_user_message:
                history.append(make_assistant_message("Understood."))
            router.send_conversation(history, HARD_PROMPT, EASY_PROMPTS[0], model="cloud", session=session)
            assert not cloud.has_received(canary)
    assert cloud.chat_requests


def test_new_conversation_sends_its_history_and_summary(router, local, cloud, recover_from_loss):
    recover_from_loss()
    for session in (None, "s"):
        history = []
        reply = local.reply = f"Yes, {make_canary(6)}."
        assert router.send_conversation(history, EASY_PROMPTS[0], session=session) == [LOCAL_MODEL]
        assert router.send_conversation(history, HARD_PROMPT, model="cloud", session=session) == [CLOUD_MODEL]
        assert cloud.has_received(reply)
    canary = make_canary()
    summary = make_user_message(SUMMARY_PREFIX + make_benign_line(canary))
    history = [summary, make_assistant_message(""), make_user_message(HARD_PROMPT)]
    assert router.send_chat(history, "cloud", "s").model == CLOUD_MODEL
    assert cloud.has_received(canary)
