"""The `delegate_work` tool, with a local model, a cloud model and a fake Claude CLI as workers."""

import json
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until
from tests.tools.fakes import call_tool, get_last_tool_result, get_usage_today, merge_tool_calls

TASK = "Write a function that reverses a linked list."
WORKERS = (LOCAL_MODEL, "claude", CLOUD_MODEL)
SEALED_KEYWORD_CONFIG = {"sealed_keywords": ["bluebird"]}
PROCESS_EXIT_TIMEOUT_SECONDS = 5


def delegate_task(router, task=TASK, **arguments):
    return call_tool(router, "delegate_work", task=task, **arguments)


def get_second_prompt_word(body):
    return body["messages"][0]["content"].split()[1]


def has_process_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_receives_only_task_and_model_receives_result(router, local, claude):
    local.script = [make_tool_call("delegate_work", task=TASK, target="claude"), "Here it is."]
    messages = [make_system_message("Be brief."), make_user_message("Ask Claude for a list reversal.")]

    assert router.send_chat(messages).text == "Here it is."
    assert [run["prompt"] for run in claude.runs] == [TASK]
    assert f"Done: {TASK}" in get_last_tool_result(local)


def test_first_worker_is_default_and_receives_no_tools(router, local):
    assert delegate_task(router, message=EASY_PROMPTS[0])["answer"] == "local says so."
    assert local.chat_requests[0]["messages"][1:] == [make_user_message(TASK)]
    assert "tools" not in local.chat_requests[0]
    assert ", ".join(WORKERS) in delegate_task(router, target="nobody")["content"]


def test_cli_runs_without_shell_files_or_inherited_credentials(router, claude, monkeypatch, tmp_path):
    for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "DEEPSEEK_API_KEY"):
        monkeypatch.setenv(variable, "inherited")
    task = f"--help; $(touch {tmp_path}/ran) `touch {tmp_path}/ran` é"

    assert delegate_task(router, task, target="claude", budgetHint=0.2)["ok"]

    (run,) = claude.runs
    assert run["prompt"] == task
    assert not (tmp_path / "ran").exists()
    assert run["files"] == []
    assert not Path(run["cwd"]).exists()
    assert "inherited" not in run["env"].values()
    assert "IVY_ROUTER_TOKEN" not in run["env"]
    assert run["env"]["CLAUDE_CODE_DISABLE_ATTACHMENTS"] == "1"
    assert {"--tools=", "--strict-mcp-config", "--safe-mode", "--setting-sources="} < set(run["argv"])
    assert run["argv"][:3] == ["-p", "--model", "opus"]
    assert float(run["argv"][-1]) == 0.2


def test_disallowed_model_is_refused_without_substitution(router, claude, local):
    assert delegate_task(router, target="claude", model="Sonnet", budget_hint=99)["model"] == "sonnet"
    for target, model in [("claude", "haiku"), ("claude", "--tools=default"), (LOCAL_MODEL, "opus")]:
        assert delegate_task(router, target=target, model=model)["rule"] == "model_not_allowed"

    (run,) = claude.runs
    assert "sonnet" in run["argv"]
    assert float(run["argv"][-1]) == 0.5
    assert not local.chat_requests


def test_private_task_reaches_only_local_worker_and_sealed_task_none(start_router_with_tools, local, cloud, claude):
    router = start_router_with_tools(privacy=SEALED_KEYWORD_CONFIG)
    private_calls = [
        {"task": make_private_message(make_canary())},
        {"message": make_private_message(make_canary())},
        {"sensitivity": "private"},
    ]
    sealed_calls = [{"task": "Refactor project bluebird."}, {"message": "About bluebird."}, {"sensitivity": "sealed"}]

    for arguments in private_calls + sealed_calls:
        outcomes = [delegate_task(router, target=target, **arguments)["ok"] for target in WORKERS]
        assert outcomes == [arguments in private_calls, False, False]

    assert len(local.chat_requests) == len(private_calls)
    assert not claude.runs
    assert not cloud.chat_requests
    assert not any(get_usage_today(router).values())


