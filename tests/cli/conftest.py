import pytest

from tests.support.ollama import FakeOllama


@pytest.fixture
def ollama(monkeypatch, closed_port_url):
    """A mock Ollama server at `OLLAMA_HOST`. It depends on `closed_port_url` in order to override that variable."""
    with FakeOllama() as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        yield server
