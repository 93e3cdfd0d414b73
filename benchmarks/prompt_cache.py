"""Measures how much of each turn's prompt a real Ollama reads from its cache, using the counts in its log.

    OLLAMA_DEBUG=1 ollama serve 2> ollama.log &
    python -m benchmarks.prompt_cache http://127.0.0.1:11434 MODEL ollama.log

A conversation in OpenClaw's format runs through the router, and each turn selects different notes. For comparison, the
same prompts are then sent with the notes in the system message, where a simpler assembly would put them.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.hosts.shapes import WORKSPACE_FILES, build_request, build_system_message, make_timestamped_message
from tests.support.router import LOCAL_MODEL, TOKEN, RouterInProcess

SUBJECTS = ("bicycle", "passport", "telescope", "toolbox", "kayak", "accordion", "ladder", "tent")
CHAT_OPTIONS = {"max_tokens": 60, "temperature": 0, "session": "benchmark"}
REQUEST_TIMEOUT_SECONDS = 600
CACHE_LOG_PATTERN = re.compile(r"loading cache slot.* prompt=(\d+) used=(\d+)")
NOTES_PATTERN = re.compile(r"<workspace_notes>.*</workspace_notes>\n\n", re.DOTALL)


class CacheUsage(NamedTuple):
    """Ollama's token counts for one request."""

    prompt_tokens: int
    cached_tokens: int


def make_workspace_files() -> dict[str, str]:
    """Return a persona about the size of OpenClaw's default files, and one memory section for each turn."""
    rules = [f"- Style rule {index}: write plain sentences and keep lists short.\n" for index in range(60)]
    sections = [f"## {name}\n- The {name} is on shelf {index} of the shed.\n" for index, name in enumerate(SUBJECTS)]
    return WORKSPACE_FILES | {"SOUL.md": "# Soul\n" + "".join(rules), "MEMORY.md": "# Memory\n" + "".join(sections)}


def read_latest_usage(log_path: Path) -> CacheUsage:
    """Return the counts of the latest request in Ollama's debug log."""
    matches = CACHE_LOG_PATTERN.findall(log_path.read_text(errors="replace"))
    if not matches:
        raise SystemExit(f"{log_path} has no cache counts. Start Ollama with OLLAMA_DEBUG=1.")
    prompt_tokens, cached_tokens = matches[-1]
    return CacheUsage(int(prompt_tokens), int(cached_tokens))


def move_notes_to_system_message(payload: dict) -> dict:
    """Return a copy of `payload` with the notes moved from the last message to the end of the first."""
    system_message, *history, last_message = payload["messages"]
    notes = NOTES_PATTERN.search(last_message["content"])[0]
    system_message = system_message | {"content": f"{system_message['content']}\n\n{notes}"}
    last_message = last_message | {"content": last_message["content"].replace(notes, "")}
    return payload | {"messages": [system_message, *history, last_message]}


def run_conversation(router: RouterInProcess, log_path: Path) -> tuple[list[dict], list[CacheUsage]]:
    """Ask about each of `SUBJECTS`, and return each turn's Ollama payload and cache usage."""
    system_message = build_system_message(make_workspace_files())
    questions = [f"Which part of the garage holds the {subject} today?" for subject in SUBJECTS]
    later_messages = []
    payloads = []
    usages = []
    for index, question in enumerate(questions):
        if index > 0:
            later_messages.append(make_timestamped_message(question))
        messages = build_request(questions[0], *later_messages, system_message=system_message)
        payloads.append(router.explain(messages, **CHAT_OPTIONS)["payload"])
        later_messages.append(router.send_chat(messages, **CHAT_OPTIONS).message)
        usages.append(read_latest_usage(log_path))
    return payloads, usages


def send_to_ollama(payload: dict, ollama_url: str, log_path: Path) -> CacheUsage:
    """Send `payload` directly to Ollama, and return its cache usage."""
    response = httpx.post(f"{ollama_url}/api/chat", json=payload, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False)
    response.raise_for_status()
    return read_latest_usage(log_path)


def print_usage(name: str, usages: list[CacheUsage]) -> None:
    """Print the cache hit rate, which excludes the first turn because its cache is empty."""
    hit_rate = sum(usage.cached_tokens for usage in usages[1:]) / sum(usage.prompt_tokens for usage in usages[1:])
    evaluated_tokens = [usage.prompt_tokens - usage.cached_tokens for usage in usages]
    print(f"{name}: {hit_rate:.0%} reused; tokens evaluated at each turn: {evaluated_tokens}")


def main() -> None:
    """Print the cache usage for both positions of the notes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("log", type=Path)
    arguments = parser.parse_args()
    os.environ["IVY_ROUTER_TOKEN"] = TOKEN
    model_config = {
        "name": LOCAL_MODEL,
        "provider": "ollama",
        "model": arguments.model,
        "base_url": arguments.url,
        "context_window": 8192,
    }
    with tempfile.TemporaryDirectory() as state_directory:
        router = RouterInProcess({"models": [model_config]}, Path(state_directory))
        try:
            payloads, usages = run_conversation(router, arguments.log)
        finally:
            router.stop()
    print_usage("notes in the latest message", usages)

    baseline_payloads = [move_notes_to_system_message(payload) for payload in payloads]
    baseline_usages = [send_to_ollama(payload, arguments.url, arguments.log) for payload in baseline_payloads]
    print_usage("notes in the system message", baseline_usages)


if __name__ == "__main__":
    main()
