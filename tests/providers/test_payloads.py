"""Each API's rules for effort, request fields and schemas, and what a probe reports."""

import orjson
import pytest

from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.gemini import convert_to_gemini_schema
from tests.providers.harness import (
    HELLO_MESSAGES,
    SCHEMA,
    TOOLS,
    capture_error_code,
    make_call,
    make_tool_step,
)

NAMED_TOOL_CHOICE = {"type": "function", "function": {"name": "read"}}
SCHEMA_FORMAT = {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}}
STRING = {"type": "string"}
ANTHROPIC_TEST_FIELDS = {
    "tools": TOOLS,
    "tool_choice": NAMED_TOOL_CHOICE,
    "temperature": 1.5,
    "top_p": 0.5,
    "seed": 1,
    "stop": ["\n", "END"],
}


@pytest.fixture
def build_payload(make_provider):
    def build_provider_payload(provider_name, model, effort=None, location="cloud", **body_fields):
        provider = make_provider(provider_name, model=model, location=location)
        return provider.build_payload({"messages": HELLO_MESSAGES, **body_fields}, effort)

    return build_provider_payload


@pytest.mark.parametrize(
    ("provider_name", "model", "requested_effort", "expected_effort"),
    [
        ("openai", "gpt-4.1", "high", None),
        ("openai", "ft:gpt-4o-mini:org::x", "high", None),
        ("openai", "gpt-5-chat-latest", "high", None),
        ("openai", "o3", "none", "low"),
        ("openai", "gpt-5-mini", "max", "high"),
        ("openai", "gpt-5.5", "minimal", "low"),
        ("openai", "gpt-6.2-sol", "none", "low"),
        ("openai", "gpt-oss-120b", "medium", "medium"),
        ("openai", "some/unknown", "high", "high"),
        ("deepseek", "deepseek-flash", "medium", "high"),
        ("deepseek", "deepseek-flash", "xhigh", "max"),
        ("gemini", "gemini-3.8-flash", "minimal", "low"),
        ("gemini", "gemini-4-neon", "max", "high"),
        ("gemini", "gemini-2.0-flash", "high", None),
        ("anthropic", "claude-opus-5-6", "none", "low"),
        ("anthropic", "claude-sonnet-4-6", "xhigh", "max"),
        ("anthropic", "claude-haiku-4-5-20251001", "high", None),
        ("anthropic", "claude-sonnet-4-20250514", "high", None),
    ],
)
async def test_effort_is_mapped_to_accepted_value(
    build_payload, provider_name, model, requested_effort, expected_effort
):
    router_effort_payload = build_payload(provider_name, model, requested_effort, reasoning_effort="low")
    client_effort_payload = build_payload(provider_name, model, reasoning_effort=requested_effort)
    expects_thinking = provider_name == "anthropic" and expected_effort is not None
    for payload in (router_effort_payload, client_effort_payload):
        assert (payload.get("reasoning_effort") or payload.get("output_config", {}).get("effort")) == expected_effort
        assert ("thinking" in payload) == expects_thinking


@pytest.mark.parametrize(
    ("provider_name", "model", "expected_field"),
    [
        ("openai", "gpt-5.6-sol", "max_completion_tokens"),
        ("openai", "unknown", "max_tokens"),
        ("deepseek", "m", "max_tokens"),
        ("gemini", "m", "max_tokens"),
        ("anthropic", "m", "max_tokens"),
    ],
)
async def test_output_limit_uses_field_that_api_reads(build_payload, provider_name, model, expected_field):
    for request_field in ("max_tokens", "max_completion_tokens"):
        payload = build_payload(provider_name, model, **{request_field: 9})
        assert {name: value for name, value in payload.items() if "max" in name} == {expected_field: 9}


async def test_openai_drops_sampling_only_for_reasoning_model(build_payload):
    assert "temperature" not in build_payload("openai", "gpt-5.5", temperature=0.3)
    assert build_payload("openai", "gpt-4.1", "high", temperature=0.3)["temperature"] == 0.3


