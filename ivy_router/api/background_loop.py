"""An event loop on its own thread, so that one runtime serves any thread and any other event loop."""

import asyncio
import concurrent.futures.thread  # noqa: F401 - its exit hook must be registered before ours, to run after it
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any

from ivy_router.state.errors import RouterError

_CLOSED_MESSAGE = "This Router is closed. Create a new one."
_running_loops: set[BackgroundLoop] = set()


class BackgroundLoop:
    """Runs coroutines on a daemon thread. When it stops, it cancels them and then awaits `clean_up`."""

    def __init__(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self._clean_up = clean_up
        self._loop = asyncio.new_event_loop()
        self._stop_event = asyncio.Event()
        self._is_stopping = False
        self._lock = threading.RLock()  # the garbage collector may call `stop` on a thread that holds it
        self._tasks: set[asyncio.Task[Any]] = set()
        self._process_id = os.getpid()
        self._thread = threading.Thread(target=self._run_loop, name="ivy-router", daemon=True)
        _running_loops.add(self)
        Context().run(self._thread.start)

    def submit[T](
        self, work: Coroutine[Any, Any, T], variables: Context | None = None, *, is_blocking: bool = True
    ) -> Future[T]:
        """Schedule `work` with the context `variables`, or with none.

        Raise `RouterError` after `stop` or a fork, and if a caller that `is_blocking` runs on the loop itself.
        """
        try:
            if self._is_forked():
                raise RouterError("A Router does not survive a fork. Create one in each process.")
            if is_blocking and self.is_current_thread():
                raise RouterError("Code that `Router.run` runs cannot call the Router, which would deadlock.")
            with self._lock:
                if self._is_stopping:
                    raise RouterError(_CLOSED_MESSAGE)
                context = Context() if variables is None else variables
                return context.run(asyncio.run_coroutine_threadsafe, self._track_task(work), self._loop)
        except RouterError:
            work.close()
            raise

    def stop(self) -> None:
        """Cancel the running work and clean up, without waiting."""
        if self._is_forked():
            return
        with self._lock:
            if not self._is_stopping:
                self._is_stopping = True
                self._loop.call_soon_threadsafe(self._stop_event.set)

    def close(self) -> None:
        """Stop the loop, and wait for its thread to exit."""
        self.stop()
        if not self._is_forked() and not self.is_current_thread():
            self._thread.join()

    def is_current_thread(self) -> bool:
        """Return whether the caller runs on the background loop's thread."""
        return threading.current_thread() is self._thread

    def _is_forked(self) -> bool:
        return self._process_id != os.getpid()

    async def _track_task[T](self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            return await work
        except asyncio.CancelledError:
            if self._is_stopping:  # an async caller must not mistake this for its own cancellation
                raise RouterError(_CLOSED_MESSAGE) from None
            raise
        finally:
            self._tasks.discard(task)

    def _run_loop(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._wait_for_stop())
        finally:
            _running_loops.discard(self)

    async def _wait_for_stop(self) -> None:
        await self._stop_event.wait()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._clean_up()


def _close_running_loops() -> None:
    for loop in list(_running_loops):
        loop.close()


# `atexit` runs too late: by then the thread pools that settle budgets and close the store accept no more work.
# `concurrent.futures` uses this same private hook, and a test pins it.
threading._register_atexit(_close_running_loops)  # type: ignore[attr-defined]
