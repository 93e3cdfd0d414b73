"""The regression set: its schema, and its replay through dry runs of the router's graph."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, cast

from langchain_core.runnables import RunnableConfig
from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from ivy_router.config.base import Fraction, Phrase, Section
from ivy_router.config.schema import Config
from ivy_router.evaluation.datasets import read_rows
from ivy_router.evaluation.offline import replace_config_sections
from ivy_router.graph.checkpoints import create_memory_saver
from ivy_router.graph.compiled import RouterGraph
from ivy_router.graph.runner import run_turn
from ivy_router.nodes.context import RunContext, Services
from ivy_router.nodes.tools import build_turn_call_context
from ivy_router.routing.classifier import RequestClassifier
from ivy_router.routing.follow_ups import FollowUpClassifier
from ivy_router.runtime import RouterRuntime, ServiceOverrides
from ivy_router.state.channels import Denied
from ivy_router.state.codes import ErrorCode, ReasonCode
from ivy_router.state.errors import BadRequestError, ConfigError
from ivy_router.state.messages import Effort, Json, Message
from ivy_router.state.plan import FailedAttempt, Plan
from ivy_router.state.request import ChatRequest, parse_request
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.signals import Category, Classification, FollowUp, Intent
from ivy_router.state.turn import TurnState, get_current_step, has_current_step, record_failure
from ivy_router.tools.analyze_image import select_image_service
from ivy_router.tools.channels import build_service_channel, build_worker_channel, get_worker_models

REGRESSION_SET_PATH = Path(__file__).with_name("regression.jsonl")
REFERENCE_CONFIG_PATH = Path(__file__).with_name("reference.yaml")
MAX_REPORTED_ISSUES = 5
_THREAD: RunnableConfig = {"configurable": {"thread_id": "entry"}}

ChannelKind = Literal["local_model", "cloud_model", "local_worker", "claude", "web_search", "image_service"]
GateVerdict = Literal["pass", "masked", "denied", "off"]


class ClassifierOutput(Section):
    """The output of the learned models, supplied as input so that a replay does not depend on their weights."""

    category: Category
    confidence: Fraction = 0.9
    difficulty: Fraction
    miss: bool = False
    approval: bool = False
    leans_on_reply: bool = False


class EntryMessage(Section):
    """A user message and its classifier output."""

    text: Phrase
    classifier: ClassifierOutput


class EntryExchange(EntryMessage):
    """An earlier user message and the reply to it."""

    reply: str


class ExpectedResult(Section):
    """The expected result of an entry. Only the fields that are set are compared."""

    route: str = ""
    plan: list[str] = Field(default_factory=list)
    fallback: str | None = None
    cause: str = ""
    decision: str | None = None
    escalation: int = 0
    effort: Effort | None = None
    sensitivity: Literal["public", "private", "sealed"] = "public"
    verdicts: dict[ChannelKind, GateVerdict] = Field(default_factory=dict)
    intents: list[Intent] = Field(default_factory=list)
    search_lock: bool = False
    tools: list[str] = Field(default_factory=list)
    look_up: Literal["saucenao", "trace.moe"] | None = None

    @property
    def values(self) -> dict[str, Any]:
        """The fields that are set, with each verdict under `verdicts.KIND` and the unordered lists sorted."""
        values = self.model_dump(exclude_unset=True)
        for kind, verdict in values.pop("verdicts", {}).items():
            values[f"verdicts.{kind}"] = verdict
        for name in ("intents", "tools"):
            if name in values:
                values[name] = sorted(values[name])
        return values


class Divergence(Section):
    """A known difference between the expected result and the router's current result, `actual`."""

    name: Phrase
    why: Phrase
    actual: ExpectedResult


class RegressionEntry(EntryMessage):
    """One row of a regression set."""

    id: Phrase
    kind: Phrase
    history: list[EntryExchange] = Field(default_factory=list)
    model: str = "auto"
    image: str | None = None
    routing: dict[str, Any] = Field(default_factory=dict)
    last_model: str | None = None
    resting: list[str] = Field(default_factory=list)
    failure: str = ErrorCode.SERVER_ERROR
    expect: ExpectedResult
    divergence: Divergence | None = None


