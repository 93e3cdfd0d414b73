"""`ivy-router measure`."""

import json

import pytest

from ivy_router.evaluation import metrics
from tests.evaluation.commands import run_command, write_file
from tests.support.factories import EASY_PROMPTS, HARD_PROMPT, make_private_message
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

EMAIL_ADDRESS = "jo.marsh@fastmail.com"
ROWS = [
    {"text": make_private_message("Leeds"), "private": True},
    {"text": EASY_PROMPTS[0], "private": True},
    {"text": EASY_PROMPTS[1], "private": False},
    {"text": EASY_PROMPTS[2]},
    {
        "text": f"Is {EMAIL_ADDRESS} a valid address in Python?",
        "spans": [{"value": EMAIL_ADDRESS, "type": "MAIL"}, {"value": " python", "type": "Word "}],
    },
    {"text": HARD_PROMPT, "cloud": True},
    {"text": EASY_PROMPTS[3], "cloud": False},
    {"request": EASY_PROMPTS[3], "reply": "Dickens.", "text": "No, that's wrong. Try again.", "miss": True},
]
EXPECTED_COUNTS = {
    metrics.LEAKED: (1, 2),
    metrics.OVER_BLOCKED: (0, 1),
    metrics.KEPT_LOCAL: (0, 1),
    metrics.LEAKED_VALUES: (1, 2),
    f"{metrics.LEAKED_VALUES}: MAIL": (0, 1),
    f"{metrics.LEAKED_VALUES}: WORD": (1, 1),
    metrics.ACCURACY: (2, 2),
    metrics.PRECISION: (1, 1),
    metrics.RECALL: (1, 1),
}


@pytest.fixture
def examples_path(tmp_path):
    return write_file(tmp_path / "examples.jsonl", ROWS)


def measure_counts(examples_path):
    rates = json.loads(run_command("measure", examples_path, "--json").stdout)[str(examples_path)]
    return {name: (rate["count"], rate["total"]) for name, rate in rates.items()}


def test_rates_are_measured_without_config(examples_path, home):
    assert measure_counts(examples_path) == EXPECTED_COUNTS
    assert not home.exists()


def test_rates_are_measured_without_cloud_model(examples_path, home, local, cloud):
    write_file(home / "config.yaml", {"models": make_model_configs(local, cloud)[:1]})
    assert measure_counts(examples_path) == EXPECTED_COUNTS


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_measurement_needs_no_key_or_budget_and_has_no_side_effects(examples_path, home, local, cloud, provider):
    models = [
        {"name": LOCAL_MODEL, "provider": "ollama", "model": "m", "base_url": local.url},
        {
            "name": CLOUD_MODEL,
            "provider": provider,
            "model": "m",
            "base_url": cloud.url,
            "api_key_env": "UNSET_API_KEY",
        },
    ]
    budgets = {"cloud_calls_per_day": 0, "cost_per_day": 0.0, "cloud_calls_per_turn": 0}
    write_file(home / "config.yaml", {"models": models, "budgets": budgets, "journal": {"enabled": True}})
    assert measure_counts(examples_path) == EXPECTED_COUNTS
    assert not local.received
    assert not cloud.received
    assert [path.name for path in home.iterdir()] == ["config.yaml"]


def test_owner_privacy_settings_affect_rates(examples_path, home, local, cloud):
    write_file(
        home / "config.yaml",
        {"models": make_model_configs(local, cloud), "privacy": {"keywords": ["Africa", "synonym"]}},
    )
    assert measure_counts(examples_path) == EXPECTED_COUNTS | {metrics.LEAKED: (0, 2), metrics.OVER_BLOCKED: (1, 1)}


def test_detector_load_failure_prints_no_rates(examples_path, home, local, cloud, tmp_path):
    write_file(
        home / "config.yaml", {"models": make_model_configs(local, cloud), "privacy": {"model_folder": str(tmp_path)}}
    )
    result = run_command("measure", examples_path)
    assert result.exit_code == 1
    assert "did not load" in result.output
    assert "%" not in result.stdout


def test_verbose_output_gives_line_numbers_without_content(examples_path):
    output = run_command("measure", examples_path, "--verbose").stdout
    assert "50.0% (1/2; 95% interval 9.5% to 90.5%)" in output
    assert "line 2:" in output
    assert "line 1:" not in output
    assert "Africa" not in output


def test_built_in_sample_is_default_input():
    result = run_command("measure")
    assert "built-in sample" in result.stderr
    assert metrics.LEAKED in result.stdout
