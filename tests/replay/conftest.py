import pytest

from ivy_router import Replay
from tests.support.router import make_model_configs


@pytest.fixture
def config(local, cloud):
    return {"models": make_model_configs(local, cloud), "routing": {"retries": 0}}


@pytest.fixture
def replay(config):
    with Replay(config) as replay:
        yield replay
