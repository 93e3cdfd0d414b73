"""Connections and transactions for SQLite or PostgreSQL, with every failure converted to `StoreError`."""

import asyncio
import math
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, Connection, Engine, Table
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from ivy_router.state.errors import BudgetSpentError, ConfigError, StoreError
from ivy_router.store.checkpoint import CheckpointFile
from ivy_router.store.pending import PendingLabels
from ivy_router.store.schema import migrate_schema
from ivy_router.store.sqlite_file import SqliteFile

_OPERATION_TIMEOUT_SECONDS = 15.0  # Includes the time in the executor's queue.
_COOLDOWN_SECONDS = 1.0  # After a SQLite failure, so that local answers do not each wait for the same failure.
_PROBE_INTERVAL_SECONDS = 0.5
_GRACE_PERIOD_SECONDS = 4.0  # After an outage, for every replica to write its pending labels.
_GRACE_PERIOD_MESSAGE = "the database has just recovered from an outage, and other replicas may have pending labels"
_MAX_SERVER_CONNECTIONS = 8
_MAX_ERROR_CHARACTERS = 200
_SQLITE_CONNECTION_ID = 0

type Operation[T] = Callable[[Connection], T]


class Query(NamedTuple):
    """A statement in the driver's own syntax, and its parameters."""

    sql: str
    parameters: dict[str, Any]


