"""The issues that `diagnose_openclaw` and `ivy-router openclaw status` report."""

import asyncio

import pytest

from ivy_router.config.credentials import Credentials
from ivy_router.config.loader import parse_config
from ivy_router.hosts.openclaw.setup.diagnostics import diagnose_openclaw
from tests.hosts.openclaw.setup.configs import SECRET


def get_issue_messages(host):
    issues = asyncio.run(diagnose_openclaw(parse_config(host.router_config), Credentials(host.router_directory)))
    return [issue.message for issue in issues]


def test_missing_openclaw_config_has_no_issues(host):
    assert get_issue_messages(host) == []
    assert "Not installed" in host.run_command("status", expected_exit_code=1)


def test_fresh_install_has_no_issues(host):
    host.run_install()
    assert get_issue_messages(host) == []
    assert "only provider" in host.run_command("status")


@pytest.mark.parametrize(
    ("setting", "value", "expected_text"),
    [
        ("agents.defaults.model", {"primary": "ivy-router/auto", "fallbacks": ["openai/x"]}, "fallback"),
        ("agents.entries.work.model", "openai/x", "turns go"),
        ("agents.list", [{"id": "old", "heartbeat": {"model": "openai/x"}}], "heartbeat"),
        ("agents.defaults.compaction.model", "ivy-router/auto", "compaction"),
        ("agents.defaults.imageModel", "google/x", "image"),
        ("agents.defaults.modelPolicy.allow", [], "may choose"),
        ("channels.modelByChannel.telegram.42", "openai/x", "other than the router's"),
        ("models.providers.openai", {"apiKey": SECRET}, "another provider"),
        ("models.mode", "merge", "built-in providers"),
        ("models.providers.ivy-router.apiKey", "old", "token"),
        ("memory.search", {}, "embeddings"),
        ("memory.search.remote", {"baseUrl": "https://example.org"}, "embeddings"),
        ("tools.media.audio.enabled", True, "audio"),
        ("tools.media.models", [{"provider": "openai"}], "media"),
        ("plugins.entries.ivy-router.hooks", {}, "conversation access"),
        ("plugins.deny", ["ivy-router"], "not enabled"),
        ("plugins.entries.memory-core.config.dreaming.model", "openai/x", "dreaming"),
    ],
)
def test_drift_is_reported_until_next_install(host, setting, value, expected_text):
    host.run_install()
    host.set_setting(setting, value)
    (message,) = get_issue_messages(host)
    assert expected_text in message
    assert setting in message
    assert message in host.run_command("status", expected_exit_code=1)

    host.run_install()
    assert get_issue_messages(host) == []


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("env.vars.OPENAI_API_KEY", SECRET),
        ("auth.profiles.anthropic:default", {"provider": "anthropic"}),
        ("tts.auto", "always"),
        ("agents.entries.coder.runtime.type", "acp"),
        ("plugins.slots.memory", "memory-lancedb"),
    ],
)
def test_bypass_that_needs_manual_fix_is_warning_not_drift(host, setting, value):
    host.run_install()
    host.set_setting(setting, value)
    (message,) = get_issue_messages(host)
    assert setting.split(".")[-1] in message
    assert SECRET not in message
    assert message in host.run_command("status")


def test_safe_overrides_are_not_drift(host):
    host.run_install()
    host.set_setting("agents.defaults.model", "ivy-router/local")
    host.set_setting("agents.defaults.utilityModel", "")
    host.set_setting("memory.search", {"provider": "none"})
    host.set_setting("models.providers.ivy-router.apiKey", "${IVY_ROUTER_TOKEN}")
    assert get_issue_messages(host) == []


def test_changed_or_small_context_window_is_reported(host):
    host.run_install()
    host.configure_router(models=[host.local_model_config | {"context_window": 8192}])
    assert "context window" in get_issue_messages(host)[0]
    assert "8,192 tokens is too small" in host.run_install()
    assert "too small" in get_issue_messages(host)[0]


def test_outdated_plugin_is_reported(host):
    host.run_install()
    (host.plugin_link / "index.js").write_text("old")
    assert "another version" in get_issue_messages(host)[0]


def test_missing_plugin_link_is_reported(host):
    host.run_install()
    host.plugin_link.unlink()
    assert get_issue_messages(host) == ["the plugin is not linked"]


def test_invalid_config_is_reported(host):
    host.config_path.write_text("{")
    assert get_issue_messages(host) == ["the set-up cannot be checked"]
