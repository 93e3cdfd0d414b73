"""The checks of the token, the Host and Origin headers, and the request body."""

import gzip
import json

import httpx
import pytest

from ivy_router.gateway.app import build_app
from tests.support.factories import make_user_message
from tests.support.router import LOCAL_MODEL

CHAT_PATH = "/v1/chat/completions"
VALID_BODY = {"messages": [make_user_message("Hello!")]}


def test_only_listed_routes_skip_token_check(router):
    open_paths = set()
    for route in build_app(router.runtime).router.routes():
        path = route.resource.canonical
        url = path.replace("{name}", "index.html")
        response = router.http.request(route.method, url, headers={"authorization": "Bearer wrong"})
        if response.status_code != 401:
            open_paths.add(path)
    assert open_paths == {"/", "/dashboard/static/{name}", "/health", "/openapi.json", "/api/v1/classify/intent"}


def test_token_file_is_created_at_first_start(start_router, home, monkeypatch):
    monkeypatch.delenv("IVY_ROUTER_TOKEN")
    router = start_router()
    token_path = home / "token"
    assert token_path.stat().st_mode & 0o777 == 0o600
    assert router.send_chat("Hello!").status == 401
    assert router.send_chat("Hello!", headers={"authorization": f"bearer {token_path.read_text()}"}).status == 200


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "rebound.example"}, 403),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:8484", "origin": "http://localhost:8484"}, 200),
        ({"host": "[::1]:8484"}, 200),
        ({"host": "Router.Lan"}, 200),
    ],
)
def test_host_and_origin_headers_are_checked(start_router, headers, expected_status):
    router = start_router(server={"allowed_hosts": ["router.lan"]})
    assert router.send_chat("Hello!", headers=headers).status == expected_status


def make_nested_list(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        (b"", "not JSON"),
        (b'{"messages": "\xff"}', "UTF-8"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        ([], "body"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot"}]}, "messages.0.role"),
        ({"messages": [make_user_message([{"type": "text"}])]}, "messages.0.content"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"id": "a"}]}]}, "function"),
        (VALID_BODY | {"tools": [{"type": "function"}]}, "tools.0.function"),
        (VALID_BODY | {"n": 2}, "n:"),
        (VALID_BODY | {"stream": "yes"}, "stream"),
        (VALID_BODY | {"metadata": make_nested_list(64)}, "64 deep"),
    ],
    ids=range(13),
)
def test_invalid_body_error_names_cause(router, local, body, expected_text):
    response = router.http.post(CHAT_PATH, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 400
    assert expected_text in response.json()["error"]["message"]
    assert not local.received


def test_maximum_nesting_and_bom_are_accepted(router):
    body = json.dumps(VALID_BODY | {"metadata": make_nested_list(63)}).encode("utf-8-sig")
    assert router.http.post(CHAT_PATH, content=body).status_code == 200


def test_oversized_body_is_rejected_in_every_encoding(start_router):
    router = start_router(server={"max_body_mb": 1})
    body = json.dumps({"messages": [make_user_message("a" * 2**21)]}).encode()
    for options in (
        {"content": body},
        {"content": iter([body])},
        {"content": gzip.compress(body), "headers": {"content-encoding": "gzip"}},
    ):
        response = router.http.post(CHAT_PATH, **options)
        assert response.status_code == 413
        assert "max_body_mb" in response.text
        assert response.headers["connection"] == "close"


def test_unknown_route_gets_openai_error(router):
    assert router.http.post("/chat/completions").json()["error"]["code"] == "no_route"


def test_health_is_ok_without_token(router):
    assert httpx.get(f"{router.url}/health", trust_env=False).json() == {"status": "ok", "degraded": {}}


def test_config_name_cannot_inject_response_header(start_router):
    decision = {"name": "é\r\nX-Evil: 1", "model_refs": [LOCAL_MODEL]}
    response = start_router(routing={"decisions": [decision]}).send_chat("Hello!")
    assert response.status == 200
    assert "x-evil" not in response.headers
