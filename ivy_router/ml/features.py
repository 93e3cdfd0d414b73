"""Model inputs for a batch of texts: token vectors and hashed character n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ivy_router.ml.embedding import Embedding
from ivy_router.ml.encoder import END_TOKEN, SPECIAL_TOKEN_COUNT, START_TOKEN, Floats, Tokens
from ivy_router.ml.normalization import strip_accents

type Indices = NDArray[np.intp]

NGRAM_BUCKET_BITS = 17

_NGRAM_SIZES = (3, 4, 5, 7, 10)
_MAX_NGRAM_SIZE = max(_NGRAM_SIZES)
_HASH_BITS = 32
_HASH_MULTIPLIER = 2654435761
# The coefficients of a polynomial hash: one row for each n-gram size, and one column for each offset in a window.
_HASH_COEFFICIENTS = np.array(
    [
        [
            pow(_HASH_MULTIPLIER, size - offset, 2**_HASH_BITS) if offset < size else 0
            for offset in range(_MAX_NGRAM_SIZE)
        ]
        for size in _NGRAM_SIZES
    ],
    np.uint32,
)
_TEXT_SEPARATOR = " " * _MAX_NGRAM_SIZE  # Long enough that no n-gram spans two texts.


@dataclass(frozen=True, slots=True)
class Batch:
    """The tokens of several texts, concatenated."""

    vectors: Floats  # One row for each distinct token.
    row_indices: Indices  # The row of `vectors` for each token.
    token_counts: Indices  # The length of each text.
    extra_features: Floats | None = None  # One row for each text.


def concatenate_tokens(sequences: Sequence[Tokens]) -> tuple[list[int], Indices]:
    """Join `sequences`, each between a start and an end token. Return the tokens and the length of each sequence."""
    tokens = list(chain.from_iterable((START_TOKEN, *sequence, END_TOKEN) for sequence in sequences))
    return tokens, np.array([len(sequence) + SPECIAL_TOKEN_COUNT for sequence in sequences])


def build_static_batch(
    embedding: Embedding, sequences: Sequence[Tokens], extra_features: Floats | None = None
) -> Batch:
    """Build a batch from the static word embeddings of `sequences`, without running the encoder."""
    tokens, token_counts = concatenate_tokens(sequences)
    row_by_token = {token: row_index for row_index, token in enumerate(dict.fromkeys(tokens))}
    return Batch(
        vectors=embedding.encoder.look_up_token_vectors(list(row_by_token)),
        row_indices=np.fromiter(map(row_by_token.__getitem__, tokens), np.intp, len(tokens)),
        token_counts=token_counts,
        extra_features=extra_features,
    )


def build_contextual_batch(
    hidden_states: Sequence[NDArray[np.floating]], extra_features: Floats | None = None
) -> Batch:
    """Build a batch from the encoder's `hidden_states` for each text."""
    vectors = np.concatenate(hidden_states, dtype=np.float32)
    return Batch(
        vectors=vectors,
        row_indices=np.arange(len(vectors)),
        token_counts=np.array([len(states) for states in hidden_states]),
        extra_features=extra_features,
    )


def hash_character_ngrams(texts: Sequence[str]) -> tuple[NDArray[np.uint32], Indices]:
    """Return the n-gram buckets of `texts` and the character count of each text.

    The buckets have one row for each n-gram size, and one column for each character at which an n-gram starts.
    """
    ascii_texts = [f" {strip_accents(text)}" for text in texts]
    character_counts = np.array([len(text) for text in ascii_texts])
    joined_text = _TEXT_SEPARATOR.join(ascii_texts) + _TEXT_SEPARATOR
    code_points = np.frombuffer(joined_text.encode("utf-32-le"), np.uint32)
    windows = np.ndarray(
        shape=(_MAX_NGRAM_SIZE, len(code_points) - _MAX_NGRAM_SIZE),
        dtype=np.uint32,
        buffer=code_points,
        strides=(code_points.itemsize, code_points.itemsize),
    )
    buckets = np.einsum("sw,wl->sl", _HASH_COEFFICIENTS, windows) >> (_HASH_BITS - NGRAM_BUCKET_BITS)
    if len(texts) > 1:
        separator_offsets = np.repeat(len(_TEXT_SEPARATOR) * np.arange(len(texts)), character_counts)
        buckets = buckets.take(np.arange(character_counts.sum()) + separator_offsets, axis=1)
    return buckets, character_counts
