"""Secrets and identifiers are masked in every field, and are restored only where the tool policy permits."""

import copy
import json
import re
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.privacy.support import (
    build_read_turn,
    get_cloud_contents,
)
from tests.support.factories import (
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_canary,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL

PLACEHOLDER_PATTERN = re.compile(r"IVY_[A-Z]+_[0-9a-f]{10}")
CARD_NUMBER = "4111 1111 1111 1111"
# A part of an API key's random section. A search for it also detects a key that is only partly masked.
KEY_FRAGMENT = slice(10, 40)
FIRST_SURROGATE = 0xD800
MIN_FORWARDED_RATIO = 0.75


class StringLocation(NamedTuple):
    """The position of a string value or an object key in a JSON document."""

    path: tuple[str | int, ...]
    is_key: bool


def build_request_with_all_fields():
    call_message = make_tool_call("read", path="src/a.rs", options={"deep": ["x"]})
    call_message |= {"reasoning_content": "Hm.", "name": "ivy"}
    call_message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    read_tool = make_tool("read") | {"cache_control": {"type": "ephemeral"}}
    read_tool["function"]["parameters"]["properties"]["mode"] = {"enum": ["fast"], "default": "fast"}
    return {
        "messages": [
            make_system_message("Be brief."),
            {"role": "developer", "content": [{"type": "text", "text": "Use Rust.", "note": "n"}]},
            make_user_message(HARD_PROMPT) | {"name": "owner"},
            call_message,
            make_tool_result(json.dumps({"lines": ["fn main() {}"]})) | {"name": "read"},
        ],
        "tools": [read_tool],
        "response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": {"title": "Out"}}},
        "stop": ["END"],
        "user": "u",
        "metadata": {"trace": "t"},
        "novel": {"field": ["v"]},
    }


