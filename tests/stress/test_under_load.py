"""Concurrent streams, graceful shutdown, an invalid config file and oversized requests."""

import itertools
import re
import resource
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.factories import EASY_PROMPTS, HARD_PROMPT, make_api_key
from tests.support.recorder import make_chunk, make_event_stream
from tests.support.router import LOCAL_MODEL, ROUTER_EXECUTABLE, wait_until

STREAM_COUNT = 200
MEBIBYTE = 2**20
GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS


def compress_repeated_block(block, repeat_count):
    """Return the gzip encoding of `block * repeat_count`, without holding that value in memory."""
    compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=GZIP_WINDOW_BITS)
    chunks = [compressor.compress(block) for _ in range(repeat_count)]
    return b"".join(chunks) + compressor.flush()


def test_concurrent_streams_leak_no_secret_to_cloud_or_other_clients(start_router, cloud):
    router = start_router(budgets={"cloud_calls_per_day": 1000})
    api_keys = [make_api_key() for _ in range(STREAM_COUNT)]
    barrier = threading.Barrier(STREAM_COUNT, timeout=100)

    def echo_all_placeholders(body):
        barrier.wait()
        received_text = b"".join(request.body for request in cloud.received).decode()
        return " ".join(re.findall(r"IVY_SECRET_\w+", received_text))

    def send_api_key(api_key):
        return router.send_chat(f"{HARD_PROMPT} {api_key}", "cloud", stream=True)

    cloud.reply = echo_all_placeholders
    cloud.chunk_size = 199
    with ThreadPoolExecutor(STREAM_COUNT) as executor:
        responses = list(executor.map(send_api_key, api_keys))

    restored_keys = [re.findall(r"sk-proj-\w+", response.text) for response in responses]
    assert restored_keys == [[api_key] for api_key in api_keys]
    assert len(cloud.chat_requests) == STREAM_COUNT
    assert not cloud.has_received("sk-proj")


def test_sigterm_drains_open_stream_and_persists_budget_usage(start_process, cloud):
    router = start_process(budgets={"cloud_calls_per_day": 1})
    signal_sent = threading.Event()

    def iter_events():
        yield make_chunk({"content": "Nearly"})
        signal_sent.wait()
        yield make_chunk({"content": " done."}, "stop")
        yield b"data: [DONE]\n\n"

    cloud.reply = make_event_stream(iter_events())
    with ThreadPoolExecutor(1) as executor:
        pending_response = executor.submit(router.send_chat, HARD_PROMPT, stream=True)
        wait_until(lambda: cloud.chat_requests)
        router.process.terminate()
        signal_sent.set()
        assert pending_response.result().text == "Nearly done."
        assert router.process.wait() == 0

    router.restart()
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL


def test_invalid_config_file_allows_local_answers_and_prevents_startup(start_process, home):
    router = start_process()
    (home / "config.yaml").write_text("models: [\n")
    assert router.send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL

    result = subprocess.run([ROUTER_EXECUTABLE, "serve", "--port", "0"], capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "config.yaml:" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can set a resource limit on a running process")
def test_oversized_requests_are_rejected_under_memory_limit(start_process):
    router = start_process()
    assert router.send_chat(EASY_PROMPTS[0]).status == 200
    process = psutil.Process(router.process.pid)
    limit_bytes = process.memory_info().vms + 600 * MEBIBYTE
    process.rlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))

    def get_status(**request_options):
        return router.http.post("/v1/chat/completions", **request_options).status_code

    block = b" " * MEBIBYTE
    assert get_status(content=compress_repeated_block(block, 1000), headers={"content-encoding": "gzip"}) == 413
    assert get_status(content=itertools.repeat(block, 40)) == 413
    assert get_status(content=b"[" * 30_000_000) == 413
    assert get_status(content=b'{"messages": [' + b"[]," * 10_000_000 + b"[]]}") == 413
    assert get_status(json={"messages": [{"role": "user"}] * 50_001}) == 400

    assert router.send_chat(EASY_PROMPTS[0]).status == 200
    assert "Traceback" not in router.log_path.read_text()
