"""Run `ivy-router` as a subprocess against a loopback mock. Nothing here imports the package or `tests.support`."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from PIL import Image

FIXTURES = Path(__file__).with_name("fixtures")
EXECUTABLE = Path(sys.executable).with_name("ivy-router")
TOKEN = "released-formats-token"
# The values in the fixture configs that `Installation.localize_config` replaces.
FIXTURE_ORIGIN = "http://127.0.0.1:18000"
FIXTURE_DIRECTORY = "/srv/agent"
STARTUP_TIMEOUT_SECONDS = 300


def read_json(name):
    return json.loads((FIXTURES / name).read_text(encoding="utf-8"))


class MockServer(ThreadingHTTPServer):
    """Serve every model and service. The first path segment selects one: `local`, `cloud`, `broken`, and so on."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # (service, body) of each POST
        self.replies = []  # assistant deltas to return first; an integer is an HTTP error status
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_received_text(self, service):
        return "\n".join(body for name, body in self.requests if name == service)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class MockHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path.startswith("/search"):
            self.send_json(200, {"results": [{"title": "Tokio", "url": "https://tokio.example/", "content": "Docs"}]})
        elif self.path.endswith("/models"):
            self.send_json(200, {"data": [{"id": "m"}]})
        else:
            self.send_json(404, {})

    def do_POST(self):
        service = self.path.split("/")[1]
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((service, body.decode(errors="replace")))
        if service == "saucenao":
            self.send_json(200, {"header": {"status": 0}, "results": []})
        elif service == "broken" or not self.path.endswith("/chat/completions"):
            self.send_json(404, {"error": {"message": "not found"}})
        else:
            self.send_reply(self.server.replies.pop(0) if self.server.replies else {"content": f"From {service}."})

    def send_reply(self, reply):
        if isinstance(reply, int):
            self.send_json(reply, {"error": {"message": "scripted failure"}})
            return
        choice = {"index": 0, "delta": reply, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"}
        usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
        events = [json.dumps({"choices": [choice]}), json.dumps({"choices": [], "usage": usage}), "[DONE]"]
        self.send_body(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def send_json(self, status, value):
        self.send_body(status, "application/json", json.dumps(value))

    def send_body(self, status, content_type, text):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


class Installation:
    """A temporary state directory with the released config. `client` is set while `run_server` is active."""

    def __init__(self, directory, mock):
        self.mock = mock
        self.client = None
        self.directory = directory
        self.state_directory = directory / "state"
        self.config_path = self.state_directory / "config.yaml"
        self.image_path = directory / "media" / "square.png"
        for name in ("state", "media", "workspace"):
            (directory / name).mkdir(mode=0o700)
        Image.new("RGB", (64, 48), "red").save(self.image_path)
        self.copy_fixture("config.yaml")
        self.localize_config(self.config_path)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("IVY_ROUTER_", "OPENCLAW_")) and not name.endswith("_API_KEY")
        }
        self.environment = inherited | {
            "IVY_ROUTER_HOME": str(self.state_directory),
            "IVY_ROUTER_TOKEN": TOKEN,
            "OLLAMA_HOST": mock.origin,
            "OPENCLAW_HOME": str(directory),
            "SAUCENAO_API_KEY": "mock-key",
            "TZ": "UTC",
        }

    def copy_fixture(self, name):
        path = self.state_directory / name
        path.parent.mkdir(mode=0o700, exist_ok=True)
        shutil.copyfile(FIXTURES / name, path)
        path.chmod(0o600)
        return path

    def localize_config(self, path):
        text = path.read_text(encoding="utf-8").replace(FIXTURE_ORIGIN, self.mock.origin)
        path.write_text(text.replace(FIXTURE_DIRECTORY, self.directory.as_posix()), encoding="utf-8")

    def install_store(self):
        """Copy the released store and its key, and shift its timestamps so that it was last written just now."""
        self.copy_fixture("hash-key")
        with closing(sqlite3.connect(self.copy_fixture("store.sqlite"))) as connection, connection:
            (offset,) = connection.execute("SELECT ? - max(written) FROM marks", (time.time(),)).fetchone()
            connection.execute("UPDATE marks SET written = written + ?", (offset,))
            connection.execute("UPDATE conversations SET written = written + ?", (offset,))
            connection.execute("UPDATE conversations SET missed_at = missed_at + ? WHERE missed_at > 0", (offset,))
            connection.execute("UPDATE window_uses SET at = at + ?", (offset,))
            today = datetime.now(UTC).date()
            connection.execute("UPDATE spending SET day = ?", (today.isoformat(),))
            tomorrow = today + timedelta(days=1)  # a test may run across midnight
            connection.execute("INSERT INTO spending SELECT ?, counter, used FROM spending", (tomorrow.isoformat(),))

    def run_command(self, *arguments):
        """Return the standard output of `ivy-router ARGUMENTS`, which must exit with status 0."""
        completed = subprocess.run(
            [EXECUTABLE, *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=STARTUP_TIMEOUT_SECONDS,
        )
        assert completed.returncode == 0, completed.stderr
        return completed.stdout

    @contextmanager
    def run_server(self):
        log_path = self.directory / "server.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                [EXECUTABLE, "serve", "--port", "0"], env=self.environment, stdout=log, stderr=log
            )

        def find_origin():
            assert process.poll() is None, log_path.read_text()
            return re.search(r"(http://127\.0\.0\.1:\d+)/v1", log_path.read_text())

        try:
            origin = wait_until(find_origin)[1]
            headers = {"authorization": f"Bearer {TOKEN}"}
            with httpx.Client(base_url=origin, headers=headers, timeout=120, trust_env=False) as self.client:
                wait_until(lambda: self.client.get("/health").status_code == 200)
                yield self
        finally:
            process.terminate()
            process.wait()

    def send_request(self, case, path="/v1/chat/completions"):
        """POST `case["body"]`, with the optional keys `path`, `session` and `replies` (the mock's script)."""
        self.mock.requests.clear()
        self.mock.replies[:] = case.get("replies", [])
        headers = {"x-ivy-session": case["session"]} if case.get("session") else {}
        return self.client.post(case.get("path", path), json=case["body"], headers=headers)

    def send_message(self, text, session=None):
        body = {"model": "cloud", "messages": [{"role": "user", "content": text}]}
        return self.send_request({"body": body, "session": session}).json()

    def look_up_image(self):
        body = {"path": str(self.image_path), "message": "Who drew this?"}
        return self.send_request({"body": body}, "/v1/tools/analyze_image").json()


def wait_until(condition):
    """Poll `condition` and return its first true result."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {STARTUP_TIMEOUT_SECONDS} seconds"
        time.sleep(0.05)
    return result
