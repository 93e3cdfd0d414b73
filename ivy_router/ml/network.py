"""Inference for the small network that every learned model uses, in one stage or two.

The network is a convolution over pairs of tokens, max and mean pooling, and one hidden layer, which can combine
features such as "first person" and "illness" that are not private separately. The first stage runs it on static word
embeddings, and blends it with a linear model of character n-grams. The second stage runs it on the encoder's hidden
states, which is much slower.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from ivy_router.ml.embedding import Embedding
from ivy_router.ml.encoder import Floats, Tokens
from ivy_router.ml.features import Batch, Indices, build_contextual_batch, concatenate_tokens, hash_character_ngrams

type Weights = dict[str, Floats]

SECOND_STAGE_LAYER_COUNT = 9  # Encoder layers that run before the second-stage network.

_MAX_CACHED_TOKENS = 8192
_MAX_CACHED_LOGITS = 4096


class DropoutMasks(NamedTuple):
    """The multipliers that training applies to the input and the output of the hidden layer."""

    pooled: Floats
    hidden: Floats


@dataclass(frozen=True, slots=True)
class ForwardPass:
    """The activations of one forward pass, which back-propagation needs."""

    convolved: Floats
    pooled: Floats
    hidden: Floats
    logits: Floats


class Scorer:
    """The first stage: the network on static word embeddings, blended with the n-gram model by `ngram_weight`."""

    def __init__(self, weights: Weights, embedding: Embedding, *, ngram_weight: float) -> None:
        # The blend is linear, so it is applied to the output weights once.
        self._weights = dict(weights)
        for name in ("output", "output_bias"):
            self._weights[name] = weights[name] * np.float32(1 - ngram_weight)
        for name in ("grams", "gram_bias"):
            self._weights[name] = weights[name] * np.float32(ngram_weight)
        self._weights["output_bias"] += self._weights["gram_bias"]
        self._embedding = embedding
        # The projection is most of the work, and does not depend on the token's context.
        self._get_token_projection = lru_cache(_MAX_CACHED_TOKENS)(self._project_token)

    def compute_logits(self, texts: Sequence[str], extra_features: Floats | None = None) -> Floats:
        """Return one row of first-stage logits for each of `texts`."""
        tokens, token_counts = concatenate_tokens(list(map(self._embedding.tokenize, texts)))
        projection_bytes = b"".join(map(self._get_token_projection, tokens))
        projections = np.frombuffer(projection_bytes, np.float32).reshape(len(tokens), 2, -1)
        pair_sums = projections[:, 0].copy()
        pair_sums[:-1] += projections[1:, 1]
        forward_pass = _complete_forward_pass(self._weights, pair_sums, token_counts, extra_features)
        return forward_pass.logits + self._compute_ngram_logits(texts)

    def _project_token(self, token: int) -> bytes:
        return _project_vectors(self._weights, self._embedding.encoder.look_up_token_vectors([token])).tobytes()

    def _compute_ngram_logits(self, texts: Sequence[str]) -> Floats:
        buckets, character_counts = hash_character_ngrams(texts)
        coefficients = self._weights["grams"].take(buckets, axis=0)
        if len(texts) == 1:
            scales = np.full(buckets.size, buckets.shape[1] ** -0.5, np.float32)
            return scales @ coefficients.reshape(buckets.size, -1)
        sums = np.add.reduceat(coefficients.sum(0), character_counts.cumsum() - character_counts)
        return np.asarray(sums / np.sqrt(character_counts)[:, None], np.float32)


class TwoStageScorer(Scorer):
    """A `Scorer` whose uncertain logits can be refined by the second stage, which counts for `second_stage_weight`."""

    def __init__(
        self,
        embedding: Embedding,
        *,
        first_stage: Weights,
        second_stage: Weights,
        ngram_weight: float,
        second_stage_weight: float,
    ) -> None:
        super().__init__(first_stage, embedding, ngram_weight=ngram_weight)
        self._second_stage = second_stage
        self._second_stage_weight = second_stage_weight
        # Every turn of a conversation scores parts of its history again.
        self._logit_cache: LRUCache[tuple[bytes, bytes], Floats] = LRUCache(_MAX_CACHED_LOGITS)
        self._cache_lock = threading.Lock()

    def refine_logits(
        self, first_stage_logits: Floats, sequences: Sequence[Tokens], extra_features: Floats | None = None
    ) -> Floats:
        """Blend `first_stage_logits` with the second-stage logits of `sequences`. Each has one row for each text."""
        second_stage_logits = self._compute_second_stage_logits(sequences, extra_features)
        weight = self._second_stage_weight
        return (1 - weight) * first_stage_logits + weight * second_stage_logits

    def _compute_second_stage_logits(self, sequences: Sequence[Tokens], extra_features: Floats | None) -> Floats:
        feature_rows = [
            None if extra_features is None else extra_features[index : index + 1] for index in range(len(sequences))
        ]
        keys = list(map(_build_cache_key, sequences, feature_rows, strict=True))
        with self._cache_lock:
            logits_by_key = {key: self._logit_cache[key] for key in keys if key in self._logit_cache}
        uncached_indices = [index for index, key in enumerate(keys) if key not in logits_by_key]
        uncached_sequences = [sequences[index] for index in uncached_indices]
        encoder = self._embedding.encoder
        for position, hidden_states in encoder.compute_hidden_states(uncached_sequences, SECOND_STAGE_LAYER_COUNT):
            index = uncached_indices[position]
            batch = build_contextual_batch([hidden_states], feature_rows[index])
            logits_by_key[keys[index]] = run_forward_pass(self._second_stage, batch).logits
        with self._cache_lock:
            self._logit_cache.update(logits_by_key)
        return np.concatenate([logits_by_key[key] for key in keys])


def _build_cache_key(tokens: Tokens, extra_features: Floats | None) -> tuple[bytes, bytes]:
    feature_bytes = b"" if extra_features is None else extra_features.tobytes()
    return np.array(tokens, np.int32).tobytes(), feature_bytes


def run_forward_pass(weights: Weights, batch: Batch, dropout_masks: DropoutMasks | None = None) -> ForwardPass:
    """Run the network on `batch`. Only training passes `dropout_masks`."""
    first_projections, second_projections = _project_vectors(weights, batch.vectors)
    pair_sums = first_projections.take(batch.row_indices, axis=0)
    pair_sums[:-1] += second_projections.take(batch.row_indices[1:], axis=0)
    return _complete_forward_pass(weights, pair_sums, batch.token_counts, batch.extra_features, dropout_masks)


def _project_vectors(weights: Weights, vectors: Floats) -> Floats:
    """Return the terms that `vectors` add to the convolution, as the first token of a pair and as the second."""
    projections: Floats = vectors @ weights["filters"]
    projections[0] += weights["filter_bias"]
    return projections


def _pool_activations(activations: Floats, token_counts: Indices) -> list[Floats]:
    """Return the max and the mean of each text's `activations`.

    The last pair of a text spans the next text, so its row is zeroed in place. That row also serves as padding.
    """
    if len(token_counts) == 1:
        activations[-1] = 0
        padded = activations[:, None]
        return [np.maximum.reduce(padded), np.add.reduce(padded) / len(activations)]
    ends = token_counts.cumsum()
    activations[ends - 1] = 0
    row_indices = np.minimum(ends - token_counts + np.arange(token_counts.max())[:, None], ends - 1)
    padded = activations.take(row_indices, axis=0)
    return [padded.max(0), padded.sum(0) / token_counts[:, None].astype(np.float32)]


def _complete_forward_pass(
    weights: Weights,
    pair_sums: Floats,
    token_counts: Indices,
    extra_features: Floats | None,
    dropout_masks: DropoutMasks | None = None,
) -> ForwardPass:
    """Run the network from the convolution's output, `pair_sums`, which is overwritten."""
    convolved = np.maximum(pair_sums, 0, out=pair_sums)
    feature_groups = _pool_activations(convolved, token_counts)
    if extra_features is not None:
        feature_groups.append(extra_features)
    pooled = np.concatenate(feature_groups, axis=1)
    hidden_input = pooled * dropout_masks.pooled if dropout_masks else pooled
    hidden = np.maximum(hidden_input @ weights["hidden"] + weights["hidden_bias"], 0)
    output_input = hidden * dropout_masks.hidden if dropout_masks else hidden
    logits = output_input @ weights["output"] + weights["output_bias"]
    return ForwardPass(convolved=convolved, pooled=pooled, hidden=hidden, logits=logits)