@dataclass(frozen=True, slots=True)
class _StubClassifier:
    """Returns the classifier outputs that an entry specifies."""

    outputs_by_text: Mapping[str, ClassifierOutput]
    default_output: ClassifierOutput

    def get_output(self, text: str) -> ClassifierOutput:
        return self.outputs_by_text.get(text, self.default_output)


class _StubRequestClassifier(_StubClassifier):
    def classify(self, text: str) -> Classification:
        output = self.get_output(text)
        return Classification(category=output.category, confidence=output.confidence, difficulty=output.difficulty)


class _StubFollowUpClassifier(_StubClassifier):
    def classify(self, request: str, reply: str, text: str) -> FollowUp:
        output = self.get_output(text)
        return FollowUp(miss=output.miss, approval=output.approval, depends_on_reply=output.leans_on_reply)


def read_entries(path: Path) -> list[RegressionEntry]:
    """Read the regression set at `path`. Raise `ConfigError` for an invalid entry or a duplicate id."""
    entries_by_id: dict[str, RegressionEntry] = {}
    for row in read_rows(path):
        try:
            entry = RegressionEntry.model_validate(row.fields)
        except ValidationError as error:
            issues = "; ".join(map(_format_issue, error.errors()[:MAX_REPORTED_ISSUES]))
            raise ConfigError(f"{row.location}: {issues}. `ivy-router dataset --help` shows an entry.") from None
        if not entry.expect.values:
            raise ConfigError(f'{row.location}: "expect" is empty, so this entry could never fail.')
        if entry.id in entries_by_id:
            raise ConfigError(f"{row.location}: the id `{entry.id}` is used twice.")
        entries_by_id[entry.id] = entry
    return list(entries_by_id.values())


async def replay_entry(entry: RegressionEntry, runtime: RouterRuntime, *, live: bool = False) -> Json:
    """Return the actual value of every field that `entry.expect` can set.

    With `live`, the real classifiers replace the entry's classifier outputs.
    """
    overrides = ServiceOverrides(signal_models=None if live else _build_stub_classifiers(entry), has_advisor=False)
    services = runtime.build_services(overrides, _build_entry_config(entry, runtime.config))
    context = RunContext(services, dry=True)
    graph = runtime.graph.copy({"checkpointer": create_memory_saver()})
    try:
        state = await _run_entry(entry, graph, context)
    except BadRequestError as error:
        raise ConfigError(f"Entry `{entry.id}`: {error}") from None

    signals = state["signals"]
    request_labels = state["labelling"]
    verdicts = {
        kind: await _get_gate_verdict(channel_name, request_labels, services)
        for kind, channel_name in _get_channel_names(services.config).items()
    }
    last_reply = entry.history[-1].reply if entry.history else ""
    proposals = services.tools.triggers.propose_tools(signals, entry.text, last_reply)
    stays_local = not state["cleared"] or build_turn_call_context(state, services).is_local_only
    return {
        "category": signals.category,
        "difficulty": signals.difficulty,
        **_describe_plan(state["plan"]),
        "fallback": await _find_fallback_model(entry, state["plan"], graph, context),
        "sensitivity": str(request_labels.turn.level),
        **{f"verdicts.{kind}": verdict for kind, verdict in verdicts.items()},
        "intents": sorted(signals.intents),
        "search_lock": stays_local or not request_labels.turn.public or verdicts["web_search"] == "denied",
        "tools": sorted(proposal.tool for proposal in proposals),
        "look_up": entry.image and select_image_service(entry.text, entry.image, services.tools.intent_matcher),
    }


def find_mismatches(entry: RegressionEntry, actual_values: Json) -> list[str]:
    """Describe each of `actual_values` that differs from what `entry` expects.

    A pinned divergence must match exactly, so that the pin is updated when the router's behaviour changes.
    """
    pinned_values = entry.divergence.actual.values if entry.divergence else {}
    mismatches = []
    for name, expected_value in (entry.expect.values | pinned_values).items():
        if actual_values[name] != expected_value:
            qualifier = "pinned at" if name in pinned_values else "expected"
            mismatches.append(f"{name}: {qualifier} {expected_value!r}, got {actual_values[name]!r}")
    return mismatches


def _format_issue(issue: ErrorDetails) -> str:
    return f"{'.'.join(map(str, issue['loc']))}: {issue['msg']}"


