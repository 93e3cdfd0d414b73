"""Loss detection, pending labels and recovery, in the label store."""

import asyncio
import errno
import random
import shutil

import pytest

from ivy_router.config.budgets import BudgetsConfig
from ivy_router.config.credentials import Credentials
from ivy_router.state.errors import LabelsLostError, StoreError
from ivy_router.state.records import ConversationRecord
from ivy_router.store import database as database_module
from ivy_router.store import expiry, pending, sqlite_file
from ivy_router.store.budgets import BudgetStore
from ivy_router.store.labels import DatabaseLabelStore
from ivy_router.store.recovery import recover_store
from ivy_router.store.schema import Loss
from tests.store.label_loss import (
    DAMAGE_FUNCTIONS,
    PRIVATE_RECORD,
    create_backup,
    delete_all_files,
    execute_sql,
    lock_store,
    look_up_keys,
    remove_checkpoint_data,
    restore_backup,
    save_private_label,
)


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(database_module, "_COOLDOWN_SECONDS", 0)
    monkeypatch.setattr(sqlite_file, "_BUSY_TIMEOUT_SECONDS", 0.01)


@pytest.fixture
def full_disk(monkeypatch):
    def raise_no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pending.PendingLabels, "_write_batch", raise_no_space)


async def save_while_locked(database, home, *keys):
    with lock_store(home):
        for key in keys:
            with pytest.raises(StoreError, match="locked"):
                await save_private_label(database, key)


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
async def test_loss_lasts_until_recovery_and_new_labels_are_retained(open_database, home, damage):
    database = open_database()
    await save_private_label(database, 1)
    create_backup(home)
    await save_private_label(database, 2)
    database.close()
    DAMAGE_FUNCTIONS[damage](home)

    await save_private_label(open_database(), 3)  # A write before any read must not hide the loss.
    for _ in range(2):
        with pytest.raises(LabelsLostError, match="ivy-router store recover"):
            await look_up_keys(open_database())
    assert (await recover_store(open_database())).loss
    assert await look_up_keys(open_database(), 3) == {3}
    assert await recover_store(open_database()) == (None, None)


async def test_second_rollback_is_detected_after_recovery(open_database, home):
    database = open_database()
    await save_private_label(database, 1)
    create_backup(home)
    for key in (2, 3):
        await save_private_label(database, key)
        restore_backup(home)
        assert (await recover_store(database)).loss


