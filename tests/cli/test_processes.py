"""Behaviour that needs a real process: imports, threads, terminals, pipes, signals and workers."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from ivy_router.cli.main import COMMANDS
from tests.support.recorder import MockResponse, RecordingServer, make_chunk, make_event_stream
from tests.support.router import ROUTER_EXECUTABLE, TOKEN, wait_until

SLOW_IMPORTS = {"langgraph", "langchain_core", "numpy", "aiohttp", "pydantic", "sqlalchemy"}
EXIT_TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def unset_blas_thread_limit(monkeypatch):
    """Remove the limit that an earlier in-process command has set, so that child processes do not inherit it."""
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)


def evaluate_after_commands(expression, *commands):
    """Run `commands` in one new process, and return the value that `expression` then has in that process."""
    script = f"""
import json, sys
from ivy_router.cli.main import main
for command in {commands!r}:
    assert not main(command.split(), standalone_mode=False)
print(json.dumps({expression}))"""
    process = subprocess.run(
        [sys.executable, "-c", script], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )
    return json.loads(process.stdout.splitlines()[-1])


def get_imported_modules(*commands):
    return set(evaluate_after_commands("list(sys.modules)", *commands))


def make_paused_stream(resume_event):
    """Return a response that streams half of its text, and the rest once `resume_event` is set."""

    def generate_events():
        yield make_chunk({"content": "Half"})
        resume_event.wait()
        yield make_chunk({"content": " and whole."}, "stop") + b"data: [DONE]\n\n"

    return make_event_stream(generate_events())


def is_refusing_connections(url):
    try:
        httpx.get(f"{url}/health", trust_env=False)
    except httpx.TransportError as error:
        return isinstance(error, httpx.ConnectError)
    return False


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_main_help_imports_no_command_module():
    command_modules = {f"ivy_router.cli.{entry.location.partition(':')[0]}" for entry in COMMANDS.values()}
    assert not get_imported_modules("--help") & command_modules


def test_command_help_has_no_slow_imports():
    modules = get_imported_modules("--help", *(f"{name} --help" for name in COMMANDS))
    assert "ivy_router.cli.serve" in modules
    assert not modules & SLOW_IMPORTS


def test_commands_without_routing_do_not_import_langgraph(configure):
    configure()
    modules = get_imported_modules("check", "budgets", "keys list", "keys token")
    assert "ivy_router.store.budgets" in modules
    assert "langgraph" not in modules


@pytest.mark.skipif(sys.platform != "linux", reason="numpy's Linux wheels use OpenBLAS")
def test_command_limits_blas_to_one_thread(configure):
    configure()
    thread_pools = evaluate_after_commands("__import__('threadpoolctl').threadpool_info()", "ask -m local hi")
    assert {pool["num_threads"] for pool in thread_pools if pool["user_api"] == "blas"} == {1}


def test_control_characters_are_escaped_on_terminal(configure, local):
    configure()
    local.reply = "a\x1b]0;title\x07\x9b2J\u202eb\rc"
    local.chunk_size = 1
    controller_fd, terminal_fd = pty.openpty()
    subprocess.run([ROUTER_EXECUTABLE, "ask", "-m", "local", "hi"], stdin=terminal_fd, stdout=terminal_fd, check=True)
    output = os.read(controller_fd, 1000).decode()
    os.close(controller_fd)
    os.close(terminal_fd)
    assert output == "a\\u001b]0;title\\u0007\\u009b2J\\u202ebc\r\n"


def test_closed_stdout_cancels_model_call_without_error(configure, local):
    configure()
    local.reply = "word " * 2000
    local.chunk_delay_seconds = 0.02
    command = [sys.executable, "-m", "ivy_router", "ask", "-m", "local", "Shorten:"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"piped text")
        process.stdin.close()
        assert process.stdout.read(4) == b"word"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert local.client_disconnected.wait(10)
    assert local.has_received("Shorten:\n\npiped text")


@pytest.mark.parametrize(("command", "expected_exit_code"), [("ask hi", 130), ("serve --port 0", 0)])
def test_sigint_does_not_wait_for_download(configure, tmp_path, command, expected_exit_code):
    configure()
    resume_event = threading.Event()

    def respond_after_resume(_request):
        resume_event.wait()
        return MockResponse({}, 404)

    with RecordingServer(respond_after_resume) as hub:

        class HubHandler(hub.RequestHandlerClass):
            def do_HEAD(self):
                self.do_GET()

        hub.RequestHandlerClass = HubHandler
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hub"), "HF_HUB_ETAG_TIMEOUT": "600", "no_proxy": "*"}
        process = subprocess.Popen(
            [ROUTER_EXECUTABLE, *command.split()], env=env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        try:
            wait_until(lambda: hub.received, timeout_seconds=120)
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=EXIT_TIMEOUT_SECONDS)
            assert b"Traceback" not in stderr
            assert process.returncode == expected_exit_code
        finally:
            process.kill()
            resume_event.set()


def test_sigterm_lets_stream_finish_and_log_omits_token(start_process, local):
    router = start_process()
    resume_event = threading.Event()
    local.reply = make_paused_stream(resume_event)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(router.send_chat, "hi", "local", stream=True)
        try:
            wait_until(lambda: local.chat_requests)
            router.process.terminate()
            wait_until(lambda: is_refusing_connections(router.url))
        finally:
            resume_event.set()
    assert future.result().text == "Half and whole."
    assert router.process.wait(EXIT_TIMEOUT_SECONDS) == 0
    log_text = router.log_path.read_text()
    assert f"{router.url}/#token=TOKEN" in log_text
    assert "ivy-router keys token" in log_text
    assert TOKEN not in log_text


def test_second_sigint_ends_open_streams(start_process, local):
    router = start_process()
    resume_event = threading.Event()
    local.reply = make_paused_stream(resume_event)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(router.send_chat, "hi", "local", stream=True)
        wait_until(lambda: local.chat_requests)
        router.process.send_signal(signal.SIGINT)
        wait_until(lambda: is_refusing_connections(router.url))
        router.process.send_signal(signal.SIGINT)
    resume_event.set()
    assert future.result().error["code"] == "shutting_down"
    assert router.process.wait(EXIT_TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize(("stream", "expected_status", "expected_text"), [(True, 200, "Half"), (False, 503, "")])
def test_response_exceeding_grace_period_ends_with_error(
    start_router, local, monkeypatch, stream, expected_status, expected_text
):
    monkeypatch.setattr("ivy_router.gateway.shutdown.GRACE_PERIOD_SECONDS", 0.5)
    router = start_router()
    resume_event = threading.Event()
    local.reply = make_paused_stream(resume_event)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(router.send_chat, "hi", "local", stream=stream)
        wait_until(lambda: local.chat_requests)
        router.run_coroutine(router._exit_stack.aclose())
        resume_event.set()
    response = future.result()
    assert response.error["code"] == "shutting_down"
    assert response.status == expected_status
    assert response.text == expected_text


@pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")
@pytest.mark.parametrize(
    ("stop_signal", "expected_exit_code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_workers_share_port_and_budget_and_exit_with_supervisor(
    start_process, ivy, cloud, stop_signal, expected_exit_code
):
    router = start_process({}, ["--workers", "2"], budgets={"cloud_calls_per_day": 5})
    supervisor = psutil.Process(router.process.pid)
    workers = supervisor.children()
    assert len(workers) == 2
    assert {worker.environ()["OPENBLAS_NUM_THREADS"] for worker in workers} == {"1"}

    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(lambda _: router.send_chat("Who wrote Hamlet?", "cloud"), range(12)))
    assert {response.status for response in responses} == {200}
    assert len(cloud.chat_requests) == 5
    port = router.url.rpartition(":")[2]
    assert "Cannot listen" in ivy("serve", "--port", port, "--workers", "2").stderr

    if stop_signal == signal.SIGTERM:
        workers[0].kill()
        wait_until(lambda: len(set(supervisor.children()) - set(workers)) == 1)
        workers = supervisor.children()
    router.process.send_signal(stop_signal)
    assert router.process.wait(EXIT_TIMEOUT_SECONDS) == expected_exit_code
    wait_until(lambda: not any(map(is_running, workers)), timeout_seconds=EXIT_TIMEOUT_SECONDS)
    assert "Traceback" not in router.log_path.read_text()
