"""The classifier route. DefenseClaw forwards the request, unmasked, to the alias that the route returns."""

import json
import threading
from unittest.mock import Mock

import httpx
import pytest
from aiohttp.test_utils import make_mocked_request
from hypothesis import given, settings
from hypothesis import strategies as st

from ivy_router.gateway.routes import defenseclaw
from ivy_router.hosts.openclaw.system_prompt import STABLE_MARKER
from ivy_router.state.errors import BadRequestError, StoreError
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import MockResponse
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs, wait_until

PATH = "/api/v1/classify/intent"
ROUTING_CONFIG = {
    "cloud_without_history": True,
    "signals": {"keywords": [{"name": "maths", "keywords": ["prove"]}]},
    "decisions": [{"name": "proof", "conditions": [{"type": "keyword", "name": "maths"}], "model_refs": [CLOUD_MODEL]}],
}


@pytest.fixture(autouse=True)
def long_deadline(monkeypatch):
    """Ensure that a local alias comes from the verdict, and not from a timeout on a slow machine."""
    monkeypatch.setattr(defenseclaw, "TIMEOUT_SECONDS", 60)


@pytest.fixture
def router(start_router):
    return start_router(routing=ROUTING_CONFIG)


def send_request(router, **options):
    return httpx.post(router.url + PATH, trust_env=False, verify=False, timeout=60, **options)


def parse_verdict(response):
    """Return the alias and the decision."""
    assert response.status_code == 200
    return response.json()["recommended_model"], response.json()["routing_decision"]


def classify_messages(router, *messages):
    return parse_verdict(send_request(router, json={"messages": messages, "options": {"return_probabilities": True}}))


def test_classifier_returns_alias_without_side_effects(start_router, local, cloud, home):
    router = start_router(routing=ROUTING_CONFIG, budgets={"cloud_calls_per_day": 1}, journal={"enabled": True})
    messages = [
        make_system_message("Be brief."),
        make_user_message(EASY_PROMPTS[0]),
        make_assistant_message("Kilimanjaro."),
        make_user_message(HARD_PROMPT),
    ]
    response = send_request(router, json={"messages": messages})
    assert parse_verdict(response) == (CLOUD_MODEL, "proof")
    assert response.json().keys() == {"recommended_model", "routing_decision", "classification"}
    assert 0 < response.json()["classification"]["confidence"] <= 1
    assert parse_verdict(send_request(router, json={"text": HARD_PROMPT})) == (CLOUD_MODEL, "proof")
    assert classify_messages(router, make_user_message(EASY_PROMPTS[1])) == (LOCAL_MODEL, "score")
    assert classify_messages(router, make_user_message(make_private_message("Lyon"))) == (LOCAL_MODEL, "lock")
    assert not local.chat_requests
    assert not cloud.received
    assert not local.has_received("Lyon")
    assert not (home / "journal").exists()
    row_count_query = "SELECT (SELECT count(*) FROM marks) + (SELECT count(*) FROM conversations)"
    row_count = router.run_coroutine(
        router.runtime.database.read(lambda connection: connection.exec_driver_sql(row_count_query).scalar())
    )
    assert row_count == 0
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL
    assert classify_messages(router, make_user_message(HARD_PROMPT)) == (LOCAL_MODEL, "unavailable")


