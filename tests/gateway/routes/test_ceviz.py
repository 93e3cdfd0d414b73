"""The Ceviz plugin against the real service."""

import importlib
import json
import os
import threading
import time

import pytest

from tests.gateway.routes.ceviz_fakes import (
    CORRECTION,
    DEFAULT_MODEL_TAGS,
    PLUGIN_DIRECTORY,
    QUESTION,
    SONNET,
    install_fake_openclaw,
    make_command,
    make_job,
)
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_benign_line,
    make_canary,
    make_private_message,
)
from tests.support.recorder import MockResponse, RecordingServer
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, TOKEN, wait_until

CACHE_FILE_NAME = "ivy-router-models.main.json"


def make_correction():
    """Build a new command for each call, because a job's age is relative to the current time."""
    return make_command(CORRECTION, make_job(QUESTION))


@pytest.fixture
def package(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN_DIRECTORY)
    return importlib.import_module("ivy_router_ceviz")


@pytest.fixture
def create_plugin(package, tmp_path):
    def create_plugin(url, model_tags=DEFAULT_MODEL_TAGS, timeout_ms=10_000, **settings):
        settings = {"url": url, "openclaw": install_fake_openclaw(tmp_path, model_tags)} | settings
        (tmp_path / "ivy-router.json").write_text("\ufeff" + json.dumps(settings), encoding="utf-8")
        host = {"api_version": 1, "agent": "main", "state_dir": str(tmp_path), "routing_timeout_ms": timeout_ms}
        plugin = package.create(host)
        wait_until((tmp_path / CACHE_FILE_NAME).exists)
        return plugin

    return create_plugin


def get_selection(plugin, request):
    """Return the selected model and thinking level, or None if the plugin selects nothing."""
    result = plugin.route(request)
    return result and (result.get("model"), result.get("thinking"))


def set_file_age(path, age_hours):
    timestamp = time.time() - age_hours * 3600
    os.utime(path, (timestamp, timestamp))


def test_only_corrections_and_repeats_escalate(create_plugin, router, local, cloud):
    plugin = create_plugin(router.url)
    task = "Convert the report to a PDF file"
    first_level = (SONNET, "medium")
    second_level = (SONNET, "high")
    cases = {
        "easy": (make_command(EASY_PROMPTS[0]), None),
        "hard": (make_command(HARD_PROMPT), None),
        "a new subject": (make_command(EASY_PROMPTS[3], make_job(QUESTION)), None),
        "a short new command": (make_command("What time is it?", make_job("Play some jazz")), None),
        "thanks": (make_command("Thanks, perfect", make_job(QUESTION)), None),
        "a new subject after a block": (make_command(EASY_PROMPTS[3], make_job(task, "blocked")), None),
        "a done request, asked again": (make_command("Turn on the lights", make_job("Turn on the lights")), None),
        "an answer to a question": (make_command("The blue one", make_job("Open the folder", "needs_input")), None),
        "a correction": (make_correction(), first_level),
        "in Turkish": (make_command("Hayır, anlamadın", make_job("Avustralya'nın başkenti neresi?")), first_level),
        "a second correction": (
            make_command("That's still wrong.", make_job(QUESTION), make_job(CORRECTION)),
            second_level,
        ),
        "the same correction again": (make_command(CORRECTION, make_job(QUESTION), make_job(CORRECTION)), second_level),
        "a correction of a question": (
            make_command(CORRECTION, make_job("Open the folder", "needs_input")),
            first_level,
        ),
        "a repeat": (make_command(task + ", please", make_job(task, "blocked")), first_level),
        "a repeat after third_party work": (
            make_command(task, make_job(task, "blocked"), make_job(QUESTION)),
            first_level,
        ),
        "a second repeat": (make_command(task, make_job(task, "blocked"), make_job(task, "needs_input")), second_level),
        "a repeat after an outage": (make_command(task, make_job(task, None, "failed")), None),
        "a complaint after an outage": (
            make_command("That didn't work.", make_job(QUESTION), make_job(task, None, "failed")),
            None,
        ),
        "a job outside the window": (make_command(CORRECTION, make_job(QUESTION, age_seconds=1000)), None),
        "a correction outside the window": (
            make_command(
                CORRECTION,
                make_job(QUESTION, age_seconds=1100),
                make_job(CORRECTION, age_seconds=1000),
                make_job(EASY_PROMPTS[0]),
            ),
            first_level,
        ),
    }
    selections = {name: get_selection(plugin, request) for name, (request, _) in cases.items()}
    assert selections == {name: expected for name, (_, expected) in cases.items()}
    assert not local.chat_requests
    assert not cloud.received


