"""A failure in any component blocks egress, and local models continue to answer."""

import sqlite3
import stat
import threading
from contextlib import closing
from unittest.mock import Mock

import pytest

from ivy_router.state.labels import Finding
from tests.privacy.support import (
    build_read_turn,
    replace_detectors,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_assistant_message,
    make_benign_line,
    make_canary,
    make_private_message,
    make_tool,
    make_tool_call,
    make_user_message,
)
from tests.support.recorder import RecordingServer, make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until

INVALID_DETECTOR_RESULTS = [
    None,
    "public",
    0,
    [None],
    {},
    [Finding("secret", "", "x")],
    [Finding("secret", "not in the text", "x")],
]


class FaultyDetector:
    """A detector whose every method is `method`."""

    def __init__(self, method):
        self._method = method

    def __getattr__(self, name):
        return self._method


def raise_with_arguments(*args, **kwargs):
    """Raise an error whose message contains request content, which must not reach a log or a header."""
    raise ValueError(str(args))


def assert_store_failure_blocks_egress(router, cloud):
    response = router.send_chat(HARD_PROMPT, "cloud", stream=True)
    assert response.text.startswith("[ivy-router] The router's store")
    assert response.text.endswith("local says so.")
    assert router.send_chat(EASY_PROMPTS[0]).text == "local says so."
    assert not cloud.received


def apply_pragma(connection, pragma):
    connection.exec_driver_sql(pragma)
    connection.commit()
    return connection


@pytest.mark.parametrize("detector_name", ["secrets", "identifiers", "markers", "paths", "topics"])
def test_detector_failure_blocks_cloud_call(start_router, cloud, detector_name, caplog):
    router = start_router(privacy={"detector_timeout_s": 0.3})
    unblock_event = threading.Event()
    faulty_methods = [
        Mock(side_effect=raise_with_arguments),
        *(Mock(return_value=result) for result in INVALID_DETECTOR_RESULTS),
        Mock(side_effect=lambda *args, **kwargs: unblock_event.wait()),
    ]
    try:
        for method in faulty_methods:
            replace_detectors(router, **{detector_name: FaultyDetector(method)})
            canary = make_canary()
            messages = build_read_turn("ok", path=canary, user_text=f"{HARD_PROMPT} {canary}")

            response = router.send_chat(messages, "cloud")

            assert response.model == LOCAL_MODEL
            assert response.text == "local says so."
            assert "detector_failed" in response.headers["x-ivy-reason"]
            assert router.explain(messages, "cloud")["location"] == "local"
            assert canary not in caplog.text
            assert canary not in str(response.headers)
            method.assert_called()
    finally:
        unblock_event.set()
    assert not cloud.received


def test_detector_load_failure_blocks_egress(start_router, cloud, local, tmp_path):
    router = start_router(privacy={"model_folder": str(tmp_path)})
    health_response = router.http.get("/health")
    assert health_response.status_code == 200
    assert "detectors" in health_response.json()["degraded"]

    local.reply = make_tool_call("web_search", query="weather")
    response = router.send_chat(HARD_PROMPT, "cloud", tools=[make_tool("web_search")])

    assert response.model == LOCAL_MODEL
    assert not response.tool_calls
    assert not cloud.received


def test_corrupt_store_blocks_egress_and_is_not_modified(start_router, cloud, home):
    corrupt_content = b"not a database" * 500
    store_path = home / "store.sqlite"
    home.mkdir()
    store_path.write_bytes(corrupt_content)

    router = start_router()

    assert "store" in router.http.get("/health").json()["degraded"]
    assert_store_failure_blocks_egress(router, cloud)
    assert store_path.read_bytes() == corrupt_content


def test_missing_hash_key_blocks_egress(router, cloud, home):
    router.send_chat(make_private_message("Lyon"), session="s")
    (home / "hash-key").unlink()
    router.restart()
    assert_store_failure_blocks_egress(router, cloud)


