"""Starts the HTTP server, and runs it until a signal stops it."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from ivy_router.egress.supervisor import build_listen_error
from ivy_router.gateway.app import build_app
from ivy_router.gateway.shutdown import GracefulShutdown
from ivy_router.runtime import RouterRuntime

_LISTEN_BACKLOG = 1024
_CONNECTION_CLOSE_TIMEOUT_SECONDS = 2.0
# While a thread scans a large text, each step of every other request waits this long for the GIL.
_THREAD_SWITCH_INTERVAL_SECONDS = 0.001
# aiohttp's own logger quotes the bytes of a request that it cannot parse.
_DISABLED_LOGGER = logging.Logger("ivy_router.http", logging.CRITICAL + 1)


@asynccontextmanager
async def start_server(
    runtime: RouterRuntime,
    host: str,
    port: int,
    *,
    shared_port: bool = False,
    force_shutdown: asyncio.Event | None = None,
) -> AsyncIterator[int]:
    """Serve `runtime` while the block runs, and yield the bound port.

    On exit, open requests get a grace period, which ends early if `force_shutdown` is set.
    """
    app = build_app(runtime)
    GracefulShutdown(force_shutdown or asyncio.Event()).install_hooks(app)
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        access_log=None,
        logger=_DISABLED_LOGGER,
        shutdown_timeout=_CONNECTION_CLOSE_TIMEOUT_SECONDS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=_LISTEN_BACKLOG, reuse_port=shared_port or None).start()
        except (OSError, UnicodeError) as error:
            raise build_listen_error(host, port, error) from None
        _, bound_port, *_ = runner.addresses[0]
        yield bound_port
    finally:
        await runner.cleanup()


async def run_server(
    runtime: RouterRuntime,
    host: str,
    port: int,
    on_ready: Callable[[int], None],
    *,
    shared_port: bool = False,
    stopped: Callable[[], None] = lambda: None,
) -> None:
    """Serve until SIGINT or SIGTERM, then close `runtime`.

    `on_ready` receives the bound port once the detectors are loaded. `stopped` is called after the last response.
    """
    stop_requested = asyncio.Event()
    force_shutdown = asyncio.Event()
    sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_SECONDS)

    def handle_signal(signal_number: int) -> None:
        # Only SIGINT forces it: a worker receives SIGTERM twice when systemd signals both it and its supervisor.
        if stop_requested.is_set() and signal_number == signal.SIGINT:
            force_shutdown.set()
        stop_requested.set()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(signal_number, handle_signal, signal_number)

    load_task = None
    try:
        server = start_server(runtime, host, port, shared_port=shared_port, force_shutdown=force_shutdown)
        async with server as bound_port:
            load_task = asyncio.create_task(_load_runtime(runtime, bound_port, on_ready))
            await stop_requested.wait()
        stopped()
    finally:
        if load_task:
            load_task.cancel()
        await runtime.close()


async def _load_runtime(runtime: RouterRuntime, bound_port: int, on_ready: Callable[[int], None]) -> None:
    await runtime.load()
    gc.freeze()  # The loaded objects live until exit, so the collector need not traverse them again.
    on_ready(bound_port)
    await runtime.services.workspace.preload()
    gc.freeze()
