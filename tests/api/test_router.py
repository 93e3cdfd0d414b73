"""`Router`, the Python API."""

import asyncio
import contextvars
import gc
import json
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ivy_router
from ivy_router import BadRequestError, ConfigError, RefusedError, Router, RouterError, load_config
from tests.support.factories import (
    HARD_PROMPT,
    make_api_key,
    make_canary,
    make_private_message,
    make_tool,
    make_tool_call,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until


def run_script(script, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@pytest.fixture
def slow_local(local):
    """The local model, with a reply that takes half a minute."""
    local.reply = "word " * 2000
    local.chunk_delay_seconds = 0.02
    return local


def test_package_exports_documented_names():
    names = """Answerer Answers BadRequestError Calls ChatIvyRouter Config ConfigError Fails Piece RefusedError Replay
        Reply Router RouterError Usage load_config router_tools"""
    assert [getattr(ivy_router, name).__name__ for name in ivy_router.__all__] == names.split()
    assert not hasattr(ivy_router, "RouterRuntime")


def test_package_import_is_lazy():
    script = "import sys, ivy_router; print(*[m for m in sys.modules if m.startswith(('ivy', 'pydantic', 'lang'))])"
    assert run_script(script).stdout == "ivy_router\n"


def test_each_config_source_is_accepted(config, tmp_path, monkeypatch):
    config_path = tmp_path / "router.yaml"
    config_path.write_text(json.dumps(config))
    monkeypatch.setenv("IVY_ROUTER_CONFIG", str(config_path))
    for source in (config_path, str(config_path), config, load_config(config_path), None):
        with Router(source) as router:
            assert list(router.config.models_by_name) == [LOCAL_MODEL, CLOUD_MODEL]


def test_invalid_config_source_raises(tmp_path):
    for source in (tmp_path / "absent.yaml", {}, ""):
        with pytest.raises(ConfigError):
            Router(source)


def test_first_call_waits_for_detectors(router, cloud):
    key = make_api_key()
    reply = router.ask(f"Why is {key} refused?", model="cloud")
    assert (reply.text, reply.answerer.model) == ("cloud says so.", CLOUD_MODEL)
    assert not cloud.has_received(key)


def test_session_keeps_turns_after_private_one_local(router, cloud):
    router.ask(make_private_message(make_canary()), session="a")
    assert router.ask(HARD_PROMPT, model="cloud", session="a").answerer.location == "local"
    assert not cloud.received
    assert router.ask("Who wrote Hamlet?", model="cloud", session="b").answerer.location == "cloud"


def test_openai_fields_are_passed_to_model(router, local):
    local.reply = make_tool_call("look", path="a.txt")
    reply = router.ask((make_user_message("Look at a.txt"),), model="local", tools=[make_tool("look")], max_tokens=9)
    assert reply.message["tool_calls"][0]["function"]["name"] == "look"
    assert local.chat_requests[0]["max_tokens"] == 9


def test_explain_returns_payload_that_ask_sends(router, cloud):
    payload = router.explain(HARD_PROMPT, model="cloud")["payload"]
    assert not cloud.chat_requests
    router.ask(HARD_PROMPT, model="cloud")
    assert cloud.chat_requests == [payload]


def test_errors_propagate_from_calls_and_streams(router, local):
    with pytest.raises(BadRequestError):
        router.ask([{"role": "nobody"}])
    local.fail_with_status()
    with pytest.raises(RefusedError):
        list(router.stream(make_private_message(make_canary())))


def test_router_serves_any_thread_and_event_loop(router):
    async def call_each_method():
        pieces = [piece async for piece in router.astream("hi", model="local")]
        assert "".join(piece.text for piece in pieces) == pieces[-1].reply.text
        assert (await router.aexplain("hi", model="local"))["model"] == LOCAL_MODEL
        return (await router.aask("hi", model="local")).text, router.ask("hi", model="local").text

    with ThreadPoolExecutor(4) as executor:
        assert set(executor.map(lambda _: asyncio.run(call_each_method()), range(8))) == {("local says so.",) * 2}


def test_graph_runs_on_router_loop_with_context(router):
    context = router.context()
    state = router.run(router.graph.ainvoke({"request": router.request("hi", model="local")}, context=context))
    assert state["outcome"].text == "local says so."
    assert context.trail[0][0] == "classify"


def test_run_does_not_inherit_context_variables(router):
    variable = contextvars.ContextVar("variable", default="default")
    variable.set("set by the caller")

    async def read_variable():
        return variable.get()

    assert router.run(read_variable()) == "default"


def test_dropped_stream_stops_model(router, slow_local):
    next(router.stream("hi", model="local"))
    assert slow_local.client_disconnected.wait(10)


async def test_dropped_async_stream_stops_model(router, slow_local):
    await anext(router.astream("hi", model="local"))
    assert await asyncio.to_thread(slow_local.client_disconnected.wait, 10)


@pytest.mark.parametrize(("action", "error_type"), [("cancel", asyncio.CancelledError), ("close", RouterError)])
async def test_aborted_call_stops_model(router, slow_local, action, error_type):
    task = asyncio.create_task(router.aask("hi", model="local"))
    await asyncio.to_thread(wait_until, lambda: slow_local.chat_requests)
    if action == "cancel":
        task.cancel()
    else:
        await router.aclose()
    with pytest.raises(error_type):
        await task
    assert await asyncio.to_thread(slow_local.client_disconnected.wait, 10)


def test_closed_or_unreferenced_router_leaves_no_thread(config):
    earlier_threads = set(threading.enumerate())
    closed_router = Router(config)
    unreferenced_router = Router(config)
    router_threads = set(threading.enumerate()) - earlier_threads
    assert router_threads

    def have_threads_exited():
        gc.collect()
        return not any(thread.is_alive() for thread in router_threads)

    unreferenced_router.ask("hi")
    closed_router.close()
    closed_router.close()
    with pytest.raises(RouterError, match="closed"):
        closed_router.ask("hi")
    del unreferenced_router
    wait_until(have_threads_exited)


def test_script_exits_cleanly_during_stream(config, slow_local):
    result = run_script(f"""
        import ivy_router
        router = ivy_router.Router({config})
        pieces = router.stream("hi", model="local")
        print(next(pieces).text)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "word wo\n", "")
    assert slow_local.client_disconnected.wait(10)


def test_exit_hook_runs_while_thread_pools_accept_work():
    """This pins the private `threading._register_atexit`."""
    result = run_script("""
        import asyncio
        from ivy_router.api.background_loop import BackgroundLoop
        BackgroundLoop(lambda: asyncio.to_thread(print, "cleaned up"))
    """)
    assert (result.stdout, result.stderr) == ("cleaned up\n", "")


def test_router_leaves_host_process_unchanged(config):
    """`LANGCHAIN_TRACING` makes LangChain raise if tracing is off, and the router must work without removing it."""
    script = f"""
        import gc, os, sys
        import numpy
        from threadpoolctl import threadpool_info

        blas_paths = [pool["filepath"] for pool in threadpool_info()]

        def get_settings():
            thread_counts = [pool["num_threads"] for pool in threadpool_info() if pool["filepath"] in blas_paths]
            return dict(os.environ), thread_counts, sys.getswitchinterval(), sys.getrecursionlimit(), gc.get_threshold()

        settings = get_settings()
        from ivy_router import ChatIvyRouter, Router

        with Router({config}) as router:
            router.ask({HARD_PROMPT!r}, model="cloud")
            router.graph.invoke(dict(messages=["hi"]))
            ChatIvyRouter(router=router).invoke("hi")
            print(get_settings() == settings)
    """
    result = run_script(script, LANGCHAIN_TRACING="true", OPENBLAS_NUM_THREADS="2")
    assert (result.stdout, result.stderr) == ("True\n", "")