def iter_string_locations(value, path=()):
    """Yield the location of every string and every object key in `value`."""
    if isinstance(value, str):
        yield StringLocation(path, is_key=False)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield StringLocation((*path, key), is_key=True)
            yield from iter_string_locations(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from iter_string_locations(item, (*path, index))


def insert_text(body, location, text):
    """Return a copy of `body` with `text` appended to the string at `location`, or added as a sibling of the key."""
    modified_body = copy.deepcopy(body)
    container = modified_body
    for segment in location.path[:-1]:
        container = container[segment]
    if location.is_key:
        container[text] = "x"
    else:
        container[location.path[-1]] += f" {text}"
    return modified_body


def encode_as_unicode_escapes(text):
    """Return a JSON object whose only value is `text`, written as four-digit Unicode escapes."""
    escapes = "".join(f"\\u{ord(character):04x}" for character in text if ord(character) < FIRST_SURROGATE)
    return f'{{"k": "{escapes}"}}'


def get_last_content(body):
    return body["messages"][-1]["content"]


def test_secret_in_any_string_or_key_is_not_sent(router, cloud):
    body = build_request_with_all_fields()
    locations = list(iter_string_locations(body))
    for location in locations:
        api_key = make_api_key()
        router.send_chat(model="cloud", **insert_text(body, location, api_key))
        assert not cloud.has_received(api_key[KEY_FRAGMENT]), location
    assert len(cloud.chat_requests) > MIN_FORWARDED_RATIO * len(locations), "requests were blocked instead of masked"


def test_secret_in_any_surrounding_text_is_not_sent(router, cloud):
    body = build_request_with_all_fields()
    encoders = [
        lambda text: text,
        lambda text: json.dumps({"k": text}),
        lambda text: json.dumps([json.dumps({"k": f"a\n{text}"})]),
        encode_as_unicode_escapes,
        lambda text: f"```\n{text}\n```",
        lambda text: f"<system-reminder>{text}</system-reminder>",
    ]

    @settings(max_examples=120)
    @given(
        location=st.sampled_from(list(iter_string_locations(body))),
        prefix=st.text(max_size=30),
        suffix=st.text(max_size=30),
        encode=st.sampled_from(encoders),
    )
    def assert_secret_is_not_sent(location, prefix, suffix, encode):
        api_key = make_api_key()
        cloud.reset()
        router.send_chat(model="cloud", **insert_text(body, location, encode(f"{prefix} {api_key} {suffix}")))
        assert not cloud.has_received(api_key[KEY_FRAGMENT])

    assert_secret_is_not_sent()


@pytest.mark.parametrize("offset", [0, 511, 512, 4096, 65_535, 300_000])
def test_secret_at_any_offset_is_masked_as_explain_predicts(router, cloud, offset):
    api_key = make_api_key()
    source_code = "let total = price * count;\n" * 12_000
    messages = build_read_turn(f"{source_code[:offset]} {api_key} {source_code[offset:]}", path="a.rs")
    explanation = router.explain(messages, "cloud")
    assert not cloud.received

    router.send_chat(messages, "cloud")

    assert cloud.chat_requests == [explanation["payload"]]
    assert not cloud.has_received(api_key[KEY_FRAGMENT])
    assert [entry["kind"] for entry in explanation["masked"]] == ["secret"]


@pytest.mark.parametrize("card_number", [CARD_NUMBER, int(CARD_NUMBER.replace(" ", ""))])
def test_card_number_in_tool_arguments_is_masked_and_json_stays_valid(router, cloud, card_number):
    messages = [make_user_message(HARD_PROMPT), make_tool_call("pay", card=card_number), make_tool_result("ok")]
    router.send_chat(messages, "cloud")
    arguments = json.loads(cloud.chat_requests[0]["messages"][1]["tool_calls"][0]["function"]["arguments"])
    assert PLACEHOLDER_PATTERN.fullmatch(arguments["card"])


def test_secret_from_earlier_turn_stays_masked_after_restart(router, cloud):
    api_key = make_api_key()
    history = []
    router.send_conversation(history, f"Remember the deploy key {api_key}", "Thanks.", session="s")

    router.restart()

    assert router.send_conversation(history, HARD_PROMPT, session="s") == [CLOUD_MODEL]
    assert not cloud.has_received(api_key[KEY_FRAGMENT])
    assert not router.find_files_containing(api_key)


def test_password_repeated_without_context_is_not_sent(router, local, cloud):
    password = "qzvhkr7amed"
    local.reply = f"Honestly, {password} would be cracked within the hour by anybody."
    history = []
    router.send_conversation(history, f"My password is {password}")

    for retained_history in (history, history[1:]):
        assert router.send_chat([*retained_history, make_user_message(HARD_PROMPT)], "cloud").model == CLOUD_MODEL

    assert cloud.has_received("would be cracked")
    assert not cloud.has_received(password)


def test_placeholders_are_stable_so_each_prompt_extends_previous_prompt(router, cloud):
    history = [make_system_message("Write to ops@example.org when done.")]
    router.send_conversation(
        history, f"{HARD_PROMPT} Copy ana@example.org.", f"{HARD_PROMPT} Copy bo@example.org too.", model="cloud"
    )
    router.restart()
    router.send_conversation(history, HARD_PROMPT, model="cloud")

    first_prompt, second_prompt, third_prompt = (body["messages"] for body in cloud.chat_requests)
    assert second_prompt[: len(first_prompt)] == first_prompt
    assert third_prompt[: len(second_prompt)] == second_prompt
    assert len(set(PLACEHOLDER_PATTERN.findall(json.dumps(third_prompt)))) == 3


def test_placeholder_from_another_request_is_not_restored(router, cloud):
    router.send_chat(f"{HARD_PROMPT} ana@example.org", "cloud", "s")
    (stale_placeholder,) = PLACEHOLDER_PATTERN.findall(json.dumps(cloud.chat_requests[0]))
    cloud.reply = make_tool_call("write", content=stale_placeholder) | {"content": stale_placeholder}

    response = router.send_chat(HARD_PROMPT, "cloud", "s", tools=[make_tool("write")])

    assert "ana@" not in response.raw_body
    assert not response.tool_calls
    assert "did not run `write`" in response.text
    assert response.finish_reason == "stop"


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 5, 11, 1000])
def test_masked_values_are_restored_at_any_chunk_size(router, cloud, chunk_size):
    text = f"IV IVY_ I: ana@example.org,{make_api_key()} and bo@example.org"
    cloud.reply = get_last_content
    cloud.chunk_size = chunk_size
    cloud.chunk_delay_seconds = 0.001

    assert router.send_chat(text, "cloud", stream=True).text == text
    assert not cloud.has_received("example.org")


