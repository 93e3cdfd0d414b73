"""`Run`, which holds the steps of one turn and forks from them."""

import weakref
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Self

from ivy_router.config.validation import suggest_closest
from ivy_router.graph.builder import get_router_graph
from ivy_router.graph.checkpoints import create_memory_saver
from ivy_router.graph.compiled import SENDING_NODES, RouterGraph
from ivy_router.graph.drawing import svg
from ivy_router.replay.executor import StepCheckpoint, StepExecutor
from ivy_router.replay.html import SvgImage, render_run_html
from ivy_router.replay.outcomes import Outcomes
from ivy_router.replay.overrides import Overrides
from ivy_router.replay.runtime_pool import RunSettings, RuntimePool
from ivy_router.replay.steps import Step
from ivy_router.state.errors import BadRequestError, RefusedError, RouterError
from ivy_router.state.reply import Reply
from ivy_router.state.request import parse_request


class Run:
    """One turn's run through the graph, created by `Replay`.

    `run[3]` is the step with that number, and `run["gate"]` is the last step of that node.
    """

    def __init__(self, runtime_pool: RuntimePool, settings: RunSettings, graph: RouterGraph) -> None:
        self._runtime_pool = runtime_pool
        self._settings = settings
        self._graph = graph
        self._checkpoints: list[StepCheckpoint] = []
        self._executor: StepExecutor | None = None

    @classmethod
    def start(cls, runtime_pool: RuntimePool, settings: RunSettings) -> Self:
        """Return a run with its own checkpointer, paused before its first node."""
        run = cls(runtime_pool, settings, get_router_graph().copy({"checkpointer": create_memory_saver()}))
        run._start_executor(None, settings.signal_overrides, {})
        return run

    @property
    def steps(self) -> list[Step]:
        """The steps that have run so far."""
        return [checkpoint.step for checkpoint in self._checkpoints]

    @property
    def path(self) -> list[str]:
        """The node of each step."""
        return [step.node for step in self.steps]

    @property
    def outcome(self) -> Reply | RefusedError | None:
        """The reply or the refusal, or None until the run has ended."""
        return self._checkpoints[-1].step.outcome if self._checkpoints else None

    @property
    def picture(self) -> SvgImage:
        """The graph as SVG, with `path` highlighted."""
        return SvgImage(svg(self.path, ended=self.outcome is not None))

    def step(self) -> Step:
        """Run the next node and return its step. Raise `RouterError` if the run has ended or was interrupted."""
        if self._executor is None:
            status = "has ended" if self.outcome else "was interrupted"
            raise RouterError(f"This run {status}. Call `fork` to run it again.")
        try:
            self._checkpoints.append(self._runtime_pool.router.run(self._executor.run_next_step()))
        except BaseException:
            self._stop_executor()
            raise
        if self.outcome:
            self._stop_executor()
        return self._checkpoints[-1].step

    def finish(self) -> Self:
        """Run the remaining nodes and return this run."""
        while not self.outcome:
            self.step()
        return self

    def fork(
        self,
        at: int | str = 0,
        *,
        signals: Overrides | None = None,
        config: Overrides | None = None,
        outcomes: Outcomes | None = None,
        live: bool = False,
        finish: bool = True,
    ) -> Run:
        """Return a new run that resumes just before step `at`. This run is not modified.

        The fork resumes earlier where it must: at `gate`, because no checkpoint holds a `Cleared`; at `decide`, which
        reads `signals`; and at the start for a new `config` or a `live` run, because the labels must be recomputed.
        It inherits this run's overrides, but not `live`.
        """
        settings = self._settings.apply_overrides(signals=signals, config=config, outcomes=outcomes, live=live)
        step_number = 0 if at == 0 else self[at].number
        if config or live or step_number == 0:
            run = Run.start(self._runtime_pool, settings)
        else:
            if signals:
                step_number = self.path.index("decide")  # A turn is scored once, however many tool steps it has.
            elif self.path[step_number] in SENDING_NODES:
                step_number = self._find_last_step_number("gate", step_number)
            run = Run(self._runtime_pool, settings, self._graph)
            run._checkpoints = self._checkpoints[:step_number]
            run._start_executor(self._checkpoints[step_number], signals or {}, outcomes or {})
        return run.finish() if finish else run

    def then(self, message: str, *, signals: Overrides | None = None, outcomes: Outcomes | None = None) -> Run:
        """Simulate the conversation's next turn under this run's config, as if this turn had been recorded."""
        reply = self.outcome
        if not isinstance(reply, Reply):
            raise BadRequestError("Only a run that was answered has a next turn. Finish this run, or fork it.")
        request = self._settings.request
        messages = [*request.messages, reply.message, {"role": "user", "content": message}]
        settings = replace(
            self._settings,
            request=parse_request(deepcopy(request.body | {"messages": messages}), request.headers),
            signal_overrides={},
            script={},
            previous_simulation=self._simulation,
        )
        return Run.start(self._runtime_pool, settings.apply_overrides(signals=signals, outcomes=outcomes)).finish()

    def __getitem__(self, key: int | str) -> Step:
        steps = self.steps
        if isinstance(key, str):
            if key not in self.path:
                raise BadRequestError(f"This run has no `{key}` step; {suggest_closest(key, dict.fromkeys(self.path))}")
            return steps[self._find_last_step_number(key, len(steps))]
        if not isinstance(key, int) or not -len(steps) <= key < len(steps):
            raise BadRequestError(
                f"This run has {len(steps)} steps, numbered from 0, and {key!r} is not a step number or a node name."
            )
        return steps[key]

    def __iter__(self) -> Iterator[Step]:
        """Yield the steps so far, then run and yield each remaining step."""
        yield from self.steps
        while not self.outcome:
            yield self.step()

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.steps)) or "(no step yet)"

    def _repr_html_(self) -> str:
        return render_run_html(self.steps, self._settings.notes, self.picture)

    def _start_executor(self, checkpoint: StepCheckpoint | None, signals: Overrides, new_outcomes: Outcomes) -> None:
        """Create the executor, paused before `checkpoint`, or before the first node if that is None."""
        simulation = None
        if checkpoint:
            simulation = checkpoint.simulation.copy()
            # A replaced script starts from its first outcome at the fork.
            simulation.call_counts = Counter(
                {name: call_count for name, call_count in simulation.call_counts.items() if name not in new_outcomes}
            )
        pool = self._runtime_pool
        self._executor = pool.router.run(pool.create_executor(self._graph, self._settings, simulation))
        self._executor.set_start(checkpoint or self._settings.request, signals)
        self._simulation = self._executor.simulation
        self._finalizer = weakref.finalize(self, self._executor.stop)

    def _stop_executor(self) -> None:
        self._finalizer()
        self._executor = None

    def _find_last_step_number(self, node: str, max_number: int) -> int:
        return max(step.number for step in self.steps[: max_number + 1] if step.node == node)
