"""`ivy-router openclaw install` and `uninstall`."""

import codecs
import json
import re

import pytest

from tests.hosts.openclaw.setup.configs import CUSTOM_CONFIG_TEXT, SECRET, write_custom_config
from tests.support.recorder import MockResponse, RecordingServer
from tests.support.router import TOKEN

BACKGROUND_MODEL_KEYS = [
    "compaction.model",
    "compaction.memoryFlush.model",
    "imageModel",
    "utilityModel",
    "heartbeat.model",
]


def test_install_makes_router_only_provider(host):
    write_custom_config(host.state_directory)
    host.run_install()
    assert "vendor" not in json.dumps(host.get_settings())
    assert host.get_setting("models.mode") == "replace"
    assert host.get_setting("agents.defaults.model") == {"primary": "ivy-router/auto"}
    provider = host.get_setting("models.providers.ivy-router")
    assert provider["baseUrl"] == "http://127.0.0.1:8484/v1"
    assert provider["apiKey"] == TOKEN
    assert {model["contextWindow"] for model in provider["models"]} == {40960}
    assert {model["compat"]["sendSessionAffinityHeaders"] for model in provider["models"]} == {True}


def test_install_keeps_background_tasks_and_media_local(host):
    write_custom_config(host.state_directory)
    host.run_install()
    for key in BACKGROUND_MODEL_KEYS:
        assert host.get_setting(f"agents.defaults.{key}") == "ivy-router/local"
    assert host.get_setting("memory.search") == {"provider": "ivy-router", "model": "local", "fallback": "none"}
    assert host.get_setting("tools.media.audio") is None
    assert host.get_setting("tools.media.video.enabled") is False


def test_install_links_plugin(host):
    write_custom_config(host.state_directory)
    host.run_install()
    assert host.get_setting("plugins.allow") == ["memory-core", "ivy-router"]
    assert host.plugin_link.is_symlink()
    assert (host.plugin_link / "openclaw.plugin.json").stat().st_nlink == 1


def test_install_preserves_comments_and_includes(host):
    write_custom_config(host.state_directory)
    host.run_install()
    for expected_text in ("// Ünsal's agent", "/* or debug */", "// for recall", "$include"):
        assert expected_text in host.config_path.read_text()
    assert "// the larger model first" in (host.state_directory / "parts/agents.json5").read_text()


def test_output_contains_no_secret(host):
    write_custom_config(host.state_directory)
    output = host.run_install()
    assert '- agents.defaults.model.primary: "vendor/big"' in output
    output += host.run_command("status") + host.run_uninstall()
    assert SECRET not in output
    assert TOKEN not in output


def test_files_with_secrets_have_mode_600(host):
    write_custom_config(host.state_directory)
    host.run_install()
    assert (host.state_directory / "openclaw.json.before-ivy-router").read_text() == CUSTOM_CONFIG_TEXT
    paths = [path for path, data in host.read_files().items() if SECRET.encode() in data or TOKEN.encode() in data]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}


@pytest.mark.parametrize(("options", "stdin", "exit_code"), [(["--dry-run"], None, 0), ([], "n\n", 1), ([], "", 1)])
def test_install_writes_nothing_without_confirmation(host, options, stdin, exit_code):
    write_custom_config(host.state_directory)
    original_files = host.read_files()
    assert "+ models.mode" in host.run_command("install", *options, stdin=stdin, expected_exit_code=exit_code)
    assert host.read_files() == original_files
    assert not host.plugin_link.is_symlink()


def test_install_is_idempotent(host):
    write_custom_config(host.state_directory)
    host.run_command("install", stdin="y\n")
    installed_files = host.read_files()
    assert "Nothing to change" in host.run_command("install")
    assert host.read_files() == installed_files


