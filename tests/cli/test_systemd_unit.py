"""The systemd unit is consistent with the `serve` command."""

import shlex
from configparser import ConfigParser
from pathlib import Path

import pytest

from ivy_router.cli.main import main
from ivy_router.egress import supervisor
from ivy_router.gateway.shutdown import GRACE_PERIOD_SECONDS
from tests.support.router import ROUTER_EXECUTABLE


@pytest.fixture
def service_section():
    unit = ConfigParser(interpolation=None)
    unit.read(Path(__file__).parents[2] / "deploy" / "ivy-router.service")
    return unit["Service"]


def test_unit_runs_serve_on_configured_host(service_section):
    program, command_name, *options = shlex.split(service_section["ExecStart"])
    assert Path(program).name == Path(ROUTER_EXECUTABLE).name
    assert command_name == "serve"
    assert main.get_command(None, command_name).make_context(command_name, options).params["host"] is None


def test_stop_timeout_exceeds_shutdown_timeouts(service_section):
    assert service_section.getfloat("TimeoutStopSec") > supervisor.SHUTDOWN_TIMEOUT_SECONDS
    assert supervisor.SHUTDOWN_TIMEOUT_SECONDS > GRACE_PERIOD_SECONDS
