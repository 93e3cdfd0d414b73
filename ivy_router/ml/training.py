"""Seeded training of the network and of the n-gram model. The n-gram model needs the `train` extra."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ivy_router.config.directories import read_text_file
from ivy_router.ml.embedding import Embedding
from ivy_router.ml.encoder import HIDDEN_SIZE, Floats, Tokens
from ivy_router.ml.features import NGRAM_BUCKET_BITS, Batch, Indices, hash_character_ngrams
from ivy_router.ml.network import SECOND_STAGE_LAYER_COUNT, DropoutMasks, Weights, run_forward_pass

OWNER_EXAMPLE_WEIGHT = 12  # Each of the owner's examples is repeated this many times.

_BATCH_SIZE = 64
_SCALE_SAMPLE_SIZE = 512
_WARMUP_STEP_COUNT = 30

_ADAM_BETA1 = 0.9
_ADAM_BETA2 = 0.99
# The complements are literals because `1 - 0.9` is not exactly 0.1.
_ADAM_BETA1_COMPLEMENT = 0.1
_ADAM_BETA2_COMPLEMENT = 0.01
_ADAM_EPSILON = 1e-8
_DENORMAL_GUARD = 1e-20  # Prevents the moments of inactive units from decaying to denormal numbers.


@dataclass(frozen=True, slots=True)
class Hyperparameters:
    """The size of a network, and the settings of its training."""

    filter_count: int = 128
    hidden_size: int = 64
    epoch_count: int = 10
    learning_rate: float = 3e-3
    weight_decay: float = 1.0
    input_dropout: float = 0.3
    dropout: float = 0.3
    label_smoothing: float = 0.005
    seed: int = 0


def fit_network(
    build_batch: Callable[[Indices], Batch], targets: Floats, hyperparameters: Hyperparameters, progress_title: str
) -> Weights:
    """Train a network with one binary output for each column of `targets`.

    `build_batch` receives row indices of `targets`, and returns the batch of those examples.
    """
    from tqdm import tqdm

    rng = np.random.default_rng(hyperparameters.seed)
    example_count, output_count = targets.shape
    sample = build_batch(rng.permutation(example_count)[:_SCALE_SAMPLE_SIZE])
    # The inputs are scaled to unit variance for training, and the scale is folded into the filters at the end.
    input_scale = np.float32(1 / sample.vectors.std())
    extra_feature_count = 0 if sample.extra_features is None else sample.extra_features.shape[1]
    weights = _initialize_weights(hyperparameters, extra_feature_count, output_count, rng)
    optimizer = _AdamW(weights, hyperparameters.weight_decay)
    smoothed_targets = targets * (1 - 2 * hyperparameters.label_smoothing) + hyperparameters.label_smoothing

    batches_per_epoch = max(1, example_count // _BATCH_SIZE)
    schedule: list[Indices] = []
    for _ in range(hyperparameters.epoch_count):
        schedule += np.array_split(rng.permutation(example_count), batches_per_epoch)

    for step, indices in enumerate(tqdm(schedule, desc=progress_title, unit="step", leave=False, disable=None)):
        batch = build_batch(indices)
        vectors = batch.vectors[batch.row_indices]
        vectors *= _sample_dropout_mask(vectors.shape, hyperparameters.input_dropout, rng) * input_scale
        batch = replace(batch, vectors=vectors, row_indices=np.arange(len(vectors)))
        gradients = _compute_gradients(weights, batch, smoothed_targets[indices], hyperparameters, rng)
        rate_multiplier = min((step + 1) / _WARMUP_STEP_COUNT, 1 - step / len(schedule))
        optimizer.apply_gradients(gradients, hyperparameters.learning_rate * rate_multiplier)
    weights["filters"] *= input_scale
    return weights


def fit_ngram_model(texts: Sequence[str], targets: Floats) -> Weights:
    """Fit a logistic regression on the character n-grams of `texts` for each column of `targets`."""
    from scipy.sparse import csr_matrix
    from sklearn.linear_model import LogisticRegression

    buckets, character_counts = hash_character_ngrams(texts)
    text_indices = np.tile(np.repeat(np.arange(len(texts)), character_counts), len(buckets))
    values = 1 / np.sqrt(character_counts[text_indices])
    features = csr_matrix((values, (text_indices, buckets.ravel())), shape=(len(texts), 1 << NGRAM_BUCKET_BITS))
    regressions = []
    for column in targets.T:
        regression = LogisticRegression(C=8, solver="liblinear", dual=True, tol=0.05, max_iter=500, random_state=0)
        regressions.append(regression.fit(features, column > 0.5))
    return {
        "grams": np.stack([regression.coef_[0] for regression in regressions], axis=1).astype(np.float32),
        "gram_bias": np.array([regression.intercept_[0] for regression in regressions], np.float32),
    }


def encode_examples(embedding: Embedding, sequences: Sequence[Tokens]) -> Iterator[tuple[int, NDArray[np.float16]]]:
    """Yield the index of each of `sequences` with its second-stage input in half precision, and show progress."""
    from tqdm import tqdm

    results = embedding.encoder.compute_hidden_states(sequences, SECOND_STAGE_LAYER_COUNT)
    progress = tqdm(results, desc="Encoding examples", total=len(sequences), leave=False, unit="text", disable=None)
    for index, hidden_states in progress:
        yield index, hidden_states.astype(np.float16)


def iter_example_lines(directory: Path) -> Iterator[tuple[list[str], str]]:
    """Yield each example in `directory`, preceded by the dot-separated parts of its file's name."""
    for path in sorted(directory.glob("*.txt")):
        for line in read_text_file(path).splitlines():
            if line.strip():
                yield path.stem.split("."), line.strip().replace("\\n", "\n")


