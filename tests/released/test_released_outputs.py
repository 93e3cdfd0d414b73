"""The journal, `explain`, metrics and embeddings keep all that 0.1.0 gave. A later version may add fields."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.released.harness import FIXTURES, read_json, wait_until

EXPLAIN = read_json("explain.json")


def collect_field_types(value, path=""):
    """Return the path and JSON type of each field in `value`. A null field has the type None."""
    if isinstance(value, dict):
        return {pair for key, item in value.items() for pair in collect_field_types(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, "list")}.union(*(collect_field_types(item, f"{path}[]") for item in value))
    if value is None:
        return {(path, None)}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def find_missing_fields(actual, released):
    """Return the fields of `released` that `actual` lacks or gives another type. A released null matches any type."""
    actual_types = collect_field_types(actual)
    return collect_field_types(released) - actual_types - {(path, None) for path, _ in actual_types}


def drop_added_fields(actual, released):
    """Return `actual` with only the object keys that `released` has, at every depth."""
    if isinstance(actual, dict) and isinstance(released, dict):
        return {key: drop_added_fields(item, released[key]) for key, item in actual.items() if key in released}
    if isinstance(actual, list) and isinstance(released, list) and len(actual) == len(released):
        return [drop_added_fields(*pair) for pair in zip(actual, released, strict=True)]
    return actual


def collect_metric_series(exposition):
    """Return the type of each family, and the label names of each sample."""
    families = list(text_string_to_metric_families(exposition))
    labels = {(sample.name, *sorted(sample.labels)) for family in families for sample in family.samples}
    return labels | {(family.name, family.type) for family in families}


def parse_complete_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def test_journal_command_reports_released_figures(installation):
    installation.copy_fixture("journal/journal.jsonl")
    report = json.loads(installation.run_command("journal", "--json", "--days", "36500"))
    expected = read_json("journal-report.json")
    assert drop_added_fields(report, expected) == expected


def test_new_journal_lines_keep_released_fields(upgraded_router):
    traffic = read_json("traffic.json")
    released_events = parse_complete_lines(FIXTURES / "journal/journal.jsonl")
    for case in traffic.values():
        upgraded_router.send_request(case)
    journal_path = upgraded_router.state_directory / "journal/journal.jsonl"

    def read_new_events():
        events = parse_complete_lines(journal_path)[len(released_events) :]
        has_last_request = any(sent["masked"] for event in events[-1:] for sent in event["sent"])
        return events if has_last_request else None

    assert not find_missing_fields(wait_until(read_new_events), released_events[-len(traffic) :])


def test_explain_keeps_released_fields(upgraded_router):
    explanation = upgraded_router.send_request(EXPLAIN["request"], "/v1/explain").json()
    assert not find_missing_fields(explanation, EXPLAIN["response"])


@pytest.mark.parametrize("field", ["location", "model", "route", "sensitivity", "cause", "withheld", "masked"])
def test_explain_keeps_released_value(field, upgraded_router):
    explanation = upgraded_router.send_request(EXPLAIN["request"], "/v1/explain").json()
    expected = EXPLAIN["response"][field]
    assert drop_added_fields(explanation[field], expected) == expected


def test_cloud_receives_released_placeholders(upgraded_router):
    upgraded_router.send_request(EXPLAIN["request"])
    payload = json.loads(upgraded_router.mock.get_received_text("cloud"))
    assert payload["messages"][-1] == EXPLAIN["response"]["payload"]["messages"][-1]


def test_metrics_keep_released_names_types_and_labels(upgraded_router):
    for case in read_json("traffic.json").values():
        upgraded_router.send_request(case)
    released_series = collect_metric_series((FIXTURES / "metrics.txt").read_text())
    assert not released_series - collect_metric_series(upgraded_router.client.get("/metrics").text)


def test_embeddings_match_released_vectors(upgraded_router):
    released = read_json("embeddings.json")
    response = upgraded_router.client.post("/v1/embeddings", json=released["request"]).json()
    assert not find_missing_fields(response, released["response"])
    for actual, expected in zip(response["data"], released["response"]["data"], strict=True):
        # The vectors have unit length. Quantized arithmetic differs slightly between processors.
        similarity = sum(a * b for a, b in zip(actual["embedding"], expected["embedding"], strict=True))
        assert similarity == pytest.approx(1, abs=0.005)
