"""What the cloud receives after the store loses labels, and after recovery."""

import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import Connection

from ivy_router.store.integrity import StoreState
from tests.store.label_loss import (
    DAMAGE_FUNCTIONS,
    create_private_reply,
    execute_sql,
    get_health,
    lock_store,
    paste_reply,
)
from tests.support.factories import EASY_PROMPTS, HARD_PROMPT, make_benign_line, make_canary, make_private_message
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until


def assert_labels_lost(router, cloud, canary):
    response = paste_reply(router, canary)
    assert response.model == LOCAL_MODEL
    assert "ivy-router store recover" in response.text
    assert "store" in get_health(router)["degraded"]
    assert not cloud.has_received(canary)


def test_running_server_detects_each_loss_and_recovers_without_restart(start_process, local, cloud, home, ivy):
    router = start_process()
    for damage in ("truncate_all_files", "truncate_main_file", "delete_all_files", "empty_marks"):
        canary = create_private_reply(router, local)
        DAMAGE_FUNCTIONS[damage](home)
        assert_labels_lost(router, cloud, canary)
        later_canary = create_private_reply(router, local)

        result = ivy("store", "recover")
        assert result.exit_code == 0
        assert "Recovered" in result.output
        assert get_health(router)["status"] == "ok"
        assert router.send_chat(f"{EASY_PROMPTS[0]} ({make_canary()})", "cloud").model == CLOUD_MODEL
        assert paste_reply(router, later_canary).model == LOCAL_MODEL
        assert not cloud.has_received(later_canary)
    assert "nothing to recover" in ivy("store", "recover").output


def test_lost_write_ahead_log_is_detected_with_key_from_environment(
    start_process, local, cloud, home, ivy, monkeypatch
):
    monkeypatch.setenv("IVY_ROUTER_HASH_KEY", make_canary(32))
    router = start_process()
    router.send_chat(EASY_PROMPTS[0], "cloud")
    execute_sql(home, "PRAGMA wal_checkpoint(TRUNCATE)")
    canary = create_private_reply(router, local)
    router.stop()
    (home / "store.sqlite-wal").unlink()
    router.start()
    assert_labels_lost(router, cloud, canary)
    result = ivy("doctor")
    assert result.exit_code == 1
    assert "Run `ivy-router store recover`." in result.output


def test_kill_during_wait_for_lock_loses_no_label(start_process, local, cloud, home):
    router = start_process()
    router.send_chat(EASY_PROMPTS[0], "cloud")
    canary = make_canary()
    local.script = [make_benign_line(canary)]
    with lock_store(home), ThreadPoolExecutor(1) as executor:
        executor.submit(router.send_chat, make_private_message("Lyon"), stream=True)
        wait_until(lambda: list((home / "recovery/pending").glob("[0-9]*.json")))
        router.process.kill()
    assert not router.find_files_containing(canary)
    router.restart()
    assert paste_reply(router, canary).model == LOCAL_MODEL
    assert not cloud.has_received(canary)
    assert router.send_chat(EASY_PROMPTS[1], "cloud").model == CLOUD_MODEL


def test_stop_while_locked_preserves_sticky_counter(router, local, cloud, home):
    router.send_chat(EASY_PROMPTS[0], "cloud")
    with lock_store(home):
        canary = create_private_reply(router, local, session="s")
        router.restart()
    assert router.send_chat(EASY_PROMPTS[1], "cloud", "s").model == LOCAL_MODEL
    assert paste_reply(router, canary).model == LOCAL_MODEL
    assert not cloud.has_received(canary)
    assert router.send_chat(EASY_PROMPTS[1], "cloud").model == CLOUD_MODEL


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux-only")
def test_kill_with_no_writable_file_is_loss(start_process, local, cloud):
    router = start_process()
    router.send_chat(EASY_PROMPTS[0], "cloud")
    resource.prlimit(router.process.pid, resource.RLIMIT_FSIZE, (0, 0))
    canary = create_private_reply(router, local)
    router.restart()
    assert_labels_lost(router, cloud, canary)


def test_first_start_of_workers_is_healthy(start_process, home, ivy):
    router = start_process(None, ["--workers", "2"])
    try:
        with ThreadPoolExecutor(8) as executor:
            models = set(executor.map(lambda _: router.send_chat(HARD_PROMPT, "cloud").model, range(8)))
        assert models == {CLOUD_MODEL}
    finally:
        router.process.send_signal(signal.SIGTERM)
        router.process.wait(30)


def test_recover_replaces_corrupt_file_under_running_server(start_router, home, ivy):
    home.mkdir()
    (home / "store.sqlite").write_bytes(b"not a database" * 500)
    router = start_router()
    assert router.send_chat(HARD_PROMPT, "cloud").model == LOCAL_MODEL
    assert "was corrupt" in ivy("store", "recover").output
    assert next(home.glob("damaged-store-*/store.sqlite")).read_bytes() == b"not a database" * 500
    wait_until(lambda: get_health(router)["status"] == "ok")
    assert router.send_chat(EASY_PROMPTS[0], "cloud").model == CLOUD_MODEL


@pytest.mark.parametrize("target", [(Connection, "begin"), (StoreState, "from_rows")])
def test_unexpected_store_exception_gives_local_answer(router, cloud, monkeypatch, target):
    def raise_type_error(*_):
        raise TypeError("cannot use a string pattern on a bytes-like object")

    monkeypatch.setattr(*target, raise_type_error)
    for model in ("cloud", "local"):
        assert router.send_chat(HARD_PROMPT, model, "s").model == LOCAL_MODEL
    assert "store" in get_health(router)["degraded"]
    assert not cloud.received
