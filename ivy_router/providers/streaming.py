"""The parts of reading a streamed reply that every API shares: line splitting, limits, tool calls and timeouts."""

import asyncio
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import orjson

from ivy_router.config.models import ModelConfig
from ivy_router.egress.http import JSON_CONTENT_TYPE
from ivy_router.providers.errors import SHAPE_ERRORS, parse_embedded_error, translate_shape_errors
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import Json, TokenBound, ToolCall, estimate_tokens, generate_call_id, parse_nested_json
from ivy_router.state.reply import Delta, StreamEnd, Usage

MAX_LINE_BYTES = 8 * 2**20  # Also the limit on a multi-line event, and on a reply that is one JSON document.
MAX_OUTPUT_CHARACTERS = 4 * 2**20  # Text, reasoning, signatures and tool calls together.
MAX_REPLY_CHARACTERS = 4_000_000  # Text and reasoning, from any provider.
MAX_TOOL_CALLS = 256
_MAX_TOKEN_COUNT = 2**31 - 1
_TRUNCATING_FINISH_REASONS = ("length", "content_filter")
_IGNORED_EVENT_FIELDS = (b":", b"event:", b"id:", b"retry:")
# The idle timer is rescheduled at most once in this fraction of the idle timeout, and not for every token.
_RESCHEDULE_INTERVAL_RATIO = 0.02
_TIMER_MARGIN_SECONDS = 0.01  # A timer can fire just before its deadline.


@dataclass(slots=True)
class PartialToolCall:
    """A tool call whose arguments may still be arriving."""

    name: str = ""
    argument_fragments: list[str] = field(default_factory=list)
    id: str = field(default_factory=generate_call_id)
    replay_data: str = ""  # Opaque data that the service requires when a later request contains this call.

    @property
    def arguments(self) -> str:
        """The JSON text received so far."""
        return "".join(self.argument_fragments)

    def build_tool_call(self) -> ToolCall:
        """Return the complete call. Raise `UpstreamError` if it has no name."""
        if not self.name:
            raise UpstreamError(ErrorCode.BAD_REPLY)
        arguments = self.arguments.strip() or "{}"
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}}


