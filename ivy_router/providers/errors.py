"""Maps a model API's error response to an `UpstreamError`. Its text can quote the prompt, so it is only matched."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

import orjson

from ivy_router.egress.http import HttpResponse, build_status_error
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError

# What accessing a response raises if it is not JSON, or its shape is not the documented one.
SHAPE_ERRORS = (ValueError, TypeError, LookupError, AttributeError)

_MAX_ERROR_BODY_BYTES = 2**20
_ERROR_STATUSES = range(400, 600)
_OVERFLOW_STATUSES = frozenset({400, 422, 500})
_OVERFLOW_PATTERN = re.compile(
    rb"context[_ ](?:length|size|window)[_ ](?:has been |is )?exceeded|exceed_context_size|maximum (?:context|prompt) "
    rb"length|(?:exceeds?|than|overflows?) (?:the )?(?:[\w']{1,20} ){0,3}context[ _](?:length|size|window|limit)"
    rb"|(?:prompt|input) (?:is )?too long|exceeds the maximum number of tokens|longer than the maximum model length"
    rb"|reduce the length of the messages|context length of only|input is too large to process|tokens exceed the conf"
)
_BAD_KEY_PATTERN = re.compile(rb"api_key_invalid|api key not valid|pass a valid api key")
_NO_BALANCE_PATTERN = re.compile(rb"insufficient_quota|credit balance is too low")
_DAILY_QUOTA_PATTERN = re.compile(rb'"quotaid": ?"[^"]{0,200}perday')
_RETRY_DELAY_PATTERN = re.compile(rb'"retrydelay": ?"(\d{1,6}(?:\.\d{1,9})?)s"')
_OLLAMA_RELAY_REFUSAL = b"ollama cloud is disabled"  # The response for a model that Ollama would have to relay.
_STATUSES_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}


async def require_success(response: HttpResponse) -> None:
    """Raise `UpstreamError` unless the status of `response` is 2xx."""
    if response.is_success:
        return
    error_body = b""
    with suppress(Exception):  # The status is reported even if the body is truncated or too long.
        error_body = await response.read(_MAX_ERROR_BODY_BYTES)
    raise _refine_error(build_status_error(response.status, response.headers), error_body)


def parse_embedded_error(error: object) -> UpstreamError:
    """Return the error for the `error` value in a response whose status was 200."""
    status_error = build_status_error(_infer_status(error), {})
    return _refine_error(status_error, orjson.dumps(error)[:_MAX_ERROR_BODY_BYTES])


@contextmanager
def translate_shape_errors() -> Iterator[None]:
    """Raise `bad_reply` in place of any of `SHAPE_ERRORS`, whose message can quote the response."""
    try:
        yield
    except SHAPE_ERRORS:
        raise UpstreamError(ErrorCode.BAD_REPLY) from None


def _infer_status(error: object) -> int:
    status = HTTPStatus.INTERNAL_SERVER_ERROR.value
    if not isinstance(error, dict):
        return status
    for field_value in (error.get("code"), error.get("type")):
        if isinstance(field_value, int) and field_value in _ERROR_STATUSES:
            return field_value
        status = _STATUSES_BY_ERROR_TYPE.get(str(field_value), status)
    return status


def _refine_error(status_error: UpstreamError, error_body: bytes) -> UpstreamError:
    """Return a more specific error than `status_error`, if `error_body` identifies one."""
    error_body = error_body.lower()
    status = status_error.http_status
    if status == HTTPStatus.CONTENT_TOO_LARGE or (
        status in _OVERFLOW_STATUSES and _OVERFLOW_PATTERN.search(error_body)
    ):
        return UpstreamError(ErrorCode.CONTEXT_OVERFLOW, http_status=status)
    if status == HTTPStatus.BAD_REQUEST and _BAD_KEY_PATTERN.search(error_body):
        return UpstreamError(ErrorCode.BAD_KEY, http_status=status)
    if status == HTTPStatus.FORBIDDEN and _OLLAMA_RELAY_REFUSAL in error_body:
        return UpstreamError(ErrorCode.NOT_LOCAL, http_status=status)
    if _NO_BALANCE_PATTERN.search(error_body):
        return UpstreamError(ErrorCode.NO_BALANCE, http_status=status)
    if _DAILY_QUOTA_PATTERN.search(error_body):  # Its retry delay can be seconds, although the quota stays exhausted.
        return UpstreamError(ErrorCode.DAILY_QUOTA, http_status=status)
    if delay_match := _RETRY_DELAY_PATTERN.search(error_body):
        status_error.retry_after = float(delay_match[1])
    return status_error
