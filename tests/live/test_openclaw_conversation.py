"""Ten turns on a real OpenClaw gateway with the default workspace: the cloud gets only the public history."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ivy_router.config.directories import get_cache_directory
from ivy_router.egress.downloads import fetch_model_directory
from ivy_router.ml.embedding import ENCODER_FILES, ENCODER_MODEL
from ivy_router.state.messages import get_message_text, iter_strings
from tests.live.conftest import require_executable
from tests.live.openclaw_conversation import TRAFFIC_FILE_NAME, TURNS, list_public_texts

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("conversation")


@pytest.fixture(scope="module")
def traffic(output_directory):
    """Run the conversation once, in a loopback-only network namespace, and return the recorded traffic."""
    if sys.platform != "linux":
        pytest.skip("network namespaces exist only on Linux")
    environment = {
        "PATH": f"{Path(require_executable('node')).parent}:/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": str(output_directory),
        "XDG_CACHE_HOME": str(get_cache_directory().parent),
        "IVY_TEST_TOOLS": str(Path(os.environ.get("IVY_TEST_TOOLS", ".tools")).absolute()),
    }
    namespace = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    encoder_directory = fetch_model_directory(ENCODER_MODEL, ENCODER_FILES)
    script = [sys.executable, "-m", "tests.live.openclaw_conversation", output_directory, encoder_directory]
    subprocess.run([*namespace, *script], env=environment, cwd=Path(__file__).parents[2], check=True)
    return json.loads((output_directory / TRAFFIC_FILE_NAME).read_text())


def get_chat_bodies(requests):
    """Return the parsed body of each chat request in `requests`."""
    return [json.loads(request["body"]) for request in requests if request["path"].endswith("/chat/completions")]


def join_text(requests):
    """Return every header, body and decoded string of `requests` as one text."""
    return "\n".join(iter_strings([requests, get_chat_bodies(requests)]))


def test_gateway_sends_default_workspace_and_session_id(traffic):
    sent_text = join_text(traffic["router"])
    assert "/BOOTSTRAP.md" in sent_text
    assert "| sessionId=" in sent_text


def test_each_turn_is_answered_in_the_expected_location(traffic):
    assert traffic["locations"] == [turn.expected_location for turn in TURNS]
    assert traffic["replies"] == [turn.reply for turn in TURNS]


def test_each_cloud_request_holds_the_public_history_in_order(traffic):
    cloud_turn_indexes = [index for index, turn in enumerate(TURNS) if turn.expected_location == "cloud"]
    for index, body in zip(cloud_turn_indexes, get_chat_bodies(traffic["cloud"]), strict=True):
        expected_texts = [*list_public_texts(TURNS[:index]), TURNS[index].message]
        messages = map(get_message_text, body["messages"])
        assert [text for message in messages for text in expected_texts if text in message] == expected_texts


def test_cloud_gets_no_private_or_sticky_turn(traffic):
    received_text = join_text(traffic["cloud"])
    withheld_texts = {text for turn in TURNS for text in (turn.message, turn.reply)} - set(list_public_texts(TURNS))
    assert [text for text in (*withheld_texts, "Valdrenne", "tremolix") if text in received_text] == []


def test_cloud_gets_no_host_identifier(traffic, output_directory):
    (session_id,) = {request["headers"].get("x-ivy-session") for request in traffic["router"]} - {None}
    identifiers = [
        session_id,
        "agent:main:",
        str(output_directory),
        f"host={socket.gethostname()}",
        "node_modules/openclaw",
    ]
    sent_text = join_text(traffic["router"])
    assert [value for value in identifiers if value not in sent_text] == []
    received_text = join_text(traffic["cloud"])
    assert [value for value in identifiers if value in received_text] == []


def test_former_provider_gets_no_request(traffic):
    assert traffic["vendor"] == []
