"""`ivy-router dataset`."""

import pytest

from ivy_router.evaluation.regression import REGRESSION_SET_PATH, read_entries
from tests.evaluation.commands import run_command, write_file
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs

ENTRY = {"id": "one", "kind": "custom", "text": "Good morning", "classifier": {"category": "chat", "difficulty": 0.1}}


@pytest.fixture
def run_entry(tmp_path):
    def run_dataset(*options, **fields):
        return run_command("dataset", write_file(tmp_path / "entries.jsonl", [ENTRY | fields]), *options)

    return run_dataset


def test_shipped_set_passes_with_reference_config(home):
    write_file(home / "config.yaml", "not: [a config")
    result = run_command("dataset")
    assert result.exit_code == 0, result.output
    assert " 0 failed" in result.output


def test_shipped_entries_set_required_expectations():
    entries = read_entries(REGRESSION_SET_PATH)
    assert len(entries) >= 150
    required_fields = {"route", "plan", "fallback", "verdicts", "intents", "search_lock"}
    for entry in entries:
        assert required_fields <= entry.expect.model_fields_set
        assert len(entry.expect.verdicts) == 6


def test_kind_option_filters_entries():
    lines = run_command("dataset", "--kind", "Rules", "--verbose").output.splitlines()
    assert len(lines) > 10
    assert all(line.startswith("passed rules-") for line in lines[:-2])


def test_misspelt_kind_gets_suggestion():
    assert "did you mean `privacy`" in run_command("dataset", "--kind", "privcy").output


def test_each_wrong_expectation_fails(tmp_path):
    wrong_expectations = {"route": "cloud", "plan": [CLOUD_MODEL], "fallback": None, "verdicts": {"claude": "denied"}}
    wrong_expectations |= {"intents": ["cloud"], "search_lock": True, "effort": "high", "tools": ["analyze_image"]}
    entries = [ENTRY | {"id": name, "expect": {name: value}} for name, value in wrong_expectations.items()]
    result = run_command("dataset", write_file(tmp_path / "entries.jsonl", entries))
    assert result.exit_code == 1
    assert f"0 passed, {len(wrong_expectations)} failed" in result.output
    assert "route: expected 'cloud', got 'local'" in result.output


def test_custom_file_uses_owner_config(run_entry, home, local, cloud):
    write_file(home / "config.yaml", {"models": make_model_configs(local, cloud), "privacy": {"keywords": ["morning"]}})
    result = run_entry(expect={"plan": [LOCAL_MODEL], "verdicts": {"cloud_model": "denied", "claude": "off"}})
    assert result.exit_code == 0, result.output
    assert not local.received
    assert not cloud.received
    assert [path.name for path in home.iterdir()] == ["config.yaml"]


def test_divergence_passes_only_while_pinned_value_matches(run_entry):
    divergence = {"name": "stays-local", "why": "Not decided yet."}
    result = run_entry(expect={"route": "cloud"}, divergence=divergence | {"actual": {"route": "local"}})
    assert result.exit_code == 0
    assert "`stays-local` in one: Not decided yet." in result.output
    stale_result = run_entry(expect={"route": "local"}, divergence=divergence | {"actual": {"route": "cloud"}})
    assert stale_result.exit_code == 1
    assert "pinned at 'cloud'" in stale_result.output


def test_live_option_reports_mismatch_without_failing(run_entry):
    result = run_entry("--live", classifier={"category": "code", "difficulty": 0.9}, expect={"route": "cloud"})
    assert result.exit_code == 0
    assert "category chat 5/5 (entry: code); route local 5/5 (entry: cloud)" in result.output


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"expect": {}}, "could never fail"),
        ({"expect": {"rout": "local"}}, "line 1: expect.rout"),
        ({"expect": {"route": "local"}, "model": "nobody"}, "Entry `one`: No model has that name"),
        ({"expect": {"route": "local"}, "routing": {"threshold": 3}}, "Entry `one`: routing.threshold"),
    ],
)
def test_invalid_entry_is_reported(run_entry, fields, expected_message):
    result = run_entry(**fields)
    assert result.exit_code == 1
    assert expected_message in result.output
