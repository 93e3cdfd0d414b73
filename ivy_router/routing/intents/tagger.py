"""Converts text to a tag string, with one character for each word class, and compiles rules over tag strings."""

import itertools
import re
import string
from collections.abc import Iterable, Iterator

import re2

from ivy_router.ml.normalization import fold_text
from ivy_router.routing.intents.lexicon import TYPO_TOLERANT_WORDS, WORD_CLASSES

_PUNCTUATION_CLASSES = {
    "PERIOD": [".", "!", ";", "\n"],
    "QUESTION": ["?"],
    "COMMA": [","],
    "COLON": [":"],
    "BRACKET": [*"()[]{}<>|—", "--", " - ", "//"],
    "SIGIL": [*"#@", "/"],  # only at the start of a word: #private, /local
    "WRAP": ["\v"],  # a line break that may be inside a sentence
}
_CLASS_NAMES = sorted({name for key in (*WORD_CLASSES, *_PUNCTUATION_CLASSES) for name in key.split()} - {"FILLER"})
TAGS = dict(zip(_CLASS_NAMES, string.ascii_letters + string.digits, strict=False)) | {"FILLER": ""}

CLASS_GROUPS = {
    "STOP": "PERIOD QUESTION",
    "BREAK": "PERIOD QUESTION COMMA COLON BRACKET AND CONJUNCTION",
    "NEGATOR": "NOT NO NOTHING NE WITHOUT AVOID",
    "AUXILIARY": "DO DOES BE CAN MUST HAVE",
    "REFERENT": "THIS IT CONTENT",
    "TRANSFER": "SEND USE GO SEE LEAVE",
    "REMOTE": "CLOUD NETWORK",
    "ON_DEVICE": "LOCAL LOCALLY",
    "SECRET": "CONFIDENTIAL PRIVATE SENSITIVE",
    "NOUN": "OTHER TERM SOFTWARE",
}

_SEPARATORS_TO_SPACES = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
_TOKEN = re.compile(r"[a-z0-9]++(?:_[a-z0-9]++)*+|--| - |//|(?<!\S)[#@/](?=[a-z])|[.!;\n?,:()\[\]{}<>|—\v]")
_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
# Applied in order, before case folding.
_LAYOUT_SUBSTITUTIONS = [
    (re.compile(r"[\r\v\f\u2028\u2029]\n?"), "\n"),
    (re.compile(r"\n\n\n+"), "\n\n"),
    (re.compile(r"\n[ \t]{0,8}(?:[-*•]|\d{1,2}[.)]) "), " | "),  # a list item continues its introduction
    (re.compile(r"!(?<!\S!)(?=\w)"), "#"),  # a command prefix
    (re.compile(r":[ \t\n]+"), ": "),
    (re.compile(r"\n(?<=[^\n.?!]\n)(?=[ \t]{0,8}(?:[a-zà-ÿ]|Claude|Open|Chat|Gemini|Google))"), "\v"),
    (re.compile(r"\.(?<=\w\.)(?=\w)"), ","),  # part of a name, or a sentence boundary with no space
]


def _expand_alternatives(template: str) -> Iterator[str]:
    segments = _ALTERNATIVES.split(template)
    choices = [segment.split("|") if index % 2 else [segment] for index, segment in enumerate(segments)]
    return map("".join, itertools.product(*choices))


def _generate_typos(word: str) -> Iterator[str]:
    for index in range(1, len(word) - 1):
        yield word[:index] + word[index + 1] + word[index] + word[index + 2 :]
        if len(word) > 4:
            yield word[:index] + word[index + 1 :]


def _build_lexicon() -> dict[tuple[str, ...], str]:
    lexicon: dict[tuple[str, ...], str] = {}
    for key, templates in WORD_CLASSES.items():
        tags = "".join(TAGS[name] for name in key.split())
        for template in templates.split(","):
            for phrase in _expand_alternatives(template):
                lexicon[tuple(phrase.split())] = tags
    for (word, *rest), tags in list(lexicon.items()):
        if not rest and len(word) > 5 and word[0] in "aeiu" and tags in (TAGS["SEND"], TAGS["USE"]):
            # A French elision typed without its apostrophe: "nenvoie", "lenvoie", "denvoyer".
            lexicon.setdefault((f"n{word}",), TAGS["NE"] + tags)
            lexicon.setdefault((f"l{word}",), tags)
            lexicon.setdefault((f"d{word}",), tags)
    for word in TYPO_TOLERANT_WORDS:
        for typo in _generate_typos(word):
            lexicon.setdefault((typo,), lexicon[word,])
    for name, tokens in _PUNCTUATION_CLASSES.items():
        lexicon.update({(token,): TAGS[name] for token in tokens})
    return lexicon


