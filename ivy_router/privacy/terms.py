"""Detects a distinctive term that a model has copied from private text into a query or a sub-task."""

import re
from collections.abc import Callable, Iterable, Sequence

from ivy_router.ml.embedding import Embedding
from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.fingerprints import decode_json_text

_COMMON_TOKEN_COUNT = 20_000
_MAX_WORD_LENGTH = 40
_MIN_PLURAL_LENGTH = 5
_URL_WORDS = frozenset({"http", "https", "www", "com", "org", "net", "html"})
_TERM = re.compile(r"[^\W\d_]{3,}|\d{2,}")
_PROPER_NOUN = re.compile(r"(?<=[\w,] )[A-ZÀ-Þ][^\W\d_]{2,}")  # Capitalised in mid-sentence.


def is_common_word(embedding: Embedding, word: str) -> bool:
    """Return whether `word` is one frequent token. The tokenizer's vocabulary is ordered by frequency."""
    if word in _URL_WORDS:
        return True
    tokens = embedding.tokenize(word[:_MAX_WORD_LENGTH])
    return len(tokens) == 1 and tokens[0] < _COMMON_TOKEN_COUNT


def has_shared_distinctive_term(
    outgoing_texts: Iterable[str],
    private_texts: Sequence[str],
    public_texts: Iterable[str],
    is_common: Callable[[str], bool],
) -> bool:
    """Return whether `outgoing_texts` has a rare word, a name or a number that only `private_texts` also has."""
    outgoing_terms = _index_terms_by_stem(outgoing_texts)
    shared_stems = outgoing_terms.keys() & _index_terms_by_stem(private_texts).keys()
    if shared_stems:
        shared_stems -= _index_terms_by_stem(public_texts).keys()
    if not shared_stems:
        return False
    name_stems = {_get_stem(word) for text in private_texts for word in _PROPER_NOUN.findall(decode_json_text(text))}
    return any(
        stem.isdigit() or stem in name_stems or not is_common(outgoing_terms[stem].lower()) for stem in shared_stems
    )


def _index_terms_by_stem(texts: Iterable[str]) -> dict[str, str]:
    terms = set(_TERM.findall("\n".join(map(decode_json_text, texts))))
    return {_get_stem(term): term for term in terms}


def _get_stem(word: str) -> str:
    folded_word = fold_text(word)
    return folded_word.removesuffix("s") if len(folded_word) >= _MIN_PLURAL_LENGTH else folded_word
