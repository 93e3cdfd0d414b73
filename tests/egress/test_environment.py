"""Transports use the proxy variables for cloud calls, and never add credentials from the environment."""

import base64
import functools
import os
import select
import socket
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler

import aiohttp
import pytest

from ivy_router.egress import proxies
from tests.support.factories import EASY_PROMPTS
from tests.support.recorder import FakeModel, MockResponse, RecordedRequest, RecordingServer
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, make_model_configs


class TunnelHandler(BaseHTTPRequestHandler):
    """Records a CONNECT request, and tunnels it to the server's `upstream_address`, or refuses if there is none."""

    def do_CONNECT(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.received.append(RecordedRequest(self.command, self.path, headers, b""))
        if self.server.upstream_address is None:
            self.send_error(407)
            return
        self.send_response(200)
        self.end_headers()
        with socket.create_connection(self.server.upstream_address) as upstream:
            peers = {self.connection: upstream, upstream: self.connection}
            while True:
                source = select.select(peers, [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                peers[source].sendall(data)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def netrc_environment(tmp_path, monkeypatch):
    """A netrc file that matches every host, and no proxy variables."""
    path = tmp_path / ".netrc"
    path.write_text("default login netrc-user password netrc-password\n")
    path.chmod(0o600)
    monkeypatch.setenv("NETRC", str(path))
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def certificate_path(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, with its key."""
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", path, "-out", path], check=True, capture_output=True)
    return path


@pytest.fixture
def cloud(certificate_path, monkeypatch):
    """An HTTPS model on loopback, which the router trusts and treats as a remote host."""
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server_context.load_cert_chain(certificate_path)
    client_context = ssl.create_default_context(cafile=certificate_path)
    monkeypatch.setattr(aiohttp, "TCPConnector", functools.partial(aiohttp.TCPConnector, ssl=client_context))
    monkeypatch.setattr(proxies, "is_loopback", lambda host: False)
    with FakeModel("cloud") as model:
        model.socket = server_context.wrap_socket(model.socket, server_side=True)
        model.url = model.url.replace("http:", "https:")
        yield model


@pytest.fixture
def proxy(cloud):
    with RecordingServer() as server:
        server.RequestHandlerClass = TunnelHandler
        server.upstream_address = cloud.server_address
        yield server


def get_header_values(server, name):
    return {request.headers.get(name) for request in server.received}


@pytest.mark.parametrize("api_key", [None, "configured-key"])
def test_cloud_call_sends_only_configured_key(start_router, local, cloud, monkeypatch, api_key):
    local_model, cloud_model = make_model_configs(local, cloud)
    if api_key:
        monkeypatch.setenv("CLOUD_API_KEY", api_key)
        cloud_model["api_key_env"] = "CLOUD_API_KEY"
    assert (
        start_router(models=[local_model, cloud_model]).send_chat(EASY_PROMPTS[0], model="cloud").model == CLOUD_MODEL
    )
    assert get_header_values(cloud, "authorization") == {f"Bearer {api_key}" if api_key else None}


@pytest.mark.parametrize(("variable", "prefix"), [("HTTPS_PROXY", "http://"), ("https_proxy", "")])
def test_cloud_call_uses_proxy_without_netrc_credentials(start_router, cloud, proxy, monkeypatch, variable, prefix):
    monkeypatch.setenv(variable, f"{prefix}127.0.0.1:{proxy.server_port}")
    assert start_router().send_chat(EASY_PROMPTS[0], model="cloud").model == CLOUD_MODEL
    assert get_header_values(proxy, "proxy-authorization") == {None}
    assert get_header_values(cloud, "authorization") == {None}


def test_proxy_url_credentials_reach_only_proxy(start_router, cloud, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://jo:p%40ss@127.0.0.1:{proxy.server_port}")
    assert start_router().send_chat(EASY_PROMPTS[0], model="cloud").model == CLOUD_MODEL
    credentials = base64.b64encode(b"jo:p@ss").decode()
    assert get_header_values(proxy, "proxy-authorization") == {f"Basic {credentials}"}
    assert not cloud.has_received(credentials)


@pytest.mark.parametrize("no_proxy", ["*", "example.org, 127.0.0.1", "127.0.0.1:{port}"])
def test_no_proxy_bypasses_proxy(start_router, cloud, proxy, monkeypatch, no_proxy):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", no_proxy.format(port=cloud.server_port))
    assert start_router().send_chat(EASY_PROMPTS[0], model="cloud").model == CLOUD_MODEL
    assert proxy.received == []


def test_proxy_refusal_falls_back_to_local_model(start_router, cloud, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    proxy.upstream_address = None
    assert start_router().send_chat(EASY_PROMPTS[0], model="cloud").model == LOCAL_MODEL
    assert len(proxy.received) == 1
    assert cloud.received == []


def test_local_https_model_bypasses_proxy(start_router, local, cloud, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    local_model, _ = make_model_configs(cloud, local)
    assert start_router(models=[local_model]).send_chat(EASY_PROMPTS[0]).model == LOCAL_MODEL
    assert proxy.received == []


@pytest.mark.parametrize("location", ["local", "cloud"])
def test_ollama_call_ignores_environment_key_and_proxy(start_router, cloud, proxy, monkeypatch, location):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("OLLAMA_API_KEY", "ambient-key")
    chat_reply = b'{"message": {"content": "Hello."}, "done": true}\n'
    cloud.respond = lambda request: MockResponse(chat_reply if request.path == "/api/chat" else {})
    model = {"name": "llama", "provider": "ollama", "model": "m", "base_url": cloud.url, "location": location}
    assert start_router(models=[model]).send_chat(EASY_PROMPTS[0]).text == "Hello."
    assert get_header_values(cloud, "authorization") == {None}
    assert proxy.received == []
