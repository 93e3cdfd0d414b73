"""The training examples are consistent, and disjoint from the evaluation sets."""

import json
import re
from pathlib import Path

from ivy_router.ml.normalization import normalize_for_model, strip_accents
from ivy_router.privacy.topics.sentences import split_sentences
from ivy_router.privacy.topics.training import load_topic_examples
from ivy_router.routing.training import load_benign_topic_examples, load_follow_up_examples, load_request_examples
from ivy_router.state.signals import CATEGORIES

EVALUATION_DIRECTORY = Path(__file__).parents[2] / "benchmarks" / "data"


def normalize_text(text):
    return re.sub(r"\W", "", strip_accents(normalize_for_model(text)))


def load_evaluation_rows(name):
    rows = [
        json.loads(line)
        for path in EVALUATION_DIRECTORY.glob(f"{name}*.jsonl")
        for line in path.read_bytes().splitlines()
    ]
    assert rows
    return rows


def test_privacy_evaluation_texts_are_not_in_training_data():
    texts = [example.text for example in load_topic_examples() + load_benign_topic_examples()]
    training_texts = {normalize_text(part) for text in texts for part in (text, *split_sentences(text))}
    assert sum(normalize_text(row["text"]) in training_texts for row in load_evaluation_rows("privacy")) == 0


def test_routing_evaluation_texts_are_not_in_training_data():
    training_texts = {normalize_text(example.text) for example in load_request_examples()}
    assert sum(normalize_text(row["text"]) in training_texts for row in load_evaluation_rows("routing")) == 0


def test_follow_up_evaluation_texts_are_not_in_training_data():
    training_texts = {normalize_text(example.text) for example in load_follow_up_examples()}
    assert sum(normalize_text(row["text"]) in training_texts for row in load_evaluation_rows("misses")) == 0


def test_no_sentence_is_both_private_and_public():
    examples = load_topic_examples() + load_benign_topic_examples()
    private_texts = {normalize_text(example.text) for example in examples if example.private}
    public_texts = {normalize_text(example.text) for example in examples if not example.private}
    assert not private_texts & public_texts


def test_request_examples_cover_exactly_the_known_categories():
    assert {example.category for example in load_request_examples()} == set(CATEGORIES)
