"""Parsing and validation of the `tools` section."""

import pytest

from ivy_router.config.loader import parse_config
from ivy_router.state.errors import ConfigError
from ivy_router.tools.channels import build_tool_channels
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

MODELS = [
    {"name": CLOUD_MODEL, "provider": "deepseek", "model": "d"},
    {"name": "claude", "provider": "claude-cli", "model": "opus"},
    {"name": LOCAL_MODEL, "provider": "ollama", "model": "m"},
]


def get_channel_targets(**tools):
    config = parse_config({"models": MODELS, "tools": tools})
    return [channel.targets[0] for channel in build_tool_channels(config)]


def test_tool_has_no_channel_until_enabled():
    assert get_channel_targets() == []
    assert get_channel_targets(ivy_web_search=False) == []
    assert get_channel_targets(analyze_image=None) == []
    assert get_channel_targets(ivy_web_search=None) == ["https://html.duckduckgo.com"]
    assert get_channel_targets(delegate_work=None) == ["http://127.0.0.1:11434", "claude"]


@pytest.mark.parametrize(
    "services",
    [
        ["saucenao", {"name": "trace.moe", "base_url": "https://t.example"}],
        ["SauceNAO", {"tracemoe": {"base_url": "https://t.example/search"}}],
        {"saucenao": None, "trace.moe": {"base_url": "https://t.example/"}},
    ],
)
def test_service_list_syntaxes_are_equivalent(services):
    assert get_channel_targets(analyze_image={"services": services}) == ["https://saucenao.com", "https://t.example"]


@pytest.mark.parametrize(
    ("tools", "expected_message"),
    [
        ({"web_search": {}}, "did you mean `ivy_web_search`"),
        ({"delegate_work": {"workers": ["clod"]}}, "no model is named `clod`"),
        ({"ivy_web_search": {"provider": "searxng"}}, "base_url of your SearXNG"),
        ({"ivy_web_search": {"base_url": "http://search.example"}}, "https://"),
        ({"ivy_web_search": {"provider": "gemini", "path": "/models/x:generateContent"}}, "keep the placeholders"),
        (
            {"analyze_image": {"services": ["saucenao", {"name": "danbooru", "path": "/p.json"}]}},
            "keep the placeholders",
        ),
        ({"analyze_image": {"services": [{"name": "saucenao", "long_window": {"uses": 9, "seconds": 30}}]}}, "shorter"),
        ({"analyze_image": {"services": ["saucenao", "saucenao"]}}, "used twice"),
        ({"analyze_image": {"services": ["danbooru"]}}, "name that too"),
        ({"analyze_image": {"model": CLOUD_MODEL}}, f"no local model is named `{CLOUD_MODEL}`"),
    ],
)
def test_invalid_setting_is_reported(tools, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        get_channel_targets(**tools)


def test_cli_args_cannot_enable_tools():
    with pytest.raises(ConfigError, match="`--tools` would undo"):
        parse_config({"models": [MODELS[0], MODELS[1] | {"args": ["--tools=default"]}]})
