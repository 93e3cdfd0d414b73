"""Starts, restarts and stops several server processes that share one port."""

import asyncio
import logging
import signal
import socket
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ivy_router.state.errors import ConfigError, RouterError

SHUTDOWN_TIMEOUT_SECONDS = 30.0  # The shutdown timeout. It must exceed a worker's grace period for open streams.

logger = logging.getLogger("ivy_router")


def build_listen_error(host: str, port: int, error: Exception) -> ConfigError:
    """Return the user-facing form of `error`, a failure to bind `host` and `port`."""
    cause = getattr(error, "strerror", None) or "not a valid address"
    return ConfigError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.")


@contextmanager
def reserve_port(host: str, port: int) -> Iterator[int]:
    """Bind `port`, or any free port if it is 0, for the workers to share, and yield its number.

    Raises `ConfigError` if the address cannot be bound, or the platform is not Linux.
    """
    if sys.platform != "linux":
        raise ConfigError("--workers needs Linux: other systems do not spread a port's connections over processes.")
    try:
        family, socket_type, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        reserved_socket = socket.socket(family, socket_type)
    except (OSError, UnicodeError) as error:
        raise build_listen_error(host, port, error) from None
    with reserved_socket:
        # SO_REUSEPORT is set after `bind`. Before it, the port could be shared silently with another router.
        reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            reserved_socket.bind(address)
        except OSError as error:
            raise build_listen_error(host, port, error) from None
        reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        yield reserved_socket.getsockname()[1]


class WorkerSupervisor:
    """Keeps a fixed number of worker processes running.

    A worker runs `module`, reads `startup_message` from stdin, prints a line when it is ready, and stops when its
    stdin closes.
    """

    def __init__(self, module: str, startup_message: bytes) -> None:
        self._command = (sys.executable, "-P", "-m", module)
        self._startup_message = startup_message
        self._processes: set[Process] = set()
        self._stopping = asyncio.Event()
        self._has_startup_failed = False

    async def supervise(self, worker_count: int, on_ready: Callable[[], None]) -> None:
        """Run `worker_count` workers until SIGINT or SIGTERM, and return when all have exited.

        Calls `on_ready` once, when every worker has started. Raises `RouterError` if one cannot start.
        """
        pending_indices = set(range(worker_count))

        def record_start(worker_index: int) -> None:
            if worker_index in pending_indices:
                pending_indices.remove(worker_index)
                if not pending_indices:
                    on_ready()

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._stop_workers, signal_number)
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(self._run_worker(index, record_start)) for index in range(worker_count)]
            await self._stopping.wait()
            await asyncio.wait(tasks, timeout=SHUTDOWN_TIMEOUT_SECONDS)
            self._signal_workers(signal.SIGKILL)
        if self._has_startup_failed:
            raise RouterError("A worker could not start, so all were stopped. Its own message is above.")

    async def _run_worker(self, worker_index: int, on_start: Callable[[int], None]) -> None:
        """Run one worker, and restart it whenever it exits before shutdown."""
        while not self._stopping.is_set():
            # Without a new session, a terminal's Ctrl-C would reach the worker twice and abort its open streams.
            process = await asyncio.create_subprocess_exec(
                *self._command, stdin=PIPE, stdout=PIPE, start_new_session=True
            )
            assert process.stdin is not None
            assert process.stdout is not None
            self._processes.add(process)
            process.stdin.write(self._startup_message)
            if self._stopping.is_set():
                process.terminate()
            if await process.stdout.readline():
                on_start(worker_index)
            elif not self._stopping.is_set():
                self._has_startup_failed = True
                self._stop_workers()
            exit_status = await process.wait()
            process.stdin.close()
            self._processes.discard(process)
            if not self._stopping.is_set():
                logger.warning("A worker ended with status %d, so another is being started.", exit_status)

    def _stop_workers(self, signal_number: int = signal.SIGTERM) -> None:
        # The first signal starts a graceful shutdown. Later ones are forwarded, so that a second Ctrl-C forces it.
        self._signal_workers(signal_number if self._stopping.is_set() else signal.SIGTERM)
        self._stopping.set()

    def _signal_workers(self, signal_number: int) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                process.send_signal(signal_number)
