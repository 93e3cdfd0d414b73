"""Fixtures for all tests: an isolated environment, mock models, routers and the command line."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the command line does. It must precede the numpy import.

import functools
import json

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from ivy_router.cli.main import main
from ivy_router.runtime import detector_loader
from tests.support import factories
from tests.support.ollama import reserve_closed_port
from tests.support.recorder import FakeModel
from tests.support.router import TOKEN, ReloadingRouter, RouterInProcess, RouterProcess, make_model_configs

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cached_detectors():
    """Share the two detectors that are slow to load among all in-process routers. Neither depends on the config."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detector_loader, "Embedding", functools.cache(detector_loader.Embedding))
        patch.setattr(detector_loader, "SecretScanner", functools.cache(detector_loader.SecretScanner))
        yield


@pytest.fixture(autouse=True)
def seeded_canaries(request):
    """Seed the canary generator with the test's id, so that its canaries do not depend on the test order."""
    factories.rng.seed(request.node.nodeid)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Return a temporary state directory, and hide the developer's state and API keys."""
    state_directory = tmp_path / "home"
    for name in list(os.environ):
        if name.startswith("IVY_ROUTER_") or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("IVY_ROUTER_HOME", str(state_directory))
    monkeypatch.setenv("IVY_ROUTER_TOKEN", TOKEN)
    return state_directory


@pytest.fixture(autouse=True)
def closed_port_url(monkeypatch):
    """Yield a URL that refuses connections, and set `OLLAMA_HOST` to it so that no test finds a real Ollama."""
    with reserve_closed_port() as url:
        monkeypatch.setenv("OLLAMA_HOST", url)
        yield url


@pytest.fixture(autouse=True)
def openclaw_home(monkeypatch, tmp_path):
    """Return a temporary `OPENCLAW_HOME`, so that `doctor` does not read the developer's OpenClaw config."""
    for name in list(os.environ):
        if name.startswith("OPENCLAW_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENCLAW_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def local():
    """Run the mock server of `LOCAL_MODEL`."""
    with FakeModel("local") as model:
        yield model


@pytest.fixture
def cloud():
    """Run the mock server of `CLOUD_MODEL`."""
    with FakeModel("cloud") as model:
        yield model


def _provide_router_factory(router_class, local, cloud, default_home):
    """Yield a function that starts a `router_class`, then stop every router that it started."""
    routers = []

    def create_router(*arguments, home=default_home, **config_sections):
        config = {"models": make_model_configs(local, cloud)} | config_sections
        router = router_class(config, home, *arguments)
        routers.append(router)
        return router

    yield create_router
    for router in routers:
        router.stop()


@pytest.fixture
def start_router(local, cloud, home):
    """Provide `start_router(**config_sections)`, which starts an in-process router."""
    yield from _provide_router_factory(RouterInProcess, local, cloud, home)


@pytest.fixture
def start_reloading_router(local, cloud, home):
    """Provide `start_reloading_router(**config_sections)`, which starts a router that watches its config file."""
    yield from _provide_router_factory(ReloadingRouter, local, cloud, home)


@pytest.fixture
def start_process(local, cloud, home):
    """Provide `start_process(env, arguments, **config_sections)`, which starts `ivy-router serve`."""
    yield from _provide_router_factory(RouterProcess, local, cloud, home)


@pytest.fixture
def router(start_router):
    """Return an in-process router with default settings."""
    return start_router()


@pytest.fixture
def ivy():
    """Provide `ivy(*arguments, stdin=None)`, which runs an `ivy-router` command in the test process."""

    def run_command(*arguments, stdin=None):
        return CliRunner().invoke(main, [str(argument) for argument in arguments], input=stdin, catch_exceptions=False)

    return run_command


@pytest.fixture
def configure(home, local, cloud):
    """Provide `configure(**config_sections)`, which writes a config file with both mock models and returns its path."""

    def write_config(**config_sections):
        config = {"models": make_model_configs(local, cloud)} | config_sections
        config_path = home / "config.yaml"
        home.mkdir(exist_ok=True)
        config_path.write_text(json.dumps(config, indent=1))
        return config_path

    return write_config
