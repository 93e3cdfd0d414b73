"""A BERT encoder in numpy, which reads its weights from the model's safetensors file on demand."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

type Floats = NDArray[np.float32]
type Tokens = Sequence[int]

HIDDEN_SIZE = 384
LAYER_COUNT = 12
START_TOKEN = 0
END_TOKEN = 2
SPECIAL_TOKEN_COUNT = 2  # The start and end tokens of each text.

_PADDING_TOKEN = 1
_HEAD_COUNT = 12
_HEAD_SIZE = HIDDEN_SIZE // _HEAD_COUNT
_MAX_BATCH_TOKENS = 512
_PADDING_SCORE = np.float32(-1e4)
_MIN_SOFTMAX_EXPONENT = -50  # Anything lower leads to denormal numbers, which are slow.
_LAYER_NORM_EPSILON = 1e-12
_GELU_LINEAR_COEFFICIENT = 0.7978846
_GELU_CUBIC_COEFFICIENT = 0.0356774

_WORD_TABLE_NAME = "embeddings.word_embeddings.weight"
_MAX_CACHED_ROWS = 8192
_MAX_READS_PER_MAPPING = 256


class _WordTable:
    """Read single rows of the 384 MB word embedding table, without making the table resident.

    The `pread` backend of safetensors reads a whole tensor for each slice, so the table is memory-mapped. The pages
    that a read touches stay resident until they are unmapped, so the mapping is replaced at regular intervals.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._read_count = 0
        self._map_file()

    def read_row(self, token: int) -> bytes:
        with self._lock:
            self._read_count += 1
            if self._read_count % _MAX_READS_PER_MAPPING == 0:
                # If the file has been deleted, the current mapping is still valid.
                with suppress(OSError, SafetensorError):
                    self._map_file()
            row: Floats = self._rows[token : token + 1]
        return row.tobytes()

    def _map_file(self) -> None:
        rows = safe_open(self._path, "numpy").get_slice(_WORD_TABLE_NAME)  # type: ignore[no-untyped-call]
        dtype = rows.get_dtype()
        shape = rows.get_shape()
        if dtype != "F32" or shape[1:] != [HIDDEN_SIZE]:
            raise ValueError(f"{_WORD_TABLE_NAME} must be F32 with {HIDDEN_SIZE} columns, got {dtype} {shape}.")
        self._rows = rows


