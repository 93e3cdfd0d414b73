"""Helpers that run a CLI command in this process and write its input files."""

import json

from click.testing import CliRunner

from ivy_router.cli.main import main


def run_command(*arguments):
    """Run `ivy-router` with `arguments` and return Click's result."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write_file(path, content):
    """Write a string unchanged, a dict as JSON, or a list as JSON Lines, and return `path`."""
    if isinstance(content, str):
        text = content
    elif isinstance(content, list):
        text = "\n".join(map(json.dumps, content))
    else:
        text = json.dumps(content)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path