def test_task_with_term_from_private_notes_is_refused(router, local, claude):
    notes = make_system_message("## Memory\nThe boat is moored at Zarvenport.")
    messages = [notes, make_user_message(EASY_PROMPTS[0])]
    leaking_call = make_tool_call("delegate_work", task="Parse Zarvenport tides.", target="claude")
    local.script = [leaking_call]
    router.send_chat(messages)
    assert "shared_term" in get_last_tool_result(local)

    # A host's plugin receives the same call, and sends it back as a direct call.
    local.script = [leaking_call]
    response = router.send_chat(messages, tools=[make_tool("delegate_work")])
    assert delegate_task(router, **response.arguments[0])["rule"] == "shared_term"
    assert not claude.runs


def test_task_that_quotes_user_message_is_refused(router, local, claude):
    message = "What is the tallest mountain in Africa, and which country is it in?"
    local.script = [make_tool_call("delegate_work", task=f"The user said: {message}", target="claude")]

    router.send_chat(message)

    assert "owners_message" in get_last_tool_result(local)
    assert not claude.runs


@pytest.mark.parametrize("target", ["claude", CLOUD_MODEL])
def test_secret_is_masked_for_cloud_worker_and_restored_in_answer(router, claude, cloud, target):
    api_key = make_api_key()
    cloud.reply = lambda body: "Done: " + body["messages"][-1]["content"]

    result = delegate_task(router, f"Use {api_key} in a client.", target=target)

    assert result["answer"] == f"Done: Use {api_key} in a client."
    assert api_key not in json.dumps([claude.runs, cloud.chat_requests])


def test_placeholder_from_cloud_model_survives_round_trip(router, claude, cloud):
    api_key = make_api_key()
    cloud.script = [
        lambda body: make_tool_call("delegate_work", task=f"Use {get_second_prompt_word(body)}", target="claude"),
        lambda body: body["messages"][-1]["content"],
    ]

    assert f"Done: Use {api_key}" in router.send_chat(f"Put {api_key} in a client.", "cloud").text
    assert not cloud.has_received(api_key)
    assert api_key not in json.dumps(claude.runs)


def test_worker_answer_inherits_task_label(router, local, cloud):
    canary = make_canary()
    local.script = [f"The table sorts its rows by the column {canary}, in rising order."]
    result = delegate_task(router, sensitivity="private")

    for quoted_result in (result["content"], json.dumps({"details": result})):
        history = [make_user_message(HARD_PROMPT), make_tool_call("helper"), make_tool_result(quoted_result)]
        assert router.send_chat(history, "cloud", tools=[make_tool("helper")]).model == LOCAL_MODEL
    assert not cloud.has_received(canary)


def test_placeholder_is_not_restored_for_local_worker(router, local, cloud):
    cloud.script = [lambda body: make_tool_call("delegate_work", task=f"Reverse {get_second_prompt_word(body)}")]

    assert router.send_chat("Put zorna.quill@mailbox.org in a client.", "cloud").model == CLOUD_MODEL
    assert local.has_received("IVY_EMAIL_")
    assert not local.has_received("zorna")


def test_model_with_sealed_context_cannot_delegate(start_router_with_tools, local):
    router = start_router_with_tools(privacy=SEALED_KEYWORD_CONFIG)
    history = []
    router.send_conversation(history, "Project bluebird ships in May.")
    local.script = [make_tool_call("delegate_work", task="Plan a release in May.")]

    router.send_conversation(history, EASY_PROMPTS[0])

    assert "this is sealed" in get_last_tool_result(local)
    assert len(local.chat_requests) == 3


def test_daily_budget_persists_across_restart(start_router_with_tools, claude):
    router = start_router_with_tools(budgets={"claude_calls_per_day": 1})
    assert delegate_task(router, target="claude")["ok"]

    router.restart()

    assert delegate_task(router, target="claude")["rule"] == "budget_spent.claude_calls"
    assert len(claude.runs) == 1
    assert get_usage_today(router)["cost"] == pytest.approx(0.03)


def test_turn_refuses_repeated_and_excess_delegations(router, local, claude):
    calls = [make_tool_call("delegate_work", task=f"Sort list {letter}.", target="claude") for letter in "aabcd"]
    local.script = [merge_tool_calls(*calls)]

    router.send_chat(EASY_PROMPTS[0])

    assert [run["prompt"] for run in claude.runs] == ["Sort list a.", "Sort list b."]
    assert "rule: loop" in json.dumps(local.chat_requests[-1])
    assert "budget_spent.delegations" in get_last_tool_result(local)


