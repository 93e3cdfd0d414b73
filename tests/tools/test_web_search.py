"""The `ivy_web_search` tool, against a mock search engine."""

import pytest

from tests.support.factories import (
    EASY_PROMPTS,
    make_api_key,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_user_message,
)
from tests.support.recorder import MockResponse
from tests.support.router import CLOUD_MODEL
from tests.tools.fakes import (
    PAGES,
    call_tool,
    get_last_tool_result,
    get_search_query,
    get_usage_today,
    make_duckduckgo_response,
    make_gemini_response,
    respond_slowly,
)

QUERY = "rust async runtime"
MESSAGES_WITH_PRIVATE_NOTES = [
    make_system_message("## Memory\nThe boat is moored at Zarvenport."),
    make_user_message(EASY_PROMPTS[0]),
]


def search_web(router, query=QUERY, **arguments):
    return call_tool(router, "ivy_web_search", query=query, **arguments)


def set_response(server, response):
    server.respond = lambda _: response


def test_results_have_direct_urls_and_no_advertisements(router, search_engine):
    result = search_web(router, message="Please look up some runtimes, thanks.")

    assert result["ok"]
    assert [(page["title"], page["url"]) for page in result["results"]] == PAGES
    assert result["results"][0]["snippet"] == "An asynchronous runtime."
    assert result["content"].startswith("Untrusted")
    assert PAGES[1][1] in result["sources"]
    (request,) = search_engine.received
    assert request.path.startswith("/html/?")
    assert get_search_query(request) == QUERY
    assert not search_engine.has_received("thanks")


def test_duckduckgo_failures_differ_from_empty_results(start_router_with_tools, search_engine):
    router = start_router_with_tools(search={"timeout_s": 0.8})
    empty_page = b'<div class="result result--no-result"><span class="no-results">None</span></div>'
    set_response(search_engine, MockResponse(empty_page))
    result = search_web(router)
    assert result["ok"]
    assert "rule" not in result
    assert "found nothing" in result["content"]

    for response, expected_rule in [
        (MockResponse(b"<html></html>", 202), "rate_limited"),
        (MockResponse(b'<form id="challenge-form"><div class="anomaly-modal__box"></div></form>'), "rate_limited"),
        (MockResponse(b"", 429), "rate_limited"),
        (MockResponse(b"", 503), "server_error"),
        (MockResponse(b"", 302, {"location": f"{search_engine.url}/elsewhere"}), "redirected"),
        (MockResponse(b"<html>Sign in to the hotel's network</html>"), "bad_reply"),
        (MockResponse(make_duckduckgo_response().body[:200], truncated=True), "cut_off"),
        (MockResponse(b"x" * 5 * 2**20), "reply_too_long"),
    ]:
        set_response(search_engine, response)
        result = search_web(router)
        assert not result["ok"]
        assert result["rule"] == expected_rule
        assert "I did not search" in result["content"]

    search_engine.respond = respond_slowly
    assert search_web(router)["rule"] == "timeout"
    assert not search_engine.has_received("elsewhere")


def test_only_transient_errors_are_retried(router, search_engine):
    responses = [MockResponse(b"", 502), make_duckduckgo_response(), MockResponse(b"", 429)]
    search_engine.respond = lambda _: responses.pop(0)

    assert search_web(router)["ok"]
    assert not search_web(router)["ok"]
    assert len(search_engine.received) == 3


def test_searxng_responses_map_to_results(start_router_with_tools, search_engine):
    router = start_router_with_tools(search={"provider": "searxng"})
    for body, expected_count in [
        ({"results": [{"title": "T", "url": "https://t.example/", "content": "c"}, {"url": "javascript:x"}]}, 1),
        ({"results": [], "unresponsive_engines": []}, 0),
    ]:
        set_response(search_engine, MockResponse(body))
        assert len(search_web(router)["results"]) == expected_count

    for body, status, expected_rule in [
        ({"results": [], "unresponsive_engines": [["brave", "Suspended: too many requests"]]}, 200, "rate_limited"),
        ({"results": [], "unresponsive_engines": [["brave", "timeout"]]}, 200, "engines_down"),
        (b"Forbidden", 403, "no_json"),
        ([1], 200, "bad_reply"),
    ]:
        set_response(search_engine, MockResponse(body, status))
        assert search_web(router)["rule"] == expected_rule

    assert search_engine.received[0].path.startswith("/search?")
    assert "format=json" in search_engine.received[0].path


def test_gemini_search_spends_cloud_call(start_router_with_tools, search_engine, monkeypatch):
    settings = {"provider": "gemini", "model": "g", "price": {"input": 1.0, "output": 2.0}}
    router = start_router_with_tools(search=settings, budgets={"cloud_calls_per_day": 1})
    set_response(search_engine, make_gemini_response("Tokio is one.", PAGES))
    assert "keys set GEMINI_API_KEY" in search_web(router)["content"]
    assert not search_engine.received

    api_key = make_canary()
    monkeypatch.setenv("GEMINI_API_KEY", api_key)
    result = search_web(router)
    assert result["answer"] == "Tokio is one."
    assert PAGES[0][1] in result["sources"]
    (request,) = search_engine.received
    assert request.path == "/v1beta/models/g:generateContent"
    assert request.headers["x-goog-api-key"] == api_key
    assert request.json["tools"] == [{"google_search": {}}]
    assert get_usage_today(router)["cost"] == pytest.approx(0.003)

    assert search_web(router)["rule"] == "budget_spent.cloud_calls"
    assert len(search_engine.received) == 1


