import pytest

from tests.providers.harness import ProviderHarness, make_reply_chunks, run_scripted_server


@pytest.fixture
async def server():
    async with run_scripted_server() as scripted_server:
        yield scripted_server


@pytest.fixture
async def harness(tmp_path):
    provider_harness = ProviderHarness(tmp_path)
    yield provider_harness
    await provider_harness.close()


@pytest.fixture
def make_provider(harness, server):
    """A factory for providers of `server`. Each call scripts the reply "Hi" in that provider's format."""

    def build_provider(provider_name, **config_fields):
        server.body_chunks = make_reply_chunks(provider_name)
        if provider_name == "ollama" and not server.routes:
            server.add_ollama_routes()
        default_fields = {"base_url": server.url, "price": {"input": 1.0, "output": 1.0}}
        return harness.build_provider(provider_name, **default_fields | config_fields)

    return build_provider
