"""`ivy-router journal`, run on the journal of a real router."""

import json
import time

import pytest
from click.testing import CliRunner

from ivy_router.cli.main import main
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_canary,
    make_private_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import FakeModel, make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

COST_PER_CALL = 30 * 0.1 / 1e6  # 30 tokens at $0.10 per million.
SECONDS_PER_DAY = 86400
JOURNAL_ENABLED = {"enabled": True}


def run_journal(*arguments):
    result = CliRunner().invoke(main, ["journal", *arguments])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def get_new_models(report):
    """Return the new model of each changed turn, or None where the turn would be refused."""
    return [change["now"]["model"] if change["now"] else None for change in report["changes"]]


@pytest.fixture
def router_with_history(start_router, local, cloud):
    """Two local answers, a private one, a hard one, a fallback to the cloud, and a private one that is refused."""
    router = start_router(journal=JOURNAL_ENABLED)
    for text in (*EASY_PROMPTS[:2], make_private_message("Leeds"), HARD_PROMPT):
        router.send_chat(text)
    local.script = [make_error_response(401), make_error_response(401)]
    router.send_chat(f"Write a one-line thank-you note to {make_canary()}@fastmail.com about the talk.")
    router.send_chat(make_private_message("York"))
    router.restart()
    return router


@pytest.fixture
def write_config(tmp_path, local, cloud):
    def write_file(**sections):
        path = tmp_path / "new.yaml"
        path.write_text(json.dumps({"models": make_model_configs(local, cloud)} | sections))
        return str(path)

    return write_file


def test_report_lists_egress_by_channel_with_reason_and_cost(router_with_history, cloud):
    report = run_journal("--json")
    (channel_row,) = report["left"]
    sent_bodies = [request.body for request in cloud.received if request.method == "POST"]
    assert channel_row["channel"] == CLOUD_MODEL
    assert channel_row["calls"] == 2
    assert channel_row["bytes"] == sum(map(len, sent_bodies))
    assert channel_row["masked"] == {"email": 1}
    assert channel_row["cost"] == report["cost"]
    assert report["cost"] == pytest.approx(
        router_with_history.run_coroutine(router_with_history.runtime.budgets.get_usage_today())["cost"]
    )
    assert sorted(reason_row["reason"].split(", ")[-1] for reason_row in channel_row["why"]) == [
        f"fallback from {LOCAL_MODEL} (bad_key)",
        "scored for the cloud",
    ]
    assert report["outcomes"] == {"answered": 5, "refused": 1}
    assert report["kept_private"] == 2
    text = run_journal()
    for expected in ("6 turns", "60% of the answers", f"{CLOUD_MODEL}: 2 calls", f"2  {LOCAL_MODEL} (bad_key)"):
        assert expected in text


def test_days_option_limits_time_window(router_with_history, write_config, monkeypatch):
    future_time = time.time() + 10 * SECONDS_PER_DAY
    monkeypatch.setattr(time, "time", lambda: future_time)
    assert "no turn in the last 7 days" in run_journal()
    assert run_journal("--days", "11", "--json")["turns"] == 6
    assert run_journal("--days", "11", "--json", "replay", write_config())["replayed"] == 6
    assert run_journal("replay", write_config(), "--json")["replayed"] == 0


def test_missing_journal_prints_how_to_enable_it(home):
    assert "--journal" in run_journal()
    assert not home.exists()


def test_report_counts_corrupt_lines(router_with_history):
    with (router_with_history.state_directory / "journal/journal.jsonl").open("a") as file:
        file.write("oops\n")
    assert "Skipped 1 line" in run_journal()


def test_replay_with_same_config_reports_no_change(router_with_history, write_config):
    report = run_journal("replay", write_config(), "--json")
    assert report["replayed"] == 6
    assert report["changes"] == []
    assert report["cost_difference"] == 0


def test_replay_with_lower_threshold_reroutes_only_public_turns(router_with_history, write_config, local, cloud):
    request_count_before = len(local.received) + len(cloud.received)
    report = run_journal("replay", write_config(routing={"threshold": 0.0}), "--json")
    assert [(change["was"]["model"], change["now"]["model"]) for change in report["changes"]] == [
        (LOCAL_MODEL, CLOUD_MODEL)
    ] * 2
    assert report["cost_difference"] == pytest.approx(2 * COST_PER_CALL)
    assert f"{LOCAL_MODEL} (local) -> {CLOUD_MODEL} (cloud)" in run_journal(
        "replay", write_config(routing={"threshold": 0.0})
    )
    assert len(local.received) + len(cloud.received) == request_count_before


