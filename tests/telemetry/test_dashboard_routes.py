"""The dashboard's routes and /metrics, over HTTP."""

import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ivy_router.gateway.routes.dashboard import load_static_files
from ivy_router.state.errors import StoreError
from tests.support.factories import EASY_PROMPTS, HARD_PROMPT, make_canary, make_private_message
from tests.support.recorder import make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

NO_TOKEN_HEADERS = {"authorization": ""}


def fetch_metrics(router):
    """Return the value of each sample, keyed by its metric name and label values."""
    families = text_string_to_metric_families(router.http.get("/metrics").text)
    return {
        (sample.name.removeprefix("ivy_router_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_only_static_files_are_served_without_token(router):
    for path in ("/dashboard/status", "/dashboard/graph", "/metrics"):
        assert router.http.get(path, headers=NO_TOKEN_HEADERS).status_code == 401
        assert router.http.get(path).status_code == 200
    for path in ("/", *(f"/dashboard/static/{name}" for name in load_static_files())):
        response = router.http.get(path, headers=NO_TOKEN_HEADERS)
        assert response.status_code == 200
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
    for name in ("nothing.js", "..%2Fdashboard.py"):
        assert router.http.get(f"/dashboard/static/{name}").status_code == 404


def test_static_files_contain_no_external_url_or_html_injection_sink():
    text = b"".join(load_static_files().values()).decode()
    assert set(re.findall(r"https?://[^\"' ]+", text)) == {"http://www.w3.org/2000/svg"}
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|\beval\(| style=| on\w+=", text)


@pytest.mark.parametrize(
    "query", ["status?after=soon", "graph?trail=gate", "graph?trail=%3Cb%3E:1", f"graph?trail=gate:{'9' * 400}"]
)
def test_invalid_query_returns_400(router, query):
    response = router.http.get(f"/dashboard/{query}")
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "invalid_request"


def test_status_is_complete_with_journal_disabled(router, local):
    assert router.http.get("/dashboard/status").json()["models"][CLOUD_MODEL]["state"] == "untried"
    router.send_chat(EASY_PROMPTS[0])
    local.script = [make_error_response(401)]
    router.send_chat(EASY_PROMPTS[1])
    status = router.http.get("/dashboard/status").json()
    assert [turn["answerer"]["model"] for turn in status["turns"]] == [LOCAL_MODEL, CLOUD_MODEL]
    assert status["budgets"]["cloud_calls"] == {"used": 1, "ceiling": 200}
    assert [model_status["state"] for model_status in status["models"].values()] == ["failing", "ok"]
    later_status = router.http.get("/dashboard/status", params={"after": status["turns"][0]["at"]}).json()
    assert later_status["turns"] == status["turns"][1:]


def test_unreadable_store_reports_budget_usage_as_unknown(router, monkeypatch):
    async def raise_store_error():
        raise StoreError

    monkeypatch.setattr(router.runtime.budgets, "get_usage_today", raise_store_error)
    assert router.http.get("/dashboard/status").json()["budgets"]["cost"]["used"] is None
    assert ("budget_used", "cost") not in fetch_metrics(router)


def test_metrics_count_turns_fallbacks_and_cost(router, local):
    for text in (EASY_PROMPTS[0], HARD_PROMPT, make_private_message("Leeds")):
        router.send_chat(text)
    local.script = [make_error_response(401)]
    router.send_chat(EASY_PROMPTS[1])
    metrics = fetch_metrics(router)
    assert metrics["turns_total", "score", "cloud", CLOUD_MODEL, "answered"] == 2
    assert metrics["turns_total", "lock", "local", LOCAL_MODEL, "answered"] == 1
    assert metrics["fallbacks_total", "bad_key", LOCAL_MODEL] == 1
    assert metrics["cost_dollars_total", CLOUD_MODEL, "cloud"] == pytest.approx(metrics["budget_used", "cost"])
    assert metrics["turn_seconds_count",] == 4
    assert metrics["turn_seconds_bucket", "+Inf"] == 4
    assert metrics["node_runs_total", "call"] == 5


def test_client_cannot_create_metric_series(router):
    router.send_chat(EASY_PROMPTS[0], make_canary())
    series_before = fetch_metrics(router).keys()
    for _ in range(5):
        router.send_chat(EASY_PROMPTS[0], make_canary(), session=make_canary())
    assert fetch_metrics(router).keys() == series_before