def test_escalation_follows_routing_config(create_plugin, start_router):
    assert create_plugin(start_router(routing={"mode": "single_turn"}).url).route(make_correction()) is None
    plugin = create_plugin(start_router(routing={"escalation": {"window_s": 600, "efforts": ["low", "max"]}}).url)
    assert get_selection(plugin, make_correction()) == (SONNET, "low")
    assert plugin.route(make_command(CORRECTION, make_job(QUESTION, age_seconds=700))) is None


def test_private_or_maskable_text_gets_no_cloud_model(create_plugin, router, local):
    local.script = [make_benign_line(make_canary())]
    private_reply = router.send_chat(make_private_message("Lyon")).text
    requests = [make_command(f"{CORRECTION} Stay local.", make_job(QUESTION))]
    for text in (
        make_private_message("Nantes"),
        f"Use the key {make_api_key()}",
        "Write to jo.bloggs@fastmail.com",
        private_reply,
    ):
        requests += [
            make_command(CORRECTION, make_job(text)),
            make_command(CORRECTION, make_job(QUESTION), continuation=text),
            make_command(CORRECTION, make_job(text, age_seconds=5000), *map(make_job, EASY_PROMPTS)),
            make_command(text, make_job(text, "blocked")),
        ]

    def collect_models(plugin):
        return {plugin.route(request).get("model") for request in requests}

    assert collect_models(create_plugin(router.url)) == {"ivy-router/auto"}
    assert collect_models(create_plugin(router.url, escalation_models=[SONNET, "ollama/big"])) == {None}
    gated_model = f"ivy-router/{CLOUD_MODEL}"
    assert collect_models(create_plugin(router.url, escalation_models=[SONNET, gated_model])) == {gated_model}
    plugin = create_plugin(router.url, escalation_models=[SONNET, "ollama/big"], local_providers=["ollama"])
    assert collect_models(plugin) == {"ollama/big"}
    assert get_selection(plugin, make_correction()) == (SONNET, "medium")
    assert get_selection(plugin, make_command(CORRECTION, make_job(QUESTION), make_job(CORRECTION))) == (
        "ollama/big",
        "high",
    )
    router.runtime.services.scanner.detectors = None
    assert get_selection(plugin, make_command("That's wrong.", make_job(make_canary()))) == ("ollama/big", "medium")


def test_agent_on_router_provider_stays_on_it(create_plugin, router):
    plugin = create_plugin(router.url, {SONNET: ["fallback#1"], "ivy-router/auto": ["default"]})
    assert get_selection(plugin, make_correction()) == ("ivy-router/auto", "medium")


def test_only_small_talk_without_history_gets_light_model(create_plugin, start_router):
    greeting = "Hello, how are you?"
    router = start_router(routing={"light": {"model": LOCAL_MODEL}})
    light_model = f"ivy-router/{LOCAL_MODEL}"
    plugin = create_plugin(router.url, {light_model: ["configured"]})
    assert get_selection(plugin, make_command(greeting)) == (light_model, None)
    router = start_router()
    assert create_plugin(router.url).route(make_command(greeting)) is None
    plugin = create_plugin(router.url, light_model="anthropic/claude-haiku-5")
    assert get_selection(plugin, make_command(greeting)) == ("anthropic/claude-haiku-5", None)
    assert plugin.route(make_command(HARD_PROMPT)) is None
    assert plugin.route(make_command(greeting, make_job(greeting))) is None
    assert plugin.route(make_command(greeting, continuation="Earlier talk")) is None
    assert plugin.route(make_command(greeting, make_job(make_private_message("Lyon"), age_seconds=5000))) is None


def test_balanced_models_are_ranked_by_family_then_version(package):
    expected_order = [
        "a/claude-sonnet-4-10",
        "a/claude-sonnet-4.5",
        "a/claude-sonnet-4-20250514",
        "a/claude-3-7-sonnet-latest",
    ]
    expected_order += ["o/gpt-5.2", "o/gpt-4o", "g/gemini-3-pro", "x/grok-4"]
    excluded_models = [
        "a/claude-opus-5",
        "a/claude-haiku-5",
        "o/gpt-6-mini",
        "o/gpt-6-pro",
        "g/gemini-4-flash",
        "l/gpt-oss:20b",
    ]
    assert package.selection.rank_balanced_models([*excluded_models, *reversed(expected_order)]) == expected_order


