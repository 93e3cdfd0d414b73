"""Runs the graph one node at a time."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import StreamMode

from ivy_router.graph.compiled import RouterGraph
from ivy_router.graph.runner import run_turn
from ivy_router.nodes.context import RunContext
from ivy_router.replay.overrides import Overrides, override_signals
from ivy_router.replay.steps import StateValues, Step, extract_state_values
from ivy_router.replay.stubs import SimulationState
from ivy_router.state.request import ChatRequest
from ivy_router.state.turn import TurnState


@dataclass(frozen=True, slots=True, repr=False)
class StepCheckpoint:
    """A step, and what a fork needs to resume just before it."""

    step: Step
    config: RunnableConfig  # Identifies LangGraph's checkpoint.
    state: StateValues
    simulation: SimulationState


class StepExecutor:
    """Runs a turn in one task that pauses after each node, so `call` sends the payload that `gate` displayed.

    `scope` encloses the whole turn.
    """

    def __init__(
        self, graph: RouterGraph, context: RunContext, simulation: SimulationState, scope: AbstractContextManager[None]
    ) -> None:
        self.simulation = simulation
        self.is_stopped = False
        self._graph = graph
        self._context = context
        self._scope = scope
        self._turn_input: TurnState | None = None
        self._signal_overrides: Overrides = {}
        self._task: asyncio.Task[None] | None = None
        self._step_requests: asyncio.Queue[asyncio.Future[StepCheckpoint]] = asyncio.Queue()
        self._last_checkpoint: StepCheckpoint | None = None
        # These four describe the position before the next node.
        self._step_number = 0
        self._config: RunnableConfig = {"configurable": {"thread_id": "replay"}}
        self._state: StateValues = {}
        self._saved_simulation = simulation.copy()

    def set_start(self, start: ChatRequest | StepCheckpoint, signal_overrides: Overrides) -> None:
        """Start from a new request, or just before an earlier step. `signal_overrides` apply at the first `decide`."""
        self._signal_overrides = signal_overrides
        if isinstance(start, ChatRequest):
            self._turn_input = {"request": start}
            self._state = {"request": start}
        else:
            self._step_number = start.step.number
            self._config = start.config
            self._state = start.state

    async def run_next_step(self) -> StepCheckpoint:
        """Run the next node, and return its step."""
        self._task = self._task or asyncio.create_task(self._serve_step_requests())
        future: asyncio.Future[StepCheckpoint] = asyncio.get_running_loop().create_future()
        self._step_requests.put_nowait(future)
        return await future

    def stop(self) -> None:
        """Cancel the turn. It is safe to call from any thread."""
        self.is_stopped = True
        if self._task:
            with suppress(RuntimeError):  # The loop is closed.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    async def _serve_step_requests(self) -> None:
        self._step_future = await self._step_requests.get()
        try:
            with self._scope:
                await self._run_turn()
            assert self._last_checkpoint
            self._step_future.set_result(self._last_checkpoint)  # After the scope, which records a live turn.
        except Exception as error:
            if not self._step_future.done():
                self._step_future.set_exception(error)

    async def _run_turn(self) -> None:
        if not self._signal_overrides:
            await self._run_graph(self._turn_input)
            return
        if self._turn_input:
            await self._run_graph(self._turn_input, interrupt_before=["decide"])
        update = {"signals": override_signals(self._state["signals"], self._signal_overrides)}
        self._config = await self._graph.aupdate_state(self._config, update, "classify")
        self._state = self._state | update
        await self._run_graph(None)

    async def _run_graph(self, turn_input: TurnState | None, interrupt_before: Sequence[str] = ()) -> None:
        await run_turn(
            self._graph,
            turn_input,
            self._context,
            self._config,
            stream_modes=("checkpoints", "updates"),
            on_event=self._handle_event,
            interrupt_before=interrupt_before,
            durability="sync",
        )

    async def _handle_event(self, mode: StreamMode, event: Any) -> None:
        if mode == "checkpoints":
            self._config = event["config"]
            return
        for node_name in event.keys() & self._graph.nodes.keys():  # An interrupt is also reported as an update.
            checkpoint = self._record_step(node_name)
            if not checkpoint.step.outcome:
                self._step_future.set_result(checkpoint)
                self._step_future = await self._step_requests.get()

    def _record_step(self, node_name: str) -> StepCheckpoint:
        values = extract_state_values(self._context.last_state)
        step = Step(self._step_number, node_name, self._state, values)
        self._last_checkpoint = StepCheckpoint(step, self._config, self._state, self._saved_simulation)
        self._step_number += 1
        self._state = self._state | values
        self._saved_simulation = self.simulation.copy()
        return self._last_checkpoint