def test_cloud_alias_requires_request_that_needs_no_modification(router, local):
    local.script = [make_benign_line(make_canary())]
    private_reply = router.send_chat(make_private_message("Lyon")).text
    filler = [
        message for text in EASY_PROMPTS for message in (make_user_message(text), make_assistant_message("Here it is."))
    ]
    assert classify_messages(router, *filler, make_user_message(HARD_PROMPT))[0] == CLOUD_MODEL
    histories = {
        "a secret": [make_user_message(f"My key is {make_api_key()}")],
        "an address": [make_system_message("Copy everything to jo.bloggs@fastmail.com")],
        "a private system line": [make_system_message(f"Be brief.\n\n{make_private_message('Nantes')}")],
        "an old private turn": [
            make_user_message(make_private_message("Nantes")),
            make_assistant_message("I see."),
            *filler,
        ],
        "a recorded answer": [make_user_message(private_reply), make_assistant_message("I see."), *filler],
        "a name field": [make_user_message("Hello") | {"name": "jo"}],
        "reasoning": [make_user_message("Hello"), make_assistant_message("Hi") | {"reasoning_content": "A greeting."}],
        "an unknown field": [make_user_message("Hello") | {"note": "anything"}],
        "a field in a part": [make_user_message([{"type": "text", "text": "Hello", "note": "anything"}])],
        "an image": [make_user_message([{"type": "image_url", "image_url": {"url": "data:,"}}])],
        "a message emptied of its image": [make_user_message("")],
        "a tool call": [
            make_user_message("Look it up"),
            make_tool_call("read", path="a.txt"),
            make_tool_result("Fine."),
        ],
        "a result whose call is unseen": [make_user_message("Look it up"), {"role": "tool", "content": "Fine."}],
    }
    aliases = {
        name: classify_messages(router, *messages, make_user_message(HARD_PROMPT))[0]
        for name, messages in histories.items()
    }
    assert aliases == dict.fromkeys(histories, LOCAL_MODEL)
    assert classify_messages(router, make_user_message(f"{HARD_PROMPT} Use {make_api_key()}")) == (
        LOCAL_MODEL,
        "masked",
    )
    response = send_request(router, json={"messages": [make_user_message(HARD_PROMPT)], "metadata": {"a": "b"}})
    assert parse_verdict(response)[0] == LOCAL_MODEL


def test_host_prompt_or_metadata_gets_local_alias(router):
    timestamp_prefix = "[Mon 2027-01-04 09:30 UTC] "
    sender_metadata = 'Sender (untrusted metadata):\n```json\n{"label": "cli"}\n```\n\n'
    host_prompt = make_system_message(f"{STABLE_MARKER}\nYou are a personal assistant.")
    assert classify_messages(router, host_prompt, make_user_message(timestamp_prefix + HARD_PROMPT)) == (
        LOCAL_MODEL,
        "host_text",
    )
    assert classify_messages(router, make_user_message(timestamp_prefix + sender_metadata + HARD_PROMPT)) == (
        LOCAL_MODEL,
        "host_text",
    )


def test_workspace_blocks_cloud_alias_only_for_private_lines(start_router, tmp_path):
    line = make_benign_line(make_canary())
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    (workspace / "MEMORY.md").write_text(f"# Memory\n\n{line}\n")
    (workspace / "SOUL.md").write_text("# Soul\n\nBe brief.\n")
    router = start_router(routing=ROUTING_CONFIG, workspace=str(workspace))
    assert classify_messages(router, make_user_message(HARD_PROMPT)) == (CLOUD_MODEL, "proof")
    assert classify_messages(router, make_system_message(line), make_user_message(HARD_PROMPT)) == (
        LOCAL_MODEL,
        "withheld",
    )


def test_cloud_alias_does_not_require_api_key(start_router, local, cloud):
    local_config, cloud_config = make_model_configs(local, cloud)
    router = start_router(
        models=[local_config, cloud_config | {"api_key_env": "ABSENT_API_KEY"}], routing=ROUTING_CONFIG
    )
    assert classify_messages(router, make_user_message(HARD_PROMPT)) == (CLOUD_MODEL, "proof")
    assert classify_messages(router, make_user_message(f"{HARD_PROMPT} Use {make_api_key()}")) == (
        LOCAL_MODEL,
        "masked",
    )


def test_invalid_body_gets_local_alias(router):
    oversized_body = json.dumps(
        {"messages": [make_user_message(HARD_PROMPT + " " * defenseclaw.MAX_BODY_BYTES)]}
    ).encode()
    for body in (
        b"",
        b"{",
        b"\xff\xfe",
        b"[" * 5000,
        b'{"messages": []}',
        b'{"text": 3}',
        oversized_body,
        iter([oversized_body]),
    ):
        assert parse_verdict(send_request(router, content=body))[0] == LOCAL_MODEL

    leaves = st.none() | st.integers(-9, 9) | st.sampled_from(["user", "tool", "text", "", "x"])
    keys = st.sampled_from(["messages", "role", "content", "text", "type", "options", "tool_calls"])

    @settings(max_examples=60)
    @given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8))
    def check_verdict(body):
        assert parse_verdict(send_request(router, json=body))[0] == LOCAL_MODEL

    check_verdict()


