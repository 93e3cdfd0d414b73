"""PostgreSQL connections. This module is imported only when the config names a server."""

import time
from typing import Any

import psycopg
from psycopg.abc import PQGen
from sqlalchemy import Connection, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import DBAPIError

_RESPONSE_TIMEOUT_SECONDS = 3.0
_DEFAULT_OPTIONS: dict[str, Any] = {"connect_timeout": "2", "application_name": "ivy-router"}
_FORCED_OPTIONS: dict[str, Any] = {"client_encoding": "utf8"}  # With SQL_ASCII, psycopg returns text columns as bytes.
# A replica that freezes inside a transaction must not hold its locks indefinitely.
_SESSION_SETUP_SQL = "SET statement_timeout = '5s'; SET idle_in_transaction_session_timeout = '5s'"
_UPTIME_QUERY = "SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())"


class _TimeoutConnection(psycopg.Connection[Any]):
    """A connection with a client-side timeout on every command.

    A frozen server does not enforce `statement_timeout`, and TCP timeouts never fire, because its kernel still
    acknowledges packets.
    """

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        timeout_seconds = timeout or _RESPONSE_TIMEOUT_SECONDS
        deadline = time.monotonic() + timeout_seconds
        try:
            return super().wait(gen, interval, timeout_seconds)
        except psycopg.OperationalError:
            # psycopg has no public exception class for this timeout, so the elapsed time identifies it.
            if time.monotonic() < deadline:
                raise
            self.close()
            message = f"the server did not respond within {timeout_seconds:g} seconds"
            raise psycopg.errors.ConnectionTimeout(message) from None


def create_postgres_engine(url: str, password: str | None) -> Engine:
    """Return an engine for the server at `url`, without connecting to it."""
    engine_url = make_url(url).set(drivername="postgresql+psycopg", password=password)

    def open_connection() -> _TimeoutConnection:
        _, url_options = engine.dialect.create_connect_args(engine_url)
        options = _DEFAULT_OPTIONS | dict(url_options) | _FORCED_OPTIONS
        connection = _TimeoutConnection.connect(**options, autocommit=True)
        connection.execute(_SESSION_SETUP_SQL)
        connection.autocommit = False
        return connection

    # Override the server's default isolation: a writer that has waited for a row must see that row's newest value.
    engine = create_engine(engine_url, poolclass=NullPool, creator=open_connection, isolation_level="READ COMMITTED")
    return engine


def is_transient_error(error: DBAPIError) -> bool:
    """Return whether an immediate retry is likely to succeed: `error` is a dropped connection or a deadlock."""
    if isinstance(error.orig, psycopg.errors.ConnectionTimeout):
        return False
    return error.connection_invalidated or isinstance(error.orig, psycopg.errors.DeadlockDetected)


def get_uptime_seconds(connection: Connection) -> float:
    """Return the time since the server behind `connection` started."""
    with connection.begin():
        return float(connection.exec_driver_sql(_UPTIME_QUERY).scalar_one())
