"""Factories for messages, tool schemas and canary values."""

import json
import random
import string

HARD_PROMPT = "Derive the convergence rate of Nesterov's accelerated gradient method and prove that the bound is tight."
EASY_PROMPTS = [
    "What is the tallest mountain in Africa?",
    "Give me a synonym for quick.",
    "How many sides has a hexagon?",
    "Who wrote Hamlet?",
    "What is the boiling point of water?",
]
rng = random.Random(7)


def make_canary(length=12, alphabet=string.ascii_lowercase):
    """Return a random word, so that any occurrence of it can be traced to one source."""
    return "".join(rng.choices(alphabet, k=length))


def make_api_key():
    """Return a random key in OpenAI's format."""
    return "sk-" + "proj-" + make_canary(48, string.ascii_letters + string.digits)


def make_private_message(canary):
    """Return a message on a private topic that contains `canary`."""
    return f"My psychiatrist in {canary} doubled my antidepressant after the panic attacks came back."


def make_benign_line(canary):
    """Return a line that contains `canary`, is long enough to be fingerprinted, and is flagged by no detector."""
    return f"The {canary} sonata has three movements, and the second is in a minor key."


def make_system_message(content):
    """Return a system message with `content`."""
    return {"role": "system", "content": content}


def make_user_message(content):
    """Return a user message with `content`."""
    return {"role": "user", "content": content}


def make_assistant_message(content):
    """Return an assistant message with `content`."""
    return {"role": "assistant", "content": content}


def make_tool_call(name, call_id="c1", /, **arguments):
    """Return an assistant message that calls the tool `name` with `arguments`."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return make_assistant_message(None) | {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def make_tool_result(content, call_id="c1"):
    """Return the tool message that answers the call `call_id`."""
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def make_tool(name, description="Does one thing."):
    """Return the schema of a tool with one string parameter, `path`."""
    parameters = {"type": "object", "properties": {"path": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
