"""Lets open requests finish when the server stops, and sends an error for those that exceed the grace period."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from ivy_router.gateway.protocols.base import EventStreamResponse, build_error_response
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import RefusedError

GRACE_PERIOD_SECONDS = 10.0
_SHUTDOWN_ERROR = RefusedError(
    "The router was stopped before this answer was complete. Send the request again.", ErrorCode.SHUTTING_DOWN, 503
)


@dataclass(slots=True)
class _OpenRequest:
    request: web.Request
    task: asyncio.Task[Any]
    stream_response: EventStreamResponse | None = None  # Set once the stream has started.
    is_aborted: bool = False


class GracefulShutdown:
    """Tracks open requests, and drains them on shutdown. Setting `force_shutdown` ends the grace period early."""

    def __init__(self, force_shutdown: asyncio.Event) -> None:
        self._force_shutdown = force_shutdown
        # The key is the id of the connection, because a cloned request is a new object on the same connection.
        self._open_requests: dict[int, _OpenRequest] = {}
        self._request_finished = asyncio.Event()

    def install_hooks(self, app: web.Application) -> None:
        """Add the outermost middleware and the signal handlers to `app`."""
        app.middlewares.insert(0, self._track_request)
        app.on_response_prepare.append(self._track_response)
        app.on_shutdown.append(self._drain_requests)

    @web.middleware
    async def _track_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        connection_id = id(request.protocol)
        open_request = _OpenRequest(request, task)
        self._open_requests[connection_id] = open_request
        try:
            return await handler(request)
        except asyncio.CancelledError:
            if not open_request.is_aborted:  # The client disconnected.
                raise
            task.uncancel()
            return await _send_shutdown_error(open_request)
        finally:
            del self._open_requests[connection_id]
            self._request_finished.set()

    async def _track_response(self, request: web.Request, response: web.StreamResponse) -> None:
        open_request = self._open_requests.get(id(request.protocol))
        if open_request and isinstance(response, EventStreamResponse):
            open_request.stream_response = response

    async def _drain_requests(self, _app: web.Application) -> None:
        waiters = [asyncio.create_task(self._wait_until_idle()), asyncio.create_task(self._force_shutdown.wait())]
        await asyncio.wait(waiters, timeout=GRACE_PERIOD_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        for waiter in waiters:
            waiter.cancel()
        for open_request in self._open_requests.values():
            open_request.is_aborted = True
            open_request.task.cancel()

    async def _wait_until_idle(self) -> None:
        # Only POST requests delay the shutdown. A GET carries no answer, and a long-lived one might never end.
        while any(open_request.request.method == "POST" for open_request in self._open_requests.values()):
            self._request_finished.clear()
            await self._request_finished.wait()


async def _send_shutdown_error(open_request: _OpenRequest) -> web.StreamResponse:
    response = open_request.stream_response
    if response is None:
        return build_error_response(open_request.request, _SHUTDOWN_ERROR, {"x-should-retry": "true"})
    with suppress(ConnectionError):
        await response.write_eof(response.encoder.encode_error(_SHUTDOWN_ERROR))
    return response