@pytest.mark.parametrize(("bom", "line_ending"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_uninstall_restores_exact_bytes_after_two_installs(host, bom, line_ending):
    write_custom_config(host.state_directory)
    host.config_path.write_bytes(bom + host.config_path.read_bytes().replace(b"\n", line_ending))
    original_files = host.read_files()
    host.run_install()
    assert set(re.findall(b"\r?\n", host.config_path.read_bytes())) == {line_ending}

    host.configure_router(server={"host": "0.0.0.0", "port": 9001}, tools={"ivy_web_search": {}})
    host.run_install()
    assert host.get_setting("models.providers.ivy-router.baseUrl") == "http://127.0.0.1:9001/v1"
    assert host.get_setting("tools.web.search.provider") == "ivy-router"

    host.run_uninstall()
    assert original_files.items() <= host.read_files().items()
    assert not host.plugin_link.is_symlink()
    assert "Nothing to change" in host.run_command("uninstall")


def test_uninstall_preserves_later_edits(host):
    write_custom_config(host.state_directory)
    expected = host.get_settings()
    expected["agents"]["defaults"]["heartbeat"]["model"] = "mine/tiny"
    expected["agents"]["defaults"]["compaction"] = {"mode": "safeguard"}
    expected["plugins"]["allow"].append("telegram")
    host.run_install()
    host.set_setting("agents.defaults.heartbeat.model", "mine/tiny")
    host.set_setting("agents.defaults.compaction.mode", "safeguard")
    host.set_setting("plugins.allow", ["memory-core", "ivy-router", "telegram"])
    host.set_setting("agents.defaults.model.primary", "ivy-router/local")
    host.set_setting("models.providers.ivy-router.timeoutSeconds", 60)

    output = host.run_uninstall()

    assert re.findall("Kept.*: (.*)", output) == ["agents.defaults.heartbeat.model"]
    assert host.get_settings() == expected
    assert "// paid monthly" in host.config_path.read_text()


def test_uninstall_reads_stored_record_format(host):
    host.config_path.write_text('{models: {mode: "replace"}}')
    record = {"changes": [[["models", "mode"], "'merge'", "replace"]], "backups": {}}
    (host.state_directory / "openclaw.json.ivy-router-changes").write_text(json.dumps(record))
    host.run_uninstall()
    assert host.config_path.read_text() == "{models: {mode: 'merge'}}"


def test_install_creates_plain_json_config(host):
    host.run_install()
    assert json.loads(host.config_path.read_text())["models"]["mode"] == "replace"


def test_uninstall_deletes_config_created_by_install(host):
    host.run_install()
    host.run_uninstall()
    assert not host.config_path.exists()


@pytest.mark.parametrize("is_symlink", [False, True])
def test_foreign_plugin_directory_is_not_replaced_or_removed(host, is_symlink):
    host.run_install()
    host.plugin_link.unlink()
    directory = host.home_directory / "fork" if is_symlink else host.plugin_link
    directory.mkdir()
    (directory / "index.js").write_text("mine")
    if is_symlink:
        host.plugin_link.symlink_to(directory)
    assert "Move it away" in host.run_install(expected_exit_code=1)
    host.run_uninstall()
    assert (host.plugin_link / "index.js").read_text() == "mine"


@pytest.mark.parametrize(
    ("variable", "value", "expected_path"),
    [
        ("OPENCLAW_HOME", "~/svc", "svc/.openclaw/openclaw.json"),
        ("OPENCLAW_STATE_DIR", "~/state", "state/openclaw.json"),
        ("OPENCLAW_CONFIG_PATH", "~/etc/claw.json5", "etc/claw.json5"),
        ("OPENCLAW_PROFILE", "work", ".openclaw-work/openclaw.json"),
    ],
)
def test_environment_variable_selects_config_path(host, monkeypatch, variable, value, expected_path):
    monkeypatch.setenv(variable, value)
    assert "no OpenClaw config" in host.run_install(expected_exit_code=1)

    config_path = host.home_directory / expected_path
    config_path.parent.mkdir(parents=True)
    host.run_install()
    assert "ivy-router/auto" in config_path.read_text()
    assert not host.config_path.exists()


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        pytest.param(f"{{\n apiKey: {SECRET} }}".encode(), "not valid JSON5 (line 2)", id="syntax error"),
        pytest.param(b"", "not valid JSON5", id="empty"),
        pytest.param(b"[" * 5000, "not valid JSON5", id="deep nesting"),
        pytest.param(b"[]", "does not hold an object", id="array"),
        pytest.param(b"{models: 3}", "`models`", id="scalar section"),
        pytest.param("{}".encode("utf-16"), "UTF-8", id="utf-16"),
        pytest.param(b'{agents: {$include: "gone.json5"}}', "gone.json5", id="missing include"),
        pytest.param(b'{agents: {$include: "openclaw.json"}}', "is circular", id="circular include"),
        pytest.param(b"{agents: {$include: 3}}", "must be a file name", id="numeric include"),
        pytest.param(b" " * 3_000_000, "2 MB", id="oversized"),
    ],
)
def test_invalid_config_is_reported_and_not_modified(host, data, expected_error):
    host.config_path.write_bytes(data)
    output = host.run_install(expected_exit_code=1)
    assert expected_error in output
    assert SECRET not in output
    assert host.read_files() == {host.config_path: data}


def test_externally_managed_config_is_not_written(host, monkeypatch):
    monkeypatch.setenv("OPENCLAW_NIX_MODE", "1")
    assert "managed elsewhere" in host.run_install(expected_exit_code=1)
    assert not host.read_files()


def test_install_adds_no_heartbeat_to_agents_without_one(host):
    host.config_path.write_text("{agents: {entries: {main: {}, work: {}}}}")
    host.run_install()
    assert host.get_setting("agents.defaults.heartbeat") is None
    assert host.get_setting("agents.entries") == {"main": {}, "work": {}}


def test_install_writes_through_config_symlink(host):
    target_path = host.home_directory / "dotfile.json"
    target_path.write_text("{}")
    host.config_path.symlink_to(target_path)
    host.run_install()
    assert host.config_path.is_symlink()
    assert "ivy-router/auto" in target_path.read_text()


def test_context_window_from_local_server_persists_while_server_is_down(host):
    def handle_request(request):
        if request.path == "/api/show":
            return MockResponse({"capabilities": ["completion", "tools"], "parameters": "num_ctx 24576"})
        return MockResponse({"models": []})

    with RecordingServer(handle_request) as ollama:
        host.configure_router(models=[{"name": "b", "provider": "ollama", "model": "m", "base_url": ollama.url}])
        host.run_install()
    auto_entry = host.get_setting("models.providers.ivy-router.models")[0]
    assert auto_entry["contextWindow"] == 24576
    assert auto_entry["input"] == ["text"]
    assert "is unknown" in host.run_command("status")
