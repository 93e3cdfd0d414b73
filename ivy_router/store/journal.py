"""The journal: one JSON line per turn, in three rotating files that several processes can share."""

import logging
import os
import threading
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from itertools import chain, pairwise
from pathlib import Path
from queue import SimpleQueue

import orjson
from pydantic import TypeAdapter, ValidationError

from ivy_router.state.errors import StoreError
from ivy_router.state.events import TurnEvent

log = logging.getLogger("ivy_router")

MAX_FILE_SIZE_BYTES = 10_000_000
FILE_NAMES = ("journal.jsonl", "journal.1.jsonl", "journal.2.jsonl")  # Newest first.
MAX_QUEUED_EVENTS = 10_000
_MAX_BATCH_EVENTS = 200
_LOCK_TIMEOUT_SECONDS = 10.0
_CLOSE_TIMEOUT_SECONDS = 5.0
_JSON_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS


class Journal:
    """The journal in `state_directory`. A thread writes it, so a slow or full disk drops events and fails no turn."""

    def __init__(self, state_directory: Path) -> None:
        self.directory = state_directory / "journal"
        self.lost_count = 0  # The events that could not be written.
        self.error_message: str | None = None  # Why the last write failed.
        self.skipped_count = 0  # The lines that `read` could not parse.
        self._paths = [self.directory / name for name in FILE_NAMES]
        self._queue: SimpleQueue[TurnEvent | None] = SimpleQueue()  # None stops the writer thread.
        self._writer_thread: threading.Thread | None = None

    def append(self, event: TurnEvent) -> None:
        """Queue `event` without blocking. If the queue is full, count it in `lost_count`."""
        if self._writer_thread is None:
            writer_thread = threading.Thread(target=self._run_writer, name="ivy-journal", daemon=True)
            writer_thread.start()
            self._writer_thread = writer_thread
        if self._queue.qsize() < MAX_QUEUED_EVENTS:
            self._queue.put(event)
        else:
            self._record_loss(1, f"the disk is too slow, and the queue is full at {MAX_QUEUED_EVENTS} events")

    def close(self) -> None:
        """Write the queued events, waiting at most `_CLOSE_TIMEOUT_SECONDS` for the disk."""
        if self._writer_thread:
            self._queue.put(None)
            self._writer_thread.join(_CLOSE_TIMEOUT_SECONDS)
            self._writer_thread = None

    def read(self) -> Iterator[TurnEvent]:
        """Yield every event, oldest first. Count a corrupt line, or one of another version, in `skipped_count`."""
        if not self.directory.exists():
            return
        event_adapter = TypeAdapter(TurnEvent)
        try:
            with ExitStack() as stack:
                with self._create_lock():  # Needed only while opening: rotation does not affect an open file.
                    files = [stack.enter_context(path.open("rb")) for path in reversed(self._paths) if path.exists()]
                for line in chain.from_iterable(files):
                    if not line.strip():
                        continue
                    try:
                        yield event_adapter.validate_json(line.removeprefix(BOM_UTF8), strict=True)
                    except ValidationError:
                        self.skipped_count += 1
        except OSError as error:
            raise StoreError(f"Cannot read the journal in {self.directory}: {_describe_error(error)}.") from None

    def _run_writer(self) -> None:
        while True:
            batch = [self._queue.get()]
            while len(batch) < _MAX_BATCH_EVENTS and not self._queue.empty():
                batch.append(self._queue.get())
            events = [event for event in batch if event is not None]
            if events:
                self._write_events(events)
            if len(events) < len(batch):
                return

    def _write_events(self, events: list[TurnEvent]) -> None:
        try:
            self._append_lines(b"".join(orjson.dumps(event, option=_JSON_OPTIONS) for event in events))
        except Exception as error:
            self._record_loss(len(events), _describe_error(error))
        else:
            self.error_message = None

    def _append_lines(self, lines: bytes) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        current_path = self._paths[0]
        with self._create_lock():
            if current_path.exists() and current_path.stat().st_size + len(lines) >= MAX_FILE_SIZE_BYTES:
                self._rotate_files()
            with open(current_path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.seek(max(file.tell() - 1, 0))
                if file.read(1) not in (b"", b"\n"):  # A line that a crash truncated must not corrupt the next one.
                    lines = b"\n" + lines
                file.write(lines)

    def _rotate_files(self) -> None:
        for older_path, newer_path in pairwise(reversed(self._paths)):
            if newer_path.exists():
                newer_path.replace(older_path)

    def _create_lock(self) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(self.directory / ".lock", timeout=_LOCK_TIMEOUT_SECONDS, mode=0o600)

    def _record_loss(self, event_count: int, error_message: str) -> None:
        if self.error_message is None:
            log.warning("The journal in %s is losing events: %s. Turns are unaffected.", self.directory, error_message)
        self.lost_count += event_count
        self.error_message = error_message


def _describe_error(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "another process holds its lock"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__
