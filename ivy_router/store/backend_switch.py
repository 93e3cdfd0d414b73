"""Imports labels when a state directory's config changes from SQLite to PostgreSQL."""

import sqlite3
from dataclasses import replace

from sqlalchemy import Connection, select
from sqlalchemy.exc import SQLAlchemyError

from ivy_router.store.checkpoint import Checkpoint
from ivy_router.store.database import Database
from ivy_router.store.expiry import merge_filter_rows
from ivy_router.store.integrity import StoreState, find_loss, read_state, sample_labels
from ivy_router.store.schema import Loss, faded, marks, meta
from ivy_router.store.statements import build_label_upsert

_CHUNK_ROW_COUNT = 1000


def has_switched_backend(database: Database, checkpoint: Checkpoint | None) -> bool:
    """Return whether the state directory last used another backend than that of `database`."""
    if checkpoint:
        return checkpoint.backend != database.checkpoint.backend
    return database.is_shared and database.file.has_content()


def import_labels(
    database: Database, connection: Connection, state: StoreState, checkpoint: Checkpoint | None
) -> StoreState:
    """Copy the previous backend's labels through `connection`, and return `state` with any loss set."""
    had_labels = checkpoint is not None and checkpoint.write_count > 0
    failed_state = replace(state, loss=state.loss or Loss.SWITCHED)
    if not database.is_shared or not database.file.has_content():
        return failed_state if had_labels else state
    try:
        with database.file.create_engine().connect() as source:
            stored_state = read_state(source)
            source_state = sample_labels(source, stored_state)
            if source.scalar(select(meta.c.value).where(meta.c.name == "key_check")) == database.key_check:
                _copy_tables(database, source, connection)
            elif checkpoint is None and connection.scalar(select(marks.c.key).limit(1)) is not None:
                return state  # The server was in use before checkpoints existed, so the file is obsolete.
            elif source_state.write_count:
                return failed_state
    except SQLAlchemyError as error:
        if not isinstance(getattr(error, "orig", None), sqlite3.Error):
            raise
        return failed_state
    return replace(
        sample_labels(connection, state),
        write_count=state.write_count + source_state.write_count,
        loss=state.loss or find_loss(stored_state, checkpoint) or 0,
        recovery_generation=max(state.recovery_generation, source_state.recovery_generation),
    )


def _copy_tables(database: Database, source: Connection, target: Connection) -> None:
    """Copy the labels only: a private conversation with no record restarts its sticky counter."""
    label_upsert = build_label_upsert(database)
    for rows in source.execute(select(marks)).mappings().partitions(_CHUNK_ROW_COUNT):
        target.execute(label_upsert, [dict(row) for row in rows])
    for rows in source.execute(select(faded)).mappings().partitions(_CHUNK_ROW_COUNT):
        merge_filter_rows(database, target, [dict(row) for row in rows])