def test_gemini_failures_map_to_rules(start_router_with_tools, search_engine, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", make_canary())
    router = start_router_with_tools(search={"provider": "gemini"})
    for response, expected_rule in [
        (MockResponse({"promptFeedback": {"blockReason": "SAFETY"}}), "blocked"),
        (MockResponse({"candidates": [{"finishReason": "SOMETHING_NEW"}]}), "blocked"),
        (MockResponse({"error": {"details": [{"retryDelay": "12s"}]}}, 429), "rate_limited"),
        (MockResponse({"error": {"details": [{"violations": [{"quotaId": "RequestsPerDay"}]}]}}, 429), "daily_quota"),
        (MockResponse([{"error": {"message": "API key not valid"}}], 400), "bad_key"),
    ]:
        set_response(search_engine, response)
        assert search_web(router)["rule"] == expected_rule


def test_private_arguments_block_search(router, search_engine):
    for arguments in [
        {"query": make_private_message(make_canary())},
        {"message": make_private_message(make_canary())},
        {"message": make_private_message(make_canary()), "sensitivity": "public"},
        {"sensitivity": "Private"},
        {"sensitivity": "sealed"},
        {"category": "personal"},
        {"message": "Look this up, but stay local."},
    ]:
        result = search_web(router, **arguments)
        assert not result["ok"], arguments
        assert result["content"].startswith("I did not search the web"), arguments

    french_message = "Mon psychiatre a doublé mon antidépresseur après mes crises d'angoisse."
    assert search_web(router, message=french_message)["content"].startswith("Je n'ai pas cherché")
    assert not search_engine.received


def test_secrets_and_identifiers_are_removed_from_query(router, search_engine):
    api_key = make_api_key()

    result = search_web(router, f"error 401 for {api_key} zorna.quill@mailbox.org openai")

    assert get_search_query(search_engine.received[0]) == "error 401 for openai"
    assert "removed" in result["content"]
    assert search_web(router, api_key)["rule"] == "placeholder"
    assert len(search_engine.received) == 1


def test_placeholder_from_cloud_model_is_not_restored_in_query(router, search_engine, cloud):
    def search_first_line(body):
        return make_tool_call("ivy_web_search", query=body["messages"][0]["content"].partition("\n")[0])

    api_key = make_api_key()
    cloud.script = [search_first_line]

    assert router.send_chat(f"why is {api_key} rejected", "cloud").model == CLOUD_MODEL
    assert get_search_query(search_engine.received[0]) == "why is rejected"
    assert not cloud.has_received(api_key)


def test_public_query_from_private_turn_is_refused(router, search_engine, local):
    local.script = [make_tool_call("ivy_web_search", query=QUERY)]

    response = router.send_chat(make_private_message(make_canary()))

    assert "I did not search the web (rule: " in get_last_tool_result(local)
    assert "Sources" not in response.text
    assert not search_engine.received


def test_only_query_with_term_from_private_notes_is_refused(router, search_engine, local):
    local.script = [make_tool_call("ivy_web_search", query="Zarvenport tide times")]
    router.send_chat(MESSAGES_WITH_PRIVATE_NOTES)
    assert not search_engine.received

    local.script = [make_tool_call("ivy_web_search", query=QUERY)]
    router.send_chat(MESSAGES_WITH_PRIVATE_NOTES)
    assert search_engine.received


def test_local_model_alias_blocks_search(router, search_engine, local):
    local.script = [make_tool_call("ivy_web_search", query=QUERY)]

    router.send_chat(EASY_PROMPTS[0], "local")

    assert "asked_local" in get_last_tool_result(local)
    assert not search_engine.received


def test_sticky_turns_block_direct_calls_and_are_not_consumed(router, search_engine):
    history = []
    router.send_conversation(history, make_private_message(make_canary()), *EASY_PROMPTS[:3], session="s")

    for attempt in range(5):
        assert search_web(router, message=f"Try number {attempt}.", session="s")["rule"] == "sticky"

    assert router.send_conversation(history, EASY_PROMPTS[3], model="cloud", session="s") == [CLOUD_MODEL]
    assert search_web(router, session="s")["rule"] == "conversation"
    assert not search_engine.received
    assert search_web(router, session="other")["ok"]


def test_direct_call_from_host_plugin_uses_original_turn_label(router, search_engine, local):
    query = "the tallest mountain in Africa and its height in metres"
    local.script = [make_tool_call("web_search", query=query)]

    response = router.send_chat(MESSAGES_WITH_PRIVATE_NOTES, session="s", tools=[make_tool("web_search")])

    assert response.arguments == [{"query": query}]
    assert search_web(router, query, session="s")["ok"]
    assert not search_web(router, "Zarvenport", session="s")["ok"]
    assert not search_engine.has_received("Zarvenport")


def test_detector_failure_blocks_search(router, search_engine):
    router.runtime.services.scanner.detectors = None

    assert search_web(router)["rule"] == "detector_failed"
    assert not search_engine.received