def _build_stub_classifiers(entry: RegressionEntry) -> tuple[RequestClassifier, FollowUpClassifier]:
    outputs_by_text = {message.text: message.classifier for message in (*entry.history, entry)}
    return (
        cast(RequestClassifier, _StubRequestClassifier(outputs_by_text, entry.classifier)),
        cast(FollowUpClassifier, _StubFollowUpClassifier(outputs_by_text, entry.classifier)),
    )


async def _run_entry(entry: RegressionEntry, graph: RouterGraph, context: RunContext) -> TurnState:
    """Run `entry` up to its first send, with its `last_model` and `resting` set before `decide`."""
    state = await run_turn(graph, {"request": _build_request(entry)}, context, _THREAD, interrupt_before=["decide"])
    routing_context = replace(
        state["situation"], last_model=entry.last_model, models_in_cooldown=frozenset(entry.resting)
    )
    await graph.aupdate_state(_THREAD, {"situation": routing_context}, as_node="classify")
    return await run_turn(graph, None, context, _THREAD)


def _build_entry_config(entry: RegressionEntry, config: Config) -> Config:
    if not entry.routing:
        return config
    try:
        return replace_config_sections(config, routing=dict(config.routing) | entry.routing)
    except ValidationError as error:
        raise ConfigError(f"Entry `{entry.id}`: {_format_issue(error.errors()[0])}") from None


def _build_request(entry: RegressionEntry) -> ChatRequest:
    messages: list[Message] = []
    for exchange in entry.history:
        messages.append({"role": "user", "content": exchange.text})
        messages.append({"role": "assistant", "content": exchange.reply})
    messages.append({"role": "user", "content": entry.text})
    return parse_request({"model": entry.model, "messages": messages})


def _describe_plan(plan: Plan) -> Json:
    first_step = plan.steps[0] if plan.steps else None
    return {
        "route": first_step.route if first_step else "refused",
        "plan": [step.model for step in plan.steps],
        "cause": plan.cause,
        "decision": plan.decision,
        "escalation": plan.escalation,
        "effort": first_step.effort if first_step else None,
        "reason": plan.reason,
    }


async def _find_fallback_model(
    entry: RegressionEntry, plan: Plan, graph: RouterGraph, context: RunContext
) -> str | None:
    """Return the model that `fallback` selects after the first step of `plan` fails with `entry.failure`."""
    if not plan.steps:
        return None
    # An entry may name a code that the router does not define. The cascade treats it as any other failure.
    failure = FailedAttempt(plan.steps[0].model, "call", cast(ReasonCode, entry.failure))
    update: TurnState = {"step": 0, "outcome": None, **record_failure({"setbacks": ()}, failure)}
    await graph.aupdate_state(_THREAD, update, as_node="call")
    state = await run_turn(graph, None, context, _THREAD, interrupt_after=["fallback"])
    return get_current_step(state).model if has_current_step(state) else None


def _get_channel_names(config: Config) -> dict[ChannelKind, str | None]:
    """Return the name of the first configured channel of each kind."""
    tools = config.tools
    workers = get_worker_models(config)
    image_channels = map(build_service_channel, tools.analyze_image.services if tools.analyze_image else ())
    return {
        "local_model": next((model.name for model in config.resolve_models(["local"])), None),
        "cloud_model": next((model.name for model in config.resolve_models(["cloud"])), None),
        "local_worker": next((build_worker_channel(worker).name for worker in workers if worker.is_local), None),
        "claude": next((build_worker_channel(worker).name for worker in workers if not worker.is_chat_model), None),
        "web_search": build_service_channel(tools.ivy_web_search).name if tools.ivy_web_search else None,
        "image_service": next((channel.name for channel in image_channels if channel.accepts_image), None),
    }


async def _get_gate_verdict(channel_name: str | None, request_labels: RequestLabels, services: Services) -> GateVerdict:
    """Return the gate's verdict on the user's text. For an image service, the payload is an image and no text."""
    if channel_name is None:
        return "off"
    if services.gate.channels[channel_name].accepts_image:
        result = await services.gate.clear({}, channel_name, request_labels, image=b"")
    else:
        message = {"role": "user", "content": request_labels.transcript.user_text}
        result = await services.gate.clear({"messages": [message]}, channel_name, request_labels)
    if isinstance(result, Denied):
        return "denied"
    return "masked" if result.masks.entries else "pass"
