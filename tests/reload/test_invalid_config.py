"""While the config is invalid, local models answer and egress is blocked."""

import json

import pytest

from ivy_router.gateway.routes import defenseclaw
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_canary,
    make_tool,
    make_tool_call,
    make_user_message,
)
from tests.support.recorder import make_error_response
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs
from tests.tools.fakes import FakeClaude, call_tool

INVALID_YAML = "privacy:\n  keywords: [unclosed\n"


def replace_with_directory(path):
    path.unlink()
    path.mkdir()


CORRUPTIONS = {
    "syntax_error": lambda path: path.write_text(INVALID_YAML),
    "unknown_key": lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | {"privcy": {}})),
    "empty": lambda path: path.write_text(""),
    "half_written": lambda path: path.write_text(path.read_text()[:100]),
    "utf_16": lambda path: path.write_text(path.read_text(), encoding="utf-16"),
    "deleted": lambda path: path.unlink(),
    "directory": replace_with_directory,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_egress_is_blocked_until_file_is_fixed(router, cloud, corruption):
    CORRUPTIONS[corruption](router.config_path)
    response = router.send_chat(HARD_PROMPT, stream=True)
    assert response.model == LOCAL_MODEL
    assert "config is invalid" in response.text
    assert "config_invalid" in response.headers["x-ivy-reason"]
    assert "config_invalid" in router.explain(HARD_PROMPT, model="cloud")["reason"]
    assert router.http.get("/health").json()["degraded"].keys() == {"config"}
    assert not cloud.received
    if router.config_path.is_dir():
        router.config_path.rmdir()
    router.save_config()
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL
    assert router.http.get("/health").json()["status"] == "ok"


def test_unreadable_key_file_blocks_egress(router, cloud, home):
    (home / ".env").write_text("DEEP_API_KEY=key", encoding="utf-16")
    assert "config_invalid" in router.send_chat(HARD_PROMPT).headers["x-ivy-reason"]
    assert not cloud.received


def test_only_authenticated_clients_see_cause(router):
    unknown_key = make_canary()
    router.save_config(**{unknown_key: 1})
    assert unknown_key not in router.http.get("/health").text
    assert unknown_key not in router.send_chat(HARD_PROMPT).raw_body
    assert unknown_key in router.http.get("/dashboard/status").json()["problems"]["config"]


def test_log_names_line_once(router, caplog):
    router.config_path.write_text(INVALID_YAML)
    router.send_chat(HARD_PROMPT)
    router.config_path.touch()
    router.send_chat(HARD_PROMPT)
    assert len([message for message in caplog.messages if f"{router.config_path}:3" in message]) == 1


def test_retry_does_not_send_after_file_becomes_invalid(router, cloud):
    def corrupt_config_and_fail(_):
        router.config_path.write_text(INVALID_YAML)
        return make_error_response(503)

    cloud.script = [corrupt_config_and_fail]
    assert "config is invalid" in router.send_chat(HARD_PROMPT).text
    assert len(cloud.chat_requests) == 1


def test_refusal_names_cause_without_local_model(start_reloading_router, local, cloud):
    router = start_reloading_router(models=make_model_configs(local, cloud)[1:])
    router.config_path.write_text(INVALID_YAML)
    assert "config_invalid" in router.send_chat(HARD_PROMPT).error["message"]


def test_tools_and_workers_send_nothing(start_reloading_router, local, cloud, search_engine, tmp_path):
    claude = FakeClaude(tmp_path)
    claude_model = {"name": "claude", "provider": "claude-cli", "model": "opus", "bin": str(claude.bin)}
    tools = {"ivy_web_search": {"base_url": search_engine.url}, "delegate_work": {"workers": ["claude", CLOUD_MODEL]}}
    router = start_reloading_router(models=[*make_model_configs(local, cloud), claude_model], tools=tools)
    router.config_path.write_text(INVALID_YAML)
    results = [call_tool(router, "ivy_web_search", query="rust async runtime")]
    results += [
        call_tool(router, "delegate_work", task=HARD_PROMPT, target=worker) for worker in ("claude", CLOUD_MODEL)
    ]
    assert [result["rule"] for result in results] == ["config_invalid"] * 3
    assert "ivy-router check" in results[0]["content"]
    assert not search_engine.received
    assert not cloud.received


def test_host_search_call_is_refused(router, local):
    local.reply = make_tool_call("web_search", query="rust async runtime")
    assert router.send_chat(EASY_PROMPTS[0], tools=[make_tool("web_search")]).tool_calls
    router.config_path.write_text(INVALID_YAML)
    response = router.send_chat(EASY_PROMPTS[0], tools=[make_tool("web_search")])
    assert not response.tool_calls
    assert "config is invalid" in response.text


def test_defenseclaw_verdict_is_local(router, monkeypatch):
    monkeypatch.setattr(defenseclaw, "TIMEOUT_SECONDS", 60)
    router.save_config(routing={"cloud_without_history": True})
    body = {"messages": [make_user_message(HARD_PROMPT)]}
    assert router.http.post("/api/v1/classify/intent", json=body).json()["recommended_model"] == CLOUD_MODEL
    router.config_path.write_text(INVALID_YAML)
    assert router.http.post("/api/v1/classify/intent", json=body).json()["recommended_model"] == LOCAL_MODEL


def test_ceviz_verdict_blocks_egress(router):
    job = {"transcript": EASY_PROMPTS[0], "status": "done", "outcome": "blocked"}
    body = {"transcript": "That's wrong.", "recent_jobs": [job]}
    assert router.http.post("/v1/ceviz/route", json=body).json()["may_leave"]
    router.config_path.write_text(INVALID_YAML)
    verdict = router.http.post("/v1/ceviz/route", json=body).json()
    assert not verdict["may_leave"]
    assert verdict["held"] == "config_invalid"


def test_embeddings_are_served(router):
    router.config_path.write_text(INVALID_YAML)
    assert router.http.post("/v1/embeddings", json={"input": "hello"}).status_code == 200
