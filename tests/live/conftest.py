"""Real programs for the live tests, each on a free loopback port and in a temporary directory."""

import os
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass

import httpx
import pytest

from ivy_router.egress.downloads import fetch_model_directory

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MODEL_FILES = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "model.safetensors",
)
_TEMPLATE = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
_STARTUP_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.1


def require_executable(name):
    """Return the path of the executable `name`. Fail if it is missing, because a skip would hide that nothing ran."""
    path = shutil.which(name)
    if path is None:
        pytest.fail(
            f"The live tests need `{name}` on PATH. conda-forge has it, and `.ci/run` shows how to install it.",
            pytrace=False,
        )
    return path


def find_free_port():
    """Return a loopback port that is currently unused."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass(frozen=True)
class OllamaServer:
    """The URL of a running Ollama, and the name of its model."""

    url: str
    model: str = "smol:latest"


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    """Run a real Ollama that serves SmolLM2-135M."""
    executable = require_executable("ollama")
    home_directory = tmp_path_factory.mktemp("ollama")
    model_directory = home_directory / "source"
    log_path = home_directory / "log"
    server = OllamaServer(f"http://127.0.0.1:{find_free_port()}")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home_directory),
        "OLLAMA_HOST": server.url,
        "OLLAMA_NO_CLOUD": "1",
    }
    _copy_model_files(model_directory)
    modelfile = f'FROM {model_directory}\nTEMPLATE """{_TEMPLATE}"""\nPARAMETER stop <|im_end|>\n'
    (home_directory / "Modelfile").write_text(modelfile)
    with log_path.open("w") as log_file:
        process = subprocess.Popen([executable, "serve"], env=environment, stdout=log_file, stderr=log_file)
    try:
        _wait_until_ready(server.url, process, log_path)
        command = [executable, "create", server.model]
        result = subprocess.run(command, env=environment, cwd=home_directory, capture_output=True, timeout=300)
        assert result.returncode == 0, result.stderr[-400:]
        shutil.rmtree(model_directory)
        yield server
    finally:
        process.terminate()
        process.wait(timeout=30)
        shutil.rmtree(home_directory)


def _copy_model_files(destination):
    """Copy the model to `destination`, because Ollama rejects the symlinks in the Hugging Face cache."""
    cache_directory = fetch_model_directory(SMALL_MODEL, _MODEL_FILES)
    destination.mkdir()
    for name in _MODEL_FILES:
        shutil.copyfile(cache_directory / name, destination / name)


def _wait_until_ready(url, process, log_path):
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            httpx.get(f"{url}/api/version", trust_env=False)
            return
        except httpx.TransportError:
            time.sleep(_POLL_INTERVAL_SECONDS)
    pytest.fail(f"Ollama did not start at {url}: {log_path.read_text()[-400:]}")
