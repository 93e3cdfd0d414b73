"""The graph's nodes and edges."""

from collections.abc import Hashable
from functools import cache
from typing import Literal, get_args

from langgraph.graph import END, START

from ivy_router.graph.channels import GraphState
from ivy_router.graph.compiled import RouterGraph, RouterGraphBuilder
from ivy_router.graph.runnables import RouterEdge, RouterNode
from ivy_router.nodes.assemble import assemble
from ivy_router.nodes.call import call
from ivy_router.nodes.classify import classify
from ivy_router.nodes.decide import decide
from ivy_router.nodes.fallback import fallback
from ivy_router.nodes.gate import gate
from ivy_router.nodes.refuse import refuse
from ivy_router.nodes.resume import restore_clearance, restore_draft, restore_labels, restore_model_context
from ivy_router.nodes.tools import analyze_image, delegate_work, ivy_web_search
from ivy_router.state.messages import get_call_name
from ivy_router.state.turn import TurnState, has_current_step, is_turn_finished

ToolNodeName = Literal["delegate_work", "analyze_image", "ivy_web_search"]

TOOL_NODE_NAMES: tuple[ToolNodeName, ...] = get_args(ToolNodeName)
NODES = (
    RouterNode(classify, restore=None),
    RouterNode(decide, restore=restore_labels),
    RouterNode(assemble, restore=restore_labels),
    RouterNode(gate, restore=restore_draft),
    RouterNode(call, restore=restore_clearance),
    RouterNode(fallback, restore=restore_labels),
    RouterNode(refuse, restore=restore_labels),
    RouterNode(delegate_work, restore=restore_model_context),
    RouterNode(analyze_image, restore=restore_model_context),
    RouterNode(ivy_web_search, restore=restore_model_context),
)


@cache
def get_router_graph() -> RouterGraph:
    """Return the graph that every entry point runs. It is compiled once in a process, and holds no services."""
    return create_graph_builder().compile()


def create_graph_builder() -> RouterGraphBuilder:
    """Create a builder with the router's nodes and edges."""
    builder = RouterGraphBuilder(GraphState)
    for node in NODES:
        builder.add_node(node.name, node)
    tool_branches = _build_tool_branches(TOOL_NODE_NAMES)
    builder.add_conditional_edges(START, RouterEdge(route_from_start), {"request": "classify", **tool_branches})
    builder.add_edge("classify", "decide")
    builder.add_edge("decide", "assemble")
    builder.add_edge("assemble", "gate")
    builder.add_conditional_edges("gate", RouterEdge(route_after_gate), {"cleared": "call", "denied": "fallback"})
    builder.add_conditional_edges(
        "call", RouterEdge(route_after_call), {"answered": END, "failed": "fallback", **tool_branches}
    )
    builder.add_conditional_edges(
        "fallback", RouterEdge(route_after_fallback), {"retry or next model": "assemble", "exhausted": "refuse"}
    )
    for index, tool_name in enumerate(TOOL_NODE_NAMES):
        later_tools = _build_tool_branches(TOOL_NODE_NAMES[index + 1 :])  # one reply may call several tools
        builder.add_conditional_edges(
            tool_name, RouterEdge(route_after_tool), {"result": "classify", "to the client": END, **later_tools}
        )
    builder.add_edge("refuse", END)
    return builder


def route_from_start(state: TurnState) -> Literal["request"] | ToolNodeName:
    """Start a direct tool call at its tool, and any other input at `classify`."""
    return _get_pending_tool(state) or "request"


def route_after_gate(state: TurnState) -> Literal["cleared", "denied"]:
    """Select by checkpointed keys, since `update_state` also evaluates this edge. `call` checks `cleared` itself."""
    return "cleared" if has_current_step(state) and not state.get("attempt_failed") else "denied"


def route_after_call(state: TurnState) -> Literal["answered", "failed"] | ToolNodeName:
    """End the turn, run a tool that the model called, or fall back."""
    if state.get("outcome"):
        return "answered"
    return _get_pending_tool(state) or "failed"


def route_after_tool(state: TurnState) -> Literal["result", "to the client"] | ToolNodeName:
    """Return to the model, unless the call was direct or the same reply also called the client's tools."""
    if tool_name := _get_pending_tool(state):
        return tool_name
    return "to the client" if is_turn_finished(state) else "result"


def route_after_fallback(state: TurnState) -> Literal["retry or next model", "exhausted"]:
    """Make the next attempt, if the plan has one."""
    return "retry or next model" if has_current_step(state) else "exhausted"


def _get_pending_tool(state: TurnState) -> ToolNodeName | None:
    """Return the next tool to run. Tools run one at a time, in the order of `TOOL_NODE_NAMES`."""
    if "loop" not in state:
        return None
    pending_names = {get_call_name(tool_call) for tool_call in state["loop"].pending}
    return next((name for name in TOOL_NODE_NAMES if name in pending_names), None)


def _build_tool_branches(tool_names: tuple[ToolNodeName, ...]) -> dict[Hashable, str]:
    return {name: name for name in tool_names}