def test_replay_without_cloud_model_reroutes_or_refuses_cloud_turns(router_with_history, write_config, local, cloud):
    report = run_journal("replay", write_config(models=make_model_configs(local, cloud)[:1]), "--json")
    assert get_new_models(report) == [LOCAL_MODEL, None]
    assert report["cost_after"] == 0
    assert report["cost_difference"] == pytest.approx(-2 * COST_PER_CALL)


def test_replay_with_new_price_changes_only_cost(router_with_history, write_config, local, cloud):
    local_config, cloud_config = make_model_configs(local, cloud)
    report = run_journal(
        "replay", write_config(models=[local_config, cloud_config | {"price": {"input": 1.0, "output": 1.0}}]), "--json"
    )
    assert report["changes"] == []
    assert report["cost_after"] == pytest.approx(20 * COST_PER_CALL)


def test_replay_applies_only_recorded_keyword_signals(start_router, write_config):
    recorded_signal = {"name": "hexagon", "keywords": ["hexagon"]}
    new_signal = {"name": "hamlet", "keywords": ["hamlet"]}
    router = start_router(journal=JOURNAL_ENABLED, routing={"signals": {"keywords": [recorded_signal]}})
    for text in EASY_PROMPTS:
        router.send_chat(text)
    router.restart()
    conditions = [{"type": "keyword", "name": signal["name"]} for signal in (recorded_signal, new_signal)]
    decision = {"name": "culture", "operator": "OR", "conditions": conditions, "model_refs": [CLOUD_MODEL]}
    report = run_journal(
        "replay",
        write_config(routing={"signals": {"keywords": [recorded_signal, new_signal]}, "decisions": [decision]}),
        "--json",
    )
    assert [change["reason"] for change in report["changes"]] == ["decision `culture` matched"]
    assert "`hamlet`" in report["limits"][-1]
    assert "hexagon" not in report["limits"][-1]


def test_replay_handles_tool_steps_and_removed_model(start_router, write_config, local, cloud):
    router = start_router(journal=JOURNAL_ENABLED)
    local.script = [make_tool_call("read", path="a.txt")]
    first_response = router.send_chat([make_user_message(EASY_PROMPTS[0])], tools=[make_tool("read")])
    router.send_chat(
        [
            make_user_message(EASY_PROMPTS[0]),
            first_response.message,
            make_tool_result("ok", first_response.tool_calls[0]["id"]),
        ],
        tools=[make_tool("read")],
    )
    router.send_chat(EASY_PROMPTS[1], CLOUD_MODEL)
    router.restart()
    local_config, cloud_config = make_model_configs(local, cloud)
    report = run_journal(
        "replay",
        write_config(models=[local_config, cloud_config | {"name": "remote"}], routing={"threshold": 0.0}),
        "--json",
    )
    assert get_new_models(report) == ["remote", "remote", None]
    assert "lacks" in report["changes"][-1]["reason"]


def test_report_includes_successful_and_refused_delegations(start_router, local, cloud):
    with FakeModel("worker") as worker:
        models = make_model_configs(local, cloud)
        models.append(models[1] | {"name": "remote", "base_url": worker.url})
        router = start_router(journal=JOURNAL_ENABLED, models=models, tools={"delegate_work": {"workers": ["remote"]}})
        task = "Write a Python function that reverses a linked list."
        local.script = [make_tool_call("delegate_work", task=task)]
        assert router.send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL
        router.http.post("/v1/tools/delegate_work", json={"task": task})
        router.http.post("/v1/tools/delegate_work", json={"task": make_private_message("Leeds")})
        router.restart()
    report = run_journal("--json")
    (channel_row,) = report["left"]
    assert channel_row["channel"] == "delegate_work remote"
    assert channel_row["calls"] == 2
    assert len(worker.chat_requests) == 2
    assert {reason_row["reason"] for reason_row in channel_row["why"]} == {
        "a direct tool call",
        "a model called the tool",
    }
    assert report["outcomes"] == {"tool": 2, "answered": 1}
    succeeded_row, refused_row = report["tools"]
    assert succeeded_row["channel"] == "delegate_work remote"
    assert succeeded_row["outcome"] == "ok"
    assert succeeded_row["count"] == 2
    assert refused_row["outcome"] not in ("ok", "other")


def test_replay_reports_invalid_config(write_config):
    result = CliRunner().invoke(main, ["journal", "replay", write_config(routing={"treshold": 0.1})])
    assert result.exit_code == 1
    assert "unknown key `treshold`" in result.output
