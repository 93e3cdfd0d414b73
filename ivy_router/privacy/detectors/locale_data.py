"""Complete lists of names, places and words from Mimesis, folded with `fold_text`.

A Mimesis provider only returns random samples, but it accepts a random generator. The generator that it is given here
records each population that it is asked to sample from.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, override

from mimesis import Address, Gender, Locale, Person, Text
from mimesis.random import Random

from ivy_router.ml.normalization import fold_text


class PersonNames(NamedTuple):
    """The given names and surnames of a set of locales."""

    given_names: frozenset[str]
    surnames: frozenset[str]


class _PopulationRecorder(Random):
    def __init__(self) -> None:
        super().__init__()
        self.entries: set[str] = set()

    @override
    def choice(self, seq: Any) -> Any:
        self.entries.update(seq)
        return super().choice(seq)

    @override
    def choices(self, population: Any, *args: Any, **kwargs: Any) -> list[Any]:
        self.entries.update(population)
        return super().choices(population, *args, **kwargs)

    def fold_entries(self) -> frozenset[str]:
        return frozenset(map(fold_text, self.entries))


def load_person_names(locales: Iterable[str]) -> PersonNames:
    """Load the given names and the surnames of `locales`, for every gender."""
    given_name_recorder = _PopulationRecorder()
    surname_recorder = _PopulationRecorder()
    for locale in locales:
        provider = Person(Locale(locale))
        for gender in Gender:
            provider.random = given_name_recorder
            provider.name(gender)
            provider.random = surname_recorder
            provider.surname(gender)
    return PersonNames(given_name_recorder.fold_entries(), surname_recorder.fold_entries())


def load_words(locales: Iterable[str]) -> frozenset[str]:
    """Load the dictionary words of `locales`."""
    recorder = _PopulationRecorder()
    for locale in locales:
        Text(Locale(locale), random=recorder).word()
    return recorder.fold_entries()


def load_cities(locales: Iterable[str]) -> frozenset[str]:
    """Load the city names of `locales`."""
    recorder = _PopulationRecorder()
    for locale in locales:
        Address(Locale(locale), random=recorder).city()
    return recorder.fold_entries()


def load_regions(locales: Iterable[str]) -> frozenset[str]:
    """Load the states, state abbreviations, countries and continents of `locales`."""
    recorder = _PopulationRecorder()
    for locale in locales:
        provider = Address(Locale(locale), random=recorder)
        provider.state()
        provider.state(abbr=True)
        provider.country()
        provider.continent()
    return recorder.fold_entries()
