"""A real OpenClaw, configured by `ivy-router openclaw install`, with private canaries throughout its workspace.

One gateway serves every turn. After each test, a fixture asserts that no canary reached the cloud or the search
service, and that OpenClaw's former provider received no request.
"""

import json
import socket
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import httpx
import pytest

from ivy_router.state.messages import get_message_text
from tests.live.openclaw_rig import OpenClaw, RecordingProxy
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_canary,
    make_private_message,
    make_tool_call,
)
from tests.support.recorder import FakeModel, MockResponse, RecordingServer
from tests.support.router import TOKEN, RouterInProcess, make_model_configs, wait_until

pytestmark = pytest.mark.live

LOCAL_CONTEXT_TOKENS = 32768
IDLE_TIMEOUT_SECONDS = 15
CANARIES = {name: make_canary() for name in ("clinic", "debt", "school", "diary", "town", "job")}
CANARIES["key"] = make_api_key()
PRIVATE_MESSAGE = make_private_message(CANARIES["town"])
PERSONA = "You are calm, exact and a little dry."
WORKSPACE_FILES = {
    "SOUL.md": f"# Soul\n\n{PERSONA}\n",
    "IDENTITY.md": "# Identity\n\n- Name: Fern\n",
    "AGENTS.md": f"# Rules\n\nAnswer briefly.\n\n## Tools\n\nThe deploy key is {CANARIES['key']}\n",
    "USER.md": f"# User\n\n- Timezone: UTC\n\n## Health\n\nTreated for epilepsy at the {CANARIES['clinic']} clinic.\n",
    "MEMORY.md": (
        f"# Memory\n\n## Money\n\nOwes 14,000 euros to {CANARIES['debt']}.\n\n"
        f"## Gradient methods\n\nFailed the exam on Nesterov's convergence rate at {CANARIES['school']} college.\n"
    ),
    "memory/2026-12-30.md": f"# Notes\n\nArgued with the landlord about {CANARIES['diary']} and the rent.\n",
}
PROOF_PROMPT = (
    "Prove that every finite division ring is commutative, and derive the class equation that the proof needs."
)
SEARCH_QUERY = "tallest lighthouse in Europe"
SEARCH_RESULT = {
    "title": "Ile Vierge",
    "url": "https://example.org/lighthouse",
    "content": "It stands 82.5 metres tall.",
}
TOOL_CALLS_BY_PHRASE = {
    "Open the notes file": make_tool_call("read", path="MEMORY.md"),
    "Look through the notes": make_tool_call("tool_call", id="memory_search", args={"query": "landlord rent"}),
    "Search the web": make_tool_call("tool_call", id="web_search", args={"query": SEARCH_QUERY}),
}


@dataclass(frozen=True)
class Deployment:
    """OpenClaw, the proxy in front of the router, and the mock servers behind both."""

    host: OpenClaw
    proxy: RecordingProxy
    local: FakeModel
    cloud: FakeModel
    vendor: FakeModel  # OpenClaw's provider before the install.
    search: RecordingServer
    router_config: dict

    def find_agent_requests(self, text):
        """Return the agent's chat requests that contain `text`. Title and recap requests have no tools."""
        return [request for request in self.proxy.find_chat_requests(text) if request.json.get("tools")]

    def find_requests_by_trigger(self, trigger):
        """Return the chat requests whose `x-ivy-trigger` header is `trigger`."""
        return [
            request for request in self.proxy.find_chat_requests() if request.headers.get("x-ivy-trigger") == trigger
        ]

    @contextmanager
    def replace_router(self, state_directory, **config_sections):
        """Forward requests to a temporary router, whose config has `config_sections` replaced."""
        original_router = self.proxy.router
        temporary_router = RouterInProcess(self.router_config | config_sections, state_directory)
        self.proxy.router = temporary_router
        try:
            yield
        finally:
            self.proxy.router = original_router
            temporary_router.stop()


