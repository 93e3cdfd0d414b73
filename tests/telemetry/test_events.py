"""A `TurnEvent` describes a run and cannot hold request content."""

import ast
import dataclasses
import gc
import weakref
from enum import Enum
from pathlib import Path
from types import NoneType
from typing import Literal, get_args, get_origin, get_type_hints

import orjson
import pytest

import ivy_router
from ivy_router.graph.builder import get_router_graph
from ivy_router.nodes.context import RunContext
from ivy_router.state.channels import SendReceipt, ToolRun
from ivy_router.state.events import Cause, ConfigName, NodeName, TurnEvent
from ivy_router.state.labels import Label, Level
from ivy_router.state.plan import FailedAttempt, Plan, PlanStep, RoutingContext
from ivy_router.state.request import parse_request
from ivy_router.state.signals import Signals
from ivy_router.telemetry.recorder import EventBuilder
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool_call,
    make_user_message,
)
from tests.support.recorder import make_error_response
from tests.support.router import LOCAL_MODEL, wait_until


@pytest.fixture(scope="module")
def source_calls():
    """Every call expression in the package, with the name of its file."""
    return [
        (path.name, node)
        for path in Path(ivy_router.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call)
    ]


def is_name(node, name):
    return isinstance(node, ast.Name) and node.id == name


def find_free_text_types(annotation):
    """Return the types inside `annotation` that can hold free text."""
    if dataclasses.is_dataclass(annotation):
        nested_annotations = get_type_hints(annotation).values()
    elif get_origin(annotation) is Literal or annotation in (bool, int, float, NoneType, ConfigName):
        return []
    elif get_args(annotation):
        nested_annotations = [argument for argument in get_args(annotation) if argument is not ...]
    else:
        return [] if issubclass(annotation, Enum) else [annotation]
    return [text_type for nested in nested_annotations for text_type in find_free_text_types(nested)]


def test_event_has_no_free_text_field():
    assert find_free_text_types(TurnEvent) == []
    assert str in find_free_text_types(Plan)


def test_config_name_is_constructed_only_in_recorder(source_calls):
    file_names = {
        file_name
        for file_name, call in source_calls
        if any(is_name(node, ConfigName.__name__) for node in (call.func, *call.args))
    }
    assert file_names == {"recorder.py"}


def test_allow_list_contains_every_literal_plan_cause(source_calls):
    """An unlisted cause is recorded as `other`. Add it to `Cause` in state/events.py."""
    cause_arguments = []
    for _, call in source_calls:
        if is_name(call.func, Plan.__name__):
            cause_arguments += call.args[1:2]
            cause_arguments += [keyword.value for keyword in call.keywords if keyword.arg == "cause"]
    assert cause_arguments
    assert {node.value for node in cause_arguments if isinstance(node, ast.Constant)} <= set(get_args(Cause))


def test_allow_list_contains_every_node_name():
    """An unlisted node is recorded as `other`. Add it to `NodeName` in state/events.py."""
    assert set(get_router_graph().builder.nodes) <= set(get_args(NodeName))


def test_unlisted_string_never_reaches_event(router):
    canary = make_canary()
    context = RunContext(router.runtime.services)
    context.last_state = {
        "signals": Signals(keywords=frozenset([canary]), advised_model=canary),
        "situation": RoutingContext(
            canary, Label(Level.PRIVATE, canary), models_in_cooldown=frozenset([canary]), last_model=canary
        ),
        "plan": Plan((PlanStep(canary, "cloud", canary),), canary, canary, decision=canary),
        "step": 0,
        "setbacks": (FailedAttempt(canary, "gate", canary),),
        "trail": [(canary, 0.1)],
        "failures": [FailedAttempt(canary, "gate", canary)],
        "tool_runs": [ToolRun(canary, canary, canary)],
        "sent": [SendReceipt(canary, "cloud", 1, 0.0, None, (canary, f"secret.{canary}"))],
    }
    router.runtime.recorder.record_turn(context)
    (turn,) = router.runtime.recorder.recent
    assert canary.encode() not in orjson.dumps(turn)
    assert turn.sent[0].masked == {"other": 1, "secret": 1}


