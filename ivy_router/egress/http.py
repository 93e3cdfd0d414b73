"""The HTTP transport: no proxy for local calls, no redirects, cookies or netrc, and errors without content."""

import base64
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus
from typing import Literal, assert_never

import aiohttp

from ivy_router.egress.billing import BudgetMeter, Reservation
from ivy_router.egress.proxies import find_proxy_url
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import Json

# How a cleared payload is put in a request:
#   json   the body, with the cleared image, if any, as base64 in place of `IMAGE_SLOT`
#   query  the query string of a GET
#   form   multipart form fields beside the image
#   image  not at all: the image is the body
type Encoding = Literal["json", "query", "form", "image"]

IMAGE_SLOT = "<image>"
JSON_CONTENT_TYPE = "application/json"
MAX_BODY_BYTES = 64 * 2**20
DEFAULT_CONNECT_TIMEOUT_SECONDS = 5.0
_KEEPALIVE_TIMEOUT_SECONDS = 4  # Most servers close an idle connection after 5 seconds.
_FIRST_READ_BYTES = 2048
_RETRYABLE_STATUSES = frozenset({408, 409, 425, 429, 500, 502, 503, 504, 529})
_ERROR_CODES_BY_STATUS = {
    401: ErrorCode.BAD_KEY,
    402: ErrorCode.NO_BALANCE,
    403: ErrorCode.FORBIDDEN,
    404: ErrorCode.NOT_FOUND,
    429: ErrorCode.RATE_LIMITED,
}


class HttpResponse:
    """A response whose body is unread, with the budget reservation of its request."""

    def __init__(self, client_response: aiohttp.ClientResponse, reservation: Reservation) -> None:
        self._client_response = client_response
        self.status = client_response.status
        self.headers: Mapping[str, str] = client_response.headers
        self.reservation = reservation

    @property
    def is_success(self) -> bool:
        """Whether the status is 2xx."""
        return self.status < HTTPStatus.MULTIPLE_CHOICES

    @property
    def content_type(self) -> str:
        """The media type in lower case, without parameters. Empty if the header is missing."""
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    async def iter_chunks(self) -> AsyncIterator[bytes]:
        """Yield the body, one chunk for each network read.

        The first chunk is small, so that the first tokens of a body that arrives all at once are not delayed by
        parsing the rest.
        """
        chunk = await self._client_response.content.read(_FIRST_READ_BYTES)
        while chunk:
            yield chunk
            chunk = await self._client_response.content.readany()

    async def read(self, max_bytes: int = MAX_BODY_BYTES) -> bytes:
        """Return the body. Raise `UpstreamError` if it is longer than `max_bytes`."""
        body = bytearray()
        async for chunk in self.iter_chunks():
            body += chunk
            if len(body) > max_bytes:
                raise UpstreamError(ErrorCode.REPLY_TOO_LONG)
        return bytes(body)