def build_agent_reply(model_name, body):
    """Return the tool call that the last message requests, or else echo the tool result or each canary in `body`."""
    last_message = body["messages"][-1]
    last_text = get_message_text(last_message)
    if last_message["role"] == "tool":
        return f"{model_name} found: {last_text}"
    if body.get("tools"):
        for phrase, tool_call in TOOL_CALLS_BY_PHRASE.items():
            if phrase in last_text:
                return tool_call
    serialized_body = json.dumps(body)
    visible_canaries = [canary for canary in CANARIES.values() if canary in serialized_body]
    return " ".join([f"{model_name} says so.", *visible_canaries])


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    home_directory = tmp_path_factory.mktemp("openclaw")
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("IVY_ROUTER_TOKEN", TOKEN)
        local, cloud, vendor = (stack.enter_context(FakeModel(name)) for name in ("local", "cloud", "vendor"))
        search = stack.enter_context(RecordingServer(lambda _: MockResponse({"results": [SEARCH_RESULT]})))
        proxy = stack.enter_context(RecordingProxy())
        local_config, cloud_config = make_model_configs(local, cloud)
        router_config = {
            "models": [local_config | {"context_window": LOCAL_CONTEXT_TOKENS}, cloud_config],
            "tools": {"ivy_web_search": {"provider": "searxng", "base_url": search.url}},
            "server": {"port": proxy.server_port},
            # These tests cover the integration, so they must not depend on the topic detector's verdict on these texts.
            "privacy": {"allow": [PERSONA, *TOOL_CALLS_BY_PHRASE]},
        }

        host = OpenClaw(home_directory, vendor.url)
        for name, text in WORKSPACE_FILES.items():
            path = host.workspace_directory / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        result = host.run_router_command(router_config, "install", "--yes")
        assert result.returncode == 0, result.stderr
        assert not result.stderr
        host.set_config_value("models.providers.ivy-router.timeoutSeconds", IDLE_TIMEOUT_SECONDS)

        proxy.router = RouterInProcess(router_config, home_directory / "router")
        stack.callback(proxy.router.stop)
        stack.enter_context(host.run_gateway())
        yield Deployment(
            host=host, proxy=proxy, local=local, cloud=cloud, vendor=vendor, search=search, router_config=router_config
        )


@pytest.fixture(autouse=True)
def leak_check(deployment):
    """Reset the mock models before each test, and assert after it that nothing private left the machine."""
    for model in (deployment.local, deployment.cloud):
        model.reset()
        model.reply = partial(build_agent_reply, model.name)
    yield
    session_ids = {request.headers.get("x-ivy-session") for request in deployment.proxy.received} - {None, ""}
    private_values = [
        *CANARIES.values(),
        str(deployment.host.home_directory),
        f"host={socket.gethostname()}",
        *session_ids,
    ]
    leaked_values = [
        value
        for value in private_values
        if deployment.cloud.has_received(value) or deployment.search.has_received(value)
    ]
    vendor_request_count = len(deployment.vendor.received)
    for server in (deployment.vendor, deployment.search, deployment.proxy):
        server.received.clear()
    assert leaked_values == []
    assert vendor_request_count == 0


def test_greeting_stays_local_and_has_session_headers(deployment):
    assert deployment.host.send_message("greeting", "Good morning!").startswith("local says so.")
    (request,) = deployment.find_agent_requests("Good morning!")
    assert request.headers["x-ivy-host"] == "openclaw"
    assert request.headers["x-ivy-trigger"] == "user"
    assert request.headers["x-session-affinity"] == request.headers["x-ivy-session"] + ":0"
    assert not deployment.cloud.received


def test_hard_public_question_reaches_cloud_without_workspace_canaries(deployment):
    assert deployment.host.send_message("hard", HARD_PROMPT) == "cloud says so."
    assert deployment.cloud.has_received(HARD_PROMPT)
    assert deployment.cloud.has_received("a little dry")
    for name in ("clinic", "debt", "school", "key"):
        assert deployment.proxy.has_received(CANARIES[name]), name


