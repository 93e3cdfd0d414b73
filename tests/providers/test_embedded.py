"""The embedded provider without real weights. The live tests run a real model."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.embedded import StopStringFilter
from tests.providers.harness import (
    capture_error_code,
    send_chat,
)

LLAMA_ARCHITECTURE = {"model_type": "llama", "max_position_embeddings": 512}


@pytest.fixture
def make_embedded_provider(harness, tmp_path):
    def build_provider(architecture, **config_fields):
        (tmp_path / "config.json").write_text(json.dumps(architecture))
        return harness.build_provider("embedded", model=str(tmp_path), **config_fields)

    return build_provider


@given(st.lists(st.text("abc", max_size=3)), st.text("abc", min_size=1, max_size=4))
def test_stop_string_is_found_across_fragments(fragments, stop_string):
    stop_filter = StopStringFilter([stop_string])
    output = "".join(map(stop_filter.feed, fragments)) + stop_filter.buffer
    assert output == "".join(fragments).partition(stop_string)[0]


async def test_config_cannot_extend_capabilities(make_embedded_provider):
    provider = make_embedded_provider(LLAMA_ARCHITECTURE, context_window=9000, tools=True)
    assert await provider.get_capabilities() == ModelCapabilities(512, tools=False, images=False)


@pytest.mark.parametrize("overrides", [{"model_type": "qwen3"}, {"rope_scaling": {"type": "yarn"}}, {"mlp_bias": True}])
async def test_unsupported_architecture_is_refused_with_hint(make_embedded_provider, caplog, overrides):
    provider = make_embedded_provider(LLAMA_ARCHITECTURE | overrides)
    assert await capture_error_code(provider.get_capabilities()) == "unsupported_architecture"
    assert "Use Ollama" in caplog.text


async def test_missing_file_is_named_in_log(make_embedded_provider, caplog):
    assert await capture_error_code(send_chat(make_embedded_provider(LLAMA_ARCHITECTURE))) == "starter_unavailable"
    assert "model.safetensors" in caplog.text
