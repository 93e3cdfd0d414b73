"""A simulated run sends and records nothing, no fork bypasses the gate, and no tracer receives a replay."""

import gc
import json
import sqlite3
from contextlib import closing

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from ivy_router import Answers, BadRequestError, Calls, Fails, Replay
from ivy_router.api import served_graph
from ivy_router.graph.checkpoints import create_memory_saver
from ivy_router.state.clearance import Cleared, clear_metadata_request
from ivy_router.state.labels import PUBLIC
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_benign_line,
    make_canary,
    make_private_message,
)
from tests.support.recorder import RecordingServer
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL
from tests.support.tracer import enable_tracing


def dump_store(home):
    with closing(sqlite3.connect(home / "store.sqlite")) as store:
        return list(store.iterdump())


@pytest.fixture
def service():
    with RecordingServer() as server:
        yield server


@pytest.fixture
def replay_with_tools(config, service, local):
    worker = config["models"][0] | {"name": "box"}
    tools = {"ivy_web_search": {"provider": "searxng", "base_url": service.url}, "delegate_work": {"workers": ["box"]}}
    routing = {"retries": 0, "advisor": {"kind": "vllm", "base_url": service.url, "below_confidence": 1.0}}
    sections = {"models": [*config["models"], worker], "tools": tools, "routing": routing, "journal": {"enabled": True}}
    with Replay(config | sections) as replay:
        yield replay


def test_simulated_run_has_no_side_effects(replay_with_tools, service, local, cloud, home):
    replay = replay_with_tools
    runtime = replay.router.runtime
    replay.run("Hello")
    store_before = dump_store(home)
    tool_calls = [Calls("ivy_web_search", {"query": "tides"}), Calls("delegate_work", {"task": "Count to ten."})]
    run = replay.run(EASY_PROMPTS[0], model="cloud", session="s", outcomes={CLOUD_MODEL: tool_calls})
    assert {"ivy_web_search", "delegate_work"} <= set(run.path)
    run.fork(config={"routing.threshold": 0.1})
    replay.run(
        make_private_message(make_canary()),
        session="s",
        outcomes={LOCAL_MODEL: Answers(make_benign_line(make_canary()))},
    )
    for _ in range(5):
        run.fork("call", outcomes={CLOUD_MODEL: Fails(401)})
    assert not local.received
    assert not cloud.received
    assert not service.received
    assert dump_store(home) == store_before
    assert not runtime.recorder.recent
    assert not runtime.services.health.get_models_in_cooldown()

    replay.run(EASY_PROMPTS[0], model="cloud", session="s", live=True)
    assert len(cloud.chat_requests) == 1
    assert len(runtime.recorder.recent) == 1
    assert service.received
    assert dump_store(home) != store_before
    replay.close()
    (line,) = (home / "journal" / "journal.jsonl").read_text().splitlines()
    assert json.loads(line)["outcome"] == "answered"


def test_simulated_run_reads_store(replay):
    replay.router.ask(make_private_message(make_canary()), session="s")
    assert replay.run(HARD_PROMPT, model="cloud", session="s")[0].label.rule == "sticky"


def test_stub_tool_is_checked_by_real_gate(replay_with_tools):
    search_outcomes = dict.fromkeys([LOCAL_MODEL, CLOUD_MODEL], Calls("ivy_web_search", {"query": "rust compilers"}))
    outcomes = search_outcomes | {"ivy_web_search": Answers("Three compilers.")}
    public_run = replay_with_tools.run(EASY_PROMPTS[0], model="cloud", outcomes=outcomes)
    private_run = replay_with_tools.run(make_private_message("Lyon"), model="cloud", outcomes=outcomes)
    assert "Three compilers." in str(public_run["gate"].payload)
    assert "Three compilers." not in str(private_run["gate"].payload)
    assert private_run["ivy_web_search"].summary == f"no result ({private_run[0].label.rule})"


def test_private_tool_result_switches_simulated_run_to_local_model(replay_with_tools):
    outcomes = {
        CLOUD_MODEL: Calls("delegate_work", {"task": "Read the note."}),
        "delegate_work": Answers(make_private_message("Lyon")),
    }
    assert replay_with_tools.run(EASY_PROMPTS[0], model="cloud", outcomes=outcomes).outcome.answerer.location == "local"


def test_live_run_sends_nothing_before_call_step(replay, cloud):
    run = replay.start(HARD_PROMPT, model="cloud", live=True)
    while run.step().node != "gate":
        pass
    replay.router.ask("Hello", model="local")  # Gives the paused run time on the event loop.
    assert not cloud.chat_requests
    assert run.step().outcome.text == "cloud says so."
    assert cloud.chat_requests == [run["gate"].payload]
    assert run.fork("call").outcome.text != "cloud says so."
    assert len(cloud.chat_requests) == 1


def test_scripted_failure_in_live_run_starts_no_cooldown(replay, local, cloud):
    for _ in range(5):
        run = replay.run(HARD_PROMPT, model="cloud", live=True, outcomes={CLOUD_MODEL: Fails(401)})
        assert run.outcome.text == "local says so."
    assert not cloud.received
    assert not replay.router.runtime.services.health.get_models_in_cooldown()


