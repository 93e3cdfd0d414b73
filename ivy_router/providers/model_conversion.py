"""Converts a Llama model from safetensors to ctranslate2's int8 format, without PyTorch, and caches the result."""

import shutil
import tempfile
from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - importing it registers bfloat16 with numpy, which safetensors needs to read it
import numpy as np
import orjson
from ctranslate2.specs import Activation, TransformerDecoderModelSpec
from numpy.typing import NDArray
from safetensors import safe_open
from tqdm import tqdm

from ivy_router.config.directories import get_cache_directory
from ivy_router.state.messages import Json

_CONVERSION_VERSION = 1  # Increment this when the output changes, to invalidate cached models.
_ROWS_PER_SLICE = 4096
_INT8_MAX = 127
_MIN_ROW_MAGNITUDE = np.float32(1e-12)  # Avoids division by zero for a row of zeros.
_DEFAULT_ROPE_THETA = 10000


def convert_model(weights_path: Path, architecture: Json, vocabulary: list[str]) -> Path:
    """Return the directory of the converted model, and convert `weights_path` first if it is not cached.

    `architecture` is the model's `config.json`. The directory appears atomically, even if two processes race.
    """
    file_status = weights_path.stat()
    cache_key = orjson.dumps(
        [_CONVERSION_VERSION, str(weights_path.resolve()), file_status.st_size, file_status.st_mtime, architecture]
    )
    output_directory = get_cache_directory() / f"starter-{blake2b(cache_key, digest_size=8).hexdigest()}"
    if output_directory.is_dir():
        return output_directory
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(prefix=".starter-", dir=output_directory.parent))
    try:
        _build_model_spec(_WeightsReader(weights_path), architecture, vocabulary).save(str(temporary_directory))
        temporary_directory.rename(output_directory)
    except OSError:
        if not output_directory.is_dir():
            raise
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
    return output_directory


class _WeightsReader:
    """Reads the weights of PyTorch modules, by module name.

    The file is opened for each tensor, so that its mapped pages do not accumulate in resident memory.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def has_module(self, module_name: str) -> bool:
        """Return whether the file has a weight for `module_name`."""
        with safe_open(self._path, framework="numpy") as weights_file:
            tensor_names = weights_file.keys()
        return f"{module_name}.weight" in tensor_names

    def read_float32(self, module_name: str) -> NDArray[np.float32]:
        """Return the weight of `module_name`."""
        with safe_open(self._path, framework="numpy") as weights_file:
            return np.array(weights_file.get_tensor(f"{module_name}.weight"), np.float32)

    def load_quantized(self, layer_spec: Any, module_names: Sequence[str]) -> None:
        """Set the weight of `layer_spec` to the stacked matrices of `module_names`, as int8 with a scale per row."""
        quantized_slices = []
        scale_slices = []
        with safe_open(self._path, framework="numpy") as weights_file:
            for module_name in module_names:
                matrix = weights_file.get_slice(f"{module_name}.weight")
                row_count = matrix.get_shape()[0]
                for start in range(0, row_count, _ROWS_PER_SLICE):  # Slicing keeps peak memory low.
                    rows = np.array(matrix[start : min(start + _ROWS_PER_SLICE, row_count)], np.float32)
                    scales = _INT8_MAX / np.maximum(np.abs(rows).max(axis=1), _MIN_ROW_MAGNITUDE)
                    scale_slices.append(scales)
                    quantized_slices.append(np.rint(rows * scales[:, None]).astype(np.int8))
        layer_spec.weight = np.concatenate(quantized_slices)
        layer_spec.weight_scale = np.concatenate(scale_slices)


def _build_model_spec(weights: _WeightsReader, architecture: Json, vocabulary: list[str]) -> Any:
    head_count = architecture["num_attention_heads"]
    key_value_head_count = architecture.get("num_key_value_heads", head_count)
    spec = TransformerDecoderModelSpec.from_config(
        architecture["num_hidden_layers"],
        head_count,
        activation=Activation.SWISH,
        pre_norm=True,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=(architecture.get("rope_parameters") or architecture).get("rope_theta", _DEFAULT_ROPE_THETA),
        num_heads_kv=None if key_value_head_count == head_count else key_value_head_count,
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.layer_norm.gamma = weights.read_float32("model.norm")
    weights.load_quantized(decoder.embeddings, ["model.embed_tokens"])
    weights.load_quantized(decoder.projection, ["lm_head" if weights.has_module("lm_head") else "model.embed_tokens"])
    for index, layer_spec in enumerate(tqdm(decoder.layer, desc="Preparing the starter model (once)", unit="layer")):
        _load_decoder_layer(weights, layer_spec, f"model.layers.{index}")
    spec.register_vocabulary(vocabulary)
    # The format requires these three tokens, but each generation passes its own end token.
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = vocabulary[0]
    spec.config.layer_norm_epsilon = architecture["rms_norm_eps"]
    spec.validate()
    spec.optimize()
    return spec


def _load_decoder_layer(weights: _WeightsReader, layer_spec: Any, prefix: str) -> None:
    attention = layer_spec.self_attention
    attention.layer_norm.gamma = weights.read_float32(f"{prefix}.input_layernorm")
    weights.load_quantized(attention.linear[0], [f"{prefix}.self_attn.{name}_proj" for name in ("q", "k", "v")])
    weights.load_quantized(attention.linear[1], [f"{prefix}.self_attn.o_proj"])
    feed_forward = layer_spec.ffn
    feed_forward.layer_norm.gamma = weights.read_float32(f"{prefix}.post_attention_layernorm")
    weights.load_quantized(feed_forward.linear_0, [f"{prefix}.mlp.gate_proj"])
    weights.load_quantized(feed_forward.linear_0_noact, [f"{prefix}.mlp.up_proj"])
    weights.load_quantized(feed_forward.linear_1, [f"{prefix}.mlp.down_proj"])
