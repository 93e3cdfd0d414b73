"""The scripts that give make its Python, on a machine whose programs the test chooses."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()
BASE_PYTHON = Path(sys.base_prefix, "bin", f"python{VERSION}")


class Machine:
    """A copy of the scripts, an empty home directory, and a PATH without Python."""

    def __init__(self, directory):
        self.project = directory / "my project"
        self.home = directory / "user"
        self.shims = directory / "shims"
        self.bin = directory / "bin"
        shutil.copytree(ROOT / "scripts", self.project / "scripts")
        shutil.copy(ROOT / ".python-version", self.project)
        self.bin.mkdir()
        for name in ("cat", "dirname", "ln", "mkdir", "rm", "tr"):
            (self.bin / name).symlink_to(shutil.which(name))

    def run_script(self, name, *arguments, **variables):
        environment = {"PATH": f"{self.shims}:{self.bin}", "HOME": str(self.home)} | variables
        command = [f"scripts/{name}", *arguments]
        return subprocess.run(command, cwd=self.project, env=environment, capture_output=True, text=True)


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_python(path):
    write_program(path, f'exec {shlex.quote(str(BASE_PYTHON))} "$@"')


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    for name in ("python3", f"python{VERSION}"):
        write_program(machine.shims / name, "echo 'pyenv: command not found' >&2; exit 127")
    return machine


@pytest.mark.parametrize(
    "path", [f"bin/python{VERSION}", "bin/python3", f"user/.pyenv/versions/{VERSION}.2/bin/python{VERSION}"]
)
def test_find_python_skips_failing_shims(machine, tmp_path, path):
    write_python(tmp_path / path)
    result = machine.run_script("find-python")
    assert result.stdout == f"{BASE_PYTHON}\n"
    assert result.stderr == ""


def test_find_python_uses_python_variable(machine, tmp_path):
    write_python(tmp_path / "custom")
    assert machine.run_script("find-python", PYTHON=str(tmp_path / "custom")).stdout == f"{BASE_PYTHON}\n"


@pytest.mark.parametrize(("installer", "prefix"), [("micromamba", "python"), ("uv", "uv-python/cpython")])
def test_find_python_provisions_once(machine, tmp_path, installer, prefix):
    target_directory = shlex.quote(str(machine.project / ".tools" / prefix / "bin"))
    write_program(
        machine.bin / installer,
        f"""case "$*" in create* | "python install"*)
          echo installed >>{shlex.quote(str(tmp_path / "calls"))}
          mkdir -p {target_directory} && ln -s {shlex.quote(str(BASE_PYTHON))} {target_directory}
        esac""",
    )
    for _ in range(2):
        assert machine.run_script("find-python").stdout == f"{BASE_PYTHON}\n"
    assert (tmp_path / "calls").read_text() == "installed\n"


def test_create_venv_without_required_version_prints_one_line_and_keeps_venv(machine):
    write_python(machine.bin / "python3")
    write_program(machine.bin / "uv", '[ "$1" = --version ]')
    (machine.project / ".python-version").write_text("3.99\r\n")
    write_program(machine.project / ".venv/bin/python", "exit 1")
    result = machine.run_script("create-venv", ".venv")
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert "PYTHON=/path/to/python3.99" in message
    assert (machine.project / ".venv/bin/python").exists()


def test_create_venv_replaces_only_stale_or_moved_environment(machine):
    write_python(machine.bin / "python3")
    installed_stamp = machine.project / ".venv/.installed"
    (machine.project / ".venv/lib/python3.11/site-packages").mkdir(parents=True)
    write_python(machine.project / ".venv/bin/python")
    installed_stamp.touch()
    assert machine.run_script("create-venv", ".venv").returncode == 0
    assert not installed_stamp.exists()
    assert (machine.project / ".venv/bin/pip").exists()

    installed_stamp.touch()
    created_at = (machine.project / ".venv/.created").stat().st_mtime_ns
    assert machine.run_script("create-venv", ".venv").returncode == 0
    assert installed_stamp.exists()
    assert (machine.project / ".venv/.created").stat().st_mtime_ns == created_at

    machine.project = machine.project.rename(machine.project.with_name("moved"))
    assert machine.run_script("create-venv", ".venv").returncode == 0
    assert not (machine.project / ".venv/.installed").exists()
