"""Builds the requests to time. Prose and code come from Python's standard library, on which no detector was trained."""

import importlib
import inspect
import itertools
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

DATA_DIRECTORY = Path(__file__).with_name("data")

_SOURCE_MODULES = (
    "argparse ast csv dataclasses difflib enum fractions heapq pathlib pprint shutil statistics tarfile".split()
)
_TOOL_COUNT = 25
_TOOL_PARAMETER_COUNT = 4
_AGENT_TURN_COUNT = 8

_prompt_counter = itertools.count(1)


def read_dataset(file_name: str) -> list[dict]:
    """Return the rows of the JSON Lines file `file_name` in `DATA_DIRECTORY`."""
    return [json.loads(line) for line in (DATA_DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()]


def generate_prompts(*, hard: bool) -> Iterator[str]:
    """Return an endless iterator of realistic prompts, each numbered so that it misses every cache."""
    rows = read_dataset("routing.test.jsonl")
    texts = [row["text"] for row in rows if row["cloud"] == hard and row["category"] != "image"]
    return (f"Q{next(_prompt_counter)} {text}" for text in itertools.cycle(texts))


def make_source_code(length: int) -> str:
    """Return `length` characters of Python code. Each repetition renames `self`, so that its lines differ."""
    code = "\n".join(inspect.getsource(importlib.import_module(name)) for name in _SOURCE_MODULES)
    renamed_copies = [code.replace("self", f"self{number}") for number in range(1, length // len(code) + 1)]
    return "".join([code, *renamed_copies])[:length]


def make_prose(max_length: int) -> str:
    """Return at most `max_length` characters of the Python language reference."""
    return "\n".join(topics.values())[:max_length]


def get_excerpt(text: str, *, offset: int, length: int) -> str:
    """Return at most `length` characters of `text`, starting at `offset`."""
    return text[offset : offset + length]


def make_tool_step(index: int, output: str) -> list[dict]:
    """Return an assistant message with one tool call, and the tool message that holds `output`."""
    function = {"name": "tool_0", "arguments": json.dumps({"field0": f"src/module{index}.py"})}
    call = {"id": f"call{index}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": output},
    ]


def make_agent_history(salt: str = "") -> list[dict]:
    """Return a history that is about 70 KB with the tool schemas. A new `salt` changes every cacheable line."""
    code = make_source_code(120_000)
    prose = make_prose(24_000)
    system_prompt = prose[:16_000]
    messages = [{"role": "system", "content": _add_salt(system_prompt, salt)}]
    for index in range(_AGENT_TURN_COUNT):
        tool_output = get_excerpt(code, offset=index * 15_000, length=3200)
        reply = get_excerpt(prose, offset=len(system_prompt) + index * 700, length=700)
        messages.append({"role": "user", "content": f"Read module {index}{salt} and explain what it does."})
        messages += make_tool_step(index, _add_salt(tool_output, salt))
        messages.append({"role": "assistant", "content": _add_salt(reply, salt)})
    return messages


def make_chat_body(prompt: str, history: list[dict] | None = None) -> dict:
    """Return a request body for `prompt`. With `history`, it is a streamed agent request with tool schemas."""
    message = {"role": "user", "content": prompt}
    if not history:
        return {"messages": [message]}
    return {"messages": [*history, message], "tools": _make_tools(), "stream": True}


def _add_salt(text: str, salt: str) -> str:
    return text.replace("\n", f" {salt}\n") if salt else text


@cache
def _make_tools() -> list[dict]:
    prose = " ".join(make_prose(60_000).split())[20_000:]
    return [
        _make_tool(f"tool_{index}", get_excerpt(prose, offset=index * 700, length=700)) for index in range(_TOOL_COUNT)
    ]


def _make_tool(name: str, prose: str) -> dict:
    properties = {
        f"field{index}": {"type": "string", "description": get_excerpt(prose, offset=300 + index * 60, length=60)}
        for index in range(_TOOL_PARAMETER_COUNT)
    }
    parameters = {"type": "object", "properties": properties, "required": ["field0"]}
    return {"type": "function", "function": {"name": name, "description": prose[:240], "parameters": parameters}}
