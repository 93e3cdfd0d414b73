"""Validation of a model's calls to the host's tools: search and fetch, allow-lists, and exec."""

import pytest

from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_user_message,
)

SEARCH_TOOLS = [make_tool("web_search"), make_tool("web_fetch"), make_tool("tool_call")]
ALLOWED_SCRIPT = "/opt/bin/notes"
ALLOWED_COMMANDS = [ALLOWED_SCRIPT, f"{ALLOWED_SCRIPT} add 'milk (2)' --tag=shop"]
REJECTED_COMMANDS = [
    "ls",
    "notes",
    f"sudo {ALLOWED_SCRIPT}",
    f"sh -c {ALLOWED_SCRIPT}",
    f"A=1 {ALLOWED_SCRIPT}",
    f"{ALLOWED_SCRIPT}2",
    "",
]
REJECTED_SUFFIXES = [
    *("; ls", "&& ls", "| cat", "\nls", "&"),
    *("$(ls)", "`ls`", "*", "(a)", "'open"),
    *("> f", "< f"),
    *("sudo", "eval"),
]
REJECTED_OPTIONS = [
    {"env": {"A": "1"}},
    {"elevated": True},
    {"host": "node"},
    {"node": "n"},
    {"workdir": "/"},
    {"pty": True},
]


def start_with_local_route(start_router, **route_config):
    return start_router(routing={"routes": {"local": route_config}})


def test_search_is_refused_in_private_turn(router, local):
    local.reply = make_tool_call("tool_call", id="web_search", args={"query": "weather tomorrow"})
    response = router.send_chat(make_private_message("Lyon"), tools=SEARCH_TOOLS)
    assert not response.tool_calls
    assert "did not run `web_search`" in response.text


@pytest.mark.parametrize(
    ("tool_call", "is_allowed"),
    [
        (make_tool_call("web_search", query="tallest mountain in Africa", count=5), True),
        (make_tool_call("web_fetch", url="https://example.org/mountain"), True),
        (make_tool_call("web_search", query="mountain near Quimperlé"), False),
        (make_tool_call("web_search", query="mountain QUIMPERLE"), False),
        (make_tool_call("web_search", query="mountain antidepressants"), False),
        (make_tool_call("web_search", query="mountain 4471"), False),
        (make_tool_call("web_fetch", url="https://example.org/?q=Quimperl%C3%A9"), False),
        (make_tool_call("web_search", query="I was diagnosed with lupus"), False),
        (make_tool_call("web_search", query="ana@example.org"), False),
    ],
)
def test_query_must_share_no_distinctive_term_with_private_text(router, local, tool_call, is_allowed):
    local.reply = tool_call
    system_message = make_system_message(make_private_message("Quimperlé, room 4471, Africa,"))
    response = router.send_chat([system_message, make_user_message(EASY_PROMPTS[0])], tools=SEARCH_TOOLS)
    assert bool(response.tool_calls) == is_allowed


@pytest.mark.parametrize(
    ("allow_list", "expected_offered", "expected_allowed"),
    [
        (["*"], ["read", "write", "tool_call"], [True, True, True]),
        (["read"], ["read"], [True, False, False]),
        (["read", "cron"], ["read", "tool_call"], [True, False, True]),
        ([], [], [False, False, False]),
    ],
)
def test_route_allow_list_filters_schemas_and_calls(
    start_router, local, allow_list, expected_offered, expected_allowed
):
    router = start_with_local_route(start_router, tools=allow_list)
    tools = [make_tool("read"), make_tool("write"), make_tool("tool_call")]
    local.script = [
        make_tool_call("read"),
        make_tool_call("tool_call", id="write", args={}),
        make_tool_call("tool_call", id="cron", args={}),
    ]

    responses = [router.send_chat(EASY_PROMPTS[0], tools=tools) for _ in expected_allowed]

    assert [bool(response.tool_calls) for response in responses] == expected_allowed
    assert [tool["function"]["name"] for tool in local.chat_requests[0].get("tools", [])] == expected_offered


def test_cloud_model_cannot_call_memory_or_session_tools(router, cloud):
    for tool_call in (
        make_tool_call("memory_search", query="x"),
        make_tool_call("tool_call", id="sessions_history", args={}),
    ):
        cloud.script = [tool_call]
        response = router.send_chat(HARD_PROMPT, tools=[make_tool("memory_search"), make_tool("tool_call")])
        assert not response.tool_calls
        assert "tool_not_allowed" in response.text


def test_exec_allows_only_single_invocation_of_listed_script(start_router, local):
    router = start_with_local_route(start_router, tools=["exec"], exec_commands=[ALLOWED_SCRIPT, "sh"])
    cases = [({"command": command, "timeoutSeconds": 5}, True) for command in ALLOWED_COMMANDS]
    cases += [({"command": command}, False) for command in REJECTED_COMMANDS]
    cases += [({"command": f"{ALLOWED_SCRIPT} {suffix}"}, False) for suffix in REJECTED_SUFFIXES]
    cases += [({"command": ALLOWED_SCRIPT} | option, False) for option in REJECTED_OPTIONS]
    for arguments, is_allowed in cases:
        direct_call = make_tool_call("exec", **arguments)
        wrapped_call = make_tool_call("tool_call", id="exec", args=arguments)
        for tool_call in (direct_call, wrapped_call):
            local.reply = tool_call
            response = router.send_chat(EASY_PROMPTS[0], tools=[make_tool("exec")])
            assert bool(response.tool_calls) == is_allowed, arguments


@pytest.mark.parametrize(
    "tool_name", ["visit_webpage", "serpapi", "mcp__playwright__click", "arxiv_query", "googlesearch"]
)
def test_network_tools_are_recognized_by_common_names(router, local, tool_name):
    local.reply = make_tool_call(tool_name, query="weather tomorrow")
    tools = [make_tool(tool_name)]
    assert router.send_chat(EASY_PROMPTS[0], tools=tools).tool_calls
    assert not router.send_chat(make_private_message("Lyon"), tools=tools).tool_calls