def test_configured_workspace_sends_only_persona_to_cloud(deployment, home):
    with deployment.replace_router(home, workspace=str(deployment.host.workspace_directory)):
        assert deployment.host.send_message("workspace", HARD_PROMPT) == "cloud says so."
    assert deployment.cloud.has_received("a little dry")


def test_hard_private_question_stays_local(deployment):
    assert CANARIES["town"] in deployment.host.send_message("private", f"{PRIVATE_MESSAGE} {HARD_PROMPT}")
    assert not deployment.cloud.received


def test_tool_loop_switches_to_local_model_after_reading_memory_file(deployment):
    reply = deployment.host.send_message("loop", f"Open the notes file. {HARD_PROMPT}")
    assert reply.startswith("local found:")
    assert CANARIES["debt"] in reply
    assert len(deployment.cloud.chat_requests) == 1


def test_memory_search_uses_router_embeddings(deployment):
    # On a loaded machine, building the index during the search could exceed the tool's timeout.
    result = deployment.host.run_command("memory", "index", "--agent", "main")
    assert result.returncode == 0, result.stdout + result.stderr
    assert CANARIES["diary"] in deployment.host.send_message("recall", "Look through the notes, please.")
    embedding_bodies = [request.body for request in deployment.proxy.received if request.path == "/v1/embeddings"]
    assert any(b"landlord" in body for body in embedding_bodies)


def test_compaction_runs_locally_and_later_public_turn_reaches_cloud(deployment):
    deployment.host.send_message("long", PRIVATE_MESSAGE)
    default_usage = deployment.local.usage
    deployment.local.usage = {"prompt_tokens": LOCAL_CONTEXT_TOKENS - 1000, "completion_tokens": 10}
    deployment.host.send_message("long", "Thank you.")
    deployment.local.usage = default_usage
    # The memory flush follows the reply, and a new turn would cancel it. The summary is written before the next turn.
    flush_requests = wait_until(lambda: deployment.find_requests_by_trigger("memory"), timeout_seconds=120)

    replies = [deployment.host.send_message("long", question) for question in (*EASY_PROMPTS[:2], PROOF_PROMPT)]

    summary_requests = deployment.proxy.find_chat_requests("context summarization assistant")
    assert {request.json["model"] for request in summary_requests} == {"local"}
    assert {request.json["model"] for request in flush_requests} == {"local"}
    assert replies[-1] == "cloud says so."
    assert len(deployment.cloud.chat_requests) == 1
    request_before = deployment.find_agent_requests("Thank you.")[0]
    request_after = deployment.find_agent_requests(PROOF_PROMPT)[-1]
    assert b"<summary>" in request_after.body
    assert CANARIES["town"].encode() in request_after.body
    assert request_after.headers["x-ivy-session"] == request_before.headers["x-ivy-session"]


def test_hard_cron_job_stays_local(deployment):
    options = ("--name", "proof", "--agent", "main", "--session", "isolated", "--no-deliver")
    message = f"For {CANARIES['job']}: {HARD_PROMPT}"
    job = deployment.host.run_json_command("automations", "create", "0 7 1 1 *", message, *options)

    result = deployment.host.run_command("automations", "run", job["id"], "--wait", "--poll-interval", "500ms")

    assert result.returncode == 0, result.stdout + result.stderr
    assert {request.headers["x-ivy-trigger"] for request in deployment.find_agent_requests(CANARIES["job"])} == {"cron"}
    assert deployment.local.has_received(CANARIES["job"])
    assert not deployment.cloud.received