async def test_backup_copied_over_open_file_is_detected(open_database, home):
    database = open_database()
    await save_private_label(database, 1)
    create_backup(home)
    await save_private_label(database, 2)
    execute_sql(home, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert await look_up_keys(database, 1, 2) == {1, 2}
    shutil.copyfile(home.with_name("backup.sqlite"), home / "store.sqlite")
    with pytest.raises(LabelsLostError, match="older"):
        await look_up_keys(database)


async def test_emptied_bloom_filter_is_detected_and_expiry_is_not_loss(open_database, home, monkeypatch):
    monkeypatch.setattr(expiry, "RETENTION_SECONDS", -1)
    await save_private_label(open_database(), 1)
    assert await look_up_keys(open_database(), 1) == {1}
    monkeypatch.setattr(expiry, "RETENTION_SECONDS", 1000)
    await save_private_label(open_database(), 2)
    execute_sql(home, "DELETE FROM faded")
    with pytest.raises(LabelsLostError, match="emptied"):
        await look_up_keys(open_database())


@pytest.mark.parametrize("damage", [name for name in DAMAGE_FUNCTIONS if name != "restore_backup"])
async def test_loss_is_detected_without_checkpoint(open_database, home, damage):
    Credentials(home).get_hash_key(shared=False)
    database = open_database()
    await DatabaseLabelStore(database).save_labels({1: PRIVATE_RECORD}, ConversationRecord(1, turn=1, locked_until=4))
    database.close()
    remove_checkpoint_data(home)
    DAMAGE_FUNCTIONS[damage](home)

    # A budget query recreates the tables without reading labels.
    await BudgetStore(open_database(), BudgetsConfig()).get_usage_today()
    with pytest.raises(LabelsLostError):
        await look_up_keys(open_database())


async def test_store_without_checkpoint_opens_and_is_then_monitored(open_database, home):
    database = open_database()
    await save_private_label(database, 1)
    database.close()
    remove_checkpoint_data(home)
    assert await look_up_keys(open_database(), 1) == {1}
    execute_sql(home, "DELETE FROM marks")
    with pytest.raises(LabelsLostError):
        await look_up_keys(open_database())


async def test_hash_key_without_store_or_marker_is_loss_until_recovery(open_database, home):
    """Version 0.1.0 could create `hash-key` without a store, and wrote no marker for a new store."""
    home.mkdir()
    (home / "hash-key").write_text("0" * 64)
    with pytest.raises(LabelsLostError):
        await look_up_keys(open_database())
    assert (await recover_store(open_database())).loss is Loss.REPLACED
    assert await look_up_keys(open_database()) == set()


@pytest.mark.parametrize("has_hash_key", [False, True])
async def test_concurrent_first_start_is_healthy(open_database, home, monkeypatch, has_hash_key):
    monkeypatch.setattr(sqlite_file, "_BUSY_TIMEOUT_SECONDS", 30)
    monkeypatch.setattr(sqlite_file, "_OPEN_TIMEOUT_SECONDS", 30)
    if has_hash_key:
        Credentials(home).get_hash_key(shared=False)
    assert await asyncio.gather(*(look_up_keys(open_database()) for _ in range(6))) == [set()] * 6


async def test_moved_state_directory_is_healthy(open_database, home, tmp_path):
    database = open_database()
    await save_private_label(database, 1)
    shutil.copytree(home, tmp_path / "copy")
    await save_private_label(database, 2)
    assert await look_up_keys(open_database(tmp_path / "copy"), 1, 2) == {1}


@pytest.mark.parametrize("content", [b"", b"\0" * 64, b"\xff sqlite"])
async def test_damaged_checkpoint_is_rewritten(open_database, home, content):
    database = open_database()
    await save_private_label(database, 1)
    database.close()
    (home / "recovery/checkpoint").write_bytes(content)
    assert await look_up_keys(open_database(), 1) == {1}
    assert (home / "recovery/checkpoint").read_text().startswith("sqlite ")


async def test_pending_labels_are_replayed_by_another_process(open_database, home, monkeypatch):
    monkeypatch.setattr(pending, "MAX_REPLAY_BATCHES", 2)
    database = open_database()
    await look_up_keys(database)
    await save_while_locked(database, home, 1, 2, 3, 4, 5)
    assert await look_up_keys(open_database(), 1, 2, 3, 4, 5) == {1, 2, 3, 4, 5}
    assert not list((home / "recovery/pending").iterdir())


async def test_damaged_pending_file_is_loss(open_database, home):
    database = open_database()
    await look_up_keys(database)
    await save_while_locked(database, home, 1)
    next((home / "recovery/pending").iterdir()).write_bytes(b"")
    assert (await recover_store(open_database())).loss is Loss.UNSAVED


async def test_labels_recorded_under_another_key_are_loss(open_database):
    await look_up_keys(open_database())
    with pytest.raises(StoreError, match="another hashing key"):
        await save_private_label(open_database(key_check=2), 1)
    with pytest.raises(LabelsLostError):
        await look_up_keys(open_database())


async def test_labels_in_memory_block_other_processes_until_written(open_database, home, full_disk):
    database = open_database()
    other_database = open_database()
    await look_up_keys(database)
    await save_while_locked(database, home, 1)
    with pytest.raises(StoreError, match="another process"):
        await look_up_keys(other_database, 1)
    assert "another process" in other_database.error_message
    assert await look_up_keys(database, 1) == {1}
    assert await look_up_keys(other_database, 1) == {1}
    assert other_database.error_message is None


async def test_stop_with_labels_in_memory_is_loss(open_database, home, full_disk):
    database = open_database()
    await look_up_keys(database)
    await save_while_locked(database, home, 1)
    database.close()
    assert (await recover_store(open_database())).loss is Loss.UNSAVED
    assert not list((home / "recovery/pending").iterdir())


async def test_memory_overflow_is_loss(open_database, home, full_disk, monkeypatch):
    monkeypatch.setattr(pending, "MAX_MEMORY_BATCHES", 2)
    database = open_database()
    await look_up_keys(database)
    await save_while_locked(database, home, 1, 2, 3)
    with pytest.raises(LabelsLostError, match="could not be saved"):
        await look_up_keys(database)
    await recover_store(open_database())
    assert await look_up_keys(database, 1, 2, 3) == {1, 2}


async def test_recovery_quarantines_corrupt_file(open_database, home):
    database = open_database()
    await DatabaseLabelStore(database).save_labels(dict.fromkeys(range(1, 3000), PRIVATE_RECORD), None)
    database.close()
    content = (home / "store.sqlite").read_bytes()[:-10_000]
    (home / "store.sqlite").write_bytes(content)
    result = await recover_store(open_database())
    assert (result.damaged_directory / "store.sqlite").read_bytes() == content
    assert (await DatabaseLabelStore(open_database()).look_up_labels([], None)).recovery_id


async def test_recovery_does_not_modify_locked_store(open_database, home):
    await save_private_label(open_database(), 1)
    with lock_store(home), pytest.raises(StoreError, match="locked"):
        await recover_store(open_database())
    assert await look_up_keys(open_database(), 1) == {1}


@pytest.mark.parametrize("seed", range(5))
async def test_lookup_returns_every_private_label_or_raises(open_database, home, seed):
    rng = random.Random(seed)
    databases = [open_database(), open_database()]
    expected_keys = set()
    is_damaged = False
    await look_up_keys(databases[0])
    create_backup(home)
    for key in range(1, 40):
        database = rng.choice(databases)
        action = rng.choice(["save", "save", "save_while_locked", "restart", "backup", "damage"])
        if action == "save":
            await save_private_label(database, key)
            expected_keys.add(key)
        elif action == "save_while_locked":
            await save_while_locked(database, home, key)
            expected_keys.add(key)
        elif action == "restart":
            database.close()
            databases[databases.index(database)] = open_database()
        elif action == "backup":
            create_backup(home)
        else:
            rng.choice([restore_backup, delete_all_files, DAMAGE_FUNCTIONS["empty_marks"]])(home)
            is_damaged = True
        try:
            assert await look_up_keys(rng.choice(databases), *expected_keys) == expected_keys
        except LabelsLostError:
            assert is_damaged
            await recover_store(rng.choice(databases))
            expected_keys.clear()
        is_damaged = False
