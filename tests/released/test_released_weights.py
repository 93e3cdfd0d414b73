"""Weights that `ivy-router train` wrote in 0.1.0 still load, and give the verdicts that the owner taught."""

import pytest

from tests.released.harness import read_json

CASES = read_json("weights/verdicts.json")
TAUGHT_FIELDS = [
    ("private topic", "sensitivity"),
    ("public topic", "sensitivity"),
    ("hard request", "category"),
    ("hard request", "location"),
    ("correction", "escalation"),
]


@pytest.mark.parametrize(("name", "field"), TAUGHT_FIELDS)
def test_released_weights_give_taught_verdict(name, field, trained_router):
    explanation = trained_router.send_request(CASES[name], "/v1/explain").json()
    assert explanation[field] == CASES[name]["expected"][field]


@pytest.mark.parametrize("name", ["private topic", "hard request", "correction"])
def test_shipped_weights_give_other_verdict(name, fresh_router):
    field = dict(TAUGHT_FIELDS)[name]
    explanation = fresh_router.send_request(CASES[name], "/v1/explain").json()
    assert explanation[field] != CASES[name]["expected"][field]


def test_taught_private_topic_stays_off_cloud(trained_router):
    assert trained_router.send_request(CASES["private topic"]).status_code == 200
    assert not trained_router.mock.get_received_text("cloud")
