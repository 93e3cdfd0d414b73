"""The router's tools within a turn, and the endpoint for direct calls."""

import json
from types import SimpleNamespace

import pytest

from ivy_router.graph.compiled import SENDING_NODES
from ivy_router.nodes.context import RunContext
from ivy_router.state.channels import Denied
from ivy_router.state.masks import MaskTable
from ivy_router.state.request import parse_request
from ivy_router.tools.definitions import TOOL_DEFINITIONS
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import make_chunk, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL
from tests.tools.fakes import (
    PAGES,
    get_last_tool_result,
    get_offered_tool_names,
    make_duckduckgo_response,
    merge_tool_calls,
    write_image,
)

SEARCH_CALL = make_tool_call("ivy_web_search", query="rust async runtime")
SOURCES_FOOTER = "Sources:\n" + "\n".join(f"- {title} — {url}" for title, url in PAGES)


def make_follow_up(last_reply):
    return [make_user_message(EASY_PROMPTS[0]), make_assistant_message(last_reply), make_user_message(EASY_PROMPTS[1])]


@pytest.mark.parametrize("stream", [False, True])
def test_client_receives_one_reply_with_sources(router, local, stream):
    local.script = [SEARCH_CALL | {"content": "Let me look."}, "It is Tokio."]

    response = router.send_chat(EASY_PROMPTS[0], stream=stream, stream_options={"include_usage": True})

    assert response.text == f"Let me look.\n\nIt is Tokio.\n\n{SOURCES_FOOTER}"
    assert response.tool_calls == []
    assert response.finish_reason == "stop"
    assert response.usage["total_tokens"] == 60
    assert PAGES[0][1] in get_last_tool_result(local)


def test_tool_run_is_traced_without_content(router, local):
    local.script = [SEARCH_CALL]
    context = RunContext(router.runtime.services)
    request = parse_request({"messages": [make_user_message(EASY_PROMPTS[0])]})

    router.run_coroutine(router.runtime.run({"request": request}, context))

    model_step_nodes = ["classify", "decide", "assemble", "gate", "call"]
    assert [node for node, _ in context.trail] == [*model_step_nodes, "ivy_web_search", *model_step_nodes]
    tool_runs = [(run.tool, run.channel, run.outcome) for run in context.last_state["tool_runs"]]
    assert tool_runs == [("ivy_web_search", "duckduckgo", "ok")]
    assert not router.find_files_containing("rust async")


def test_offered_tools_follow_request_and_route(start_router_with_tools, local):
    router = start_router_with_tools(routing={"routes": {"private": {"tools": ["analyze_image"]}}})
    named_choice = {"type": "function", "function": {"name": "read"}}
    for request_fields, expected_names in [
        ({}, list(TOOL_DEFINITIONS)),
        (
            {"tools": [make_tool("ivy_web_search"), make_tool("read")]},
            ["ivy_web_search", "read", "delegate_work", "analyze_image"],
        ),
        ({"tool_choice": "none"}, []),
        ({"tools": [make_tool("read")], "tool_choice": "required"}, ["read"]),
        ({"tools": [make_tool("read")], "tool_choice": named_choice}, ["read"]),
    ]:
        router.send_chat(EASY_PROMPTS[0], **request_fields)
        assert get_offered_tool_names(local) == expected_names

    local.script = [make_tool_call("delegate_work", task="Sort a list.")]
    assert "tool_not_allowed" in router.send_chat(make_private_message(make_canary())).text
    assert get_offered_tool_names(local) == ["analyze_image"]


def test_model_without_tool_support_is_offered_no_tools(start_router_with_tools, models, local):
    models[0]["tools"] = False

    assert start_router_with_tools().send_chat("Search the web for otters.", LOCAL_MODEL).status == 200
    assert "ivy_web_search" not in json.dumps(local.chat_requests)


def test_client_tool_shadows_router_tool(router, local, search_engine):
    local.script = [SEARCH_CALL]

    assert router.send_chat(EASY_PROMPTS[0], tools=[make_tool("ivy_web_search")]).tool_calls
    assert not search_engine.received


def test_forced_tool_choice_applies_once(router, local):
    local.script = [SEARCH_CALL]

    router.send_chat(EASY_PROMPTS[0], tool_choice={"type": "function", "function": {"name": "ivy_web_search"}})

    assert [body["tool_choice"] == "auto" for body in local.chat_requests] == [False, True]