_LEXICON = _build_lexicon()
_WORD_TAGS = {phrase[0]: tags for phrase, tags in _LEXICON.items() if len(phrase) == 1}
# The length of the longest phrase that starts with each pair of words.
_MAX_LENGTHS = {phrase[:2]: len(phrase) for phrase in sorted(_LEXICON, key=len) if len(phrase) > 1}


class Prefilter:
    """A quick test for whether a text can contain a phrase of the classes `class_names`."""

    def __init__(self, class_names: str) -> None:
        tags = set(_resolve_names(class_names))
        phrases = [_split_words(" ".join(phrase)) for phrase, value in _LEXICON.items() if not tags.isdisjoint(value)]
        self._words = {words[0] for words in phrases if len(words) == 1}
        self._final_pairs = {tuple(words[-2:]) for words in phrases if len(words) > 1}

    def has_match(self, text: str) -> bool:
        """Return False only if `text` contains no such phrase."""
        words = _split_words(fold_text(text))
        return not (self._words.isdisjoint(words) and self._final_pairs.isdisjoint(itertools.pairwise(words)))


def _split_words(folded_text: str) -> list[bytes]:
    return folded_text.encode("ascii", "replace").translate(_SEPARATORS_TO_SPACES).split()


def normalize_layout(text: str) -> str:
    """Return `text` with a newline only where a line break ends a sentence, and a vertical tab where it may not."""
    for pattern, replacement in _LAYOUT_SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return text


def tag_text(text: str) -> str:
    """Return the tag string of `text`, by longest match in the lexicon. An unknown word has the class OTHER."""
    tokens = _TOKEN.findall(fold_text(text))
    tags = list(map(_WORD_TAGS.get, tokens, itertools.repeat(TAGS["OTHER"])))
    phrase_end = 0
    for start in itertools.compress(itertools.count(), map(_MAX_LENGTHS.get, itertools.pairwise(tokens))):
        if start < phrase_end:
            continue
        for length in range(_MAX_LENGTHS[tokens[start], tokens[start + 1]], 1, -1):
            phrase = tuple(tokens[start : start + length])
            if phrase in _LEXICON:
                phrase_end = start + len(phrase)
                tags[start:phrase_end] = [_LEXICON[phrase]] + [""] * (len(phrase) - 1)
                break
    return "".join(tags)


def _resolve_names(names: str) -> str:
    return "".join(TAGS[member] for name in names.split() for member in CLASS_GROUPS.get(name, name).split())


def translate_rule(rule: str) -> str:
    """Return the regular expression for `rule`, in which a class or group name stands for one tag.

    `[A B]` and `[^A B]` are sets of classes, `_` is any tag inside a clause, and white space is ignored.
    """

    def translate_element(match: re.Match[str]) -> str:
        return f"[{match['complement'] or ''}{_resolve_names(match['names'] or match[0])}]"

    rule = re.sub(r"\b_\b", "[^BREAK]", rule)
    rule = re.sub(r"\[(?P<complement>\^)?(?P<names>[^\]]+)\]|[A-Z][A-Z_]*", translate_element, rule)
    return "".join(rule.replace("(", "(?:").split())


class RuleSet:
    """Rules over tag strings, compiled to one RE2 automaton, so a search is linear in the input."""

    def __init__(self, rules: Iterable[str]) -> None:
        self._pattern = re2.compile("|".join(f"(?:{translate_rule(rule)})" for rule in rules).encode())

    def has_match(self, tags: str) -> bool:
        """Return whether any rule matches anywhere in `tags`."""
        return self._pattern.search(tags.encode()) is not None
