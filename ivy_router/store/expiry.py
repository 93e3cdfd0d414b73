"""Bounds the size of the store, and fails closed.

An expired public label is deleted: a reply with no record takes the label of its context. An expired private label is
archived in a Bloom filter of fixed size, which may report a public text as private but never the reverse.
"""

import time

from sqlalchemy import ColumnElement, Connection, Table, or_, select, true

from ivy_router.state.records import StoredLabel
from ivy_router.store.database import Database
from ivy_router.store.schema import conversations, faded, marks

RETENTION_SECONDS = 90 * 86400
MAX_PUBLIC_LABELS = 20_000
MAX_PRIVATE_LABELS = 200_000
MAX_CONVERSATIONS = 10_000

# The geometry of the Bloom filter is part of the store format.
FILTER_SLOT_COUNT = 2**20
_BITS_PER_SLOT = 63
_BITS_PER_KEY = 7


def compute_filter_bits(key: int) -> int:
    """Return the bits that `key` sets in its slot, `key % FILTER_SLOT_COUNT`."""
    bits = 0
    quotient = key // FILTER_SLOT_COUNT
    for _ in range(_BITS_PER_KEY):
        quotient, bit_index = divmod(quotient, _BITS_PER_SLOT)
        bits |= 1 << bit_index
    return bits


def prune_expired(database: Database, connection: Connection) -> None:
    """Delete the rows that exceed the retention period or a row limit, and archive the private labels among them."""
    is_public = marks.c.mark <= StoredLabel.PUBLIC
    is_private = marks.c.mark > StoredLabel.PUBLIC
    connection.execute(conversations.delete().where(_build_expiry_condition(conversations, true(), MAX_CONVERSATIONS)))
    connection.execute(marks.delete().where(_build_expiry_condition(marks, is_public, MAX_PUBLIC_LABELS)))
    private_delete = marks.delete().where(_build_expiry_condition(marks, is_private, MAX_PRIVATE_LABELS))
    expired_keys = connection.scalars(private_delete.returning(marks.c.key))
    rows = [{"slot": key % FILTER_SLOT_COUNT, "bits": compute_filter_bits(key)} for key in expired_keys]
    merge_filter_rows(database, connection, rows)


def merge_filter_rows(database: Database, connection: Connection, rows: list[dict[str, int]]) -> None:
    """Add the `bits` of each of `rows` to its `slot` of the Bloom filter."""
    if rows:
        insert = database.build_upsert(faded)
        new_values = {"bits": faded.c.bits.bitwise_or(insert.excluded.bits)}
        connection.execute(insert.on_conflict_do_update(index_elements=["slot"], set_=new_values), rows)


def _build_expiry_condition(table: Table, scope: ColumnElement[bool], max_rows: int) -> ColumnElement[bool]:
    """Match the rows within `scope` that exceed the retention period, or are not among its newest `max_rows`."""
    write_time = table.c.written
    cutoff_time = select(write_time).where(scope).order_by(write_time.desc()).offset(max_rows).limit(1)
    return scope & or_(write_time < time.time() - RETENTION_SECONDS, write_time <= cutoff_time.scalar_subquery())