@pytest.mark.parametrize("model", [LOCAL_MODEL, CLOUD_MODEL])
def test_proposal_is_appended_to_last_message(start_router_with_tools, model):
    router = start_router_with_tools(delegate={"triggers": {"keywords": ["borrow checker"]}})
    system_message = make_system_message("Be brief.")
    for messages, expected_hint in [
        ([make_user_message("Search the web for otters.")], "`ivy_web_search`"),
        ([make_user_message("Ask Claude to write a parser.")], "`delegate_work` with target `claude`"),
        ([make_user_message("Explain the borrow checker.")], "`delegate_work`"),
        ([make_user_message("What is in cat.png?")], "`analyze_image`"),
        (make_follow_up("I'm not sure of the height."), "`ivy_web_search`"),
        (make_follow_up("That is too complex for me."), "`delegate_work`"),
        ([make_user_message(EASY_PROMPTS[1])], None),
    ]:
        explanation = router.explain([system_message, *messages], model)
        first_message, *_, last_message = explanation["payload"]["messages"]
        assert explanation["model"] == model
        assert first_message == system_message
        if expected_hint:
            assert expected_hint in last_message["content"]
        else:
            assert last_message == messages[-1]


def test_reply_with_client_and_router_calls_keeps_both(router, local, search_engine):
    calls = [make_tool_call("read", path="a.rs"), SEARCH_CALL, make_tool_call("delegate_work", task="Sort it.")]
    local.script = [merge_tool_calls(*calls, text="On it."), "Sorted.", "All done."]
    history = [make_user_message(EASY_PROMPTS[0])]

    response = router.send_chat(history, tools=[make_tool("read")], stream=True)
    assert response.text == "On it."
    assert response.arguments == [{"path": "a.rs"}]
    assert response.finish_reason == "tool_calls"

    history += [response.message, make_tool_result("fn main() {}", response.tool_calls[0]["id"])]
    assert router.send_chat(history, tools=[make_tool("read")]).text == f"All done.\n\n{SOURCES_FOOTER}"
    messages = local.chat_requests[-1]["messages"]
    call_ids = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    assert call_ids == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert len(call_ids) == len(calls)
    assert "Sorted." in json.dumps(messages)
    assert len(search_engine.received) == 1


def test_sources_persist_until_turn_ends(router, cloud):
    cloud.script = [SEARCH_CALL, make_tool_call("read", path="a.rs")]
    history = [make_user_message(HARD_PROMPT)]
    options = {"model": "cloud", "tools": [make_tool("read")]}
    response = router.send_chat(history, **options)

    history += [response.message, make_tool_result("fn main() {}", response.tool_calls[0]["id"])]
    response = router.send_chat(history, **options)
    assert response.text.endswith(SOURCES_FOOTER)
    assert "asynchronous" in json.dumps(cloud.chat_requests[-1])

    history += [response.message, make_user_message(f"{HARD_PROMPT} Again.")]
    assert router.send_chat(history, **options).text == "cloud says so."
    assert "IVY_WITHHELD" not in json.dumps(cloud.chat_requests[-1])


def test_step_budget_ends_tool_loop(start_router_with_tools, local, search_engine):
    local.reply = merge_tool_calls(SEARCH_CALL, SEARCH_CALL)

    response = start_router_with_tools(budgets={"tool_steps_per_turn": 3}).send_chat(EASY_PROMPTS[0])

    assert len(search_engine.received) == 3
    assert len(local.chat_requests) == 3
    assert not get_offered_tool_names(local)
    assert "Answer now" in get_last_tool_result(local)
    assert "steps_spent" in response.text
    assert response.text.endswith(SOURCES_FOOTER)


def test_invalid_arguments_are_returned_as_tool_result(router, local):
    local.script = [make_tool_call("ivy_web_search", q="otters")]

    assert router.send_chat(EASY_PROMPTS[0]).text == "local says so."
    assert "takes: query" in get_last_tool_result(local)


def test_json_reply_omits_sources(router, local):
    local.script = [SEARCH_CALL, '{"a": 1}']

    response = router.send_chat(EASY_PROMPTS[0], response_format={"type": "json_object"})

    assert json.loads(response.text) == {"a": 1}


def test_stream_cut_after_tool_call_does_not_fall_back(router, local, cloud):
    local.script = [SEARCH_CALL, make_event_stream([make_chunk({"content": "It is"})], truncated=True)]

    assert router.send_chat(EASY_PROMPTS[0], stream=True).error["code"] == "answer_cut"
    assert not cloud.chat_requests


def test_fallback_model_handles_remaining_steps(router, local, cloud):
    local.fail_with_status(400)
    cloud.script = [SEARCH_CALL]

    assert router.send_chat(EASY_PROMPTS[0]).model == CLOUD_MODEL
    assert len(local.chat_requests) == 1
    assert len(cloud.chat_requests) == 2


