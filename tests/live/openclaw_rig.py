"""Runs a real OpenClaw in a temporary home directory, with a recording proxy between it and the router."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from ivy_router.hosts.openclaw.setup.config_file import ConfigDocument
from ivy_router.hosts.openclaw.setup.installer import apply_settings
from ivy_router.hosts.openclaw.setup.required_settings import RequiredSetting
from tests.live.conftest import find_free_port, require_executable
from tests.support.recorder import MockResponse, RecordingServer
from tests.support.router import ROUTER_EXECUTABLE, TOKEN, wait_until

COMMAND_TIMEOUT_SECONDS = 400
GATEWAY_STARTUP_TIMEOUT_SECONDS = 400
GATEWAY_START_ATTEMPTS = 2  # Under heavy CPU load, the gateway can exit on its internal 5-second timeout.

# With these variables and the settings in `CONFIG_TEMPLATE`, OpenClaw connects only to loopback.
OFFLINE_ENVIRONMENT = {
    "OPENCLAW_NO_AUTO_UPDATE": "1",
    "OPENCLAW_DISABLE_BONJOUR": "1",
    "OPENCLAW_OFFLINE": "1",
    "OPENCLAW_SKIP_CHANNELS": "1",
    "OPENCLAW_EXEC_SHELL_SNAPSHOT": "0",
    "DO_NOT_TRACK": "1",
}
CONFIG_TEMPLATE = """\
// The owner's config, before the router is installed.
{
  update: {checkOnStart: false},
  telemetry: {enabled: false},
  logging: {file: "~/openclaw.log"},
  discovery: {mdns: {mode: "off"}},
  gateway: {mode: "local", bind: "loopback", port: PORT, auth: {mode: "token", token: "gateway-token"}},
  plugins: {allow: ["memory-core"]},
  models: {
    catalogRefresh: {enabled: false},
    providers: {
      vendor: {baseUrl: "VENDOR/v1", apiKey: "vendor-key", api: "openai-completions", models: [{id: "m", name: "m"}]},
    },
  },
  agents: {$include: "./agents.json5"}, // a separate file
}
"""
AGENTS_CONFIG = '{defaults: {skipBootstrap: true, model: {primary: "vendor/m", fallbacks: ["vendor/m"]}}}\n'


class RecordingProxy(RecordingServer):
    """A recording proxy for `router`, which a test can replace while OpenClaw keeps one base URL."""

    router = None

    def respond(self, request):
        client = self.router.http
        forwarded = client.build_request(request.method, request.path, headers=request.headers, content=request.body)
        response = client.send(forwarded, stream=True)
        headers = {"content-type": response.headers["content-type"]}
        return MockResponse(response.iter_raw(), response.status_code, headers)

    def find_chat_requests(self, text=""):
        """Return the recorded chat requests whose body contains `text`."""
        return [request for request in self.received if request.is_chat and text in request.body.decode()]


class OpenClaw:
    """An OpenClaw installation under `home`, whose initial model provider is at `vendor_url`."""

    def __init__(self, home_directory, vendor_url):
        bin_directory = Path(os.environ.get("IVY_TEST_TOOLS", ".tools"), "openclaw/node_modules/.bin").absolute()
        self.executable = bin_directory / "openclaw"
        if not self.executable.exists():
            pytest.fail(f"{self.executable} is missing. `make test-live` installs it.", pytrace=False)
        self.home_directory = home_directory
        self.state_directory = home_directory / ".openclaw"
        self.config_path = self.state_directory / "openclaw.json"
        self.workspace_directory = self.state_directory / "workspace"
        self._port = find_free_port()
        self._environment = OFFLINE_ENVIRONMENT | {
            "PATH": os.pathsep.join([str(bin_directory), str(Path(require_executable("node")).parent), os.defpath]),
            "HOME": str(home_directory),
            "OPENCLAW_HOME": str(home_directory),
            "TMPDIR": str(home_directory),
        }
        self.workspace_directory.mkdir(parents=True)
        self.config_path.write_text(CONFIG_TEMPLATE.replace("PORT", str(self._port)).replace("VENDOR", vendor_url))
        (self.state_directory / "agents.json5").write_text(AGENTS_CONFIG)

    def run_router_command(self, router_config, *arguments):
        """Run `ivy-router openclaw` with `arguments` and `router_config`, and return the completed process."""
        state_directory = self.home_directory / "ivy"
        state_directory.mkdir(exist_ok=True)
        (state_directory / "config.yaml").write_text(json.dumps(router_config))
        command = [ROUTER_EXECUTABLE, "openclaw", *arguments]
        return self._run_process(command, IVY_ROUTER_HOME=str(state_directory), IVY_ROUTER_TOKEN=TOKEN)

    def set_config_value(self, dotted_key, value):
        """Set `dotted_key` to `value` in OpenClaw's config files. A `value` of None removes the setting."""
        document = ConfigDocument(self.config_path)
        apply_settings(document, [RequiredSetting(tuple(dotted_key.split(".")), value, "")])
        for path, text in document.changed_texts.items():
            path.write_text(text)

    def run_command(self, *arguments):
        """Run `openclaw` with `arguments`, and return the completed process without checking its exit status."""
        return self._run_process([self.executable, *arguments])

    def run_json_command(self, *arguments):
        """Run `openclaw` with `arguments`, assert that it succeeds, and return its JSON output."""
        result = self.run_command(*arguments, "--json")
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
        return json.loads(result.stdout)

    def build_turn_arguments(self, session, message, *options):
        """Return the `openclaw` arguments that send `message` in `session`."""
        return "agent", "--agent", "main", "--session-key", f"agent:main:{session}", "--message", message, *options

    def send_message(self, session, message, *options):
        """Send `message` in `session`, and return the text of the reply."""
        output = self.run_json_command(*self.build_turn_arguments(session, message, *options))
        return "\n".join(payload["text"] for payload in output.get("result", output)["payloads"])

    @contextmanager
    def run_gateway(self):
        """Run the gateway for the duration of the block. Retry if it exits before it is ready."""
        log_path = self.home_directory / "gateway.log"
        for _ in range(GATEWAY_START_ATTEMPTS):
            with self._spawn_gateway(log_path) as process:
                if self._wait_for_gateway(process):
                    yield
                    return
        pytest.fail(f"The gateway did not start in {GATEWAY_START_ATTEMPTS} attempts:\n{log_path.read_text()[-3000:]}")

    def _run_process(self, command, **variables):
        return subprocess.run(
            command,
            env=self._environment | variables,
            cwd=self.home_directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
        )

    @contextmanager
    def _spawn_gateway(self, log_path):
        """Start the gateway in a new process group, and kill that group on exit."""
        with log_path.open("a") as log_file:
            process = subprocess.Popen(
                [self.executable, "gateway", "run"],
                env=self._environment,
                cwd=self.home_directory,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _wait_for_gateway(self, process):
        """Return True once the gateway is ready, or False if `process` exits first."""
        wait_until(lambda: process.poll() is not None or self._is_gateway_ready(), GATEWAY_STARTUP_TIMEOUT_SECONDS)
        return process.poll() is None

    def _is_gateway_ready(self):
        try:
            # `verify=False` skips loading CA certificates on each poll of this plain HTTP URL.
            return httpx.get(f"http://127.0.0.1:{self._port}/readyz", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False
