"""Placeholders in a cloud reply are restored exactly, or the tool call that contains them is refused."""

import json
import re

import pytest

from ivy_router.state.masks import PLACEHOLDER
from tests.privacy.support import (
    CLOUD_PROVIDERS,
    build_read_turn,
    filter_received,
    get_cloud_contents,
)
from tests.support.factories import (
    HARD_PROMPT,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL

NAME_WITH_ESCAPES = 'Zo "the\\fox" Quibble'
RECOVERABLE_EDITS = {
    "lowercase": str.lower,
    "markdown_escapes": lambda placeholder: placeholder.replace("_", "\\_"),
    "hyphens": lambda placeholder: placeholder.replace("_", "-"),
}
UNRECOVERABLE_EDITS = {
    "truncated_digest": lambda placeholder: placeholder[:-3],
    "missing_digest": lambda placeholder: placeholder[:-10],
    "missing_prefix": lambda placeholder: placeholder.removeprefix("IVY_"),
    "wrong_kind": lambda placeholder: placeholder.replace("EMAIL", "MAIL"),
    "escaped_and_truncated": lambda placeholder: placeholder.replace("_", "\\_")[:-1],
    "notice_tag": lambda _: "[ivy_withheld]",
    "notice_text": lambda _: "[private, not shown]",
}
ARGUMENTS_FIELD_PATTERN = re.compile(r'"arguments":("(?:[^"\\]|\\.)*")')


def find_placeholder(body):
    return PLACEHOLDER.search(json.dumps(body))[0]


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize("edit_name", RECOVERABLE_EDITS)
def test_reformatted_placeholder_is_restored(router, cloud, edit_name, chunk_size):
    def build_reply(body):
        placeholder = RECOVERABLE_EDITS[edit_name](find_placeholder(body))
        return make_tool_call("write", to=placeholder) | {"content": f"To {placeholder}."}

    cloud.reply = build_reply
    cloud.chunk_size = chunk_size
    cloud.chunk_delay_seconds = 0.001

    response = router.send_chat("Write to ana@example.org", "cloud", stream=True, tools=[make_tool("write")])

    assert response.text == "To ana@example.org."
    assert response.arguments == [{"to": "ana@example.org"}]


@pytest.mark.parametrize("edit_name", UNRECOVERABLE_EDITS)
def test_tool_call_with_corrupt_placeholder_or_notice_is_refused(router, cloud, edit_name):
    cloud.reply = lambda body: make_tool_call("write", to=UNRECOVERABLE_EDITS[edit_name](find_placeholder(body)))
    response = router.send_chat("Write to ana@example.org", "cloud", tools=[make_tool("write")])
    assert not response.tool_calls
    assert "rule: placeholder" in response.text


@pytest.mark.parametrize("model", ["local", "cloud"])
def test_variable_name_from_user_message_is_not_treated_as_placeholder(router, local, cloud, model):
    local.reply = cloud.reply = make_tool_call("exec", command="grep -r IVY_EMAIL_SENDER src")
    assert router.send_chat("Where is IVY_EMAIL_SENDER read?", model, tools=[make_tool("exec")]).tool_calls


def test_masking_preserves_json_formatting(router, cloud):
    file_content = '{\n  "author": "ana@example.org",\n  "scale": 1.50,\n  "note": "caf\\u00e9",\n  "big": 1e3\n}\n'
    router.send_chat(build_read_turn(file_content, path="package.json"), "cloud")
    assert PLACEHOLDER.sub("ana@example.org", get_cloud_contents(cloud, 0)[2]) == file_content
    assert not cloud.has_received("ana@")


def test_value_restored_into_json_is_escaped(start_router, cloud):
    def build_reply(body):
        json_text = json.dumps({"by": find_placeholder(body)}, indent=2)
        return make_tool_call("write", content=json_text) | {"content": json_text}

    cloud.reply = build_reply
    router = start_router(privacy={"names": [NAME_WITH_ESCAPES]})

    response = router.send_chat(f"Sign it as {NAME_WITH_ESCAPES}", "cloud", stream=True, tools=[make_tool("write")])

    expected_text = json.dumps({"by": NAME_WITH_ESCAPES}, indent=2)
    assert response.text == expected_text
    assert response.arguments[0]["content"] == expected_text


@pytest.mark.parametrize("provider", CLOUD_PROVIDERS)
@pytest.mark.parametrize("password", ["root", "sunshine", "qzvhk4rmdx"])
def test_password_argument_in_history_is_masked(start_router, cloud, monkeypatch, provider, password):
    monkeypatch.setenv("A_KEY", "k")
    cloud_model = {
        "name": CLOUD_MODEL,
        "provider": provider,
        "model": "m",
        "base_url": cloud.url,
        "api_key_env": "A_KEY",
        "price": {"input": 0.1, "output": 0.1},
    }
    router = start_router(models=[cloud_model])
    login_call = make_tool_call("login", mail="ana@example.org", password=password, n=1)

    router.send_chat([make_user_message(HARD_PROMPT), login_call, make_tool_result("ok")], "cloud")

    assert cloud.received
    assert not filter_received(cloud, [password, "ana@"])
    for encoded_arguments in ARGUMENTS_FIELD_PATTERN.findall(cloud.received[0].body.decode()):
        assert json.loads(json.loads(encoded_arguments)).keys() == {"mail", "password", "n"}
