"""Factories for the requests that Ceviz passes to a plugin, and a fake `openclaw` executable."""

import json
import time
from pathlib import Path

PLUGIN_DIRECTORY = Path(__file__).parents[3] / "integrations" / "ceviz"
SONNET = "anthropic/claude-sonnet-5"
DEFAULT_MODEL_TAGS = {
    "ivy-router/auto": ["configured"],
    "anthropic/claude-sonnet-4-20250514": ["fallback#1"],
    SONNET: ["fallback#2"],
    "anthropic/claude-sonnet-6": [],
    "anthropic/claude-opus-5": ["configured"],
    "openai/gpt-6": ["default"],
}
QUESTION = "What is the capital of Australia?"
CORRECTION = "No, that's not what I meant."


def make_job(transcript, outcome="done", status="completed", age_seconds=30):
    return {"transcript": transcript, "status": status, "outcome": outcome, "created_at": time.time() - age_seconds}


def make_command(transcript, *jobs, continuation=None):
    host_fields = {"api_version": 1, "agent": "main", "locale": "en-US"}
    return host_fields | {"transcript": transcript, "continuation": continuation, "recent_jobs": list(jobs)}


def install_fake_openclaw(directory, model_tags=DEFAULT_MODEL_TAGS):
    """Write an executable that lists the models in `model_tags`, and return its path.

    It appends its arguments to the file `calls`, and blocks while the file `pause` exists.
    """
    models = [{"key": key, "local": True, "available": True, "tags": tags} for key, tags in model_tags.items()]
    (directory / "output").write_text(json.dumps({"count": len(models), "models": models}))
    executable = directory / "openclaw"
    executable.write_text(
        f'#!/bin/sh\ncd "{directory}"\necho "$@" >> calls\nwhile [ -e pause ]; do sleep 0.02; done\ncat output\n'
    )
    executable.chmod(0o755)
    return str(executable)
