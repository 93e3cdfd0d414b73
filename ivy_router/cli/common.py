"""Gives commands their config, event loop, router and database.

`config_path` is always the value of `--config`, and is None if the option is not set.
"""

import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ivy_router.state.errors import ConfigError

if TYPE_CHECKING:
    from ivy_router.api.router import ConfigSource, Router
    from ivy_router.config.credentials import Credentials
    from ivy_router.config.schema import Config
    from ivy_router.config.snapshots import SnapshotStore
    from ivy_router.runtime import RouterRuntime
    from ivy_router.store.database import Database

INTERRUPTED_EXIT_CODE = 130  # The shell convention for SIGINT.
SHUTDOWN_TIMEOUT_SECONDS = 5.0
RELOAD_NOTICE = "A running router applies it to the next request."
_INTERRUPTED_SHUTDOWN_TIMEOUT_SECONDS = 1.0


def configure_logging() -> None:
    """Send this process's warnings and errors to standard error."""
    logging.basicConfig(format="%(levelname)s: %(message)s")


def get_config_path(config_path: Path | None) -> Path:
    """Return `config_path`, or the default config path if it is None."""
    from ivy_router.config.loader import get_default_config_path

    return config_path or get_default_config_path()


def has_config(config_path: Path | None) -> bool:
    """Return whether `config_path` is set or the default path exists, even as a broken symlink."""
    return config_path is not None or os.path.lexists(get_config_path(None))


def require_config(config_path: Path | None) -> Config:
    """Load the config file. Raise `ConfigError` if it is missing or invalid."""
    from ivy_router.config.loader import load_config

    path = get_config_path(config_path)
    if not has_config(config_path):
        raise ConfigError(f"There is no config at {path}. `ivy-router init` writes one.")
    return load_config(path)


def resolve_config(config_path: Path | None) -> Config:
    """Load the config file or, if there is none, build a config for Ollama or the embedded model."""
    if has_config(config_path):
        return require_config(config_path)
    from ivy_router.api.default_model import load_config_or_default

    return load_config_or_default(None)


def load_credentials() -> Credentials:
    """Return the credentials of the state directory."""
    from ivy_router.config.credentials import Credentials
    from ivy_router.config.directories import get_state_directory

    return Credentials(get_state_directory())


def open_snapshot_store(config_path: Path | None) -> SnapshotStore:
    """Return the snapshot store for the config file."""
    from ivy_router.config.directories import get_state_directory
    from ivy_router.config.snapshots import SnapshotStore

    return SnapshotStore(get_config_path(config_path), get_state_directory())


@contextmanager
def open_database(url: str | None) -> Iterator[Database]:
    """Open the store at `url`, or the SQLite store in the state directory if `url` is None."""
    from ivy_router.config.directories import get_state_directory
    from ivy_router.privacy.fingerprints import Hasher
    from ivy_router.store.database import Database

    credentials = load_credentials()
    key_check = Hasher(credentials.get_hash_key(shared=url is not None)).compute_key("key check")
    database = Database(url, get_state_directory(), key_check, credentials.get_key("PGPASSWORD"))
    try:
        yield database
    finally:
        database.close()


def schedule_forced_exit(timeout_seconds: float, exit_code: int) -> threading.Timer:
    """Start and return a timer that terminates the process with `exit_code` after `timeout_seconds`.

    Python joins its worker threads at exit, and one of them can be blocked in a long download.
    """
    timer = threading.Timer(timeout_seconds, os._exit, [exit_code])
    timer.daemon = True
    timer.start()
    return timer


@contextmanager
def _limit_shutdown_after_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        schedule_forced_exit(_INTERRUPTED_SHUTDOWN_TIMEOUT_SECONDS, INTERRUPTED_EXIT_CODE)
        raise


def run_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on a new event loop, and return its result."""
    import asyncio

    if sys.platform == "win32":
        from asyncio import new_event_loop
    else:
        from uvloop import new_event_loop
    with asyncio.Runner(loop_factory=new_event_loop) as runner, _limit_shutdown_after_interrupt():
        return runner.run(coroutine)


@asynccontextmanager
async def open_runtime(config: Config) -> AsyncIterator[RouterRuntime]:
    """Yield a runtime for `config` with its detectors loaded, and close it afterwards."""
    from ivy_router.runtime import RouterRuntime

    runtime = RouterRuntime(config)
    try:
        await runtime.load()
        yield runtime
    finally:
        await runtime.close()


@contextmanager
def open_router(config: ConfigSource) -> Iterator[Router]:
    """Yield a `Router` for `config`, and close it afterwards."""
    from ivy_router.api.router import Router

    with Router(config) as router, _limit_shutdown_after_interrupt():
        yield router
