"""Runs a turn on the graph."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, StreamMode

from ivy_router.graph.compiled import RouterGraph
from ivy_router.graph.runs import GraphRun
from ivy_router.nodes.context import RunContext
from ivy_router.state.turn import TurnState


async def run_turn(
    graph: RouterGraph,
    turn_input: TurnState | Command[Any] | None,
    context: RunContext,
    config: RunnableConfig | None = None,
    *,
    stream_modes: Sequence[StreamMode] = (),
    on_event: Callable[[StreamMode, Any], Awaitable[None]] | None = None,
    **options: Any,
) -> TurnState:
    """Run `graph` until it ends or is interrupted, and return the last state, with its derived keys.

    It must be awaited on the event loop of `context.services`. Output goes to `context.sink` alone. None or a `Command`
    as `turn_input` resumes the thread in `config`. The run waits while `on_event` handles each event of `stream_modes`.
    `options` are those of LangGraph's `astream`, such as `interrupt_before`.
    """
    run = GraphRun(context, streams_output=False)
    events = graph.astream(turn_input, config, context=run, stream_mode=list(stream_modes), **options)
    async with aclosing(events):
        async for mode, event in events:
            if on_event:
                await on_event(mode, event)
    return context.last_state
