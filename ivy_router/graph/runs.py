"""One invocation of the graph, as its nodes see it through LangGraph's runtime context."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, Protocol, Self
from uuid import uuid4

from ivy_router.nodes.context import RunContext
from ivy_router.state.errors import ClientGoneError, RouterError


class GraphHost(Protocol):
    """Owns the services that a graph runs on, and the event loop that they are bound to."""

    def create_context(self) -> RunContext:
        """Return a context with the current services. It may block."""

    def open_run(self, context: RunContext) -> AbstractContextManager[None]:
        """Return the scope of one run, to be entered on the host's loop."""

    def submit[T](self, work: Coroutine[Any, Any, T], *, is_blocking: bool) -> Future[T]:
        """Schedule `work` on the host's loop, with the caller's context variables.

        Raise `RouterError` if the host is closed, or if the caller `is_blocking` that same loop.
        """


class GraphRun:
    """A run on the event loop of its services."""

    def __init__(self, context: RunContext, *, streams_output: bool) -> None:
        self.context = context
        # The id of the streamed chunks. It is None if only `context.sink` receives the output.
        self.stream_id = str(uuid4()) if streams_output else None

    async def aexecute[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run a node's `work`."""
        return await work

    def execute[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run a node's `work` for a synchronous caller."""
        work.close()
        raise TypeError("This graph is not bound to a Router, so it is async only: use `ainvoke` or `astream`.")


class HostedRun(GraphRun):
    """A run on the caller's own thread or event loop, whose nodes execute on the loop of `host`.

    It is a context manager, synchronous or asynchronous, for the scope of `host.open_run`.
    """

    def __init__(self, host: GraphHost, context: RunContext) -> None:
        super().__init__(context, streams_output=True)
        self._host = host
        self._scope = ExitStack()
        # Closing waits for a cancelled node to finish, so that the journal has that node's receipts.
        self._lock = asyncio.Lock()
        self._last_future: Future[Any] | None = None

    async def aexecute[T](self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self._submit(work, is_blocking=False))

    def execute[T](self, work: Coroutine[Any, Any, T]) -> T:
        return self._submit(work, is_blocking=True).result()

    def __enter__(self) -> Self:
        self.execute(self._open_scope())
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if self._last_future:
            self._last_future.cancel()  # LangGraph cannot cancel the thread that waits for a node
        with suppress(RouterError):  # the host is closed
            self.execute(self._close_scope(error))

    async def __aenter__(self) -> Self:
        await self.aexecute(self._open_scope())
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with suppress(RouterError):  # the host is closed
            await asyncio.shield(asyncio.wrap_future(self._submit(self._close_scope(error), is_blocking=False)))

    def _submit[T](self, work: Coroutine[Any, Any, T], *, is_blocking: bool) -> Future[T]:
        async def run_exclusively() -> T:
            try:
                async with self._lock:
                    return await work
            finally:
                work.close()  # it has not started if the task was cancelled at the lock

        try:
            future = self._host.submit(run_exclusively(), is_blocking=is_blocking)
        except RouterError:
            work.close()
            raise
        self._last_future = future
        return future

    async def _open_scope(self) -> None:
        self._scope.enter_context(self._host.open_run(self.context))

    async def _close_scope(self, error: BaseException | None) -> None:
        if error is None:
            self._scope.close()
            return
        if not isinstance(error, Exception):  # the caller was cancelled, or closed the stream
            error = ClientGoneError()
        self._scope.__exit__(type(error), error, error.__traceback__)
