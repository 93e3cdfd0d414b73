"""The first commands that a new user runs, with no config file."""

import subprocess

import pytest

from tests.support.router import ROUTER_EXECUTABLE

pytestmark = pytest.mark.live

QUESTION = "What is the capital of France?"


def run_command(*arguments):
    return subprocess.run(
        [ROUTER_EXECUTABLE, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )


def test_embedded_model_answers_when_ollama_is_unreachable(closed_port_url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", closed_port_url)
    result = run_command("ask", QUESTION)
    assert "Paris" in result.stdout
    assert "starter" in result.stderr


def test_running_ollama_is_detected_and_written_to_config(ollama, monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_HOST", ollama.url)
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path))
    result = run_command("ask", QUESTION)
    assert result.stdout.strip()
    assert f"from Ollama at {ollama.url}" in result.stderr

    run_command("init")
    assert "local, a window of 8,192 tokens" in run_command("doctor").stdout
