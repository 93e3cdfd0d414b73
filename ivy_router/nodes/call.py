"""The `call` node: sends the cleared payload, streams the reply, restores masks and validates tool calls."""

from dataclasses import replace
from typing import NamedTuple

from ivy_router.i18n import add_router_prefix, detect_language, format_message
from ivy_router.nodes.context import RunContext, Services
from ivy_router.nodes.recording import record_reply_labels, record_request_labels
from ivy_router.nodes.tools import record_call_authors
from ivy_router.privacy.masking import StreamRestorer
from ivy_router.providers.base import estimate_request_tokens
from ivy_router.providers.streaming import consume_stream
from ivy_router.state.channels import CONFIG_ERROR_CODES
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BudgetSpentError, StoreError, UpstreamError
from ivy_router.state.labels import get_highest_label
from ivy_router.state.masks import MaskTable
from ivy_router.state.messages import (
    TokenBound,
    ToolCall,
    estimate_tokens,
    get_call_name,
    get_tool_name,
    is_json_requested,
)
from ivy_router.state.plan import FailedAttempt
from ivy_router.state.reply import Answerer, Delta, OutputSink, Reply, StreamEnd, Usage
from ivy_router.state.tool_calls import ToolError
from ivy_router.state.turn import PreparedRequest, ToolLoop, TurnState, build_answerer, get_current_step, record_failure
from ivy_router.tools.formatting import format_reply_footer, format_tool_error
from ivy_router.tools.policy import RefusedCall

_EMPTY_LOOP = ToolLoop()
_NOTICE_CODE_PREFIXES = (ErrorCode.BUDGET_SPENT, ErrorCode.STORE_UNREADABLE, ErrorCode.LABELS_LOST, *CONFIG_ERROR_CODES)
_PARAGRAPH_BREAK = "\n\n"


class ReplyWriter:
    """Restores masks across chunk boundaries, passes the output to `sink`, and accumulates it."""

    def __init__(self, answerer: Answerer, sink: OutputSink | None, masks: MaskTable, notice: str = "") -> None:
        self._answerer = answerer
        self._sink = sink
        # Held back until the first output, because the model may still fail.
        self._prefix = notice + _PARAGRAPH_BREAK if notice else ""
        self._text_restorer = StreamRestorer(masks)
        self._reasoning_restorer = StreamRestorer(masks)
        self._deltas: list[Delta] = []

    @property
    def output_started(self) -> bool:
        """Whether any output has been written."""
        return bool(self._deltas)

    @property
    def reply(self) -> Reply:
        """The output so far."""
        text = "".join(delta.text for delta in self._deltas)
        reasoning = "".join(delta.reasoning for delta in self._deltas)
        return Reply(self._answerer, text, reasoning)

    async def write_delta(self, delta: Delta) -> None:
        """Write the model's `delta`, buffering any text that may be the start of a placeholder."""
        if delta.text or delta.reasoning:
            await self._write(self._text_restorer.feed(delta.text), self._reasoning_restorer.feed(delta.reasoning))

    async def flush(self) -> None:
        """Write the buffered text."""
        await self._write(self._text_restorer.flush(), self._reasoning_restorer.flush())

    async def write_paragraph(self, paragraph: str) -> None:
        """Write a paragraph of the router's own after the model's output."""
        await self._write(_PARAGRAPH_BREAK + paragraph if self._has_text() else paragraph)

    async def end_paragraph(self) -> None:
        """Separate the output from that of the reply's next tool step."""
        if self._has_text():
            await self._write(_PARAGRAPH_BREAK)

    def _has_text(self) -> bool:
        return any(delta.text for delta in self._deltas)

    async def _write(self, text: str, reasoning: str = "") -> None:
        delta = Delta(self._prefix + text, reasoning)
        self._prefix = ""
        if delta.text or delta.reasoning:
            self._deltas.append(delta)
            if self._sink:
                await self._sink(self._answerer, delta)


class _AcceptedCalls(NamedTuple):
    for_router: tuple[ToolCall, ...] = ()
    for_client: tuple[ToolCall, ...] = ()


async def call(state: TurnState, context: RunContext) -> TurnState:
    """Call the model. The update holds the outcome, a loop with pending tool calls, or a failure."""
    assert not context.dry, "a dry run stops before `call`"
    prepared_request = state["draft"]
    cleared = state["cleared"]
    if prepared_request is None or cleared is None:  # a resumed run did not pass the gate again
        return {}
    services = context.services
    model = get_current_step(state).model
    provider = services.providers[model]
    server_index = prepared_request.server_index
    loop = state.get("loop", _EMPTY_LOOP)
    view_label = prepared_request.view.context_label
    context_label = get_highest_label(loop.context_label, view_label)
    writer = ReplyWriter(build_answerer(state), context.sink, cleared.masks, _format_notice(state, loop))
    await record_request_labels(state, services, view_label)

    reply: Reply | None = None
    try:
        events = provider.stream(cleared, server_index=server_index, output_tokens=state["request"].max_output_tokens)
        stream_end = await consume_stream(events, provider.config, writer.write_delta)
        services.health.record_success(model, server_index)
        await writer.flush()
        calls = await _validate_tool_calls(stream_end, writer, state, prepared_request, cleared, services)
        if calls.for_router and not calls.for_client:
            await writer.end_paragraph()
        elif not calls.for_client:
            await _write_footer(writer, state, loop, services)
        step_reply = _complete_reply(writer.reply, stream_end, calls.for_client, prepared_request)
        reply = _merge_replies(loop.visible_reply, step_reply, prepared_request)
    except UpstreamError as error:
        failure = FailedAttempt.from_error(error, model, "call", server_index, output_started=writer.output_started)
        return record_failure(state, failure)
    except (BudgetSpentError, StoreError) as error:
        return record_failure(state, FailedAttempt(model, "call", error.code))
    finally:
        if reply or writer.output_started:  # a partial reply is as private as a complete one
            output = reply or _merge_replies(loop.visible_reply, writer.reply, prepared_request)
            await record_reply_labels(state, services, context_label, output)

    if services.tools.names:
        record_call_authors(calls.for_client, state, services)
    if calls.for_router:
        hidden_reply = replace(writer.reply, tool_calls=calls.for_router)
        await record_reply_labels(state, services, view_label, hidden_reply)
        next_loop = ToolLoop(
            pending=calls.for_router,
            hidden_messages=(*loop.hidden_messages, hidden_reply.message),
            results=loop.results,
            visible_reply=reply,
            context_label=context_label,
        )
        return {"loop": next_loop}
    # With no session, only the history can show that a private tool result started the sticky counter.
    needs_history = state["labelling"].renews_sticky and not state["labelling"].conversation
    if loop.hidden_messages and (calls.for_client or needs_history):
        services.tool_history.save(state["request"], reply, loop.hidden_messages, loop.results)
    return {"outcome": reply}


