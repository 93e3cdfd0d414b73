"""Decodes escapes, markup and Base64, and maps each decoded span back to the source text.

Whether `=41`, `\\n` or `<b>` is an encoding or literal text cannot be known, so a detector scans every variant that
`decode_variants` yields. The number of variants is bounded, and each takes linear time.
"""

import binascii
import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.errors import HeaderParseError
from email.header import decode_header
from functools import cache
from itertools import accumulate
from urllib.parse import unquote_to_bytes

type SpanMapper = Callable[[int, int], tuple[int, int]]

MAX_ESCAPE_ROUNDS = 3
MAX_BASE64_DEPTH = 2
MARKUP_REPLACEMENT = "\u200b"  # A zero-width space, since a tag can separate two words or lie inside one.


@dataclass(frozen=True, slots=True, repr=False)
class TextVariant:
    """One decoding of a source text. `get_source_span(start, end)` gives the source span of `text[start:end]`."""

    text: str
    get_source_span: SpanMapper
    is_from_base64: bool = False


def decode_variants(text: str) -> Iterator[TextVariant]:
    """Yield `text` itself, then the result of each decoder that changes it."""
    return _expand_variant(TextVariant(text, lambda start, end: (start, end)), MAX_BASE64_DEPTH)


def _expand_variant(source: TextVariant, base64_depth: int) -> Iterator[TextVariant]:
    yield source
    unescaped = source
    for _ in range(MAX_ESCAPE_ROUNDS):
        round_input = unescaped
        for decoder in _ESCAPE_DECODERS:
            if decoded := decoder.decode_variant(unescaped):
                yield decoded
                unescaped = decoded
        if unescaped is round_input:
            break
    if without_markup := _MARKUP_DECODER.decode_variant(unescaped):
        yield without_markup
    if base64_depth:
        for encoded in (source,) if unescaped is source else (source, unescaped):
            if decoded := _decode_base64_runs(encoded):
                yield from _expand_variant(decoded, base64_depth - 1)


class _Decoder:
    """Replaces each match of `pattern` with `decode_match(matched_text)`."""

    def __init__(self, pattern: str, decode_match: Callable[[str], str]) -> None:
        self._pattern = re.compile(pattern)
        self._decode_match = decode_match

    def decode_variant(self, source: TextVariant) -> TextVariant | None:
        """Return the decoded variant, or None if `source` is unchanged."""
        text = self._pattern.sub(lambda match: self._decode_match(match[0]), source.text)
        if text == source.text:
            return None
        edits: list[tuple[int, int, int, int]] = []  # Computed on first use: most texts have no match to locate.

        def get_source_span(start: int, end: int) -> tuple[int, int]:
            if not edits:
                edits.extend(self._list_edits(source.text))
            return source.get_source_span(_map_index(edits, start)[0], _map_index(edits, end - 1)[1])

        return TextVariant(text, get_source_span, source.is_from_base64)

    def _list_edits(self, text: str) -> Iterator[tuple[int, int, int, int]]:
        """Yield the decoded start and end, then the source start and end, of each replacement."""
        yield 0, 0, 0, 0
        shift = 0
        for match in self._pattern.finditer(text):
            start = match.start() + shift
            end = start + len(self._decode_match(match[0]))
            yield start, end, *match.span()
            shift = end - match.end()


def _map_index(edits: list[tuple[int, int, int, int]], index: int) -> tuple[int, int]:
    """Return the source span of the decoded character at `index`."""
    _, end, source_start, source_end = edits[bisect_right(edits, index, key=lambda edit: edit[0]) - 1]
    if index < end:
        return source_start, source_end
    source_index = source_end + index - end
    return source_index, source_index + 1


