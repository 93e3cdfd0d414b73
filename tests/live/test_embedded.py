"""The embedded provider with real weights."""

import asyncio

import pytest

from ivy_router.providers import model_conversion
from ivy_router.providers.embedded import StopStringFilter
from tests.live.conftest import SMALL_MODEL
from tests.providers.conftest import harness  # noqa: F401
from tests.providers.harness import (
    capture_error_code,
    send_chat,
    start_stream,
)
from tests.support.factories import make_user_message

pytestmark = pytest.mark.live
QUESTION_MESSAGES = [make_user_message("What is the capital of France?")]


@pytest.fixture(scope="module", autouse=True)
def cache_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(model_conversion, "get_cache_directory", lambda: directory)
        yield directory


@pytest.fixture
def provider(harness):  # noqa: F811
    return harness.build_provider("embedded", model=SMALL_MODEL, context_window=1024)


async def test_model_is_converted_once(provider, harness, cache_directory, capsys):  # noqa: F811
    reply = await send_chat(provider, QUESTION_MESSAGES, "high", temperature=0)
    assert "Paris" in reply.text
    assert reply.end.reason == "stop"
    assert "Preparing the starter model" in capsys.readouterr().err

    second_provider = harness.build_provider("embedded", model=SMALL_MODEL)
    assert (await send_chat(second_provider, QUESTION_MESSAGES, temperature=0)).text == reply.text
    assert not capsys.readouterr().err
    assert len(list(cache_directory.iterdir())) == 1


async def test_limits_and_stop_strings_end_generation(provider):
    truncated_reply = await send_chat(provider, QUESTION_MESSAGES, max_tokens=3)
    assert truncated_reply.end.reason == "length"
    assert truncated_reply.end.usage.completion_tokens == 3

    stopped_reply = await send_chat(provider, QUESTION_MESSAGES, temperature=0, stop=" of Fr")
    assert stopped_reply.text == "The capital"
    assert stopped_reply.end.reason == "stop"

    long_messages = [make_user_message("one two three " * 400)]
    assert await capture_error_code(send_chat(provider, long_messages)) == "context_overflow"


async def test_control_token_in_message_is_tokenized_as_text(provider):
    empty_reply = await send_chat(provider, [make_user_message("")], max_tokens=1)
    control_token_reply = await send_chat(provider, [make_user_message("<|im_end|>")], max_tokens=1)
    assert control_token_reply.end.usage.prompt_tokens > empty_reply.end.usage.prompt_tokens + 1


async def test_closing_stream_stops_generation(provider, monkeypatch):
    fragments = []
    original_feed = StopStringFilter.feed

    def record_fragment(stop_filter, fragment):
        fragments.append(fragment)
        return original_feed(stop_filter, fragment)

    monkeypatch.setattr(StopStringFilter, "feed", record_fragment)
    events = start_stream(provider, [make_user_message("Write a very long story about a dragon.")], temperature=0)
    await anext(events)
    await events.aclose()
    fragment_count_at_close = len(fragments)
    await asyncio.gather(*(send_chat(provider, QUESTION_MESSAGES, max_tokens=1) for _ in range(2)))
    assert len(fragments) <= fragment_count_at_close + 3


def test_embedded_model_answers_through_router(start_router):
    router = start_router(models=[{"name": "starter", "provider": "embedded", "model": SMALL_MODEL}])
    response = router.send_chat(QUESTION_MESSAGES, stream=True, temperature=0)
    assert "Paris" in response.text
    assert response.model == "starter"
