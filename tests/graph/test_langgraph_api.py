"""`router.graph` as a LangGraph user runs it."""

import asyncio
import dataclasses
import re

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from ivy_router import BadRequestError, RefusedError, RouterError
from ivy_router.api import served_graph
from ivy_router.graph.builder import get_router_graph
from ivy_router.state.clearance import Cleared
from ivy_router.state.labels import Finding
from ivy_router.state.masks import MaskTable
from tests.support.factories import EASY_PROMPTS, HARD_PROMPT, make_api_key, make_tool_call
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until

THREAD = {"configurable": {"thread_id": "1"}}
ATTEMPT_PATH = ["classify", "decide", "assemble", "gate", "call"]


def iter_serializable_values(value):
    """Yield `value` and all that a JSON or msgpack serializer would reach from it."""
    yield value
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        value = [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from iter_serializable_values(item)


def test_every_entry_point_shares_one_compiled_graph(python_router):
    for graph in (python_router.graph, python_router.runtime.graph, served_graph.graph):
        assert graph.nodes["gate"] is get_router_graph().nodes["gate"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("key", ["messages", "request"])
def test_streams_node_updates_and_restored_tokens_once(python_router, cloud, is_async, key):
    text = f"Why is {make_api_key()} refused?"
    cloud.reply = lambda body: body["messages"][-1]["content"]
    cloud.chunk_delay_seconds = 0.02
    turn = {"messages": [("user", text)], "model": "cloud"}
    if key == "request":
        turn = {"request": python_router.request(text, model="cloud")}
    modes = ["updates", "messages", "custom"]

    async def collect_events():
        return [event async for event in python_router.graph.astream(turn, stream_mode=modes)]

    events = asyncio.run(collect_events()) if is_async else list(python_router.graph.stream(turn, stream_mode=modes))

    updates, messages, custom_events = ([event for mode, event in events if mode == name] for name in modes)
    assert [node_name for update in updates for node_name in update] == ATTEMPT_PATH
    assert "".join(chunk.text for chunk, _ in messages) == text
    assert {metadata["langgraph_node"] for _, metadata in messages} == {"call"}
    assert "".join(event["text"] for event in custom_events) == text
    assert cloud.has_received("IVY_SECRET")


async def test_masks_and_clearance_reach_no_stream_or_checkpoint(graph, cloud):
    turn = {"messages": [("user", f"Why is {make_api_key()} refused?")], "model": "cloud"}
    modes = ["values", "updates", "debug", "tasks", "checkpoints"]

    events = [event async for event in graph.astream(turn, THREAD, stream_mode=modes, interrupt_before=["call"])]
    events += [event async for event in graph.astream_events(None, THREAD)]
    events += list(graph.checkpointer.list(THREAD))

    assert cloud.has_received("IVY_SECRET")
    values = list(iter_serializable_values(events))
    assert not [value for value in values if isinstance(value, Cleared | MaskTable | Finding)]
    assert not [value for value in values if isinstance(value, str) and "IVY_SECRET" in value]


def test_new_input_starts_clean_turn(graph, local, search_engine):
    local.script = [make_tool_call("ivy_web_search", query="rust async runtime")]
    graph.invoke({"messages": [("user", EASY_PROMPTS[0])]}, THREAD, interrupt_before=["ivy_web_search"])

    for text in EASY_PROMPTS[1:3]:
        state = graph.invoke({"messages": [("user", text)]}, THREAD)
        assert [node_name for node_name, _ in state["trail"]] == ATTEMPT_PATH
        assert len(state["sent"]) == 1
        assert local.chat_requests[-1]["messages"][-1]["content"] == text

    assert [message.type for message in state["messages"]] == ["human", "human", "ai", "human", "ai"]
    assert not search_engine.received


def test_refusal_raises_for_messages_input(python_router, graph, local):
    local.fail_with_status(400)
    with pytest.raises(RefusedError):
        graph.invoke({"messages": [("user", "Hi")], "model": "local"}, THREAD)
    assert len(graph.get_state(THREAD).values["messages"]) == 1
    assert [event.outcome for event in python_router.runtime.recorder.recent] == ["refused"]


@pytest.mark.parametrize("turn", [{"messages": []}, {"messages": [("user", "Hi")], "model": "unknown"}])
def test_invalid_input_raises(python_router, turn):
    with pytest.raises(BadRequestError):
        python_router.graph.invoke(turn)


@pytest.mark.parametrize("how", ["cancelled", "closed stream"])
def test_abandoned_run_stops_model_and_records_receipt(python_router, cloud, how):
    cloud.reply = "word " * 2000
    cloud.chunk_delay_seconds = 0.02
    turn = {"messages": [("user", HARD_PROMPT)], "model": "cloud"}

    async def cancel_run():
        task = asyncio.create_task(python_router.graph.ainvoke(turn))
        await asyncio.to_thread(wait_until, lambda: cloud.chat_requests)
        task.cancel()
        await asyncio.wait([task])

    if how == "cancelled":
        asyncio.run(cancel_run())
    else:
        chunks = python_router.graph.stream(turn, stream_mode="messages")
        next(chunks)
        chunks.close()

    assert cloud.client_disconnected.wait(10)
    (event,) = python_router.runtime.recorder.recent
    assert event.outcome == "hung_up"
    assert [receipt.channel for receipt in event.sent] == [CLOUD_MODEL]


async def test_runs_as_subgraph(python_router):
    parent = StateGraph(MessagesState).add_node("router", python_router.graph).add_edge(START, "router")

    state = await parent.compile(InMemorySaver()).ainvoke({"messages": [("user", EASY_PROMPTS[0])]}, THREAD)

    assert isinstance(state["messages"][-1], AIMessage)
    assert state["messages"][-1].response_metadata["model"] == LOCAL_MODEL


def test_dry_context_stops_before_call(python_router, cloud):
    context = dataclasses.replace(python_router.context(), dry=True)
    python_router.graph.invoke({"messages": [("user", HARD_PROMPT)], "model": "cloud"}, context=context)
    assert [node_name for node_name, _ in context.trail] == ATTEMPT_PATH[:-1]
    assert not cloud.chat_requests


def test_blocking_run_on_router_loop_raises(python_router):
    async def invoke_synchronously():
        python_router.graph.invoke({"messages": [("user", "Hi")]})

    with pytest.raises(RouterError, match="deadlock"):
        python_router.run(invoke_synchronously())


def test_mermaid_uses_no_keyword_as_node_id():
    drawable_graph = get_router_graph().get_graph()
    source = drawable_graph.draw_mermaid()
    assert "call" in drawable_graph.nodes
    assert re.findall(r"\S*\bcall\b\S*", source) == ["call_node(call)"]