def _decode_bytes(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _decode_mime_word(word: str) -> str:
    try:
        data, charset = decode_header(word.rstrip())[0]
    except HeaderParseError:
        return word
    if isinstance(data, str):
        return word
    try:
        decoded_text: str = data.decode(charset or "ascii")
    except LookupError, ValueError:
        return _decode_bytes(data)
    return decoded_text.encode(errors="replace").decode()


def _decode_percent_run(run: str) -> str:
    return _decode_bytes(unquote_to_bytes(_REPEATED_PERCENT.sub("%", run)))


def _decode_entity(entity: str) -> str:
    entity = _REPEATED_AMPERSAND.sub("&", entity)
    # `html.unescape` drops control characters, but XML test reports use this one for ANSI colour codes.
    return "\x1b" if entity.lower() in ("&#27;", "&#x1b;") else html.unescape(entity)


def _decode_backslash_escape(escape: str) -> str:
    body = escape.replace("\\", "")
    if len(body) <= 1:
        return _CONTROL_ESCAPES.get(body, body)
    if body[0] == "x":
        return _decode_bytes(bytes.fromhex(body.replace("x", "")))
    if body[0].isdigit():
        return _decode_bytes(bytes(int(digits, 8) for digits in escape.split("\\") if digits))
    if body[0] == "U" or body[1] == "{":
        return int(body[1:].strip("{}"), 16).to_bytes(4).decode("utf-32-be", errors="replace")
    return bytes.fromhex(body.replace("u", "")).decode("utf-16-be", errors="replace")


def _build_byte_run_pattern(prefix: str) -> str:
    """Match up to 32 characters that are written as `prefix` and two hexadecimal digits for each UTF-8 byte."""
    continuation = rf"(?:{prefix}[89abAB]{_HEX}){{,3}}"
    return rf"{prefix}{_HEX}{{2}}{continuation}(?:{prefix}{_HEX}{{2}}{continuation}){{,31}}"


_HEX = "[0-9a-fA-F]"
_BACKSLASHES = r"\\\\{,7}"  # Each level of JSON nesting doubles a backslash.
_REPEATED_PERCENT = re.compile(rf"%(?:25){{1,4}}(?={_HEX}{{2}})")
_REPEATED_AMPERSAND = re.compile(r"&(?:amp;)+(?=.)")
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "e": "\x1b"}
_BACKSLASH_ESCAPE = "|".join(
    [
        rf"u[dD][89abAB]{_HEX}{{2}}{_BACKSLASHES}u{_HEX}{{4}}",
        rf"u{_HEX}{{4}}|u\{{{_HEX}{{1,6}}\}}|U{_HEX}{{8}}",
        rf"x{_HEX}{{2}}(?:{_BACKSLASHES}x[89abAB]{_HEX}){{,3}}",
        rf"[0-3][0-7]{{2}}(?:{_BACKSLASHES}2[0-7]{{2}}){{,3}}",  # Git writes non-ASCII file names in octal.
        r"""[nrtf/"'_*.\-]|e(?=\[)""",
    ]
)
# Quoted-printable is last, because it also matches the start of a query value such as `q=ACME%20Dental`.
_ESCAPE_DECODERS = (
    _Decoder(r"=\?[\w*-]{1,40}\?[bBqQ]\?[^?\n]{,1000}\?=(?:\s{1,80}(?==\?))?", _decode_mime_word),
    _Decoder(r"=[ \t]{,8}\r?\n(?:>[> ]{,16})?", lambda _: ""),  # a quoted-printable soft line break
    _Decoder(_build_byte_run_pattern("%(?:25){,4}"), _decode_percent_run),
    _Decoder(rf"&(?:amp;){{,4}}(?:#[0-9]{{1,8}};?|#[xX]{_HEX}{{1,8}};?|[a-zA-Z][a-zA-Z0-9]{{1,31}};)", _decode_entity),
    _Decoder(rf"{_BACKSLASHES}(?:{_BACKSLASH_ESCAPE})", _decode_backslash_escape),
    _Decoder(r"[\xc2-\xdf][\x80-\xbf]", lambda pair: pair.encode("latin-1").decode()),  # UTF-8 read as Latin-1
    _Decoder(_build_byte_run_pattern("="), lambda run: _decode_bytes(binascii.a2b_qp(run))),
)
_MARKUP_DECODER = _Decoder(
    "|".join(
        [
            r"</?[a-zA-Z][\w:.-]*+(?:\s[^<>]*+)?/?>|<!--[^<>]*+>",  # HTML and XML
            r"\]\([^()\n]*+\)|\]\[[\w -]{,40}\]|\[\^\w{1,20}\]",  # Markdown link targets and footnotes
            r"\x1b(?:\[[0-9;:?]*+[a-zA-Z]|\(B|\][^\x07\x1b]*+(?:\x07|\x1b\\))|\^\[\[[0-9;]*+[mK]",  # ANSI
            r"\n[ \t]*+(?:[0-9]{1,7}(?:[\t:|→-]| \|)|REM )",  # line numbers, and a batch file's comment leader
        ]
    ),
    lambda markup: "\n" if markup[0] == "\n" else MARKUP_REPLACEMENT,
)

