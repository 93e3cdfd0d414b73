"""Deterministic rules that propose one of the router's tools to a model. A proposal grants no permission."""

import re
from dataclasses import dataclass

from ivy_router.config.intents import BUILTIN_INTENTS
from ivy_router.config.schema import Config
from ivy_router.config.tools import SearchConfig, TriggerConfig
from ivy_router.privacy.detectors.phrases import PhraseMatcher
from ivy_router.routing.intents.requests import RequestMatcher
from ivy_router.state.signals import Signals
from ivy_router.tools.channels import get_worker_models

IMAGE_SUFFIX_PATTERN = re.compile(r"(?<=\S)\.(?:jpe?g|png|gif|webp|avif|bmp|tiff?)\b", re.IGNORECASE)

_INABILITY_PHRASES = """i can't do this, i cannot do this, i can't solve, i cannot solve, i can't complete,
    i cannot complete, i am unable to, i'm unable to, i'm not able to, i am not able to, beyond my abilities,
    beyond my capabilities, too complex for me, too hard for me, i don't know how to, i do not know how to,
    je n'y arrive pas, je ne sais pas faire, je ne sais pas comment, je ne suis pas capable, je suis incapable,
    dépasse mes capacités, trop complexe pour moi, trop difficile pour moi""".split(",")
_UNCERTAINTY_PHRASES = """i'm not sure, i am not sure, i'm not certain, i am not certain, knowledge cutoff,
    knowledge cut-off, may be out of date, may be outdated, i don't have up-to-date, i don't have real-time,
    i don't have current, i can't verify, i cannot verify, je ne suis pas sûr, je ne suis pas sûre,
    je ne suis pas certain, je ne suis pas certaine, je ne peux pas vérifier, je n'ai pas d'information""".split(",")


@dataclass(frozen=True, slots=True)
class Proposal:
    """A suggestion to call `tool`, optionally with the worker `target`."""

    tool: str
    target: str | None = None

    @property
    def hint(self) -> str:
        """The sentence to append to the prompt."""
        target_clause = f" with target `{self.target}`" if self.target else ""
        return f"Consider calling `{self.tool}`{target_clause} for this."


class TriggerMatcher:
    """Evaluates the triggers of the tools that `config` enables."""

    def __init__(self, config: Config) -> None:
        tools = config.tools
        self._delegation = _DelegationTrigger(tools.delegate_work.triggers, config) if tools.delegate_work else None
        self._search = _SearchTrigger(tools.ivy_web_search, config) if tools.ivy_web_search else None
        self._is_image_tool_enabled = tools.analyze_image is not None

    def propose_tools(
        self, signals: Signals, user_text: str, last_reply: str = "", *, is_local_reply: bool = True
    ) -> list[Proposal]:
        """Return the proposals for `user_text`. `is_local_reply` is whether a local model generated `last_reply`."""
        proposals = []
        if self._delegation:
            proposal = self._delegation.find_proposal(signals, user_text, last_reply if is_local_reply else "")
            if proposal:
                proposals.append(proposal)
        if self._is_image_tool_enabled and IMAGE_SUFFIX_PATTERN.search(user_text):
            proposals.append(Proposal("analyze_image"))
        if self._search and self._search.should_propose(signals, user_text, last_reply):
            proposals.append(Proposal("ivy_web_search"))
        return proposals


class _DelegationTrigger:
    def __init__(self, settings: TriggerConfig, config: Config) -> None:
        self._settings = settings
        self._cli_worker_name = next(
            (worker.name for worker in get_worker_models(config) if not worker.is_chat_model), None
        )
        self._keyword_matcher = RequestMatcher(keywords=settings.keywords)
        inability_phrases = [*_INABILITY_PHRASES, *settings.inability_phrases] if settings.inability else []
        self._inability_matcher = PhraseMatcher(dict.fromkeys(inability_phrases, True))

    def find_proposal(self, signals: Signals, user_text: str, last_local_reply: str) -> Proposal | None:
        settings = self._settings
        if settings.explicit and "claude" in signals.intents and self._cli_worker_name:
            return Proposal("delegate_work", self._cli_worker_name)
        if settings.explicit and "delegate" in signals.intents:
            return Proposal("delegate_work")
        is_heavy_code = (
            signals.category == "code" and settings.heavy_code is not None and signals.difficulty >= settings.heavy_code
        )
        if is_heavy_code or self._inability_matcher.find_tags(last_local_reply):
            return Proposal("delegate_work", self._cli_worker_name)
        if self._keyword_matcher.has_request(user_text):
            return Proposal("delegate_work")
        return None


class _SearchTrigger:
    def __init__(self, settings: SearchConfig, config: Config) -> None:
        intent_phrases = [*BUILTIN_INTENTS["search"], *config.routing.intents.get("search", ())]
        self._intent_phrase_matcher = RequestMatcher(keywords=intent_phrases)
        self._keyword_matcher = RequestMatcher(keywords=settings.keywords)
        self._uncertainty_matcher = PhraseMatcher(dict.fromkeys([*_UNCERTAINTY_PHRASES, *settings.unsure], True))

    def should_propose(self, signals: Signals, user_text: str, last_reply: str) -> bool:
        if self._intent_phrase_matcher.has_refusal(user_text):
            return False
        return (
            "search" in signals.intents
            or signals.category == "web_lookup"
            or self._keyword_matcher.has_request(user_text)
            or bool(self._uncertainty_matcher.find_tags(last_reply))
        )
