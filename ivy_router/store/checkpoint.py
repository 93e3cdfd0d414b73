"""The newest store version that a state directory has seen, kept outside the database to detect a rollback."""

import logging
import os
import threading
from pathlib import Path
from typing import NamedTuple

from ivy_router.state.errors import StoreError

log = logging.getLogger("ivy_router")
_RECORD_SIZE_BYTES = 64


class Checkpoint(NamedTuple):
    """A store version. Two checkpoints of one `backend` are ordered by age."""

    backend: str
    generation: int
    write_count: int


class CheckpointFile:
    """One fixed-size record, overwritten in place so that an update succeeds on a full disk.

    It is written only after a commit. A crash or a racing process can therefore leave it behind the database, which
    the next read corrects, but never ahead of it.
    """

    def __init__(self, directory: Path, backend: str) -> None:
        self.backend = backend
        self._path = directory / "checkpoint"
        self._newest: Checkpoint | None = None  # survives deletion of the file
        self._stale: Checkpoint | None = None  # the file's content when it could not be overwritten
        self._lock = threading.Lock()

    def read(self) -> Checkpoint | None:
        """Return the newest checkpoint, or None if no store has been used. Raise `StoreError` if it is unreadable."""
        stored = self._read_file()
        if stored is None or stored == self._stale:
            return self._newest
        if self._newest is None or stored.backend != self.backend:
            return stored
        return max(stored, self._newest)

    def advance(self, generation: int, write_count: int) -> None:
        """Record a committed store version, unless a newer one is already recorded."""
        checkpoint = Checkpoint(self.backend, generation, write_count)
        with self._lock:
            self._newest = max(checkpoint, self._newest or checkpoint)
            stored = self._read_file()
            if stored and stored.backend == self.backend and stored >= self._newest:
                return
            try:
                self._write_file(self._newest)
            except OSError as error:
                log.warning("Cannot write %s: %s. Label loss may go undetected.", self._path, error.strerror)
                self._stale = stored

    def _read_file(self) -> Checkpoint | None:
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
            try:
                content = os.read(descriptor, _RECORD_SIZE_BYTES)
            finally:
                os.close(descriptor)
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            raise StoreError(f"cannot read {self._path}: {error.strerror}") from None
        try:
            backend, generation, write_count = content.decode().split()
            return Checkpoint(backend, int(generation), int(write_count))
        except ValueError:  # A corrupt file still shows that a store existed.
            return Checkpoint(self.backend, 0, 0)

    def _write_file(self, checkpoint: Checkpoint) -> None:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(" ".join(map(str, checkpoint)).ljust(_RECORD_SIZE_BYTES).encode())
