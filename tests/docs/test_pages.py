"""The documentation's examples run, its links resolve, and its generated pages are up to date."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from ruamel.yaml import YAML

from ivy_router.cli.main import main
from ivy_router.config.loader import parse_config
from tests.support.factories import make_user_message

PROJECT_ROOT = Path(__file__).parents[2]
README_PATH = PROJECT_ROOT / "README.md"
DOCS_DIRECTORY = PROJECT_ROOT / "docs"
MANUAL_PAGES = sorted(DOCS_DIRECTORY.glob("*.md"))
ALL_PAGES = [README_PATH, *MANUAL_PAGES]
GENERATED_FILE_COUNT = 3
# These have separate tests. Here they would never exit, train for minutes, or change state that later commands need.
PARSE_ONLY_COMMANDS = {"serve", "train", "init", "openclaw", "defenseclaw"}
COMMAND_PATTERN = re.compile(r"(?:^|\| |\.venv/bin/)ivy-router (?P<arguments>[^>]*)")
CODE_SPAN_PATTERN = re.compile(r"`[^`\n]*`")
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!https?:)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def collect_examples(language):
    """Return a pytest parameter for each `language` code block in the documentation."""
    return [
        pytest.param(block, id=f"{page.stem}-{index}")
        for page in ALL_PAGES
        for index, block in enumerate(extract_code_blocks(page, language))
    ]


def extract_commands(page):
    """Return the argument list of each `ivy-router` command in the shell blocks of `page`."""
    lines = (line for block in extract_code_blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    matches = (COMMAND_PATTERN.search(line) for line in lines)
    return [shlex.split(match["arguments"], comments=True) for match in matches if match]


def extract_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def parse_arguments(arguments):
    """Parse `arguments` without running the command. Click raises an exception for an invalid option."""
    command = main
    while isinstance(command, click.Group):
        name, *arguments = arguments
        command = command.get_command(click.Context(command), name)
    command.make_parser(click.Context(command)).parse_args(arguments)


@pytest.fixture
def example_files(configure, tmp_path, monkeypatch):
    """Change to a directory that holds the files that the documented commands refer to."""
    monkeypatch.chdir(tmp_path)
    config_path = configure(workspace=str(tmp_path), journal={"enabled": True})
    regression_entry = {
        "text": "Hello",
        "id": "a",
        "kind": "b",
        "classifier": {"category": "chat", "difficulty": 0},
        "expect": {"route": "local"},
    }
    (tmp_path / "SOUL.md").write_text("Be brief.\n")
    (tmp_path / "other.yaml").write_text(config_path.read_text())
    (tmp_path / "body.json").write_text(json.dumps({"messages": [make_user_message("Hello")]}))
    (tmp_path / "mine.jsonl").write_text(json.dumps({"text": "Hello", "private": False}))
    (tmp_path / "cases.jsonl").write_text(json.dumps(regression_entry))


@pytest.mark.parametrize("text", collect_examples("yaml"))
def test_config_example_loads(text):
    models = [  # The names that the examples refer to.
        {"name": "brain", "provider": "ollama", "model": "qwen3:8b"},
        {"name": "deep", "provider": "deepseek", "model": "deepseek-v4-pro"},
    ]
    example = YAML(typ="safe").load(text)
    assert example
    assert parse_config({"models": models} | example).models


@pytest.mark.parametrize("code", collect_examples("python"))
def test_python_example_runs(code, configure, tmp_path):
    configure()
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", [page for page in ALL_PAGES if extract_commands(page)], ids=lambda page: page.stem)
def test_documented_commands_run(page, ivy):
    for arguments in extract_commands(page):
        if arguments[0] in PARSE_ONLY_COMMANDS:
            parse_arguments(arguments)
        else:
            result = ivy(*arguments, stdin="hello\n")
            assert result.exit_code == 0, f"{arguments}: {result.output}"


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    prose = CODE_SPAN_PATTERN.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in RELATIVE_LINK_PATTERN.findall(prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in extract_anchors(target), path


def test_readme_links_to_every_page():
    readme = README_PATH.read_text(encoding="utf-8")
    assert [page.name for page in MANUAL_PAGES if f"(docs/{page.name})" not in readme] == []


def test_generated_pages_are_up_to_date(tmp_path):
    # This needs a new process, because Click caches each command's help option on first use.
    subprocess.run([sys.executable, shutil.copy(DOCS_DIRECTORY / "generate.py", tmp_path)], check=True)
    generated_paths = [path for path in tmp_path.glob("*.*") if path.suffix != ".py"]
    assert len(generated_paths) == GENERATED_FILE_COUNT
    for path in generated_paths:
        assert path.read_bytes() == (DOCS_DIRECTORY / path.name).read_bytes(), f"{path.name} is stale: run `make docs`"
