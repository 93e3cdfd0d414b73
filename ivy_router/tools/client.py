"""The only egress path of the router's tools: clear a payload with the gate, then send it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus

import orjson
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential_jitter

from ivy_router.config.credentials import Credentials
from ivy_router.config.tools import ServiceConfig
from ivy_router.egress.http import HttpClient, HttpResponse, build_status_error
from ivy_router.privacy.gate import Gate
from ivy_router.privacy.labeller import Labeller
from ivy_router.providers.base import Provider
from ivy_router.providers.errors import translate_shape_errors
from ivy_router.providers.streaming import consume_stream
from ivy_router.state.channels import CONFIG_ERROR_CODES, Denied
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BudgetSpentError, StoreError, UpstreamError
from ivy_router.state.labels import MODEL_LOCAL, PUBLIC, STAY_LOCAL, Label, Level, get_highest_label
from ivy_router.state.messages import Json, ToolCall
from ivy_router.state.reply import Delta
from ivy_router.state.tool_calls import ToolCallContext, ToolError
from ivy_router.state.transcript import TranscriptPart
from ivy_router.store.budgets import RateLimiter

MAX_REPLY_BYTES = 4 * 2**20

_FAIL_CLOSED_CODES = (ErrorCode.DETECTOR_FAILED, ErrorCode.STORE_UNREADABLE, ErrorCode.LABELS_LOST)
_TIMEOUT_CODES = (ErrorCode.NO_FIRST_TOKEN, ErrorCode.STALLED, ErrorCode.TOO_SLOW)
_TRUNCATION_NOTICE = "[Cut short at the model's output limit.]"


class SendInterceptedError(Exception):
    """The gate cleared a payload for `channel`, and the client withheld the `Cleared`."""

    def __init__(self, channel: str, call_context: ToolCallContext) -> None:
        super().__init__(channel)
        self.channel = channel
        self.call_context = call_context


@dataclass(frozen=True, slots=True, repr=False)
class ToolClient:
    """The services that a tool needs to label, clear and send a payload."""

    gate: Gate
    labeller: Labeller
    http: HttpClient
    providers: Mapping[str, Provider]
    rate_limiter: RateLimiter
    credentials: Credentials
    intercepts_sends: bool = False  # `clear` raises `SendInterceptedError` in place of returning a `Cleared`.

    async def label_texts(self, call_context: ToolCallContext, *texts: str, paths: tuple[str, ...] = ()) -> Label:
        """Return the label of a turn in which the owner sends `texts` and a tool then reads `paths`."""
        parts = [TranscriptPart("owner", {"role": "user", "content": text}, text) for text in texts if text]
        if paths:
            call: ToolCall = {"id": "read", "function": {"name": "read", "arguments": orjson.dumps(paths).decode()}}
            parts.append(TranscriptPart("model", {"role": "assistant", "tool_calls": [call]}))
            parts.append(TranscriptPart("tool", {"role": "tool", "tool_call_id": "read", "content": ""}))
        if not parts:
            return PUBLIC
        transcript = replace(
            call_context.request_labels.transcript, parts=tuple(parts), session=None, background_task=None
        )
        request_labels = await self.labeller.label_transcript(transcript, second_stage=True)
        # A path is not prose, so keywords and markers apply to it, and the topic classifier does not.
        marker_labels = [scan.marker for analysis in request_labels.analyses for scan in analysis.scans]
        return get_highest_label(request_labels.turn, *marker_labels)

    async def clear(
        self,
        payload: Json,
        channel: str,
        call_context: ToolCallContext,
        *,
        is_model_generated: bool = False,
        image: bytes | None = None,
    ) -> Cleared:
        """Have the gate clear `payload` and `image` for the channel named `channel`.

        `is_model_generated` means that the calling model generated all the text in `payload`.
        Raises `ToolError` on a denial,
        and `BudgetSpentError` if the turn has used all its cloud calls.
        """
        declared_channel = self.gate.channels[channel]
        request_labels = call_context.request_labels
        if declared_channel.location == "cloud":
            request_labels = await self.labeller.resolve_uncertain(request_labels)
            if call_context.is_local_only and request_labels.turn in (PUBLIC, MODEL_LOCAL, STAY_LOCAL):
                raise ToolError(ErrorCode.ASKED_LOCAL)
        writer_private_texts = call_context.writer_private_texts if is_model_generated else ()
        verdict = await self.gate.clear(
            payload, channel, request_labels, writer_private_texts=writer_private_texts, image=image
        )
        if isinstance(verdict, Denied):
            is_sealed = request_labels.turn.level is Level.SEALED or declared_channel.location == "local"
            raise _build_denial_error(verdict, is_sealed=is_sealed)
        if call_context.is_cloud_budget_spent and "cloud_calls" in declared_channel.counters:
            raise BudgetSpentError("turn")
        if self.intercepts_sends:
            raise SendInterceptedError(channel, call_context)
        return verdict

    def require_key(self, key_variable: str | None) -> str:
        """Return the key in `key_variable`, or an empty string if that is None.

        Raises `ToolError`, which names `key_variable`, if the key is unset or invalid.
        """
        try:
            return self.credentials.require_key(key_variable) or ""
        except UpstreamError as error:
            raise ToolError(error.code, variable=key_variable or "") from None

    async def generate_text(self, provider: Provider, cleared: Cleared) -> str:
        """Send `cleared` to `provider`, and return the complete reply. Raise `UpstreamError` if it is empty."""
        chunks: list[str] = []

        async def append_chunk(delta: Delta) -> None:
            chunks.append(delta.text)

        stream_end = await consume_stream(provider.stream(cleared), provider.config, append_chunk)
        text = "".join(chunks).strip()
        if not text:
            raise UpstreamError(ErrorCode.EMPTY_REPLY)
        if stream_end.reason == "length":
            return f"{text}\n{_TRUNCATION_NOTICE}"
        return text


async def send_with_retries[T](
    service: ServiceConfig,
    send_request: Callable[[], AbstractAsyncContextManager[HttpResponse]],
    parse_response: Callable[[HttpResponse], Awaitable[T]],
    *,
    max_attempts: int = 2,
) -> T:
    """Send a request and parse its response, retrying transient errors. `service.timeout_s` covers all attempts."""
    retrying = AsyncRetrying(
        stop=stop_after_attempt(max_attempts),
        wait=wait_exponential_jitter(multiplier=0.2, max=2.0, jitter=0.1),
        retry=retry_if_exception(_should_retry),
        reraise=True,
    )

    async def run_attempt() -> T:
        async with send_request() as response:
            with translate_shape_errors():
                return await parse_response(response)

    async with asyncio.timeout(service.timeout_s):
        return await retrying(run_attempt)


def require_status_ok(response: HttpResponse, codes_by_status: Mapping[int, ErrorCode]) -> None:
    """Raise `UpstreamError` unless the status is 200. `codes_by_status` holds the service's nonstandard statuses."""
    if code := codes_by_status.get(response.status):
        raise UpstreamError(code)
    if response.status != HTTPStatus.OK:
        raise build_status_error(response.status, response.headers)