class StreamParser(ABC):
    """Parses one reply from chunks of bytes that may be split anywhere.

    Set `content_type`, call `feed` until `has_ended` or the end of the body, and then call `flush` and `finish`.
    """

    def __init__(self) -> None:
        self.content_type = ""
        self.has_ended = False  # The end marker arrived, or `error` is set.
        self.error: UpstreamError | None = None
        self.calls: list[PartialToolCall] = []
        self.reasoning_fragments: list[str] = []
        self._finish_reason: str | None = None
        self._reported_usage = Usage()
        self._partial_line = bytearray()
        self._pending_text_fragments: list[str] = []
        self._emitted_reasoning_count = 0
        self._output_character_count = 0
        self._unbilled_character_count = 0

    def feed(self, chunk: bytes) -> Delta | None:
        """Return all the output in `chunk` as one delta, or None if there is none.

        An error is deferred to `finish`, so that the result does not depend on where the body was split.
        """
        previous_character_count = self._output_character_count
        try:
            for line in self._split_lines(chunk):
                if self.has_ended:
                    break
                if len(line) > MAX_LINE_BYTES:
                    raise UpstreamError(ErrorCode.REPLY_TOO_LONG)
                self._parse_line(line)
        except UpstreamError as error:
            self._record_error(error)
        except SHAPE_ERRORS:
            self._record_error(UpstreamError(ErrorCode.BAD_REPLY))
        if self._output_character_count == previous_character_count:
            return None
        return self._pop_delta()

    def flush(self) -> Delta | None:
        """Return the output in a final line that has no line break."""
        if self.has_ended:
            return None
        had_partial_line = bool(self._partial_line)
        delta = self.feed(b"\n\n")
        if had_partial_line and self.error and self.error.code == ErrorCode.BAD_REPLY:
            self.error = UpstreamError(ErrorCode.CUT_OFF, retryable=True)
        return delta

    def finish(self) -> StreamEnd:
        """Return the finish reason and the tool calls. Raise `UpstreamError` if the reply failed or is incomplete."""
        if self.error:
            raise self.error
        if self._finish_reason is None:
            raise UpstreamError(ErrorCode.CUT_OFF, retryable=True)
        tool_calls = [call.build_tool_call() for call in self.calls]
        if self._finish_reason in _TRUNCATING_FINISH_REASONS:
            if self.calls and parse_nested_json(self.calls[-1].arguments) is None:
                tool_calls.pop()  # A call with truncated arguments must never be run.
            return StreamEnd(self._finish_reason, tool_calls)
        return StreamEnd("tool_calls" if tool_calls else "stop", tool_calls)

    def get_usage(self, estimated_prompt_tokens: int) -> Usage:
        """Return the usage that the service reported, with estimates for counts that are missing or not final."""
        reported = self._reported_usage
        completion_tokens = reported.completion_tokens
        if self._finish_reason is None or not completion_tokens:
            billed_character_count = self._output_character_count - self._unbilled_character_count
            rounded_up_count = billed_character_count + TokenBound.HIGH - 1
            completion_tokens = max(completion_tokens, estimate_tokens(rounded_up_count, TokenBound.HIGH))
        return Usage(reported.prompt_tokens or estimated_prompt_tokens, completion_tokens, reported.cached_tokens)

    @abstractmethod
    def _parse_line(self, line: bytes) -> None:
        """Process one line of the body. May raise `UpstreamError`, or any of `SHAPE_ERRORS`."""

    def _split_lines(self, chunk: bytes) -> list[bytes]:
        """Return the lines that `chunk` completes. An oversized partial line is included, for `feed` to reject."""
        *lines, remainder = chunk.split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += remainder
        if len(self._partial_line) > MAX_LINE_BYTES:
            lines.append(bytes(self._partial_line))
        return lines

    def _record_error(self, error: UpstreamError) -> None:
        self.error = error
        self.has_ended = True

    def _pop_delta(self) -> Delta:
        text = "".join(self._pending_text_fragments)
        reasoning = "".join(self.reasoning_fragments[self._emitted_reasoning_count :])
        self._pending_text_fragments.clear()
        self._emitted_reasoning_count = len(self.reasoning_fragments)
        return Delta(text, reasoning)

    def _count_output(self, fragment: object, *, is_billed: bool = True) -> str:
        """Check that `fragment` is a string within the output limit, and return it. All output passes through here."""
        if type(fragment) is not str:
            raise TypeError(f"fragment must be a str, got {type(fragment).__name__}")
        self._output_character_count += len(fragment)
        if not is_billed:
            self._unbilled_character_count += len(fragment)
        if self._output_character_count > MAX_OUTPUT_CHARACTERS:
            raise UpstreamError(ErrorCode.REPLY_TOO_LONG)
        return fragment

    def _append_output(self, text: object = None, reasoning: object = None) -> None:
        if text:
            self._pending_text_fragments.append(self._count_output(text))
        if reasoning:
            self.reasoning_fragments.append(self._count_output(reasoning))

    def _start_call(self) -> PartialToolCall:
        if len(self.calls) == MAX_TOOL_CALLS:
            raise UpstreamError(ErrorCode.REPLY_TOO_LONG)
        call = PartialToolCall()
        self.calls.append(call)
        return call

    def _extend_call(self, call: PartialToolCall, name: object = None, arguments: object = None) -> None:
        if name and not call.name:
            call.name = self._count_output(name)
        if arguments:
            fragment = orjson.dumps(arguments).decode() if isinstance(arguments, dict) else arguments
            call.argument_fragments.append(self._count_output(fragment))


