"""Makes a store usable again after label loss or file corruption."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ivy_router.store.database import Database
from ivy_router.store.labels import DatabaseLabelStore
from ivy_router.store.schema import Loss

_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PRIMARY_CODE_MASK = 0xFF


class RecoveryResult(NamedTuple):
    """What `recover_store` did. Both fields are None for a healthy store."""

    loss: Loss | None
    damaged_directory: Path | None


async def recover_store(database: Database) -> RecoveryResult:
    """Quarantine a corrupt SQLite file, replay pending labels, and clear any loss. Raise `StoreError` on failure."""
    damaged_directory = None
    if not database.is_shared and database.file.has_content() and _is_corrupt(database.file.path):
        damaged_directory = database.file.quarantine_files()
    return RecoveryResult(await DatabaseLabelStore(database).clear_loss(), damaged_directory)


def _is_corrupt(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
            return connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except sqlite3.Error as error:
        return error.sqlite_errorcode & _PRIMARY_CODE_MASK in _CORRUPTION_CODES
