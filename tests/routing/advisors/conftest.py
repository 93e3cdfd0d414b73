import pytest

from ivy_router.routing import advisors
from tests.support.recorder import MockResponse, RecordingServer
from tests.support.router import CLOUD_MODEL


@pytest.fixture
def server():
    """An advisor's server that recommends `deep`, until a test sets its `respond`."""
    with RecordingServer(
        lambda request: MockResponse({"recommended_model": CLOUD_MODEL, "routing_decision": "any"})
    ) as recorder:
        yield recorder


@pytest.fixture
def start_advised_router(start_router, server):
    """A factory of routers that query their advisor for every message."""

    def create_router(kind="vllm", **settings):
        advisor = {"kind": kind, "base_url": server.url, "below_confidence": 1.0} | settings
        return start_router(routing={"advisor": advisor})

    return create_router


@pytest.fixture
def remote_advisor(monkeypatch):
    """Make the router treat the advisor's loopback address as a remote host."""
    monkeypatch.setattr(advisors, "is_loopback", lambda host: False)
