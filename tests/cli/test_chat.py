"""The `ask`, `chat` and `explain` commands."""

import json
import shlex

import pytest

from tests.support.factories import (
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_canary,
    make_private_message,
    make_user_message,
)
from tests.support.recorder import make_chunk, make_error_response, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

# The topic detector flags this sentence, but no marker rule matches it.
TOPIC_ONLY_PROMPT = "Is it OK to drink on my new dose?"


@pytest.fixture(autouse=True)
def config_without_retries(configure):
    configure(routing={"retries": 0})


def test_ask_prints_reply_to_stdout_and_model_to_stderr(ivy):
    result = ivy("ask", "What", "is", "the capital of France?")
    assert result.exit_code == 0
    assert result.stdout == "local says so.\n"
    assert f"{LOCAL_MODEL} (local), route local" in result.stderr


def test_ask_prints_json(ivy):
    reply = json.loads(ivy("ask", "--json", "--model", "cloud", HARD_PROMPT).stdout)
    assert reply["text"] == "cloud says so."
    assert reply["model"] == CLOUD_MODEL
    assert reply["location"] == "cloud"
    assert reply["usage"]["prompt_tokens"] == 20


def test_private_message_stays_local_when_cloud_is_requested(ivy, cloud):
    assert ivy("ask", "-m", "cloud", make_private_message(make_canary())).stdout == "local says so.\n"
    assert not cloud.received


@pytest.mark.parametrize(
    ("arguments", "expected_content"), [((), "Café\nau lait"), (("Translate:", "-"), "Translate:\n\nCafé\nau lait")]
)
def test_ask_normalizes_bom_and_line_endings_of_piped_text(ivy, local, arguments, expected_content):
    ivy("ask", "-m", "local", *arguments, stdin="\ufeffCafé\r\nau lait\r\n".encode())
    assert local.chat_requests[-1]["messages"][-1]["content"] == expected_content


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected_message"),
    [
        (["ask"], b" \n", "Give a message"),
        (["ask"], "é".encode("latin-1"), "UTF-8"),
        (["ask", "caf\udce9"], None, "UTF-8"),
        (["ask", "-m", "unknown", "hi"], None, LOCAL_MODEL),
        (["explain", "--request", "-"], b"{", "not JSON"),
        (["explain", "--request", "-"], b"{}", "messages"),
        (["explain", "--request", "absent.json"], None, "absent.json"),
    ],
)
def test_invalid_input_is_reported(ivy, local, arguments, stdin, expected_message):
    result = ivy(*arguments, stdin=stdin)
    assert result.exit_code != 0
    assert expected_message in result.stderr
    assert not local.chat_requests


def test_ask_fails_on_truncated_stream(ivy, local):
    local.reply = make_event_stream([make_chunk({"content": "Half"})], truncated=True)
    result = ivy("ask", "-m", "local", "hi")
    assert result.exit_code == 1
    assert result.stdout == "Half\n"
    assert "Error" in result.stderr


def test_ask_warns_if_no_cloud_model_is_configured(ivy, configure, local, cloud):
    assert "no cloud model" not in ivy("ask", "-m", "cloud", "Hello").stderr
    configure(models=make_model_configs(local, cloud)[:1])
    assert "no cloud model" in ivy("ask", "-m", "cloud", "Hello").stderr


def test_chat_history_excludes_failed_message_and_resets_on_new(ivy, local):
    local.script = ["One.", make_error_response(400), "Three.", "Four."]
    result = ivy("chat", "-m", "local", stdin="first\n\nsecond\nthird\n/new\nfourth\n")
    assert result.exit_code == 0
    assert result.stdout == "One.\nThree.\nFour.\n"
    assert result.stderr.count(f"[{LOCAL_MODEL} (local), route") == 3
    assert result.stderr.count("Error:") == 1
    assert local.chat_requests[2]["messages"] == [
        make_user_message("first"),
        make_assistant_message("One."),
        make_user_message("third"),
    ]
    assert local.chat_requests[3]["messages"] == [make_user_message("fourth")]


def test_chat_does_not_send_unknown_command_to_model(ivy, local):
    result = ivy("chat", "-m", "local", stdin="/help\n/etc/hosts is what?\n")
    assert "/new starts a new conversation" in result.stderr
    assert [request["messages"] for request in local.chat_requests] == [[make_user_message("/etc/hosts is what?")]]


def test_chat_strips_bom_and_skips_only_undecodable_line(ivy, local):
    stdin = "\ufeffCafé\r\n".encode() + "thé\r\n".encode("latin-1") + b"last"
    result = ivy("chat", "-m", "local", stdin=stdin)
    assert result.exit_code == 0
    assert result.stderr.count("not UTF-8") == 1
    assert [request["messages"][-1]["content"] for request in local.chat_requests] == ["Café", "last"]


def test_chat_stays_local_after_private_message(ivy, cloud):
    ivy("chat", stdin=f"{make_private_message(make_canary())}\n{HARD_PROMPT}\n")
    assert not cloud.received


def test_explain_prints_exact_payload_without_sending(ivy, cloud, tmp_path):
    api_key = make_api_key()
    canary = make_canary()
    messages = [
        {"role": "system", "content": f"Be brief.\n{make_private_message(canary)}"},
        make_user_message(f"Why is {api_key} refused?"),
    ]
    request_path = tmp_path / "body.json"
    request_path.write_text("\ufeff" + json.dumps({"model": "cloud", "messages": messages}))

    output = ivy("explain", "--request", request_path).stdout
    explanation = json.loads(ivy("explain", "--json", "--request", request_path).stdout)

    assert output.startswith(f"Goes to the cloud: {CLOUD_MODEL}")
    assert api_key not in output
    assert canary not in output
    assert json.loads(output.partition("would get:")[2]) == explanation["payload"]
    assert explanation["withheld"]
    assert explanation["masked"]
    for part in (*explanation["withheld"], *explanation["masked"]):
        assert f"by the rule {part['rule']}" in output
    assert not cloud.chat_requests
    assert ivy("explain", "--request", request_path, "-m", "local").stdout.startswith("Stays local")


def test_allow_command_suggested_by_explain_unblocks_sentence(ivy):
    output = ivy("explain", "-m", "cloud", TOPIC_ONLY_PROMPT).stdout
    assert output.startswith("Stays local")
    suggested_command = output.partition("If it is not: ivy-router ")[2].splitlines()[0]
    assert ivy(*shlex.split(suggested_command)).exit_code == 0
    assert ivy("explain", "-m", "cloud", TOPIC_ONLY_PROMPT).stdout.startswith("Goes to the cloud")
