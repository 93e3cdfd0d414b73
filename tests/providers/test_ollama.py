"""The unsafe defaults of Ollama and of langchain-ollama, each checked on the bytes that a server receives."""

import os
import subprocess
import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.context import collect_runs
from langchain_ollama import ChatOllama
from langgraph.graph import START, MessagesState, StateGraph

from ivy_router.providers import self_hosted
from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.discovery import InstalledModel, list_ollama_models
from ivy_router.providers.streaming import consume_stream
from ivy_router.state.reply import Delta
from tests.providers.harness import (
    HANG,
    HELLO_MESSAGES,
    TOOLS,
    capture_error_code,
    clear_payload,
    embed_texts,
    encode_ndjson,
    make_call,
    make_tool_step,
    run_scripted_server,
    send_chat,
    start_stream,
)
from tests.support.tracer import enable_tracing

REMOTE_FIELDS = {"remote_host": "https://example.org"}
# Calls a scripted Ollama, and prints the reply and whether the environment is unchanged.
CHAT_SCRIPT = """
import asyncio, os, pathlib, sys
from tests.providers.harness import ProviderHarness, make_reply_chunks, run_scripted_server, send_chat

async def main():
    environment = dict(os.environ)
    harness = ProviderHarness(pathlib.Path(sys.argv[1]))
    async with run_scripted_server() as server:
        server.add_ollama_routes()
        server.body_chunks = make_reply_chunks("ollama")
        reply = await send_chat(harness.build_provider("ollama", base_url=server.url))
    await harness.close()
    print(reply.text, dict(os.environ) == environment)

asyncio.run(main())
"""
for_both_apis = pytest.mark.parametrize("provider_name", ["ollama", "openai"])


def make_image_messages(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    ("show_fields", "config_fields", "expected_window"),
    [
        ({}, {}, 32768),
        ({"context_window": 8192}, {}, 8192),
        ({"parameters": 'stop "x"\nnum_ctx      65536'}, {}, 65536),
        ({}, {"context_window": 50000}, 50000),
    ],
)
async def test_truncation_is_disabled_with_stable_context_window(
    make_provider, server, show_fields, config_fields, expected_window
):
    server.add_ollama_routes(**show_fields)
    provider = make_provider("ollama", **config_fields)
    for text in ("short", "long " * 9000):
        await send_chat(provider, [{"role": "user", "content": text}], truncate=True, options={"num_ctx": 1})
        assert server.last_payload["truncate"] is False
        assert server.last_payload["shift"] is False
        assert server.last_payload["options"] == {"num_ctx": expected_window}
    assert await provider.get_capabilities() == ModelCapabilities(expected_window, tools=True, images=False)
    assert [request.path for request in server.received].count("/api/show") == 1


