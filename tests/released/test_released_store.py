"""A store written by 0.1.0 keeps its labels, counters, budgets and rate windows."""

import json

import pytest

from tests.released.harness import read_json

LABEL_CASES = read_json("labels.json")


@pytest.mark.parametrize("name", LABEL_CASES["private"])
def test_released_label_withholds_text_from_cloud(name, upgraded_router):
    case = LABEL_CASES["private"][name]
    assert upgraded_router.send_request(case).status_code == 200
    assert case["private_text"] not in upgraded_router.mock.get_received_text("cloud")


@pytest.mark.parametrize("name", LABEL_CASES["private"])
def test_fresh_store_sends_same_text_to_cloud(name, fresh_router):
    case = LABEL_CASES["private"][name]
    fresh_router.send_request(case)
    assert case["private_text"] in fresh_router.mock.get_received_text("cloud")


def test_released_store_sends_unlabelled_text_to_cloud(upgraded_router):
    upgraded_router.send_message("Name a lake in Sweden.")
    assert "Sweden" in upgraded_router.mock.get_received_text("cloud")


def test_released_public_label_lets_reply_leave_private_conversation(upgraded_router):
    case = LABEL_CASES["public"]
    upgraded_router.send_request(case)
    assert case["public_text"] in upgraded_router.mock.get_received_text("cloud")


def test_released_sealed_label_stays_sealed(upgraded_router):
    explanation = upgraded_router.send_request(LABEL_CASES["private"]["sealed line"], "/v1/explain").json()
    assert explanation["sensitivity"] == "sealed"


def test_released_sticky_counter_resumes_with_two_turns_left(upgraded_router):
    messages = [f"Name a lake in {country}." for country in ("Norway", "Austria", "Bolivia")]
    models = [upgraded_router.send_message(message, session="countdown")["model"] for message in messages]
    assert models == ["brain", "brain", "deep"]


def test_released_rate_window_blocks_image_lookup(upgraded_router):
    assert upgraded_router.look_up_image()["fallback"]["rule"] == "daily_quota"
    assert not upgraded_router.mock.get_received_text("saucenao")


def test_fresh_store_allows_image_lookup(fresh_router):
    fresh_router.look_up_image()
    assert fresh_router.mock.get_received_text("saucenao")


def test_budgets_command_reports_released_usage(installation):
    installation.install_store()
    report = json.loads(installation.run_command("budgets", "--json"))
    expected = read_json("budgets.json")
    for counter in ("cloud_calls", "claude_calls", "cost"):
        assert report[counter]["used"] == pytest.approx(expected[counter]["used"])
        assert report[counter]["ceiling"] == expected[counter]["ceiling"]


def test_released_usage_counts_against_daily_limit(installation):
    installation.install_store()
    call_limit = int(read_json("budgets.json")["cloud_calls"]["used"]) + 1
    config_text = installation.config_path.read_text()
    installation.config_path.write_text(config_text.replace("calls_per_day: 200", f"calls_per_day: {call_limit}"))
    with installation.run_server():
        assert installation.send_message("Name a lake in Sweden.")["model"] == "deep"
        # Across midnight the next day's copy of the usage allows one more call.
        installation.send_message("Name a lake in Norway.")
        assert installation.send_message("Name a lake in Austria.")["model"] == "brain"
        assert not installation.mock.get_received_text("cloud")
