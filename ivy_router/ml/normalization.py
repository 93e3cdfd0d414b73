"""Case and accent folding.

`fold_text` serves string comparison, and keeps every script. `normalize_for_model` and `strip_accents` prepare model
input, and the trained weights depend on their exact output, so they cannot be replaced by it without retraining.
"""

import re
import unicodedata
from functools import lru_cache

# Characters that have no Unicode decomposition to their ASCII equivalent.
_ASCII_EQUIVALENTS = str.maketrans(
    dict.fromkeys("‘’‛ʼ´′", "'")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("‐‑‒–−", "-")
    | {"ı": "i", "œ": "oe", "æ": "ae", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th"}
)
_NON_ASCII_CHARACTER = re.compile(r"[^\x00-\x7f]")
_IGNORED_CATEGORIES = ("Mn", "Cf")  # Combining marks and invisible format characters.


def fold_text(text: str) -> str:
    """Fold the case, accents and width of `text`, and remove invisible characters. The length may change."""
    if text.isascii():
        return text.lower()
    return _NON_ASCII_CHARACTER.sub(lambda match: _fold_character(match[0]), text).lower()


@lru_cache(maxsize=16384)
def _fold_character(character: str) -> str:
    decomposed = unicodedata.normalize("NFKD", character.translate(_ASCII_EQUIVALENTS))
    folded = decomposed.casefold().translate(_ASCII_EQUIVALENTS)
    return "".join(part for part in folded if unicodedata.category(part) not in _IGNORED_CATEGORIES)


def normalize_for_model(text: str) -> str:
    """Convert `text` to lower case, so that capitalization does not affect a score. Accents are preserved."""
    return text.replace("İ", "i").lower()


def strip_accents(text: str) -> str:
    """Convert `text` to ASCII: remove accents, and drop the characters that have no ASCII decomposition."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKD", text.replace("ı", "i")).encode("ascii", "ignore").decode()
