"""The README's command for a global install, run with the real uv into a temporary directory."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.live
PROJECT_ROOT = Path(__file__).parents[2]
UV_COMMAND = [sys.executable, "-m", "uv"]


@pytest.mark.parametrize("source_kind", ["clone", "wheel", "git"])
def test_readme_command_installs_ivy_router(source_kind, tmp_path):
    readme_match = re.search(r"-m uv (tool install .*?) \. ", (PROJECT_ROOT / "README.md").read_text())
    environment = os.environ | {
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
        "UV_PYTHON_DOWNLOADS": "never",
        "PATH": os.pathsep.join([str(Path(sys.base_prefix, "bin")), os.environ["PATH"]]),
    }
    if source_kind == "wheel":
        subprocess.run(
            [*UV_COMMAND, "build", "--wheel", "--out-dir", tmp_path], cwd=PROJECT_ROOT, env=environment, check=True
        )
        (source,) = tmp_path.glob("*.whl")
    elif source_kind == "git":
        source = f"git+{PROJECT_ROOT.as_uri()}"
    else:
        source = "."
    subprocess.run([*UV_COMMAND, *shlex.split(readme_match[1]), source], cwd=PROJECT_ROOT, env=environment, check=True)
    usage = subprocess.check_output([tmp_path / "bin/ivy-router", "--help"], cwd=tmp_path, text=True)
    assert "serve" in usage
