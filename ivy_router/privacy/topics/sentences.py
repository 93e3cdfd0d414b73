"""Extracts sentences from any text: messages, e-mails, tables, JSON, and the comments and strings of code."""

import re
import unicodedata
from collections.abc import Iterator

_MAX_SENTENCE_CHARS = 200  # A longer sentence is split into overlapping windows.
_WINDOW_CHARS = 120
_WINDOW_STRIDE_CHARS = _WINDOW_CHARS // 2
_MAX_WINDOW_EXTENSION_CHARS = 30
_MAX_SHORT_TEXT_CHARS = 200
_MIN_PHRASE_WORDS = 2

_MIN_WRAPPED_LINE_CHARS = 30  # A shorter line ends with a deliberate line break.
_FULL_LINE_CHARS = 60  # A line of this length may be wrapped even before a capital letter.
# How much text on each side of a line break is checked for code syntax.
_LINE_TAIL_CHARS = 40
_LINE_HEAD_CHARS = 20

_INVISIBLE_CHARACTER = re.compile(
    "[\0-\x08\x0e-\x1b\x7f\xad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|([nrt\"']))|\\+")
_UNESCAPED_CHARACTERS = {"n": "\n", "r": "", "t": " ", '"': '"', "'": "'", None: "\\"}
_INLINE_MARKUP = re.compile(r"</?(?:b|i|u|em|strong|span|mark)>|\*\*|_(?<!\w_)_?|__?(?!\w)")
_UNSPACED_SEPARATOR = re.compile(r"[,;](?:(?=[^\W\d])|(?<=[^\W\d][,;])(?=\d))")  # As in a CSV row.
_APOSTROPHE = re.compile("[’‘]|&(?:#39|#x27|apos|rsquo);")
_LINE_PREFIX = re.compile(r"(?:[\s>#*/+•|-]|\d+[:\t|→])*+")
_BULLET = re.compile(r"[\s>#/]*+[-•|]")
_CODE_SYNTAX = re.compile(r"""[={}]|\w[(\[]|[\w"'/]>|</|["']:|[;(\[]$|^["'].*["'],$|\w_\w|\d:\d\d:\d""")
_CODE_DELIMITER = re.compile(r"""[={}<>\[\]#]|(?<=\w)\(|//|/\*|"{3}|["'], ?["']|, (?=["']\w+["']:)""")
_WORD = re.compile(r"(?<!\S)[^\w\s]{0,2}+((?:[^\W\d_]{1,30}+['-]?){1,4}+)[^\w\s]{0,6}+(?!\S)")
_NOISE_CANDIDATE = re.compile(r"(?<!\S)(?=\S{7})[^\s\d_/\\]*+\S++")  # Long, and not only letters.
_NOISE = re.compile(r"[_\\]|^\W*/|://|/\w+\.\w|\d(?:\D{0,3}+\d){3}|\d[a-z]+\d")
_AMOUNT = re.compile(r"\W{0,3}\d{1,3}(?:[,.]?\d{3}){1,2}(?:[.,]\d\d)?\D{0,9}")
_FIRST_PERSON_OPENING = re.compile(r"(?:my|i|i'm|mon|ma|mes|je|j'ai) [a-zé]", re.IGNORECASE)
_UNSPACED_SCRIPT = re.compile("[\u0900-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]{2}")
_SENTENCE_END = re.compile(r"""[.!?…](?<!\b[DdMm]r\.)(?<!\bMrs\.)(?<!\b[A-Za-z]\.)["')»]?\s+|[。！？]""")
_NOISE_CHARACTER = re.compile(r"[\d_/\\]")
_PROGRAMMING_KEYWORDS = frozenset(
    "and as assert async await bool break case catch class const continue def del elif else except export extends "
    "false final finally float fn for from func function if impl import in int is lambda let match mut new none not "
    "null or pass private pub public raise return self static str string struct throw true try type use var void "
    "while with yield".split(" ")
)


def split_sentences(text: str) -> list[str]:
    """Return the distinct sentences of `text`, in order. A very long one is split into windows, never truncated."""
    text = _normalize_text(text)
    # One word can be a complete message, but in a document it is a heading or a name.
    min_word_count = 1 if len(text) <= _MAX_SHORT_TEXT_CHARS else _MIN_PHRASE_WORDS
    sentences: dict[str, None] = {}
    for line in dict.fromkeys(_unwrap_lines(text)):
        for passage in _extract_passages(line):
            for sentence in _split_passage(passage):
                if _has_words(sentence, min_word_count):
                    sentences.update(dict.fromkeys(_split_into_windows(sentence)))
    return list(sentences)


