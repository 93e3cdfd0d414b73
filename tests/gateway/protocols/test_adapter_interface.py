"""A second protocol needs only an adapter: the handler, the middleware and the shutdown emit nothing of OpenAI's."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from ivy_router.gateway.protocols.base import ProtocolAdapter, StreamEncoder
from ivy_router.gateway.routes import chat
from ivy_router.gateway.server import start_server
from ivy_router.hosts.generic import GenericProfile
from ivy_router.state.request import parse_request
from tests.support.factories import HARD_PROMPT, make_private_message, make_user_message
from tests.support.recorder import make_chunk, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, TOKEN, wait_until

PATH = "/v1/lines"
TOKEN_HEADERS = {"x-line-key": TOKEN}


class LineEncoder(StreamEncoder):
    """Writes one numbered line for each event. The numbers show that one encoder wrote the whole stream."""

    def __init__(self):
        self._line_count = 0

    def encode_delta(self, answerer, delta):
        return self._encode_line(f"text {delta.text}")

    def encode_keep_alive(self):
        return self._encode_line("ping")

    def encode_end(self, reply):
        return self._encode_line(f"end {reply.finish_reason}")

    def encode_error(self, error):
        return self._encode_line(f"error {error.code}")

    def _encode_line(self, text):
        self._line_count += 1
        return f"{self._line_count} {text}\n".encode()


class LineAdapter(ProtocolAdapter):
    token_header_names = frozenset({"x-line-key"})
    token_header_example = "X-Line-Key: TOKEN"

    def __init__(self):
        self.parsed_headers = None

    def extract_token(self, headers):
        return headers.get("x-line-key")

    def parse_request(self, body, headers):
        self.parsed_headers = headers
        return parse_request({"messages": [make_user_message(body["prompt"])], "stream": body["stream"]}, headers)

    def encode_reply(self, reply):
        return {"answer": reply.text}

    def encode_error(self, error):
        return {"failure": error.code, "detail": str(error)}

    def create_stream_encoder(self, chat_request):
        return LineEncoder()


@pytest.fixture
def adapter(monkeypatch):
    line_adapter = LineAdapter()
    monkeypatch.setitem(chat.ADAPTERS_BY_PATH, PATH, line_adapter)
    return line_adapter


@pytest.fixture
def router(adapter, start_router):
    return start_router()


@pytest.fixture
def resume_model(local):
    """Make the local model send one chunk, and then block until the returned event is set."""
    resume_event = threading.Event()

    def generate_chunks():
        yield make_chunk({"content": "Half"})
        resume_event.wait(30)
        yield make_chunk({}, "stop")

    local.reply = make_event_stream(generate_chunks())
    yield resume_event
    resume_event.set()


@pytest.fixture
def stoppable_server(router):
    """Return the chat URL of a second server on the router's runtime, and a function that stops it with no grace."""
    exit_stack = AsyncExitStack()
    force_shutdown = asyncio.Event()
    force_shutdown.set()
    server = start_server(router.runtime, "127.0.0.1", 0, force_shutdown=force_shutdown)
    port = router.run_coroutine(exit_stack.enter_async_context(server))

    def stop_server():
        router.run_coroutine(exit_stack.aclose())

    yield f"http://127.0.0.1:{port}{PATH}", stop_server
    stop_server()


def send_prompt(router, prompt="Hello!", *, stream=False, url=PATH):
    return router.http.post(url, json={"prompt": prompt, "stream": stream}, headers=TOKEN_HEADERS)


def open_stream(router, url=PATH):
    return router.http.stream("POST", url, json={"prompt": "Hello!", "stream": True}, headers=TOKEN_HEADERS)


def test_request_is_routed_and_encoded_by_adapter(router, cloud):
    response = send_prompt(router, HARD_PROMPT)
    assert response.json() == {"answer": "cloud says so."}
    assert response.headers["x-ivy-model"] == CLOUD_MODEL
    assert send_prompt(router, make_private_message("Lyon")).headers["x-ivy-model"] == LOCAL_MODEL
    assert not cloud.has_received("Lyon")


def test_token_is_extracted_by_adapter_and_removed_from_headers(router, adapter):
    bearer_response = router.http.post(PATH, json={})
    assert bearer_response.status_code == 401
    assert bearer_response.json()["failure"] == "invalid_api_key"
    assert "X-Line-Key: TOKEN" in bearer_response.json()["detail"]
    assert send_prompt(router).status_code == 200
    assert "x-line-key" not in adapter.parsed_headers


def test_error_response_is_encoded_by_adapter_of_route(router, local):
    assert router.http.post(PATH, content=b"{", headers=TOKEN_HEADERS).json()["failure"] == "invalid_json"
    assert router.http.get(PATH, headers=TOKEN_HEADERS).json()["failure"] == "no_route"
    assert router.http.post(PATH, headers={"origin": "null"}).json()["failure"] == "bad_origin"
    assert router.http.post("/v1/chat/completions", content=b"{").json()["error"]["code"] == "invalid_json"
    local.fail_with_status(400)
    assert send_prompt(router, make_private_message("Lyon"), stream=True).json()["failure"] == "kept_local"


def test_stream_and_keep_alive_are_encoded_by_adapter(router, resume_model, monkeypatch):
    monkeypatch.setattr(GenericProfile, "keep_alive_seconds", 0.05)
    events = []
    with open_stream(router) as response:
        for line in response.iter_lines():
            events.append(line.partition(" ")[2])
            if events[-2:] == ["text Half", "ping"]:
                resume_model.set()
    assert resume_model.is_set()
    assert [event for event in events if event != "ping"] == ["text Half", "end stop"]


def test_error_after_output_is_encoded_by_stream_encoder(router, local):
    local.reply = make_event_stream([make_chunk({"content": "Half"})], truncated=True)
    assert send_prompt(router, stream=True).text == "1 text Half\n2 error answer_cut\n"


def test_shutdown_ends_open_stream_with_its_encoder(router, stoppable_server, resume_model):
    url, stop_server = stoppable_server
    with open_stream(router, url) as response:
        lines = response.iter_lines()
        assert next(lines) == "1 text Half"
        stop_server()
        assert list(lines) == ["2 error shutting_down"]


def test_shutdown_before_output_is_encoded_by_adapter(router, local, stoppable_server, resume_model):
    url, stop_server = stoppable_server
    with ThreadPoolExecutor() as executor:
        future = executor.submit(send_prompt, router, url=url)
        wait_until(lambda: local.chat_requests)
        stop_server()
        response = future.result()
    assert response.status_code == 503
    assert response.json()["failure"] == "shutting_down"
