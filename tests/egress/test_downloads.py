"""Model downloads, from a new process against a recording hub."""

import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import pytest

from ivy_router.config.models import DEFAULT_EMBEDDED_MODEL
from ivy_router.egress.downloads import PINNED_REVISIONS
from ivy_router.ml.embedding import ENCODER_MODEL
from tests.support.recorder import RecordedRequest, RecordingServer

CONTENT = b'{"model_type": "llama"}'
BRANCH_COMMIT = "b" * 40
# Downloads one file, and prints its text with the process state from before and after.
DOWNLOAD_SCRIPT = """
import json, os, sys
from huggingface_hub import constants
from ivy_router.egress.downloads import fetch_model_directory

def get_state():
    return repr((dict(os.environ), {name: value for name, value in vars(constants).items() if name.isupper()}))

before = get_state()
text = (fetch_model_directory(sys.argv[1], ["config.json"]) / "config.json").read_text()
print(json.dumps({"text": text, "before": before, "after": get_state()}))
"""


class HubHandler(BaseHTTPRequestHandler):
    """Serves `CONTENT` as every file of every revision."""

    def do_HEAD(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.received.append(RecordedRequest(self.command, self.path, headers, b""))
        revision = self.path.split("/")[-2]
        self.send_response(200)
        self.send_header("x-repo-commit", revision if len(revision) == 40 else BRANCH_COMMIT)
        self.send_header("etag", f'"{"e" * 40}"')
        self.send_header("content-length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with RecordingServer() as server:
        server.RequestHandlerClass = HubHandler
        yield server


@pytest.fixture
def download_model(hub, tmp_path):
    def download(source, **variables):
        environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url} | variables
        process = subprocess.run(
            [sys.executable, "-c", DOWNLOAD_SCRIPT, source], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    return download


def test_download_accepts_oversized_timeouts_and_leaves_process_unchanged(download_model):
    result = download_model(ENCODER_MODEL, HF_HUB_ETAG_TIMEOUT="1500000000", HF_HUB_DOWNLOAD_TIMEOUT="1500000000")
    assert result["text"] == CONTENT.decode()
    assert result["after"] == result["before"]


@pytest.mark.parametrize(
    ("source", "expected_path"),
    [
        (ENCODER_MODEL, f"/{ENCODER_MODEL}/resolve/e8f8c211226b894fcb81acc59f3b34ba3efd5f42/config.json"),
        (
            DEFAULT_EMBEDDED_MODEL,
            f"/{DEFAULT_EMBEDDED_MODEL}/resolve/{PINNED_REVISIONS[DEFAULT_EMBEDDED_MODEL]}/config.json",
        ),
        (f"{DEFAULT_EMBEDDED_MODEL}@v2", f"/{DEFAULT_EMBEDDED_MODEL}/resolve/v2/config.json"),
        ("owner/model", "/owner/model/resolve/main/config.json"),
    ],
)
def test_download_requests_revision_once(download_model, hub, source, expected_path):
    download_model(source)
    assert {request.path for request in hub.received} == {expected_path}
    hub.received.clear()
    download_model(source)
    assert hub.received == []


def test_download_sends_no_credentials_or_telemetry(download_model, hub, tmp_path):
    (tmp_path / ".netrc").write_text("default login netrc-user password netrc-password\n")
    download_model(ENCODER_MODEL, HF_TOKEN="hf_canary", AI_AGENT="canary-agent")
    assert [request.method for request in hub.received] == ["HEAD", "GET"]
    assert not any("authorization" in request.headers for request in hub.received)
    assert not hub.has_received("canary")
    assert not hub.has_received("agent/")
