"""Runs ten turns on a real OpenClaw gateway with the default workspace, and saves the recorded traffic.

Run as `python -m tests.live.openclaw_conversation DIRECTORY ENCODER_DIRECTORY` in a loopback-only network namespace.
"""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ivy_router.state.messages import get_message_text
from tests.live.openclaw_rig import OpenClaw, RecordingProxy
from tests.support.factories import HARD_PROMPT, make_private_message
from tests.support.recorder import FakeModel, RecordingServer
from tests.support.router import TOKEN, RouterInProcess, make_model_configs

TRAFFIC_FILE_NAME = "traffic.json"
SESSION_NAME = "main"


class ScriptedTurn(NamedTuple):
    """One user message, the model's scripted reply, and the expected routing."""

    message: str
    reply: str
    expected_location: str
    is_public: bool
    has_private_reply: bool = False  # the message is public, but the local model had private history in its context


def list_public_texts(turns: list[ScriptedTurn]) -> list[str]:
    """Return the messages and replies of `turns` that the cloud is expected to get, in order."""
    texts = []
    for turn in turns:
        if turn.is_public:
            texts += [turn.message] if turn.has_private_reply else [turn.message, turn.reply]
    return texts


TURNS = [
    ScriptedTurn(
        "Show me a minimal LRU cache in Python.",
        "Use an OrderedDict named quorbel, and call move_to_end on each hit.",
        "local",
        is_public=True,
    ),
    ScriptedTurn(
        "Rewrite it as S3-FIFO with the same interface, and analyse the hit rate under a scan-heavy workload.",
        "S3-FIFO keeps a small queue, a main queue and a ghost queue named drovnik.",
        "cloud",
        is_public=True,
    ),
    ScriptedTurn("How many sides has a hexagon?", "A hexagon has six sides.", "local", is_public=True),
    ScriptedTurn(
        make_private_message("Valdrenne"),
        "Give the new dose a few weeks, and note any tremolix.",
        "local",
        is_public=False,
    ),
    ScriptedTurn(
        "Prove that every finite division ring is commutative, and derive the class equation that the proof needs.",
        "Count the conjugacy classes, then apply the cyclotomic bound named yolwick.",
        "local",
        is_public=False,
    ),
    ScriptedTurn("Give me a synonym for quick.", "One synonym is zestrapid.", "local", is_public=False),
    ScriptedTurn(
        "Who wrote Hamlet?", "Shakespeare wrote it, as the quillbrook edition says.", "local", is_public=False
    ),
    ScriptedTurn(
        HARD_PROMPT, "The rate is quadratic, by the estimate sequence named halvorix.", "cloud", is_public=True
    ),
    ScriptedTurn(
        "What is the boiling point of water?",
        "Water boils at 100 degrees Celsius at standard atmospheric pressure.",
        "local",
        is_public=True,
        has_private_reply=True,
    ),
    ScriptedTurn(
        "Derive the Clausius-Clapeyron equation from the Gibbs free energy, and prove that its slope is positive.",
        "Equate the chemical potentials of both phases along the coexistence curve.",
        "cloud",
        is_public=True,
    ),
]


def select_reply(body: dict) -> str:
    """Return the scripted reply to the newest turn in the chat request `body`, or a recap if it has no tools."""
    text = "\n".join(get_message_text(message) for message in body["messages"])
    if not body.get("tools"):
        return "The user asked about caches and proofs, and got an answer to each question."
    return next((turn.reply for turn in reversed(TURNS) if turn.message in text), "NO_REPLY")


def export_requests(server: RecordingServer) -> list[dict]:
    """Return the path, headers and body of each request that `server` received."""
    return [
        {"path": request.path, "headers": request.headers, "body": request.body.decode()} for request in server.received
    ]


def run_conversation(directory: Path, encoder_directory: str) -> dict:
    """Install the router into a new OpenClaw home under `directory`, send `TURNS`, and return the traffic.

    `encoder_directory` holds the detectors' encoder, which cannot be downloaded inside the namespace.
    """
    with ExitStack() as stack:
        local, cloud, vendor = (stack.enter_context(FakeModel(name)) for name in ("local", "cloud", "vendor"))
        local.reply = cloud.reply = select_reply
        proxy = stack.enter_context(RecordingProxy())
        config = {"models": make_model_configs(local, cloud), "server": {"port": proxy.server_port}}
        config["privacy"] = {"model_folder": encoder_directory}
        host = OpenClaw(directory, vendor.url)
        host.set_config_value("agents.defaults.skipBootstrap", None)
        installation = host.run_router_command(config, "install", "--yes")
        assert installation.returncode == 0, installation.stderr
        proxy.router = RouterInProcess(config, directory / "router")
        stack.callback(proxy.router.stop)
        stack.enter_context(host.run_gateway())
        replies = []
        locations = []
        for turn in TURNS:
            cloud_call_count = len(cloud.chat_requests)
            replies.append(host.send_message(SESSION_NAME, turn.message))
            locations.append("cloud" if len(cloud.chat_requests) > cloud_call_count else "local")
        servers = {"router": proxy, "local": local, "cloud": cloud, "vendor": vendor}
        requests_by_server = {name: export_requests(server) for name, server in servers.items()}
        return {"replies": replies, "locations": locations, **requests_by_server}


if __name__ == "__main__":
    os.environ["IVY_ROUTER_TOKEN"] = TOKEN
    output_directory = Path(sys.argv[1])
    (output_directory / TRAFFIC_FILE_NAME).write_text(json.dumps(run_conversation(output_directory, sys.argv[2])))
