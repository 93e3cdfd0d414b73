"""Detects label loss, from counters in the `meta` table and the checkpoint outside the database."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from sqlalchemy import Connection, select

from ivy_router.state.records import StoredLabel
from ivy_router.store.checkpoint import Checkpoint
from ivy_router.store.database import Database
from ivy_router.store.expiry import FILTER_SLOT_COUNT, compute_filter_bits
from ivy_router.store.schema import Loss, conversations, faded, marks, meta

_SAMPLE_KEY_QUERY = "(SELECT value FROM meta WHERE name = 'sample_key')"
# One statement, so that it reads one snapshot. Each part is an index lookup.
STATE_QUERY = f"""
    SELECT name, value FROM meta
    UNION ALL SELECT 'sample_label', mark FROM marks WHERE key = {_SAMPLE_KEY_QUERY}
    UNION ALL SELECT 'sample_bits', bits FROM faded WHERE slot = ({_SAMPLE_KEY_QUERY} & {FILTER_SLOT_COUNT - 1})
    UNION ALL SELECT 'filter_has_rows', 1 WHERE EXISTS (SELECT 1 FROM faded)
"""


@dataclass(frozen=True, slots=True)
class StoreState:
    """Each field but `is_emptied` is a row of `meta`, and is 0 where that row is missing."""

    generation: int = 0  # microseconds since the epoch, at first use or at the last loss or recovery
    write_count: int = 0  # transactions that wrote a restrictive batch
    sample_key: int = 0  # the newest restrictive label's key, which must be in `marks` or in `faded`
    has_faded: int = 0  # 1 once `faded` has rows
    loss: int = 0  # a `Loss`, until recovery
    recovery_generation: int = 0  # the generation that the last recovery started
    is_emptied: bool = False  # a row that `sample_key` or `has_faded` requires is missing

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[Any]]) -> Self:
        """Build the state from the result of `STATE_QUERY`."""
        values = {row[0]: row[1] for row in rows}
        is_emptied = values.get("has_faded", 0) > values.get("filter_has_rows", 0)
        if (sample_key := values.get("sample_key")) and values.get("sample_label", 0) <= StoredLabel.PUBLIC:
            is_emptied |= bool(compute_filter_bits(sample_key) & ~values.get("sample_bits", 0))
        return cls(**{name: values.get(name, 0) for name in _META_NAMES}, is_emptied=is_emptied)


_META_NAMES = [field.name for field in fields(StoreState) if field.name != "is_emptied"]


def read_state(connection: Connection) -> StoreState:
    """Return the state of the store behind `connection`."""
    return StoreState.from_rows(connection.exec_driver_sql(STATE_QUERY))


def write_state(database: Database, connection: Connection, state: StoreState, previous_state: StoreState) -> None:
    """Write the fields in which `state` differs from `previous_state`."""
    changed_names = [name for name in _META_NAMES if getattr(state, name) != getattr(previous_state, name)]
    if changed_names:
        insert = database.build_upsert(meta)
        statement = insert.on_conflict_do_update(index_elements=["name"], set_={"value": insert.excluded.value})
        connection.execute(statement, [{"name": name, "value": int(getattr(state, name))} for name in changed_names])


def find_loss(state: StoreState, checkpoint: Checkpoint | None) -> Loss | None:
    """Return why the store in `state` lacks labels, or None. `checkpoint` must have been read before `state`."""
    if state.loss:
        return Loss(state.loss)
    if state.is_emptied:
        return Loss.EMPTIED
    if checkpoint is None:
        return None
    if not state.generation:
        return Loss.REPLACED
    if state.generation == checkpoint.generation:
        return Loss.ROLLED_BACK if state.write_count < checkpoint.write_count else None
    # Another replica may have recovered the store since this checkpoint.
    if not checkpoint.generation or state.recovery_generation > checkpoint.generation:
        return None
    return Loss.REPLACED


def start_generation(state: StoreState, checkpoint: Checkpoint | None) -> StoreState:
    """Return `state` with a generation later than its own and that of `checkpoint`, regardless of the clock."""
    previous_generation = max(state.generation, checkpoint.generation if checkpoint else 0)
    return replace(state, generation=max(time.time_ns() // 1000, previous_generation + 1))


def sample_labels(connection: Connection, state: StoreState) -> StoreState:
    """Return `state` with `sample_key` and `has_faded` taken from the tables as they are now."""
    key_query = select(marks.c.key).where(marks.c.mark > StoredLabel.PUBLIC).order_by(marks.c.written.desc()).limit(1)
    sample_key = connection.scalar(key_query) or 0
    has_faded = has_archived_labels(connection)
    write_count = max(state.write_count, 1) if sample_key or has_faded else state.write_count
    return replace(state, sample_key=sample_key, has_faded=int(has_faded), write_count=write_count, is_emptied=False)


def has_archived_labels(connection: Connection) -> bool:
    """Return whether any private label has expired into the Bloom filter."""
    return connection.scalar(select(faded.c.slot).limit(1)) is not None


def has_locked_conversation(connection: Connection) -> bool:
    """Return whether any conversation has had a private turn, which also stores a label."""
    return connection.scalar(select(conversations.c.key).where(conversations.c.locked_until > 0).limit(1)) is not None
