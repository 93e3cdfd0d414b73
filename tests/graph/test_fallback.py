"""Retries, fallbacks, timeouts and faulty upstream servers."""

import itertools
import time

import pytest

from ivy_router.hosts.generic import GenericProfile
from ivy_router.routing import health
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_private_message,
    make_tool,
    make_user_message,
)
from tests.support.recorder import FakeModel, MockResponse, make_chunk, make_error_response, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs, wait_until

PARTIAL_CHUNK = make_chunk({"content": "Half"})
FAILURES_BEFORE_OUTPUT = {
    "stall": lambda: make_event_stream(delay_events(make_chunk({"content": "late"}), delay_seconds=2)),
    "keep-alives only": lambda: make_event_stream(delay_events(*[b": keep-alive\n\n"] * 40, delay_seconds=0.05)),
    "cut": lambda: make_event_stream([], truncated=True),
    "ends early": lambda: make_event_stream([make_chunk({"role": "assistant"})]),
    "malformed": lambda: make_event_stream([b"data: {oops\n\n"]),
    "html": lambda: MockResponse(b"<html>", headers={"content-type": "text/html"}),
    "error inside a 200": lambda: make_event_stream([b'data: {"error": {"message": "no"}}\n\n']),
    "redirect": lambda: MockResponse(b"", 307, {"location": "/v1/elsewhere"}),
}
FAILURES_AFTER_OUTPUT = {
    "cut_off": lambda: make_event_stream([PARTIAL_CHUNK], truncated=True),
    "stalled": lambda: make_event_stream(itertools.chain([PARTIAL_CHUNK], delay_events(b"\n", delay_seconds=3))),
    "too_slow": lambda: make_event_stream(delay_events(*[PARTIAL_CHUNK] * 200, delay_seconds=0.02)),
    "reply_too_long": lambda: make_event_stream(itertools.repeat(make_chunk({"content": "Half" * 20_000}), 1000)),
}


@pytest.fixture
def start_with_local_settings(start_router, local, cloud):
    """A router factory whose keywords override the settings of the local model."""

    def start_with_overrides(**settings):
        local_config, cloud_config = make_model_configs(local, cloud)
        return start_router(models=[local_config | settings, cloud_config])

    return start_with_overrides


def delay_events(*events, delay_seconds):
    for event in events:
        time.sleep(delay_seconds)
        yield event


@pytest.mark.parametrize(
    ("status", "attempt_count"), [(400, 1), (401, 1), (402, 1), (404, 1), (429, 2), (500, 2), (503, 2)]
)
def test_only_transient_errors_are_retried(router, local, status, attempt_count):
    local.fail_with_status(status)
    response = router.send_chat(EASY_PROMPTS[0], stream=True)
    assert (response.model, response.text) == (CLOUD_MODEL, "cloud says so.")
    assert len(local.chat_requests) == attempt_count
    assert f"{LOCAL_MODEL} gave no answer" in response.headers["x-ivy-reason"]
    assert response.headers["x-ivy-model"] == CLOUD_MODEL


def test_short_retry_after_delays_retry(router, cloud):
    request_times = []

    def throttle_once(_):
        request_times.append(time.monotonic())
        return make_error_response(429, retry_after="0.4") if len(request_times) == 1 else "Now."

    cloud.reply = throttle_once
    assert router.send_chat(HARD_PROMPT).text == "Now."
    assert request_times[1] - request_times[0] >= 0.4


def test_long_retry_after_skips_model(router, cloud):
    cloud.script = [make_error_response(429, retry_after="600")]
    assert [router.send_chat(HARD_PROMPT).model for _ in range(2)] == [LOCAL_MODEL, LOCAL_MODEL]
    assert len(cloud.chat_requests) == 1


def test_circuit_breaker_opens_after_threshold_then_recovers(router, cloud, monkeypatch):
    monkeypatch.setattr(health, "INITIAL_COOLDOWN_SECONDS", 1.5)
    cloud.fail_with_status(401)
    reasons = [router.send_chat(HARD_PROMPT).headers["x-ivy-reason"] for _ in range(5)]
    assert len(cloud.chat_requests) == 4
    assert f"{CLOUD_MODEL} is resting" in reasons[-1]
    cloud.reset()
    wait_until(lambda: router.send_chat(HARD_PROMPT).model == CLOUD_MODEL)


def test_only_listed_models_are_tried(start_router, local, cloud):
    with FakeModel("spare") as spare:
        spare_config = {"name": "spare", "provider": "openai", "model": "m", "base_url": spare.url}
        models = [*make_model_configs(local, cloud), spare_config]
        router = start_router(models=models, routing={"routes": {"cloud": {"models": [CLOUD_MODEL]}}})
        local.fail_with_status(500)
        cloud.fail_with_status(500)
        response = router.send_chat(EASY_PROMPTS[0])
        assert response.status == 503
        assert f"{LOCAL_MODEL} (server_error), {CLOUD_MODEL} (server_error)" in response.error["message"]
        assert not spare.received


