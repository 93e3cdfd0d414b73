"""Change detection for the files that a running router reloads."""

import asyncio
import hashlib
import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ivy_router.config.loader import get_default_config_path

TIMESTAMP_RESOLUTION_SECONDS = 2.0  # of the coarsest file systems
MAX_HASHED_BYTES = 4 * 2**20
DEBOUNCE_SECONDS = 0.02
TRUNCATION_DEBOUNCE_SECONDS = 0.5
MAX_DEBOUNCE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class ConfigFile:
    """The config file to watch. If `is_required` is false, its absence is no error until it has existed once."""

    path: Path
    is_required: bool = True


def find_config_file(path: Path | None) -> ConfigFile | None:
    """Return the file to watch for `path`, or for the default path. Return None for a pipe, which is read once."""
    absolute_path = (path or get_default_config_path()).absolute()
    if absolute_path.exists() and not absolute_path.is_file():
        return None
    return ConfigFile(absolute_path, is_required=path is not None or os.path.lexists(absolute_path))


class FileStatus(NamedTuple):
    """The fields of `stat` that a write, a replacement, a permission change or a new symlink target changes."""

    device: int
    inode: int
    mode: int
    size_bytes: int
    modified_ns: int
    changed_ns: int


class FileVersion(NamedTuple):
    """Identifies the content of a file. `status` is None if `stat` fails."""

    status: FileStatus | None
    digest: bytes | None = None


def get_file_status(path: str) -> FileStatus | None:
    """Return the status of `path`, following symlinks, or None if it is missing or inaccessible."""
    try:
        result = os.stat(path)  # noqa: PTH116 (this runs for every request)
    except OSError:
        return None
    return FileStatus(
        device=result.st_dev,
        inode=result.st_ino,
        mode=result.st_mode,
        size_bytes=result.st_size,
        modified_ns=result.st_mtime_ns,
        changed_ns=result.st_ctime_ns,
    )


class FileWatcher:
    """Reports the version of one small file, usually with a single `stat` call.

    Two writes of the same size within one timestamp tick have the same status. The content is therefore hashed on
    each call until one tick has passed since the status was first observed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._path_string = str(path)
        self._version = FileVersion(None)
        self._hash_deadline: float | None = None
        self._debounce_seconds = DEBOUNCE_SECONDS

    def get_version(self) -> FileVersion:
        """Return a value that differs from every earlier result if the file has changed since."""
        status = get_file_status(self._path_string)
        if status != self._version.status:
            is_truncated = _is_truncated(self._version.status, status)
            self._debounce_seconds = TRUNCATION_DEBOUNCE_SECONDS if is_truncated else DEBOUNCE_SECONDS
            self._hash_deadline = time.monotonic() + TIMESTAMP_RESOLUTION_SECONDS
        if self._hash_deadline is not None:
            if time.monotonic() > self._hash_deadline:
                self._hash_deadline = None
            self._version = FileVersion(status, self._hash_content(status))
        return self._version

    async def wait_until_stable(self) -> FileVersion:
        """Wait for a write in progress to end, for at most `MAX_DEBOUNCE_SECONDS`, and return the version.

        A partly written file can be valid and yet lack its privacy rules. The wait is longer if the file has shrunk
        in place, and zero if its last write is old enough.
        """
        deadline = time.monotonic() + MAX_DEBOUNCE_SECONDS
        version = self.get_version()
        debounce_seconds = self._debounce_seconds
        while True:
            # A file is absent for a moment when an editor renames it to a backup before writing.
            age_seconds = max(time.time() - version.status.modified_ns / 1e9, 0.0) if version.status else 0.0
            delay_seconds = min(debounce_seconds - age_seconds, deadline - time.monotonic())
            if delay_seconds <= 0:
                return version
            await asyncio.sleep(delay_seconds)
            previous_version = version
            version = self.get_version()
            if version == previous_version:
                return version
            debounce_seconds = max(debounce_seconds, self._debounce_seconds)

    def _hash_content(self, status: FileStatus | None) -> bytes | None:
        if status and stat.S_ISREG(status.mode):  # opening a pipe would block
            with suppress(OSError), self._path.open("rb") as file:
                return hashlib.sha256(file.read(min(status.size_bytes, MAX_HASHED_BYTES))).digest()
        return None


def _is_truncated(previous: FileStatus | None, current: FileStatus | None) -> bool:
    if previous is None or current is None:
        return False
    return current.inode == previous.inode and current.size_bytes < previous.size_bytes
