"""Enabling the journal, and its files under rotation, corruption and disk failure."""

import subprocess
import sys
import threading
from codecs import BOM_UTF8
from stat import S_IMODE

import pytest

from ivy_router.config.loader import parse_config
from ivy_router.state.errors import ConfigError
from ivy_router.state.events import TurnEvent
from ivy_router.store import journal as journal_module
from ivy_router.store.journal import FILE_NAMES, Journal
from ivy_router.telemetry.recorder import TurnRecorder
from tests.support.factories import EASY_PROMPTS
from tests.support.router import wait_until

MODELS = [{"name": "tiny", "provider": "embedded"}]
# `patch.multiple` raises if a constant does not exist.
WRITER_SCRIPT = """
import sys
from pathlib import Path
from unittest.mock import patch
from ivy_router.state.events import TurnEvent
from ivy_router.store import journal as journal_module

with patch.multiple(journal_module, MAX_FILE_SIZE_BYTES=60_000, _MAX_BATCH_EVENTS=3):
    journal = journal_module.Journal(Path(sys.argv[1]))
    for timestamp in range(int(sys.argv[2]), 900, 3):
        journal.append(TurnEvent(1, timestamp, "tool", None, None, None, None, {}, [], [], [], []))
    journal.close()
"""


def write_events(home, timestamps):
    journal = Journal(home)
    for timestamp in timestamps:
        journal.append(TurnEvent(1, timestamp, "tool", None, None, None, None, {}, [], [], [], []))
    journal.close()
    return journal


@pytest.mark.parametrize(
    ("flag", "environment_value", "config_value", "expected"),
    [
        (None, None, False, False),
        (None, "", True, True),
        (None, " Yes", False, True),
        (None, "0", True, False),
        (True, "0", False, True),
        (False, "1", True, False),
    ],
)
def test_precedence_is_flag_then_environment_then_config(
    home, monkeypatch, flag, environment_value, config_value, expected
):
    if environment_value is not None:
        monkeypatch.setenv("IVY_ROUTER_JOURNAL", environment_value)
    config = parse_config({"models": MODELS, "journal": {"enabled": config_value}})
    assert (TurnRecorder(config, home, flag).journal is not None) == expected


def test_non_boolean_environment_value_is_rejected(home, monkeypatch):
    monkeypatch.setenv("IVY_ROUTER_JOURNAL", "/tmp/journal")
    with pytest.raises(ConfigError, match="1 or 0"):
        TurnRecorder(parse_config({"models": MODELS}), home, None)


def test_journal_is_disabled_by_default(router):
    router.send_chat(EASY_PROMPTS[0])
    router.restart()
    assert not (router.state_directory / "journal").exists()


def test_rotation_retains_newest_events_in_owner_only_files(home, monkeypatch):
    monkeypatch.setattr(journal_module, "MAX_FILE_SIZE_BYTES", 2000)
    monkeypatch.setattr(journal_module, "_MAX_BATCH_EVENTS", 4)
    journal = write_events(home, range(200))
    paths = list(journal.directory.glob("*.jsonl"))
    assert {path.name for path in paths} == set(FILE_NAMES)
    for path in paths:
        assert path.stat().st_size <= 2000
        assert S_IMODE(path.stat().st_mode) == 0o600
    assert S_IMODE(journal.directory.stat().st_mode) == 0o700
    timestamps = [turn.at for turn in journal.read()]
    assert timestamps == list(range(200 - len(timestamps), 200))
    assert len(timestamps) > 16


def test_concurrent_processes_lose_no_events_across_rotations(home):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, str(home), str(offset)]) for offset in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    journal = Journal(home)
    assert sorted(turn.at for turn in journal.read()) == list(range(900))
    assert journal.skipped_count == 0
    assert (journal.directory / FILE_NAMES[2]).exists()


def test_corrupt_lines_are_skipped_without_affecting_valid_lines(home):
    path = write_events(home, [1]).directory / FILE_NAMES[0]
    valid_line = path.read_bytes().rstrip()
    corrupt_lines = [
        b"\xff\0",
        b"[]",
        b"[" * 9000,
        valid_line.replace(b'"version":1', b'"version":2'),
        valid_line.replace(b':1,"o', b':1e300,"o'),
        valid_line[:40],
    ]
    path.write_bytes(b"\r\n".join([BOM_UTF8 + valid_line, b"", *corrupt_lines]))
    journal = write_events(home, [2])
    assert [turn.at for turn in journal.read()] == [1, 2]
    assert journal.skipped_count == len(corrupt_lines)


def test_unwritable_journal_recovers_without_failing_turns(start_router, home, caplog):
    home.mkdir()
    (home / "journal").write_text("a file at the path of the directory")
    router = start_router(journal={"enabled": True})
    journal = router.runtime.recorder.journal
    assert [router.send_chat(text).status for text in EASY_PROMPTS[:2]] == [200, 200]
    wait_until(lambda: journal.lost_count == 2)
    assert "journal" in router.http.get("/dashboard/status").json()["problems"]
    assert caplog.text.count("losing events") == 1
    (home / "journal").unlink()
    router.send_chat(EASY_PROMPTS[2])
    wait_until(lambda: journal.error_message is None)
    assert len(list(journal.read())) == 1


def test_blocked_disk_drops_events_without_blocking_turns(start_router, monkeypatch):
    disk_unblocked = threading.Event()
    monkeypatch.setattr(Journal, "_append_lines", lambda *_: disk_unblocked.wait())
    monkeypatch.setattr(journal_module, "MAX_QUEUED_EVENTS", 1)
    router = start_router(journal={"enabled": True})
    try:
        assert [router.send_chat(text).status for text in EASY_PROMPTS] == [200] * len(EASY_PROMPTS)
        assert router.runtime.recorder.journal.lost_count >= len(EASY_PROMPTS) - 3
    finally:
        disk_unblocked.set()
