"""Starts the benchmarks' server processes on loopback, and times requests to them."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

import psutil

from benchmarks.upstream import FIRST_CHUNK

TOKEN = "sk-benchmark-token"
ROUTER_EXECUTABLE = str(Path(sys.executable).with_name("ivy-router"))
CHAT_PATH = "/v1/chat/completions"
LOCAL_MODEL = "brain"
CLOUD_MODEL = "deep"

_REQUEST_TIMEOUT_SECONDS = 120
_STARTUP_TIMEOUT_SECONDS = 600
_POLL_INTERVAL_SECONDS = 0.02
_FIRST_TOKEN = FIRST_CHUNK.strip().encode()
# LiteLLM downloads each of these at startup unless `LITELLM_LOCAL_<name>` is set.
_LITELLM_RESOURCES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


@dataclass(frozen=True)
class TimedResponse:
    """The latency and the content of one response."""

    first_token_seconds: float
    total_seconds: float
    text: str
    model: str | None


class Server:
    """A client of one server process, which also reports the resource use of its process tree."""

    def __init__(self, process_id: int, port: int, state_directory: Path) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.state_directory = state_directory
        self.startup_seconds = 0.0
        self._process = psutil.Process(process_id)
        self._connection = self.create_connection()

    def create_connection(self) -> HTTPConnection:
        """Return a new connection, which opens on its first request."""
        return HTTPConnection("127.0.0.1", self.port, timeout=_REQUEST_TIMEOUT_SECONDS)

    def reset_connection(self) -> None:
        """Make the next request reconnect, because servers drop an idle connection."""
        self._connection.close()

    def get_cpu_seconds(self) -> float:
        """Return the user and system CPU time of the process and its descendants."""
        cpu_times = [process.cpu_times() for process in self._list_processes()]
        return sum(times.user + times.system for times in cpu_times)

    def get_resident_megabytes(self) -> float:
        """Return the resident set size of the process and its descendants."""
        return sum(process.memory_info().rss for process in self._list_processes()) / 1e6

    def is_ready(self, health_path: str) -> bool:
        """Return whether `GET health_path` succeeds."""
        with suppress(OSError), closing(self.create_connection()) as connection:
            connection.request("GET", health_path, headers={"connection": "close"})
            return connection.getresponse().status == HTTPStatus.OK
        return False

    def send_request(
        self, body: dict, path: str = CHAT_PATH, *, session: str = "", connection: HTTPConnection | None = None
    ) -> TimedResponse:
        """POST `body` to `path` and time the response. Raise `RuntimeError` unless the status is 200.

        Each concurrent caller must pass a separate `connection`.
        """
        connection = connection or self._connection
        encoded_body = json.dumps(body).encode()
        headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json", "x-ivy-session": session}
        first_token_seconds = None
        lines = []

        start_time = time.perf_counter()
        connection.request("POST", path, encoded_body, headers)
        response = connection.getresponse()
        for line in response:
            lines.append(line)
            if first_token_seconds is None and _FIRST_TOKEN in line:
                first_token_seconds = time.perf_counter() - start_time
        total_seconds = time.perf_counter() - start_time
        response.close()

        if response.status != HTTPStatus.OK:
            raise RuntimeError(f"POST {path} returned status {response.status}: {b''.join(lines)[:300]!r}")
        events = [json.loads(line.removeprefix(b"data: ")) for line in lines if b"{" in line]
        choices = [choice for event in events for choice in event.get("choices", [])]
        deltas = [choice.get("delta") or choice.get("message") or {} for choice in choices]
        return TimedResponse(
            first_token_seconds=first_token_seconds or total_seconds,
            total_seconds=total_seconds,
            text="".join(delta.get("content") or "" for delta in deltas),
            model=events[0].get("model") or events[0].get("routing_decision"),
        )

    def _list_processes(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]


def run_upstream() -> AbstractContextManager[Server]:
    """Run the mock model server."""
    return _run_server([sys.executable, "-m", "benchmarks.upstream", "{port}"], "/", environment={})


def run_router(
    upstream: Server, provider: str = "openai", model: str = "m", **config_sections: object
) -> AbstractContextManager[Server]:
    """Run `ivy-router serve` with default settings, except for budgets that a benchmark would exhaust.

    Both models are `model` on `upstream`. `provider` applies to the local one.
    """
    common_fields = {"model": model, "base_url": upstream.url, "context_window": 10_000_000}
    models = [
        common_fields | {"name": LOCAL_MODEL, "provider": provider, "location": "local"},
        common_fields | {"name": CLOUD_MODEL, "provider": "openai", "price": {"input": 1, "output": 1}},
    ]
    config = {"models": models, "budgets": {"cloud_calls_per_day": 10**9, "cost_per_day": 1e9}} | config_sections
    command = [ROUTER_EXECUTABLE, "serve", "--port", "{port}"]
    return _run_server(command, "/health", environment={"IVY_ROUTER_TOKEN": TOKEN}, config=config)


def run_litellm(executable: str, upstream: Server) -> AbstractContextManager[Server]:
    """Run the LiteLLM proxy with no guardrail, database, callback or download."""
    routes = {"openai": ("openai/m", "/v1"), "paced": ("openai/paced", "/v1"), "ollama": ("ollama_chat/m", "")}
    models = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": upstream.url + path, "api_key": "k"}}
        for name, (model, path) in routes.items()
    ]
    config = {"model_list": models, "general_settings": {"master_key": TOKEN}, "litellm_settings": {"telemetry": False}}
    environment = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_RESOURCES} | {"LITELLM_LOG": "ERROR"}
    command = [executable, "--config", "{config}", "--host", "127.0.0.1", "--port", "{port}"]
    return _run_server(command, "/health/liveliness", environment=environment, config=config)


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _run_server(
    command_template: list[str], health_path: str, *, environment: dict[str, str], config: dict | None = None
) -> Iterator[Server]:
    """Run `command_template`, with `{port}` and `{config}` substituted, and yield once `health_path` responds."""
    with tempfile.TemporaryDirectory() as state_directory:
        port = _find_free_port()
        log_path = Path(state_directory, "log")
        config_path = Path(state_directory, "config.yaml")
        config_path.write_text(json.dumps(config))
        command = [argument.format(port=port, config=config_path) for argument in command_template]
        environment = os.environ | environment | {"IVY_ROUTER_HOME": state_directory}

        start_time = time.perf_counter()
        with log_path.open("w") as log_file:
            process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)
        try:
            server = Server(process.pid, port, Path(state_directory))
            while not server.is_ready(health_path):
                if process.poll() is not None or time.perf_counter() - start_time > _STARTUP_TIMEOUT_SECONDS:
                    raise RuntimeError(f"{command} did not become ready:\n{log_path.read_text()[-2000:]}")
                time.sleep(_POLL_INTERVAL_SECONDS)
            server.startup_seconds = time.perf_counter() - start_time
            yield server
        finally:
            process.kill()
            process.wait()