def _normalize_text(text: str) -> str:
    """Decode escapes, apply NFKC, and remove invisible characters and inline markup."""
    if "\\" in text:
        text = _ESCAPE.sub(_decode_escape, text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _SURROGATE.sub(" ", text))
    text = _INVISIBLE_CHARACTER.sub("", _INLINE_MARKUP.sub("", text)).replace("&nbsp;", " ")
    return _UNSPACED_SEPARATOR.sub(", ", _APOSTROPHE.sub("'", text))


def _decode_escape(match: re.Match[str]) -> str:
    hex_digits, escaped_character = match.groups()
    return chr(int(hex_digits, 16)) if hex_digits else _UNESCAPED_CHARACTERS[escaped_character]


def _unwrap_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` without quote and comment prefixes, and with hard-wrapped lines joined."""
    fragments: list[str] = []
    for raw_line in text.splitlines():
        prefix = _LINE_PREFIX.match(raw_line)
        line = raw_line[prefix.end() if prefix else 0 :].rstrip()
        if fragments and not (line and _is_wrapped(fragments[-1], line) and not _BULLET.match(raw_line)):
            yield " ".join(fragments)
            fragments = []
        if line:
            fragments.append(line)
    if fragments:
        yield " ".join(fragments)


def _is_wrapped(line: str, next_line: str) -> bool:
    """Return whether the break between `line` and `next_line` is a hard wrap in prose."""
    if not (line[-1].isalnum() or line[-1] == ",") or _CODE_SYNTAX.search(line[-_LINE_TAIL_CHARS:]):
        return False
    next_word = next_line.split(maxsplit=1)[0]
    if not next_word[0].isalnum() or _CODE_SYNTAX.search(next_line[:_LINE_HEAD_CHARS]):
        return False
    if len(line) >= _FULL_LINE_CHARS:
        return True
    return len(line) >= _MIN_WRAPPED_LINE_CHARS and (next_word[0].islower() or next_word == "I")


def _extract_passages(line: str) -> Iterator[str]:
    """Yield all of a `line` of prose, or the natural-language segments of a line of code or data."""
    if _FIRST_PERSON_OPENING.match(line) or not _CODE_SYNTAX.search(line):
        yield _remove_noise(line)
        return
    for segment in _CODE_DELIMITER.split(line):
        if _has_words(segment, _MIN_PHRASE_WORDS):
            yield _remove_noise(segment.replace('"', " ")).strip("',:;() ")


def _remove_noise(text: str) -> str:
    """Remove paths, hashes, ids and timestamps, so that most lines of a log become duplicates."""
    if _NOISE_CHARACTER.search(text):
        text = _NOISE_CANDIDATE.sub(lambda match: "" if _is_noise(match[0]) else match[0], text)
    return " ".join(text.replace("|", " ").split())


def _is_noise(token: str) -> bool:
    return bool(_NOISE.search(token)) and not _AMOUNT.fullmatch(token) and not _UNSPACED_SCRIPT.search(token)


def _split_passage(passage: str) -> Iterator[str]:
    start = 0
    for match in _SENTENCE_END.finditer(passage):
        yield passage[start : match.end()].strip()
        start = match.end()
    yield passage[start:].strip()


def _has_words(text: str, min_word_count: int) -> bool:
    """Return whether `text` has `min_word_count` natural-language words, or uses a script without spaces."""
    word_matches = (match for match in _WORD.finditer(text) if match[1].lower() not in _PROGRAMMING_KEYWORDS)
    return all(next(word_matches, None) for _ in range(min_word_count)) or bool(_UNSPACED_SCRIPT.search(text))


def _split_into_windows(sentence: str) -> Iterator[str]:
    if len(sentence) <= _MAX_SENTENCE_CHARS:
        yield sentence
        return
    for offset in range(0, len(sentence) - _WINDOW_STRIDE_CHARS, _WINDOW_STRIDE_CHARS):
        # Extend the window to word boundaries, if there are any nearby.
        min_start = max(0, offset - _MAX_WINDOW_EXTENSION_CHARS)
        max_end = offset + _WINDOW_CHARS + _MAX_WINDOW_EXTENSION_CHARS
        previous_space = sentence.rfind(" ", min_start, offset + 1)
        next_space = sentence.find(" ", offset + _WINDOW_CHARS, max_end)
        start = previous_space + 1 if previous_space >= 0 else offset
        end = next_space if next_space >= 0 else max_end
        yield sentence[start:end]