@pytest.mark.parametrize("failure", FAILURES_BEFORE_OUTPUT)
def test_failure_before_output_falls_back_unless_turn_is_private(start_with_local_settings, local, cloud, failure):
    router = start_with_local_settings(timeouts={"first_token_s": 0.4})
    local.reply = lambda _: FAILURES_BEFORE_OUTPUT[failure]()
    assert router.send_chat(make_private_message("Lyon"), stream=True).status == 503
    assert not cloud.received
    assert router.send_chat(EASY_PROMPTS[0], stream=True).text == "cloud says so."
    assert not local.has_received("elsewhere")


def test_refused_connection_falls_back(start_with_local_settings, closed_port_url):
    response = start_with_local_settings(base_url=closed_port_url).send_chat(EASY_PROMPTS[0])
    assert response.model == CLOUD_MODEL
    assert response.headers["x-ivy-reason"].count("unreachable") == 1


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("failure", FAILURES_AFTER_OUTPUT)
def test_failure_after_output_is_error_without_fallback(start_with_local_settings, local, cloud, failure, stream):
    timeouts = {"stalled": {"idle_s": 0.3}, "too_slow": {"total_s": 0.7}}.get(failure, {})
    router = start_with_local_settings(timeouts=timeouts)
    local.reply = lambda _: FAILURES_AFTER_OUTPUT[failure]()
    response = router.send_chat(EASY_PROMPTS[0], stream=stream)
    assert response.error["code"] == "answer_cut"
    assert failure in response.error["message"]
    assert len(local.chat_requests) == 1
    assert not cloud.received


def test_stream_is_kept_alive_until_slow_first_token(start_with_local_settings, local, monkeypatch):
    monkeypatch.setattr(GenericProfile, "keep_alive_seconds", 0.1)
    router = start_with_local_settings(timeouts={"connect_s": 0.3, "idle_s": 0.3})
    complete_reply = make_chunk({"content": "Read it."}, "stop") + b"data: [DONE]\n\n"
    local.reply = lambda _: make_event_stream(delay_events(complete_reply, delay_seconds=0.8))
    response = router.send_chat(EASY_PROMPTS[0], stream=True)
    assert (response.text, response.model) == ("Read it.", LOCAL_MODEL)
    assert [event["choices"][0]["delta"] for event in response.events[:2]] == [{"role": "assistant"}, {}]


@pytest.mark.parametrize("first_delay_seconds", [0, 0.5])
def test_client_disconnect_stops_upstream_and_settles_cost(router, local, cloud, first_delay_seconds, monkeypatch):
    monkeypatch.setattr(GenericProfile, "keep_alive_seconds", 0.1)
    chunks = delay_events(*[make_chunk({"content": "word "})] * 1000, delay_seconds=0.01)
    events = itertools.chain(delay_events(b"\n", delay_seconds=first_delay_seconds), chunks)
    cloud.reply = lambda _: make_event_stream(events)
    body = {"stream": True, "max_tokens": 1_000_000, "messages": [make_user_message(HARD_PROMPT)]}
    with router.http.stream("POST", "/v1/chat/completions", json=body) as response:
        received_chunks = response.iter_raw()  # Dropping this iterator would disconnect.
        next(received_chunks)
        wait_until(lambda: cloud.chat_requests)
    assert cloud.client_disconnected.wait(10)
    wait_until(lambda: 0 < router.run_coroutine(router.runtime.budgets.get_usage_today())["cost"] < 0.001)
    assert not local.chat_requests
    (event,) = wait_until(lambda: router.runtime.recorder.recent)
    assert [receipt.channel for receipt in event.sent] == [CLOUD_MODEL]


def test_model_without_required_capability_is_skipped(start_with_local_settings, local):
    router = start_with_local_settings(context_window=100, tools=False)
    assert router.send_chat(EASY_PROMPTS[0], tools=[make_tool("read")]).model == CLOUD_MODEL
    assert router.send_chat(f"{EASY_PROMPTS[0]} " * 50).model == CLOUD_MODEL
    assert not local.chat_requests


def test_oversized_private_input_is_rejected_without_truncation(start_with_local_settings, local, cloud):
    router = start_with_local_settings(context_window=100)
    response = router.send_chat(f"{make_private_message('Lyon')} " * 50, "cloud")
    assert (response.status, response.error["code"]) == (400, "context_length_exceeded")
    assert not local.chat_requests
    assert not cloud.received


def test_text_model_answers_when_image_is_only_in_history(start_with_local_settings, local):
    router = start_with_local_settings(images=False)
    image_message = make_user_message([{"type": "image_url", "image_url": {"url": "data:,pixels"}}])
    assert "read images" in router.send_chat([image_message]).error["message"]
    history = [image_message, make_assistant_message("I cannot see it."), make_user_message(EASY_PROMPTS[0])]
    assert router.send_chat(history).model == LOCAL_MODEL
    assert not local.has_received("pixels")


def test_replicas_share_load_with_conversation_affinity(start_with_local_settings):
    with FakeModel("replica") as replica:
        router = start_with_local_settings(replicas=[replica.url])

        def send_in_each_session(text):
            return [router.send_chat(text, session=f"s{index}").text for index in range(12)]

        replies = send_in_each_session(EASY_PROMPTS[0])
        assert set(replies) == {"local says so.", "replica says so."}
        assert send_in_each_session(EASY_PROMPTS[1]) == replies
        replica.fail_with_status(500)
        assert set(send_in_each_session(EASY_PROMPTS[2])) == {"local says so."}
