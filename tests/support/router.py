"""HTTP clients that each start a router: in the test process, which is faster, or as a subprocess."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from pathlib import Path

import httpx

from ivy_router.config.directories import write_file_atomically
from ivy_router.config.loader import parse_config
from ivy_router.config.watcher import find_config_file
from ivy_router.gateway.server import start_server
from ivy_router.runtime import RouterRuntime
from tests.support.factories import make_assistant_message, make_user_message

TOKEN = "test-token"
LOCAL_MODEL = "brain"
CLOUD_MODEL = "deep"
ROUTER_EXECUTABLE = str(Path(sys.executable).with_name("ivy-router"))

_POLL_INTERVAL_SECONDS = 0.02
_REQUEST_TIMEOUT_SECONDS = 120
_LISTEN_URL_PATTERN = re.compile(r"http://127\.0\.0\.1:(?P<port>\d+)/v1")


def make_model_configs(local, cloud):
    """Return the `models` section with `LOCAL_MODEL` on the server `local` and `CLOUD_MODEL` on the server `cloud`."""
    common_fields = {"provider": "openai", "model": "m", "context_window": 1_000_000}
    return [
        common_fields | {"name": LOCAL_MODEL, "base_url": local.url, "location": "local"},
        common_fields | {"name": CLOUD_MODEL, "base_url": cloud.url, "price": {"input": 0.1, "output": 0.1}},
    ]


def wait_until(condition, timeout_seconds=20):
    """Poll `condition` and return its first truthy result. Raise `TimeoutError` after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition is still false after timeout_seconds={timeout_seconds}.")
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


class ChatResponse:
    """A parsed chat response, with the same attributes whether or not it was streamed."""

    def __init__(self, response):
        self.status = response.status_code
        self.headers = response.headers
        self.raw_body = response.text

        event_data = [line.removeprefix("data: ") for line in self.raw_body.split("\n") if line.startswith("data: {")]
        self.events = [json.loads(data) for data in event_data or [self.raw_body]]
        self.error = next((event["error"] for event in self.events if "error" in event), None)
        self.model = next((event["model"] for event in reversed(self.events) if "model" in event), None)
        self.usage = self.events[-1].get("usage")

        choices = [choice for event in self.events for choice in event.get("choices", [])]
        deltas = [choice.get("message") or choice["delta"] for choice in choices]
        self.finish_reason = choices[-1]["finish_reason"] if choices else None
        self.text = "".join(delta.get("content") or "" for delta in deltas)
        self.tool_calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
        self.arguments = [json.loads(call["function"]["arguments"]) for call in self.tool_calls]
        self.message = make_assistant_message(self.text)
        if self.tool_calls:
            self.message["tool_calls"] = self.tool_calls


class RouterClient(ABC):
    """Starts a router with `config` and the state directory `home`, and sends authenticated requests to it."""

    def __init__(self, config, state_directory):
        self.config = config
        self.state_directory = state_directory
        self.start()

    @abstractmethod
    def start(self):
        """Start the router, and set `url` and `http`."""

    @abstractmethod
    def stop(self):
        """Close the client and stop the router."""

    def restart(self):
        """Stop the router, and start it with the same state directory."""
        self.stop()
        self.start()

    def send_chat(self, messages, model="auto", session=None, headers=None, **fields):
        """Send `messages`, a list or the text of one user message, with the extra body `fields`."""
        body = _build_chat_body(messages, model, fields)
        return ChatResponse(self._post_json("/v1/chat/completions", body, session, headers))

    def explain(self, messages, model="auto", session=None, headers=None, **fields):
        """Return the dry-run explanation of the request that `send_chat` would send."""
        body = _build_chat_body(messages, model, fields)
        return self._post_json("/v1/explain", body, session, headers).json()

    def send_conversation(self, history, *texts, **options):
        """Send each of `texts` as a turn, append it and its reply to `history`, and return each turn's model name."""
        models = []
        for text in texts:
            history.append(make_user_message(text))
            response = self.send_chat(history, **options)
            history.append(response.message)
            models.append(response.model)
        return models

    def find_files_containing(self, text):
        """Return the names of the files in the state directory that contain `text`."""
        return [
            path.name
            for path in self.state_directory.rglob("*")
            if path.is_file() and text.encode() in path.read_bytes()
        ]

    def _create_client(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {TOKEN}"},
            timeout=_REQUEST_TIMEOUT_SECONDS,
            limits=httpx.Limits(max_connections=None),
            trust_env=False,
            verify=False,  # The URL is plain HTTP, so this only skips loading CA certificates.
        )

    def _post_json(self, path, body, session, headers):
        request_headers = dict(headers or {})
        if session:
            request_headers["x-ivy-session"] = session
        return self.http.post(path, json=body, headers=request_headers)


class RouterInProcess(RouterClient):
    """A router on an event loop in a thread of the test process. Tests can inspect its `runtime`."""

    def start(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._exit_stack = AsyncExitStack()
        port = self.run_coroutine(self._start_server())
        self._create_client(port)

    def stop(self):
        self.http.close()
        self.run_coroutine(self._exit_stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run_coroutine(self, coroutine):
        """Run `coroutine` on the router's event loop, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _build_runtime(self):
        return RouterRuntime(parse_config(self.config), self.state_directory)

    async def _start_server(self):
        self.runtime = self._build_runtime()
        self._exit_stack.push_async_callback(self.runtime.close)
        await self.runtime.load()
        return await self._exit_stack.enter_async_context(start_server(self.runtime, "127.0.0.1", 0))


class ReloadingRouter(RouterInProcess):
    """An in-process router that reloads `config_path` when it changes."""

    @property
    def config_path(self):
        """The watched config file."""
        return self.state_directory / "config.yaml"

    def save_config(self, **sections):
        """Update `config` with `sections`, and write it atomically to `config_path`."""
        self.config = self.config | sections
        write_file_atomically(self.config_path, json.dumps(self.config, indent=1).encode())

    def _build_runtime(self):
        self.save_config()
        return RouterRuntime(
            parse_config(self.config), self.state_directory, config_file=find_config_file(self.config_path)
        )


class RouterProcess(RouterClient):
    """An `ivy-router serve` subprocess. Its output is in the file `log`, and `stop` sends SIGKILL."""

    def __init__(self, config, home, env=None, arguments=()):
        self._extra_environment = env or {}
        self._arguments = arguments
        self.log_path = home / "log"
        super().__init__(config, home)

    def start(self):
        self.state_directory.mkdir(exist_ok=True)
        (self.state_directory / "config.yaml").write_text(json.dumps(self.config))
        command = [ROUTER_EXECUTABLE, "serve", "--port", "0", *self._arguments]
        environment = os.environ | {"IVY_ROUTER_HOME": str(self.state_directory)} | self._extra_environment
        with self.log_path.open("w") as log_file:
            self.process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)
        while not (url_match := _LISTEN_URL_PATTERN.search(self.log_path.read_text())):
            assert self.process.poll() is None, self.log_path.read_text()
            time.sleep(_POLL_INTERVAL_SECONDS)
        self._create_client(url_match["port"])

    def stop(self):
        self.http.close()
        self.process.kill()
        self.process.wait()


def _build_chat_body(messages, model, fields):
    if isinstance(messages, str):
        messages = [make_user_message(messages)]
    return {"model": model, "messages": messages, **fields}
