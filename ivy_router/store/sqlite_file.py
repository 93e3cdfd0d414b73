"""The SQLite store's files: creating them, detecting their replacement, and quarantining corrupt ones."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import URL, Engine, NullPool, create_engine

from ivy_router.config.directories import HASH_KEY_NAME, NEW_STORE_MARKER_NAME, STORE_FILE_NAME

_BUSY_TIMEOUT_SECONDS = 2
_OPEN_TIMEOUT_SECONDS = 3
_SUFFIXES = ("-wal", "-shm", "-journal", "")  # The main file is moved last, so a new one never uses an old log.


class _Signature(NamedTuple):
    inode: int
    size_bytes: int
    modified_ns: int


class SqliteFile:
    """`store.sqlite` in a state directory. SQLite does not notice when another program replaces an open file."""

    def __init__(self, state_directory: Path) -> None:
        self.path = state_directory / STORE_FILE_NAME
        self._signature: _Signature | None = None

    def create_engine(self) -> Engine:
        """Return an engine for the file, without opening it."""
        url = URL.create("sqlite", database=str(self.path))
        options = {"timeout": _BUSY_TIMEOUT_SECONDS, "check_same_thread": False, "isolation_level": None}
        return create_engine(url, poolclass=NullPool, connect_args=options, paramstyle="named")

    @contextmanager
    def prepare_connection(self) -> Iterator[bool]:
        """Create the file if needed, and exclude other processes while the caller connects and migrates.

        Yield whether the state directory shows that a store has existed in it.
        """
        marker_path = self.path.with_name(NEW_STORE_MARKER_NAME)
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._create_lock():
            has_store_files = bool(self._list_files()) or self.path.with_name(HASH_KEY_NAME).exists()
            if not has_store_files:
                marker_path.touch(0o600)  # A crash before the first commit must not look like truncation.
            if not self.has_content():
                self._move_files()
                os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))  # SQLite copies this mode to its logs.
            self.record_signature()
            yield not marker_path.exists()
            marker_path.unlink(missing_ok=True)

    def quarantine_files(self) -> Path | None:
        """Move the store's files to a new subdirectory, and return it. Return None if they hold no data."""
        with self._create_lock():
            directory = self._move_files()
            self.path.with_name(NEW_STORE_MARKER_NAME).unlink(missing_ok=True)
            self.path.touch(0o600)  # Whichever process opens the empty file first records the loss.
        return directory

    def has_content(self) -> bool:
        """Return whether the file exists and is not empty."""
        signature = self._read_signature()
        return signature is not None and signature.size_bytes > 0

    def record_signature(self) -> None:
        """Accept the file's current size and modification time, after a write by this process."""
        self._signature = self._read_signature()

    def is_modified(self) -> bool:
        """Return whether anything else has written, replaced or deleted the file since `record_signature`."""
        return self._read_signature() != self._signature

    def is_replaced(self) -> bool:
        """Return whether the file has been truncated, deleted or swapped since `record_signature`."""
        signature = self._read_signature()
        if signature is None or self._signature is None:
            return True
        return signature.size_bytes == 0 or signature.inode != self._signature.inode

    def accept_own_write(self) -> None:
        """Record the signature after a write by this process, unless the file was replaced during it."""
        if not self.is_replaced():
            self.record_signature()

    def _read_signature(self) -> _Signature | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return _Signature(status.st_ino, status.st_size, status.st_mtime_ns)

    def _create_lock(self) -> AbstractContextManager[object]:
        from filelock import FileLock

        return FileLock(self.path.with_name(".store.lock"), timeout=_OPEN_TIMEOUT_SECONDS, mode=0o600)

    def _list_files(self) -> list[Path]:
        target = self.path.resolve()
        return [path for suffix in _SUFFIXES if (path := target.with_name(target.name + suffix)).exists()]

    def _move_files(self) -> Path | None:
        """Other processes may have these files open and locked, so even empty ones are not reused."""
        paths = self._list_files()
        if not any(path.stat().st_size for path in paths):
            for path in paths:
                path.unlink()
            return None
        directory = Path(tempfile.mkdtemp(prefix=time.strftime("damaged-store-%Y%m%d-%H%M%S-"), dir=paths[0].parent))
        for path in paths:
            path.rename(directory / path.name)
        return directory
