import pytest
from langgraph.checkpoint.memory import InMemorySaver

from ivy_router import Router
from tests.support.recorder import RecordingServer
from tests.support.router import CLOUD_MODEL, make_model_configs
from tests.tools.fakes import make_duckduckgo_response


@pytest.fixture
def search_engine():
    with RecordingServer(lambda _: make_duckduckgo_response()) as server:
        yield server


@pytest.fixture
def python_router(request, local, cloud, search_engine, tmp_path):
    """A `Router` with all three tools. An indirect parameter adds top-level config keys."""
    config = {
        "models": make_model_configs(local, cloud),
        "routing": {"retries": 0},
        "tools": {
            "delegate_work": {"workers": [CLOUD_MODEL]},
            "ivy_web_search": {"base_url": search_engine.url},
            "analyze_image": {"folders": [str(tmp_path / "media")]},
        },
    }
    with Router(config | getattr(request, "param", {})) as router:
        yield router


@pytest.fixture
def graph(python_router):
    """The router's graph with LangGraph's stock checkpointer."""
    return python_router.graph.builder.compile(InMemorySaver())
