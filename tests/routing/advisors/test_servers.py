"""A Semantic Router or a System One server as the advisor."""

import threading

import pytest

from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import MockResponse, RecordingServer, make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

LEGACY_PATH = "/api/v1/classify/intent"
CURRENT_PATH = "/api/v1/diagnostics/classify/intent"


def make_system_one_body(category="code", hard_probability=0.95, confidence=0.9):
    return {"answers": {"category": {"choice": category, "confidence": confidence}, "hard": {"noul": hard_probability}}}


def test_advisor_receives_only_latest_user_text_and_selects_model(start_advised_router, server):
    history = [
        make_system_message(make_canary()),
        make_user_message("Hello"),
        make_assistant_message("Hi."),
        make_user_message(EASY_PROMPTS[0]) | {"name": "ada"},
    ]
    response = start_advised_router().send_chat(history, tools=[make_tool("read")], session="s1", user="u1")
    (advisor_request,) = server.received
    assert response.model == CLOUD_MODEL
    assert advisor_request.json == {
        "messages": [make_user_message(EASY_PROMPTS[0])],
        "options": {"return_probabilities": True},
    }
    assert advisor_request.path == LEGACY_PATH
    assert not {"authorization", "x-ivy-session"} & advisor_request.headers.keys()


def test_current_path_is_cached_after_legacy_path_returns_404(start_advised_router, server):
    server.respond = lambda request: (
        MockResponse({"recommended_model": CLOUD_MODEL}) if request.path == CURRENT_PATH else make_error_response(404)
    )
    router = start_advised_router(base_url=server.url + LEGACY_PATH)
    assert [router.send_chat(text).model for text in EASY_PROMPTS[:2]] == [CLOUD_MODEL, CLOUD_MODEL]
    assert [request.path for request in server.received] == [LEGACY_PATH, CURRENT_PATH, CURRENT_PATH]


def test_advisor_is_skipped_for_confident_classification_and_dry_run(start_advised_router, server):
    assert start_advised_router(below_confidence=0.01).send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL
    assert start_advised_router().explain(EASY_PROMPTS[0])["model"] == LOCAL_MODEL
    assert not server.received


def test_advisor_is_queried_once_per_tool_loop(start_advised_router, server):
    router = start_advised_router()
    for history in (
        [make_user_message(EASY_PROMPTS[0])],
        [make_user_message(EASY_PROMPTS[0]), make_tool_call("read", path="a"), make_tool_result("text")],
    ):
        assert router.send_chat(history).model == CLOUD_MODEL
    assert len(server.received) == 1


INVALID_BODIES = {
    "vllm": [
        {"recommended_model": CLOUD_MODEL, "routing_decision": "placeholder_response"},
        *({"recommended_model": name} for name in ("general-model", "cloud", "DEEP", [CLOUD_MODEL], None)),
        {"recommended_model": CLOUD_MODEL, "padding": "x" * 70_000},
    ],
    "systemone": [
        make_system_one_body("poetry"),
        make_system_one_body(confidence=2),
        *(make_system_one_body(hard_probability=value) for value in (7, True, "0.9", None)),
    ],
}


@pytest.mark.parametrize("kind", INVALID_BODIES)
def test_errors_and_invalid_responses_are_ignored(start_advised_router, server, kind, caplog):
    router = start_advised_router(kind)
    responses = [
        *map(MockResponse, [*INVALID_BODIES[kind], [], {}, b"<html>", b""]),
        make_error_response(500),
        make_error_response(422),
        MockResponse(b"{", truncated=True),
    ]
    for index, response in enumerate(responses):
        server.received.clear()
        server.respond = lambda request, response=response: response
        assert router.send_chat(f"What is {index} plus two?").model == LOCAL_MODEL, index
        assert server.received
    assert "without it" in caplog.text
    assert "plus two" not in caplog.text


def test_unresponsive_advisor_times_out(start_advised_router, server):
    advisor_unblocked = threading.Event()
    server.respond = lambda request: advisor_unblocked.wait(30) and MockResponse({"recommended_model": CLOUD_MODEL})
    assert start_advised_router(timeout_s=0.2).send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL
    advisor_unblocked.set()


def test_redirect_is_not_followed(start_advised_router, server):
    with RecordingServer() as redirect_target:
        server.respond = lambda request: MockResponse({}, 307, {"location": redirect_target.url})
        assert start_advised_router().send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL
        assert server.received
        assert not redirect_target.received


def test_system_one_sets_category_and_difficulty(start_advised_router, server, monkeypatch):
    monkeypatch.setenv("KEV_API_KEY", api_key := make_canary())
    router = start_advised_router("systemone", api_key_env="KEV_API_KEY")
    server.respond = lambda request: MockResponse(make_system_one_body())
    response = router.send_chat(EASY_PROMPTS[0])
    assert response.model == CLOUD_MODEL
    assert "code" in response.headers["x-ivy-reason"]
    server.respond = lambda request: MockResponse(make_system_one_body("chat", hard_probability=0.05))
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL
    advisor_request = next(request for request in server.received if request.path == "/v1/systemone")
    assert (advisor_request.path, advisor_request.json["model"], advisor_request.json["state"]) == (
        "/v1/systemone",
        "kev-latest",
        EASY_PROMPTS[0],
    )
    assert advisor_request.headers["authorization"] == f"Bearer {api_key}"


def test_recommendation_never_overrides_privacy(start_advised_router, server, cloud):
    router = start_advised_router()
    assert router.send_chat(make_private_message(canary := make_canary())).model == LOCAL_MODEL
    assert router.send_chat(EASY_PROMPTS[0], model="local").model == LOCAL_MODEL
    assert server.has_received(canary)
    assert not cloud.received


@pytest.mark.parametrize("kind", INVALID_BODIES)
def test_sealed_text_reaches_no_server(start_advised_router, server, kind):
    assert start_advised_router(kind).send_chat("Write an erotic story about two strangers.").model == LOCAL_MODEL
    assert not server.received


def test_advisor_receives_nothing_while_detectors_are_unavailable(start_advised_router, server):
    router = start_advised_router()
    router.runtime.services.scanner.detectors = None
    assert router.send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL
    assert not server.received


@pytest.mark.parametrize("kind", INVALID_BODIES)
def test_remote_advisor_receives_no_private_or_local_only_text(remote_advisor, start_advised_router, server, kind):
    router = start_advised_router(kind)
    router.send_conversation([], make_private_message(make_canary()), EASY_PROMPTS[0], session="sticky")
    router.send_chat(EASY_PROMPTS[1], model="local")
    router.send_chat(EASY_PROMPTS[2], model=LOCAL_MODEL)
    router.send_chat(f"Stay local. {EASY_PROMPTS[3]}")
    assert not server.received


def test_remote_advisor_receives_madvisor_request_public_text(remote_advisor, start_advised_router, server):
    address = f"{make_canary()}@example.org"
    assert start_advised_router().send_chat(f"Is {address} a valid address?").model == CLOUD_MODEL
    assert server.has_received("a valid address")
    assert not server.has_received(address)


def test_recommendation_precedes_unconditional_decision(start_router, server):
    advisor = {"kind": "vllm", "base_url": server.url, "below_confidence": 1.0}
    router = start_router(routing={"advisor": advisor, "decisions": [{"name": "rest", "model_refs": [LOCAL_MODEL]}]})
    assert router.send_chat(EASY_PROMPTS[0]).model == CLOUD_MODEL
