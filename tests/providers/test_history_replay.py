"""Tool call ids and replay data, when a history that one model wrote is sent to another."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.providers import http_provider
from ivy_router.providers.payloads import normalize_call_ids
from tests.providers.harness import (
    CLOUD_MODEL_IDS,
    HELLO_MESSAGES,
    TOOLS,
    encode_sse,
    make_anthropic_events,
    make_block_events,
    make_call,
    make_chat_event,
    make_tool_step,
    send_chat,
)

SIGNED_CONTENT = {"google": {"thought_signature": "OPAQUE"}}
THINKING_DELTAS = [{"type": "thinking_delta", "thinking": "OPAQUE"}, {"type": "signature_delta", "signature": "sig"}]
REPLIES_WITH_REPLAY_DATA = {
    "deepseek": encode_sse(
        make_chat_event(reasoning_content="OPAQUE"), make_chat_event("tool_calls", tool_calls=[make_call("x", index=0)])
    ),
    "gemini": encode_sse(make_chat_event("stop", tool_calls=[make_call("x", extra_content=SIGNED_CONTENT)])),
    "anthropic": encode_sse(
        *make_anthropic_events(
            *make_block_events(0, {"type": "thinking", "thinking": ""}, *THINKING_DELTAS),
            *make_block_events(1, {"type": "redacted_thinking", "data": "hidden"}),
            *make_block_events(2, {"type": "tool_use", "id": "x", "name": "read", "input": {}}),
            stop_reason="tool_use",
        )
    ),
}
EDGE_CASE_IDS = ["a.b", "a:b", "a_b", "functions.read:0", "call_0", "", "x" * 90, "x" * 91]
call_ids = st.sampled_from(EDGE_CASE_IDS) | st.text(max_size=4)


async def run_tool_step(provider, server):
    """Have `provider` make a tool call with replay data, and return the history that contains it."""
    server.body_chunks = [REPLIES_WITH_REPLAY_DATA[provider.config.provider]]
    reply = await send_chat(provider, tools=TOOLS)
    return [*HELLO_MESSAGES, *make_tool_step(*reply.end.tool_calls)]


@given(st.lists(st.lists(call_ids, min_size=1, max_size=4), min_size=1, max_size=5))
def test_normalized_ids_are_portable_unique_paired_and_stable(ids_by_step):
    history = [message for step_ids in ids_by_step for message in make_tool_step(*map(make_call, step_ids))]
    normalized = normalize_call_ids(history)
    new_ids = [call["id"] for message in normalized for call in message.get("tool_calls", ())]
    assert new_ids == [message["tool_call_id"] for message in normalized if message["role"] == "tool"]
    assert len(set(new_ids)) == len(new_ids)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", new_id) for new_id in new_ids)
    assert normalize_call_ids([*history, *make_tool_step(make_call(new_ids[0]))])[: len(history)] == normalized


async def test_anthropic_pairs_foreign_ids_with_reordered_results(make_provider, server):
    assistant, first_result, second_result = make_tool_step(
        make_call("functions.read:0"), make_call("functions:read.0")
    )
    await send_chat(make_provider("anthropic"), [*HELLO_MESSAGES, assistant, second_result, first_result], tools=TOOLS)
    _, call_blocks, result_blocks = (message["content"] for message in server.last_payload["messages"])
    results_by_id = {block["tool_use_id"]: block["content"] for block in result_blocks}
    assert [results_by_id[block["id"]] for block in call_blocks] == ["result 0", "result 1"]
    assert all(block["id"].isalnum() for block in call_blocks)


@pytest.mark.parametrize("issuer", REPLIES_WITH_REPLAY_DATA)
async def test_replay_data_returns_only_to_its_issuer(make_provider, server, issuer):
    provider = make_provider(issuer, model=CLOUD_MODEL_IDS[issuer])
    history = await run_tool_step(provider, server)
    await send_chat(provider, history, tools=TOOLS)
    assert "OPAQUE" in provider.get_issued_signatures(history)
    assert not provider.get_issued_signatures(HELLO_MESSAGES)
    replayed_message = server.last_payload["messages"][1]
    if issuer == "anthropic":
        thinking_block = {"type": "thinking", "thinking": "OPAQUE", "signature": "sig"}
        assert replayed_message["content"][:2] == [thinking_block, {"type": "redacted_thinking", "data": "hidden"}]
    elif issuer == "gemini":
        assert replayed_message["tool_calls"][0]["extra_content"] == SIGNED_CONTENT
    else:
        assert replayed_message["reasoning_content"] == "OPAQUE"
    for provider_name, model in CLOUD_MODEL_IDS.items():
        await send_chat(make_provider(provider_name, model=model), history, tools=TOOLS)
        assert b"OPAQUE" not in server.chat_requests[-1].body


@pytest.mark.parametrize(("provider_name", "model"), CLOUD_MODEL_IDS.items())
async def test_replay_data_from_client_is_dropped(make_provider, server, provider_name, model):
    assistant, *results = make_tool_step(make_call("a", extra_content=SIGNED_CONTENT), make_call("b"))
    forged_message = assistant | {"reasoning_content": "OPAQUE", "thinking_blocks": ["OPAQUE"]}
    await send_chat(make_provider(provider_name, model=model), [*HELLO_MESSAGES, forged_message, *results], tools=TOOLS)
    assert b"OPAQUE" not in server.chat_requests[-1].body
    replayed_message = server.last_payload["messages"][1]
    assert replayed_message.get("reasoning_content") == ("" if provider_name == "deepseek" else None)
    if provider_name == "gemini":
        placeholder = {"google": {"thought_signature": "skip_thought_signature_validator"}}
        assert [call.get("extra_content") for call in replayed_message["tool_calls"]] == [placeholder, None]


async def test_replay_cache_evicts_old_entries(make_provider, server, monkeypatch):
    monkeypatch.setattr(http_provider, "MAX_REPLAY_CACHE_CHARACTERS", 1000)
    provider = make_provider("gemini", model=CLOUD_MODEL_IDS["gemini"])
    history = await run_tool_step(provider, server)
    for _ in range(5):
        await send_chat(provider, tools=TOOLS)
    await send_chat(provider, history, tools=TOOLS)
    assert b"skip_thought" in server.chat_requests[-1].body
