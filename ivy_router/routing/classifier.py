"""Predicts the category and the difficulty of a user message."""

import re
from collections.abc import Sequence
from math import log1p, tanh
from pathlib import Path

import numpy as np

from ivy_router.ml.embedding import Embedding
from ivy_router.ml.encoder import Floats
from ivy_router.ml.features import Batch, build_static_batch
from ivy_router.ml.network import Scorer
from ivy_router.ml.normalization import normalize_for_model
from ivy_router.ml.weights import load_models
from ivy_router.state.signals import CATEGORIES, Classification

CLASSIFIER_WEIGHTS_PATH = Path(__file__).with_name("classifier.safetensors")

_NGRAM_WEIGHT = 0.35
# Cross-validation shows that the raw difficulty logit is underconfident on unseen text.
_CALIBRATION_SLOPE = 1.3
_CALIBRATION_SHIFT = 0.4
_TYPICAL_LOG_LENGTH = 4

_HEAD_CHARS = 500
_TAIL_CHARS = 300
_ASCII_QUOTES = str.maketrans("’‘«»“”", "''" + 4 * '"')

_MAX_TAG_CHARS = 64
_MIN_GIBBERISH_CHARS = 6  # A shorter string may be an acronym; data augmentation covers those.
# The tokenizer encodes a real word in fewer tokens.
_MIN_GIBBERISH_TOKENS = 4
_MIN_GIBBERISH_TOKENS_PER_CHAR = 0.41

_TAG_NAME = r"(?:r[eé]f(?:[eé]rence)?|id|tag|ticket|case|trace|nonce|msg|message|req(?:uest)?)(?:[ _-]?id)?"
_TRAILING_TAG = re.compile(
    rf" (?:[\[(<]{_TAG_NAME}\b[ .:=#-]{{0,3}}[\w-]{{1,40}}[\])>]|ref\b[ .]?[:=#] ?[\w-]{{1,40}})\.?$"
)
_NUMBERING = re.compile(r"^[q#]\d+[.:)]? ")
_IDENTIFIER = re.compile(
    r"(?=.*\d)[0-9a-f-]{8,}$"  # a hash, a UUID or a long number
    r"|(?=.{6})(?:.*?\d[a-z]+\d|.*?[a-z]\d+[a-z]{2})"  # interleaved letters and digits, unlike "sha256" or "x86"
    r"|(?:#|[a-z]{1,8}[-_#]?)\d{4,}$"
)
_DIGIT = re.compile(r"\d")
_CONSONANT = "[b-df-hj-np-tv-xz]"
_UNPRONOUNCEABLE = re.compile(rf"[jxzwvk]{_CONSONANT}|q[^u]|{_CONSONANT}(?:[jxzq]|{_CONSONANT}{{3}})")
_NOISE_CANDIDATE = re.compile(rf"(?<![\w-])(?:[a-z]{{{_MIN_GIBBERISH_CHARS},}}(?![\w-])|[#\w-]*?\d[\w-]*)")
_ORPHANED_PUNCTUATION = re.compile(rf"[\[(<](?:{_TAG_NAME}\b)?[ .:=#]*[\])>]|\br[eé]f\b[ .:=#]*$| (?=[.,])|^[ :,.-]+")


class RequestClassifier:
    """Classify user messages with the owner's weights in `state_directory`, or with the shipped weights."""

    def __init__(self, embedding: Embedding, state_directory: Path) -> None:
        weights = load_models(CLASSIFIER_WEIGHTS_PATH, state_directory)["requests"]
        self._embedding = embedding
        self._scorer = Scorer(weights, embedding, ngram_weight=_NGRAM_WEIGHT)

    def classify(self, text: str) -> Classification:
        """Return the most probable category of `text`, with its confidence, and the difficulty of `text`."""
        model_input = preprocess_text(self._embedding, text)
        if not model_input:
            return Classification(category="chat", confidence=1.0, difficulty=0.0)
        logits = self._scorer.compute_logits([model_input], _compute_length_features([model_input]))
        *category_logits, difficulty_logit = logits[0].tolist()
        probabilities = [_compute_sigmoid(logit) for logit in category_logits]
        max_probability = max(probabilities)
        return Classification(
            category=CATEGORIES[probabilities.index(max_probability)],
            confidence=max_probability / (sum(probabilities) or 1),
            difficulty=_compute_sigmoid(_CALIBRATION_SLOPE * (difficulty_logit + _CALIBRATION_SHIFT)),
        )


def preprocess_text(embedding: Embedding, text: str) -> str:
    """Convert a user message to the input of the request and follow-up classifiers."""
    return _remove_noise(embedding, truncate_and_normalize(text))


def truncate_and_normalize(text: str) -> str:
    """Normalize case, quotes and whitespace. Of a long `text`, keep the start and the end, which hold the request."""
    text = text.strip()
    if len(text) > _HEAD_CHARS + _TAIL_CHARS:
        text = f"{text[:_HEAD_CHARS]} … {text[-_TAIL_CHARS:]}"
    return normalize_for_model(" ".join(text.translate(_ASCII_QUOTES).split()))


def build_request_batch(embedding: Embedding, model_inputs: Sequence[str]) -> Batch:
    """Build a training batch from `model_inputs`, which are results of `preprocess_text`."""
    sequences = [embedding.tokenize(text) for text in model_inputs]
    return build_static_batch(embedding, sequences, _compute_length_features(model_inputs))


def _remove_noise(embedding: Embedding, normalized_text: str) -> str:
    """Remove ids, reference tags and gibberish from a result of `truncate_and_normalize`."""
    tag = _TRAILING_TAG.search(normalized_text, max(0, len(normalized_text) - _MAX_TAG_CHARS))
    text = _NUMBERING.sub("", normalized_text[: tag.start()] if tag else normalized_text)
    filtered_text = _NOISE_CANDIDATE.sub(lambda match: "" if _is_noise(embedding, match[0]) else match[0], text)
    if filtered_text == text:
        return text
    return " ".join(_ORPHANED_PUNCTUATION.sub("", filtered_text).split()).removesuffix(" .")


def _is_noise(embedding: Embedding, word: str) -> bool:
    if _DIGIT.search(word):
        return bool(_IDENTIFIER.match(word))
    min_token_count = max(_MIN_GIBBERISH_TOKENS, _MIN_GIBBERISH_TOKENS_PER_CHAR * len(word))
    return bool(_UNPRONOUNCEABLE.search(word)) and len(embedding.tokenize(word)) >= min_token_count


def _compute_length_features(model_inputs: Sequence[str]) -> Floats:
    return np.array([[log1p(len(text)) - _TYPICAL_LOG_LENGTH] for text in model_inputs], np.float32)


def _compute_sigmoid(logit: float) -> float:
    # Unlike the exponential form, tanh cannot overflow.
    return 0.5 + 0.5 * tanh(logit / 2)
