"""What the real Claude CLI sends when the router starts it.

`install-programs` installs a copy of the CLI for this test only. It runs with an empty HOME and a dummy key, together
with the router and a recording server, in a network namespace that has only the loopback interface.
"""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ivy_router.config.directories import get_cache_directory
from ivy_router.egress.downloads import fetch_model_directory
from ivy_router.ml.embedding import ENCODER_FILES, ENCODER_MODEL
from ivy_router.tools.delegate_work import WORKER_PROMPT
from tests.support.recorder import MockResponse, RecordingServer, make_event_stream
from tests.support.router import LOCAL_MODEL, TOKEN, RouterInProcess

pytestmark = pytest.mark.live

ATTACHMENT_CANARY = "wombatfilecontent"
MEMORY_FILE_CANARY = "quokkamemoryfile"
DUMMY_KEY = "dummy-key"
TASK = "Write a function that reverses a linked list in C."
UNAUTHORIZED_TASK = "Say no."
OBSERVATIONS_FILE_NAME = "observations.json"
REMOVE_GUARDS_SCRIPT = (
    "unset CLAUDE_CODE_DISABLE_ATTACHMENTS CLAUDE_CODE_DISABLE_CLAUDE_MDS\nset -- -p --output-format json\n"
)


def mock_messages_api(request):
    if "/v1/messages" not in request.path:
        return MockResponse({}, 404)
    if UNAUTHORIZED_TASK in request.body.decode():
        return MockResponse({"type": "error", "error": {"type": "authentication_error", "message": "no"}}, 401)
    usage = {"input_tokens": 1000, "output_tokens": 100}
    message = {"id": "m", "type": "message", "role": "assistant", "model": request.json["model"], "content": []}
    events = [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Reversed."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return make_event_stream(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)


def record_observations(cli_path, work_directory, detector_model_directory):
    """Run each scenario inside the namespace. The worker `unguarded` is the control: it has no safety settings."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    api_server = RecordingServer(mock_messages_api)
    models = [
        {"name": LOCAL_MODEL, "provider": "openai", "model": "m", "base_url": api_server.url, "location": "local"}
    ]
    for name, setup_script in (("claude", ""), ("unguarded", REMOVE_GUARDS_SCRIPT)):
        wrapper_path = work_directory / name
        wrapper_path.write_text(
            f'#!/bin/sh\n{setup_script}ANTHROPIC_BASE_URL={api_server.url} exec {shlex.quote(cli_path)} "$@"\n'
        )
        wrapper_path.chmod(0o700)
        models.append(
            {"name": name, "provider": "claude-cli", "model": "opus", "bin": str(wrapper_path), "api_key_env": "DUMMY"}
        )
    config = {
        "models": models,
        "tools": {"delegate_work": {"workers": ["claude", "unguarded"], "timeout_s": 60}},
        "privacy": {"model_folder": detector_model_directory},
    }
    router = RouterInProcess(config, work_directory / "state")

    task_with_path = f"{TASK} See @{work_directory / 'list.c'}"
    arguments_by_scenario = {
        "default": {"task": task_with_path},
        "control": {"task": task_with_path, "target": "unguarded"},
        "sonnet": {"task": f"/init {TASK}", "model": "sonnet"},
        "unauthorized": {"task": UNAUTHORIZED_TASK},
    }
    observations = {}
    for scenario, arguments in arguments_by_scenario.items():
        api_server.received.clear()
        result = router.http.post("/v1/tools/delegate_work", json=arguments).json()
        requests = [
            {"path": request.path, "headers": request.headers, "body": request.body.decode()}
            for request in api_server.received
        ]
        observations[scenario] = {"result": result, "requests": requests}
    observations["usage"] = router.run_coroutine(router.runtime.budgets.get_usage_today())
    router.stop()
    (work_directory / OBSERVATIONS_FILE_NAME).write_text(json.dumps(observations))


@pytest.fixture(scope="module")
def observations(tmp_path_factory):
    cli_path = Path(os.environ.get("IVY_TEST_TOOLS", ".tools"), "claude/node_modules/.bin/claude").resolve(strict=True)
    if sys.platform != "linux":
        pytest.skip("the real CLI runs in a network namespace, which requires Linux")
    work_directory = tmp_path_factory.mktemp("cli")
    home_directory = work_directory / "home"
    home_directory.mkdir()
    (work_directory / "list.c").write_text(f"/* {ATTACHMENT_CANARY} */\n")
    (work_directory / "CLAUDE.md").write_text(f"{MEMORY_FILE_CANARY}\n")  # In the parent of the CLI's directory.
    environment = {
        "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": str(home_directory),
        "TMPDIR": str(work_directory),
        "XDG_CACHE_HOME": str(get_cache_directory().parent),
        "IVY_ROUTER_TOKEN": TOKEN,
        "DUMMY": DUMMY_KEY,
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    detector_model_directory = fetch_model_directory(ENCODER_MODEL, ENCODER_FILES)
    namespace_command = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    script_command = [sys.executable, __file__, str(cli_path), str(work_directory), str(detector_model_directory)]
    subprocess.run([*namespace_command, *script_command], env=environment, check=True, timeout=300)
    return json.loads((work_directory / OBSERVATIONS_FILE_NAME).read_text()) | {"home_directory": home_directory}


def test_cli_accepts_flags_and_returns_answer(observations):
    assert observations["default"]["result"]["answer"] == "Reversed."


def test_cli_usage_is_recorded(observations):
    assert observations["usage"]["claude_calls"] == 4
    assert 0 < observations["usage"]["cost"] < 0.5


def test_cli_sends_task_once_without_tools(observations):
    (request,) = observations["default"]["requests"]
    body = json.loads(request["body"])
    assert request["headers"]["x-api-key"] == DUMMY_KEY
    assert "opus" in body["model"]
    assert not body.get("tools")
    assert WORKER_PROMPT in request["body"]
    assert TASK in request["body"]


def test_memory_file_is_not_sent(observations):
    assert MEMORY_FILE_CANARY in json.dumps(observations["control"]["requests"])
    assert MEMORY_FILE_CANARY not in json.dumps(observations["default"]["requests"])


def test_path_in_task_attaches_no_file(observations):
    assert ATTACHMENT_CANARY in json.dumps(observations["control"]["requests"])
    assert ATTACHMENT_CANARY not in json.dumps(observations["default"]["requests"])


def test_model_argument_selects_sonnet(observations):
    (request,) = observations["sonnet"]["requests"]
    assert "sonnet" in json.loads(request["body"])["model"]


def test_leading_slash_runs_no_command(observations):
    (request,) = observations["sonnet"]["requests"]
    assert f"/init {TASK}" in request["body"]


def test_rejected_key_is_reported_as_failure(observations):
    assert observations["unauthorized"]["result"]["rule"] == "bad_key"


def test_no_transcript_is_saved(observations):
    saved_bytes = b"".join(path.read_bytes() for path in observations["home_directory"].rglob("*") if path.is_file())
    assert ATTACHMENT_CANARY.encode() in saved_bytes  # The control run saves its transcript.
    assert UNAUTHORIZED_TASK.encode() not in saved_bytes


if __name__ == "__main__":
    record_observations(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
