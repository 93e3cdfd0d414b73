"""Label writes, expiry and schema migrations, on SQLite."""

import random
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from ivy_router.state.errors import StoreError
from ivy_router.state.records import ConversationRecord, LabelRecord, StoredLabel
from ivy_router.store import expiry, schema
from ivy_router.store.labels import DatabaseLabelStore
from tests.store.label_loss import PRIVATE_RECORD, PUBLIC_RECORD, look_up_keys, save_private_label
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_private_message,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL


def count_rows(state_directory, table_name):
    with closing(sqlite3.connect(state_directory / "store.sqlite")) as connection:
        return connection.execute(f"SELECT count(*) FROM {table_name}").fetchone()[0]


async def test_stored_label_is_never_lowered(open_database):
    label_store = DatabaseLabelStore(open_database())
    for label in (StoredLabel.PUBLIC, StoredLabel.PRIVATE, StoredLabel.CLOUD):
        await label_store.save_labels({5: LabelRecord(label)}, None)
    assert (await label_store.look_up_labels([5, 6], None)).records == {5: PRIVATE_RECORD}


async def test_stale_writer_cannot_shorten_sticky_counter(open_database):
    label_store = DatabaseLabelStore(open_database())
    for turn, locked_until in ((50, 0), (1, 4), (50, 0)):
        await label_store.save_labels({}, ConversationRecord(9, turn=turn, locked_until=locked_until))
    conversation = (await label_store.look_up_labels([], 9)).conversation
    assert conversation.turn == 50
    assert conversation.locked_until == 53


async def test_pruning_bounds_row_counts_and_retains_private_labels(open_database, home, monkeypatch):
    for limit_name in ("MAX_PUBLIC_LABELS", "MAX_PRIVATE_LABELS", "MAX_CONVERSATIONS"):
        monkeypatch.setattr(expiry, limit_name, 50)
    database = open_database()
    label_store = DatabaseLabelStore(database)
    make_key = partial(random.Random(1).getrandbits, 63)
    private_keys = [make_key() for _ in range(300)]
    for key in private_keys:
        await label_store.save_labels({key: PRIVATE_RECORD, make_key(): PUBLIC_RECORD}, ConversationRecord(key))

    await database.write(partial(expiry.prune_expired, database))

    assert count_rows(home, "marks") == 100
    assert count_rows(home, "conversations") == 50
    unknown_keys = [make_key() for _ in range(5000)]
    lookup = await label_store.look_up_labels(private_keys + unknown_keys, None)
    assert lookup.records == dict.fromkeys(private_keys, PRIVATE_RECORD)


def test_expired_private_labels_still_block_egress(router, local, cloud, home, monkeypatch):
    canary = make_canary()
    local.reply = make_benign_line(canary)
    reply_text = router.send_chat(make_private_message("Lyon"), session="s").text
    monkeypatch.setattr(expiry, "RETENTION_SECONDS", -1)
    database = router.runtime.database
    router.run_coroutine(database.write(partial(expiry.prune_expired, database)))
    assert count_rows(home, "marks") == 0
    assert count_rows(home, "conversations") == 0

    response = router.send_chat([make_assistant_message(reply_text), make_user_message(HARD_PROMPT)], "cloud")

    assert response.model == CLOUD_MODEL
    assert not cloud.has_received(canary)
    assert router.send_chat(EASY_PROMPTS[0], "cloud", "s").model == LOCAL_MODEL


async def test_migration_runs_once_and_older_version_then_rejects_store(open_database, monkeypatch):
    await save_private_label(open_database(), 5)
    migration_calls = []
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, migration_calls.append])
        for _ in range(2):
            assert await look_up_keys(open_database(), 5) == {5}
    assert len(migration_calls) == 1
    with pytest.raises(StoreError, match="newer"):
        await look_up_keys(open_database(), 5)


async def test_only_public_labels_are_deferred(open_database, home):
    label_store = DatabaseLabelStore(open_database())
    other_store = DatabaseLabelStore(open_database())
    await label_store.save_labels({1: PUBLIC_RECORD}, None)
    assert (await label_store.look_up_labels([1], None)).records == {1: PUBLIC_RECORD}
    for key, label in enumerate(set(StoredLabel) - {StoredLabel.PUBLIC}, start=2):
        await label_store.save_labels({key: LabelRecord(label)}, None)
        lookup = await other_store.look_up_labels([1, key], None)
        assert lookup.records == {1: PUBLIC_RECORD, key: LabelRecord(label)}
    for key in range(100, 300):
        await label_store.save_labels({key: PUBLIC_RECORD}, None)
    assert 100 < count_rows(home, "marks") < 207
    await label_store.flush_pending()
    assert count_rows(home, "marks") == 207
