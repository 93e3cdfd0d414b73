"""The plugin's unit tests, and an install checked by the real OpenClaw CLI, without its gateway."""

import re
import subprocess
from pathlib import Path

import pytest

from ivy_router.state.messages import get_message_text
from tests.hosts.openclaw.setup.configs import write_custom_config
from tests.live.conftest import find_free_port, require_executable
from tests.live.openclaw_rig import OpenClaw, RecordingProxy
from tests.support.factories import HARD_PROMPT
from tests.support.router import make_model_configs

pytestmark = pytest.mark.live


@pytest.fixture
def host(tmp_path, cloud):
    return OpenClaw(tmp_path, cloud.url)


@pytest.fixture
def router_config(local, cloud):
    """The config of a router that is not running."""
    return {"models": make_model_configs(local, cloud), "server": {"port": find_free_port()}}


def test_plugin_unit_tests_pass():
    test_path = Path(__file__).parents[2] / "integrations/openclaw/test/plugin.test.js"
    result = subprocess.run(
        [require_executable("node"), "--test", test_path], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stdout


def test_custom_config_is_valid_after_install_and_uninstall(host, router_config):
    write_custom_config(host.state_directory)
    result = host.run_router_command(router_config, "install", "--yes")
    assert result.returncode == 0, result.stderr
    assert not result.stderr

    host.set_config_value("logging.level", "warn")
    assert host.run_router_command(router_config, "uninstall", "--yes").returncode == 0
    assert host.run_json_command("config", "validate")["valid"]
    assert "ivy-router" not in host.config_path.read_text()


def test_install_is_rolled_back_when_validation_fails(host, router_config):
    host.set_config_value("logging.level", "loud")
    original_files = {path: path.read_bytes() for path in host.state_directory.glob("*.json*")}
    result = host.run_router_command(router_config, "install", "--yes")
    assert result.returncode == 1
    assert "logging.level" in result.stderr
    assert {path: path.read_bytes() for path in original_files} == original_files
    assert not any((host.state_directory / "extensions").iterdir())


def test_plugin_blocks_run_when_router_is_down_or_bypassed(host, router_config, cloud):
    assert host.run_router_command(router_config, "install", "--yes").returncode == 0
    result = host.run_command(*host.build_turn_arguments("down", "Hello.", "--local"))
    assert "ivy-router is not answering" in result.stdout + result.stderr

    vendor = {"baseUrl": f"{cloud.url}/v1", "apiKey": "k", "api": "openai-completions"}
    host.set_config_value("models.providers.vendor", vendor | {"models": [{"id": "m", "name": "m"}]})
    host.set_config_value("agents.defaults.model.primary", "vendor/m")
    host.set_config_value("agents.defaults.modelPolicy", None)
    result = host.run_command(*host.build_turn_arguments("foreign", "Hello.", "--local"))
    assert "would go round ivy-router" in result.stdout + result.stderr
    assert not cloud.chat_requests


def test_default_prompt_shrinks_to_one_fifth_without_losing_essentials(host, router_config, router, local, cloud):
    host.set_config_value("agents.defaults.skipBootstrap", None)
    with RecordingProxy() as proxy:
        proxy.router = router
        assert (
            host.run_router_command(
                router_config | {"server": {"port": proxy.server_port}}, "install", "--yes"
            ).returncode
            == 0
        )
        assert host.send_message("first", HARD_PROMPT, "--local") == "cloud says so."
    host_request = next(request.json for request in proxy.find_chat_requests() if request.json.get("tools"))
    host_prompt, *conversation_texts = map(get_message_text, host_request["messages"])
    assert "BOOTSTRAP.md" in host_prompt
    assert len(host_prompt) > 40_000

    router.send_chat(host_request["messages"], "local")
    date = re.search(r"\d{4}-\d\d-\d\d", conversation_texts[0])[0]
    for model, conversation_length in ((local, sum(map(len, conversation_texts))), (cloud, len(HARD_PROMPT))):
        received_text = "".join(map(get_message_text, model.chat_requests[-1]["messages"]))
        assert len(received_text) - conversation_length <= len(host_prompt) / 5
        for expected_text in ("web_fetch", "weather", "NO_REPLY", "Red Lines", date):
            assert expected_text in received_text
    assert not cloud.has_received(str(host.home_directory))
    assert not cloud.has_received(str(host.executable.parents[1]))
