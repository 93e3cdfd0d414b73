"""Trains the topic detector on the shipped examples and the owner's."""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ivy_router.ml.augmentation import generate_variants
from ivy_router.ml.embedding import ENCODER_MODEL, Embedding
from ivy_router.ml.encoder import HIDDEN_SIZE, Tokens
from ivy_router.ml.features import build_contextual_batch, build_static_batch
from ivy_router.ml.network import SECOND_STAGE_LAYER_COUNT
from ivy_router.ml.normalization import normalize_for_model
from ivy_router.ml.training import (
    OWNER_EXAMPLE_WEIGHT,
    Hyperparameters,
    encode_examples,
    fit_network,
    fit_ngram_model,
    iter_example_lines,
)
from ivy_router.ml.weights import WeightsByModel
from ivy_router.privacy.topics.sentences import split_sentences

_EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")
_CACHE_LOCK_TIMEOUT_SECONDS = 600

_FIRST_STAGE_HYPERPARAMETERS = Hyperparameters(filter_count=96)
_SECOND_STAGE_HYPERPARAMETERS = Hyperparameters(
    filter_count=320, hidden_size=128, learning_rate=2e-3, epoch_count=9, weight_decay=0.5, input_dropout=0.2
)


@dataclass(frozen=True, slots=True)
class TopicExample:
    """A text with its privacy label."""

    text: str
    private: bool


def load_topic_examples() -> list[TopicExample]:
    """Load the shipped private and public examples."""
    return [
        TopicExample(text, private=label == "private")
        for label in ("private", "public")
        for _, text in iter_example_lines(_EXAMPLES_DIRECTORY / label)
    ]


def train_topics(
    embedding: Embedding, shipped_examples: Sequence[TopicExample], owner_examples: Sequence[TopicExample] = ()
) -> WeightsByModel:
    """Train both stages. Only `shipped_examples` are augmented, and only their hidden states are cached on disk."""
    shipped_sentences = _split_examples(shipped_examples)
    shipped_sentences += _augment_examples(shipped_sentences)
    owner_sentences = _split_examples(owner_examples)
    examples = shipped_sentences + owner_sentences * OWNER_EXAMPLE_WEIGHT
    texts = [example.text for example in examples]
    sequences = [embedding.tokenize(text) for text in texts]
    targets = np.array([[example.private] for example in examples], np.float32)

    shipped_count = len(shipped_sentences)
    owner_sequences = sequences[shipped_count : shipped_count + len(owner_sentences)]
    hidden_states = _encode_with_cache(embedding, sequences[:shipped_count])
    owner_states = dict(embedding.encoder.compute_hidden_states(owner_sequences, SECOND_STAGE_LAYER_COUNT))
    hidden_states += [owner_states[index] for index in range(len(owner_sequences))] * OWNER_EXAMPLE_WEIGHT

    first_stage = fit_network(
        lambda indices: build_static_batch(embedding, [sequences[index] for index in indices]),
        targets,
        _FIRST_STAGE_HYPERPARAMETERS,
        progress_title="Topics, first stage",
    )
    second_stage = fit_network(
        lambda indices: build_contextual_batch([hidden_states[index] for index in indices]),
        targets,
        _SECOND_STAGE_HYPERPARAMETERS,
        progress_title="Topics, second stage",
    )
    return {"quick": first_stage | fit_ngram_model(texts, targets), "second": second_stage}


def _split_examples(examples: Sequence[TopicExample]) -> list[TopicExample]:
    """Split public examples into sentences. A private one is not split, because its private sentence is unknown."""
    split_examples = []
    for example in examples:
        texts = split_sentences(example.text)
        if example.private and texts:
            texts = [" ".join(texts)]
        split_examples += [TopicExample(normalize_for_model(text), example.private) for text in texts]
    return list(dict.fromkeys(split_examples))


def _augment_examples(examples: Sequence[TopicExample]) -> list[TopicExample]:
    benign_texts = [example.text for example in examples if not example.private]
    return [
        TopicExample(variant, example.private)
        for example in examples
        for variant in generate_variants(example.text, benign_texts)
    ]


def _encode_with_cache(embedding: Embedding, sequences: Sequence[Tokens]) -> list[NDArray[np.floating]]:
    """Return the hidden states of `sequences`. They are cached, because encoding takes most of the training time."""
    keys = [
        hashlib.sha256(repr((ENCODER_MODEL, SECOND_STAGE_LAYER_COUNT, tokens)).encode()).digest()
        for tokens in sequences
    ]
    embedding.cache_directory.mkdir(parents=True, exist_ok=True)
    cache_path = embedding.cache_directory / "training.sqlite"
    with closing(sqlite3.connect(cache_path, timeout=_CACHE_LOCK_TIMEOUT_SECONDS)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, value BLOB)")
        states_by_key = dict(connection.execute("SELECT key, value FROM states"))
        uncached_indices = [index for index, key in enumerate(keys) if key not in states_by_key]
        for position, hidden_states in encode_examples(embedding, [sequences[index] for index in uncached_indices]):
            key = keys[uncached_indices[position]]
            states_by_key[key] = hidden_states.tobytes()
            connection.execute("INSERT OR REPLACE INTO states VALUES (?, ?)", (key, states_by_key[key]))
    return [np.frombuffer(states_by_key[key], np.float16).reshape(-1, HIDDEN_SIZE) for key in keys]
