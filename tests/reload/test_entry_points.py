"""Every entry point that is built from a file reloads it."""

import json
import sys

import pytest

from ivy_router import BadRequestError, ChatIvyRouter, Replay, Router
from ivy_router.api import default_model
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_canary,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs


@pytest.mark.parametrize(
    "worker_count", [1, pytest.param(2, marks=pytest.mark.skipif(sys.platform != "linux", reason="Linux"))]
)
def test_serve_process_applies_edits(start_process, cloud, home, worker_count):
    router = start_process({}, ["--workers", str(worker_count)])
    keyword = make_canary()

    def get_models(message):
        return {router.send_chat(message, headers={"connection": "close"}).model for _ in range(10)}

    (home / "config.yaml").write_text("models: [")
    assert get_models(HARD_PROMPT) == {LOCAL_MODEL}
    (home / "config.yaml").write_text(json.dumps(router.config | {"privacy": {"keywords": [keyword]}}))
    assert get_models(f"{HARD_PROMPT} Call it {keyword}.") == {LOCAL_MODEL}
    assert not cloud.received
    assert get_models(HARD_PROMPT) == {CLOUD_MODEL}
    assert "config.yaml:1" in router.log_path.read_text()


def test_serve_exits_on_invalid_file(ivy, configure):
    configure().write_text("models: [")
    result = ivy("serve", "--port", "0")
    assert result.exit_code == 1
    assert "config.yaml:1" in result.output


def test_router_and_chat_model_apply_edits(configure, cloud):
    keyword = make_canary()
    model = ChatIvyRouter(config=configure())
    with model.router as router:
        assert model.invoke(HARD_PROMPT).response_metadata["location"] == "cloud"
        configure(privacy={"keywords": [keyword]})
        assert router.config.privacy.keywords == [keyword]
        assert model.invoke(f"{HARD_PROMPT} Call it {keyword}.").response_metadata["location"] == "local"
    assert not cloud.has_received(keyword)


def test_direct_graph_run_uses_edited_config(configure, cloud):
    keyword = make_canary()
    with Router(configure()) as router:
        router.ask(EASY_PROMPTS[0])
        configure(privacy={"keywords": [keyword]})
        graph_input = {"request": router.request(f"{HARD_PROMPT} Call it {keyword}.")}
        state = router.run(router.graph.ainvoke(graph_input, context=router.context()))
    assert state["plan"].cause == "lock"
    assert not cloud.received


def test_config_created_after_start_is_applied_and_then_required(configure, local, cloud, monkeypatch):
    local_model = make_model_configs(local, cloud)[0]
    monkeypatch.setattr(default_model, "find_default_model", lambda: default_model.DefaultModel(local_model, (), ""))
    with Router() as router:
        assert router.run(router.runtime.describe_health_issues()) == {}
        assert router.ask(HARD_PROMPT).answerer.model == LOCAL_MODEL
        config_path = configure()
        assert router.ask(HARD_PROMPT).answerer.model == CLOUD_MODEL
        config_path.unlink()
        assert "config_invalid" in router.ask(HARD_PROMPT).answerer.reason


def test_replay_does_not_go_live_under_replaced_config(configure, cloud):
    keyword = make_canary()
    with Replay(configure()) as replay:
        simulated_run = replay.run(f"{HARD_PROMPT} Call it {keyword}.")
        configure(privacy={"keywords": [keyword]})
        with pytest.raises(BadRequestError, match="config has changed"):
            simulated_run.fork(live=True)
    assert not cloud.received
