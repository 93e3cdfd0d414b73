"""Classifies whether prose discloses something private about the writer or someone close, without keywords."""

from collections.abc import Sequence
from itertools import batched
from math import inf, isfinite
from pathlib import Path

import numpy as np

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.ml.embedding import Embedding
from ivy_router.ml.encoder import Floats
from ivy_router.ml.network import TwoStageScorer
from ivy_router.ml.normalization import normalize_for_model
from ivy_router.ml.weights import load_models
from ivy_router.privacy.topics.sentences import split_sentences
from ivy_router.privacy.topics.thresholds import compute_threshold_offset
from ivy_router.state.errors import DetectorError
from ivy_router.state.labels import TopicVerdict

TOPIC_WEIGHTS_PATH = Path(__file__).with_name("topics.safetensors")

# Tuned on the development sets. A margin is a logit minus the threshold.
_BASE_THRESHOLD = -1.25
_CERTAINLY_PUBLIC_MARGIN = -1.5
_LIKELY_PRIVATE_MARGIN = 0.5
_CERTAINLY_PRIVATE_MARGIN = 3.2
_NGRAM_WEIGHT = 0.5
_SECOND_STAGE_WEIGHT = 0.5

_FIRST_STAGE_BATCH_SIZE = 64
_SECOND_STAGE_BATCH_SIZE = 8
# The number of sentences of one text that the second stage may score, and the length that adds one more.
_BASE_SECOND_STAGE_BUDGET = 128
_CHARS_PER_BUDGET_INCREMENT = 2000


class TopicDetector:
    """Score each sentence of a text, and classify the text by its highest score."""

    def __init__(self, embedding: Embedding, config: PrivacyConfig, state_directory: Path) -> None:
        models = load_models(TOPIC_WEIGHTS_PATH, state_directory)
        self._embedding = embedding
        self._scorer = TwoStageScorer(
            embedding,
            first_stage=models["quick"],
            second_stage=models["second"],
            ngram_weight=_NGRAM_WEIGHT,
            second_stage_weight=_SECOND_STAGE_WEIGHT,
        )
        self._threshold = _BASE_THRESHOLD - config.caution
        self._allowed_sentences = {
            _normalize_sentence(sentence) for phrase in config.allow for sentence in split_sentences(phrase)
        }

    def classify_texts(self, texts: Sequence[str], *, second_stage: bool) -> list[TopicVerdict]:
        """Return a verdict for each of `texts`. With `second_stage`, every verdict is "public" or "private".

        Raises:
            DetectorError: A score is not finite.
        """
        sentences_by_text = [self._extract_sentences(text) for text in texts]
        logits = self._compute_first_stage_logits(
            [sentence for sentences in sentences_by_text for sentence in sentences]
        )
        verdicts: list[TopicVerdict] = []
        start = 0
        for text, sentences in zip(texts, sentences_by_text, strict=True):
            end = start + len(sentences)
            verdicts.append(self._classify_text(text, sentences, logits[start:end], second_stage=second_stage))
            start = end
        return verdicts

    def score_sentences(self, text: str) -> list[tuple[str, float]]:
        """Return each sentence of `text` with its margin after both stages. A positive margin is private."""
        sentences = self._extract_sentences(text)
        logits = self._compute_first_stage_logits(sentences)
        margins = self._compute_final_margins(text, sentences, logits, stop_at_private=False)
        return list(zip(sentences, margins.tolist(), strict=True))

    def _classify_text(
        self, text: str, sentences: Sequence[str], logits: list[float], *, second_stage: bool
    ) -> TopicVerdict:
        max_margin = max(logits, default=-inf) - self._threshold
        if max_margin > _CERTAINLY_PUBLIC_MARGIN:  # The offset only lowers the margin, so most texts can skip it.
            max_margin -= compute_threshold_offset(sentences)
        if max_margin >= _CERTAINLY_PRIVATE_MARGIN:
            return "private"
        if max_margin <= _CERTAINLY_PUBLIC_MARGIN:
            return "public"
        if second_stage:
            margins = self._compute_final_margins(text, sentences, logits, stop_at_private=True)
            return "private" if margins.max() > 0 else "public"
        return "likely_private" if max_margin > _LIKELY_PRIVATE_MARGIN else "uncertain"

    def _extract_sentences(self, text: str) -> list[str]:
        """Return the sentences of `text`, except those in `privacy.allow`."""
        sentences = split_sentences(text)
        if not self._allowed_sentences:
            return sentences
        return [sentence for sentence in sentences if _normalize_sentence(sentence) not in self._allowed_sentences]

    def _compute_first_stage_logits(self, sentences: Sequence[str]) -> list[float]:
        logits = [0.0] * len(sentences)
        # Sentences of similar length need little padding.
        sorted_indices = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        for indices in batched(sorted_indices, _FIRST_STAGE_BATCH_SIZE, strict=False):
            batch_logits = self._scorer.compute_logits([normalize_for_model(sentences[index]) for index in indices])
            for index, (logit,) in zip(indices, batch_logits.tolist(), strict=True):
                logits[index] = logit
        _require_finite(logits)
        return logits

    def _compute_final_margins(
        self, text: str, sentences: Sequence[str], logits: list[float], *, stop_at_private: bool
    ) -> Floats:
        """Refine the uncertain `logits`, highest first. With `stop_at_private`, stop at the first private sentence."""
        threshold = self._threshold + compute_threshold_offset(sentences)
        first_stage_logits = np.array(logits, np.float32)
        margins = first_stage_logits - np.float32(threshold)
        uncertain_indices = [
            index
            for index in np.argsort(-margins).tolist()
            if _CERTAINLY_PUBLIC_MARGIN < margins[index] < _CERTAINLY_PRIVATE_MARGIN
        ]
        budget = _BASE_SECOND_STAGE_BUDGET + len(text) // _CHARS_PER_BUDGET_INCREMENT
        if len(uncertain_indices) > budget:
            # The second stage would take too long, so fail closed: make every uncertain margin positive.
            margins[uncertain_indices] -= _CERTAINLY_PUBLIC_MARGIN
            return margins
        for start in range(0, len(uncertain_indices), _SECOND_STAGE_BATCH_SIZE):
            indices = uncertain_indices[start : start + _SECOND_STAGE_BATCH_SIZE]
            sequences = [self._embedding.tokenize(normalize_for_model(sentences[index])) for index in indices]
            refined_logits = self._scorer.refine_logits(first_stage_logits[indices, None], sequences)[:, 0]
            _require_finite(refined_logits.tolist())
            margins[indices] = refined_logits - threshold
            if stop_at_private and margins[indices].max() > 0:
                break
        return margins


def _normalize_sentence(sentence: str) -> str:
    return normalize_for_model(sentence).strip(" .!?…")


def _require_finite(logits: list[float]) -> None:
    if not isfinite(sum(logits)):
        raise DetectorError("The topic detector gave a score that is not a number. Retrain or delete its weights.")
