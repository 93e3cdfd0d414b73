"""Functions that inject label loss into a SQLite store, and helpers shared by the store tests."""

import shutil
import sqlite3
from contextlib import closing, contextmanager

from ivy_router.state.records import LabelRecord, StoredLabel
from ivy_router.store.labels import DatabaseLabelStore
from tests.support.factories import HARD_PROMPT, make_benign_line, make_canary, make_private_message

PRIVATE_RECORD = LabelRecord(StoredLabel.PRIVATE)
PUBLIC_RECORD = LabelRecord(StoredLabel.PUBLIC)


async def save_private_label(database, key):
    await DatabaseLabelStore(database).save_labels({key: PRIVATE_RECORD}, None)


async def look_up_keys(database, *keys):
    """Return the subset of `keys` that have a label in `database`."""
    return set((await DatabaseLabelStore(database).look_up_labels(keys, None)).records)


def execute_sql(state_directory, script):
    with closing(sqlite3.connect(state_directory / "store.sqlite")) as connection:
        connection.executescript(script)


def create_backup(state_directory):
    with (
        closing(sqlite3.connect(state_directory / "store.sqlite")) as source,
        closing(sqlite3.connect(state_directory.with_name("backup.sqlite"))) as target,
    ):
        source.backup(target)


def truncate_all_files(state_directory):
    for path in state_directory.glob("store.sqlite*"):
        path.write_bytes(b"")


def delete_all_files(state_directory):
    for path in state_directory.glob("store.sqlite*"):
        path.unlink()


def restore_backup(state_directory):
    delete_all_files(state_directory)
    shutil.copy(state_directory.with_name("backup.sqlite"), state_directory / "store.sqlite")


def remove_checkpoint_data(state_directory):
    """Leave only what a version without checkpoints wrote."""
    shutil.rmtree(state_directory / "recovery")
    execute_sql(state_directory, "DELETE FROM meta WHERE name NOT IN ('version', 'key_check')")


DAMAGE_FUNCTIONS = {
    "truncate_all_files": truncate_all_files,
    "truncate_main_file": lambda state_directory: (state_directory / "store.sqlite").write_bytes(b""),
    "delete_all_files": delete_all_files,
    "delete_main_file": lambda state_directory: (state_directory / "store.sqlite").unlink(),
    "restore_backup": restore_backup,
    "empty_marks": lambda state_directory: execute_sql(state_directory, "DELETE FROM marks"),
    "empty_all_tables": lambda state_directory: execute_sql(
        state_directory, "DELETE FROM marks; DELETE FROM meta; DELETE FROM conversations"
    ),
    "drop_marks": lambda state_directory: execute_sql(state_directory, "DROP TABLE marks"),
    "drop_marks_and_meta": lambda state_directory: execute_sql(state_directory, "DROP TABLE marks; DROP TABLE meta"),
}


@contextmanager
def lock_store(state_directory):
    with closing(sqlite3.connect(state_directory / "store.sqlite", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def create_private_reply(router, local, **options):
    """Run a private turn, and return the canary in its reply, which is public by content."""
    canary = make_canary()
    local.script = [make_benign_line(canary)]
    assert make_benign_line(canary) in router.send_chat(make_private_message("Lyon"), **options).text
    return canary


def paste_reply(router, canary):
    return router.send_chat(f"{make_benign_line(canary)}\n\n{HARD_PROMPT}", "cloud")


def get_health(router):
    return router.http.get("/health").json()
