"""A text reduced to its folded letters and digits, with the source offset of each and the word boundaries."""

import re
import sys
import unicodedata
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from ivy_router.ml.normalization import fold_text

_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")
_ASCII_SEPARATORS = bytes(code for code in range(128) if not chr(code).isalnum())


class _CharacterClass:
    """Plain integers, since NumPy would widen an array to compare it with an enum member."""

    SEPARATOR = 0
    DIACRITIC = 1
    LOWER = 2
    UPPER = 3
    DIGIT = 4
    UNSPACED = 5


class _CodePointTable:
    """Maps each character to a value below 255, which `compute_value` gives on first use."""

    def __init__(self, compute_value: Callable[[str], int]) -> None:
        self._compute_value = compute_value
        self._values = np.zeros(sys.maxunicode + 1, dtype=np.uint8)  # Each value plus one, or zero if not computed.

    def map_text(self, text: str) -> NDArray[np.uint8]:
        """Return the value of each character of `text`."""
        code_points = np.frombuffer(text.encode("utf-32-le"), dtype="<u4")
        values = self._values.take(code_points)
        if not values.all():
            for code_point in np.unique(code_points[values == 0]):
                self._values[code_point] = self._compute_value(chr(code_point)) + 1
            values = self._values.take(code_points)
        return values - np.uint8(1)


def is_unspaced_script(character: str) -> bool:
    """Return whether `character` is Thai, Lao, Chinese or Japanese, which put no space between words."""
    return "\u0e00" <= character <= "\u0eff" or "\u3040" <= character <= "\u9fff"


@lru_cache(maxsize=16_384)
def _compact_character(character: str) -> str:
    if character in "™℠":  # These decompose to letters, which would join the preceding word.
        return ""
    return "".join(part for part in fold_text(character) if unicodedata.category(part)[0] in "LNM")


def _classify_character(character: str) -> int:
    if not _compact_character(character):
        is_diacritic = unicodedata.category(character) == "Mn" or character == "\xad"
        return _CharacterClass.DIACRITIC if is_diacritic else _CharacterClass.SEPARATOR
    if is_unspaced_script(character):
        return _CharacterClass.UNSPACED
    if character.isnumeric():
        return _CharacterClass.DIGIT
    return _CharacterClass.UPPER if character.isupper() else _CharacterClass.LOWER


_LENGTH_TABLE = _CodePointTable(lambda character: len(_compact_character(character)))
_CLASS_TABLE = _CodePointTable(_classify_character)


class CompactText:
    """`letters` holds the folded letters and digits of `source`. Every index parameter refers to `letters`."""

    def __init__(self, source: str) -> None:
        self.source = source
        folded = _NON_ASCII_RUN.sub(lambda run: "".join(map(_compact_character, run[0])), source)
        self.letters = folded.encode().lower().translate(None, _ASCII_SEPARATORS).decode()

    @cached_property
    def offsets(self) -> memoryview:
        """The index in `source` of each letter."""
        return np.repeat(np.arange(len(self.source), dtype=np.int32), _LENGTH_TABLE.map_text(self.source)).data

    @cached_property
    def boundaries(self) -> bytes:
        """For each index, and for the end, 1 if a separator, camel case or a letter-digit change starts a word."""
        all_classes = _CLASS_TABLE.map_text(self.source)
        is_base = all_classes != _CharacterClass.DIACRITIC
        classes = np.frombuffer(b"\0%b\0" % all_classes[is_base].tobytes(), dtype=np.uint8)
        previous, current, following = classes[:-2], classes[1:-1], classes[2:]
        is_upper = current == _CharacterClass.UPPER
        is_capitalised = (previous == _CharacterClass.UPPER) & (current == _CharacterClass.LOWER)
        ends_acronym = is_upper & (following == _CharacterClass.LOWER)
        starts_word = np.zeros(len(self.source), dtype=np.bool_)
        starts_word[is_base] = (
            ((previous != current) & ~is_capitalised) | ends_acronym | (current == _CharacterClass.UNSPACED)
        )
        offsets = np.asarray(self.offsets)
        is_first_of_character = np.diff(offsets, prepend=-1) > 0
        is_boundary: NDArray[np.bool_] = starts_word[offsets] & is_first_of_character
        return is_boundary.tobytes() + b"\1"

    def get_gap(self, index: int) -> str:
        """Return the source text between the letter at `index` and the preceding letter."""
        start = self.offsets[index - 1] + 1 if index else 0
        end = self.offsets[index] if index < len(self.letters) else len(self.source)
        return self.source[start:end]

    def get_source_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the source span of `letters[start:end]`, including the diacritics of the last letter."""
        source_end = self.offsets[end - 1] + 1
        while source_end < len(self.source) and unicodedata.category(self.source[source_end]) == "Mn":
            source_end += 1
        return self.offsets[start], source_end
