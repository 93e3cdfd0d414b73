"""`ivy-router context` and `ivy-router map`."""

import json
import os

import pytest
from click.testing import CliRunner

from ivy_router.cli.main import main
from tests.hosts.shapes import WORKSPACE_FILES
from tests.support.router import LOCAL_MODEL

SKILL_PATH = "skills/tea/SKILL.md"


@pytest.fixture(autouse=True)
def configured_workspace(home, workspace_directory, write_files):
    home.mkdir()
    models = [{"name": LOCAL_MODEL, "provider": "ollama", "model": "m"}]
    (home / "config.yaml").write_text(json.dumps({"models": models, "workspace": str(workspace_directory)}))
    write_files(WORKSPACE_FILES | {SKILL_PATH: "# Tea\nBrew oolong briefly.\n\nBrew osprey. <!-- sealed -->"})


def run_command(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.mark.parametrize(("route", "expected_outcome"), [("local", "given"), ("cloud", "skipped: above the ceiling")])
def test_context_prints_unit_metadata_without_content(route, expected_outcome):
    output = run_command("context", "Where is the spare key?", route).output
    assert [word for word in ("zinc", "Home", "Maren", "paragraphs") if word in output] == []
    assert "SOUL.md:1" in output
    memory_row = next(line for line in output.splitlines() if line.startswith("MEMORY.md:3"))
    assert "private" in memory_row
    assert memory_row.endswith(expected_outcome)


def test_context_lists_routes_for_unknown_route():
    assert "The routes are" in run_command("context", "Hi", "moon").output


def test_map_check_fails_without_writing_when_map_is_missing(home):
    assert run_command("map", "--check").exit_code == 1
    assert not (home / "context-map.json").exists()


def test_map_file_has_mode_600_and_no_sealed_keywords(home):
    map_path = home / "context-map.json"
    assert run_command("map").exit_code == 0
    assert map_path.stat().st_mode & 0o777 == 0o600
    assert "oolong" in map_path.read_text()
    assert "ospre" not in map_path.read_text()


def test_map_is_stale_only_after_content_change(workspace_directory, write_files):
    run_command("map")
    os.utime(workspace_directory / SKILL_PATH, (1, 1))
    assert run_command("map", "--check").exit_code == 0

    write_files({SKILL_PATH: "# Tea\nBrew sencha briefly."})
    assert run_command("map", "--check").exit_code == 1
    assert f"{SKILL_PATH}:2" in run_command("context", "How do I brew sencha?").output


def test_map_with_other_format_version_is_stale(home):
    map_path = home / "context-map.json"
    run_command("map")
    map_path.write_text(map_path.read_text().replace('"version": 1', '"version": 0'))
    assert run_command("map", "--check").exit_code == 1


@pytest.mark.parametrize("arguments", [["map"], ["context", "Hi"]])
def test_command_names_unreadable_file(write_files, arguments):
    write_files({"SOUL.md": "Sois drôle.".encode("cp1252")})
    result = run_command(*arguments)
    assert result.exit_code == 1
    assert "SOUL.md is not UTF-8" in result.output
