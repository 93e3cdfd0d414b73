"""Each cloud API behind the real graph and gate, which also inspect what a provider adds to a payload."""

import base64
import random

import pytest

from tests.providers.harness import (
    CLOUD_MODEL_IDS,
    EVENT_STREAM_HEADERS,
    encode_sse,
    make_anthropic_events,
    make_block_events,
    make_call,
    make_chat_event,
    make_reply_chunks,
)
from tests.support.factories import (
    HARD_PROMPT,
    make_api_key,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import MockResponse, RecordingServer
from tests.support.router import CLOUD_MODEL

REASONING = "The proof is in the file, so the next step is to read it."
for_each_cloud_provider = pytest.mark.parametrize("provider_name", CLOUD_MODEL_IDS)


@pytest.fixture
def service():
    with RecordingServer() as recording_server:
        yield recording_server


@pytest.fixture
def router(start_router, service, provider_name):
    set_reply_body(service, b"".join(make_reply_chunks(provider_name)))
    model_id = CLOUD_MODEL_IDS[provider_name]
    return start_router(
        models=[{"name": CLOUD_MODEL, "provider": provider_name, "model": model_id, "base_url": service.url}]
    )


def set_reply_body(service, body):
    service.respond = lambda _: MockResponse(body, headers=EVENT_STREAM_HEADERS)


def encode_tool_call_reply(provider_name, signature):
    if provider_name == "anthropic":
        thinking_events = make_block_events(0, {"type": "thinking", "thinking": REASONING, "signature": signature})
        call_events = make_block_events(1, {"type": "tool_use", "name": "read"})
        return encode_sse(*make_anthropic_events(*thinking_events, *call_events, stop_reason="tool_use"))
    call = make_call("x")
    if provider_name == "gemini":
        call["extra_content"] = {"google": {"thought_signature": signature}}
    return encode_sse(
        make_chat_event(reasoning_content=REASONING), make_chat_event("stop", tool_calls=[call]), b"[DONE]"
    )


@pytest.mark.parametrize("provider_name", ["deepseek", "gemini", "anthropic"])
def test_replay_data_passes_gate_unchanged(router, service, provider_name):
    for seed in range(12):
        signature = base64.b64encode(random.Random(seed).randbytes(60 + 300 * seed)).decode()
        set_reply_body(service, encode_tool_call_reply(provider_name, signature))
        response = router.send_chat(HARD_PROMPT, "cloud", tools=[make_tool("read")])
        tool_result = make_tool_result("ok", response.tool_calls[0]["id"])
        history = [make_user_message(HARD_PROMPT), response.message, tool_result]
        assert router.send_chat(history, "cloud", tools=[make_tool("read")]).status == 200
        expected_replay_data = REASONING if provider_name == "deepseek" else signature
        assert expected_replay_data.encode() in service.received[-1].body
        assert signature not in response.raw_body


@for_each_cloud_provider
def test_foreign_history_arrives_paired_and_masked(router, service, provider_name):
    api_key = make_api_key()
    foreign_id = "functions.read:0"
    history = [
        make_user_message(HARD_PROMPT),
        make_tool_call("read", foreign_id, path="a.py", note=api_key),
        make_tool_result("ok", foreign_id),
    ]
    response = router.send_chat(history, "cloud", tools=[make_tool("read")], stream=True)
    assert response.text == "Hi"
    assert response.model == CLOUD_MODEL
    assert not service.has_received(api_key)
    assert not service.has_received(foreign_id)
    _, call_message, result_message = service.received[-1].json["messages"]
    if provider_name == "anthropic":
        call_id = call_message["content"][0]["id"]
        result_id = result_message["content"][0]["tool_use_id"]
    else:
        call_id = call_message["tool_calls"][0]["id"]
        result_id = result_message["tool_call_id"]
    assert call_id == result_id
    assert call_id.isalnum()
    assert service.has_received("skip_thought_signature_validator") == (provider_name == "gemini")


@for_each_cloud_provider
def test_instructions_added_by_provider_pass_gate(router, service):
    schema = {"type": "object", "properties": {"rate": {"type": "string"}}}
    response_format = {"type": "json_schema", "json_schema": {"name": "proof", "schema": schema}}
    response = router.send_chat(
        HARD_PROMPT, "cloud", tools=[make_tool("read")], tool_choice="required", response_format=response_format
    )
    assert response.text == "Hi"
    assert service.has_received("rate")
