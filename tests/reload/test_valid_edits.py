"""A saved edit applies to the next request."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock, Mock

import pytest

from ivy_router.config.credentials import Credentials
from ivy_router.gateway.routes import defenseclaw
from ivy_router.ml import weights
from ivy_router.privacy.topics import detector as topics
from ivy_router.runtime import reloader
from ivy_router.state.errors import LabelsLostError
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_benign_line,
    make_canary,
    make_private_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import make_chunk, make_error_response, make_event_stream
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs, wait_until
from tests.tools.fakes import call_tool, make_duckduckgo_response


def get_health(router):
    return router.http.get("/health").json()


def test_new_keyword_applies_to_text_with_cached_scan(router, cloud):
    keyword = make_canary()
    message = f"{HARD_PROMPT} Call it {keyword}."
    assert router.send_chat(message).model == CLOUD_MODEL
    cloud.reset()
    router.save_config(privacy={"keywords": [keyword]})
    assert router.send_chat(message).model == LOCAL_MODEL
    assert not cloud.received


def test_removed_keyword_stops_applying(start_reloading_router):
    keyword = make_canary()
    router = start_reloading_router(privacy={"keywords": [keyword]})
    assert router.explain(f"{HARD_PROMPT} Call it {keyword}.")["location"] == "local"
    router.save_config(privacy={})
    assert router.explain(f"{HARD_PROMPT} Call it {keyword}.")["location"] == "cloud"


def test_new_keyword_withholds_earlier_messages(router, cloud):
    keyword = make_canary()
    history = []
    router.send_conversation(history, f"How do you spell {keyword}?", *EASY_PROMPTS[:3])
    router.save_config(privacy={"keywords": [keyword]})
    assert router.send_conversation(history, HARD_PROMPT) == [CLOUD_MODEL]
    assert not cloud.has_received(keyword)


def test_consecutive_in_place_edits_of_same_size_apply(router, cloud):
    for keyword in [make_canary() for _ in range(5)]:
        router.config_path.write_text(json.dumps(router.config | {"privacy": {"keywords": [keyword]}}, indent=1))
        assert router.send_chat(f"{HARD_PROMPT} Call it {keyword}.").model == LOCAL_MODEL
    assert not cloud.received


def test_renamed_model_is_listed_used_and_counted(router, local, cloud):
    router.send_chat(EASY_PROMPTS[0])
    local_model, cloud_model = make_model_configs(local, cloud)
    router.save_config(models=[local_model, cloud_model | {"name": "renamed"}])
    assert router.http.get("/v1/models/renamed").status_code == 200
    assert router.send_chat(HARD_PROMPT).model == "renamed"
    turns = router.http.get("/dashboard/status").json()["turns"]
    assert [turn["answerer"]["model"] for turn in turns] == [LOCAL_MODEL, "renamed"]


def test_defenseclaw_verdict_names_renamed_local_model(router, local, cloud, monkeypatch):
    monkeypatch.setattr(defenseclaw, "TIMEOUT_SECONDS", 60)
    body = {"messages": [make_user_message(EASY_PROMPTS[0])]}
    assert router.http.post("/api/v1/classify/intent", json=body).json()["recommended_model"] == LOCAL_MODEL
    local_model, cloud_model = make_model_configs(local, cloud)
    router.save_config(models=[local_model | {"name": "renamed"}, cloud_model])
    assert router.http.post("/api/v1/classify/intent", json=body).json()["recommended_model"] == "renamed"


def test_lowered_budget_counts_earlier_calls(router, cloud):
    router.send_chat(HARD_PROMPT)
    router.save_config(budgets={"cloud_calls_per_day": 1})
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL
    assert len(cloud.chat_requests) == 1


def test_tool_can_be_enabled_and_disabled(router, search_engine):
    router.save_config(tools={"ivy_web_search": {"base_url": search_engine.url}})
    assert call_tool(router, "ivy_web_search", query="rust async runtime")["ok"]
    router.save_config(tools={})
    assert router.http.post("/v1/tools/ivy_web_search", json={"query": "rust"}).status_code == 404


def test_new_workspace_labels_apply(router, cloud, tmp_path):
    line = make_benign_line(make_canary())
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    (workspace / "MEMORY.md").write_text(f"- {line}\n")
    assert router.explain(f"{line}\n\n{HARD_PROMPT}")["location"] == "cloud"
    router.save_config(workspace=str(workspace))
    router.send_chat(f"{line}\n\n{HARD_PROMPT}")
    assert not cloud.has_received(line)


def test_journal_can_be_enabled_and_disabled(router):
    router.save_config(journal={"enabled": True})
    router.send_chat(EASY_PROMPTS[0])
    journal = router.runtime.recorder.journal
    router.save_config(journal={"enabled": False})
    router.send_chat(EASY_PROMPTS[1])
    assert len(list(journal.read())) == 1


def test_allowed_hosts_apply(router):
    headers = {"host": "router.example"}
    assert router.http.get("/health", headers=headers).status_code == 403
    router.save_config(server={"allowed_hosts": ["router.example"]})
    assert router.http.get("/health", headers=headers).status_code == 200


def test_body_limit_can_be_raised_and_lowered(start_reloading_router):
    router = start_reloading_router(server={"max_body_mb": 1})
    body = json.dumps({"messages": [make_user_message(EASY_PROMPTS[0])], "stream": True}) + " " * 2**21
    router.save_config(server={"max_body_mb": 3})
    assert router.http.post("/v1/chat/completions", content=body).status_code == 200
    router.save_config(server={"max_body_mb": 2})
    assert router.http.post("/v1/chat/completions", content=body).status_code == 413


def test_key_can_be_set_rotated_and_removed(start_reloading_router, local, cloud, home):
    local_model, cloud_model = make_model_configs(local, cloud)
    router = start_reloading_router(models=[local_model, cloud_model | {"api_key_env": "DEEP_API_KEY"}])
    for key in ("first-key", "other-key"):
        Credentials(home).set_key("DEEP_API_KEY", key)
        router.send_chat(HARD_PROMPT)
        assert cloud.received[-1].headers["authorization"] == f"Bearer {key}"
    (home / ".env").unlink()
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL


def test_cooldown_survives_reload_and_ends_with_new_key(start_reloading_router, local, cloud, home):
    local_model, cloud_model = make_model_configs(local, cloud)
    Credentials(home).set_key("DEEP_API_KEY", "first-key")
    router = start_reloading_router(models=[local_model, cloud_model | {"api_key_env": "DEEP_API_KEY"}])
    cloud.script = [make_error_response(429, retry_after="3000")]
    router.send_chat(HARD_PROMPT)
    router.save_config(privacy={"keywords": [make_canary()]})
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL
    Credentials(home).set_key("DEEP_API_KEY", "other-key")
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL


@pytest.mark.parametrize(("file_name", "content"), [(".env", "IVY_ROUTER_TOKEN=rotated\n"), ("token", "rotated\n")])
def test_rotated_token_replaces_old_one(start_reloading_router, home, monkeypatch, file_name, content):
    monkeypatch.delenv("IVY_ROUTER_TOKEN")
    router = start_reloading_router()
    old_token = (home / "token").read_text()
    (home / file_name).write_text(content)
    assert router.http.get("/v1/models", headers={"authorization": f"Bearer {old_token}"}).status_code == 401
    assert router.http.get("/v1/models", headers={"authorization": "Bearer rotated"}).status_code == 200


def test_allow_command_applies(router, ivy):
    sentence = "I have been crying every night since she left me and I cannot get out of bed."
    assert router.explain(sentence)["rule"] == "topic"
    assert ivy("allow", sentence).exit_code == 0
    assert router.explain(sentence)["sensitivity"] == "public"


def test_changed_weights_apply(router, cloud, home):
    weights_path = weights.get_owner_weights_path(topics.TOPIC_WEIGHTS_PATH, home)
    weights_path.parent.mkdir()
    weights_path.write_bytes(b"not a weights file")
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL
    assert "detectors" in get_health(router)["degraded"]
    shutil.copy(topics.TOPIC_WEIGHTS_PATH, weights_path)
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL


def test_open_stream_finishes_before_its_removed_provider_closes(router, local, cloud, monkeypatch):
    resume_event = threading.Event()

    def generate_events():
        yield make_chunk({"content": "first "})
        resume_event.wait(60)
        yield make_chunk({"content": "second"}, "stop") + b"data: [DONE]\n\n"

    provider = router.runtime.services.providers[CLOUD_MODEL]
    monkeypatch.setattr(provider, "close", AsyncMock())
    cloud.reply = lambda _: make_event_stream(generate_events())
    with ThreadPoolExecutor() as executor:
        response_future = executor.submit(router.send_chat, HARD_PROMPT, stream=True)
        wait_until(lambda: cloud.chat_requests)
        router.save_config(models=make_model_configs(local, cloud)[:1])
        assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL
        provider.close.assert_not_called()
        resume_event.set()
        assert response_future.result().text == "first second"
    wait_until(lambda: provider.close.await_count == 1)


def test_retry_does_not_send_under_replaced_rules(router, cloud):
    keyword = make_canary()

    def add_keyword_and_fail(_):
        router.save_config(privacy={"keywords": [keyword]})
        return make_error_response(503)

    cloud.script = [add_keyword_and_fail]
    response = router.send_chat(f"{HARD_PROMPT} Call it {keyword}.")
    assert len(cloud.chat_requests) == 1
    assert response.model == LOCAL_MODEL
    assert "config_changed" in response.headers["x-ivy-reason"]


def test_retry_continues_after_edit_that_changes_no_egress_rule(router, cloud):
    def edit_server_section_and_fail(_):
        router.save_config(server={"max_body_mb": 8}, _comment="edited")
        return make_error_response(503)

    cloud.script = [edit_server_section_and_fail]
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL


def test_transport_retry_does_not_send_under_replaced_rules(start_reloading_router, search_engine):
    router = start_reloading_router(tools={"ivy_web_search": {"base_url": search_engine.url}})

    def add_keyword_and_fail(_):
        router.save_config(privacy={"keywords": ["rust"]})
        search_engine.respond = lambda _: make_duckduckgo_response()
        return make_error_response(502)

    search_engine.respond = add_keyword_and_fail
    assert call_tool(router, "ivy_web_search", query="rust async runtime")["rule"] == "config_changed"
    assert len(search_engine.received) == 1


def test_hidden_tool_history_survives_reload(start_reloading_router, local, search_engine):
    router = start_reloading_router(tools={"ivy_web_search": {"base_url": search_engine.url}})
    read_tool = make_tool("read")
    local.script = [make_tool_call("ivy_web_search", query="rust async runtime"), make_tool_call("read", "c2")]
    history = [make_user_message(EASY_PROMPTS[0])]
    response = router.send_chat(history, tools=[read_tool])
    router.save_config(privacy={"keywords": [make_canary()]})
    history += [response.message, make_tool_result("ok", response.tool_calls[0]["id"])]
    router.send_chat(history, tools=[read_tool])
    assert "Tokio runtime" in json.dumps(local.chat_requests[-1])


def test_reload_reuses_unchanged_providers(router):
    providers = dict(router.runtime.services.providers)
    router.save_config(privacy={"keywords": [make_canary()]})
    router.send_chat(EASY_PROMPTS[0])
    assert router.runtime.services.providers == providers


def test_concurrent_requests_share_one_rebuild(router, cloud, monkeypatch):
    keyword = make_canary()
    build_services = Mock(wraps=reloader.build_services)
    monkeypatch.setattr(reloader, "build_services", build_services)
    router.save_config(privacy={"keywords": [keyword]})
    messages = [f"{HARD_PROMPT} Call it {keyword}."] * 12
    with ThreadPoolExecutor(len(messages)) as executor:
        models = {response.model for response in executor.map(router.send_chat, messages)}
    assert models == {LOCAL_MODEL}
    assert build_services.call_count == 1


def test_new_port_is_reported_and_does_not_block_egress(router):
    router.save_config(server={"port": 8485})
    assert "server.port" in get_health(router)["degraded"]["restart"]
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL


def test_new_hash_key_blocks_egress_until_it_is_reverted(router, local, cloud, home):
    line = make_benign_line(make_canary())
    local.reply = line
    router.send_chat(make_private_message(make_canary()))
    Credentials(home).set_key("IVY_ROUTER_HASH_KEY", make_canary(32))
    assert "restart_required" in router.send_chat(HARD_PROMPT).headers["x-ivy-reason"]
    assert "IVY_ROUTER_HASH_KEY" in get_health(router)["degraded"]["restart"]
    (home / ".env").unlink()
    router.send_chat(f"{line}\n\n{HARD_PROMPT}")
    assert not cloud.received
    assert router.send_chat(HARD_PROMPT).model == CLOUD_MODEL


def test_new_store_url_blocks_egress(router, cloud, closed_port_url):
    router.save_config(store=closed_port_url.replace("http://", "postgresql://ivy@") + "/ivy")
    assert router.send_chat(HARD_PROMPT).model == LOCAL_MODEL
    assert "store" in get_health(router)["degraded"]["restart"]
    assert not cloud.received


def test_health_gives_recovery_hint_for_lost_labels(router, monkeypatch):
    error = LabelsLostError("the store is empty")
    monkeypatch.setattr(router.runtime.services.label_store, "look_up_labels", AsyncMock(side_effect=error))
    monkeypatch.setattr(router.runtime, "database", Mock(error_message=str(error)))
    assert "ivy-router store recover" in get_health(router)["degraded"]["store"]
