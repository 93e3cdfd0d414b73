"""The graph in `langgraph.json` under a real `langgraph dev`, in a network namespace that has only loopback.

The fixture runs this file as a script inside the namespace, and the tests assert on what the script observed.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from ivy_router.config.directories import get_cache_directory
from ivy_router.egress.downloads import fetch_model_directory
from ivy_router.ml.embedding import ENCODER_FILES, ENCODER_MODEL
from ivy_router.state.masks import PLACEHOLDER
from tests.support.factories import make_user_message
from tests.support.recorder import FakeModel
from tests.support.router import make_model_configs, wait_until

pytestmark = pytest.mark.live

PROJECT_DIRECTORY = Path(__file__).parents[2]
PORT = 2024  # Any port is free in a new network namespace.
ASSISTANT = "ivy-router"
EMAIL_ADDRESS = "lena@fernhill.org"
FIRST_MESSAGE = f"Who wrote Hamlet? Tell {EMAIL_ADDRESS}."
FIRST_REPLY = f"It was Shakespeare, and {EMAIL_ADDRESS} may know that."
ATTEMPT_PATH = ["classify", "decide", "assemble", "gate", "call"]
STREAM_MODES = ["updates", "values", "messages-tuple", "custom", "debug", "events"]


def stream_run(http, thread_path, **fields):
    """Run the graph on a thread, and return the data of its server-sent events by event name."""
    body = {"assistant_id": ASSISTANT, "stream_mode": STREAM_MODES, **fields}
    events = {}
    for block in http.post(f"{thread_path}/runs/stream", json=body).text.replace("\r\n", "\n").split("\n\n"):
        event = dict(line.split(": ", 1) for line in block.splitlines() if line.startswith(("event: ", "data: ")))
        if "data" in event:
            events.setdefault(event["event"], []).append(json.loads(event["data"]))
    return events


def run_scenario(http, cloud):
    (assistant,) = http.post("/assistants/search", json={}).json()
    assistant_path = f"/assistants/{assistant['assistant_id']}"
    thread_path = f"/threads/{http.post('/threads', json={}).json()['thread_id']}"
    observations = {
        "graph": http.get(f"{assistant_path}/graph").json(),
        "schemas": http.get(f"{assistant_path}/schemas").json(),
        "subgraphs_status": http.get(f"{assistant_path}/subgraphs?recurse=true").status_code,
    }
    first_input = {"messages": [make_user_message(FIRST_MESSAGE)], "model": "cloud"}
    observations["interrupted_run"] = stream_run(http, thread_path, input=first_input, interrupt_before=["gate"])
    observations["interrupted_state"] = http.get(f"{thread_path}/state").json()
    observations["requests_at_interrupt"] = cloud.chat_requests
    observations["resumed_run"] = stream_run(http, thread_path)
    observations["requests_after_resume"] = cloud.chat_requests
    observations["second_run"] = stream_run(http, thread_path, input={"messages": [make_user_message("And Emma?")]})
    observations["final_state"] = http.get(f"{thread_path}/state").json()
    observations["history"] = http.post(f"{thread_path}/history", json={"limit": 100}).json()
    return observations


def observe_server(program, directory, model_directory):
    """Start the server in `directory`, run the scenario, and write `observations.json` there."""
    server_config = json.loads((PROJECT_DIRECTORY / "langgraph.json").read_text())
    server_config["graphs"][ASSISTANT] = str(PROJECT_DIRECTORY / server_config["graphs"][ASSISTANT])
    (directory / "langgraph.json").write_text(json.dumps(server_config))
    command = [program, "dev", "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", str(PORT)]
    with (
        FakeModel("local") as local,
        FakeModel("cloud") as cloud,
        httpx.Client(base_url=f"http://127.0.0.1:{PORT}", timeout=120, trust_env=False) as http,
    ):
        cloud.script = [lambda body: FIRST_REPLY.replace(EMAIL_ADDRESS, PLACEHOLDER.search(json.dumps(body))[0])]
        cloud.chunk_delay_seconds = 0.05
        router_config = {"models": make_model_configs(local, cloud), "privacy": {"model_folder": model_directory}}
        (directory / "config.yaml").write_text(json.dumps(router_config))
        server = subprocess.Popen(command, cwd=directory)

        def is_server_ready():
            assert server.poll() is None, f"`langgraph dev` exited with status {server.returncode}"
            with suppress(httpx.TransportError):
                return http.get("/ok").is_success

        try:
            wait_until(is_server_ready, timeout_seconds=180)
            (directory / "observations.json").write_text(json.dumps(run_scenario(http, cloud)))
        finally:
            server.terminate()
            server.wait(60)


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("langgraph")


@pytest.fixture(scope="module")
def observations(server_directory):
    program = Path(os.environ.get("IVY_TEST_TOOLS", ".tools"), "langgraph/bin/langgraph").absolute()
    if not program.exists():
        pytest.fail(f"{program} is missing. `make test-live` installs it.", pytrace=False)
    environment = {
        "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": str(server_directory),
        "IVY_ROUTER_HOME": str(server_directory),
        "XDG_CACHE_HOME": str(get_cache_directory().parent),
        "PYTHONPATH": str(PROJECT_DIRECTORY),
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    script = [sys.executable, __file__, program, server_directory, fetch_model_directory(ENCODER_MODEL, ENCODER_FILES)]
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *script]
    subprocess.run(command, env=environment, check=True, timeout=600)
    return json.loads((server_directory / "observations.json").read_text())


def get_updated_nodes(events):
    return [node_name for update in events["updates"] for node_name in update]


def test_router_nodes_are_at_top_level(observations):
    assert {node["id"] for node in observations["graph"]["nodes"]} >= {*ATTEMPT_PATH, "fallback", "ivy_web_search"}
    assert observations["subgraphs_status"] == 200


def test_input_schema_has_messages_and_model(observations):
    assert list(observations["schemas"]["input_schema"]["properties"]) == ["messages", "model"]


def test_interrupt_before_gate_makes_no_cloud_call(observations):
    assert get_updated_nodes(observations["interrupted_run"]) == ["classify", "decide", "assemble", "__interrupt__"]
    assert observations["interrupted_state"]["next"] == ["gate"]
    assert observations["requests_at_interrupt"] == []


def test_resumed_run_makes_one_masked_cloud_call(observations):
    assert get_updated_nodes(observations["resumed_run"]) == ["gate", "call"]
    (request,) = observations["requests_after_resume"]
    assert "IVY_EMAIL" in json.dumps(request)
    assert EMAIL_ADDRESS not in json.dumps(request)


def test_restored_tokens_stream_once(observations):
    texts = [chunk["content"] for chunk, _ in observations["resumed_run"]["messages"]]
    assert len(texts) > 1
    assert "".join(texts) == FIRST_REPLY
    assert [event["text"] for event in observations["resumed_run"]["custom"]] == texts


def test_second_turn_starts_with_clean_state(observations):
    state = observations["final_state"]["values"]
    texts = [message["content"] for message in state["messages"]]
    assert texts == [FIRST_MESSAGE, FIRST_REPLY, "And Emma?", "cloud says so."]
    assert [node_name for node_name, _ in state["trail"]] == ATTEMPT_PATH
    assert len(state["sent"]) == 1


def test_no_stream_or_checkpoint_holds_mask_table(observations, server_directory):
    checkpoint_files = list((server_directory / ".langgraph_api").iterdir())
    stored_bytes = b"".join(path.read_bytes() for path in checkpoint_files)
    served_values = {name: value for name, value in observations.items() if not name.startswith("requests_")}
    for content in (stored_bytes, json.dumps(served_values).encode()):
        assert EMAIL_ADDRESS.encode() in content  # The messages themselves are stored.
        assert [name for name in (b"IVY_EMAIL", b"findings", b"MaskTable", b"Cleared") if name in content] == []


if __name__ == "__main__":
    observe_server(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
