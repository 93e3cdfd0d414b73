"""The tables, and the numbered migrations that create them. Every key is a keyed hash."""

from collections.abc import Callable
from enum import IntEnum

from sqlalchemy import BigInteger, Column, Connection, Double, Integer, MetaData, String, Table, inspect, select, text

from ivy_router.state.errors import StoreError

_MIGRATION_LOCK_ID = 8484
_KEY_TYPE = BigInteger().with_variant(Integer, "sqlite")  # In SQLite, an INTEGER primary key is the 64-bit row id.

metadata = MetaData()

# The schema version, the check value of the hash key, and the fields of `StoreState`.
meta = Table(
    "meta",
    metadata,
    Column("name", String(32), primary_key=True),
    Column("value", BigInteger, nullable=False),
)
# One `LabelRecord` per text: `mark` is its label, `basis` its source digest, and `written` a Unix time.
marks = Table(
    "marks",
    metadata,
    Column("key", _KEY_TYPE, primary_key=True, autoincrement=False),
    Column("mark", Integer, nullable=False),
    Column("basis", BigInteger, nullable=False),
    Column("written", Double, nullable=False),
)
# The Bloom filter of expired private labels. A slot with no bit set has no row.
faded = Table(
    "faded",
    metadata,
    Column("slot", _KEY_TYPE, primary_key=True, autoincrement=False),
    Column("bits", BigInteger, nullable=False),
)
# One `ConversationRecord` per conversation.
conversations = Table(
    "conversations",
    metadata,
    Column("key", _KEY_TYPE, primary_key=True, autoincrement=False),
    Column("turn_key", BigInteger, nullable=False),
    Column("turn", Integer, nullable=False),
    Column("locked_until", Integer, nullable=False),
    Column("model", String(128)),
    Column("difficulty", Double, nullable=False),
    Column("misses", Integer, nullable=False),
    Column("missed_at", Double, nullable=False),
    Column("written", Double, nullable=False),
)
# The usage of each budget counter, by day.
spending = Table(
    "spending",
    metadata,
    Column("day", String(10), primary_key=True),
    Column("counter", String(32), primary_key=True),
    Column("used", Double, nullable=False),
)
# The Unix time of each recent call to a rate-limited service.
window_uses = Table(
    "window_uses",
    metadata,
    Column("service", String(64), nullable=False, index=True),
    Column("at", Double, nullable=False),
)

# Serializes transactions on PostgreSQL. On SQLite, every write transaction is already exclusive.
WRITE_LOCK_QUERY = select(meta.c.value).where(meta.c.name == "version").with_for_update()


class Loss(IntEnum):
    """Why labels are missing. Stored as the `loss` row of `meta`."""

    REPLACED = 1
    EMPTIED = 2
    ROLLED_BACK = 3
    UNSAVED = 4
    SWITCHED = 5

    @property
    def description(self) -> str:
        """The cause, as a clause for a message."""
        return {
            Loss.REPLACED: "the store was deleted, truncated or replaced",
            Loss.EMPTIED: "a table of the store was emptied or dropped",
            Loss.ROLLED_BACK: "the store is older than its last recorded write",
            Loss.UNSAVED: "labels that were waiting for the store could not be saved",
            Loss.SWITCHED: "the labels of the previous store could not be imported",
        }[self]


def _create_initial_tables(connection: Connection) -> None:
    metadata.create_all(connection)


# Append only. When a table changes, give the earlier migration its own frozen copy of that table.
MIGRATIONS: list[Callable[[Connection], None]] = [_create_initial_tables]


def migrate_schema(connection: Connection, key_check: int, *, has_existed: bool = False) -> None:
    """Apply the outstanding migrations inside the transaction of `connection`, while other processes wait.

    Missing tables are created. That is recorded as a loss if they held labels, or if the store `has_existed` and has
    no `meta` rows.

    Raises:
        StoreError: The store has a newer schema version, or another `key_check`.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})"))
    table_names = set(inspect(connection).get_table_names())
    meta.create(connection, checkfirst=True)
    meta_values = {row.name: row.value for row in connection.execute(select(meta))}
    if not meta_values:
        meta_values = {"version": 0, "key_check": key_check}
        if has_existed or marks.name in table_names:
            meta_values["loss"] = Loss.REPLACED.value
        connection.execute(meta.insert(), [{"name": name, "value": value} for name, value in meta_values.items()])

    stored_version = meta_values["version"]
    if stored_version > len(MIGRATIONS):
        raise StoreError(
            f"the store was written by a newer ivy-router (schema version {stored_version}, but at most "
            f"{len(MIGRATIONS)} is supported); upgrade this one"
        )
    if meta_values["key_check"] != key_check:
        # Under another key no lookup would match, and private text would be treated as public.
        raise StoreError(
            "the store was written under another hashing key; restore `hash-key` or IVY_ROUTER_HASH_KEY, or else "
            "move the store away and run `ivy-router store recover`"
        )
    if stored_version == len(MIGRATIONS) and not table_names.issuperset(metadata.tables):
        metadata.create_all(connection)
        if not table_names.issuperset((marks.name, faded.name)):
            connection.execute(meta.delete().where(meta.c.name == "loss"))
            connection.execute(meta.insert().values(name="loss", value=Loss.EMPTIED.value))
    for version, migration in enumerate(MIGRATIONS[stored_version:], start=stored_version + 1):
        migration(connection)
        connection.execute(meta.update().where(meta.c.name == "version").values(value=version))
