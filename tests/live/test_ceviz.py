"""Builds the plugin, installs it alone in a new virtual environment, and loads it by its entry point."""

import json
import os
import subprocess
import sys
import venv

import pytest

from tests.gateway.routes.ceviz_fakes import (
    CORRECTION,
    PLUGIN_DIRECTORY,
    QUESTION,
    SONNET,
    install_fake_openclaw,
    make_command,
    make_job,
)
from tests.support.router import TOKEN

pytestmark = pytest.mark.live
HOST_SCRIPT = """
import json, pathlib, sys, time
from importlib.metadata import distributions, entry_points

(entry,) = entry_points(group="ceviz.routers", name="ivy")
router = entry.load()({"api_version": 1, "agent": "main", "state_dir": sys.argv[1], "routing_timeout_ms": 10000})
while not list(pathlib.Path(sys.argv[1]).glob("ivy-router-models.*.json")):
    time.sleep(0.02)
router.prepare()
results = [router.route(request) for request in json.load(sys.stdin)]
print(json.dumps([router.api_version, [package.name for package in distributions()], results]))
"""


def test_plugin_loads_by_entry_point_without_dependencies(router, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", PLUGIN_DIRECTORY], check=True
    )
    install_fake_openclaw(tmp_path)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "IVY_ROUTER_URL": router.url, "IVY_ROUTER_TOKEN": TOKEN}
    requests = json.dumps([make_command(QUESTION), make_command(CORRECTION, make_job(QUESTION))])
    host_command = [python, "-I", "-c", HOST_SCRIPT, tmp_path / "ceviz-state"]
    process = subprocess.run(host_command, input=requests, env=env, capture_output=True, text=True, timeout=60)
    assert not process.stderr
    expected_escalation = {"model": SONNET, "thinking": "medium", "reason": "a miss: escalation level 1"}
    assert json.loads(process.stdout) == [1, ["ivy-router-ceviz"], [None, expected_escalation]]
