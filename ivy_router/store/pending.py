"""A write-ahead queue of label batches that the database has not committed. It holds keyed hashes, never content."""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import orjson

from ivy_router.state.errors import StoreError
from ivy_router.state.records import ConversationRecord, LabelRecord, StoredLabel

if TYPE_CHECKING:
    from filelock import BaseFileLock

MAX_MEMORY_BATCHES = 20_000
MAX_REPLAY_BATCHES = 500  # per transaction
_BATCH_SUFFIX = ".json"
_MARKER_SUFFIX = ".unsaved"


class Batch(NamedTuple):
    """The records of one `LabelStore.save_labels` call."""

    records: dict[int, LabelRecord]
    conversation: ConversationRecord | None

    @property
    def is_restrictive(self) -> bool:
        """Whether losing this batch could let private text reach the cloud."""
        conversation = self.conversation
        if conversation and conversation.locked_until and conversation.turn <= conversation.locked_until:
            return True
        return any(record.label > StoredLabel.PUBLIC for record in self.records.values())


@dataclass(slots=True)
class Backlog:
    """The queue entries for one transaction to commit, oldest first."""

    names: list[str] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    has_loss: bool = False  # a restrictive batch cannot be replayed
    is_blocked: bool = False  # another running process holds restrictive batches in memory only
    is_truncated: bool = False  # there are more than `MAX_REPLAY_BATCHES` entries


class PendingLabels:
    """One file per batch, which any process on the state directory can replay.

    A batch that cannot be written to disk stays in memory. Its process then creates an empty marker file, which needs
    no data block, and holds a lock for it. A marker whose lock is free shows that the process exited with labels.
    """

    def __init__(self, directory: Path, key_check: int) -> None:
        self.in_flight: dict[str, Batch] = {}  # entries that this process is committing now, by name
        self._directory = directory / "pending"
        self._key_check = key_check
        self._memory: dict[str, Batch] = {}
        self._overflow_name: str | None = None
        self._marker_name = uuid.uuid4().hex + _MARKER_SUFFIX
        self._marker_lock: BaseFileLock | None = None
        self._thread_lock = threading.Lock()

    def create_directory(self) -> None:
        """Create the queue's directory in advance, because that fails on a full disk."""
        self._directory.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._directory.parent.mkdir(mode=0o700, exist_ok=True)
        self._directory.mkdir(mode=0o700, exist_ok=True)

    def add(self, batch: Batch) -> str:
        """Queue `batch` on disk, or else in memory, and return the entry's name."""
        name = f"{time.time_ns():020}-{uuid.uuid4().hex}{_BATCH_SUFFIX}"
        try:
            self._write_batch(name, batch)
        except OSError:
            self._buffer_batch(name, batch)
        return name

    def has_backlog(self) -> bool:
        """Return whether any entry, of any process, is waiting for a replay."""
        return next(self._iterate_names(), None) is not None

    def read_backlog(self) -> Backlog:
        """Return the oldest waiting entries. They stay queued until `remove` is called."""
        names = sorted(self._iterate_names())
        backlog = Backlog(is_truncated=len(names) > MAX_REPLAY_BATCHES)
        for name in names[:MAX_REPLAY_BATCHES]:
            if name.endswith(_MARKER_SUFFIX) and self._is_owner_running(name):
                backlog.is_blocked = True
                continue
            try:
                batch = self._read_batch(name)
            except FileNotFoundError:  # Another process has committed it.
                continue
            backlog.names.append(name)
            if batch is None:
                backlog.has_loss = True
            else:
                backlog.batches.append(batch)
        return backlog

    def remove(self, names: list[str]) -> None:
        """Remove the entries `names`, once they or their loss are committed."""
        with self._thread_lock:
            for name in names:
                if name == self._overflow_name:
                    self._overflow_name = None
                elif self._memory.pop(name, None) is None:
                    with suppress(OSError):  # A second replay is idempotent.
                        (self._directory / name).unlink()
            if self._marker_lock and not self._memory and not self._overflow_name:
                with suppress(OSError):
                    (self._directory / self._marker_name).unlink(missing_ok=True)
                    self._release_marker_lock()

    def close(self) -> None:
        """Try once more to write the batches in memory to disk. If any remains, its marker reports the loss."""
        with suppress(OSError):
            for name, batch in list(self._memory.items()):
                self._write_batch(name, batch)
                self.remove([name])
        self._release_marker_lock()

    def _iterate_names(self) -> Iterator[str]:
        if self._overflow_name:
            yield self._overflow_name
        yield from (name for name in list(self._memory) if name not in self.in_flight)
        try:
            with os.scandir(self._directory) as entries:
                for entry in entries:
                    if entry.name in self.in_flight or entry.name == self._marker_name:
                        continue
                    if not entry.name.startswith(".") and entry.name.endswith((_BATCH_SUFFIX, _MARKER_SUFFIX)):
                        yield entry.name
        except FileNotFoundError, NotADirectoryError:
            return
        except OSError as error:
            raise StoreError(f"cannot list {self._directory}: {error.strerror}") from None

    def _write_batch(self, name: str, batch: Batch) -> None:
        records = [(key, *record) for key, record in batch.records.items()]
        content = orjson.dumps({"key_check": self._key_check, "records": records, "conversation": batch.conversation})
        if not self._directory.is_dir():
            self.create_directory()
        temporary_path = self._directory / f".{name}"
        try:
            with os.fdopen(os.open(temporary_path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(content)
            temporary_path.replace(self._directory / name)
        except OSError:
            temporary_path.unlink(missing_ok=True)
            raise

    def _read_batch(self, name: str) -> Batch | None:
        """Return the batch of the entry `name`, or None if that entry represents lost labels."""
        if name == self._overflow_name:
            return None
        if batch := self._memory.get(name):
            return batch
        try:
            content = orjson.loads((self._directory / name).read_bytes())
            records = {
                int(key): LabelRecord(StoredLabel(label), int(source_digest))
                for key, label, source_digest in content["records"]
            }
            batch = Batch(records, ConversationRecord(**content["conversation"]) if content["conversation"] else None)
            if content["key_check"] == self._key_check:
                return batch
            return None if batch.is_restrictive else Batch({}, None)  # Hashes under another key match nothing.
        except ValueError, TypeError, KeyError:
            return None

    def _buffer_batch(self, name: str, batch: Batch) -> None:
        with self._thread_lock:
            if len(self._memory) < MAX_MEMORY_BATCHES:
                self._memory[name] = batch
            elif batch.is_restrictive:
                self._overflow_name = f"overflow-{name}"
            if batch.is_restrictive:
                with suppress(OSError):  # A read-only directory can record nothing.
                    if self._marker_lock is None:
                        marker_lock = self._create_lock(self._marker_name)
                        marker_lock.acquire()
                        self._marker_lock = marker_lock
                    (self._directory / self._marker_name).touch(0o600)

    def _create_lock(self, marker_name: str) -> BaseFileLock:
        from filelock import FileLock

        return FileLock(self._directory / f".{marker_name}.lock", timeout=0, mode=0o600, thread_local=False)

    def _release_marker_lock(self) -> None:
        if self._marker_lock:
            _delete_lock(self._marker_lock)
            self._marker_lock = None

    def _is_owner_running(self, marker_name: str) -> bool:
        marker_lock = self._create_lock(marker_name)
        try:
            marker_lock.acquire()
        except TimeoutError:
            return True
        _delete_lock(marker_lock)
        return False


def _delete_lock(lock: BaseFileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
