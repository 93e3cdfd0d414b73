import json
import os

import pytest
from click.testing import CliRunner

from ivy_router.cli.main import main
from ivy_router.hosts.openclaw.setup.config_file import ConfigDocument
from tests.support.router import make_model_configs


class OpenClawSandbox:
    """An OpenClaw state directory in a temporary home directory, and a router config."""

    def __init__(self, home_directory, router_directory, *, local_model_config, cloud_model_config):
        self.home_directory = home_directory
        self.router_directory = router_directory
        self.local_model_config = local_model_config
        self.cloud_model_config = cloud_model_config
        self.state_directory = home_directory / ".openclaw"
        self.config_path = self.state_directory / "openclaw.json"
        self.plugin_link = self.state_directory / "extensions" / "ivy-router"
        self.state_directory.mkdir(parents=True)
        router_directory.mkdir()
        self.configure_router()

    def configure_router(self, **sections):
        self.router_config = {"models": [self.cloud_model_config, self.local_model_config]} | sections
        (self.router_directory / "config.yaml").write_text(json.dumps(self.router_config))

    def run_command(self, *arguments, expected_exit_code=0, stdin=None):
        """Run `ivy-router openclaw` with `arguments`, and return its output."""
        result = CliRunner().invoke(main, ["openclaw", *arguments], input=stdin, catch_exceptions=False)
        assert result.exit_code == expected_exit_code, result.output
        return result.output

    def run_install(self, expected_exit_code=0):
        return self.run_command("install", "--yes", expected_exit_code=expected_exit_code)

    def run_uninstall(self):
        return self.run_command("uninstall", "--yes")

    def get_settings(self):
        return ConfigDocument(self.config_path).get_value()

    def get_setting(self, dotted_key):
        return ConfigDocument(self.config_path).get_value(tuple(dotted_key.split(".")))

    def set_setting(self, dotted_key, value):
        """Rewrite the entire file as plain JSON, as `openclaw config set` does."""
        settings = self.get_settings()
        *parent_names, name = dotted_key.split(".")
        parent = settings
        for parent_name in parent_names:
            parent = parent.setdefault(parent_name, {})
        parent[name] = value
        self.config_path.write_text(json.dumps(settings))

    def read_files(self):
        return {path: path.read_bytes() for path in self.state_directory.rglob("*") if path.is_file()}


@pytest.fixture
def host(tmp_path, home, monkeypatch, local, cloud):
    """A sandbox with no OpenClaw variables in the environment, and no `openclaw` on PATH."""
    for name in list(os.environ):
        if name.startswith("OPENCLAW_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "owner"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    local_model_config, cloud_model_config = make_model_configs(local, cloud)
    return OpenClawSandbox(
        tmp_path / "owner",
        home,
        local_model_config=local_model_config | {"context_window": 40960},
        cloud_model_config=cloud_model_config,
    )
