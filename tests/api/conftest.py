import pytest

from ivy_router import Router
from tests.support.router import make_model_configs


@pytest.fixture
def config(local, cloud):
    return {"models": make_model_configs(local, cloud), "routing": {"retries": 0}}


@pytest.fixture
def router(config):
    with Router(config) as router:
        yield router
