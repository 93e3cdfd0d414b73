import pytest

from ivy_router.privacy.detectors.lexicon import load_lexicon


@pytest.mark.parametrize(
    ("field_name", "min_entry_count"),
    [("given_names", 15_000), ("surnames", 15_000), ("dictionary", 6000), ("places", 2000), ("towns", 10_000)],
)
def test_word_list_holds_full_population(field_name, min_entry_count):
    """The lists come from the populations that Mimesis samples, so a change in its sampling would empty them."""
    assert len(getattr(load_lexicon(), field_name)) >= min_entry_count


@pytest.mark.parametrize("place", ["lyon", "texas", "tx", "allemagne", "europe"])
def test_places_include_cities_states_countries_and_continents(place):
    assert place in load_lexicon().places
