"""Stepping, forking, and the validation of a replay's arguments."""

import json
from pathlib import Path

import pytest

from ivy_router import Answers, BadRequestError, Calls, ConfigError, Fails, Replay, Router, RouterError
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_private_message,
    make_system_message,
    make_tool,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

ANSWERED_PATH = ["classify", "decide", "assemble", "gate", "call"]
FAILOVER_PATH = [*ANSWERED_PATH, "fallback", "assemble", "gate", "call"]


def test_step_runs_one_node_and_reports_changes(replay):
    run = replay.start(HARD_PROMPT, model="cloud")
    assert run.path == []
    assert run.outcome is None
    assert list(run.step().changes) == ["labelling", "signals", "situation"]
    assert run.step().changes["plan"].steps[0].model == CLOUD_MODEL
    assert run.path == ANSWERED_PATH[:2]
    assert [step.node for step in run] == ANSWERED_PATH
    assert list(run["gate"].changes) == ["cleared"]
    assert list(run[-1].changes) == ["outcome"]
    with pytest.raises(RouterError, match="has ended"):
        run.step()


def test_simulated_payload_equals_real_payload(replay, cloud):
    messages = [make_system_message("Be brief."), make_user_message("Write to lena@fernhill.org about Hamlet.")]
    gate = replay.run(messages, model="cloud")["gate"]
    replay.router.ask(messages, model="cloud")
    assert [gate.payload] == cloud.chat_requests
    assert [finding.value for finding in gate.masked.values()] == ["lena@fernhill.org"]


@pytest.mark.parametrize("status", [400, 401, 429, 503])
def test_scripted_failure_follows_same_path_as_real_failure(config, cloud, status):
    cloud.fail_with_status(status)
    with Replay(config | {"routing": {"retries": 1}}) as replay:
        simulated_run = replay.run(HARD_PROMPT, model="cloud", outcomes={CLOUD_MODEL: Fails(status)})
        live_run = replay.run(HARD_PROMPT, model="cloud", live=True)
    assert repr(simulated_run) == repr(live_run)
    assert "fallback" in live_run.path


def test_fork_shares_earlier_steps_without_modifying_parent(replay):
    run = replay.run(HARD_PROMPT, model="cloud", outcomes={CLOUD_MODEL: Fails(503)})
    fork = run.fork(4, outcomes={CLOUD_MODEL: Answers("Yes.")})
    assert (fork.path, fork.outcome.text, fork.outcome.answerer.model) == (ANSWERED_PATH, "Yes.", CLOUD_MODEL)
    assert fork.steps[:3] == run.steps[:3]
    assert fork[3] is not run[3]
    assert (run.path, run.outcome.answerer.model) == (FAILOVER_PATH, LOCAL_MODEL)
    assert run.fork("call", outcomes={LOCAL_MODEL: Fails("stalled")}).outcome.code == "no_model_answered"


def test_fork_without_overrides_reproduces_run_from_every_step(config):
    outcomes = {
        CLOUD_MODEL: [Fails(503), Calls("ivy_web_search", {"query": "tides"}), Fails(401)],
        LOCAL_MODEL: Answers("Low."),
    }
    with Replay(config | {"routing": {"retries": 1}, "tools": {"ivy_web_search": {}}}) as replay:
        run = replay.run(EASY_PROMPTS[0], model="cloud", outcomes=outcomes, session="s")
        assert "ivy_web_search" in run.path
        assert run.outcome.text == "Low."
        assert {repr(run.fork(step.number)) for step in run} == {repr(run)}


def test_paused_run_and_its_fork_finish_independently(replay):
    run = replay.start(HARD_PROMPT, model="cloud")
    while run.step().node != "gate":
        pass
    fork = run.fork("gate", outcomes={CLOUD_MODEL: Fails(401)}, finish=False)
    assert fork.path == ANSWERED_PATH[:3]
    assert fork.step().node == "gate"
    assert (run.finish().path, fork.finish().path) == (ANSWERED_PATH, FAILOVER_PATH)


