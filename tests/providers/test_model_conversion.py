"""Conversion of a one-layer Llama model with random weights."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from ivy_router.providers import model_conversion

ARCHITECTURE = {"num_attention_heads": 2, "num_hidden_layers": 1, "rms_norm_eps": 1e-5}
VOCABULARY = [f"token{index}" for index in range(10)]
WEIGHT_SHAPES = {
    "model.embed_tokens": (len(VOCABULARY), 8),
    "model.norm": (8,),
    "model.layers.0.input_layernorm": (8,),
    "model.layers.0.post_attention_layernorm": (8,),
    **{f"model.layers.0.self_attn.{name}_proj": (8, 8) for name in ("q", "k", "v", "o")},
    **{f"model.layers.0.mlp.{name}_proj": (8, 8) for name in ("gate", "up", "down")},
}


def convert_random_model(weights_path, dtype):
    """Save weights that every float type represents exactly as `dtype`, and return the converted file's bytes."""
    rng = np.random.default_rng(0)
    weights = {
        f"{name}.weight": (rng.integers(-64, 64, shape) / 64).astype(dtype) for name, shape in WEIGHT_SHAPES.items()
    }
    save_file(weights, weights_path)
    return (model_conversion.convert_model(weights_path, ARCHITECTURE, VOCABULARY) / "model.bin").read_bytes()


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_output_is_independent_of_float_type_and_slice_size(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(model_conversion, "get_cache_directory", lambda: tmp_path / "cache")
    expected_bytes = convert_random_model(tmp_path / "float32.safetensors", np.float32)
    monkeypatch.setattr(model_conversion, "_ROWS_PER_SLICE", 3)
    assert convert_random_model(tmp_path / "half.safetensors", dtype) == expected_bytes