async def test_openai_never_combines_tools_with_reasoning_where_rejected(build_payload, make_provider):
    assert build_payload("openai", "gpt-5.6-sol", "high", tools=TOOLS)["reasoning_effort"] == "none"
    assert not (await make_provider("openai", model="gpt-6-astra").get_capabilities()).tools


async def test_empty_tool_list_drops_tool_fields(build_payload):
    assert build_payload("openai", "m", tools=[], tool_choice="auto").keys().isdisjoint({"tools", "tool_choice"})


async def test_local_server_gets_non_standard_fields(build_payload):
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,x"}}], "extra": 1}]
    payload = build_payload("openai", "gpt-5", location="local", messages=messages, top_k=3, temperature=0.1)
    assert payload["messages"] == messages
    assert payload["top_k"] == 3
    assert payload["temperature"] == 0.1


async def test_deepseek_payload_avoids_rejected_fields(build_payload):
    payload = build_payload(
        "deepseek", "m", "high", tools=TOOLS, tool_choice=NAMED_TOOL_CHOICE, response_format=SCHEMA_FORMAT
    )
    assert payload["thinking"] == {"type": "disabled"}
    assert payload["tool_choice"] == NAMED_TOOL_CHOICE
    assert payload["response_format"] == {"type": "json_object"}
    assert "reasoning_effort" not in payload
    assert orjson.dumps(SCHEMA).decode() in payload["messages"][0]["content"]


async def test_gemini_payload_has_only_supported_fields(build_payload):
    tool = {"type": "function", "function": {"name": "t", "strict": True, "parameters": SCHEMA | {"$schema": "x"}}}
    payload = build_payload("gemini", "m", tools=[tool], store=True, presence_penalty=1)
    assert payload.keys() == {"model", "messages", "tools", "stream", "stream_options"}
    assert payload["tools"][0]["function"] == {"name": "t", "parameters": SCHEMA}


async def test_gemini_gets_one_system_message(build_payload):
    messages = [
        {"role": "system", "content": "A"},
        {"role": "developer", "content": "B"},
        *HELLO_MESSAGES,
        {"role": "assistant", "content": ""},
        {"role": "system", "content": "C"},
    ]
    payload = build_payload("gemini", "m", messages=messages)
    assert [message["content"] for message in payload["messages"]] == ["A\n\nB", "Hello", "<system>\nC\n</system>"]


@pytest.mark.parametrize(
    ("schema", "expected_schema"),
    [
        ({"const": "a", "examples": ["a"]}, {"type": "string", "enum": ["a"]}),
        ({"type": "integer", "const": 1, "exclusiveMinimum": 0}, {"type": "integer"}),
        ({"oneOf": [STRING, {"type": "number"}], "discriminator": {}}, {"anyOf": [STRING, {"type": "number"}]}),
        ({"type": ["string", "null"], "format": "uri"}, STRING | {"nullable": True}),
        ({"anyOf": [STRING, {"type": "null"}]}, STRING | {"nullable": True}),
        ({"type": "array"}, {"type": "array", "items": STRING}),
        (
            {"properties": {"const": STRING}, "required": ["const", "undeclared"]},
            {"properties": {"const": STRING}, "required": ["const"]},
        ),
        ({"allOf": [SCHEMA, {"properties": {"b": True}}]}, SCHEMA | {"properties": {"path": STRING, "b": {}}}),
        ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": STRING}, "description": "d"}, STRING | {"description": "d"}),
        ({"$ref": "https://example.org/schema"}, {"type": "object"}),
        (
            {
                "$ref": "#/$defs/n",
                "$defs": {"n": {"properties": {"next": {"$ref": "#/$defs/n"}, "top": {"$ref": "#"}}}},
            },
            {"properties": {"next": {"type": "object"}, "top": {"type": "object"}}},
        ),
    ],
)
def test_schema_is_converted_to_gemini_subset(schema, expected_schema):
    assert convert_to_gemini_schema(schema) == expected_schema


