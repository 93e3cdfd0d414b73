"""Runs the graph on the current services."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from langgraph.errors import GraphInterrupt

from ivy_router.config.directories import get_state_directory
from ivy_router.config.schema import Config
from ivy_router.config.watcher import ConfigFile
from ivy_router.graph.builder import get_router_graph
from ivy_router.graph.direct_calls import build_direct_call_input
from ivy_router.graph.explanation import build_explanation
from ivy_router.graph.runner import run_turn
from ivy_router.ml.embedding import Embedding
from ivy_router.nodes.context import RunContext, Services
from ivy_router.privacy.scanner import replace_opaque_values
from ivy_router.privacy.topics.detector import TopicDetector
from ivy_router.runtime.reloader import Reloader
from ivy_router.runtime.services import NO_OVERRIDES, ServiceOverrides, build_services
from ivy_router.state.codes import LabelRule
from ivy_router.state.errors import RefusedError, StoreError
from ivy_router.state.messages import Json
from ivy_router.state.reply import OutputSink, Reply
from ivy_router.state.request import ChatRequest
from ivy_router.state.turn import TurnState, is_turn_finished


class HealthIssue(NamedTuple):
    """Why a part is degraded. `detail` can quote the config, so it is for authenticated callers only."""

    code: str
    detail: str


class RouterRuntime:
    """Belongs to one event loop. It answers as soon as it is built, but nothing leaves until `load` is done.

    Edits to `config_file`, and to the key and weight files in `state_directory`, apply to the next run.
    """

    def __init__(
        self,
        config: Config,
        state_directory: Path | None = None,
        *,
        journal: bool | None = None,
        config_file: ConfigFile | None = None,
        overrides: ServiceOverrides = NO_OVERRIDES,
    ) -> None:
        self.state_directory = state_directory or get_state_directory()
        self.graph = get_router_graph()
        self._reloader = Reloader(config, config_file, self.state_directory, journal, overrides)
        resources = self._reloader.resources
        self.credentials = resources.credentials
        self.database = resources.database
        self.budgets = resources.budgets
        self.http = resources.http
        self.recorder = self._reloader.recorder
        self.loaded = self._reloader.loaded

    @property
    def services(self) -> Services:
        """The services of the last valid config, as of the last `refresh`."""
        return self._reloader.services

    @property
    def config(self) -> Config:
        """The last valid config, as of the last `refresh`."""
        return self._reloader.services.config

    @property
    def embedding(self) -> Embedding | None:
        """The built-in encoder, once it is loaded."""
        return self._reloader.detector_loader.embedding

    @property
    def topics(self) -> TopicDetector | None:
        """The current topic detector, once it is loaded."""
        detector_set = self._reloader.detector_set
        return detector_set.topics if detector_set else None

    @property
    def detector_error(self) -> str | None:
        """Why the detectors did not load."""
        return self._reloader.detector_error

    async def load(self) -> None:
        """Load the detectors. If that fails, local answers go on and `get_health_issues` says why."""
        self._reloader.weights_directory = self.state_directory
        await self._reloader.refresh()
        await self._reloader.load_detectors()

    async def refresh(self) -> None:
        """Apply every edit that was saved before this call. An invalid file blocks egress and raises nothing."""
        await self._reloader.refresh()

    def lease_providers(self) -> AbstractContextManager[None]:
        """Keep the current providers open while the block runs, even if a reload replaces them."""
        return self._reloader.providers.lease(self.services.providers.values())

    def build_services(self, overrides: ServiceOverrides, config: Config | None = None) -> Services:
        """Build services that share the current gate and detectors, with `overrides` applied.

        `config` may differ from the current one in its routing settings only.
        """
        current = self.services
        resources = self._reloader.resources
        check = current.get_config_error_code
        return build_services(config or current.config, resources, current.scanner, check, current, overrides)

    def update_context(self, context: RunContext) -> None:
        """Give `context` the current services, if it was created before a reload."""
        if context.services.gate is not self.services.gate:
            context.services = self.services

    @contextmanager
    def open_run(self, context: RunContext) -> Iterator[None]:
        """Keep the providers open for one run of the graph, and record its turn unless it is dry.

        An interrupted turn is not recorded yet: its checkpoint carries the receipts to the run that finishes it.
        """
        with self.lease_providers():
            try:
                yield
            except GraphInterrupt:  # raised if the graph is a subgraph
                raise
            except BaseException:
                if not context.dry:
                    self.recorder.record_turn(context)
                raise
            if not context.dry and is_turn_finished(context.last_state):
                self.recorder.record_turn(context)

    async def run(self, state: TurnState, context: RunContext) -> TurnState:
        """Run the graph on the input `state` and return the last state. A dry run stops before any send."""
        await self.refresh()
        self.update_context(context)
        with self.open_run(context):
            return await run_turn(self.graph, state, context)

    async def answer(self, request: ChatRequest, sink: OutputSink | None = None) -> Reply:
        """Answer `request`, streaming the output to `sink`. Raise `RefusedError` if no model answered."""
        state = await self.run({"request": request}, RunContext(self.services, sink))
        outcome = state["outcome"]
        if isinstance(outcome, RefusedError):
            raise outcome
        assert outcome is not None
        return outcome

    async def explain(self, request: ChatRequest) -> Json:
        """Return the result of a dry run of `request`, with the sentences that the topic detector flagged."""
        state = await self.run({"request": request}, RunContext(self.services, dry=True))
        request_labels = state["labelling"]
        flagged_sentences: list[str] = []
        if self.topics and request_labels.turn.rule == LabelRule.TOPIC:
            user_text = replace_opaque_values(request_labels.transcript.user_text, request_labels.findings)
            scores = await asyncio.to_thread(self.topics.score_sentences, user_text)
            flagged_sentences = [sentence for sentence, margin in scores if margin > 0]
        return build_explanation(state) | {"flagged": flagged_sentences}

    async def call_tool(self, name: str, arguments: object, session: str | None = None) -> Json:
        """Run the router's tool `name` with no model. A refusal or a failure is a result whose `ok` is false.

        Raise `BadRequestError` if the tool is off or `arguments` are invalid.
        """
        await self.refresh()
        turn_input = build_direct_call_input(name, arguments, session, self.services.tools.names)
        state = await self.run(turn_input, RunContext(self.services))
        return state["loop"].results[0].to_json()

    async def get_health_issues(self) -> dict[str, HealthIssue]:
        """Return what is degraded now, by part."""
        await self.refresh()
        store_code = StoreError.code
        try:
            await self.services.label_store.look_up_labels((), None)
        except StoreError as error:
            store_code = error.code
        cooldown_detail = ", ".join(
            f"{name} is resting" for name in sorted(self.services.health.get_models_in_cooldown())
        )
        candidates = (
            ("config", "config_invalid", self._reloader.config_error),
            ("restart", "restart_required", ", ".join(self._reloader.restart_settings)),
            ("detectors", "detector_failed", self.detector_error),
            ("store", store_code, self.database.error_message),
            ("models", "models_resting", cooldown_detail),
        )
        return {part: HealthIssue(code, detail) for part, code, detail in candidates if detail}

    async def describe_health_issues(self) -> dict[str, str]:
        """Return the detail of each health issue, by part."""
        return {part: issue.detail for part, issue in (await self.get_health_issues()).items()}

    async def close(self) -> None:
        """Close the providers, the journal and the store."""
        await self._reloader.close()
