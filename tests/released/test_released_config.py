"""A snapshot written by 0.1.0, of a config that sets most keys, still restores and validates."""

import json


def test_released_snapshot_restores_as_valid_config(installation):
    snapshot_path = installation.copy_fixture("snapshots/full.yaml")
    installation.localize_config(snapshot_path)
    assert "full" in installation.run_command("snapshot", "list")
    installation.run_command("snapshot", "restore", "full")
    assert installation.config_path.read_bytes() == snapshot_path.read_bytes()
    assert "Models: 3 local, 5 cloud" in installation.run_command("check")
    assert "single_turn" in installation.run_command("snapshot", "mode")
    assert json.loads(installation.run_command("budgets", "--json"))["cost"]["ceiling"] == 1.5
