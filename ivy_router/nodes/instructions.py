"""Annotates a transcript with the owner's instructions: the requested model, and "stay local"."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from ivy_router.config.models import MODEL_ALIASES
from ivy_router.config.schema import Config
from ivy_router.privacy.fingerprints import compute_digest, split_words
from ivy_router.privacy.summaries import is_summary
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.state.transcript import RequestedLocation, Transcript, TranscriptPart
from ivy_router.workspace.keywords import STOP_WORDS, extract_keywords

_Scope = Literal["none", "this_turn", "previous_turn_too"]

_MAX_ANALYZED_CHARACTERS = 2000
_SCOPE_CACHE_SIZE = 8192
_SENTENCE_END = re.compile(r"[.!?;\n]+")
_INSTRUCTION_WORDS = STOP_WORDS | frozenset(
    """
    stay stays staying keep keeps kept remain remains leave leaves send sent share upload forward repeat ask mention
    local locally cloud online offline internet remote external outside private privately privacy confidential secret
    sensitive between ourselves yourself record machine computer laptop device model models server servers home
    claude chatgpt gpt openai anthropic gemini deepseek anyone anybody anywhere nobody nothing everything else never
    ever without actually oh oops wait sorry btw forgot though strictly course last previous message bit part info
    reste restez rester garde gardez garder envoie envoyez envoyer partage demande utilise entre prive privee
    confidentiel confidentielle localement uniquement seulement jamais rien personne modele ordinateur ligne hors
    cela ceci doit surtout pardon attends ah stp svp
    """.split()
)
_DEMONSTRATIVES = frozenset({"that", "ca", "cela"})
_BACK_REFERENCE = re.compile(
    r"\b(?:(?:what|everything|all) (?:that )?i(?: have| ve)? (?:just )?(?:said|told|wrote|written|sent|shared|pasted)"
    r"|(?:my|the|that) (?:last|previous|earlier) (?:message|question|bit|part)|the above"
    r"|ce que je (?:viens de|t ai|vous ai)|(?:mon|le) (?:dernier message|message precedent)|ce qui precede)\b"
)
_scope_caches: WeakKeyDictionary[IntentMatcher, LRUCache[bytes, _Scope]] = WeakKeyDictionary()


def get_requested_location(model: str, config: Config) -> RequestedLocation:
    """Return where a request's `model`, an alias or a configured name, asks for the turn to run."""
    if model not in MODEL_ALIASES:
        return config.models_by_name[model].location
    if model == "auto":
        return "auto"
    return "local" if model == "local" else "cloud"


def annotate_instructions(
    transcript: Transcript, requested: RequestedLocation, intent_matcher: IntentMatcher
) -> Transcript:
    """Return `transcript` with `requested` on the parts of its turn, and `stays_local` on each turn that asks so.

    A host's background request carries no instruction of its own, whatever model it names.
    """
    parts = list(transcript.parts)
    turns = list(_split_turns(parts))
    for turn_index, turn in enumerate(turns):
        scopes = {
            _get_scope(parts[index].user_text, intent_matcher) for index in turn if parts[index].origin == "owner"
        }
        if scopes <= {"none"}:
            continue
        previous_turn = turns[turn_index - 1] if turn_index and "previous_turn_too" in scopes else []
        for index in (*previous_turn, *turn):
            parts[index] = replace(parts[index], stays_local=True)
    if turns and not transcript.background_task:
        for index in turns[-1]:
            part = parts[index]
            parts[index] = replace(part, requested=requested, keywords=_extract_keywords(part))
    return replace(transcript, parts=tuple(parts))


def _split_turns(parts: list[TranscriptPart]) -> Iterator[list[int]]:
    """Yield the indexes of the messages, replies and tool results of each of the owner's turns."""
    turn: list[int] = []
    is_answered = False
    in_background_request = False
    for index, part in enumerate(parts):
        if part.origin == "owner":
            if (
                not turn
                and index + 1 < len(parts)
                and parts[index + 1].origin == "owner"
                and is_summary(part.user_text)
            ):
                continue
            if is_answered:
                yield turn
                turn = []
            is_answered = False
            in_background_request = False
            turn.append(index)
        elif part.origin == "background_task":
            in_background_request = True
        elif part.origin in ("model", "tool") and not in_background_request:
            is_answered = True
            turn.append(index)
    if turn:
        yield turn


def _get_scope(user_text: str, intent_matcher: IntentMatcher) -> _Scope:
    cache = _scope_caches.get(intent_matcher)
    if cache is None:
        cache = _scope_caches[intent_matcher] = LRUCache(_SCOPE_CACHE_SIZE)
    cache_key = compute_digest(user_text.encode())
    scope = cache.get(cache_key)
    if scope is None:
        scope = cache[cache_key] = _detect_scope(user_text, intent_matcher)
    return scope


def _detect_scope(user_text: str, intent_matcher: IntentMatcher) -> _Scope:
    """An instruction with no subject of its own, or one that refers back, also covers the turn before it."""
    if "local" not in intent_matcher.match(user_text)[0]:
        return "none"
    if _INSTRUCTION_WORDS.issuperset(split_words(user_text)):
        return "previous_turn_too"
    for index, sentence in enumerate(_SENTENCE_END.split(user_text[:_MAX_ANALYZED_CHARACTERS])):
        sentence_words = split_words(sentence)
        opens_with_demonstrative = (
            index == 0
            and _INSTRUCTION_WORDS.issuperset(sentence_words)
            and not _DEMONSTRATIVES.isdisjoint(sentence_words)
        )
        refers_back = opens_with_demonstrative or _BACK_REFERENCE.search(" ".join(sentence_words))
        if refers_back and "local" in intent_matcher.match(sentence)[0]:
            return "previous_turn_too"
    return "this_turn"


def _extract_keywords(part: TranscriptPart) -> frozenset[str]:
    text = part.user_text[:_MAX_ANALYZED_CHARACTERS]
    if part.stays_local:  # the wording of the instruction does not identify the message
        text = " ".join(word for word in split_words(text) if word not in _INSTRUCTION_WORDS)
    return extract_keywords(text)