def test_signal_override_reroutes_fork_and_its_descendants(replay):
    run = replay.run(EASY_PROMPTS[3], signals={"difficulty": 0.0, "category": "knowledge"})
    hard_run = run.fork("call", signals={"difficulty": 1.0})
    assert (run.outcome.answerer.model, hard_run.outcome.answerer.model) == (LOCAL_MODEL, CLOUD_MODEL)
    assert {hard_run.fork(step_number).outcome.answerer.model for step_number in range(5)} == {CLOUD_MODEL}
    assert run.fork(1).outcome.answerer.model == LOCAL_MODEL


def test_config_override_applies_only_to_its_fork(replay):
    run = replay.run(f"Explain the heron. {HARD_PROMPT}", signals={"difficulty": 0.9, "category": "knowledge"})
    paused_run = run.fork(config={f"models.{CLOUD_MODEL}.context_window": 10**5}, finish=False)
    assert run.fork(3, config={"routing.threshold": 1.0}).outcome.answerer.model == LOCAL_MODEL
    assert run.fork(3, config={"privacy": {"keywords": ["heron"]}})[0].label.rule == "owner.keyword"
    assert run.fork(config={"budgets.cloud_calls_per_day": 0})[4].setbacks[0].code == "budget_spent.cloud_calls"
    assert paused_run.finish().outcome.answerer.model == CLOUD_MODEL
    assert run.fork().outcome.answerer.model == CLOUD_MODEL


def test_failure_after_partial_output_has_no_failover(replay):
    run = replay.run(HARD_PROMPT, model="cloud", outcomes={CLOUD_MODEL: Fails("cut_off", after="The rate")})
    assert run.path[-2:] == ["fallback", "refuse"]
    assert run.outcome.code == "answer_cut"


def test_client_tool_call_is_returned_as_outcome(replay):
    run = replay.run(
        EASY_PROMPTS[0], model="local", tools=[make_tool("read")], outcomes={LOCAL_MODEL: Calls("read", {"path": "a"})}
    )
    assert run.outcome.tool_calls[0]["function"] == {"name": "read", "arguments": '{"path":"a"}'}


@pytest.mark.parametrize("session", [None, "s"])
def test_simulated_conversation_payload_equals_real_payload(replay, cloud, session):
    history = [make_system_message("I was diagnosed with lupus.")]
    texts = [EASY_PROMPTS[0], make_private_message("Lyon"), *EASY_PROMPTS[1:]]
    outcomes = {LOCAL_MODEL: Answers("local says so."), CLOUD_MODEL: Answers("cloud says so.")}
    runs = [replay.run([*history, make_user_message(texts[0])], model="cloud", session=session, outcomes=outcomes)]
    for text in texts[1:]:
        runs.append(runs[-1].then(text, outcomes=outcomes))
    simulated_payload = runs[-1].fork()["gate"].payload
    for text, run in zip(texts, runs, strict=True):
        history.append(make_user_message(text))
        reply = replay.router.ask(history, model="cloud", session=session)
        history.append(reply.message)
        assert reply.answerer.model == run.outcome.answerer.model
    assert simulated_payload == cloud.chat_requests[-1]
    assert "cloud says so." in str(simulated_payload)


def test_step_reports_withheld_parts_and_labels(replay):
    benign_history = [
        message for text in EASY_PROMPTS[:4] for message in (make_user_message(text), make_assistant_message("Yes."))
    ]
    gate = replay.run(
        [
            make_user_message(make_private_message("Lyon")),
            make_assistant_message("I see."),
            *benign_history,
            make_user_message(HARD_PROMPT),
        ],
        model="cloud",
    )["gate"]
    labels = [label for _, label in gate.labels]
    assert len(labels) == 11
    assert not labels[0].public
    assert labels[-1].public
    assert gate.withheld[0].place == "messages[0]"
    assert "Lyon" not in str(gate.payload)


