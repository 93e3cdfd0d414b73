"""Computes the routing signals of the owner's message, once for each turn."""

import logging
import time
from dataclasses import replace
from typing import Protocol

from cachetools import LRUCache

from ivy_router.config.routing import RoutingConfig
from ivy_router.i18n import is_router_message
from ivy_router.privacy.fingerprints import compute_digest
from ivy_router.routing.classifier import RequestClassifier
from ivy_router.routing.follow_ups import FollowUpClassifier
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.state.records import ConversationRecord
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.signals import Classification, FollowUp, Signals
from ivy_router.state.transcript import Exchange

log = logging.getLogger("ivy_router")

_MAX_EXCHANGES = 4  # The number of exchanges to examine when no conversation record describes the earlier turns.
_MAX_CACHED_TURNS = 512


class Advisor(Protocol):
    """An external classifier, which is consulted when the built-in one has low confidence."""

    async def advise(self, signals: Signals, request_labels: RequestLabels, requested_model: str, /) -> Signals:
        """Return improved `signals`, or the same ones if that fails. Never raise."""


class SignalExtractor:
    """Extracts `Signals`. Until `models` is set, it finds only intents and keywords."""

    def __init__(self, config: RoutingConfig, advisor: Advisor | None = None) -> None:
        self.models: tuple[RequestClassifier, FollowUpClassifier] | None = None
        self._config = config
        self._advisor = advisor
        self._intent_matcher = IntentMatcher(config)
        self._cache: LRUCache[bytes, Signals] = LRUCache(_MAX_CACHED_TURNS)

    async def extract(self, request_labels: RequestLabels, requested_model: str, *, ask_advisor: bool) -> Signals:
        """Return the signals of the current turn, which are cached for its tool steps and retries."""
        transcript = request_labels.transcript
        if transcript.background_task:
            return Signals(fresh=False)
        conversation = request_labels.conversation
        turn_number = conversation.turn if conversation else 0
        exchanges = transcript.get_exchanges(_MAX_EXCHANGES) or [Exchange("", "", "")]
        cache_key = compute_digest(repr((transcript.session, turn_number, requested_model, exchanges)).encode())
        if cached_signals := self._cache.get(cache_key):
            return cached_signals

        history = conversation if turn_number > 1 else None
        signals = self._compute_signals(exchanges, history, is_new_turn=request_labels.new_turn)
        advisor_config = self._config.advisor
        if self._advisor and advisor_config and signals.confidence < advisor_config.below_confidence:
            if not ask_advisor:
                return signals
            signals = await self._advisor.advise(signals, request_labels, requested_model)
        # The count of corrections depends on the time, so it is cached only to avoid consulting the advisor again.
        if self.models and (self._advisor or not signals.misses):
            self._cache[cache_key] = signals
        return signals

    def _compute_signals(
        self, exchanges: list[Exchange], history: ConversationRecord | None, *, is_new_turn: bool
    ) -> Signals:
        current = exchanges[0]
        intents, keywords = self._intent_matcher.match(current.user_text)
        is_fresh = not (current.request or current.reply or history)
        signals = Signals(length=len(current.user_text), fresh=is_fresh, intents=intents, keywords=keywords)
        if self.models is None:
            return signals
        try:
            return self._add_classification(signals, exchanges, history, is_new_turn=is_new_turn)
        except Exception as error:  # An unscored turn is answered locally.
            log.warning("The classifier failed: %s", type(error).__name__)
            return signals

    def _add_classification(
        self, signals: Signals, exchanges: list[Exchange], history: ConversationRecord | None, *, is_new_turn: bool
    ) -> Signals:
        current = exchanges[0]
        classification = self._classify_request(current.user_text)
        follow_up = FollowUp() if signals.fresh else self._classify_follow_up(current)
        signals = replace(
            signals,
            category=classification.category,
            confidence=classification.confidence,
            difficulty=classification.difficulty,
            leans_on_reply=follow_up.depends_on_reply or follow_up.approval,
        )
        if self._config.mode != "context_aware" or not (follow_up.approval or follow_up.miss):
            return signals

        if subject := self._classify_subject(exchanges):
            signals = replace(
                signals, category=subject.category, difficulty=max(signals.difficulty, subject.difficulty)
            )
        elif history:
            signals = replace(signals, difficulty=max(signals.difficulty, history.difficulty))
        if follow_up.miss:
            signals = replace(signals, misses=self._count_corrections(exchanges, history, is_new_turn=is_new_turn))
        return signals

    def _classify_request(self, user_text: str) -> Classification:
        assert self.models
        request_classifier, _ = self.models
        return request_classifier.classify(user_text)

    def _classify_follow_up(self, exchange: Exchange) -> FollowUp:
        assert self.models
        _, follow_up_classifier = self.models
        follow_up = follow_up_classifier.classify(exchange.request, exchange.reply, exchange.user_text)
        # Repeating a request that no model answered is not a correction.
        was_unanswered = is_router_message(exchange.reply) or (exchange.request and not exchange.reply)
        return replace(follow_up, miss=False) if was_unanswered else follow_up

    def _classify_subject(self, exchanges: list[Exchange]) -> Classification | None:
        """Classify the request to which the latest run of approvals and corrections refers."""
        for exchange in exchanges[1:]:
            follow_up = self._classify_follow_up(exchange) if exchange.request else FollowUp()
            if not (follow_up.approval or follow_up.miss):
                return self._classify_request(exchange.user_text)
        return None

    def _count_corrections(
        self, exchanges: list[Exchange], history: ConversationRecord | None, *, is_new_turn: bool
    ) -> int:
        """Return the number of corrections within the escalation window, including the current one."""
        if history is None:  # A request has no timestamps, so its last few exchanges serve as the window.
            return 1 + sum(self._classify_follow_up(exchange).miss for exchange in exchanges[1:] if exchange.request)
        if not is_new_turn:
            return max(history.misses, 1)
        is_within_window = time.time() - history.missed_at <= self._config.escalation.window_s
        return history.misses + 1 if is_within_window else 1
