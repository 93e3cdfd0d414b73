import pytest

from tests.support.recorder import RecordingServer
from tests.tools.fakes import make_duckduckgo_response


@pytest.fixture
def router(start_reloading_router):
    return start_reloading_router()


@pytest.fixture
def search_engine():
    with RecordingServer(lambda _: make_duckduckgo_response()) as server:
        yield server
