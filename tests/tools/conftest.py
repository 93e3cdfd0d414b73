"""Fixtures for a router with all three tools enabled."""

import pytest

from tests.support.recorder import RecordingServer
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs
from tests.tools.fakes import FakeClaude, make_duckduckgo_response


@pytest.fixture
def search_engine():
    with RecordingServer(lambda _: make_duckduckgo_response()) as server:
        yield server


@pytest.fixture
def claude(tmp_path):
    return FakeClaude(tmp_path)


@pytest.fixture
def media_directory(tmp_path):
    return tmp_path / "media"


@pytest.fixture
def models(local, cloud, claude):
    return [
        *make_model_configs(local, cloud),
        {"name": "claude", "provider": "claude-cli", "model": "opus", "bin": str(claude.bin)},
    ]


@pytest.fixture
def start_router_with_tools(start_router, models, search_engine, media_directory):
    """A router factory. `delegate`, `search` and `image` override the settings of each tool."""

    def start_with_overrides(delegate=None, search=None, image=None, **config):
        tools = {
            "delegate_work": {"workers": [LOCAL_MODEL, "claude", CLOUD_MODEL]} | (delegate or {}),
            "ivy_web_search": {"base_url": search_engine.url} | (search or {}),
            "analyze_image": {"folders": [str(media_directory)]} | (image or {}),
        }
        return start_router(**{"models": models, "tools": tools} | config)

    return start_with_overrides


@pytest.fixture
def router(start_router_with_tools):
    return start_router_with_tools()
