"""Runs one server process. `serve` calls `run_worker` directly, and `serve --workers` executes this module."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ivy_router.cli.common import SHUTDOWN_TIMEOUT_SECONDS, configure_logging, run_coroutine, schedule_forced_exit
from ivy_router.config.schema import Config
from ivy_router.config.watcher import ConfigFile
from ivy_router.state.errors import RouterError

# Applies while the detectors are still loading, since a download can block the exit indefinitely.
_LOADING_SHUTDOWN_TIMEOUT_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class WorkerOptions:
    """The settings of one server process. The supervisor pickles them to each worker's standard input."""

    config: Config
    config_file: ConfigFile | None
    host: str
    port: int
    journal: bool | None
    shared_port: bool = False


def run_worker(options: WorkerOptions, on_ready: Callable[[int], None]) -> None:
    """Serve until SIGINT or SIGTERM. Call `on_ready` with the bound port once the server is listening."""
    from ivy_router.gateway import server
    from ivy_router.runtime import RouterRuntime

    runtime = RouterRuntime(options.config, journal=options.journal, config_file=options.config_file)

    def limit_shutdown() -> None:
        timeout_seconds = SHUTDOWN_TIMEOUT_SECONDS if runtime.loaded.is_set() else _LOADING_SHUTDOWN_TIMEOUT_SECONDS
        schedule_forced_exit(timeout_seconds, exit_code=0)

    run_coroutine(
        server.run_server(
            runtime, options.host, options.port, on_ready, shared_port=options.shared_port, stopped=limit_shutdown
        )
    )


def _terminate_after_supervisor_exit() -> None:
    """Block until standard input closes, which it does however the supervisor exits, and then shut down."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run_supervised_worker() -> None:
    configure_logging()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Avoids a traceback if SIGINT arrives during the imports.
    options = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_terminate_after_supervisor_exit, daemon=True).start()
    try:
        run_worker(options, lambda _port: print("ready", flush=True))
    except RouterError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _run_supervised_worker()