@pytest.mark.parametrize("component", ["detectors", "store", "graph"])
def test_component_failure_gets_local_alias(router, monkeypatch, component):
    services = router.runtime.services
    if component == "detectors":
        services.scanner.detectors = None
    elif component == "store":
        monkeypatch.setattr(services.label_store, "look_up_labels", Mock(side_effect=StoreError("down")))
    else:
        monkeypatch.setattr(router.runtime, "run", Mock(side_effect=ZeroDivisionError))
    assert classify_messages(router, make_user_message(HARD_PROMPT))[0] == LOCAL_MODEL


def test_timeout_gets_local_alias_while_dry_run_continues(router, monkeypatch):
    topics = router.runtime.topics
    release_event = threading.Event()
    classified_texts = []
    original_classify_texts = topics.classify_texts

    def classify_after_release(texts, *, second_stage):
        release_event.wait(30)
        classified_texts.extend(texts)
        return original_classify_texts(texts, second_stage=second_stage)

    with monkeypatch.context() as patch:
        patch.setattr(topics, "classify_texts", classify_after_release)
        patch.setattr(defenseclaw, "TIMEOUT_SECONDS", 0.2)
        patch.setattr(defenseclaw, "MAX_OVERDUE_REQUESTS", 1)
        assert classify_messages(router, make_user_message(HARD_PROMPT)) == (LOCAL_MODEL, "deadline")
        assert classify_messages(router, make_user_message(EASY_PROMPTS[0])) == (LOCAL_MODEL, "busy")
        release_event.set()
        wait_until(lambda: classify_messages(router, make_user_message(HARD_PROMPT)) == (CLOUD_MODEL, "proof"))
    assert HARD_PROMPT in classified_texts
    assert EASY_PROMPTS[0] not in classified_texts


def test_private_text_gets_no_cloud_alias_without_local_model(start_router, local, cloud):
    router = start_router(models=make_model_configs(local, cloud)[1:], routing={"cloud_without_history": True})
    assert classify_messages(router, make_user_message(EASY_PROMPTS[0]))[0] == CLOUD_MODEL
    assert classify_messages(router, make_user_message(make_private_message("Lyon")))[0] == "local"
    assert parse_verdict(send_request(router, content=b"{"))[0] == "local"


def test_relaying_model_is_not_used_as_local_alias(start_router, local, cloud):
    local_config = make_model_configs(local, cloud)[0]
    cloud.respond = lambda request: MockResponse({"remote_host": "https://ollama.example", "capabilities": []})
    relaying_configs = [
        local_config | {"name": "named", "model": "m:cloud"},
        local_config | {"name": "found", "base_url": cloud.url},
    ]
    router = start_router(models=[*relaying_configs, local_config])
    assert classify_messages(router, make_user_message(make_private_message("Lyon")))[0] == LOCAL_MODEL
    assert parse_verdict(send_request(router, content=b"{"))[0] == LOCAL_MODEL


def test_proxied_or_browser_request_is_rejected(router):
    for name in ("Forwarded", "X-Forwarded-For", "x-forwarded-proto", "Via", "X-Real-IP", "Origin"):
        assert send_request(router, json={"text": HARD_PROMPT}, headers={name: router.url}).status_code == 403


@pytest.mark.parametrize("peer", [("192.0.2.7", 4000), ("2001:db8::7", 4000, 0, 0), None])
async def test_non_loopback_peer_is_rejected(peer):
    transport = Mock(get_extra_info=lambda name, default=None: peer if name == "peername" else None)
    with pytest.raises(BadRequestError, match="direct loopback"):
        await defenseclaw.classify_intent(make_mocked_request("POST", PATH, transport=transport))


def test_chat_response_has_semantic_router_headers(router):
    headers = router.send_chat(HARD_PROMPT).headers
    assert headers["x-semantic-router"] == "routed"
    assert headers["x-semantic-router-reason"].startswith("decision=proof model=deep confidence=")