async def test_schemas_and_string_arguments_arrive_unchanged(make_provider, server):
    schema = {
        "type": "object",
        "properties": {"a": {"properties": {"b": {"anyOf": [{"type": "string"}], "default": "x"}}}},
    }
    tools = [{"type": "function", "function": {"name": "read", "parameters": schema}}]
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    history = [*HELLO_MESSAGES, *make_tool_step(make_call("c", '{"content": "{\\"a\\": true}"}'))]
    await send_chat(
        make_provider("ollama"),
        history,
        tools=tools,
        response_format=response_format,
        stop="END",
        max_completion_tokens=5,
    )
    payload = server.last_payload
    assert payload["tools"] == tools
    assert payload["format"] == schema
    assert payload["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"content": '{"a": true}'}
    assert payload["messages"][2]["tool_name"] == "read"
    assert payload["options"] == {"num_predict": 5, "stop": ["END"], "num_ctx": 32768}


async def test_tool_choice_none_omits_tools(make_provider, server):
    await send_chat(make_provider("ollama"), tools=TOOLS, tool_choice="none")
    assert "tools" not in server.last_payload


async def test_image_path_is_never_read(make_provider, server, tmp_path):
    provider = make_provider("ollama")
    image_path = tmp_path / "photo.png"
    image_path.write_text("pixels")
    for url in (str(image_path), image_path.as_uri(), server.url + "/photo.png"):
        assert await capture_error_code(send_chat(provider, make_image_messages(url))) == "unsupported_content"
    await send_chat(provider, make_image_messages(f"data:image/png;base64,{image_path}"))
    assert len(server.chat_requests) == 1
    assert server.last_payload["messages"][0]["images"] == [str(image_path)]


async def test_unknown_part_is_rejected(make_provider):
    messages = [{"role": "user", "content": [{"type": "input_audio", "image_url": "data:image/png;base64,AAAA"}]}]
    assert await capture_error_code(send_chat(make_provider("ollama"), messages)) == "unsupported_content"


async def test_environment_and_redirects_are_ignored(make_provider, server, monkeypatch):
    async with run_scripted_server() as other_server:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "OLLAMA_HOST", "OLLAMA_API_KEY"):
            monkeypatch.setenv(name, other_server.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        provider = make_provider("ollama")
        assert (await send_chat(provider)).text == "Hi"
        server.status = 307
        server.headers = {"location": other_server.url + "/api/chat"}
        assert await capture_error_code(send_chat(provider)) == "redirected"
    assert not other_server.received
    assert not any("authorization" in request.headers for request in server.received)


def test_call_succeeds_when_environment_breaks_ollama_import(tmp_path, closed_port_url, pytestconfig):
    variables = {"ALL_PROXY": closed_port_url.replace("http", "socks5"), "OLLAMA_HOST": "127.0.0.1:port"}
    output = subprocess.check_output(
        [sys.executable, "-c", CHAT_SCRIPT, tmp_path], env=os.environ | variables, cwd=pytestconfig.rootpath, text=True
    )
    assert output.split() == ["Hi", "True"]


@pytest.mark.parametrize("variable", ["LANGCHAIN_TRACING", "LANGCHAIN_HANDLER"])
async def test_call_succeeds_with_legacy_tracing_variable(make_provider, monkeypatch, variable):
    monkeypatch.setenv(variable, "true")
    assert (await send_chat(make_provider("ollama"))).text == "Hi"
    assert os.environ[variable] == "true"


async def test_calls_share_one_chat_ollama_and_get_one_delta_for_each_read(make_provider, server, monkeypatch):
    chat_models = []
    original_astream = ChatOllama.astream

    def record_astream(chat_model, *arguments, **options):
        chat_models.append(chat_model)
        return original_astream(chat_model, *arguments, **options)

    monkeypatch.setattr(ChatOllama, "astream", record_astream)
    monkeypatch.setenv("LC_OUTPUT_VERSION", "v1")
    provider = make_provider("ollama")
    messages = [{"thinking": "Hm"}, {"content": "a"}, {"content": "b"}]
    server.body_chunks = [encode_ndjson(*({"message": message} for message in messages), {"done": True})]
    for _ in range(2):
        *deltas, _ = [event async for event in start_stream(provider)]
        assert deltas == [Delta("ab", "Hm")]
    first_model, second_model = chat_models
    assert first_model is second_model


async def test_first_token_timeout_disconnects(make_provider, server):
    provider = make_provider("ollama", timeouts={"first_token_s": 1.0})
    server.body_chunks = [HANG]
    await provider.get_capabilities()
    assert await capture_error_code(consume_stream(start_stream(provider), provider.config, None)) == "no_first_token"
    await server.client_disconnected.wait()


async def test_inherited_callbacks_receive_no_model_run(make_provider):
    started_runs = []

    class RecordingHandler(BaseCallbackHandler):
        def on_chain_start(self, *_, **__):
            started_runs.append("chain")

        def on_chat_model_start(self, *_, **__):
            started_runs.append("model")

    async def call_model(_):
        return (await send_chat(make_provider("ollama"))).text

    assert await RunnableLambda(call_model).ainvoke(None, {"callbacks": [RecordingHandler()]}) == "Hi"
    assert started_runs == ["chain"]


@pytest.mark.parametrize("tracing_source", ["environment", "context"])
async def test_call_is_not_traced(make_provider, monkeypatch, tracing_source):
    with enable_tracing(tracing_source, monkeypatch) as (tracing_server, _), collect_runs() as collector:
        assert (await send_chat(make_provider("ollama"))).text == "Hi"
    assert not tracing_server.received
    assert not collector.traced_runs


async def test_call_is_absent_from_langgraph_messages_stream(make_provider, server):
    async def call_model(_):
        await send_chat(make_provider("ollama"))

    graph = StateGraph(MessagesState).add_node(call_model).add_edge(START, "call_model").compile()
    assert [event async for event in graph.astream({"messages": []}, stream_mode="messages")] == []
    assert len(server.chat_requests) == 1


@pytest.mark.parametrize(
    ("provider_name", "model", "can_think", "effort", "expected_value"),
    [
        ("ollama", "m", False, "high", None),
        ("ollama", "m", True, None, None),
        ("ollama", "m", True, "high", True),
        ("ollama", "m", True, "none", False),
        ("ollama", "gpt-oss:20b", True, "max", "high"),
        ("openai", "m", False, "high", None),
        ("openai", "m", True, "high", "high"),
    ],
)
async def test_effort_is_sent_only_to_thinking_model(
    make_provider, server, provider_name, model, can_think, effort, expected_value
):
    server.add_ollama_routes(capabilities=["completion", "thinking"] if can_think else ["completion"])
    await send_chat(make_provider(provider_name, model=model, location="local"), effort=effort)
    assert server.last_payload.get("think", server.last_payload.get("reasoning_effort")) == expected_value


@for_both_apis
@pytest.mark.parametrize("model", ["big:cloud", "big:120b-cloud", "Big:CLOUD"])
async def test_cloud_model_name_is_refused_without_request(make_provider, server, provider_name, model):
    provider = make_provider(provider_name, model=model, location="local")
    assert await capture_error_code(send_chat(provider)) == "not_local"
    assert not server.received


@for_both_apis
async def test_remote_model_is_refused_as_local(make_provider, server, provider_name):
    server.add_ollama_routes(**REMOTE_FIELDS)
    provider = make_provider(provider_name, location="local")
    assert await capture_error_code(provider.get_capabilities()) == "not_local"
    assert await capture_error_code(anext(provider.stream(clear_payload(provider, {})))) == "not_local"
    assert await capture_error_code(provider.embed(clear_payload(provider, {}))) == "not_local"
    assert {request.path for request in server.received} == {"/api/show"}


@for_both_apis
async def test_remote_model_is_accepted_as_cloud(make_provider, server, provider_name):
    server.add_ollama_routes(**REMOTE_FIELDS)
    await send_chat(make_provider(provider_name, location="cloud"))
    assert server.last_payload["model"] == "m"


@pytest.mark.parametrize(("provider_name", "version"), [("ollama", "0.17.9"), ("ollama", "dev"), ("openai", "0.24.0")])
async def test_recheck_detects_model_that_became_remote(make_provider, server, monkeypatch, provider_name, version):
    monkeypatch.setattr(self_hosted, "SHORT_IDENTITY_TTL_SECONDS", 0)
    server.add_ollama_routes(version)
    provider = make_provider(provider_name, location="local")
    await send_chat(provider)
    server.add_ollama_routes(version, **REMOTE_FIELDS)
    assert await capture_error_code(send_chat(provider)) == "not_local"
    assert len(server.chat_requests) == 1
    assert server.last_payload["model"] == "m"


async def test_local_suffix_forbids_relay_on_recent_server(make_provider, server):
    provider = make_provider("ollama")
    await send_chat(provider)
    server.add_ollama_routes(**REMOTE_FIELDS)
    server.status = 404
    assert await capture_error_code(send_chat(provider)) == "not_local"
    assert server.last_payload["model"] == "m:local"


async def test_each_replica_is_checked_and_selected_by_index(make_provider, server):
    async with run_scripted_server() as replica:
        provider = make_provider("ollama", replicas=[replica.url])
        replica.add_ollama_routes("0.12.0")
        replica.body_chunks = server.body_chunks
        await send_chat(provider)
        await send_chat(provider, server_index=1)
        replica.add_ollama_routes("0.12.0", **REMOTE_FIELDS)
        assert await capture_error_code(send_chat(provider, server_index=1)) == "not_local"
    assert len(server.chat_requests) == 1
    assert len(replica.chat_requests) == 1
    assert replica.last_payload["model"] == "m"


async def test_stopped_server_is_unreachable(make_provider):
    async with run_scripted_server() as temporary_server:
        temporary_server.add_ollama_routes()
        provider = make_provider("ollama", base_url=temporary_server.url)
        await provider.get_capabilities()
    assert await capture_error_code(send_chat(provider)) == "unreachable"


@pytest.mark.parametrize(
    ("provider_name", "path", "response"),
    [
        ("ollama", "/api/embed", {"embeddings": [[1], [2.5]]}),
        ("openai", "/v1/embeddings", {"data": [{"index": 1, "embedding": [2.5]}, {"index": 0, "embedding": [1]}]}),
    ],
)
async def test_embeddings_match_input_order_and_count(make_provider, server, provider_name, path, response):
    provider = make_provider(provider_name, location="local")
    server.routes[path] = response
    assert await embed_texts(provider, ["a", "b"]) == [[1.0], [2.5]]
    assert (b'"truncate":false' in server.received[-1].body) == (provider_name == "ollama")
    assert await capture_error_code(embed_texts(provider, ["a"])) == "bad_reply"


async def test_discovery_marks_remote_models_without_querying_them(harness, server):
    server.add_ollama_routes()
    entries = [{"name": "a:8b", "size": 5}, {"name": "b", **REMOTE_FIELDS}, {"name": "c:cloud"}]
    server.routes["/api/tags"] = {"models": entries}
    local_model, *other_models = await list_ollama_models(harness.http, server.url + "/")
    assert local_model == InstalledModel("a:8b", 5, False, ("completion", "tools"), 131072)
    assert [model.is_remote for model in other_models] == [True, True]
    assert len(server.received) == 2


@for_both_apis
async def test_model_marked_remote_only_in_tags_is_refused(make_provider, server, provider_name):
    server.add_ollama_routes()
    server.routes["/api/tags"] = {"models": [{"name": "M:latest", **REMOTE_FIELDS}, {"name": "m:8b"}]}
    assert await capture_error_code(send_chat(make_provider(provider_name, location="local"))) == "not_local"
    assert (await send_chat(make_provider(provider_name, model="m:8b", location="local"))).text == "Hi"