def _format_notice(state: TurnState, loop: ToolLoop) -> str:
    """Return the notice of why the cloud is unavailable. It shows once, and never in a reply that must be JSON."""
    codes = (failure.code for failure in state["setbacks"])
    cause = next((code for code in codes if code.startswith(_NOTICE_CODE_PREFIXES)), None)
    if cause is None or is_json_requested(state["request"].body) or get_current_step(state).location != "local":
        return ""
    language = detect_language(state["labelling"].transcript.user_text)
    notice = add_router_prefix(format_message(f"notice.{cause}", language))
    return "" if loop.visible_reply and notice in loop.visible_reply.text else notice


async def _validate_tool_calls(
    stream_end: StreamEnd,
    writer: ReplyWriter,
    state: TurnState,
    prepared_request: PreparedRequest,
    cleared: Cleared,
    services: Services,
) -> _AcceptedCalls:
    """Return the calls that the router or the client may run, and write a refusal for each other call."""
    if not stream_end.tool_calls:
        return _AcceptedCalls()
    request_labels = state["labelling"]
    view = prepared_request.view
    route = services.config.routing.routes[get_current_step(state).route]
    client_tool_names = {get_tool_name(tool) for tool in state["request"].body.get("tools") or ()}
    offered_tool_names = {get_tool_name(tool) for tool in view.tools}
    language = detect_language(request_labels.transcript.user_text)
    max_tool_steps = services.config.budgets.tool_steps_per_turn
    router_calls: list[ToolCall] = []
    client_calls: list[ToolCall] = []
    for tool_call in stream_end.tool_calls:
        name = get_call_name(tool_call)
        if name in client_tool_names or name not in services.tools.names:
            verdict = await services.call_validator.validate(
                tool_call, route, cleared, request_labels, view.private_texts
            )
            if isinstance(verdict, RefusedCall):
                await writer.write_paragraph(verdict.format_refusal(language))
            else:
                client_calls.append(verdict)
        elif name in offered_tool_names:
            router_calls.append(tool_call)
        elif len(services.tools.get_turn_calls(request_labels.transcript)) >= max_tool_steps:
            message = format_tool_error(name, ToolError(ErrorCode.STEPS_SPENT), language)
            await writer.write_paragraph(add_router_prefix(message))
        else:
            await writer.write_paragraph(RefusedCall(name, ErrorCode.TOOL_NOT_ALLOWED).format_refusal(language))
    return _AcceptedCalls(for_router=tuple(router_calls), for_client=tuple(client_calls))


async def _write_footer(writer: ReplyWriter, state: TurnState, loop: ToolLoop, services: Services) -> None:
    """End the reply with the sources of every search in its turn."""
    transcript = state["labelling"].transcript
    results = [*services.tool_history.get_turn_results(transcript), *loop.results]
    if not results or is_json_requested(state["request"].body):
        return
    if footer := format_reply_footer(results, detect_language(transcript.user_text)):
        await writer.write_paragraph(footer)


def _complete_reply(
    reply: Reply, stream_end: StreamEnd, client_calls: tuple[ToolCall, ...], prepared_request: PreparedRequest
) -> Reply:
    """Return `reply` with its tool calls, finish reason and usage."""
    view = prepared_request.view
    usage = stream_end.usage or Usage(
        prompt_tokens=estimate_request_tokens(view.messages, view.tools),
        completion_tokens=estimate_tokens(len(reply.text), TokenBound.LOW) + 1,
    )
    usage = replace(usage, prompt_tokens=max(usage.prompt_tokens, prepared_request.min_prompt_tokens))
    finish_reason = stream_end.reason
    if finish_reason in ("stop", "tool_calls"):
        finish_reason = "tool_calls" if client_calls else "stop"
    return replace(reply, tool_calls=client_calls, finish_reason=finish_reason, usage=usage)


def _merge_replies(earlier: Reply | None, reply: Reply, prepared_request: PreparedRequest) -> Reply:
    """Join the output of the earlier tool steps and `reply`, since the client receives them as one reply."""
    if earlier is None:
        return reply
    usage = replace(reply.usage, completion_tokens=earlier.usage.completion_tokens + reply.usage.completion_tokens)
    # A host that reads the prompt tokens as the size of its history would compact too early on their sum.
    if not prepared_request.min_prompt_tokens:
        usage = replace(
            usage,
            prompt_tokens=earlier.usage.prompt_tokens + usage.prompt_tokens,
            cached_tokens=earlier.usage.cached_tokens + usage.cached_tokens,
        )
    return replace(reply, text=earlier.text + reply.text, reasoning=earlier.reasoning + reply.reasoning, usage=usage)
