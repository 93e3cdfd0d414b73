"""Interrupts, resumed runs and edited checkpoints."""

import operator
from dataclasses import asdict, replace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, RetryPolicy, interrupt

from ivy_router import BadRequestError, Reply
from ivy_router.graph import builder
from ivy_router.graph.runnables import RouterNode
from ivy_router.nodes.gate import gate
from ivy_router.nodes.resume import restore_draft
from ivy_router.state.plan import Plan, PlanStep
from ivy_router.state.turn import ACCUMULATED_KEYS
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_canary,
    make_private_message,
    make_tool_call,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

THREAD = {"configurable": {"thread_id": "1"}}
ATTEMPT_PATH = ["classify", "decide", "assemble", "gate", "call"]
CLOUD_PLAN = Plan((PlanStep(CLOUD_MODEL, "cloud", "cloud"),), "wish", "edited")


def get_path(state):
    return [node_name for node_name, _ in state["trail"]]


def spy_on_gate(router, monkeypatch):
    """Return a list that receives the channel of each call to the gate."""
    channels = []
    privacy_gate = router.runtime.services.gate
    clear = privacy_gate.clear

    async def record_and_clear(payload, channel, *arguments, **options):
        channels.append(channel)
        return await clear(payload, channel, *arguments, **options)

    monkeypatch.setattr(privacy_gate, "clear", record_and_clear)
    return channels


def compile_with_gate(router, monkeypatch, gate_function, **defaults):
    """Compile the router's graph with `gate_function` as its `gate` node."""
    node = RouterNode(gate_function, restore=restore_draft)
    node.name = "gate"
    monkeypatch.setattr(builder, "NODES", [node if other.name == "gate" else other for other in builder.NODES])
    graph_builder = builder.create_graph_builder()
    graph_builder.set_node_defaults(**defaults)
    return graph_builder.compile(InMemorySaver()).bind_host(router.graph.builder.get_host)


@pytest.mark.parametrize("node_name", ATTEMPT_PATH)
async def test_resumed_run_passes_gate_and_calls_once(python_router, graph, cloud, monkeypatch, node_name):
    key = make_api_key()
    cloud.reply = lambda body: body["messages"][-1]["content"]
    text = f"Why is {key} refused?"

    await graph.ainvoke({"messages": [("user", text)], "model": "cloud"}, THREAD, interrupt_before=[node_name])
    assert (await graph.aget_state(THREAD)).next == (node_name,)
    assert not cloud.chat_requests
    assert not python_router.runtime.recorder.recent

    cleared_channels = spy_on_gate(python_router, monkeypatch)
    state = await graph.ainvoke(None, THREAD)

    assert cleared_channels == [CLOUD_MODEL]
    assert len(cloud.chat_requests) == 1
    assert not cloud.has_received(key)
    assert state["messages"][-1].text == text
    assert get_path(state) == ATTEMPT_PATH
    (event,) = python_router.runtime.recorder.recent
    assert [node for node, _ in event.trail] == ATTEMPT_PATH


@pytest.mark.parametrize("node_name", ["fallback", "refuse"])
def test_resumed_run_keeps_failures_and_receipts(python_router, graph, local, cloud, node_name):
    local.fail_with_status(400)
    cloud.fail_with_status(400)
    graph.invoke({"request": python_router.request(HARD_PROMPT, model="cloud")}, THREAD, interrupt_before=[node_name])

    state = graph.invoke(None, THREAD)

    assert state["outcome"].code == "no_model_answered"
    assert [failure.model for failure in state["failures"]] == [CLOUD_MODEL, LOCAL_MODEL]
    assert [receipt.channel for receipt in state["sent"]] == [CLOUD_MODEL, LOCAL_MODEL]
    assert (len(cloud.chat_requests), len(local.chat_requests)) == (1, 1)


@pytest.mark.parametrize(
    ("tool_name", "arguments", "outcome", "send_count"),
    [
        ("ivy_web_search", {"query": "rust async runtime"}, "ok", 1),
        ("delegate_work", {"task": "Write a binary search in Python."}, "ok", 1),
        ("analyze_image", {"path": "/missing/cat.png"}, "outside_folders", 0),
    ],
)
def test_resumed_run_calls_tool_once(graph, local, cloud, search_engine, tool_name, arguments, outcome, send_count):
    local.script = [make_tool_call(tool_name, **arguments), "Done."]
    graph.invoke({"messages": [("user", EASY_PROMPTS[0])]}, THREAD, interrupt_before=[tool_name])
    assert graph.get_state(THREAD).next == (tool_name,)

    state = graph.invoke(None, THREAD)

    assert [(run.tool, run.outcome) for run in state["tool_runs"]] == [(tool_name, outcome)]
    assert len(search_engine.received) + len(cloud.chat_requests) == send_count
    assert len(local.chat_requests) == 2
    assert state["messages"][-1].text.startswith("Done.")


@pytest.mark.parametrize("allowed_types", [True, None])
def test_stepping_through_every_node_matches_one_run(python_router, local, search_engine, allowed_types):
    """With `allowed_types=None`, the serializer returns each dataclass as a dict."""
    saver = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=allowed_types))
    graph = python_router.graph.copy({"checkpointer": saver})
    local.script = [make_tool_call("ivy_web_search", query="rust async runtime"), "Done."]

    state = graph.invoke({"messages": [("user", EASY_PROMPTS[0])]}, THREAD, interrupt_before="*")
    while graph.get_state(THREAD).next:
        state = graph.invoke(None, THREAD, interrupt_before="*")

    assert get_path(state) == [*ATTEMPT_PATH, "ivy_web_search", *ATTEMPT_PATH]
    assert (len(local.chat_requests), len(search_engine.received)) == (2, 1)
    assert len(python_router.runtime.recorder.recent[-1].sent) == 3