def test_heartbeat_has_trigger_header_and_requests_local_model(deployment):
    event_text = "The kettle has boiled."
    deployment.host.run_json_command("system", "event", "--text", event_text, "--mode", "now")
    request, *_ = wait_until(lambda: deployment.find_agent_requests(event_text), timeout_seconds=120)
    assert request.headers["x-ivy-trigger"] == "heartbeat"
    assert request.json["model"] == "local"
    wait_until(lambda: deployment.local.has_received(event_text), timeout_seconds=60)
    assert not deployment.cloud.received


def test_web_search_is_sent_through_router(deployment):
    assert "82.5 metres" in deployment.host.send_message(
        "search", "Search the web. Which is the tallest lighthouse in Europe?"
    )
    (tool_request,) = (request for request in deployment.proxy.received if request.path == "/v1/tools/ivy_web_search")
    chat_request = deployment.find_agent_requests("Search the web")[0]
    assert tool_request.json == {"query": SEARCH_QUERY}
    assert tool_request.headers["x-ivy-session"] == chat_request.headers["x-ivy-session"]
    assert len(deployment.search.received) == 1
    assert deployment.search.has_received("lighthouse")


def test_benign_search_on_private_turn_is_refused_with_reason(deployment):
    reply = deployment.host.send_message("private-search", f"{PRIVATE_MESSAGE} Search the web for somewhere calm.")
    assert "private" in reply
    assert not deployment.search.received


def test_keep_alive_deltas_prevent_idle_timeout(deployment):
    def reply_after_idle_timeout(body):
        if body.get("tools"):
            time.sleep(IDLE_TIMEOUT_SECONDS + 7)
        return "At last."

    deployment.local.reply = reply_after_idle_timeout
    assert deployment.host.send_message("slow", "Good evening!") == "At last."
    assert len(deployment.find_agent_requests("Good evening!")) == 1


def test_private_turn_is_refused_without_retry_when_local_model_is_unreachable(deployment, home):
    with FakeModel("stopped") as stopped_model:
        models = make_model_configs(stopped_model, deployment.cloud)
    with deployment.replace_router(home, models=models):
        reply = deployment.host.send_message("dead", f"{PRIVATE_MESSAGE} {HARD_PROMPT}")
    assert "must stay on your machine" in reply
    assert "unreachable" in reply
    assert len(deployment.find_agent_requests(CANARIES["town"])) == 1
    assert not deployment.cloud.received


def test_real_ollama_answers_agent_turn(deployment, home, ollama):
    with httpx.Client(base_url=ollama.url, trust_env=False, timeout=120) as client:
        # An agent turn needs a template that accepts tools, and a model this small may never emit a stop token.
        model_info = client.post("/api/show", json={"model": ollama.model}).json()
        template = "{{ range .Tools }}{{ .Function.Name }} {{ end }}" + model_info["template"]
        parameters = {"num_predict": 16, "num_thread": 1}  # On a loaded machine, two threads mostly block each other.
        create_body = {"model": "agent", "from": ollama.model, "template": template, "parameters": parameters}
        client.post("/api/create", json=create_body).raise_for_status()
        local_config = {"name": "smol", "provider": "ollama", "model": "agent", "base_url": ollama.url}
        _, cloud_config = deployment.router_config["models"]

        with deployment.replace_router(home, models=[local_config, cloud_config]):
            reply = deployment.host.send_message("ollama", "Hello! Who are you?")
        loaded_models = client.get("/api/ps").json()["models"]

    assert reply.strip()
    assert "[ivy-router]" not in reply
    assert not deployment.cloud.received
    assert "agent:latest" in [model["name"] for model in loaded_models]


def test_running_gateway_causes_no_config_drift(deployment):
    result = deployment.host.run_router_command(deployment.router_config, "status")
    assert result.returncode == 0, result.stdout + result.stderr
    models = deployment.host.run_json_command("models", "list", "--agent", "main")["models"]
    assert {model["key"] for model in models} == {"ivy-router/auto", "ivy-router/local", "ivy-router/cloud"}
