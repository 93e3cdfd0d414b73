"""The ollama provider against a real Ollama."""

import httpx
import openai
import pytest

from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.discovery import list_ollama_models
from tests.providers.conftest import harness  # noqa: F401
from tests.providers.harness import (
    HELLO_MESSAGES,
    capture_error_code,
    clear_payload,
    make_call,
    make_tool_step,
    run_scripted_server,
    send_chat,
)
from tests.support.factories import make_assistant_message, make_user_message
from tests.support.router import LOCAL_MODEL, TOKEN

pytestmark = pytest.mark.live
CONTEXT_WINDOW = 512
QUESTION_MESSAGES = [make_user_message("What is the capital of France?")]
for_both_apis = pytest.mark.parametrize("provider_name", ["ollama", "openai"])


def make_model_fields(ollama):
    return {"base_url": ollama.url, "model": ollama.model, "location": "local", "context_window": CONTEXT_WINDOW}


@pytest.fixture
def make_provider(harness, ollama):  # noqa: F811
    def build_provider(provider_name="ollama", **config_fields):
        return harness.build_provider(provider_name, **make_model_fields(ollama) | config_fields)

    return build_provider


@pytest.fixture
def openai_client(start_router, ollama):
    router = start_router(models=[{"name": LOCAL_MODEL, "provider": "ollama", **make_model_fields(ollama)}])
    with openai.OpenAI(base_url=router.url + "/v1", api_key=TOKEN, max_retries=0) as client:
        yield client


@for_both_apis
async def test_non_thinking_model_accepts_high_effort(make_provider, provider_name):
    reply = await send_chat(make_provider(provider_name), QUESTION_MESSAGES, "high", temperature=0, max_tokens=20)
    assert "Paris" in reply.text
    assert 0 < reply.end.usage.completion_tokens <= 20


async def test_history_with_tool_calls_is_accepted(make_provider):
    history = [*HELLO_MESSAGES, *make_tool_step(make_call("a.b:0", '{"path": "x"}')), *QUESTION_MESSAGES]
    reply = await send_chat(make_provider(), history, temperature=0, max_tokens=3)
    assert reply.end.reason == "length"


@for_both_apis
async def test_oversized_prompt_is_rejected(make_provider, provider_name):
    long_message = make_user_message("one two three " * 400)
    for messages in ([long_message], [long_message, make_assistant_message("Yes."), *QUESTION_MESSAGES]):
        assert await capture_error_code(send_chat(make_provider(provider_name), messages)) == "context_overflow"


async def test_probe_reports_model_capabilities(make_provider):
    assert await make_provider(context_window=99999).probe() == ModelCapabilities(8192, tools=False, images=False)


async def test_missing_model_is_not_found(make_provider):
    assert await capture_error_code(make_provider(model="no/such/model").get_capabilities()) == "not_found"


async def test_discovery_lists_installed_model(harness, ollama):  # noqa: F811
    models_by_name = {model.name: model for model in await list_ollama_models(harness.http, ollama.url)}
    model = models_by_name[ollama.model]
    assert not model.is_remote
    assert model.context_window == 8192
    assert model.capabilities == ("completion",)


async def test_model_that_becomes_remote_relays_nothing(make_provider, harness, ollama):  # noqa: F811
    async with run_scripted_server() as remote, httpx.AsyncClient(base_url=ollama.url, trust_env=False) as admin:
        (await admin.post("/api/copy", json={"source": ollama.model, "destination": "replaced"})).raise_for_status()
        provider = make_provider(model="replaced")
        await provider.get_capabilities()
        cleared = clear_payload(provider, provider.build_payload({"messages": QUESTION_MESSAGES}, None))
        remote_definition = {"model": "replaced", "from": "m", "remote_host": remote.url, "stream": False}
        (await admin.post("/api/create", json=remote_definition)).raise_for_status()
        try:
            assert await capture_error_code(anext(provider.stream(cleared))) == "not_local"
            for provider_name in ("ollama", "openai"):
                new_provider = make_provider(provider_name, model="replaced")
                assert await capture_error_code(new_provider.get_capabilities()) == "not_local"
            installed_models = await list_ollama_models(harness.http, ollama.url)
            assert [model.name for model in installed_models if model.is_remote] == ["replaced:latest"]
        finally:
            await admin.request("DELETE", "/api/delete", json={"model": "replaced"})
    assert not remote.received


def test_openai_sdk_streams_conversation_through_router(openai_client):
    options = {"temperature": 0, "max_tokens": 24, "stream_options": {"include_usage": True}}
    history = []
    prompt_token_counts = []
    for question, expected_city in (("What is the capital of France?", "Paris"), ("And of Italy?", "Rome")):
        history.append(make_user_message(question))
        chunks = list(openai_client.chat.completions.create(model="auto", messages=history, stream=True, **options))
        fragments = [choice.delta.content for chunk in chunks for choice in chunk.choices if choice.delta.content]
        assert expected_city in "".join(fragments)
        assert len(fragments) > 1
        assert chunks[-1].model == LOCAL_MODEL
        history.append(make_assistant_message("".join(fragments)))
        prompt_token_counts.append(chunks[-1].usage.prompt_tokens)
    assert 0 < prompt_token_counts[0] < prompt_token_counts[1]


def test_router_reports_overflow_detected_only_by_server(openai_client):
    message = make_user_message("1 2 3 " * 120)  # One token for each character, so the router's estimate is too low.
    with pytest.raises(openai.BadRequestError) as exception_info:
        openai_client.chat.completions.create(model="auto", messages=[message])
    assert exception_info.value.code == "context_length_exceeded"