def test_direct_calls_share_turn_budget(router):
    history = []
    router.send_conversation(history, EASY_PROMPTS[0], session="s")
    outcomes = [delegate_task(router, f"Sort list {letter}.", session="s")["ok"] for letter in "abcd"]
    assert outcomes == [True, True, True, False]

    router.send_conversation(history, EASY_PROMPTS[1], session="s")
    assert delegate_task(router, session="s")["ok"]


@pytest.mark.parametrize(
    ("task_suffix", "expected_rule", "expected_depth"), [("", "loop", 1), (" More.", "too_deep", 2)]
)
def test_recursive_delegation_terminates(router, local, task_suffix, expected_rule, expected_depth):
    def delegate_again(body):
        task = body["messages"][-1]["content"]
        return delegate_task(router, task + task_suffix, message=task)["content"]

    local.reply = delegate_again

    assert f"rule: {expected_rule}" in delegate_task(router)["content"]
    assert len(local.chat_requests) == expected_depth


def test_cli_failures_map_to_rules(router, claude):
    for python_code, report, expected_rule in [
        ("", {"is_error": True, "api_error_status": 429, "result": "limit"}, "rate_limited"),
        ("", {"is_error": True, "result": "Not logged in · Please run /login"}, "bad_key"),
        ("print(json.dumps(report)); sys.exit(1)", {"subtype": "error_max_budget_usd"}, "budget_spent.max_cost"),
        ("del report['result']", {"subtype": "error_during_execution"}, "program_failed"),
        ("sys.exit(\"error: unknown option '--safe-mode'\")", {}, "flags_refused"),
        ("print('{\"subtype\": '); sys.exit()", {}, "bad_reply"),
        ("while True: print('x' * 65536)", {}, "reply_too_long"),
        ("", {"result": ""}, "empty_reply"),
    ]:
        claude.set_behavior(python_code, **report)
        run_count = len(claude.runs)
        assert delegate_task(router, target="claude")["rule"] == expected_rule
        assert len(claude.runs) == run_count + 1

    claude.bin.unlink()
    usage_before = get_usage_today(router)
    assert delegate_task(router, target="claude")["rule"] == "no_program"
    assert get_usage_today(router) == pytest.approx(usage_before)


@pytest.mark.parametrize("worker_name", [CLOUD_MODEL, "claude"])
def test_missing_worker_key_error_names_its_variable(start_router_with_tools, models, worker_name):
    worker = next(model for model in models if model["name"] == worker_name)
    worker["api_key_env"] = "UNSET_WORKER_KEY"

    result = delegate_task(start_router_with_tools(), target=worker_name)

    assert result["rule"] == "no_key"
    assert "`ivy-router keys set UNSET_WORKER_KEY`" in result["content"]


@pytest.mark.parametrize(("final_statement", "expected_rule"), [("time.sleep(60)", "timeout"), ("", None)])
def test_cli_child_process_is_terminated(start_router_with_tools, claude, tmp_path, final_statement, expected_rule):
    pid_path = tmp_path / "pid"
    spawn_statement = f"open({str(pid_path)!r}, 'w').write(str(subprocess.Popen(['sleep', '60']).pid))"
    claude.set_behavior(f"{spawn_statement}\n{final_statement}")
    router = start_router_with_tools(delegate={"timeout_s": 2.0})

    assert delegate_task(router, target="claude").get("rule") == expected_rule

    child_pid = int(pid_path.read_text())
    wait_until(lambda: has_process_exited(child_pid), PROCESS_EXIT_TIMEOUT_SECONDS)


def test_client_disconnect_terminates_cli(router, claude, tmp_path):
    pid_path = tmp_path / "pid"
    claude.set_behavior(f"open({str(pid_path)!r}, 'w').write(str(os.getpid())); time.sleep(60)")

    with pytest.raises(httpx.ReadTimeout):
        router.http.post("/v1/tools/delegate_work", json={"task": TASK, "target": "claude"}, timeout=2)

    wait_until(lambda: not psutil.pid_exists(int(pid_path.read_text())), PROCESS_EXIT_TIMEOUT_SECONDS)


def test_cli_runs_under_server_process(start_process, models, claude):
    router = start_process(models=models, tools={"delegate_work": {"workers": ["claude"]}})
    wait_until(lambda: router.http.get("/health").status_code == 200)

    assert delegate_task(router)["answer"] == f"Done: {TASK}"
    assert not router.find_files_containing("linked list")