class EventStreamParser(StreamParser):
    """Parses server-sent events or, if `content_type` is JSON, one document from a server that does not stream."""

    def __init__(self) -> None:
        super().__init__()
        self._buffer = bytearray()  # The data of a multi-line event, or the JSON document.
        self._is_first_line = True

    def flush(self) -> Delta | None:
        """Return the output in a final unterminated event, or in the JSON document."""
        delta = super().flush()
        if self.content_type != JSON_CONTENT_TYPE or self.has_ended or not self._buffer.strip():
            return delta
        with translate_shape_errors():
            self._parse_document(raise_on_error_event(orjson.loads(self._buffer)))
        return self._pop_delta() if self._output_character_count else None

    @abstractmethod
    def _parse_event(self, event: Json) -> None:
        """Process the data of one server-sent event."""

    @abstractmethod
    def _parse_document(self, document: Json) -> None:
        """Process a complete reply that was not streamed."""

    def _parse_line(self, line: bytes) -> None:
        if self._is_first_line:
            self._is_first_line = False
            line = line.removeprefix(BOM_UTF8)  # The specification of server-sent events allows one.
        if self.content_type == JSON_CONTENT_TYPE:
            self._extend_buffer(line)
        elif line.startswith(b"data:"):
            self._parse_data_field(line.removeprefix(b"data:"))
        elif not line or line.isspace():
            self._parse_buffered_event()
        elif line.startswith(b"error:"):  # The field in which llama.cpp reports an error.
            raise parse_embedded_error(orjson.loads(line.removeprefix(b"error:")))
        elif not line.startswith(_IGNORED_EVENT_FIELDS):
            raise UpstreamError(ErrorCode.BAD_REPLY)

    def _parse_data_field(self, data: bytes) -> None:
        """Process `data` at once if it is a complete event, and otherwise buffer it until the next blank line."""
        if self._buffer:
            self._extend_buffer(data)
            return
        try:
            event = orjson.loads(data)
        except orjson.JSONDecodeError:
            self.has_ended = data.strip() == b"[DONE]"
            self._extend_buffer(data.strip())
            return
        self._parse_event(raise_on_error_event(event))

    def _parse_buffered_event(self) -> None:
        if self._buffer:
            event = orjson.loads(self._buffer)
            self._buffer.clear()
            self._parse_event(raise_on_error_event(event))

    def _extend_buffer(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > MAX_LINE_BYTES:
            raise UpstreamError(ErrorCode.REPLY_TOO_LONG)


def raise_on_error_event(parsed_json: Any) -> Json:
    """Return `parsed_json` as an event, or raise the `UpstreamError` that it reports."""
    event: Json = parsed_json[0] if type(parsed_json) is list else parsed_json  # Gemini wraps errors in an array.
    if error := event.get("error"):
        raise parse_embedded_error(error)
    return event


def get_token_count(fields: Json, name: str) -> int:
    """Return the token count `fields[name]`, or 0 if it is missing or invalid."""
    token_count = fields.get(name)
    return token_count if type(token_count) is int and 0 < token_count <= _MAX_TOKEN_COUNT else 0


async def consume_stream(
    events: AsyncGenerator[Delta | StreamEnd], model: ModelConfig, on_delta: Callable[[Delta], Awaitable[None]]
) -> StreamEnd:
    """Pass each delta in `events` to `on_delta`, under the timeouts of `model`, and return the `StreamEnd`.

    Always closes `events`. Raises `UpstreamError` for a timeout, and for a reply that is too long or incomplete.
    """
    get_time = asyncio.get_running_loop().time
    idle_timeout_seconds = model.timeouts.idle_s
    total_deadline = get_time() + model.timeouts.total_s
    first_token_deadline = min(get_time() + model.first_token_s, total_deadline)
    next_reschedule_time = 0.0
    timeout_code = ErrorCode.NO_FIRST_TOKEN
    character_count = 0
    stream_end: StreamEnd | None = None
    try:
        async with asyncio.timeout_at(first_token_deadline) as timeout, aclosing(events):
            async for event in events:
                if isinstance(event, StreamEnd):
                    stream_end = event
                    continue
                character_count += len(event.text) + len(event.reasoning)
                if character_count > MAX_REPLY_CHARACTERS:
                    raise UpstreamError(ErrorCode.REPLY_TOO_LONG)
                if get_time() >= next_reschedule_time:
                    timeout_code = ErrorCode.STALLED
                    next_reschedule_time = get_time() + idle_timeout_seconds * _RESCHEDULE_INTERVAL_RATIO
                    timeout.reschedule(min(next_reschedule_time + idle_timeout_seconds, total_deadline))
                await on_delta(event)
    except TimeoutError:
        if get_time() >= total_deadline - _TIMER_MARGIN_SECONDS:
            timeout_code = ErrorCode.TOO_SLOW
        raise UpstreamError(timeout_code) from None
    if stream_end is None:
        raise UpstreamError(ErrorCode.CUT_OFF, retryable=True)
    return stream_end
