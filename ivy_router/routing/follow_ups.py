"""Classifies a message as a correction of the previous reply (a `miss`), an approval of it, or neither.

The first stage decides most messages. One that may be a correction also goes through the second stage.
"""

import re
from dataclasses import dataclass
from math import log1p
from pathlib import Path

import numpy as np

from ivy_router.ml.embedding import Embedding
from ivy_router.ml.encoder import Floats, Tokens
from ivy_router.ml.network import TwoStageScorer
from ivy_router.ml.weights import load_models
from ivy_router.routing.classifier import preprocess_text, truncate_and_normalize
from ivy_router.routing.follow_up_patterns import (
    is_dependent_on_reply,
    is_explicit_correction,
    is_give_up_reply,
    match_feature_patterns,
    strip_accents_and_apostrophes,
)
from ivy_router.state.signals import FollowUp

FOLLOW_UP_WEIGHTS_PATH = Path(__file__).with_name("follow_ups.safetensors")

_NGRAM_WEIGHT = 0.25
_SECOND_STAGE_WEIGHT = 0.75
# In logits.
_MIN_UNCERTAIN_CORRECTION = -1.5
_MAX_UNCERTAIN_CORRECTION = 2.5
_CORRECTION_THRESHOLD = 0.4
_APPROVAL_THRESHOLD = 0.0

_OPENING_CHARS = 200  # A correction or an apology is at the start of a message.
_CLOSING_CHARS = 200  # A question is at the end of a reply.
# These bound the encoder's work.
_HEAD_TOKENS = 32
_TAIL_TOKENS = 16

_WORD = re.compile(r"\w+")
_MIN_STEM_CHARS = 3
_MAX_STEM_CHARS = 5
_MAX_WORD_COUNT_DIFFERENCE = 2
_MIN_REPHRASING_SIMILARITY = 0.25

# These bring the relation features to the scale of the network's other inputs.
_SIMILARITY_SCALE = 4
_FLAG_SCALE = 2
_LEXICAL_SCALE = 3
_TYPICAL_MESSAGE_LOG_LENGTH = 3.5
_TYPICAL_REPLY_LOG_LENGTH = 4
_MAX_COUNTED_STEMS = 2
_STEM_COUNT_DIVISOR = 1.5


@dataclass(frozen=True, slots=True)
class FollowUpFeatures:
    """The model input for one message: its text, its tokens, and its `relation` to the previous exchange."""

    text: str
    tokens: Tokens
    relation: Floats


@dataclass(frozen=True, slots=True)
class _TextProfile:
    words: set[str]
    stems: set[str]
    numbers: set[str]
    unit_vector: Floats


class FollowUpClassifier:
    """Classify follow-ups with the owner's weights in `state_directory`, or with the shipped weights."""

    def __init__(self, embedding: Embedding, state_directory: Path) -> None:
        models = load_models(FOLLOW_UP_WEIGHTS_PATH, state_directory)
        self._embedding = embedding
        self._scorer = TwoStageScorer(
            embedding,
            first_stage=models["follow_ups"],
            second_stage=models["second"],
            ngram_weight=_NGRAM_WEIGHT,
            second_stage_weight=_SECOND_STAGE_WEIGHT,
        )

    def classify(self, request: str, reply: str, text: str) -> FollowUp:
        """Return how the new message `text` relates to the previous `request` and its `reply`."""
        model_input = preprocess_text(self._embedding, text)
        if not model_input:
            return FollowUp()
        # Either form may match, because a false negative has the follow-up answered without its context.
        depends_on_reply = any(map(is_dependent_on_reply, {model_input, truncate_and_normalize(text)}))
        reply_closing = reply[-_CLOSING_CHARS:].lower()
        if is_explicit_correction(
            strip_accents_and_apostrophes(model_input), strip_accents_and_apostrophes(reply_closing)
        ):
            return FollowUp(miss=True, depends_on_reply=depends_on_reply)

        features = extract_follow_up_features(self._embedding, request, reply, model_input)
        correction_logit, approval_logit = self._compute_logits(features).tolist()
        is_approval = approval_logit > max(_APPROVAL_THRESHOLD, correction_logit)
        return FollowUp(
            miss=correction_logit > _CORRECTION_THRESHOLD and not is_approval,
            approval=is_approval,
            depends_on_reply=is_approval or depends_on_reply,
        )

    def _compute_logits(self, features: FollowUpFeatures) -> Floats:
        """Return the correction logit and the approval logit."""
        extra_features = features.relation[None]
        logits = self._scorer.compute_logits([features.text], extra_features)
        correction_logit = logits[0, 0]
        if _MIN_UNCERTAIN_CORRECTION < correction_logit < _MAX_UNCERTAIN_CORRECTION:
            logits = self._scorer.refine_logits(logits, [truncate_tokens(features.tokens)], extra_features)
        return logits.ravel()


