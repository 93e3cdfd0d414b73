"""Finds intents and keyword signals in the owner's message."""

from ivy_router.config.intents import BUILTIN_INTENTS
from ivy_router.config.routing import KeywordSignal, RoutingConfig
from ivy_router.privacy.detectors.phrases import PhraseMatcher
from ivy_router.routing.intents.requests import RequestMatcher
from ivy_router.routing.intents.stay_local import has_stay_local_instruction
from ivy_router.state.signals import Intent

_MODEL_INTENTS: tuple[Intent, ...] = ("cloud", "claude", "delegate")


class IntentMatcher:
    """Matches the shipped phrases, `routing.intents`, the keyword signals and the stay-local grammar."""

    def __init__(self, config: RoutingConfig) -> None:
        self._intents = {
            intent: {*phrases, *config.intents.get(intent, ())} for intent, phrases in BUILTIN_INTENTS.items()
        }
        self._matchers = {
            intent: RequestMatcher(commands=BUILTIN_INTENTS[intent], keywords=config.intents.get(intent, ()))
            for intent in _MODEL_INTENTS
        }
        self._matchers["search"] = RequestMatcher(keywords=self._intents["search"])
        self._signals = config.signals.keywords
        phrase_lists = [*self._intents.values(), *(signal.keywords for signal in self._signals)]
        self._phrases = PhraseMatcher({phrase: phrase for phrases in phrase_lists for phrase in phrases})

    def match(self, text: str) -> tuple[frozenset[Intent], frozenset[str]]:
        """Return the intents of `text`, and the names of the keyword signals that it matches."""
        matched_phrases = self._phrases.find_tags(text)
        mentioned = {intent for intent, phrases in self._intents.items() if not matched_phrases.isdisjoint(phrases)}
        signal_names = frozenset(signal.name for signal in self._signals if _is_signal_matched(signal, matched_phrases))
        return self._resolve_intents(text, mentioned), signal_names

    def _resolve_intents(self, text: str, mentioned: set[Intent]) -> frozenset[Intent]:
        """Keep the `mentioned` intents that `text` requests. `local` cancels every request for an outside service."""
        intents = mentioned - self._matchers.keys()
        if "local" in intents or has_stay_local_instruction(text):
            return frozenset({*intents, "local"})
        requested: set[Intent] = set()
        for intent in mentioned & self._matchers.keys():
            moods = self._matchers[intent].find_moods(text)
            if "refusal" in moods and intent in _MODEL_INTENTS:
                return frozenset({*intents, "local"})
            if "request" in moods and "refusal" not in moods:
                requested.add(intent)
        return frozenset(intents | requested)


def _is_signal_matched(signal: KeywordSignal, matched_phrases: set[str]) -> bool:
    if signal.operator == "AND":
        return matched_phrases.issuperset(signal.keywords)
    return not matched_phrases.isdisjoint(signal.keywords)