async def read_json_body(response: HttpResponse) -> Json:
    """Parse the body of `response`, which may be at most `MAX_REPLY_BYTES` long."""
    body: Json = orjson.loads(await response.read(MAX_REPLY_BYTES))
    return body


@contextmanager
def translate_service_errors(service: str, *, key_variable: str | None = None) -> Iterator[None]:
    """Convert every failure to a `ToolError` that names `service`.

    Pass `key_variable` for a model, whose provider reads the key itself, so that a `no_key` error can name it.
    """
    try:
        yield
    except ToolError as error:
        error.service = error.service or service
        raise
    except UpstreamError as error:
        reason = ErrorCode.TIMEOUT if error.code in _TIMEOUT_CODES else error.code
        raise ToolError(reason, service=service, variable=key_variable or "") from None
    except TimeoutError:
        raise ToolError(ErrorCode.TIMEOUT, service=service) from None
    except BudgetSpentError as error:
        raise ToolError(ErrorCode.BUDGET_SPENT, error.code, service=service) from None
    except StoreError as error:
        raise ToolError(ErrorCode.CLOSED, error.code, service=service) from None


def _build_denial_error(denial: Denied, *, is_sealed: bool) -> ToolError:
    if denial.rule in CONFIG_ERROR_CODES:
        return ToolError(ErrorCode(denial.rule))
    if denial.rule in _FAIL_CLOSED_CODES:
        return ToolError(ErrorCode.CLOSED, denial.rule)
    return ToolError(ErrorCode.SEALED if is_sealed else ErrorCode.PRIVATE, denial.rule)


def _should_retry(error: BaseException) -> bool:
    """Return whether `error` is transient. A rate limit is not, because a retry would only extend it."""
    return (
        isinstance(error, UpstreamError)
        and error.retryable
        and error.code != ErrorCode.RATE_LIMITED
        and not error.retry_after
    )