@pytest.mark.parametrize("leaf_count", [0, 2000])
def test_exponential_references_give_bounded_schema(leaf_count):
    leaves = {f"p{index}": STRING for index in range(leaf_count)}
    definitions = {
        f"d{depth}": {"properties": {name: {"$ref": f"#/$defs/d{depth + 1}"} for name in "abc"} | leaves}
        for depth in range(40)
    }
    assert len(orjson.dumps(convert_to_gemini_schema({"$ref": "#/$defs/d0", "$defs": definitions}))) < 500_000


async def test_anthropic_roles_alternate_with_tool_results_first(build_payload):
    assistant, result = make_tool_step(make_call("a", "not json"))
    messages = [
        {"role": "system", "content": "S"},
        assistant,
        {"role": "system", "content": "T"},
        result,
        {"role": "assistant", "content": " "},
    ]
    payload = build_payload("anthropic", "claude-opus-5-6", messages=messages)
    layout = [(message["role"], [block["type"] for block in message["content"]]) for message in payload["messages"]]
    assert layout == [("user", ["text"]), ("assistant", ["tool_use"]), ("user", ["tool_result", "text"])]
    assert payload["system"] == "S"
    assert payload["messages"][1]["content"][0]["input"] == {"arguments": "not json"}


async def test_recent_claude_payload_avoids_rejected_fields(build_payload):
    payload = build_payload("anthropic", "claude-sonnet-5-6", **ANTHROPIC_TEST_FIELDS)
    assert payload["tool_choice"] == {"type": "auto"}
    assert "`read`" in payload["system"]
    assert payload.keys().isdisjoint({"temperature", "top_p", "seed"})
    assert payload["stop_sequences"] == ["END"]
    assert payload["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


async def test_older_claude_payload_avoids_rejected_fields(build_payload):
    payload = build_payload("anthropic", "claude-opus-4-6", "high", **ANTHROPIC_TEST_FIELDS)
    assert payload["tool_choice"] == {"type": "tool", "name": "read"}
    assert payload["temperature"] == 1
    assert payload.keys().isdisjoint({"thinking", "top_p"})


async def test_anthropic_enforces_strict_schema(build_payload):
    strict_format = SCHEMA_FORMAT | {"json_schema": SCHEMA_FORMAT["json_schema"] | {"strict": True}}
    payload = build_payload("anthropic", "claude-opus-5-6", response_format=strict_format)
    assert payload["output_config"]["format"]["schema"] == SCHEMA


async def test_anthropic_gets_non_strict_schema_in_prompt(build_payload):
    assert "JSON Schema" in build_payload("anthropic", "claude-opus-5-6", response_format=SCHEMA_FORMAT)["system"]


@pytest.mark.parametrize(
    ("provider_name", "config_fields", "path", "response"),
    [
        ("openai", {"location": "local"}, "/props", {"default_generation_settings": {"n_ctx": 4096}}),
        ("openai", {"location": "local"}, "/v1/models", {"data": [{"id": "m", "max_model_len": 4096}]}),
        ("anthropic", {}, "/v1/models/m", {"max_input_tokens": 4096}),
    ],
)
async def test_probe_reports_server_window_at_no_cost(
    make_provider, server, harness, provider_name, config_fields, path, response
):
    provider = make_provider(provider_name, context_window=9000, **config_fields)
    server.routes[path] = response
    assert (await provider.get_capabilities()).context_window == 9000
    assert (await provider.probe()).context_window == 4096
    assert not server.chat_requests
    assert not any((await harness.budget_store.get_usage_today()).values())


async def test_probe_reports_rejected_key(make_provider, server):
    server.routes["/v1beta/openai/models"] = 401
    provider = make_provider("gemini", base_url=server.url + "/v1beta/openai/")
    assert await capture_error_code(provider.probe()) == "bad_key"


async def test_config_overrides_default_capabilities(make_provider):
    default_provider = make_provider("openai", location="local")
    assert await default_provider.get_capabilities() == ModelCapabilities(None, tools=True, images=True)
    configured_provider = make_provider("openai", location="local", tools=False, images=False, context_window=99)
    assert await configured_provider.get_capabilities() == ModelCapabilities(99, tools=False, images=False)
