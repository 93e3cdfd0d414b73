"""A loopback server that forwards a model to a remote host never gets private text."""

import pytest

from tests.support.factories import EASY_PROMPTS, make_canary, make_private_message
from tests.support.recorder import MockResponse, make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

REMOTE = {"remote_host": "https://ollama.example", "remote_model": "clef"}
ADVISOR_RESPONSE = {"answers": {"category": {"choice": "code", "confidence": 0.9}, "hard": {"noul": 0.95}}}
LOCAL_ROUTES = {
    "/api/show": MockResponse({"capabilities": ["completion"]}),
    "/api/tags": MockResponse({"models": [{"name": "clef:latest"}, {"name": "other:latest"} | REMOTE]}),
}
RELAYS = [
    pytest.param("clef:cloud", {}, id="cloud-tag"),
    pytest.param("Clef:120B-Cloud", {}, id="cloud-suffix"),
    pytest.param("clef", {"/api/show": MockResponse({"capabilities": ["completion"]} | REMOTE)}, id="show"),
    pytest.param("clef", {"/api/tags": MockResponse({"models": [{"name": "clef:latest"} | REMOTE]})}, id="tags"),
]
FAILED_CHECKS = [
    pytest.param("clef", {"/api/show": make_error_response(500)}, id="show-fails"),
    pytest.param("clef", {"/api/show": make_error_response(401)}, id="show-unauthorized"),
    pytest.param("clef", {"/api/tags": MockResponse(b"{", truncated=True)}, id="tags-cut"),
]


def serve_routes(server, routes):
    routes = {"/v1/systemone": MockResponse(ADVISOR_RESPONSE)} | routes
    server.respond = lambda request: routes.get(request.path, make_error_response(404))


@pytest.mark.parametrize(("model", "routes"), [*RELAYS, *FAILED_CHECKS])
def test_relaying_system_one_gets_only_public_masked_text(start_router, server, model, routes):
    serve_routes(server, LOCAL_ROUTES | routes)
    advisor = {"kind": "systemone", "base_url": server.url, "model": model, "below_confidence": 1.0}
    router = start_router(routing={"advisor": advisor}, journal={"enabled": True})
    canary = make_canary()
    router.send_chat(make_private_message(canary))
    router.send_chat(EASY_PROMPTS[1], model="local")
    router.send_chat(f"Stay local. {EASY_PROMPTS[2]}")
    assert "/v1/systemone" not in [request.path for request in server.received]
    assert router.send_chat(f"Is {canary}@example.org a valid address?").model == CLOUD_MODEL
    assert server.has_received("a valid address")
    assert not server.has_received(canary)


@pytest.mark.parametrize("routes", [LOCAL_ROUTES, {}], ids=["ollama", "other-server"])
def test_local_system_one_gets_private_text_until_its_model_becomes_remote(start_advised_router, server, routes):
    serve_routes(server, routes)
    router = start_advised_router("systemone", model="clef")
    router.send_chat(make_private_message(first_canary := make_canary()))
    assert server.has_received(first_canary)
    serve_routes(server, {"/api/show": MockResponse(REMOTE)})
    router.send_chat(make_private_message(second_canary := make_canary()))
    assert not server.has_received(second_canary)


@pytest.mark.parametrize(("model", "routes"), RELAYS)
def test_relaying_model_gets_no_advisor_query(start_router, server, local, cloud, model, routes):
    serve_routes(server, LOCAL_ROUTES | routes)
    relay = {"name": "relay", "provider": "ollama", "model": model, "base_url": server.url}
    advisor = {"kind": "ollama", "model": "relay", "below_confidence": 1.0}
    router = start_router(models=[*make_model_configs(local, cloud), relay], routing={"advisor": advisor})
    assert router.send_chat(make_private_message(canary := make_canary())).model == LOCAL_MODEL
    assert not server.has_received(canary)


@pytest.mark.parametrize("provider", ["ollama", "openai"])
@pytest.mark.parametrize(("model", "routes"), RELAYS)
def test_relaying_model_gets_no_embedding_input(start_router, server, local, cloud, provider, model, routes):
    serve_routes(server, LOCAL_ROUTES | routes)
    relay = {"name": "relay", "provider": provider, "model": model, "base_url": server.url, "location": "local"}
    router = start_router(models=[*make_model_configs(local, cloud), relay], embeddings="relay")
    response = router.http.post("/v1/embeddings", json={"input": (canary := make_canary())})
    assert response.status_code == 503
    assert not server.has_received(canary)
