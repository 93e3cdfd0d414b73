"""`ChatIvyRouter` and `router_tools` inside LangChain and LangGraph."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

from ivy_router import Router
from ivy_router.langchain_adapter.chat_model import ChatIvyRouter
from ivy_router.langchain_adapter.tools import router_tools
from tests.support.factories import HARD_PROMPT, make_api_key, make_canary, make_private_message, make_tool_call
from tests.support.router import CLOUD_MODEL
from tests.support.tracer import enable_tracing


class Verdict(BaseModel):
    fine: bool


@tool
def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}."


@pytest.fixture
def model(router):
    return ChatIvyRouter(router=router)


@pytest.fixture
def router_with_tools(config):
    with Router(config | {"tools": {"delegate_work": {"workers": [CLOUD_MODEL]}}}) as router:
        yield router


def build_agent(model, tools):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.bind_tools(tools).invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(InMemorySaver())


def make_thread_config(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def test_agent_with_tool_call_streams_tokens(model, local):
    answer = "It is sunny there today. " * 20  # Longer than the router's first streamed chunk.
    local.script = [make_tool_call("weather", city="Lyon"), answer]
    events = build_agent(model.model_copy(update={"model": "local"}), [weather]).stream(
        {"messages": [("user", "Weather in Lyon?")]}, make_thread_config("t"), stream_mode="messages"
    )
    texts = [message.text for message, metadata in events if metadata["langgraph_node"] == "model" and message.text]
    assert len(texts) > 1
    assert "".join(texts) == answer
    assert local.chat_requests[1]["messages"][-1]["content"] == "Sunny in Lyon."


@pytest.mark.parametrize("streamed", [False, True])
def test_thread_id_identifies_conversation(model, cloud, streamed):
    def ask_cloud(text):
        if streamed:
            return list(model.stream(text, model="cloud"))[-1]
        return model.invoke(text, model="cloud")

    def get_metadata(text, thread_id):
        return RunnableLambda(ask_cloud).invoke(text, make_thread_config(thread_id)).response_metadata

    assert get_metadata(make_private_message(make_canary()), "a")["location"] == "local"
    assert get_metadata(HARD_PROMPT, "a")["location"] == "local"
    assert not cloud.received
    metadata = get_metadata("Who wrote Hamlet?", "b")
    assert metadata["model"] == CLOUD_MODEL
    assert metadata["route"] == "cloud"
    assert metadata["reason"]


def test_reasoning_blocks_are_not_treated_as_media(model, cloud):
    earlier_reply = AIMessage([{"type": "reasoning", "reasoning": "Easy."}, {"type": "text", "text": "Shakespeare."}])
    model.invoke([HumanMessage("Who wrote Hamlet?"), earlier_reply, HumanMessage(HARD_PROMPT)], model="cloud")
    assert cloud.chat_requests[0]["messages"][1]["content"] == "Shakespeare."


def test_image_is_not_sent_to_cloud(model, local, cloud):
    image_block = {"type": "image", "base64": "aGVsbG8=", "mime_type": "image/png"}
    model.invoke([HumanMessage([{"type": "text", "text": "What is this?"}, image_block])], model="cloud")
    assert local.has_received("data:image/png;base64,aGVsbG8=")
    assert not cloud.received


def test_structured_output_is_parsed_for_each_method(model, local):
    local.script = ['{"fine": true}', make_tool_call("Verdict", fine=False), "not JSON"]
    assert model.with_structured_output(Verdict).invoke("Well?") == Verdict(fine=True)
    assert local.chat_requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["fine"]
    assert model.with_structured_output(Verdict, method="function_calling").invoke("Well?") == Verdict(fine=False)
    result = model.with_structured_output(Verdict, include_raw=True).invoke("Well?")
    assert result["parsed"] is None
    assert result["parsing_error"]
    assert result["raw"].text == "not JSON"


def test_unknown_keyword_argument_warns(router):
    with pytest.warns(UserWarning, match="modle"):
        ChatIvyRouter(router=router, modle="local")


async def test_tool_calls_are_checked_by_gate(router_with_tools, cloud):
    (delegate_tool,) = router_tools(router_with_tools)
    key = make_api_key()
    canary = make_canary()

    def make_call(**arguments):
        return {"type": "tool_call", "id": "1", "name": "delegate_work", "args": arguments}

    tool_message = delegate_tool.invoke(make_call(task="Write a binary search in Python."))
    assert tool_message.status == "success"
    assert "cloud says so." in tool_message.content
    assert tool_message.artifact["ok"]
    assert (await delegate_tool.ainvoke(make_call(task=make_private_message(canary)))).status == "error"
    assert "task" in delegate_tool.invoke(make_call(job="x")).content
    delegate_tool.invoke(make_call(task=f"Why is {key} refused?"))
    assert not cloud.has_received(canary)
    assert not cloud.has_received(key)


def test_tool_call_in_private_thread_is_not_sent_to_cloud(router_with_tools, cloud):
    (delegate_tool,) = router_tools(router_with_tools)
    ChatIvyRouter(router=router_with_tools).invoke(make_private_message(make_canary()), make_thread_config("a"))
    delegate_tool.invoke({"task": "Write a binary search in Python."}, make_thread_config("a"))
    assert not cloud.chat_requests
    delegate_tool.invoke({"task": "Write a binary search in Python."}, make_thread_config("b"))
    assert cloud.chat_requests


def test_task_from_private_turn_stays_local_without_thread_id(router_with_tools, local, cloud):
    canary = make_canary()
    tools = router_tools(router_with_tools)
    local.script = [make_tool_call("delegate_work", task=f"List the bus routes of {canary}.")]
    reply = ChatIvyRouter(router=router_with_tools).bind_tools(tools).invoke(make_private_message(canary))
    tools[0].invoke(reply.tool_calls[0])
    assert not cloud.received


@pytest.mark.parametrize("tracing_mode", ["environment", "context", "callback"])
def test_tracer_receives_only_caller_runs(router_with_tools, local, monkeypatch, tracing_mode):
    model = ChatIvyRouter(router=router_with_tools, model="local")
    untraced_canary = make_canary()
    traced_canary = make_canary()
    local.reply = '{"fine": true}'
    structured_model = model.with_structured_output(Verdict, include_raw=True)
    (delegate_tool,) = router_tools(router_with_tools)

    async def run_async_entry_points():
        for runnable in (model, structured_model):
            await runnable.ainvoke(untraced_canary)
            assert [chunk async for chunk in runnable.astream(untraced_canary)]
        await (await model.astream_events(untraced_canary, version="v3"))
        await delegate_tool.ainvoke({"task": untraced_canary})

    def run_entry_points(_):
        router_with_tools.ask(untraced_canary, model="local")
        for runnable in (model, structured_model, model.bind_tools([weather])):
            runnable.invoke(untraced_canary)
            list(runnable.stream(untraced_canary))
            runnable.batch([untraced_canary])
        assert model.stream_events(untraced_canary, version="v3").output
        delegate_tool.invoke({"task": untraced_canary})
        asyncio.run(run_async_entry_points())

    with enable_tracing(tracing_mode, monkeypatch) as (langsmith, callbacks):
        RunnableLambda(run_entry_points).invoke(traced_canary, {"callbacks": callbacks})
        if tracing_mode != "callback":
            run_entry_points(None)
    assert langsmith.has_received(traced_canary)
    assert local.has_received(untraced_canary)
    assert not langsmith.has_received(untraced_canary)
