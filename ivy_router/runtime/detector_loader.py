"""Builds the detectors for a privacy config. The models that are slow to load are loaded once."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ivy_router.config.directories import get_cache_directory
from ivy_router.config.privacy import PrivacyConfig
from ivy_router.egress.downloads import fetch_model_directory
from ivy_router.hosts.openclaw.guide import GUIDE_LINES
from ivy_router.ml.embedding import ENCODER_FILES, ENCODER_MODEL, Embedding
from ivy_router.privacy.detectors.identifiers import IdentifierScanner
from ivy_router.privacy.detectors.markers import MarkerDetector
from ivy_router.privacy.detectors.paths import PathDetector
from ivy_router.privacy.detectors.secrets.scanner import SecretScanner
from ivy_router.privacy.scanner import Detectors
from ivy_router.privacy.terms import is_common_word
from ivy_router.privacy.topics.detector import TopicDetector
from ivy_router.routing.classifier import RequestClassifier
from ivy_router.routing.follow_ups import FollowUpClassifier
from ivy_router.workspace.rendering import BASE_PROMPT_LINES


@dataclass(frozen=True, slots=True, repr=False)
class DetectorSet:
    """Everything that depends on the privacy config or on the trained weights."""

    detectors: Detectors
    topics: TopicDetector
    signal_models: tuple[RequestClassifier, FollowUpClassifier]


class DetectorLoader:
    """Owns the encoder and the secret scanner. Its methods block, so callers run them in a thread."""

    def __init__(self) -> None:
        self.embedding: Embedding | None = None
        self._embedding_source: str | None = None
        self._secret_scanner: SecretScanner | None = None

    def load_models(self, privacy: PrivacyConfig) -> tuple[Embedding, SecretScanner]:
        """Return the encoder that `privacy` names and the secret scanner, loading only what is not in memory."""
        source = privacy.model_folder or ENCODER_MODEL
        if self.embedding is None or source != self._embedding_source:
            self.embedding = Embedding(fetch_model_directory(source, ENCODER_FILES), get_cache_directory())
            self._embedding_source = source
        if self._secret_scanner is None:
            self._secret_scanner = SecretScanner(get_cache_directory())
        return self.embedding, self._secret_scanner

    def build_detectors(self, privacy: PrivacyConfig, state_directory: Path) -> DetectorSet:
        """Build the detectors for `privacy`, with the owner-trained weights in `state_directory`."""
        embedding, secret_scanner = self.load_models(privacy)
        allow = [*privacy.allow, *GUIDE_LINES, *BASE_PROMPT_LINES]  # the router's own prompt text is public
        topics = TopicDetector(embedding, privacy.model_copy(update={"allow": allow}), state_directory)
        detectors = Detectors(
            secrets=secret_scanner,
            identifiers=IdentifierScanner(privacy),
            markers=MarkerDetector(privacy),
            paths=PathDetector(privacy),
            topics=topics,
            is_common_word=partial(is_common_word, embedding),
            allowed=frozenset(privacy.allow),
        )
        signal_models = (RequestClassifier(embedding, state_directory), FollowUpClassifier(embedding, state_directory))
        return DetectorSet(detectors, topics, signal_models)