class HttpClient:
    """Sends `Cleared` payloads over one connection pool, and charges each to `budget_meter`."""

    def __init__(self, budget_meter: BudgetMeter) -> None:
        self.budget_meter = budget_meter
        self._session: aiohttp.ClientSession | None = None
        self._find_proxy_url = cache(find_proxy_url)  # Bounded, because the keys are configured URLs.

    @asynccontextmanager
    async def send(
        self,
        cleared: Cleared,
        path: str = "",
        *,
        encoding: Encoding = "json",
        headers: Mapping[str, str] | None = None,
        key_fields: Mapping[str, str] | None = None,
        server_index: int = 0,
        connect_timeout_seconds: float = DEFAULT_CONNECT_TIMEOUT_SECONDS,
        output_tokens: int | None = None,
        allow_proxy: bool = True,
    ) -> AsyncIterator[HttpResponse]:
        """Send `cleared` to `path` on the target of its channel at `server_index`, and yield the response.

        Only the connection attempt has a timeout here. Leaving the block before the end of the body disconnects.
        `path`, `headers` and `key_fields` (form fields that hold an API key) must come from code or config, never
        from a request. A local channel is never proxied, whatever `allow_proxy` is.

        Raises `UpstreamError` for a transport failure, and the errors of `BudgetMeter.reserve`.
        """
        async with self.budget_meter.reserve(cleared, output_tokens=output_tokens) as reservation:
            target_url = cleared.channel.targets[server_index]
            should_use_proxy = allow_proxy and cleared.channel.location == "cloud"
            default_headers = {"content-type": JSON_CONTENT_TYPE} if encoding == "json" else {}
            with _translate_transport_errors(reservation):
                async with self._get_session().request(
                    "GET" if encoding == "query" else "POST",
                    target_url + path,
                    proxy=self._find_proxy_url(target_url) if should_use_proxy else None,
                    headers={**default_headers, **(headers or {})},
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(connect=connect_timeout_seconds),
                    **_encode_payload(cleared, encoding, key_fields or {}),
                ) as client_response:
                    response = HttpResponse(client_response, reservation)
                    if not response.is_success:
                        reservation.cost = 0.0
                    yield response

    async def close(self) -> None:
        """Close the pooled connections."""
        session = self._session
        self._session = None
        if session is not None:
            await session.close()

    def _get_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_TIMEOUT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"user-agent": "ivy-router/0.1"},
                trust_env=False,  # True would add credentials from ~/.netrc.
            )
        return self._session


def build_status_error(status: int, headers: Mapping[str, str]) -> UpstreamError:
    """Return the error for a non-2xx `status`, without reading the body. Only a transient failure is retryable."""
    return UpstreamError(
        _get_error_code(status),
        http_status=status,
        retryable=status in _RETRYABLE_STATUSES,
        retry_after=_parse_retry_after_seconds(headers),
    )


def _get_error_code(status: int) -> ErrorCode:
    if status < HTTPStatus.BAD_REQUEST:
        return ErrorCode.REDIRECTED
    if status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return _ERROR_CODES_BY_STATUS.get(status, ErrorCode.REJECTED)
    return ErrorCode.SERVER_ERROR


def _parse_retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    header_value = headers.get("retry-after", "")
    try:
        if "retry-after-ms" in headers:
            delay_seconds = float(headers["retry-after-ms"]) / 1000
        elif "," in header_value:  # An HTTP date.
            delay_seconds = parsedate_to_datetime(header_value).timestamp() - time.time()
        else:
            delay_seconds = float(header_value)
    except ValueError:
        return None
    return max(delay_seconds, 0.0) if math.isfinite(delay_seconds) else None


@contextmanager
def _translate_transport_errors(reservation: Reservation) -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError:
        reservation.sent = False
        raise UpstreamError(ErrorCode.UNREACHABLE) from None
    except aiohttp.ClientError, aiohttp.http.HttpProcessingError:
        raise UpstreamError(ErrorCode.CUT_OFF, retryable=True) from None


def _encode_payload(cleared: Cleared, encoding: Encoding, key_fields: Mapping[str, str]) -> Json:
    """Return the keyword arguments of `ClientSession.request` that carry `cleared`."""
    match encoding:
        case "json":
            return {"data": _build_json_body(cleared)}
        case "image":
            return {"data": cleared.image}
        case "query":
            return {} if cleared.content_free else {"params": _build_text_fields(cleared)}
        case "form":
            form = aiohttp.FormData({**_build_text_fields(cleared), **key_fields})
            if cleared.image is not None:
                form.add_field("file", cleared.image, filename="image.jpg", content_type="image/jpeg")
            return {"data": form}
        case _:
            assert_never(encoding)


def _build_json_body(cleared: Cleared) -> bytes:
    if not cleared.image:
        return cleared.body
    return cleared.body.replace(f'"{IMAGE_SLOT}"'.encode(), b'"%b"' % base64.b64encode(cleared.image), 1)


def _build_text_fields(cleared: Cleared) -> dict[str, str]:
    return {name: str(value) for name, value in cleared.payload.items()}
