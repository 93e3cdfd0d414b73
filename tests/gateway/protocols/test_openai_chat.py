"""The OpenAI SDK and LangChain need only the base URL and the token."""

import json

import numpy as np
import openai
import pytest
from langchain_openai import ChatOpenAI

from tests.support.factories import EASY_PROMPTS, HARD_PROMPT, make_tool, make_tool_call, make_user_message
from tests.support.recorder import make_chunk, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, TOKEN


@pytest.fixture
def sdk(router):
    with openai.OpenAI(base_url=f"{router.url}/v1", api_key=TOKEN) as client:
        yield client


def test_response_names_model_and_reason(sdk):
    raw_response = sdk.chat.completions.with_raw_response.create(
        model="auto", messages=[make_user_message(HARD_PROMPT)]
    )
    reply = raw_response.parse()
    assert reply.model == CLOUD_MODEL
    assert reply.choices[0].message.content == "cloud says so."
    assert reply.usage.total_tokens == 30
    assert raw_response.headers["x-ivy-model"] == CLOUD_MODEL
    assert raw_response.headers["x-ivy-route"] == "cloud"
    assert "score" in raw_response.headers["x-ivy-reason"]


def test_stream_has_text_tool_calls_and_usage(sdk, local):
    local.reply = make_tool_call("write", path='é "a".txt') | {"content": "Saving it."}
    options = {"tools": [make_tool("write")], "stream_options": {"include_usage": True}}
    chunks = list(
        sdk.chat.completions.create(model="local", messages=[make_user_message("Save it.")], stream=True, **options)
    )
    deltas = [chunk.choices[0].delta for chunk in chunks[:-1]]
    assert deltas[0].role == "assistant"
    assert "".join(delta.content or "" for delta in deltas) == "Saving it."
    (call,) = [call for delta in deltas for call in delta.tool_calls or ()]
    assert json.loads(call.function.arguments) == {"path": 'é "a".txt'}
    assert call.id.isalnum()
    assert chunks[-2].choices[0].finish_reason == "tool_calls"
    assert chunks[-1].usage.completion_tokens == 10


def test_images_and_response_format_reach_local_model(sdk, local):
    parts = [
        {"type": "text", "text": "What is it?"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
    ]
    sdk.chat.completions.create(
        model="auto", messages=[make_user_message(parts)], response_format={"type": "json_object"}
    )
    assert local.chat_requests[0]["messages"][0]["content"] == parts
    assert local.chat_requests[0]["response_format"] == {"type": "json_object"}


def test_interrupted_stream_raises_api_error(sdk, local):
    local.reply = make_event_stream([make_chunk({"content": "Half"})], truncated=True)
    with pytest.raises(openai.APIError, match="broke off"):
        list(sdk.chat.completions.create(model="auto", messages=[make_user_message(EASY_PROMPTS[0])], stream=True))


def test_sdk_does_not_retry_failed_cascade(sdk, local):
    local.fail_with_status(500)
    with pytest.raises(openai.InternalServerError):
        sdk.chat.completions.create(model="local", messages=[make_user_message(EASY_PROMPTS[0])])
    assert len(local.chat_requests) == 2


def test_models_are_listed(sdk):
    assert [model.id for model in sdk.models.list()] == ["auto", "local", "cloud", LOCAL_MODEL, CLOUD_MODEL]
    assert sdk.models.retrieve(CLOUD_MODEL).location == "cloud"


def test_embeddings_are_computed_in_process(sdk, local, cloud):
    reply = sdk.embeddings.create(model="text-embedding-3-small", input=["a small dog", "un petit chien", "tax law"])
    english_vector, french_vector, unrelated_vector = (np.array(item.embedding) for item in reply.data)
    assert english_vector @ french_vector > english_vector @ unrelated_vector + 0.3
    with pytest.raises(openai.BadRequestError, match="local only"):
        sdk.embeddings.create(model=CLOUD_MODEL, input="a cat")
    assert not local.received
    assert not cloud.received


def test_chat_openai_streams_and_calls_tools(router, local):
    model = ChatOpenAI(model="auto", base_url=f"{router.url}/v1", api_key=TOKEN)
    assert "".join(chunk.content for chunk in model.stream(EASY_PROMPTS[0])) == "local says so."
    local.reply = make_tool_call("read", path="a.txt")
    assert model.bind_tools([make_tool("read")]).invoke("Read a.txt").tool_calls[0]["args"] == {"path": "a.txt"}