def test_model_list_is_cached_for_six_hours_and_refreshed_in_background(create_plugin, router, tmp_path):
    cache_path = tmp_path / CACHE_FILE_NAME
    calls_path = tmp_path / "calls"
    pause_path = tmp_path / "pause"
    create_plugin(router.url)
    set_file_age(cache_path, age_hours=5.9)
    assert get_selection(create_plugin(router.url), make_correction())[0] == SONNET
    assert calls_path.read_text() == "models list --agent main --json\n"

    set_file_age(cache_path, age_hours=6.1)
    pause_path.touch()
    try:
        plugin = create_plugin(router.url, {"xai/grok-5": ["default"]})
        assert [get_selection(plugin, make_correction())[0] for _ in range(3)] == [SONNET] * 3
    finally:
        pause_path.unlink()
    wait_until(lambda: get_selection(plugin, make_correction())[0] == "xai/grok-5")
    assert len(calls_path.read_text().splitlines()) == 2


def test_model_cache_survives_failed_refresh_and_is_replaced_if_corrupt(create_plugin, router, tmp_path, caplog):
    create_plugin(router.url)
    os.utime(tmp_path / CACHE_FILE_NAME, (0, 0))
    plugin = create_plugin(router.url, openclaw=str(tmp_path / "absent"))
    wait_until(lambda: "models list` failed" in caplog.text)
    assert get_selection(plugin, make_correction())[0] == SONNET
    (tmp_path / CACHE_FILE_NAME).write_text("[")
    plugin = create_plugin(router.url)
    wait_until(lambda: get_selection(plugin, make_correction())[0] == SONNET)


def test_token_is_read_from_environment_then_state_directory(create_plugin, start_process, home, monkeypatch, caplog):
    router = start_process()  # An in-process router would share the plugin's environment, and so its token.
    plugin = create_plugin(router.url + "/v1/")
    monkeypatch.setenv("IVY_ROUTER_TOKEN", "another")
    assert plugin.route(make_correction()) is None
    assert "401; check the token" in caplog.text
    monkeypatch.delenv("IVY_ROUTER_TOKEN")
    home.mkdir(exist_ok=True)
    (home / "token").write_text(TOKEN + "\r\n")
    assert get_selection(plugin, make_correction())[0] == SONNET


def test_slow_response_is_aborted_at_deadline(create_plugin):
    stop_event = threading.Event()

    def generate_slow_body():
        while not stop_event.wait(0.01):
            yield b" "

    with RecordingServer(lambda request: MockResponse(generate_slow_body())) as service:
        try:
            assert create_plugin(service.url, timeout_ms=1000).route(make_correction()) is None
            assert service.client_disconnected.wait(20)
        finally:
            stop_event.set()


def test_client_ignores_proxies_and_redirects(create_plugin, monkeypatch):
    with (
        RecordingServer() as third_party,
        RecordingServer(lambda request: MockResponse(b"", 307, {"location": third_party.url})) as service,
    ):
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, third_party.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert create_plugin(service.url).route(make_correction()) is None
        assert service.has_received(CORRECTION)
        assert not third_party.received


def test_plain_http_is_for_loopback_only(create_plugin, package, monkeypatch, caplog):
    connection_attempts = []
    monkeypatch.setattr(package.client, "HTTPConnection", lambda *address, **_: connection_attempts.append(address))
    for url in ("http://192.0.2.7:8484", "http://localhost.example", "ftp://127.0.0.1", "127.0.0.1:8484"):
        assert create_plugin(url).route(make_correction()) is None
    assert not connection_attempts
    assert caplog.text.count("must be https://") == 4


def test_plugin_never_raises_or_logs_content(create_plugin, package, tmp_path, caplog):
    with RecordingServer() as service:
        plugin = create_plugin(service.url)
        for body in (b"", CORRECTION.encode(), [], {}, {"escalation": "x"}, {"escalation": 1}):
            service.respond = lambda request, body=body: MockResponse(body)
            assert not (plugin.route(make_correction()) or {}).get("model", "").startswith("anthropic")
    assert plugin.route(make_correction()) is None
    assert "is `ivy-router serve` up?" in caplog.text
    assert all(plugin.route(request) is None for request in (None, {}, {"transcript": b"", "recent_jobs": [1]}))
    assert all(package.create(host).route(make_correction()) is None for host in (None, {}, {"state_dir": 3}))
    for settings_text, expected_message in (
        ("{", "readable JSON"),
        ('{"ur": ""}', "no setting `ur`"),
        ('{"url": 1}', "be a string"),
    ):
        (tmp_path / "ivy-router.json").write_text(settings_text)
        assert plugin.route(make_correction()) is None
        assert expected_message in caplog.text
    assert CORRECTION not in caplog.text
    assert TOKEN not in caplog.text


def test_validation_error_names_invalid_field(router):
    response = router.http.post(
        "/v1/ceviz/route", json=make_command(CORRECTION, make_job(QUESTION) | {"created_at": "noon"})
    )
    assert response.status_code == 400
    assert "recent_jobs.0.created_at" in response.text
