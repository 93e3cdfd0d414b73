"""Model selection when there is no config file."""

import pytest

from ivy_router import Router
from ivy_router.api.default_model import get_ollama_url
from ivy_router.config.loader import load_config


def test_local_ollama_model_with_tool_support_is_preferred(ivy, ollama, home):
    ollama.add_model("relay:latest", "completion", "tools", remote_host="https://ollama.example")
    ollama.add_model("big:120b-cloud", "completion", "tools")
    ollama.add_model("vectors:latest", "embedding")
    ollama.add_model("plain:1b")
    ollama.add_model("tools:8b", "completion", "tools")
    result = ivy("ask", "What is the capital of France?")
    assert result.stdout == "tools:8b says so.\n"
    assert "'tools:8b' from Ollama" in result.stderr
    assert not (home / "config.yaml").exists()


async def test_router_discovers_ollama_inside_running_event_loop(ollama, capsys):
    ollama.add_model("plain:1b")
    async with Router() as router:
        reply = await router.aask("hi")
    assert reply.text == "plain:1b says so."
    assert "plain:1b" in capsys.readouterr().err


def test_embedded_model_is_selected_if_ollama_has_no_chat_model(ivy, ollama, home):
    ollama.add_model("vectors:latest", "embedding")
    assert "no local chat model. The starter" in ivy("init").stdout
    assert [model.provider for model in load_config(home / "config.yaml").models] == ["embedded"]


@pytest.mark.parametrize(
    ("ollama_host", "expected_url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":5000", "http://127.0.0.1:5000"),
        ('"[::]:5000"', "http://[::1]:5000"),
        ("box.lan", "http://box.lan:11434"),
        ("https://192.168.1.4/ollama/", "https://192.168.1.4:443/ollama"),
        ("https://ollama.example.com", "http://127.0.0.1:11434"),
        ("box:port", "http://127.0.0.1:11434"),
    ],
)
def test_ollama_host_is_used_only_on_private_network(monkeypatch, ollama_host, expected_url):
    monkeypatch.setenv("OLLAMA_HOST", ollama_host)
    assert get_ollama_url() == expected_url


@pytest.mark.parametrize(
    "command", ["ask hi", "chat", "explain hi", "serve", "check", "doctor", "budgets", "keys list"]
)
def test_missing_explicit_config_is_error(ivy, ollama, tmp_path, command):
    result = ivy("--config", tmp_path / "absent.yaml", *command.split())
    assert result.exit_code == 1
    assert "absent.yaml" in result.stderr
    assert not ollama.received


def test_broken_config_symlink_is_error(ivy, home):
    home.mkdir()
    (home / "config.yaml").symlink_to(home / "missing")
    assert "Cannot read" in ivy("ask", "hi").stderr
