"""A reply that was written before a keyword took effect does not leak afterwards."""

import pytest

from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_benign_line,
    make_canary,
    make_user_message,
)
from tests.support.recorder import make_error_response
from tests.support.router import CLOUD_MODEL

pytestmark = pytest.mark.parametrize("session", [None, "chat-1"])


def send_turn_with_invalid_config(router, local, session, message, reply):
    """Return the history of one turn that a local model answered with `reply` while the config was invalid."""
    router.config_path.write_text("privacy: [")
    local.script = [reply]
    history = []
    router.send_conversation(history, message, session=session)
    return history


@pytest.mark.parametrize("history_shape", ["full", "trimmed", "quoted"])
def test_reply_during_invalid_config_is_withheld_after_fix(router, local, cloud, session, history_shape):
    keyword = make_canary()
    reply = make_benign_line(make_canary())
    history = send_turn_with_invalid_config(router, local, session, f"How do you spell {keyword}?", reply)
    router.save_config(privacy={"keywords": [keyword]})
    router.restart()
    router.send_conversation(history, *EASY_PROMPTS[:3], session=session)
    requests = {
        "full": [*history, make_user_message(HARD_PROMPT)],
        "trimmed": [history[1], make_user_message(HARD_PROMPT)],
        "quoted": [make_user_message(f"{reply}\n\n{HARD_PROMPT}")],
    }
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL
    assert router.send_chat(requests[history_shape], session=session).status == 200
    assert not cloud.has_received(reply)
    assert not cloud.has_received(keyword)


def test_public_reply_during_invalid_config_reaches_cloud_after_fix(router, local, cloud, session):
    reply = make_benign_line(make_canary())
    history = send_turn_with_invalid_config(router, local, session, HARD_PROMPT, reply)
    router.send_conversation(history, EASY_PROMPTS[0], session=session)
    router.save_config(privacy={"keywords": [make_canary()]})
    assert router.send_conversation(history, f"{HARD_PROMPT} Use Lyapunov functions.", session=session) == [CLOUD_MODEL]
    assert cloud.has_received(reply)
    assert not cloud.has_received("IVY_WITHHELD")


@pytest.mark.parametrize("author", ["local", "cloud"])
def test_new_keyword_withholds_earlier_replies(router, local, cloud, session, author):
    keyword = make_canary()
    replies = {"local": make_benign_line(make_canary()), "cloud": make_benign_line(keyword)}
    local.script = [replies["local"]]
    cloud.script = [replies["cloud"]]
    messages = {"local": f"How do you spell {keyword}?", "cloud": f"{HARD_PROMPT} Call it {keyword}."}
    history = []
    router.send_conversation(history, messages[author], *EASY_PROMPTS[:3], session=session)
    cloud.reset()
    router.save_config(privacy={"keywords": [keyword]})
    assert router.send_conversation(history, HARD_PROMPT, session=session) == [CLOUD_MODEL]
    assert not cloud.has_received(replies[author])


def test_reply_reports_config_change_during_its_turn(router, cloud, session):
    def add_keyword_and_fail(_):
        router.save_config(privacy={"keywords": [make_canary()]})
        return make_error_response(503)

    cloud.script = [add_keyword_and_fail]
    assert "config changed" in router.send_chat(HARD_PROMPT, session=session).text