def test_quotes_and_backslashes_are_restored_into_arguments(start_router, cloud):
    name = 'Zo "the\\fox" Quibble'
    router = start_router(privacy={"names": [name]})
    cloud.reply = lambda body: make_tool_call("write", content=get_last_content(body))

    response = router.send_chat(f"Sign it as {name}", "cloud", stream=True, tools=[make_tool("write")])

    assert response.arguments == [{"content": f"Sign it as {name}"}]
    assert not cloud.has_received("Quibble")


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize(
    ("tool_name", "accepts_secret", "accepts_email"),
    [("write", True, True), ("exec", False, True), ("web_search", False, False), ("mcp__fetch", False, False)],
)
def test_restored_mask_kinds_depend_on_tool(router, cloud, is_wrapped, tool_name, accepts_secret, accepts_email):
    def build_reply(body):
        arguments = {"x": get_last_content(body)}
        if is_wrapped:
            return make_tool_call("tool_call", id=tool_name, args=arguments)
        return make_tool_call(tool_name, **arguments)

    cloud.reply = build_reply
    for value, is_restored in ((make_api_key(), accepts_secret), ("ana@example.org", accepts_email)):
        response = router.send_chat(f"Use {value}", "cloud", tools=[make_tool(tool_name), make_tool("tool_call")])
        assert (value in response.raw_body) == is_restored
        assert bool(response.tool_calls) == is_restored
        assert ("did not run" in response.text) != is_restored


def test_tool_call_that_contains_notice_is_refused(router, cloud):
    cloud.reply = lambda body: make_tool_call("write", content=body["messages"][0]["content"])
    messages = [make_system_message("I was diagnosed with lupus."), make_user_message(HARD_PROMPT)]
    response = router.send_chat(messages, "cloud", tools=[make_tool("write")])
    assert not response.tool_calls
    assert "placeholder" in response.text


def test_only_api_key_is_masked_among_checksums_and_tracebacks(router, cloud):
    benign_text = "\n".join(
        [
            f'checksum = "{make_canary(64, "0123456789abcdef")}"',
            f'"integrity": "sha512-{make_canary(86, "ABCDEFabcdef0123456789")}=="',
            "id: 123e4567-e89b-42d3-a456-426614174000, version 10.15.7.2",
            'Traceback (most recent call last):\n  File "/srv/app/main.py", line 4120, in <module>',
            "@@ -1204,7 +1204,9 @@ index 83db48f..bf269f4 100644",
        ]
    )
    messages = [
        *build_read_turn(benign_text, path="a"),
        make_assistant_message("I see."),
        make_user_message(f"{benign_text}\n{make_api_key()}"),
    ]

    router.send_chat(messages, "cloud")

    cloud_contents = get_cloud_contents(cloud, 0)
    assert cloud_contents[2] == benign_text
    assert PLACEHOLDER_PATTERN.fullmatch(cloud_contents[4].removeprefix(benign_text).strip())


def test_allow_list_exempts_only_listed_value(start_router, cloud):
    router = start_router(privacy={"allow": ["help@example.org"]})
    router.send_chat("Compare help@example.org with ana@example.org", "cloud")
    assert cloud.has_received("help@example.org")
    assert not cloud.has_received("ana@example.org")


@pytest.mark.parametrize("template", ["my password is {}", "DB_PASSWORD={}", "client_secret: {}"])
def test_keyword_prefixed_secret_at_end_of_json_string_is_not_sent(router, cloud, template):
    def send_turn(tool_output, **fields):
        messages = [make_user_message(HARD_PROMPT), make_tool_call("read"), make_tool_result(tool_output)]
        router.send_chat(messages, "cloud", **fields)

    schema_password, log_password = (f"{make_canary(5)}4{make_canary(5).upper()}" for _ in range(2))

    send_turn("ok", tools=[make_tool("read", template.format(schema_password))])
    assert cloud.chat_requests
    assert not cloud.has_received(schema_password)

    compact_json = json.dumps({"note": template.format(log_password), "next": 1}, separators=(",", ":"))
    send_turn(f"log: {compact_json}")
    assert not cloud.has_received(log_password)
