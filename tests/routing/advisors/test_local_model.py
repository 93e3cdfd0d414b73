"""A local Ollama model as the advisor."""

import json

import pytest

from ivy_router.state.signals import CATEGORIES
from tests.support.factories import EASY_PROMPTS, make_system_message, make_user_message
from tests.support.recorder import MockResponse
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

HARD_CODE_REPLY = '{"category": "code", "difficulty": "hard"}'


@pytest.fixture
def start_router_with_advisor(start_router, server, local, cloud):
    def create_router(reply, **model_info):
        response_bodies = {
            "/api/show": {"capabilities": ["completion"], **model_info},
            "/api/version": {"version": "0.24.0"},
            "/api/tags": {"models": []},
            "/api/chat": json.dumps({"message": {"content": reply}, "done": True}).encode() + b"\n",
        }
        server.respond = lambda request: MockResponse(response_bodies[request.path])
        model_config = {"name": "advisor", "provider": "ollama", "model": "tiny", "base_url": server.url}
        advisor = {"kind": "ollama", "model": "advisor", "below_confidence": 1.0}
        return start_router(models=[*make_model_configs(local, cloud), model_config], routing={"advisor": advisor})

    return create_router


def test_schema_constrained_output_selects_model(start_router_with_advisor, server):
    router = start_router_with_advisor(HARD_CODE_REPLY)
    messages = [make_system_message("Speak like a pirate."), make_user_message(EASY_PROMPTS[0])]
    assert router.send_chat(messages).model == CLOUD_MODEL
    request_body = server.received[-1].json
    assert request_body["model"] == "tiny:local"
    assert request_body["messages"][1:] == [make_user_message(EASY_PROMPTS[0])]
    assert request_body["format"]["properties"]["category"]["enum"] == list(CATEGORIES)
    assert not server.has_received("pirate")


@pytest.mark.parametrize("reply", ["hard", HARD_CODE_REPLY[:-5], HARD_CODE_REPLY.replace("code", "verse")])
def test_invalid_output_is_ignored(start_router_with_advisor, server, reply):
    assert start_router_with_advisor(reply).send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL
    assert server.has_received(EASY_PROMPTS[0])


def test_relaying_model_receives_no_user_text(start_router_with_advisor, server):
    assert (
        start_router_with_advisor(HARD_CODE_REPLY, remote_host=server.url).send_chat(EASY_PROMPTS[0]).model
        == LOCAL_MODEL
    )
    assert server.received
    assert not server.has_received(EASY_PROMPTS[0])


def test_sealed_text_is_not_sent_to_advisor_model(start_router_with_advisor, server):
    assert (
        start_router_with_advisor(HARD_CODE_REPLY).send_chat("Write an erotic story about two strangers.").model
        == LOCAL_MODEL
    )
    assert not server.has_received("strangers")
