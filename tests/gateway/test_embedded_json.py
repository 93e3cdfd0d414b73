"""JSON inside request strings is counted before it is parsed, and unparsed JSON never reaches the cloud."""

import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router import Router
from ivy_router.state.errors import BadRequestError
from ivy_router.state.json_limits import MAX_VALUES, count_values
from ivy_router.state.request import parse_request
from tests.hosts import shapes
from tests.support.factories import (
    HARD_PROMPT,
    make_assistant_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

EMAIL_ADDRESS = "maren.olstad@fjordpost.no"
ESCAPED_EMAIL_ADDRESS = '"' + "".join(f"\\u{ord(character):04x}" for character in EMAIL_ADDRESS) + '"'


def build_array(value_count, first_value="0"):
    return f"[{first_value}" + ",0" * (value_count - 1) + "]"


def build_tool_turn(content):
    return [make_user_message(HARD_PROMPT), make_tool_call("read", path="data.json"), make_tool_result(content)]


def encode_repeatedly(document, level_count):
    """Nest `document` in `level_count` JSON strings, with escapes that add only a few characters to each level."""
    for _ in range(level_count):
        document = '["' + document.replace("\\", "\\u005c").replace('"', "\\u0022") + '"]'
    return document


OVERSIZED_ARRAY = build_array(MAX_VALUES + 1)
MEDIUM_ARRAY = build_array(MAX_VALUES // 20)
OVERSIZED_REQUESTS = {
    "tool_result": lambda: {"messages": build_tool_turn("[" + "{}," * 6_000_000 + "{}]")},
    "arguments": lambda: {
        "messages": [
            make_user_message(HARD_PROMPT),
            make_tool_call("write", rows=[0] * MAX_VALUES),
            make_tool_result("ok"),
        ]
    },
    "string_in_arguments": lambda: {
        "messages": [
            make_user_message(HARD_PROMPT),
            make_tool_call("write", content=OVERSIZED_ARRAY),
            make_tool_result("ok"),
        ]
    },
    "user_text": lambda: {"messages": [make_user_message(OVERSIZED_ARRAY)]},
    "system_text": lambda: {"messages": [make_system_message(OVERSIZED_ARRAY), make_user_message(HARD_PROMPT)]},
    "reasoning": lambda: {
        "messages": [
            make_user_message(HARD_PROMPT),
            make_assistant_message("Yes.") | {"reasoning": OVERSIZED_ARRAY},
            make_user_message(HARD_PROMPT),
        ]
    },
    "tool_description": lambda: {
        "messages": [make_user_message(HARD_PROMPT)],
        "tools": [make_tool("read", OVERSIZED_ARRAY)],
    },
    "leading_whitespace": lambda: {"messages": build_tool_turn("\n " * 100 + OVERSIZED_ARRAY + "\r\n")},
    "object_key": lambda: {"messages": build_tool_turn(json.dumps({OVERSIZED_ARRAY: 1}))},
    "encoded_three_times": lambda: {"messages": build_tool_turn(json.dumps([json.dumps({"a": OVERSIZED_ARRAY})]))},
    "escaped_commas": lambda: {"messages": build_tool_turn(json.dumps([OVERSIZED_ARRAY]).replace(",", "\\u002c"))},
    "many_messages": lambda: {"messages": build_tool_turn(MEDIUM_ARRAY) * 21},
    "many_strings": lambda: {"messages": build_tool_turn(json.dumps([MEDIUM_ARRAY] * 21))},
    "split_across_parts": lambda: {
        "messages": [make_user_message([{"type": "text", "text": text} for text in ("[0", ",0" * MAX_VALUES, "]")])]
    },
    "openclaw_message": lambda: {"messages": shapes.build_request(OVERSIZED_ARRAY)},
    "many_levels": lambda: {"messages": build_tool_turn(encode_repeatedly(json.dumps(["a" * 400_000]), 50))},
}


@pytest.mark.parametrize("name", OVERSIZED_REQUESTS)
def test_oversized_embedded_json_is_rejected_with_413(router, local, cloud, name):
    body = OVERSIZED_REQUESTS[name]()
    for path in ("/v1/chat/completions", "/v1/explain"):
        response = router.http.post(path, json=body)
        assert response.status_code == 413
        assert response.json()["error"]["code"] == "body_too_large"
        assert "000,000" in response.json()["error"]["message"]
    assert not local.chat_requests
    assert not cloud.received


def test_oversized_json_is_rejected_without_being_parsed(monkeypatch):
    parsed_documents = []
    monkeypatch.setattr(orjson, "loads", parsed_documents.append)
    with pytest.raises(BadRequestError):
        parse_request(OVERSIZED_REQUESTS["many_messages"]())
    assert not parsed_documents


def test_direct_tool_call_rejects_oversized_arguments(start_router, cloud):
    router = start_router(tools={"ivy_web_search": {"provider": "searxng", "base_url": cloud.url}})
    response = router.http.post("/v1/tools/ivy_web_search", json={"arguments": OVERSIZED_ARRAY})
    assert response.status_code == 413
    assert not cloud.received


def test_python_router_applies_the_same_limits(local, cloud, home):
    with Router({"models": make_model_configs(local, cloud)}, state=home) as router:
        with pytest.raises(BadRequestError, match=r"strings .* over 1,000,000 JSON values"):
            router.ask(build_tool_turn(OVERSIZED_ARRAY))
        with pytest.raises(BadRequestError, match="body holds over 1,000,000 JSON values"):
            router.ask(HARD_PROMPT, metadata=[0] * MAX_VALUES)
    assert not cloud.received


@pytest.mark.parametrize(
    "build_content",
    [
        pytest.param(lambda: build_array(MAX_VALUES - 10), id="json_under_limit"),
        pytest.param(lambda: "1,2,3,4\n" * MAX_VALUES, id="csv"),
        pytest.param(lambda: json.dumps({"csv": "1,2,3,4\n" * MAX_VALUES}), id="csv_in_json"),
        pytest.param(lambda: "[info] " + "\x1b[0m ok " * 5000 + "[done]", id="log_with_unclosed_brackets"),
    ],
)
def test_large_content_within_the_limits_is_accepted(build_content):
    messages = [*build_tool_turn(build_content()), make_user_message("x" * MAX_VALUES)]
    assert parse_request({"messages": messages}).messages is messages


@pytest.mark.parametrize(
    ("depth", "value", "expected_status"),
    [(1100, ESCAPED_EMAIL_ADDRESS, 413), (1100, r'"a\nb"', 200)],
)
def test_json_nested_too_deeply_to_decode_does_not_reach_the_cloud(router, cloud, depth, value, expected_status):
    assert router.send_chat(build_tool_turn("[" * depth + value + "]" * depth)).status == expected_status
    assert not cloud.chat_requests


def test_escaped_value_in_deeply_nested_json_is_masked(router, cloud):
    assert router.send_chat(build_tool_turn("[" * 300 + ESCAPED_EMAIL_ADDRESS + "]" * 300)).model == CLOUD_MODEL
    assert cloud.has_received("IVY_EMAIL_")
    assert not cloud.has_received(ESCAPED_EMAIL_ADDRESS)


def test_oversized_json_line_in_system_prompt_stays_local(router, cloud):
    prompt = "Data:\n" + build_array(MAX_VALUES + 1, ESCAPED_EMAIL_ADDRESS)
    assert router.send_chat([make_system_message(prompt), make_user_message(HARD_PROMPT)]).model == LOCAL_MODEL
    assert not cloud.chat_requests


def test_escaped_value_after_long_whitespace_is_masked(router, cloud):
    assert router.send_chat(build_tool_turn(" " * 100 + f"[{ESCAPED_EMAIL_ADDRESS}]")).model == CLOUD_MODEL
    assert cloud.has_received("IVY_EMAIL_")
    assert not cloud.has_received(ESCAPED_EMAIL_ADDRESS)


def count_descendants(value):
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return len(children) + sum(map(count_descendants, children))


JSON_TEXT = st.text(alphabet='a,[{"\\', max_size=6)
JSON_VALUES = st.recursive(
    st.none() | st.integers(0, 9) | JSON_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(JSON_TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(JSON_VALUES, min_size=1, max_size=3))
def test_value_count_is_within_a_factor_of_two_above_the_true_count(value):
    expected = count_descendants(value)
    assert expected <= count_values(json.dumps(value).encode()) <= 2 * expected
