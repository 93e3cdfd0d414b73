"""Request builders and support functions that the privacy tests share."""

from dataclasses import replace

import pytest

from tests.support.factories import HARD_PROMPT, make_tool_call, make_tool_result, make_user_message
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

CLOUD_PROVIDERS = ("openai", "anthropic", "gemini", "deepseek")
STICKY_TURN_COUNT = 3
# The models that answer the turns after a private turn, when every turn requests the cloud.
STICKY_THEN_CLOUD = [LOCAL_MODEL] * STICKY_TURN_COUNT + [CLOUD_MODEL]

with_and_without_session = pytest.mark.parametrize("session", ["s", None])


def build_read_turn(file_content, path="a.txt", user_text=HARD_PROMPT):
    """Return the messages of a turn in which the model reads `path` and receives `file_content`."""
    return [make_user_message(user_text), make_tool_call("read", path=path), make_tool_result(file_content)]


def filter_received(server, texts):
    """Return the items of `texts` that occur in any request to `server`."""
    return [text for text in texts if server.has_received(text)]


def get_cloud_contents(cloud, request_index=-1):
    """Return the content of each message in one chat request to `cloud`, by default the last."""
    return [message["content"] for message in cloud.chat_requests[request_index]["messages"]]


def replace_detectors(router, **detectors):
    """Replace the named fields of the running router's `Detectors`."""
    scanner = router.runtime.services.scanner
    scanner.detectors = replace(scanner.detectors, **detectors)