@pytest.mark.parametrize(
    "pragma", ["PRAGMA query_only=1", "PRAGMA max_page_count=1", None], ids=["read_only", "disk_full", "locked"]
)
def test_labels_created_while_store_is_unwritable_are_saved_later(router, local, cloud, home, pragma):
    for text in EASY_PROMPTS:
        router.send_chat(text, "local", "s")
    database = router.runtime.database
    canary = make_canary()
    other_connection = sqlite3.connect(home / "store.sqlite", isolation_level=None)
    with closing(other_connection), pytest.MonkeyPatch.context() as patch:
        if pragma is None:
            other_connection.execute("BEGIN IMMEDIATE")
        else:
            original_connect = database._open_connection
            patch.setattr(database, "_open_connection", lambda: apply_pragma(original_connect(), pragma))
            database._connections.clear()
        # The labels of 600 lines do not fit in the pages that the store has already allocated.
        local.reply = "\n".join(
            f"{make_benign_line(canary)} Opus {index} is longer than all the other ones." for index in range(600)
        )
        local.chunk_size = 10_000
        private_reply = router.send_chat(make_private_message("Lyon"), session="s").text
        local.reset()
        assert_store_failure_blocks_egress(router, cloud)
    database._connections.clear()
    wait_until(lambda: router.http.get("/health").json()["status"] == "ok")

    router.restart()

    assert router.send_chat(f"{HARD_PROMPT} Again.", "cloud", "s").model == LOCAL_MODEL
    response = router.send_chat([make_assistant_message(private_reply), make_user_message(EASY_PROMPTS[1])], "cloud")
    assert response.model == CLOUD_MODEL
    assert not cloud.has_received(canary)


@pytest.mark.parametrize("status_code", [400, 429, 500])
def test_private_turn_is_not_sent_to_cloud_when_local_model_fails(router, local, cloud, status_code):
    canary = make_canary()
    local.reply = lambda body: make_error_response(status_code, str(body))

    english_response = router.send_chat(make_private_message(canary), "cloud")
    french_response = router.send_chat(f"Mon psychiatre à {canary} a doublé mon antidépresseur.", "cloud", stream=True)

    assert "must stay on your machine (rule: marker." in english_response.error["message"]
    assert "doit rester sur votre machine" in french_response.error["message"]
    assert canary not in english_response.raw_body
    assert canary not in french_response.raw_body
    assert not cloud.received


def test_content_is_not_persisted_or_sent_to_tracer_or_proxy(start_process, local, cloud, home):
    api_key = make_api_key()
    canary = make_canary()
    with RecordingServer() as collector:
        environment = {
            **dict.fromkeys(("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2", "LANGCHAIN_TRACING"), "true"),
            **dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY", "LANGSMITH_ENDPOINT"), collector.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),
            "LANGSMITH_API_KEY": "k",
            "IVY_ROUTER_JOURNAL": "1",
        }
        router = start_process(environment)
        cloud.reply = local.reply = lambda body: str(body["messages"])
        assert router.send_chat(f"{HARD_PROMPT} {api_key} {canary}", session=canary).model == CLOUD_MODEL
        assert router.send_chat(f"{make_private_message(canary)} {api_key}", session=canary).model == LOCAL_MODEL

        cloud.reply = local.reply = lambda body: make_error_response(500, str(body))
        error_responses = [
            router.send_chat(f"{HARD_PROMPT} {api_key} {canary}"),
            router.send_chat([{"role": canary, "content": api_key}]),
            router.send_chat("a", model=canary),
        ]
        for response in error_responses:
            assert response.status >= 400
            assert canary not in response.raw_body
            assert api_key not in response.raw_body

        router.process.terminate()  # A tracer would flush its buffer at a clean exit.
        assert router.process.wait() == 0
        assert not collector.received

    assert not router.find_files_containing(canary)
    assert not router.find_files_containing(api_key)
    router_files = [path for path in home.rglob("*") if path.is_file() and path.name not in ("log", "config.yaml")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in router_files} == {0o600}