@pytest.mark.parametrize("session", ["s", None])
def test_private_tool_result_starts_sticky_turns(router, local, cloud, search_engine, session):
    canary = make_canary()
    search_engine.respond = lambda _: make_duckduckgo_response(snippet=make_private_message(canary))
    cloud.script = [SEARCH_CALL | {"content": "Let me look."}]
    local.script = [f"It says {canary}."]
    history = []

    model_names = router.send_conversation(history, HARD_PROMPT, *EASY_PROMPTS[:4], model="cloud", session=session)

    assert model_names == [LOCAL_MODEL] * 4 + [CLOUD_MODEL]
    assert canary in history[1]["content"]
    assert not cloud.has_received(canary)


def test_tool_steps_do_not_consume_sticky_turns(router, local):
    router.send_conversation([], make_private_message(make_canary()), session="s")
    local.script = [SEARCH_CALL] * 3

    model_names = router.send_conversation([], *EASY_PROMPTS[:4], model="cloud", session="s")

    assert model_names == [LOCAL_MODEL] * 3 + [CLOUD_MODEL]


def test_direct_call_endpoint_validates_requests(start_router, search_engine):
    router = start_router(tools={"ivy_web_search": {"base_url": search_engine.url}})
    for name, body, expected_status in [
        ("ivy_web_search", {"arguments": {"query": "otters"}}, 200),
        ("ivy_web_search", {"arguments": '{"query": "otters"}', "message": None}, 200),
        ("ivy_web_search", {"arguments": {"query": "x", "sensitivity": "public"}, "sensitivity": "private"}, 400),
        ("ivy_web_search", {"query": "otters", "sensitivty": "private"}, 400),
        ("ivy_web_search", {"query": " "}, 400),
        ("ivy_web_search", {"query": "x" * 501}, 400),
        ("ivy_web_search", ["otters"], 400),
        ("delegate_work", {"task": "x"}, 404),
        ("nothing", {}, 404),
    ]:
        assert router.http.post(f"/v1/tools/{name}", json=body).status_code == expected_status, body

    response = router.http.post("/v1/tools/ivy_web_search", json={"query": "x"}, headers={"authorization": "Bearer no"})
    assert response.status_code == 401
    assert len(search_engine.received) == 2


def test_tools_cannot_send_without_cleared(
    start_router_with_tools, search_engine, local, cloud, claude, media_directory, monkeypatch
):
    monkeypatch.setenv("SAUCENAO_API_KEY", make_canary())
    monkeypatch.setenv("GEMINI_API_KEY", make_canary())
    services = [{"name": name, "base_url": search_engine.url} for name in ("saucenao", "trace.moe", "gemini")]
    router = start_router_with_tools(image={"services": services})
    image_path = write_image(media_directory / "cat.png")
    calls = [("ivy_web_search", {"query": "otters"})]
    for worker_name in (LOCAL_MODEL, "claude", CLOUD_MODEL):
        calls.append(("delegate_work", {"task": "Sort it.", "target": worker_name}))
    for message in ("Sauce?", "Which anime?", "Hm?"):
        calls.append(("analyze_image", {"path": image_path, "message": message}))
    gate = router.runtime.services.gate

    async def deny_payload(*_, **__):
        return Denied("test")

    async def forge_cleared(payload, channel, *_, **__):
        return SimpleNamespace(
            channel=gate.channels[channel],
            payload=payload,
            body=b"{}",
            content_free=False,
            image=b"x",
            masks=MaskTable(),
        )

    for fake_clear in (deny_payload, forge_cleared):
        monkeypatch.setattr(gate, "clear", fake_clear)
        for name, arguments in calls:
            assert not router.http.post(f"/v1/tools/{name}", json=arguments).json().get("ok")

    assert not search_engine.received
    assert not local.chat_requests
    assert not cloud.chat_requests
    assert not claude.runs
    assert set(TOOL_DEFINITIONS) < set(SENDING_NODES)


def test_openclaw_turn_gets_router_tools_and_background_request_does_not(router, local, cloud):
    system_message = make_system_message(
        "<!-- openclaw:attempt:STABLE -->\n## Tooling\nBe brief.\n<!-- /openclaw:attempt:STABLE -->"
    )
    history = [system_message, make_user_message(f"[Sat 2027-01-02 18:00 UTC] {HARD_PROMPT}")]
    cloud.script = [SEARCH_CALL]
    cloud.usage = {"prompt_tokens": 9000, "completion_tokens": 10}

    response = router.send_chat(history, "cloud", session="s", tools=[make_tool("read")])
    assert response.usage["prompt_tokens"] == 9000
    assert response.usage["completion_tokens"] == 20
    assert response.text == f"cloud says so.\n\n{SOURCES_FOOTER}"
    assert "asynchronous" in get_last_tool_result(cloud)

    router.send_chat(history, headers={"x-ivy-trigger": "heartbeat"}, tools=[make_tool("read")])
    assert get_offered_tool_names(local) == ["read"]
