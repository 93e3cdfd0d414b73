"""Budget limits, reservations and rate limits."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from ivy_router.config.budgets import BudgetsConfig
from ivy_router.store.budgets import RateLimiter
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs, wait_until


def get_usage(router):
    return router.run_coroutine(router.runtime.budgets.get_usage_today())


def test_concurrent_requests_do_not_exceed_daily_call_limit(start_router, cloud):
    routers = [start_router(budgets={"cloud_calls_per_day": 3}) for _ in range(2)]
    cloud.chunk_delay_seconds = 0.1
    with ThreadPoolExecutor(20) as executor:
        responses = list(executor.map(lambda router: router.send_chat(HARD_PROMPT), routers * 10))
    assert len(cloud.chat_requests) == 3
    assert sum(response.text.startswith("[ivy-router] The cloud budget is spent") for response in responses) == 17


def test_reservation_survives_sigkill(start_process, cloud):
    router = start_process(budgets={"cloud_calls_per_day": 1})
    cloud_unblocked = threading.Event()
    cloud.reply = lambda _: cloud_unblocked.wait() and "Late."

    def send_request():
        with suppress(httpx.HTTPError):
            router.send_chat(HARD_PROMPT)

    threading.Thread(target=send_request).start()
    wait_until(lambda: cloud.chat_requests)
    router.process.kill()
    router.restart()
    cloud_unblocked.set()
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL
    assert len(cloud.chat_requests) == 1


def test_cost_reflects_actual_usage_and_excludes_failed_calls(router, cloud):
    expected_cost = pytest.approx(30 * 0.1 / 1e6)
    router.send_chat(HARD_PROMPT)
    assert get_usage(router) == {"cloud_calls": 1, "claude_calls": 0, "cost": expected_cost}
    cloud.fail_with_status(401)
    router.send_chat(HARD_PROMPT)
    assert get_usage(router) == {"cloud_calls": 2, "claude_calls": 0, "cost": expected_cost}


@pytest.mark.parametrize(("model", "min_cost", "max_cost"), [("gpt-4o-mini", 1e-6, 1e-4), ("unheard-of", 1e-3, 1e-2)])
def test_missing_price_comes_from_table_or_nonzero_default(start_router, local, cloud, model, min_cost, max_cost):
    local_config, cloud_config = make_model_configs(local, cloud)
    router = start_router(models=[local_config, cloud_config | {"model": model, "price": None}])
    router.send_chat(HARD_PROMPT)
    assert min_cost < get_usage(router)["cost"] < max_cost


def test_dry_run_checks_budget_without_reserving(start_router):
    router = start_router(budgets={"cloud_calls_per_day": 1})
    assert [router.explain(HARD_PROMPT)["location"] for _ in range(2)] == ["cloud", "cloud"]
    router.send_chat(HARD_PROMPT)
    assert "budget_spent.cloud_calls" in router.explain(HARD_PROMPT)["reason"]


def test_cost_limit_blocks_cloud_without_adding_notice_to_json_output(start_router, local, cloud):
    router = start_router(budgets={"cost_per_day": 0})
    local.reply = "{}"
    assert router.send_chat(HARD_PROMPT, response_format={"type": "json_object"}).text == "{}"
    assert not cloud.received


def test_budget_resets_on_new_day(start_router, monkeypatch):
    router = start_router(budgets={"cloud_calls_per_day": 1})
    assert [router.send_chat(HARD_PROMPT).model for _ in range(2)] == [CLOUD_MODEL, LOCAL_MODEL]
    monkeypatch.setattr(BudgetsConfig, "get_current_day", lambda _: "2099-01-01")
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL


def test_per_turn_call_limit_applies_until_next_turn(start_router, local, cloud):
    router = start_router(budgets={"cloud_calls_per_turn": 2})
    local.reply = cloud.reply = make_tool_call("read", path="a")
    messages = [make_user_message(HARD_PROMPT)]
    models = []
    for _ in range(4):
        response = router.send_chat(messages, tools=[make_tool("read")])
        messages += [response.message, make_tool_result("ok", response.tool_calls[0]["id"])]
        models.append(response.model)
    assert models == [CLOUD_MODEL, CLOUD_MODEL, LOCAL_MODEL, LOCAL_MODEL]
    assert router.send_chat([*messages, make_user_message(EASY_PROMPTS[0])], "cloud").model == CLOUD_MODEL


async def test_rate_limit_is_per_service_and_shared_between_connections(open_database):
    windows = [(2, 30), (100, 86400)]
    wait_seconds = [await RateLimiter(open_database()).acquire("service", windows) for _ in range(3)]
    assert wait_seconds[:2] == [0, 0]
    assert 0 < wait_seconds[2] <= 30
    assert await RateLimiter(open_database()).acquire("other", [(2, 30)]) == 0
