"""The keyed hashes by which a text is recognised in a later request: as a whole, and line by line.

The hash domains ("whole", "line") and the normalization are part of the store format.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress

import orjson

from ivy_router.ml.normalization import fold_text
from ivy_router.state.messages import iter_strings, parse_nested_json
from ivy_router.state.scans import Fingerprints

MIN_LINE_LENGTH = 40  # A shorter text is labelled only within its conversation.

_SUFFIX_LENGTH = 64  # A long line is identified by its end, so that no prefix can hide it.
_MIN_NORMALIZED_LENGTH = 16  # Below this, horizontal rules and table borders would all match each other.
_MIN_ENDING_LENGTH = 30  # The length of a line of `MIN_LINE_LENGTH` without its punctuation.
_QUOTE_SEARCH_LENGTH = 1000  # From each end of a message.

_WORD = re.compile(r"[^\W_]+")
_LIST_NUMBER = re.compile(r"^\W*\d+\W+")
_QUOTE_DELIMITER = re.compile(r"[\"“”«»]|</?\w+>")
_SENTENCE_END = re.compile(r"(?<=[.!?…])['’)*]*\s+|:\s")
_CLAUSE_END = re.compile(r"""[.,;:!?…"”»)\]`*—]|['’](?!\w)|\s(?=[A-Z-])""")
_STOP_WORDS = frozenset(
    "ok okay yes yeah yep sure no nope not thanks thank you please go ahead on do it continue proceed next again try "
    "retry still wrong that s what i meant did didn t work understand good great fine sounds hi hello done saved "
    "success successfully true false null none found results result output status error "
    "command exit exited with code 0 1 "
    "oui non merci vas y d accord encore faux toujours ce c n est pas ca bonjour salut evet hayir tamam devam".split()
)


class Hasher:
    """Computes the keyed hashes that the store holds in place of text."""

    def __init__(self, secret: str) -> None:
        self._initial_state = hashlib.blake2b(key=hashlib.sha256(secret.encode()).digest(), digest_size=8)

    def compute_key(self, *components: str | int) -> int:
        """Hash `components` to a positive 63-bit integer, which every database can index cheaply."""
        state = self._initial_state.copy()
        state.update("\x1f".join(map(str, components)).encode())
        return int.from_bytes(state.digest()) >> 1


def compute_digest(data: bytes) -> bytes:
    """Return a key for `data` in an in-memory cache, so that the cache need not hold `data` itself."""
    return hashlib.sha256(data).digest()


def decode_json_text(text: str) -> str:
    """Return the unescaped strings of `text` if it is JSON, or else `text` itself."""
    parsed = parse_nested_json(text)
    if parsed is None:
        return text
    return "\n\n".join(map(decode_json_text, iter_strings(parsed)))


def split_words(text: str) -> list[str]:
    """Return the words of `text`, without case, accents or punctuation."""
    return _WORD.findall(fold_text(text))


def is_long_text(text: str) -> bool:
    """Return whether `text` is long enough for its label to apply in every conversation."""
    return len(text.strip()) >= MIN_LINE_LENGTH


def is_stop_phrase(text: str) -> bool:
    """Return whether `text` is short and has only stop words, such as "ok" or "go ahead"."""
    return not is_long_text(text) and _STOP_WORDS.issuperset(split_words(text))


def hash_full_text(text: str, hasher: Hasher) -> int:
    """Hash `text`, ignoring surrounding white space and, for JSON, layout and key order."""
    canonical_text = text.strip()
    if (parsed := parse_nested_json(text)) is not None:
        with suppress(orjson.JSONEncodeError):  # orjson parses deeper nesting than it serializes.
            canonical_text = orjson.dumps(parsed, option=orjson.OPT_SORT_KEYS).decode()
    return hasher.compute_key("whole", canonical_text)


def compute_fingerprints(text: str, hasher: Hasher) -> Fingerprints:
    """Hash `text`, and each of its long lines, sentences and quotations."""
    suffixes = {
        " ".join(split_words(_LIST_NUMBER.sub("", segment)))[-_SUFFIX_LENGTH:]
        for segment in _iter_quotable_segments(decode_json_text(text))
    }
    return Fingerprints(
        text_hash=hash_full_text(text, hasher),
        is_long=is_long_text(text),
        line_hashes=frozenset(
            hasher.compute_key("line", suffix) for suffix in suffixes if len(suffix) >= _MIN_NORMALIZED_LENGTH
        ),
        is_stop_phrase=is_stop_phrase(text),
    )


def hash_clause_endings(text: str, hasher: Hasher) -> frozenset[int]:
    """Hash each run of words that ends a clause as if it were a line, since people quote without quotation marks."""
    if len(text) > 2 * _QUOTE_SEARCH_LENGTH:
        text = f"{text[:_QUOTE_SEARCH_LENGTH]}.{text[-_QUOTE_SEARCH_LENGTH:]}"
    endings: set[str] = set()
    suffix = ""
    for clause in _CLAUSE_END.split(text):
        suffix = " ".join([suffix, *split_words(clause)])[-_SUFFIX_LENGTH:]
        endings.update(
            suffix[index + 1 :] for index, character in enumerate(suffix[:-_MIN_ENDING_LENGTH]) if character == " "
        )
        if len(suffix) == _SUFFIX_LENGTH:
            endings.add(suffix)
    return frozenset(hasher.compute_key("line", ending) for ending in endings)


def _iter_quotable_segments(text: str) -> Iterator[str]:
    """Yield each long line of `text`, and each long segment of it that could be a quotation or be quoted."""
    for line in set(text.splitlines()):
        if len(line) < MIN_LINE_LENGTH:
            continue
        quotations = _QUOTE_DELIMITER.split(line)
        sentences = [sentence for quotation in quotations for sentence in _SENTENCE_END.split(quotation)]
        segments = {line, line.partition(":")[2], *quotations, *sentences}
        yield from (segment for segment in segments if len(segment) >= MIN_LINE_LENGTH)