class Database:
    """The PostgreSQL database at `url`, or the SQLite file in `state_directory` if `url` is None.

    No request waits for a server that has failed: every operation raises until a background probe succeeds.
    """

    def __init__(self, url: str | None, state_directory: Path, key_check: int, password: str | None = None) -> None:
        self.is_shared = url is not None
        self.key_check = key_check
        self.label_loss_message: str | None = None  # The label store's error message, for as long as labels are lost.
        self.on_reconnect: Callable[[], Awaitable[object]] | None = None  # Called after a server outage.
        self.file = SqliteFile(state_directory)
        self.checkpoint = CheckpointFile(state_directory / "recovery", "postgresql" if url else "sqlite")
        self.pending = PendingLabels(state_directory / "recovery", key_check)
        self._engine = _create_server_engine(url, password) if url else self.file.create_engine()
        # SQLite has one writer, so more threads would only wait for each other.
        self._executor = ThreadPoolExecutor(_MAX_SERVER_CONNECTIONS if url else 1, thread_name_prefix="store")
        self._connections: dict[int, Connection] = {}
        self._last_future: Future[Any] | None = None
        self._failure_message: str | None = None
        self._creation_time = time.monotonic()
        self._cooldown_deadline = 0.0  # Infinite during a server outage.
        self._grace_period_deadline = 0.0
        self._probe_task: asyncio.Task[None] | None = None

    @property
    def error_message(self) -> str | None:
        """Why the store is unreliable now, or None if it is healthy."""
        return self._failure_message or self.label_loss_message

    @property
    def _is_server_down(self) -> bool:
        return self._cooldown_deadline == math.inf

    def report_failure(self, error: Exception) -> StoreError:
        """Show `error` in `error_message` until an operation succeeds, and return the `StoreError` to raise."""
        self._failure_message = _describe_error(error)
        return StoreError(self._failure_message)

    def build_upsert(self, table: Table) -> Any:
        """Return an INSERT into `table` that has `on_conflict_do_update`, which both dialects define alike."""
        if not self.is_shared:
            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def compile_statement(self, statement: ClauseElement) -> str:
        """Return `statement` in the driver's syntax, so that a query on the request path is compiled only once."""
        return str(statement.compile(self._engine))

    async def fetch_rows(self, queries: Sequence[Query], *, is_small: bool) -> list[Sequence[Any]]:
        """Return the rows of each of `queries`.

        If `is_small`, an idle SQLite file is read on the event loop's thread: in WAL mode a read waits for no writer.
        """
        if is_small and self._can_read_inline():
            sqlite_connection = _get_driver_connection(self._connections[_SQLITE_CONNECTION_ID])
            with suppress(Exception):  # `read` repeats the queries below, and handles the error.
                return [sqlite_connection.execute(*query).fetchall() for query in queries]
        return await self.read(lambda connection: [connection.exec_driver_sql(*query).all() for query in queries])

    async def read[T](self, operation: Operation[T]) -> T:
        """Return the result of `operation`. Raise `StoreError` on failure, and in the grace period after an outage."""
        result = await self._submit_operation(operation, is_write=False)
        if time.monotonic() < self._grace_period_deadline:
            self._failure_message = _GRACE_PERIOD_MESSAGE
            raise StoreError(_GRACE_PERIOD_MESSAGE)
        return result

    async def write[T](self, operation: Operation[T], on_commit: Callable[[T], None] | None = None) -> T:
        """Run `operation` in one transaction, then `on_commit`. Both run even if the calling task is cancelled."""
        return await self._submit_operation(operation, on_commit, is_write=True)

    def close(self) -> None:
        """Wait for the queued operations, then close every connection and the queue of pending labels."""
        if self._probe_task:
            with suppress(RuntimeError):  # The task's event loop is closed.
                self._probe_task.get_loop().call_soon_threadsafe(self._probe_task.cancel)
        self._executor.shutdown()
        for connection_id in list(self._connections):
            self._close_connection(connection_id)
        self.pending.close()

    def _can_read_inline(self) -> bool:
        if self.is_shared or self._failure_message or not self._connections:
            return False
        is_idle = self._last_future is not None and self._last_future.done()
        return is_idle and not self.file.is_modified()

    async def _submit_operation[T](
        self, operation: Operation[T], on_commit: Callable[[T], None] | None = None, *, is_write: bool
    ) -> T:
        if self._is_server_down:
            self._start_probing()
            raise StoreError(self.error_message)
        executor_future = self._executor.submit(self._run_operation, operation, on_commit, is_write=is_write)
        self._last_future = executor_future
        future = asyncio.wrap_future(executor_future)
        try:
            async with asyncio.timeout(_OPERATION_TIMEOUT_SECONDS):
                return await (asyncio.shield(future) if is_write else future)
        except StoreError as error:
            failure = error
        except TimeoutError:
            failure = self._start_cooldown(f"the operation timed out after {_OPERATION_TIMEOUT_SECONDS:g} seconds")
        if self.is_shared:
            self._start_probing()
        raise failure from None

    def _start_cooldown(self, message: str) -> StoreError:
        """Reject operations with `message` until the cooldown ends, and return the `StoreError` to raise."""
        self._failure_message = message
        self._cooldown_deadline = math.inf if self.is_shared else time.monotonic() + _COOLDOWN_SECONDS
        return StoreError(message)

    def _start_probing(self) -> None:
        self._cooldown_deadline = math.inf
        if self._probe_task is None or self._probe_task.done():
            self._probe_task = asyncio.create_task(self._probe_server())

    async def _probe_server(self) -> None:
        ping = partial(self._run_with_retry, _ping_server, is_write=False)
        while self._is_server_down:
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
            with suppress(StoreError):
                await asyncio.get_running_loop().run_in_executor(self._executor, ping)
                self._grace_period_deadline = time.monotonic() + _GRACE_PERIOD_SECONDS
                self._cooldown_deadline = 0.0
                if self.on_reconnect:
                    await self.on_reconnect()

    def _run_operation[T](self, operation: Operation[T], on_commit: Callable[[T], None] | None, *, is_write: bool) -> T:
        if time.monotonic() < self._cooldown_deadline:
            raise StoreError(self.error_message)
        result = self._run_with_retry(operation, is_write=is_write)
        if not self._is_server_down:
            self._failure_message = None
        if on_commit:
            on_commit(result)
        return result

    def _run_with_retry[T](self, operation: Operation[T], *, is_write: bool, is_retry: bool = False) -> T:
        """Run `operation` in a transaction. After a transient error, retry once on a new connection."""
        is_committing = False

        def run_until_commit(connection: Connection) -> T:
            nonlocal is_committing
            result = operation(connection)
            is_committing = is_write
            return result

        connection_id = self._get_connection_id()
        try:
            if not self.is_shared and self.file.is_modified():  # The connection's page cache may be of another file.
                self._close_connection(connection_id)
            connection = self._connections.get(connection_id) or self._open_connection()
            return self._run_transaction(connection, run_until_commit, is_write=is_write)
        except BudgetSpentError:
            raise
        except Exception as error:
            self._close_connection(connection_id)
            # An interrupted commit may have taken effect, so it is never repeated.
            if is_retry or is_committing or not self._is_transient_error(error):
                raise self._start_cooldown(_describe_error(error)) from None
        return self._run_with_retry(operation, is_write=is_write, is_retry=True)

    def _is_transient_error(self, error: Exception) -> bool:
        if not (self.is_shared and isinstance(error, DBAPIError)):
            return False
        from ivy_router.store.postgres import is_transient_error

        return is_transient_error(error)

    def _run_transaction[T](self, connection: Connection, operation: Operation[T], *, is_write: bool) -> T:
        is_sqlite_write = is_write and not self.is_shared
        with connection.begin():
            if is_sqlite_write:  # Lock first: SQLite does not wait for the lock when it upgrades a read transaction.
                _get_driver_connection(connection).execute("BEGIN IMMEDIATE")
            result = operation(connection)
        if is_sqlite_write:
            self.file.accept_own_write()
        return result

    def _get_connection_id(self) -> int:
        """Return the key in `_connections`. Each thread has its own server connection; all share one to SQLite."""
        return threading.get_ident() if self.is_shared else _SQLITE_CONNECTION_ID

    def _open_connection(self) -> Connection:
        with suppress(OSError):
            self.pending.create_directory()
        with nullcontext(False) if self.is_shared else self.file.prepare_connection() as has_existed:
            connection = self._engine.connect()
            self._connections[self._get_connection_id()] = connection
            if not self.is_shared:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
                connection.commit()
            migration = partial(migrate_schema, key_check=self.key_check, has_existed=has_existed)
            self._run_transaction(connection, migration, is_write=True)
        if self.is_shared:
            self._detect_server_restart(connection)
        return connection

    def _detect_server_restart(self, connection: Connection) -> None:
        """Apply the grace period after a restart: this replica may have been idle while another queued labels."""
        from ivy_router.store.postgres import get_uptime_seconds

        uptime_seconds = get_uptime_seconds(connection)
        server_start_time = time.monotonic() - uptime_seconds
        if server_start_time > self._creation_time:
            self._grace_period_deadline = max(self._grace_period_deadline, server_start_time + _GRACE_PERIOD_SECONDS)

    def _close_connection(self, connection_id: int) -> None:
        connection = self._connections.pop(connection_id, None)
        if connection is None:
            return
        with suppress(Exception):
            if not self.is_shared and self.file.is_replaced():
                # A WAL checkpoint would write to files that are now another store's, or crash on a truncated index.
                _get_driver_connection(connection).setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        with suppress(Exception):
            connection.close()


def _create_server_engine(url: str, password: str | None) -> Engine:
    try:
        from ivy_router.store.postgres import create_postgres_engine
    except ImportError:
        raise ConfigError('A PostgreSQL `store` needs the `postgres` extra: pip install ".[postgres]"') from None
    return create_postgres_engine(url, password)


def _get_driver_connection(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _ping_server(connection: Connection) -> None:
    connection.exec_driver_sql("SELECT 1")


def _describe_error(error: Exception) -> str:
    """Return the driver's first line, such as "database is locked". The store holds no content for it to quote."""
    if not isinstance(error, SQLAlchemyError | sqlite3.Error | OSError | StoreError):
        return f"unexpected {type(error).__name__}"
    driver_error = getattr(error, "orig", None) or error
    return str(driver_error).partition("\n")[0][:_MAX_ERROR_CHARACTERS]
