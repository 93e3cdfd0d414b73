"""Generated inputs cause no 500 response, hang or traceback."""

import json

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import checks

from ivy_router.config.loader import parse_config
from ivy_router.gateway.routes.openapi import build_openapi_document
from ivy_router.hosts.generic import strip_wrappers
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import ConfigError
from tests.support.factories import HARD_PROMPT, make_tool, make_tool_call, make_user_message
from tests.support.recorder import MockResponse, RecordingServer
from tests.support.router import LOCAL_MODEL, TOKEN

OPERATIONS = [(path, method) for path, methods in build_openapi_document()["paths"].items() for method in methods]
RESPONSE_CHECKS = [checks.not_a_server_error, checks.content_type_conformance, checks.response_schema_conformance]
HOST_FRAGMENTS = [
    "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>",
    "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>",
    "[Sat 2027-01-02 16:55 UTC] ",
    "<!-- openclaw:attempt:STABLE -->",
    "# Project Context\n",
    "## /w/USER.md\n",
    "## /w/MEMORY.md\n",
    "Runtime: agent=a | ",
    "Conversation info: ⟦openclaw:ctx⟧\n```json\n",
    "```",
    "<!-- public -->",
    "<system-reminder>",
    "</system-reminder>",
]
JSON_FRAGMENTS = ['{"id":', '"tool_call"', '"args":', "{", "}", "[", "]", '"', "\\"]
TEXT_FRAGMENTS = ["\n", "\r", "\0", " ", "IVY_EMAIL_", "a@b.org", "é"]
CONFIG_SECTIONS = ["models", "routing", "tools", "privacy", "context", "store"]
CONFIG_KEYS = "models name provider model base_url routing routes decisions conditions type tools store ollama".split()

fragments = st.sampled_from(HOST_FRAGMENTS + JSON_FRAGMENTS + TEXT_FRAGMENTS) | st.text(max_size=8)
texts = st.lists(fragments, max_size=10).map("".join)
json_keys = st.sampled_from(["id", "args", "command"]) | texts
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(json_keys, children, max_size=3),
    max_leaves=6,
)
texts_or_json = texts | json_values.map(json.dumps)
function_calls = st.fixed_dictionaries(
    {"name": st.sampled_from(["tool_call", "exec", "web_search"]) | texts, "arguments": texts_or_json}
)
content_parts = st.fixed_dictionaries({"type": st.sampled_from(["text", "x"]), "text": texts})
messages = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={
        "content": st.none() | texts_or_json | st.lists(content_parts),
        "tool_calls": st.lists(st.fixed_dictionaries({"id": texts, "function": function_calls}), max_size=2),
        "tool_call_id": texts,
        "reasoning": json_values,
    },
)
config_keys = st.sampled_from([*CONFIG_KEYS, 1])
config_values = st.recursive(
    st.sampled_from([*CONFIG_KEYS, "http://[", None, 1, True, 0.5]),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(config_keys, children, max_size=4),
)


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_responses_conform_to_openapi_document(start_router, tmp_path, caplog, path, method):
    with RecordingServer(lambda _: MockResponse({"results": []})) as search_service:
        tools = {
            "ivy_web_search": {"provider": "searxng", "base_url": search_service.url},
            "delegate_work": {"workers": [LOCAL_MODEL]},
            "analyze_image": {"folders": [str(tmp_path)]},
        }
        router = start_router(tools=tools)
        operation = schemathesis.openapi.from_dict(router.http.get("/openapi.json").json())[path][method]
        cases = operation.as_strategy(generation_mode=schemathesis.GenerationMode.POSITIVE)
        if method == "post":
            cases |= operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE)
        headers = {"Authorization": f"Bearer {TOKEN}"}

        @settings(max_examples=30)
        @given(cases)
        def check_case(case):
            case.call_and_validate(base_url=router.url, headers=headers, checks=RESPONSE_CHECKS)

        check_case()
    assert "Unexpected" not in caplog.text


def test_any_well_formed_conversation_is_answered(router, caplog):
    @settings(max_examples=300)
    @given(
        history=st.lists(messages, min_size=1, max_size=5),
        model=st.sampled_from(["auto", "cloud"]),
        session=st.sampled_from([None, "s"]),
    )
    def check_conversation(history, model, session):
        response = router.send_chat(history, model, session)
        assert response.status == 200
        assert ErrorCode.DETECTOR_FAILED not in response.headers["x-ivy-reason"]

    check_conversation()
    assert not caplog.text


def test_any_tool_call_from_model_is_forwarded_or_refused(start_router, cloud):
    router = start_router(routing={"routes": {"cloud": {"tools": ["*", "exec"], "exec_commands": ["ls"]}}})
    body = {"messages": [make_user_message(f"{HARD_PROMPT} a@b.org")], "tools": [make_tool("exec")]}

    @settings(max_examples=150)
    @given(function_calls.filter(lambda function: function["name"]))
    def check_tool_call(function):
        cloud.reply = make_tool_call("x")
        cloud.reply["tool_calls"][0]["function"] = function
        assert router.http.post("/v1/chat/completions", json=body).status_code == 200

    check_tool_call()


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(CONFIG_SECTIONS), config_values))
def test_any_config_loads_or_raises_config_error(sections):
    try:
        config = parse_config({"models": [{"name": "a", "provider": "embedded"}]} | sections)
    except ConfigError as error:
        assert str(error).startswith("config")
    else:
        assert config.models


@given(texts)
def test_strip_wrappers_returns_subsequence_of_input(text):
    remaining_characters = iter(text)
    assert all(character in remaining_characters for character in strip_wrappers(text))
