import asyncio
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from ivy_router.config import watcher
from ivy_router.config.watcher import FileWatcher, find_config_file


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("first")
    return path


def test_version_is_stable_without_edit(path):
    file_watcher = FileWatcher(path)
    assert file_watcher.get_version() == file_watcher.get_version()


def test_detects_same_size_edit_within_one_timestamp_tick(path, monkeypatch):
    status = watcher.get_file_status(str(path))
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(watcher, "get_file_status", lambda _: status)
    monkeypatch.setattr(watcher, "time", clock)
    file_watcher = FileWatcher(path)
    first_version = file_watcher.get_version()
    path.write_text("other")
    clock.monotonic = lambda: 3600.0
    assert file_watcher.get_version() != first_version


def test_stops_reading_content_after_one_timestamp_tick(path, monkeypatch):
    monkeypatch.setattr(watcher, "TIMESTAMP_RESOLUTION_SECONDS", -1.0)
    file_watcher = FileWatcher(path)
    first_version = file_watcher.get_version()
    monkeypatch.setattr(Path, "open", lambda *_: pytest.fail("the file was read again"))
    assert file_watcher.get_version() == first_version


def test_detects_new_symlink_target(path, tmp_path):
    link = tmp_path / "link.yaml"
    link.symlink_to(path)
    other_path = tmp_path / "other.yaml"
    other_path.write_text("other")
    file_watcher = FileWatcher(link)
    first_version = file_watcher.get_version()
    link.unlink()
    link.symlink_to(other_path)
    assert file_watcher.get_version() != first_version


async def test_waits_for_rest_of_truncated_file(path, monkeypatch):
    file_watcher = FileWatcher(path)
    file_watcher.get_version()
    path.write_text("se")
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: 0.0, time=lambda: path.stat().st_mtime))
    asyncio.get_running_loop().call_soon(path.write_text, "second")
    version = await file_watcher.wait_until_stable()
    assert version.status.size_bytes == len("second")


def test_pipe_is_not_watched(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert find_config_file(tmp_path / "pipe") is None