def _initialize_weights(
    hyperparameters: Hyperparameters, extra_feature_count: int, output_count: int, rng: np.random.Generator
) -> Weights:
    def sample_normal(*shape: int) -> Floats:
        fan_in = shape[-2]
        samples: Floats = rng.standard_normal(shape, np.float32) * np.float32(0.5 * fan_in**-0.5)
        return samples

    filter_count = hyperparameters.filter_count
    hidden_size = hyperparameters.hidden_size
    return {
        "filters": sample_normal(2, HIDDEN_SIZE, filter_count),
        "filter_bias": np.zeros(filter_count, np.float32),
        "hidden": sample_normal(2 * filter_count + extra_feature_count, hidden_size),
        "hidden_bias": np.zeros(hidden_size, np.float32),
        "output": sample_normal(hidden_size, output_count),
        "output_bias": np.zeros(output_count, np.float32),
    }


def _sample_dropout_mask(shape: tuple[int, ...], probability: float, rng: np.random.Generator) -> Floats:
    random_bytes = np.frombuffer(rng.bytes(shape[0] * shape[1]), np.uint8).reshape(shape)
    keep_mask = random_bytes >= round(256 * probability)
    return keep_mask * np.float32(1 / (1 - probability))


def _compute_gradients(
    weights: Weights, batch: Batch, targets: Floats, hyperparameters: Hyperparameters, rng: np.random.Generator
) -> Weights:
    """Return the gradients of the mean cross-entropy. `batch.vectors` must have one row for each token."""
    batch_size = len(targets)
    filter_count = hyperparameters.filter_count
    max_columns = slice(filter_count)
    mean_columns = slice(filter_count, 2 * filter_count)
    masks = DropoutMasks(
        pooled=_sample_dropout_mask((batch_size, len(weights["hidden"])), hyperparameters.dropout, rng),
        hidden=_sample_dropout_mask((batch_size, hyperparameters.hidden_size), hyperparameters.dropout / 2, rng),
    )
    masks.pooled[:, mean_columns.stop :] = 1  # Extra features are never dropped.
    forward_pass = run_forward_pass(weights, batch, masks)

    probabilities = 0.5 + 0.5 * np.tanh(forward_pass.logits / 2)
    logit_gradient = (probabilities - targets) / batch_size
    hidden_gradient = logit_gradient @ weights["output"].T * masks.hidden * (forward_pass.hidden > 0)
    pooled_gradient = hidden_gradient @ weights["hidden"].T * masks.pooled
    text_indices = np.repeat(np.arange(batch_size), batch.token_counts)
    max_mask = forward_pass.convolved == forward_pass.pooled[text_indices, max_columns]
    mean_gradient = pooled_gradient[:, mean_columns] / batch.token_counts[:, None].astype(np.float32)
    convolved_gradient = pooled_gradient[text_indices, max_columns] * max_mask
    convolved_gradient += mean_gradient[text_indices]
    convolved_gradient *= forward_pass.convolved > 0
    return {
        "filters": np.stack([batch.vectors.T @ convolved_gradient, batch.vectors[1:].T @ convolved_gradient[:-1]]),
        "filter_bias": convolved_gradient.sum(0),
        "hidden": (forward_pass.pooled * masks.pooled).T @ hidden_gradient,
        "hidden_bias": hidden_gradient.sum(0),
        "output": (forward_pass.hidden * masks.hidden).T @ logit_gradient,
        "output_bias": logit_gradient.sum(0),
    }


class _AdamW:
    """The AdamW optimizer, which updates `weights` in place."""

    def __init__(self, weights: Weights, weight_decay: float) -> None:
        self._weights = weights
        self._weight_decay = weight_decay
        self._step_count = 0
        self._first_moments = {name: np.zeros_like(tensor) for name, tensor in weights.items()}
        self._second_moments = {name: np.zeros_like(tensor) for name, tensor in weights.items()}

    def apply_gradients(self, gradients: Weights, learning_rate: float) -> None:
        self._step_count += 1
        step_size = learning_rate * (1 - _ADAM_BETA2**self._step_count) ** 0.5 / (1 - _ADAM_BETA1**self._step_count)
        for name, gradient in gradients.items():
            first_moment = self._first_moments[name]
            second_moment = self._second_moments[name]
            tensor = self._weights[name]
            first_moment += _ADAM_BETA1_COMPLEMENT * (gradient + _DENORMAL_GUARD - first_moment)
            second_moment += _ADAM_BETA2_COMPLEMENT * (gradient * gradient + _DENORMAL_GUARD - second_moment)
            tensor *= 1 - learning_rate * self._weight_decay
            tensor -= step_size * first_moment / (np.sqrt(second_moment) + _ADAM_EPSILON)
