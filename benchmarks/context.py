"""Measures the CPU cost of the context engine or, given a request, how much it shortens OpenClaw's prompt.

    python -m benchmarks.context [REQUEST.json]

REQUEST.json is the recorded body of a request that OpenClaw sent.
"""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path

from ivy_router.config.loader import parse_config
from ivy_router.hosts.metadata import reclassify_spoofed_metadata
from ivy_router.privacy.views import build_local_view
from ivy_router.runtime import RouterRuntime
from ivy_router.state.labels import Level
from ivy_router.state.messages import Message, get_message_text
from ivy_router.state.request import ChatRequest
from ivy_router.workspace.keywords import WORD
from tests.hosts.shapes import WORKSPACE_FILES, build_request, build_system_message
from tests.support.recorder import FakeModel
from tests.support.router import make_model_configs

REQUEST_COUNT = 3000
QUESTION_COUNT = 10
WORKSPACE_FILE_COUNTS = (0, 2000)
LINES_PER_FILE = 20
VOCABULARY_PATH = files("ivy_router.privacy.topics") / "examples/public/everyday.en.txt"


class TextGenerator:
    """A seeded source of random text, in the vocabulary of the topic detector's public examples."""

    def __init__(self) -> None:
        self._vocabulary = WORD.findall(VOCABULARY_PATH.read_text(encoding="utf-8").lower())
        self._rng = random.Random(1)

    def make_text(self, word_count: int) -> str:
        """Return `word_count` random words."""
        return " ".join(self._rng.choices(self._vocabulary, k=word_count))


def write_workspace(directory: Path, file_count: int, generator: TextGenerator) -> None:
    """Write the main workspace files, and `file_count` more: half skills and half daily notes."""
    for name, text in WORKSPACE_FILES.items():
        (directory / name).write_text(text)
    for index in range(file_count):
        path = directory / (f"memory/note-{index}.md" if index % 2 == 0 else f"skills/skill-{index}/SKILL.md")
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = [f"- {generator.make_text(word_count=10)}.\n" for _ in range(LINES_PER_FILE)]
        path.write_text("# Title\n" + "".join(lines))


@asynccontextmanager
async def open_runtime(config: dict) -> AsyncIterator[RouterRuntime]:
    """Open a loaded runtime with a temporary state directory."""
    with tempfile.TemporaryDirectory() as state_directory:
        runtime = RouterRuntime(parse_config(config), Path(state_directory))
        try:
            await runtime.load()
            yield runtime
        finally:
            await runtime.close()


async def measure_cpu_ms(runtime: RouterRuntime, serialized_body: str) -> float:
    """Return the CPU time, on all threads, of the host profile and the workspace engine, without the labeller's."""
    chat_request = ChatRequest(json.loads(serialized_body))
    services = runtime.services

    start_time = time.process_time()
    transcript = services.get_host_profile(chat_request).parse_transcript(chat_request)
    transcript = await services.workspace.attach_to_transcript(transcript)
    transcript = await reclassify_spoofed_metadata(transcript, services.scanner)
    parsing_seconds = time.process_time() - start_time

    request_labels = await services.labeller.label_transcript(transcript, second_stage=False)
    view = build_local_view(chat_request.body, [], request_labels)

    start_time = time.process_time()
    await services.workspace.inject_context(
        view, request_labels, "chat", Level.PRIVATE, is_local=True, max_characters=10**6
    )
    injection_seconds = time.process_time() - start_time
    return 1000 * (parsing_seconds + injection_seconds)


async def report_cpu_cost(file_count: int, models: list[dict]) -> None:
    """Print the CPU time per request with a workspace of `file_count` generated files."""
    generator = TextGenerator()
    with tempfile.TemporaryDirectory() as workspace_directory:
        write_workspace(Path(workspace_directory), file_count, generator)
        system_message = build_system_message(workspace_directory=workspace_directory)
        questions = [generator.make_text(word_count=12) for _ in range(QUESTION_COUNT)]
        bodies = [
            json.dumps({"messages": build_request(question, system_message=system_message)}) for question in questions
        ]
        async with open_runtime({"models": models, "workspace": workspace_directory}) as runtime:
            timings_ms = [await measure_cpu_ms(runtime, body) for body in islice(cycle(bodies), REQUEST_COUNT)]
            await asyncio.to_thread(Path(workspace_directory, "MEMORY.md").write_text, "- A new line.")
            after_edit_ms = await measure_cpu_ms(runtime, bodies[0])
    warm_ms = timings_ms[QUESTION_COUNT:]
    print(
        f"{file_count} files: median {statistics.median(warm_ms):.2f} ms, mean {statistics.fmean(warm_ms):.2f} ms, "
        f"slowest {max(warm_ms):.0f} ms; first request {timings_ms[0]:.0f} ms, after an edit {after_edit_ms:.0f} ms"
    )


def count_characters(messages: list[Message]) -> int:
    """Return the total text length of `messages`."""
    return sum(len(get_message_text(message)) for message in messages)


async def report_prompt_size(body: dict, models: list[dict]) -> None:
    """Print the size of the text that replaces the system prompt of `body`.

    The second case names every heading in the user's message, so that each selector fills its budget.
    """
    system_message, user_message, *later_messages = body["messages"]
    host_prompt = get_message_text(system_message)
    headings = [line.lstrip("# ") for line in host_prompt.splitlines() if line.startswith("##") and "/" not in line]
    async with open_runtime({"models": models}) as runtime:
        for name, prefix in (("as recorded", ""), ("every heading named", " ".join(headings) + " ")):
            user_text = get_message_text(user_message).replace("] ", f"] {prefix}", 1)  # After the timestamp.
            conversation = [user_message | {"content": user_text}, *later_messages]
            chat_request = ChatRequest(body | {"messages": [system_message, *conversation], "model": "local"})
            explanation = await runtime.explain(chat_request)
            prompt_length = count_characters(explanation["payload"]["messages"]) - count_characters(conversation)
            share = prompt_length / len(host_prompt)
            print(f"{name}: {len(host_prompt):,} characters become {prompt_length:,} ({share:.1%})")


def main() -> None:
    """Report the prompt size for the request file in the first argument, or else the CPU cost."""
    with FakeModel("local") as local:
        local_config, _ = make_model_configs(local, local)
        if len(sys.argv) > 1:
            asyncio.run(report_prompt_size(json.loads(Path(sys.argv[1]).read_text()), [local_config]))
        else:
            for file_count in WORKSPACE_FILE_COUNTS:
                asyncio.run(report_cpu_cost(file_count, [local_config]))


if __name__ == "__main__":
    main()