_BASE64_CHARACTER = "[A-Za-z0-9+/_-]"
_BASE64_WRAP = r"\r?\n[ \t>]*+"
# An ordinary word has no capital or digit after its first letter. A line of 16 characters or more can continue.
_BASE64_RUN = re.compile(
    rf"(?<!{_BASE64_CHARACTER})(?={_BASE64_CHARACTER}[a-z+/_-]*+[A-Z0-9])"
    rf"(?:(?:{_BASE64_CHARACTER}{{16,}}+{_BASE64_WRAP})+{_BASE64_CHARACTER}*+|{_BASE64_CHARACTER}{{4,}}+)"
)
_BASE64_LINE = re.compile(f"{_BASE64_CHARACTER}+")
_URL_SAFE_ALPHABET = str.maketrans("-_", "+/")
_UTF8_CHARACTER = rb"(?:[\t\n\r\x1b -~]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})"
# Random bytes contain short printable runs, so a short run counts only at the end of its Base64 value.
_DECODED_TEXT = re.compile(rb"%b{3}(?:%b{7,}+|%b++(?=\0))|(?<=\0)%b{2,3}+(?=\0)" % ((_UTF8_CHARACTER,) * 4))


def _decode_base64_runs(source: TextVariant) -> TextVariant | None:
    """Decode every Base64 run of `source` at all four alignments. Return the parts that are text, or None."""
    # The runs are joined by zero bits and decoded together, which is much faster than one call for each run.
    lines: list[str] = []
    source_spans: list[tuple[int, int]] = []
    for run in _BASE64_RUN.finditer(source.text):
        for line in _BASE64_LINE.finditer(source.text, *run.span()):
            lines.append(line[0])
            source_spans.append(line.span())
        lines[-1] += "AAAA"
    if not lines:
        return None
    joined = "".join(lines).translate(_URL_SAFE_ALPHABET)
    texts: list[str] = []
    bit_offsets: list[int] = []
    for prefix_length in range(4, 8):
        padded = "A" * prefix_length + joined + "A" * (-(prefix_length + len(joined)) % 4)
        for match in _DECODED_TEXT.finditer(binascii.a2b_base64(padded)):
            texts.append(match[0].decode(errors="ignore"))
            bit_offsets.append(match.start() * 8 - prefix_length * 6)
    if not texts:
        return None
    separator = ".\n"  # A sentence end, so that two unrelated parts do not form a phrase.
    text_starts = [0, *accumulate(len(text) + len(separator) for text in texts[:-1])]
    line_starts = [0, *accumulate(map(len, lines[:-1]))]

    @cache
    def get_byte_offsets(text_index: int) -> list[int]:
        return [0, *accumulate(len(character.encode()) for character in texts[text_index] + separator)]

    def get_source_index(index: int, *, is_last: bool) -> int:
        """Return the index of the first or last Base64 character that encodes the decoded character at `index`."""
        text_index = bisect_right(text_starts, index) - 1
        offsets = get_byte_offsets(text_index)
        character_index = index - text_starts[text_index]
        bit = offsets[character_index + 1] * 8 - 1 if is_last else offsets[character_index] * 8
        joined_index = max(0, (bit_offsets[text_index] + bit) // 6)
        line_index = bisect_right(line_starts, joined_index) - 1
        line_start, line_end = source_spans[line_index]
        return min(line_start + joined_index - line_starts[line_index], line_end - 1)

    def get_source_span(start: int, end: int) -> tuple[int, int]:
        first, last = sorted([get_source_index(start, is_last=False), get_source_index(end - 1, is_last=True)])
        return source.get_source_span(first, last + 1)

    return TextVariant(separator.join(texts), get_source_span, is_from_base64=True)
