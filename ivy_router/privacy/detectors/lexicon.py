"""Word lists: given names, surnames, places and dictionary words. Most come from Mimesis."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ivy_router.ml.normalization import fold_text

_WORD_LIST_DIRECTORY = Path(__file__).with_name("words")

_PRIMARY_LOCALES = ("en", "fr")
_SECONDARY_LOCALES = "cs da de de-at el es es-mx et fi hr hu is it nl no pl pt pt-br ru sk sv tr uk".split()
_TOWN_LOCALES = (*_SECONDARY_LOCALES, "en-gb", "en-au", "en-ca")
_FOREIGN_DICTIONARY_LOCALES = ("de", "es", "tr")


@dataclass(frozen=True, slots=True, repr=False)
class Lexicon:
    """The word lists of the name and address detectors. Every entry is a result of `fold_text`."""

    given_names: frozenset[str]
    surnames: frozenset[str]
    dictionary: frozenset[str]
    places: frozenset[str]
    towns: frozenset[str]  # From every locale. Many are also surnames, so they only confirm an address.


@cache
def load_word_list(name: str) -> frozenset[str]:
    """Load the folded entries of `words/<name>.txt`.

    Whitespace separates entries, `~` represents a space, and `#` starts a comment line.
    """
    lines = (_WORD_LIST_DIRECTORY / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return frozenset(
        fold_text(entry).replace("~", " ") for line in lines if not line.startswith("#") for entry in line.split()
    )


@cache
def load_lexicon() -> Lexicon:
    """Build the lexicon from the data of Mimesis and the word lists in this package."""
    # Imported here so that the users of `load_word_list` do not pay for importing Mimesis.
    from ivy_router.privacy.detectors import locale_data

    common_words = load_word_list("ordinary")
    vocabulary = locale_data.load_words(_PRIMARY_LOCALES) | load_word_list("public_names")
    primary_names = locale_data.load_person_names(_PRIMARY_LOCALES)
    secondary_names = locale_data.load_person_names(_SECONDARY_LOCALES)
    # A foreign name that is also an English or French word is far more often used as the word.
    given_names = primary_names.given_names | (secondary_names.given_names - vocabulary)
    given_names = (given_names | load_word_list("given_names")) - common_words
    surnames = primary_names.surnames | (secondary_names.surnames - vocabulary)
    foreign_words = locale_data.load_words(_FOREIGN_DICTIONARY_LOCALES) - surnames
    places = locale_data.load_cities(_PRIMARY_LOCALES) | locale_data.load_regions(_PRIMARY_LOCALES)
    return Lexicon(
        given_names=given_names,
        surnames=surnames,
        dictionary=((vocabulary | foreign_words) - given_names) | common_words,
        places=places,
        towns=places | locale_data.load_cities(_TOWN_LOCALES),
    )