class Encoder:
    """Run the model in the safetensors file at `path`. Each layer is loaded on first use."""

    def __init__(self, path: Path) -> None:
        # With `pread`, a loaded tensor is resident once, and not again as mapped pages.
        self._get_tensor = cache(safe_open(path, "numpy", backend="pread").get_tensor)
        self._get_word_row = lru_cache(_MAX_CACHED_ROWS)(_WordTable(path).read_row)

    def look_up_token_vectors(self, tokens: Tokens) -> Floats:
        """Return the static word embedding of each of `tokens`."""
        return np.frombuffer(b"".join(map(self._get_word_row, tokens)), np.float32).reshape(-1, HIDDEN_SIZE)

    def compute_hidden_states(
        self, sequences: Sequence[Tokens], layer_count: int = LAYER_COUNT
    ) -> Iterator[tuple[int, Floats]]:
        """Yield the index of each of `sequences`, longest first, with its hidden states after `layer_count` layers.

        The states have one row for each token, including the start and end tokens.
        """
        pending_indices = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
        while pending_indices:
            padded_length = len(sequences[pending_indices[0]]) + SPECIAL_TOKEN_COUNT
            batch_size = max(1, _MAX_BATCH_TOKENS // padded_length)
            batch_indices = pending_indices[:batch_size]
            pending_indices = pending_indices[batch_size:]
            batch_states = self._encode_batch([sequences[index] for index in batch_indices], layer_count)
            for index, states in zip(batch_indices, batch_states, strict=True):
                yield index, states[: len(sequences[index]) + SPECIAL_TOKEN_COUNT]

    def _encode_batch(self, sequences: Sequence[Tokens], layer_count: int) -> Floats:
        padded_length = max(map(len, sequences)) + SPECIAL_TOKEN_COUNT
        token_ids = np.full((len(sequences), padded_length), _PADDING_TOKEN)
        for row, tokens in zip(token_ids, sequences, strict=True):
            row[: len(tokens) + SPECIAL_TOKEN_COUNT] = [START_TOKEN, *tokens, END_TOKEN]
        attention_mask = np.where(token_ids == _PADDING_TOKEN, _PADDING_SCORE, np.float32(0))[:, None, None, :]

        states = self.look_up_token_vectors(token_ids.ravel().tolist()).reshape(-1, padded_length, HIDDEN_SIZE)
        states = states + self._get_tensor("embeddings.position_embeddings.weight")[:padded_length]
        states += self._get_tensor("embeddings.token_type_embeddings.weight")[0]
        states = self._apply_layer_norm("embeddings", states.reshape(-1, HIDDEN_SIZE))
        for layer_index in range(layer_count):
            states = self._apply_layer(f"encoder.layer.{layer_index}", states, attention_mask)
        return states.reshape(-1, padded_length, HIDDEN_SIZE)

    def _apply_layer(self, prefix: str, states: Floats, attention_mask: Floats) -> Floats:
        attended = self._apply_attention(f"{prefix}.attention.self", states, attention_mask)
        states = states + self._apply_linear(f"{prefix}.attention.output.dense", attended)
        states = self._apply_layer_norm(f"{prefix}.attention.output", states)
        intermediate = _apply_gelu(self._apply_linear(f"{prefix}.intermediate.dense", states))
        states = states + self._apply_linear(f"{prefix}.output.dense", intermediate)
        return self._apply_layer_norm(f"{prefix}.output", states)

    def _apply_attention(self, prefix: str, states: Floats, attention_mask: Floats) -> Floats:
        shape_by_head = (len(attention_mask), -1, _HEAD_COUNT, _HEAD_SIZE)
        query, key, value = (
            self._apply_linear(f"{prefix}.{projection}", states).reshape(shape_by_head).transpose(0, 2, 1, 3)
            for projection in ("query", "key", "value")
        )
        scores = query @ key.transpose(0, 1, 3, 2) * np.float32(_HEAD_SIZE**-0.5) + attention_mask
        weights = np.exp(np.maximum(scores - scores.max(-1, keepdims=True), _MIN_SOFTMAX_EXPONENT))
        attended: Floats = weights @ value / weights.sum(-1, keepdims=True)
        return attended.transpose(0, 2, 1, 3).reshape(-1, HIDDEN_SIZE)

    def _apply_linear(self, prefix: str, inputs: Floats) -> Floats:
        outputs: Floats = inputs @ self._get_tensor(f"{prefix}.weight").T
        outputs += self._get_tensor(f"{prefix}.bias")
        return outputs

    def _apply_layer_norm(self, prefix: str, states: Floats) -> Floats:
        """Normalize `states` in place, and return it."""
        states -= states.mean(-1, keepdims=True)
        states /= np.sqrt(np.einsum("ij,ij->i", states, states) / HIDDEN_SIZE + _LAYER_NORM_EPSILON)[:, None]
        states *= self._get_tensor(f"{prefix}.LayerNorm.weight")
        states += self._get_tensor(f"{prefix}.LayerNorm.bias")
        return states


def _apply_gelu(inputs: Floats) -> Floats:
    """Apply the tanh approximation of GELU, with one allocation. numpy has no erf, and the error is below 0.001."""
    outputs = inputs * inputs
    outputs *= _GELU_CUBIC_COEFFICIENT
    outputs += _GELU_LINEAR_COEFFICIENT
    outputs *= inputs
    np.tanh(outputs, out=outputs)
    outputs += 1
    outputs *= inputs
    outputs *= 0.5
    return outputs
