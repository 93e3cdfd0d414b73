"""No path reaches a model except through the gate."""

import copy
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import ivy_router
from ivy_router.graph.builder import get_router_graph
from ivy_router.nodes.context import RunContext
from ivy_router.state.channels import Denied
from ivy_router.state.clearance import Cleared, clear_metadata_request
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.transcript import Transcript
from tests.support.factories import EASY_PROMPTS, make_user_message
from tests.support.router import CLOUD_MODEL

PACKAGE_DIRECTORY = Path(ivy_router.__file__).parent
SOURCES = {path.relative_to(PACKAGE_DIRECTORY).as_posix(): path.read_text() for path in PACKAGE_DIRECTORY.rglob("*.py")}


def find_modules_matching(pattern):
    return {path for path, source in SOURCES.items() if re.search(pattern, source)}


def test_call_is_entered_only_from_gate():
    edges = get_router_graph().get_graph().edges
    assert [(edge.source, edge.data) for edge in edges if edge.target == "call"] == [("gate", "cleared")]


def test_gate_is_entered_only_from_assemble():
    assert [edge.source for edge in get_router_graph().get_graph().edges if edge.target == "gate"] == ["assemble"]


def test_no_node_can_jump_past_drawn_edges():
    """The runner accepts a `Command` as input, to resume an interrupt."""
    assert find_modules_matching(r"langgraph\.types import .*(Command|Send)") == {"graph/runner.py"}


def test_no_private_langgraph_or_langchain_module_is_imported():
    assert not find_modules_matching(r"(from|import) lang\w+[\w.]*(\._| import _)")


def test_only_gate_holds_seal():
    assert find_modules_matching(r"\bSEAL\b") == {"state/clearance.py", "privacy/gate.py"}


def test_cleared_cannot_be_forged_changed_or_copied(router):
    cleared = clear_metadata_request(router.runtime.services.gate.channels[CLOUD_MODEL])
    with pytest.raises(TypeError):
        Cleared(object(), cleared.channel, b"{}", cleared.masks)
    with pytest.raises(AttributeError):
        cleared.body = b"{}"
    for duplicate in (copy.copy, pickle.dumps):
        with pytest.raises(TypeError):
            duplicate(cleared)


def test_egress_accepts_only_cleared(router, cloud):
    channel = router.runtime.services.gate.channels[CLOUD_MODEL]
    imitation = SimpleNamespace(channel=channel, body=b"{}", content_free=True)

    async def send_imitation():
        async with router.runtime.http.send(imitation, "/chat/completions"):
            pass

    with pytest.raises(TypeError):
        router.run_coroutine(send_imitation())
    assert not cloud.received


@pytest.mark.parametrize(
    ("payload", "channel", "rule"),
    [
        ({"messages": [{"content": "Hello"}]}, "unknown", "undeclared_channel"),
        ({"anything": [{"nested": "I was diagnosed with lupus."}]}, CLOUD_MODEL, "marker.health"),
        ({"messages": [{"content": [{"type": "image_url"}]}]}, CLOUD_MODEL, "unreadable"),
    ],
)
def test_gate_checks_payload_regardless_of_labels(router, payload, channel, rule):
    public_labels = RequestLabels(Transcript(()), second_stage=True)
    assert router.run_coroutine(router.runtime.services.gate.clear(payload, channel, public_labels)) == Denied(rule)


@pytest.mark.parametrize("failing_models", [(), ("local",), ("local", "cloud")])
def test_runtime_and_ainvoke_take_same_path(start_router, local, cloud, failing_models):
    for model in (local, cloud):
        if model.name in failing_models:
            model.fail_with_status(400)
    router = start_router()
    runtime = router.runtime
    turn = {"request": ChatRequest({"messages": [make_user_message(EASY_PROMPTS[0])]})}
    context = RunContext(runtime.services)

    router.run_coroutine(runtime.run(turn, context))
    state = router.run_coroutine(runtime.graph.ainvoke(turn, context=RunContext(runtime.services)))

    path = [node_name for node_name, _ in context.trail]
    assert path == [node_name for node_name, _ in state["trail"]]
    assert path.count("gate") == min(len(failing_models) + 1, 2)
