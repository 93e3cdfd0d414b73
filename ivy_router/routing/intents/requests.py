"""Decides whether a phrase such as "ask the cloud" is a request to the agent, a refusal, or only a mention."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Literal

from ivy_router.privacy.detectors.phrases import PhraseMatcher, normalize_phrase
from ivy_router.routing.intents.prose import remove_code, remove_quotations
from ivy_router.routing.intents.tagger import TAGS, RuleSet, normalize_layout, tag_text

Mood = Literal["request", "refusal", "mention"]

_CONTEXT_CHARACTERS = 400  # on each side of a phrase
_MAX_OCCURRENCES = 64  # a message with more is pasted text, and holds no request
_PARAGRAPH_BREAK = " ; "
_LINE_WRAP = " ¶ "

# These rules match the tags before the phrase.
_IMPERATIVE_PREFIXES = RuleSet(
    [
        "(^ | BREAK | WRAP) (YOU [CAN MUST]? | CAN YOU | MUST | GO | TO CAN | TO THIS CONTENT?)? (WANT TO?)? $",
        "(^ | BREAK | WRAP) I CAN? WANT+ YOU TO? $",  # I'd like you to
        "(^ | BREAK) WHAT BE _* OTHER $",  # a run-on sentence: what is a quasar ask the cloud
    ]
)
_DOUBTFUL_PREFIXES = RuleSet(
    [
        "NEGATOR _* AND? $",
        "(AVOID | (^ | BREAK) DO? NOT) _* COLON [^STOP]* $",  # things to avoid: ...
        "(^ | BREAK) [I THEY] [^BREAK BE YOU] _* AND $",  # we write code and use Claude
        "[IF REPORT] [^STOP]* $",  # if it fails, ...; my colleague said: ...
        "[DO MUST] NOT [COMMA COLON BRACKET] [^STOP]* $",
        "(HOW | [MUST DO DOES] [I THEY] | MUST YOU | DOES) _* $",  # should I
        "[I THEY SOFTWARE] AUXILIARY* $",  # I search the web every day
    ]
)
_REFUSING_PREFIXES = RuleSet(
    [
        "(^ | BREAK) YOU? [DO MUST CAN]* NEGATOR+ [TO YOU WANT USE]* $",
        "I [AUXILIARY WANT NE]* (NOT WANT | WANT YOU? DOES? NOT) [TO YOU USE]* $",
        "WITHOUT USE? $",
    ]
)
# These rules match the tags after the phrase.
_REFUSING_SUFFIXES = RuleSet(
    [
        "^ REFERENT? NOT ([^OTHER ON_DEVICE TO] | TO [THIS REMOTE] | $)",  # délègue pas ça
        "^ _{0,3} BREAK+ [I WANT DO]* [NOT NO AVOID] [NOT NO TO THIS]* ([PERIOD COMMA] | $)",  # ...? No way.
    ]
)
_DOUBTFUL_SUFFIXES = RuleSet(
    [
        "^ [^STOP COLON]* (ONLY IF | IF [YOU WANT MUST])",  # ... if you need to
        "^ [REFERENT TO]* ([COMMA BRACKET AND CONJUNCTION]+ IF | IF ([REFERENT I NEGATOR] | STOP | $))",
        "^ (BE | OR NOT | [COMMA BRACKET] _{1,3} REPORT)",  # ..., she said
    ]
)
_QUESTION_SUFFIXES = RuleSet(["^ [^BREAK WHAT HOW IF]{0,4} QUESTION"])
_POLITE_PREFIXES = RuleSet(["(CAN YOU | YOU CAN) _* $"])


class RequestMatcher:
    """Finds the mood of each occurrence of a set of phrases.

    One of `commands` is a request only in the imperative, or after a lead such as "can you". One of `keywords` may be
    any part of speech, so it is a request unless it is negated, conditional, questioned, quoted or reported.
    """

    def __init__(self, commands: Iterable[str] = (), keywords: Iterable[str] = ()) -> None:
        self._phrases = PhraseMatcher(dict.fromkeys(commands, True) | dict.fromkeys(keywords, False))

    def find_moods(self, text: str) -> set[Mood]:
        """Return the moods of the phrases in the prose of `text`, outside code and quotations."""
        prose = normalize_layout(remove_quotations(remove_code(text)))
        moods = list(itertools.islice(self._iterate_moods(prose), _MAX_OCCURRENCES + 1))
        return set(moods) - {"request"} if len(moods) > _MAX_OCCURRENCES else set(moods)

    def has_request(self, text: str) -> bool:
        """Return whether `text` requests one of the phrases and refuses none."""
        return bool(self._phrases.find_tags(text)) and self.find_moods(text) - {"mention"} == {"request"}

    def has_refusal(self, text: str) -> bool:
        """Return whether `text` refuses one of the phrases."""
        return bool(self._phrases.find_tags(text)) and "refusal" in self.find_moods(text)

    def _iterate_moods(self, prose: str) -> Iterator[Mood]:
        normalized_text = normalize_phrase(prose.replace("\n", _PARAGRAPH_BREAK).replace("\v", _LINE_WRAP))
        for is_command, start, end in self._phrases.find_spans(normalized_text):
            prefix = tag_text(normalized_text[max(0, start - _CONTEXT_CHARACTERS) : start].replace(_LINE_WRAP, " \v "))
            suffix = tag_text(normalized_text[end : end + _CONTEXT_CHARACTERS])
            yield _classify_mood(prefix, suffix, is_command=is_command)


def _classify_mood(prefix: str, suffix: str, *, is_command: bool) -> Mood:
    unwrapped_prefix = prefix.replace(TAGS["WRAP"], "")
    if _REFUSING_PREFIXES.has_match(unwrapped_prefix) or _REFUSING_SUFFIXES.has_match(suffix):
        return "refusal"
    if _DOUBTFUL_PREFIXES.has_match(unwrapped_prefix) or _DOUBTFUL_SUFFIXES.has_match(suffix):
        return "mention"
    if not is_command:
        return "request"
    if _QUESTION_SUFFIXES.has_match(suffix) and not _POLITE_PREFIXES.has_match(unwrapped_prefix):
        return "mention"
    return "request" if _IMPERATIVE_PREFIXES.has_match(prefix) else "mention"