def test_step_state_is_readable_with_workspace(config, tmp_path):
    (tmp_path / "MEMORY.md").write_text("# Notes\nThe spare key is under the third flowerpot by the green door.\n")
    with Replay(config | {"workspace": str(tmp_path)}) as replay:
        run = replay.run("Where is the spare key?", model="local")
        assert "flowerpot" in str(run.fork("call")["gate"].state["draft"].payload)


def test_saved_request_is_read_from_dict_or_path(replay, tmp_path, cloud):
    body = {"model": "cloud", "messages": [make_user_message("Qui a écrit Hamlet ?")], "max_tokens": 9, "live": True}
    request_path = tmp_path / "saved.json"
    request_path.write_text(json.dumps(body, indent=1, ensure_ascii=False), encoding="utf-8-sig", newline="\r\n")
    assert replay.run(request_path)["gate"].payload == replay.run(body)["gate"].payload
    assert replay.run(request_path)["gate"].payload["messages"] == body["messages"]
    assert replay.run(request_path, model="local").outcome.answerer.model == LOCAL_MODEL
    assert not cloud.received


async def test_replay_works_inside_running_event_loop(replay):
    assert replay.run(HARD_PROMPT, model="cloud").fork("call").path == ANSWERED_PATH


def test_shared_router_stays_open(config):
    with Router(config) as router:
        with Replay(router) as replay:
            replay.start(HARD_PROMPT, config={"routing.retries": 2}).step()
        assert router.ask("Hello", model="local").text == "local says so."


def test_step_raises_after_replay_is_closed(replay):
    run = replay.start(HARD_PROMPT)
    run.step()
    replay.close()
    with pytest.raises(RouterError, match="closed"):
        run.step()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"signals": {"dificulty": 1}}, "did you mean `difficulty`"),
        ({"signals": {"difficulty": 7}}, "from 0 to 1"),
        ({"signals": {"category": "poetry"}}, "'knowledge'"),
        ({"signals": [1]}, "`signals` must be a dict"),
        ({"config": {"routing.treshold": 0.1}}, "did you mean `threshold`"),
        ({"config": {"models.brian.tools": False}}, f"did you mean `{LOCAL_MODEL}`"),
        ({"config": {f"models.{LOCAL_MODEL}": 1}}, "must name a field"),
        ({"config": {"routing.routes.private.models": [CLOUD_MODEL]}}, "private"),
        ({"config": {"store": "postgresql://127.0.0.1/ivy"}}, "cannot override `store`"),
        ({"outcomes": {"depe": Fails()}}, f"did you mean `{CLOUD_MODEL}`"),
        ({"outcomes": {CLOUD_MODEL: "text"}}, "Answers"),
        ({"outcomes": Fails()}, "keyed by name"),
        ({"model": "nobody"}, "No model has that name"),
        ({"live": "no"}, "True or False"),
        ({"live": True, "config": {"routing.retries": 1}}, "own config"),
    ],
)
def test_invalid_override_raises_descriptive_error(replay, options, expected_message):
    with pytest.raises((BadRequestError, ConfigError), match=expected_message):
        replay.run(HARD_PROMPT, **options)


def test_invalid_argument_raises_descriptive_error(replay, tmp_path):
    (tmp_path / "cut.json").write_text('{\n"messages": [')
    run = replay.run(HARD_PROMPT)
    for invalid_call, expected_message in [
        (lambda: replay.run(tmp_path / "cut.json"), "cut.json:2: not JSON"),
        (lambda: replay.run(Path(tmp_path, "none.json")), "Cannot read"),
        (lambda: replay.run("saved.json"), "pass Path"),
        (lambda: replay.run({"model": "auto"}), "messages"),
        (lambda: replay.start(HARD_PROMPT).then("And?"), "was answered"),
        (lambda: run.fork(9), "has 5 steps"),
        (lambda: run["gaet"], "did you mean `gate`"),
        (lambda: Fails("staled"), "did you mean `stalled`"),
        (lambda: Fails(200), "from 300 to 599"),
    ]:
        with pytest.raises(RouterError, match=expected_message):
            invalid_call()
