"""Adapts node functions and edge functions to LangGraph, for both synchronous and asynchronous runs."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.runtime import Runtime, get_runtime

from ivy_router.egress.billing import track_egress
from ivy_router.graph.channels import build_channel_update, has_derived_values, read_channels
from ivy_router.graph.messages import build_reply_message, build_stream_sink, convert_messages_input
from ivy_router.graph.runs import GraphRun
from ivy_router.graph.tracing import limit_config_lifetime
from ivy_router.nodes.context import NodeFunction
from ivy_router.state.errors import RefusedError
from ivy_router.state.turn import TurnState, apply_update

type Channels = Mapping[str, Any]


class RouterNode(Runnable[Any, Channels]):
    """Runs `function` on the services' event loop, and adds its duration and its send receipts to its update.

    `restore` recomputes the derived keys that `function` reads, if it is the first node of a resumed run.
    """

    def __init__(self, function: NodeFunction, restore: NodeFunction | None) -> None:
        self.name: str = function.__name__
        self._function = function
        self._restore = restore

    def invoke(self, input: Channels, config: RunnableConfig | None = None, **kwargs: Any) -> Channels:
        run = _get_current_run()
        return run.execute(self._run_node(input, run))

    async def ainvoke(self, input: Channels, config: RunnableConfig | None = None, **kwargs: Any) -> Channels:
        run = _get_current_run()
        return await run.aexecute(self._run_node(input, run))

    async def _run_node(self, channels: Channels, run: GraphRun) -> Channels:
        start_time = time.perf_counter()
        context = run.context
        state = read_channels(channels)
        update: TurnState = {}
        with limit_config_lifetime(), track_egress(context.services.get_config_error_code) as receipts:
            try:
                if not has_derived_values(channels):
                    update = await self._prepare_state(state, run)
                node_state = apply_update(state, update) if update else state
                if run.stream_id:
                    sink = build_stream_sink(node_state.get("reply_id", run.stream_id), context.sink)
                    context = replace(context, sink=sink)
                update = apply_update(update, await self._function(node_state, context))
            finally:
                update["trail"] = [(self.name, time.perf_counter() - start_time)]
                if receipts:
                    update["sent"] = receipts
                state = run.context.last_state = apply_update(state, update)
        if (outcome := update.get("outcome")) and "reply_id" in state:
            if isinstance(outcome, RefusedError):
                raise outcome  # as a chat model does, so that a refusal never enters the history
            update["messages"] = [build_reply_message(outcome, state["reply_id"])]
        return build_channel_update(update, state)

    async def _prepare_state(self, state: TurnState, run: GraphRun) -> TurnState:
        """Return the update that the first node of a run, new or resumed, needs before it can execute."""
        update: TurnState = {}
        # An edit to `messages` during an interrupt applies, unless tool results have been added to the request.
        if "request" not in state or ("reply_id" in state and "loop" not in state):
            update = convert_messages_input(state)
        if self._restore:
            update = apply_update(update, await self._restore(apply_update(state, update), run.context))
        return update


class RouterEdge(Runnable[Channels, str]):
    """A conditional edge. LangGraph would run a plain synchronous function in a thread."""

    def __init__(self, select_branch: Callable[[TurnState], str]) -> None:
        self.name = select_branch.__name__
        self._select_branch = select_branch

    def invoke(self, input: Channels, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        return self._select_branch(read_channels(input))

    async def ainvoke(self, input: Channels, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        return self.invoke(input)


def _get_current_run() -> GraphRun:
    runtime: Runtime[Any] = get_runtime()
    run: GraphRun = runtime.context
    return run