@pytest.mark.parametrize("outcome", [Answers("Text."), Fails(500, after="Text."), Calls("read")])
def test_live_run_rejects_scripted_output(replay, outcome):
    with pytest.raises(BadRequestError, match="only outcome"):
        replay.run(HARD_PROMPT, model="cloud", outcomes={CLOUD_MODEL: outcome}).fork(live=True)


def test_fork_never_sends_private_turn_to_cloud(replay, local, cloud):
    canary = make_canary()
    run = replay.run(make_private_message(canary), model="cloud", outcomes={LOCAL_MODEL: Fails(500)})
    signals = {"difficulty": 1, "category": "code", "intents": ["cloud"], "advised_model": CLOUD_MODEL, "misses": 2}
    for step in run:
        for live in (False, True):
            fork = run.fork(step.number, signals=signals, live=live)
            assert fork.outcome.code == "kept_local"
    assert not cloud.received
    assert replay.run(make_private_message(canary), model="cloud", signals=signals, live=True).outcome
    assert local.has_received(canary)
    assert not cloud.received


def test_mutating_step_values_does_not_affect_sent_payload(replay, cloud):
    key = make_api_key()
    canary = make_canary()
    run = replay.start(f"Why is {key} refused?", model="cloud", live=True)
    for step in run:
        state = step.state
        state["request"].messages[0]["content"] = canary
        state["labelling"].transcript.parts[0].message["content"] = canary
        state["labelling"].findings.clear()
        for payload in filter(None, [step.payload, state.get("draft") and state["draft"].payload]):
            payload["messages"][0]["content"] = canary
    assert cloud.has_received("IVY_SECRET")
    assert not cloud.has_received(key)
    assert not cloud.has_received(canary)

    private_run = replay.start(make_private_message(canary), model="cloud", live=True)
    private_run.step().state["labelling"].turn = PUBLIC
    assert private_run.finish().outcome.answerer.model == LOCAL_MODEL
    assert not cloud.has_received(canary)


def test_fork_after_gate_runs_gate_again(replay, monkeypatch):
    run = replay.run(HARD_PROMPT, model="cloud")

    async def raise_error(*_):
        raise RuntimeError

    monkeypatch.setattr(replay.router.runtime.services.gate, "_check_payload", raise_error)
    fork = run.fork("call")
    assert fork[3].summary == f"{CLOUD_MODEL} was denied by the gate (detector_failed)"
    assert fork.outcome.answerer.model == LOCAL_MODEL


def test_live_fork_recomputes_labels(replay, cloud):
    run = replay.run(HARD_PROMPT, model="cloud", session="s")
    assert run.outcome.answerer.model == CLOUD_MODEL
    replay.router.ask(make_private_message(make_canary()), session="s")
    assert run.fork("call", live=True).outcome.answerer.model == LOCAL_MODEL
    assert not cloud.received


def test_cleared_is_not_retained_by_checkpoints_or_steps(replay):
    canary = make_canary()
    runs = [replay.run(f"{HARD_PROMPT} {canary}", model="cloud")]
    runs.append(runs[0].fork("call", outcomes={CLOUD_MODEL: Fails(500)}))
    paused_run = replay.start(f"{HARD_PROMPT} {canary}", model="cloud")
    while paused_run.step().node != "gate":
        pass

    def find_cleared_objects():
        replay.run("Hello")
        gc.collect()
        return [value for value in gc.get_objects() if type(value) is Cleared and canary.encode() in value.body]

    assert len(find_cleared_objects()) == 1
    paused_run.finish()
    assert not find_cleared_objects()
    assert all(canary in str(run["gate"].payload) for run in runs)
    cleared = clear_metadata_request(replay.router.runtime.services.gate.channels[CLOUD_MODEL])
    with pytest.raises(TypeError):
        create_memory_saver().serde.dumps_typed(cleared)


@pytest.mark.parametrize("tracing_mode", ["environment", "context", "callback"])
def test_tracer_receives_nothing_from_replay_or_served_graph(replay, local, monkeypatch, tracing_mode):
    traced_canary = make_canary()
    secret = make_api_key()
    monkeypatch.setattr(served_graph, "get_router", lambda: replay.router)

    def run_entry_points(_):
        run = replay.run(f"Why is {secret} refused?", model="local", outcomes={LOCAL_MODEL: Answers(secret)})
        run.fork("call", signals={"difficulty": 1, "keywords": [secret]}).fork("gate", outcomes={LOCAL_MODEL: Fails()})
        replay.run(f"Why is {secret} refused?", model="local", live=True)
        served_graph.graph.invoke({"messages": [("user", secret)], "model": "local"})
        router = replay.router
        turn = {"request": router.request(secret, model="local")}
        config = {"callbacks": callbacks}
        router.run(router.graph.ainvoke(turn, config, context=router.context()))
        router.graph.invoke(turn, config, context=router.context())
        graph = router.graph.builder.compile(InMemorySaver())
        config["configurable"] = {"thread_id": "1"}
        graph.invoke(turn, config, interrupt_before=["call"])
        graph.update_state(config, turn)
        graph.invoke(None, config)

    with enable_tracing(tracing_mode, monkeypatch) as (langsmith, callbacks):
        RunnableLambda(run_entry_points).invoke(traced_canary, {"callbacks": callbacks})
    assert langsmith.has_received(traced_canary)
    assert local.has_received(secret)
    assert not langsmith.has_received(secret)
