"""The SQL statements that read and write labels and conversation records."""

from dataclasses import fields
from typing import Any

from sqlalchemy import ARRAY, BigInteger, bindparam, case, cast, func, literal_column, select, union_all

from ivy_router.state.records import STICKY_TURNS, ConversationRecord
from ivy_router.store.database import Database
from ivy_router.store.expiry import FILTER_SLOT_COUNT
from ivy_router.store.schema import conversations, faded, marks

ARCHIVED_LABEL = -1  # The label of a result row that comes from the Bloom filter.
CONVERSATION_FIELDS = [field.name for field in fields(ConversationRecord)]


def build_label_query(database: Database) -> Any:
    """Return a query for rows of (key, label, source digest) and of (key, `ARCHIVED_LABEL`, filter bits).

    All keys are passed in the one parameter `keys`, so that the query is compiled once for any number of them.
    """
    if database.is_shared:
        keys = func.unnest(cast(bindparam("keys"), ARRAY(BigInteger))).table_valued("value").render_derived()
    else:
        keys = func.json_each(bindparam("keys")).table_valued("value")
    exact_query = select(marks.c.key, marks.c.mark, marks.c.basis).join_from(keys, marks, marks.c.key == keys.c.value)
    filter_query: Any = select(keys.c.value, literal_column(str(ARCHIVED_LABEL)), faded.c.bits).join_from(
        keys, faded, faded.c.slot == keys.c.value % literal_column(str(FILTER_SLOT_COUNT))
    )
    has_filter_rows = select(faded.c.slot).correlate(None).exists()
    return union_all(exact_query, filter_query.where(has_filter_rows))


def build_label_upsert(database: Database) -> Any:
    """Return an upsert that never lowers a label."""
    insert = database.build_upsert(marks)
    return insert.on_conflict_do_update(
        index_elements=["key"],
        set_={name: insert.excluded[name] for name in ("mark", "basis", "written")},
        where=insert.excluded.mark >= marks.c.mark,
    )


def build_conversation_upsert(database: Database) -> Any:
    """Return an upsert that computes the sticky counter in SQL, so that no stale or racing writer can shorten it."""
    insert = database.build_upsert(conversations)
    old_row = conversations.c
    new_row = insert.excluded
    turn = case((new_row.turn > old_row.turn, new_row.turn), else_=old_row.turn)
    is_private_turn = new_row.locked_until - new_row.turn >= STICKY_TURNS
    locked_until = case((is_private_turn, turn + STICKY_TURNS), else_=old_row.locked_until)
    new_values = {name: new_row[name] for name in (*CONVERSATION_FIELDS, "written") if name != "key"}
    return insert.on_conflict_do_update(
        index_elements=["key"], set_=new_values | {"turn": turn, "locked_until": locked_until}
    )