def truncate_tokens(tokens: Tokens) -> Tokens:
    """Return the start and the end of `tokens`, which are the input of the second stage."""
    if len(tokens) <= _HEAD_TOKENS + _TAIL_TOKENS:
        return tokens
    return [*tokens[:_HEAD_TOKENS], *tokens[-_TAIL_TOKENS:]]


def extract_follow_up_features(embedding: Embedding, request: str, reply: str, text: str) -> FollowUpFeatures:
    """Compare `text`, a result of `preprocess_text`, with the previous `request` and its `reply`.

    The trained weights depend on the order of the features.
    """
    reply_opening = truncate_and_normalize(reply[: 2 * _OPENING_CHARS])[:_OPENING_CHARS]
    request_profile = _build_profile(embedding, preprocess_text(embedding, request))
    reply_profile = _build_profile(embedding, reply_opening)
    message_profile = _build_profile(embedding, text)
    request_similarity = float(message_profile.unit_vector @ request_profile.unit_vector)
    give_up_flag = float(is_give_up_reply(strip_accents_and_apostrophes(reply_opening)))
    lexical_features = [
        *_compare_stems(request_profile.stems, reply_profile.stems, message_profile.stems),
        *_compare_numbers(request_profile.numbers, reply_profile.numbers, message_profile.numbers),
        *_compare_words(request_profile.words, message_profile.words),
        *match_feature_patterns(strip_accents_and_apostrophes(text[:_OPENING_CHARS])),
    ]
    relation = [
        _SIMILARITY_SCALE * request_similarity,
        _SIMILARITY_SCALE * float(message_profile.unit_vector @ reply_profile.unit_vector),
        _SIMILARITY_SCALE * float(request_profile.unit_vector @ reply_profile.unit_vector),
        _FLAG_SCALE * give_up_flag,
        _SIMILARITY_SCALE * give_up_flag * request_similarity,
        _FLAG_SCALE * float(reply.rstrip().endswith("?")),
        _FLAG_SCALE * float(text.endswith("?")),
        log1p(len(text)) - _TYPICAL_MESSAGE_LOG_LENGTH,
        log1p(len(reply_opening)) - _TYPICAL_REPLY_LOG_LENGTH,
        *(_LEXICAL_SCALE * float(feature) for feature in lexical_features),
    ]
    return FollowUpFeatures(text, embedding.tokenize(text), np.array(relation, np.float32))


def _build_profile(embedding: Embedding, text: str) -> _TextProfile:
    words = set(_WORD.findall(strip_accents_and_apostrophes(text)))
    vector: Floats = embedding.encoder.look_up_token_vectors(embedding.tokenize(text)).sum(0)
    return _TextProfile(
        words=words,
        stems={word[:_MAX_STEM_CHARS] for word in words if len(word) >= _MIN_STEM_CHARS},
        numbers=set(filter(str.isdigit, words)),
        unit_vector=vector / (np.linalg.norm(vector) or np.float32(1)),
    )


def _compare_stems(request: set[str], reply: set[str], message: set[str]) -> list[float]:
    omitted_by_reply = request - reply
    introduced_by_reply = reply - request
    return [
        _compute_coverage(message, request),
        _compute_coverage(request, message),
        _compute_coverage(message, reply),
        _compute_coverage(request, reply),
        _compute_coverage(message, request | reply),
        float(message.isdisjoint(request | reply)),
        min(len(message & omitted_by_reply), _MAX_COUNTED_STEMS) / _STEM_COUNT_DIVISOR,
        min(len(message & introduced_by_reply), _MAX_COUNTED_STEMS) / _STEM_COUNT_DIVISOR,
    ]


def _compare_numbers(request: set[str], reply: set[str], message: set[str]) -> list[bool]:
    omitted_by_reply = request - reply
    introduced_by_reply = reply - request
    return [
        bool(message & omitted_by_reply),
        bool(message & introduced_by_reply),
        bool(reply and message - request - reply),
        bool(omitted_by_reply and introduced_by_reply),
    ]


def _compare_words(request: set[str], message: set[str]) -> list[bool]:
    """Detect a request that is repeated: with more words, with fewer, unchanged, or with another subject."""
    removed_words = request - message
    added_words = message - request
    is_similar = (
        len(request & message) >= _MIN_REPHRASING_SIMILARITY * len(request | message)
        and abs(len(request) - len(message)) <= _MAX_WORD_COUNT_DIFFERENCE
    )
    return [not removed_words, not added_words, request == message, is_similar and bool(removed_words and added_words)]


def _compute_coverage(items: set[str], reference: set[str]) -> float:
    """Return the fraction of `items` that are in `reference`."""
    return len(items & reference) / (len(items) or 1)
