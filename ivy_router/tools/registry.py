"""Offer the router's own tools to a model, and run calls to them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from ivy_router.config.schema import Config
from ivy_router.i18n import add_router_prefix
from ivy_router.privacy.views import NOTICE_TRACE
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.state.errors import BadRequestError
from ivy_router.state.labels import Label, Level
from ivy_router.state.messages import (
    Tool,
    get_call_arguments,
    get_call_name,
    get_message_text,
    get_tool_calls,
    get_tool_name,
    parse_nested_json,
)
from ivy_router.state.plan import PlanStep
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.request_view import RequestView
from ivy_router.state.signals import Signals
from ivy_router.state.tool_calls import ToolCallContext, ToolError, ToolResult
from ivy_router.state.transcript import Transcript
from ivy_router.tools.arguments import ToolArguments
from ivy_router.tools.channels import get_worker_models
from ivy_router.tools.client import SendInterceptedError, ToolClient
from ivy_router.tools.definitions import TOOL_DEFINITIONS, ToolDependencies, ToolHandler
from ivy_router.tools.formatting import format_tool_error
from ivy_router.tools.policy import is_tool_allowed
from ivy_router.tools.schemas import build_tool_schema, parse_arguments
from ivy_router.tools.triggers import TriggerMatcher

_STEP_LIMIT_HINT = "No tool steps are left for this request. Answer now, with what you have."

# Takes the tool's name, the channel that it would send to, and the call's context. It may raise `ToolError`.
type ToolStub = Callable[[str, str, ToolCallContext], ToolResult]


class ToolRegistry:
    """The tools that `config` enables, which send through `client`.

    With a `stub`, each tool runs until the gate first clears a payload. Nothing is sent, and `stub` gives the result.
    """

    def __init__(self, config: Config, client: ToolClient, stub: ToolStub | None = None) -> None:
        self.names = config.tools.names
        self.triggers = TriggerMatcher(config)
        self.intent_matcher = IntentMatcher(config.routing)
        self._config = config
        self._client = replace(client, intercepts_sends=True) if stub else client
        self._stub = stub
        self._handlers: dict[str, ToolHandler[Any]] = {}

    def offer_tools(self, view: RequestView, step: PlanStep, signals: Signals, request_labels: RequestLabels) -> None:
        """Add the tools that `step` allows to `view`, with a hint if a trigger proposes one.

        The schemas follow the client's and the hint comes last, so that the prompt's prefix stays cacheable.
        """
        transcript = request_labels.transcript
        if not self.names or transcript.background_task:
            return
        client_tool_names = {get_tool_name(tool) for tool in view.tools}
        route = self._config.routing.routes[step.route]
        offered_names = [
            name
            for name in self.names
            if name not in client_tool_names and is_tool_allowed(route, step.location, name, self._config.privacy)
        ]
        if not offered_names:
            return

        call_count = sum(name not in client_tool_names for name, _ in self.get_turn_calls(transcript))
        if _is_router_tool_required(view, offered_names):
            if call_count > 0:  # The requirement is met once; otherwise the model could never answer.
                view.options = view.options | {"tool_choice": "auto"}
        elif (view.options.get("tool_choice") or "auto") != "auto":
            return

        if call_count >= self._config.budgets.tool_steps_per_turn:
            _append_hint(view, _STEP_LIMIT_HINT)
            return
        view.tools = [*view.tools, *(self._schemas[name] for name in offered_names)]
        if not transcript.reply_count:
            _append_hint(view, self._build_proposal_hint(offered_names, signals, request_labels))

    def get_turn_calls(self, transcript: Transcript) -> list[tuple[str, str]]:
        """Return the name and arguments of each call to one of these tools in the current turn."""
        return [
            (get_call_name(call), get_call_arguments(call))
            for part in transcript.parts[transcript.turn_start + 1 :]
            for call in get_tool_calls(part.message)
            if get_call_name(call) in self.names
        ]

    async def run(self, name: str, arguments_json: str, call_context: ToolCallContext) -> ToolResult:
        """Run one call to the tool `name`. A refusal or a failure is returned as a result, not raised."""
        try:
            if len(call_context.earlier_calls) >= self._config.budgets.tool_steps_per_turn:
                raise ToolError(ErrorCode.STEPS_SPENT)
            arguments = _validate_arguments(name, arguments_json)
            declared_label = Label(Level[(arguments.sensitivity or "public").upper()], LabelRule.SENSITIVITY)
            message_label = await self._client.label_texts(call_context, arguments.message or "")
            return await self._call_handler(name, arguments, call_context.raise_label(declared_label, message_label))
        except ToolError as error:
            # The result of a call on a sealed path enters no prompt, so the model cannot relay the refusal.
            show_to_user = name == "analyze_image" and error.reason == ErrorCode.SEALED
            content = format_tool_error(name, error, call_context.language)
            return ToolResult(content, error.service, error.rule, show_to_user=show_to_user)

    async def _call_handler(self, name: str, arguments: ToolArguments, call_context: ToolCallContext) -> ToolResult:
        try:
            return await self._get_handler(name)(arguments, call_context)
        except SendInterceptedError as interception:
            if self._stub is None:
                raise
            return self._stub(name, interception.channel, interception.call_context)

    def _get_handler(self, name: str) -> ToolHandler[Any]:
        """Return the handler of the tool `name`, building it on first use."""
        if name not in self._handlers:
            dependencies = ToolDependencies(self._config, self._client, self.intent_matcher)
            self._handlers[name] = TOOL_DEFINITIONS[name].build_handler(dependencies)
        return self._handlers[name]

    def _build_proposal_hint(self, offered_names: list[str], signals: Signals, request_labels: RequestLabels) -> str:
        transcript = request_labels.transcript
        conversation = request_labels.conversation
        last_model = None
        if conversation and conversation.model:
            last_model = self._config.models_by_name.get(conversation.model)
        last_reply = next((exchange.reply for exchange in transcript.get_exchanges(1)), "")
        is_local_reply = last_model is None or last_model.is_local
        proposals = self.triggers.propose_tools(
            signals, transcript.user_text, last_reply, is_local_reply=is_local_reply
        )
        return " ".join(proposal.hint for proposal in proposals if proposal.tool in offered_names)

    @cached_property
    def _schemas(self) -> dict[str, Tool]:
        schemas: dict[str, Tool] = {}
        for name in self.names:
            function = build_tool_schema(name)
            if name == "delegate_work" and (parameters := function["parameters"]):
                worker_names = [worker.name for worker in get_worker_models(self._config)]
                parameters["properties"]["target"]["enum"] = worker_names
            schemas[name] = {"type": "function", "function": function}
        return schemas


def _validate_arguments(name: str, arguments_json: str) -> ToolArguments:
    """Parse `arguments_json`. Raise `ToolError` if it is invalid, or quotes the notice for a withheld part."""
    if NOTICE_TRACE.search(arguments_json):
        raise ToolError(ErrorCode.PLACEHOLDER)
    try:
        return parse_arguments(name, parse_nested_json(arguments_json))
    except BadRequestError as error:
        raise ToolError(ErrorCode.BAD_ARGUMENTS, detail=str(error)) from None


def _is_router_tool_required(view: RequestView, offered_names: list[str]) -> bool:
    """Return whether only a call to one of `offered_names` can satisfy the `tool_choice` of `view`."""
    tool_choice = view.options.get("tool_choice")
    if isinstance(tool_choice, dict):
        return tool_choice["function"]["name"] in offered_names
    return tool_choice == "required" and not view.tools


def _append_hint(view: RequestView, hint: str) -> None:
    """Append `hint` to the last message, because chat templates reject a late system message.

    A message that holds JSON is left unchanged, so that it stays valid.
    """
    if not hint or not view.messages:
        return
    message = view.messages[-1].copy()
    if message["role"] not in ("user", "tool") or parse_nested_json(get_message_text(message)) is not None:
        return
    content = message.get("content") or ""
    if isinstance(content, list):
        message["content"] = [*content, {"type": "text", "text": add_router_prefix(hint)}]
    else:
        message["content"] = f"{content}\n\n{add_router_prefix(hint)}"
    view.messages = [*view.messages[:-1], message]
