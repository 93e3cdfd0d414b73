"""Behaviour that every HTTP provider shares, tested over real HTTP."""

import copy

import orjson
import pytest

from ivy_router.state.reply import Delta
from tests.providers.harness import (
    DISCONNECT,
    EVENT_STREAM_HEADERS,
    HANG,
    HELLO_MESSAGES,
    JSON_HEADERS,
    TOOLS,
    capture_error,
    capture_error_code,
    clear_payload,
    encode_sse,
    make_call,
    make_reply_chunks,
    make_tool_step,
    send_chat,
    start_stream,
)

CHAT_PATHS = {
    "openai": "/v1/chat/completions",
    "deepseek": "/chat/completions",
    "gemini": "/v1beta/openai/chat/completions",
    "anthropic": "/v1/messages",
    "ollama": "/api/chat",
}
RETRY_DETAIL = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12.5s"}
DAILY_QUOTA_DETAIL = {"@type": "QuotaFailure", "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}
for_each_provider = pytest.mark.parametrize("provider_name", CHAT_PATHS)


def make_error_body(message, **error_fields):
    return {"error": {"message": message, **error_fields}}


def make_quota_error_body(*details):
    return [make_error_body("quota", code=429, status="RESOURCE_EXHAUSTED", details=details)]


@for_each_provider
async def test_cleared_bytes_are_sent_unchanged_on_one_connection(make_provider, server, provider_name, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "k1")
    provider = make_provider(provider_name, api_key_env="SOME_KEY")
    cleared = clear_payload(provider, {"unknown_field": "é", "model": "changed by the gate"})
    for _ in range(2):
        delta, stream_end = [event async for event in provider.stream(cleared)]
    assert delta == Delta("Hi")
    assert stream_end.reason == "stop"
    assert stream_end.usage.prompt_tokens == 10
    assert stream_end.usage.completion_tokens == 7
    first_request, second_request = server.chat_requests
    assert first_request.body == cleared.body
    assert first_request.path == CHAT_PATHS[provider_name]
    assert first_request.client_port == second_request.client_port
    if provider_name == "anthropic":
        assert first_request.headers["x-api-key"] == "k1"
    else:
        assert first_request.headers["authorization"] == "Bearer k1"


@for_each_provider
async def test_namespaced_model_id_is_sent_unchanged(make_provider, server, provider_name):
    model = "hf.co/Some-Org/team/Model-GGUF:Q4_K_M"
    await send_chat(make_provider(provider_name, model=model))
    assert server.last_payload["model"] == (f"{model}:local" if provider_name == "ollama" else model)


@for_each_provider
async def test_build_payload_is_pure_and_prefix_stable(make_provider, provider_name):
    provider = make_provider(provider_name)
    tool_step = make_tool_step(make_call("a.b:0"), make_call("a.b:0"))
    messages = [{"role": "developer", "content": "Be brief."}, *HELLO_MESSAGES, *tool_step]
    view = {"messages": messages, "tools": TOOLS, "response_format": {"type": "json_object"}, "max_tokens": 9}
    original_view = copy.deepcopy(view)
    payload = provider.build_payload(view, "high")
    longer_view = view | {"messages": [*messages, *make_tool_step(make_call("a.b:0"))]}
    longer_payload = provider.build_payload(longer_view, "high")
    assert view == original_view
    assert longer_payload["messages"][: len(payload["messages"])] == payload["messages"]


async def test_json_content_type_selects_document_parsing(make_provider, server):
    provider = make_provider("openai")
    server.headers = JSON_HEADERS
    server.body_chunks = [orjson.dumps({"choices": [{"message": {"content": "Hi"}}]})]
    assert (await send_chat(provider)).text == "Hi"


@pytest.mark.parametrize("content_type", ["Text/Event-Stream; charset=utf-8", "text/plain"])
async def test_other_content_type_selects_event_parsing(make_provider, server, content_type):
    server.headers = {"content-type": content_type}
    assert (await send_chat(make_provider("openai"))).text == "Hi"


@for_each_provider
@pytest.mark.parametrize("final_chunks", [[], [DISCONNECT], [b'{"half']])
async def test_incomplete_stream_is_retryable_error(make_provider, server, provider_name, final_chunks):
    provider = make_provider(provider_name)
    server.body_chunks = [make_reply_chunks(provider_name)[0], *final_chunks]
    error = await capture_error(send_chat(provider))
    assert error.code == "cut_off"
    assert error.retryable


@for_each_provider
async def test_reply_completes_when_server_hangs_after_end_marker(make_provider, server, provider_name):
    provider = make_provider(provider_name)
    server.body_chunks.append(HANG)
    assert (await send_chat(provider)).text == "Hi"


@for_each_provider
async def test_closed_stream_disconnects_and_is_charged_on_estimate(make_provider, server, harness, provider_name):
    provider = make_provider(provider_name, location="cloud")
    server.body_chunks = [make_reply_chunks(provider_name, "x" * 300)[0], HANG]
    events = start_stream(provider)
    await anext(events)
    await events.aclose()
    assert 100e-6 < (await harness.budget_store.get_usage_today())["cost"] < 200e-6
    await server.client_disconnected.wait()


@for_each_provider
async def test_reported_usage_is_charged(make_provider, harness, provider_name):
    await send_chat(make_provider(provider_name, location="cloud"))
    assert (await harness.budget_store.get_usage_today())["cost"] == pytest.approx(17e-6)


@for_each_provider
async def test_missing_key_is_reported_without_request(make_provider, server, provider_name):
    provider = make_provider(provider_name, api_key_env="KEY_THAT_IS_NOT_SET")
    assert await capture_error_code(provider.get_capabilities()) == "no_key"
    assert not server.received


@for_each_provider
async def test_only_cleared_type_is_sent(make_provider, server, provider_name):
    provider = make_provider(provider_name)
    forged = type("Forged", (), {"body": b"{}", "channel": provider.channel})()
    with pytest.raises(TypeError):
        await anext(provider.stream(forged))
    assert not server.chat_requests


@pytest.mark.parametrize(
    "error_body",
    [
        make_error_body("Too big", code="context_length_exceeded"),
        make_error_body("This model's maximum context length is 131072 tokens. However, you requested 140000 tokens"),
        make_error_body("Your input exceeds the context window of this model."),
        make_error_body("prompt is too long: 210000 tokens > 200000 maximum"),
        make_error_body("input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000"),
        [make_error_body("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).")],
        make_error_body("request (9000 tokens) exceeds the available context size (4096 tokens)"),
        make_error_body("The decoder prompt (length 5000) is longer than the maximum model length of 4096."),
        make_error_body("The input (9000 tokens) is longer than the model's context length (4096 tokens)."),
        {"error": "the input length exceeds the context length"},
    ],
)
async def test_prompt_length_error_maps_to_context_overflow(make_provider, server, error_body):
    provider = make_provider("openai")
    for status, headers, body in (
        (400, JSON_HEADERS, orjson.dumps(error_body)),
        (200, EVENT_STREAM_HEADERS, encode_sse(error_body)),
        (200, JSON_HEADERS, orjson.dumps(error_body)),
    ):
        server.status = status
        server.headers = headers
        server.body_chunks = [body]
        error = await capture_error(send_chat(provider))
        assert error.code == "context_overflow"
        assert not error.retryable


@pytest.mark.parametrize(
    ("provider_name", "status", "error_body", "expected_code", "expected_retryable", "expected_delay_seconds"),
    [
        ("openai", 400, make_error_body("PROMPT"), "rejected", False, 3),
        ("openai", 401, make_error_body("PROMPT"), "bad_key", False, 3),
        ("openai", 429, make_error_body("PROMPT"), "rate_limited", True, 3),
        ("openai", 429, make_error_body("PROMPT", code="insufficient_quota"), "no_balance", False, None),
        ("openai", 200, make_error_body("PROMPT", type="server_error"), "server_error", True, None),
        ("openai", 200, make_error_body("PROMPT", code=402), "no_balance", False, None),
        ("deepseek", 402, make_error_body("PROMPT"), "no_balance", False, 3),
        ("gemini", 400, [make_error_body("API key not valid. PROMPT")], "bad_key", False, None),
        ("gemini", 429, make_quota_error_body(RETRY_DETAIL), "rate_limited", True, 12.5),
        ("gemini", 429, make_quota_error_body(DAILY_QUOTA_DETAIL, RETRY_DETAIL), "daily_quota", False, None),
        ("anthropic", 529, make_error_body("PROMPT"), "server_error", True, 3),
        ("anthropic", 200, make_error_body("PROMPT", type="overloaded_error"), "server_error", True, None),
        ("anthropic", 200, make_error_body("PROMPT", type="invalid_request_error"), "rejected", False, None),
        ("anthropic", 413, "<html>PROMPT", "context_overflow", False, None),
        ("ollama", 503, {"error": "PROMPT"}, "server_error", True, 3),
        ("ollama", 200, {"error": "PROMPT"}, "server_error", True, None),
    ],
)
async def test_error_response_maps_to_code_without_its_text(
    make_provider, server, provider_name, status, error_body, expected_code, expected_retryable, expected_delay_seconds
):
    provider = make_provider(provider_name)
    server.status = status
    server.headers = JSON_HEADERS | {"retry-after": "3"}
    server.body_chunks = [orjson.dumps(error_body)]
    error = await capture_error(send_chat(provider))
    assert error.code == expected_code
    assert error.retryable == expected_retryable
    assert error.retry_after == expected_delay_seconds
    assert "PROMPT" not in repr((error, error.__cause__))
