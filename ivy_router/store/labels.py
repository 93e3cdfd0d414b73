"""Reads and writes labels and conversation records, and verifies on each access that no label is lost."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, bindparam, select

from ivy_router.state.errors import LabelsLostError, StoreError
from ivy_router.state.records import STICKY_TURNS, ConversationRecord, LabelLookup, LabelRecord, StoredLabel
from ivy_router.store.backend_switch import has_switched_backend, import_labels
from ivy_router.store.checkpoint import Checkpoint
from ivy_router.store.database import Database, Query
from ivy_router.store.expiry import compute_filter_bits, prune_expired
from ivy_router.store.integrity import (
    STATE_QUERY,
    StoreState,
    find_loss,
    has_archived_labels,
    has_locked_conversation,
    read_state,
    sample_labels,
    start_generation,
    write_state,
)
from ivy_router.store.pending import Backlog, Batch
from ivy_router.store.schema import WRITE_LOCK_QUERY, Loss, conversations
from ivy_router.store.statements import (
    ARCHIVED_LABEL,
    CONVERSATION_FIELDS,
    build_conversation_upsert,
    build_label_query,
    build_label_upsert,
)

_PRUNE_INTERVAL_ROWS = 4000
_MAX_DEFERRED_RECORDS = 64
_MAX_INLINE_READ_KEYS = 2000


class _Commit(NamedTuple):
    """The state that a transaction wrote, and the backlog that it replayed."""

    state: StoreState
    backlog: Backlog


class DatabaseLabelStore:
    """The `LabelStore` in `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending = database.pending
        self._deferred_records: dict[int, LabelRecord] = {}
        self._rows_since_pruning = _PRUNE_INTERVAL_ROWS
        self._has_recovered = False
        self._label_sql = database.compile_statement(build_label_query(database))
        self._conversation_sql = database.compile_statement(
            select(*conversations.c[*CONVERSATION_FIELDS]).where(conversations.c.key == bindparam("key"))
        )
        self._label_upsert = build_label_upsert(database)
        self._conversation_upsert = build_conversation_upsert(database)

    async def look_up_labels(self, keys: Collection[int], conversation_key: int | None) -> LabelLookup:
        """Return the records under `keys`, and the label and state of the conversation `conversation_key`.

        Raises:
            LabelsLostError: A loss was detected, and `clear_loss` has not been called since.
            StoreError: The read failed, or pending labels cannot be written, so the result would be incomplete.
        """
        try:
            return await self._read_verified_records(keys, conversation_key)
        except LabelsLostError:
            raise
        except Exception as error:
            raise self._database.report_failure(error) from None

    async def save_labels(self, records: dict[int, LabelRecord], conversation: ConversationRecord | None) -> None:
        """Raise the stored labels to `records`, and save `conversation`.

        Public labels alone are deferred to a later write, because a reply with no record takes the label of its
        context. After a recovery such a reply is withheld, so nothing is deferred.
        """
        is_deferrable = conversation is None and all(record.label is StoredLabel.PUBLIC for record in records.values())
        if is_deferrable and not self._has_recovered and len(self._deferred_records) < _MAX_DEFERRED_RECORDS:
            self._deferred_records |= records
        else:
            await self._save_records(records, conversation)

    async def flush_pending(self) -> None:
        """Write the deferred records, and the batches that an outage left pending."""
        if self._deferred_records:
            await self._save_records({}, None)
        if self._pending.has_backlog():
            await self._replay_backlog()

    async def clear_loss(self) -> Loss | None:
        """Replay pending labels, then accept the store as it is. Return the loss that was cleared, if any."""

        def write_recovered_state(connection: Connection) -> tuple[StoreState, Loss | None]:
            connection.execute(WRITE_LOCK_QUERY)
            previous_state = read_state(connection)
            if not previous_state.loss:
                return previous_state, None
            state = start_generation(sample_labels(connection, previous_state), self._database.checkpoint.read())
            state = replace(state, loss=0, recovery_generation=state.generation)
            write_state(self._database, connection, state, previous_state)
            return state, Loss(previous_state.loss)

        await self._replay_backlog()
        state, loss = await self._database.write(write_recovered_state)
        self._database.checkpoint.advance(state.generation, state.write_count)
        return loss

    async def _read_verified_records(self, keys: Collection[int], conversation_key: int | None) -> LabelLookup:
        if self._pending.has_backlog():
            await self._replay_backlog()
        checkpoint = self._database.checkpoint.read()
        lookup, state = await self._read_records(keys, conversation_key)
        may_have_loss = has_switched_backend(self._database, checkpoint) or find_loss(state, checkpoint) is not None
        if not state.generation or (may_have_loss and not state.loss):
            await self._replay_backlog()  # It repeats the check under the write lock, and stores the result.
            lookup, state = await self._read_records(keys, conversation_key)
        elif not may_have_loss and not _is_checkpoint_current(checkpoint, state):
            self._database.checkpoint.advance(state.generation, state.write_count)
        self._has_recovered = state.recovery_generation > 0
        if loss := find_loss(state, None):
            message = f"privacy labels were lost: {loss.description}; run `ivy-router store recover`"
            self._database.label_loss_message = message
            raise LabelsLostError(message)
        self._database.label_loss_message = None
        return lookup

    async def _read_records(
        self, keys: Collection[int], conversation_key: int | None
    ) -> tuple[LabelLookup, StoreState]:
        all_keys = list(keys) if conversation_key is None else [*keys, conversation_key]
        keys_parameter = all_keys if self._database.is_shared else orjson.dumps(all_keys).decode()
        queries = [Query(self._label_sql, {"keys": keys_parameter})]
        if conversation_key is not None:
            queries.append(Query(self._conversation_sql, {"key": conversation_key}))
        queries.append(Query(STATE_QUERY, {}))

        records = self._get_uncommitted_records(all_keys)
        label_rows, *conversation_results, state_rows = await self._database.fetch_rows(
            queries, is_small=len(all_keys) <= _MAX_INLINE_READ_KEYS
        )
        _merge_label_rows(records, label_rows)
        conversation = None
        if conversation_key is not None:
            has_label = conversation_key in records
            conversation = _parse_conversation(conversation_key, conversation_results[0], has_label=has_label)
        state = StoreState.from_rows(state_rows)
        return LabelLookup(records, conversation, state.recovery_generation), state

    def _get_uncommitted_records(self, keys: list[int]) -> dict[int, LabelRecord]:
        records: dict[int, LabelRecord] = {}
        in_flight_records = (batch.records for batch in self._pending.in_flight.values())
        for uncommitted_records in (self._deferred_records, *in_flight_records):
            for key in uncommitted_records.keys() & keys:
                _merge_record(records, key, uncommitted_records[key])
        return records

    async def _save_records(self, records: dict[int, LabelRecord], conversation: ConversationRecord | None) -> None:
        """Write the arguments and the deferred records. If the write fails, they stay queued for a replay."""
        batch = Batch(dict(records), conversation)
        for key, record in self._deferred_records.items():
            _merge_record(batch.records, key, record)
        self._deferred_records = {}

        should_prune = self._rows_since_pruning >= _PRUNE_INTERVAL_ROWS
        if should_prune:
            self._rows_since_pruning = 0
        self._rows_since_pruning += 1 + len(batch.records)

        if batch.is_restrictive:
            await self._save_restrictive_batch(batch, should_prune=should_prune)
        else:
            await self._save_public_batch(batch, should_prune=should_prune)

    async def _save_restrictive_batch(self, batch: Batch, *, should_prune: bool) -> None:
        """Queue `batch` before its transaction starts, so that it survives a crash during the wait for a lock."""
        entry_name = self._pending.add(batch)
        self._pending.in_flight[entry_name] = batch
        try:
            await self._commit_entries(Backlog([entry_name], [batch]), should_prune=should_prune)
        finally:
            del self._pending.in_flight[entry_name]

    async def _save_public_batch(self, batch: Batch, *, should_prune: bool) -> None:
        try:
            if should_prune:
                await self._commit_entries(Backlog([], [batch]), should_prune=True)
            else:
                await self._database.write(partial(self._write_batches, batches=[batch]))
        except StoreError:
            if batch.records or batch.conversation:
                self._pending.add(batch)
            raise

    async def _replay_backlog(self) -> None:
        while True:
            commit = await self._commit_entries(Backlog())
            if commit.backlog.is_blocked:
                raise StoreError("another process holds labels that it could not write to the store or to disk")
            if not commit.backlog.is_truncated:
                return

    async def _commit_entries(self, new_entries: Backlog, *, should_prune: bool = False) -> _Commit:
        """Commit the backlog and `new_entries` in one transaction, then remove them from the queue."""

        def record_commit(commit: _Commit) -> None:
            self._database.checkpoint.advance(commit.state.generation, commit.state.write_count)
            self._pending.remove([*commit.backlog.names, *new_entries.names])

        operation = partial(self._verify_and_write, new_batches=new_entries.batches, should_prune=should_prune)
        return await self._database.write(operation, record_commit)

    def _verify_and_write(self, connection: Connection, *, new_batches: list[Batch], should_prune: bool) -> _Commit:
        """Check for loss first, because the write would hide it. Then write the backlog and `new_batches`."""
        if self._database.is_shared:
            connection.execute(WRITE_LOCK_QUERY)
        checkpoint = self._database.checkpoint.read()
        backlog = self._pending.read_backlog()
        previous_state = read_state(connection)
        state = self._verify_state(connection, previous_state, checkpoint, backlog)
        batches = [*backlog.batches, *new_batches]
        self._write_batches(connection, batches)
        if any(batch.is_restrictive for batch in batches):
            sample_key = _find_sample_key(batches, default=state.sample_key)
            state = replace(state, write_count=state.write_count + 1, sample_key=sample_key)
        if should_prune:
            prune_expired(self._database, connection)
            state = replace(state, has_faded=int(has_archived_labels(connection)))
        write_state(self._database, connection, state, previous_state)
        return _Commit(state, backlog)

    def _verify_state(
        self, connection: Connection, previous_state: StoreState, checkpoint: Checkpoint | None, backlog: Backlog
    ) -> StoreState:
        """Return `previous_state` with any loss set. First use and a new loss each start a generation."""
        has_switched = has_switched_backend(self._database, checkpoint)
        loss = find_loss(previous_state, None if has_switched else checkpoint)
        state = previous_state
        if not previous_state.generation:
            state = sample_labels(connection, state)
            if not state.write_count and has_locked_conversation(connection):
                loss = loss or Loss.EMPTIED
        if backlog.has_loss:
            loss = loss or Loss.UNSAVED
        state = replace(state, loss=loss or 0)
        if has_switched:
            state = import_labels(self._database, connection, state, checkpoint)
        if not previous_state.generation or state.loss != previous_state.loss:
            state = start_generation(state, checkpoint)
        return state

    def _write_batches(self, connection: Connection, batches: list[Batch]) -> None:
        timestamp = time.time()
        for records, conversation in batches:
            label_rows = [
                {"key": key, "mark": int(record.label), "basis": record.source_digest, "written": timestamp}
                for key, record in sorted(records.items())
            ]
            if label_rows:
                connection.execute(self._label_upsert, label_rows)
            if conversation:
                conversation_row = {name: getattr(conversation, name) for name in CONVERSATION_FIELDS}
                connection.execute(self._conversation_upsert, conversation_row | {"written": timestamp})


def _is_checkpoint_current(checkpoint: Checkpoint | None, state: StoreState) -> bool:
    if checkpoint is None:
        return False
    return checkpoint.generation == state.generation and checkpoint.write_count == state.write_count


def _merge_record(records: dict[int, LabelRecord], key: int, record: LabelRecord) -> None:
    """Set `records[key]` to `record`, unless it is already higher."""
    records[key] = max(record, records.get(key, record))


def _merge_label_rows(records: dict[int, LabelRecord], rows: Iterable[Sequence[Any]]) -> None:
    """Merge `rows`, the result of `build_label_query`, into `records`."""
    for key, label, digest_or_bits in rows:
        if label != ARCHIVED_LABEL:
            _merge_record(records, key, LabelRecord(StoredLabel(label), digest_or_bits))
        elif not compute_filter_bits(key) & ~digest_or_bits:
            _merge_record(records, key, LabelRecord(StoredLabel.PRIVATE))


def _parse_conversation(key: int, rows: Sequence[Sequence[Any]], *, has_label: bool) -> ConversationRecord:
    if rows:
        return ConversationRecord(*rows[0])
    # A conversation with a label has had a private turn. Its record has expired, so its sticky counter restarts.
    return ConversationRecord(key, locked_until=STICKY_TURNS if has_label else 0)


def _find_sample_key(batches: list[Batch], *, default: int) -> int:
    """Return the key of a restrictive label in the newest batch that has one, or else `default`."""
    for batch in reversed(batches):
        for key, record in batch.records.items():
            if record.label > StoredLabel.PUBLIC:
                return key
    return default
