"""The `snapshot` command group."""

import stat

import pytest

from ivy_router.config.loader import load_config

CONFIG_TEXT = "# header comment\nmodels:\n  - {name: tiny, provider: embedded}  # inline comment\n"


@pytest.fixture
def config_path(home):
    home.mkdir(exist_ok=True)
    path = home / "config.yaml"
    path.write_text(CONFIG_TEXT)
    return path


def test_restore_backs_up_replaced_config(ivy, config_path, home):
    assert "no snapshot yet" in ivy("snapshot", "list").output
    ivy("snapshot", "create", "été-1")
    invalid_texts = ("broken: [", "broken again: [")
    for text in invalid_texts:
        config_path.write_text(text)
        assert ivy("snapshot", "restore", "été-1").exit_code == 0
        assert config_path.read_text() == CONFIG_TEXT

    snapshot_paths = list((home / "snapshots").iterdir())
    assert {path.read_text() for path in snapshot_paths} == {CONFIG_TEXT, *invalid_texts}
    assert {stat.S_IMODE(path.stat().st_mode) for path in [config_path, *snapshot_paths]} == {0o600}
    first_line, *other_lines = ivy("snapshot", "list").output.splitlines()
    assert first_line.startswith("été-1")
    assert "same as the config" in first_line
    assert len(other_lines) == 2


@pytest.mark.parametrize(("name", "expected_message"), [("bad", "not a valid config"), ("bat", "did you mean `bad`")])
def test_invalid_or_unknown_snapshot_is_not_restored(ivy, config_path, home, name, expected_message):
    (home / "snapshots").mkdir()
    (home / "snapshots" / "bad.yaml").write_text("models: []\n")
    result = ivy("snapshot", "restore", name)
    assert result.exit_code == 1
    assert expected_message in result.output
    assert config_path.read_text() == CONFIG_TEXT


def test_replacing_snapshot_requires_force_option(ivy, config_path, home):
    snapshot_path = home / "snapshots" / "one.yaml"
    ivy("snapshot", "create", "one")
    config_path.write_text(CONFIG_TEXT + "# later\n")
    assert "--force" in ivy("snapshot", "create", "one").output
    assert snapshot_path.read_text() == CONFIG_TEXT
    ivy("snapshot", "create", "one", "--force")
    assert snapshot_path.read_text().endswith("# later\n")


@pytest.mark.parametrize("subcommand", ["create", "restore"])
def test_name_cannot_escape_snapshot_directory(ivy, config_path, tmp_path, subcommand):
    for name in ("../config", "..", "a/b", "a\\b", str(tmp_path / "outside"), "", "a\n", "x" * 300):
        assert "A snapshot's name" in ivy("snapshot", subcommand, name).output
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [config_path]


def test_mode_shows_and_sets_routing_mode(ivy, config_path):
    assert ivy("snapshot", "mode").output == "context_aware\n"
    assert ivy("snapshot", "mode", "single_turn").exit_code == 0
    assert ivy("snapshot", "mode", "fast").exit_code == 2
    assert load_config(config_path).routing.mode == "single_turn"
    assert config_path.read_text().startswith(CONFIG_TEXT)


@pytest.mark.parametrize("arguments", [["create", "a"], ["mode"]])
def test_missing_config_suggests_init(ivy, arguments):
    assert "ivy-router init" in ivy("snapshot", *arguments).output
