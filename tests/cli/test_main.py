"""The command table and its lookup."""

import click
import pytest

from ivy_router.cli.main import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_table_entry_resolves_to_command_of_same_name(name):
    assert main.get_command(click.Context(main), name).name == name


def test_misspelled_command_suggests_closest_name(ivy):
    result = ivy("chek")
    assert result.exit_code == 2
    assert "did you mean `check`?" in result.stderr