def test_client_and_model_text_is_neither_stored_nor_served(start_router, local, cloud):
    router = start_router(journal={"enabled": True})
    canaries = [make_canary() for _ in range(6)]
    model, session, tool_name, town, reply_text, upstream_message = canaries
    api_key = make_api_key()
    local.script = [reply_text, make_tool_call(tool_name, path=town), make_error_response(400, upstream_message)]
    router.send_chat(EASY_PROMPTS[0], model)
    router.send_chat(make_private_message(town), session=session)
    router.send_chat(EASY_PROMPTS[1])
    router.send_chat(EASY_PROMPTS[2])
    router.send_chat(f"{HARD_PROMPT} My key is {api_key}", "cloud")
    router.http.post(f"/v1/tools/{tool_name}", json={"query": town})
    served_text = router.http.get("/dashboard/status").text + router.http.get("/metrics").text
    router.restart()
    assert len((router.state_directory / "journal/journal.jsonl").read_text().splitlines()) == 5
    for text in (*canaries, api_key):
        assert text not in served_text
        assert router.find_files_containing(text) == []


def test_recorder_retains_no_reference_to_request(router):
    class WeakReferenceableDict(dict):
        """A plain `dict` does not support weak references."""

    request = parse_request({"messages": [make_user_message(EASY_PROMPTS[0])]}, {})
    body = WeakReferenceableDict(request.body)
    router.run_coroutine(router.runtime.answer(dataclasses.replace(request, body=body)))
    body_reference = weakref.ref(body)
    del body

    def is_body_collected():
        gc.collect()
        return body_reference() is None

    wait_until(is_body_collected, timeout_seconds=2)
    assert len(router.runtime.recorder.recent) == 1


def test_outcomes_are_distinguished(router, local, cloud):
    recent_turns = router.runtime.recorder.recent
    router.send_chat(EASY_PROMPTS[0])
    router.send_chat(EASY_PROMPTS[0], "nobody")
    router.explain(EASY_PROMPTS[0])
    local.script = [make_error_response(401)]
    router.send_chat(make_private_message("Leeds"))
    local.reply = "word " * 2000
    local.chunk_delay_seconds = 0.02
    body = {"messages": [make_user_message(EASY_PROMPTS[1])], "stream": True}
    with router.http.stream("POST", "/v1/chat/completions", json=body) as response:
        next(response.iter_lines())
    wait_until(lambda: len(recent_turns) == 4)
    assert [(turn.outcome, turn.code) for turn in recent_turns] == [
        ("answered", None),
        ("failed", "model_not_found"),
        ("refused", "kept_local"),
        ("hung_up", None),
    ]
    assert [send_event.channel for send_event in recent_turns[-1].sent] == [LOCAL_MODEL]


def test_masks_and_withheld_parts_are_counted_by_kind(router):
    messages = [
        make_system_message("Be brief.\nMy therapist changed my medication in March."),
        make_user_message(f"Write a thank-you note to {make_canary()}@fastmail.com about the talk."),
    ]
    router.send_chat(messages, "cloud")
    (turn,) = router.runtime.recorder.recent
    assert turn.sent[0].masked == {"email": 1}
    assert sum(turn.withheld.values()) == 1
    assert "other" not in turn.withheld


@pytest.mark.parametrize("stream", [False, True])
def test_recording_error_does_not_fail_turn(router, monkeypatch, caplog, stream):
    def raise_key_error(*_):
        raise KeyError(EASY_PROMPTS[0])

    monkeypatch.setattr(EventBuilder, "build_event", raise_key_error)
    assert router.send_chat(EASY_PROMPTS[0], stream=stream).text == "local says so."
    assert "could not be recorded (KeyError)" in caplog.text
    assert EASY_PROMPTS[0] not in caplog.text