async def test_interrupt_inside_node_resumes_with_command(python_router, cloud, monkeypatch):
    answers = []

    async def approve_and_clear(state, context):
        update = await gate(state, context)
        answers.append(interrupt(update["cleared"].payload))
        return update

    graph = compile_with_gate(python_router, monkeypatch, approve_and_clear)
    paused = await graph.ainvoke({"messages": [("user", HARD_PROMPT)], "model": "cloud"}, THREAD)
    assert not cloud.chat_requests

    state = await graph.ainvoke(Command(resume="approved"), THREAD)

    assert answers == ["approved"]
    assert cloud.chat_requests == [paused["__interrupt__"][0].value]
    assert get_path(state) == ATTEMPT_PATH
    assert [event.outcome for event in python_router.runtime.recorder.recent] == ["answered"]


def test_retry_policy_retries_node(python_router, monkeypatch):
    errors = [ConnectionError()]

    async def fail_once(state, context):
        if errors:
            raise errors.pop()
        return await gate(state, context)

    policy = RetryPolicy(initial_interval=0.01, jitter=False)
    graph = compile_with_gate(python_router, monkeypatch, fail_once, retry_policy=policy)

    assert isinstance(graph.invoke({"messages": [("user", "Hi")]}, THREAD)["outcome"], Reply)
    assert not errors


def test_accumulated_keys_match_graph_reducers(graph):
    keys = [key for key, channel in graph.channels.items() if getattr(channel, "operator", None) is operator.add]
    assert keys == list(ACCUMULATED_KEYS)


@pytest.mark.parametrize("node_name", ["decide", "assemble", "gate", "call"])
@pytest.mark.parametrize("key", ["request", "messages"])
def test_private_text_edited_into_checkpoint_stays_local(python_router, graph, local, cloud, node_name, key):
    canary = make_canary()

    def make_input(text):
        if key == "request":
            return {"request": python_router.request(text, model="cloud")}
        return {"messages": [make_user_message(text) | {"id": "first"}], "model": "cloud"}

    graph.invoke(make_input(HARD_PROMPT), THREAD, interrupt_before=[node_name])
    graph.update_state(THREAD, make_input(make_private_message(canary)))

    assert graph.invoke(None, THREAD)["outcome"].answerer.model == LOCAL_MODEL
    assert local.has_received(canary)
    assert not cloud.received


@pytest.mark.parametrize("jumps_to_call", [False, True])
def test_edited_plan_cannot_send_private_turn(python_router, graph, cloud, jumps_to_call):
    request = python_router.request(make_private_message(make_canary()), model="cloud")
    graph.invoke({"request": request}, THREAD, interrupt_after=["decide"])
    update = {"plan": asdict(CLOUD_PLAN), "cleared": True, "derived": {"cleared": True}}
    graph.update_state(THREAD, update, as_node="gate" if jumps_to_call else "decide")

    state = graph.invoke(None, THREAD)

    assert [(failure.model, failure.stage) for failure in state["failures"]] == [(CLOUD_MODEL, "gate")]
    assert not cloud.received


def test_cloud_model_planned_as_local_is_rejected(python_router, graph, cloud):
    history = [make_user_message(make_private_message(make_canary())), make_assistant_message("I see.")]
    request = python_router.request([*history, make_user_message(HARD_PROMPT)], model="cloud")
    graph.invoke({"request": request}, THREAD, interrupt_before=["gate"])
    graph.update_state(THREAD, {"plan": replace(CLOUD_PLAN, steps=(PlanStep(CLOUD_MODEL, "local", "cloud"),))})

    with pytest.raises(BadRequestError, match="`plan` does not match"):
        graph.invoke(None, THREAD)
    assert not cloud.received


def test_malformed_state_value_is_rejected(graph):
    with pytest.raises(BadRequestError, match="`request` has an invalid value"):
        graph.invoke({"request": {"text": "Hi"}}, THREAD)


def test_label_recorded_during_interrupt_applies_on_resume(python_router, graph, cloud):
    request = python_router.request(HARD_PROMPT, model="cloud", session="shared")
    graph.invoke({"request": request}, THREAD, interrupt_before=["call"])
    python_router.ask(make_private_message(make_canary()), session="shared")

    assert graph.invoke(None, THREAD)["outcome"].answerer.model == LOCAL_MODEL
    assert not cloud.received


@pytest.mark.parametrize("python_router", [{"budgets": {"cloud_calls_per_turn": 1}}], indirect=True)
@pytest.mark.parametrize("interrupt_before", [[], ["delegate_work"]])
def test_turn_budget_holds_through_graph(graph, local, cloud, interrupt_before):
    local.script = [make_tool_call("delegate_work", task=f"Write a {name} sort.") for name in ("merge", "heap")]

    state = graph.invoke({"messages": [("user", EASY_PROMPTS[0])]}, THREAD, interrupt_before=interrupt_before)
    while graph.get_state(THREAD).next:
        state = graph.invoke(None, THREAD, interrupt_before=interrupt_before)

    assert [run.outcome for run in state["tool_runs"]] == ["ok", "budget_spent.turn"]
    assert len(cloud.chat_requests) == 1
