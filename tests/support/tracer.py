"""A mock LangSmith service on loopback."""

from contextlib import contextmanager

from langchain_core.tracers import LangChainTracer
from langsmith import Client, tracing_context
from langsmith.utils import get_env_var

from tests.support.recorder import RecordingServer


@contextmanager
def enable_tracing(mechanism, monkeypatch):
    """Enable tracing through `mechanism`: "environment", "context" or "callback".

    Yield the server that records the traces, and the callbacks to pass to the runnable (None unless "callback").
    """
    with RecordingServer() as server:
        client = Client(api_url=server.url, api_key="none", auto_batch_tracing=False)
        monkeypatch.setenv("LANGSMITH_ENDPOINT", server.url)
        monkeypatch.setattr("langsmith.run_trees._CLIENT", client)
        if mechanism == "environment":
            monkeypatch.setenv("LANGSMITH_TRACING", "true")
            monkeypatch.setattr("langsmith.utils.get_env_var", get_env_var.__wrapped__)  # Bypass its cache.
        enabled = True if mechanism == "context" else None  # None defers to the environment; False would override it.
        with tracing_context(enabled=enabled, client=client):
            callbacks = [LangChainTracer(client=client)] if mechanism == "callback" else None
            yield server, callbacks
        client.flush()
