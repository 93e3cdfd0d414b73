"""Rates and their confidence intervals."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.evaluation.datasets import Example
from ivy_router.evaluation.metrics import LEAKED_VALUES, PRECISION, RECALL, ExampleOutcome, Rate, compute_rates


def make_miss_result(*, is_miss, escalated):
    return Example("line 1", "miss", {"miss": is_miss}), ExampleOutcome(None, escalated)


@pytest.mark.parametrize(("count", "total", "expected"), [(0, 10, (0.0, 0.2775)), (81, 263, (0.2553, 0.3662))])
def test_interval_matches_wilson_reference_values(count, total, expected):
    assert Rate(count, total).interval == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 10**6), st.integers(1, 10**6))
def test_interval_contains_rate(positive_count, negative_count):
    rate = Rate(positive_count, positive_count + negative_count)
    lower_bound, upper_bound = rate.interval
    assert 0 <= lower_bound <= rate.share + 1e-12
    assert rate.share < upper_bound <= 1


def test_miss_examples_yield_precision_and_recall():
    true_positives = [make_miss_result(is_miss=True, escalated=True)] * 3
    false_negatives = [make_miss_result(is_miss=True, escalated=False)] * 2
    false_positives = [make_miss_result(is_miss=False, escalated=True)]
    true_negatives = [make_miss_result(is_miss=False, escalated=False)] * 4
    rates = compute_rates(true_positives + false_negatives + false_positives + true_negatives)
    assert rates[PRECISION].share == 3 / 4
    assert rates[RECALL].share == 3 / 5


@pytest.mark.parametrize("content", ["Call ADA on IVY_PHONE_0123456789", [{"type": "text", "text": "Call ADA"}]])
def test_value_counts_as_leaked_only_in_message_text(content):
    spans = [{"value": value, "type": value} for value in ("Ada", "2345", "US")]
    payload = {"model": "us", "messages": [{"role": "user", "content": content}]}
    rates = compute_rates([(Example("line 1", "spans", {"spans": spans}), ExampleOutcome(payload, escalated=False))])
    assert [name for name, rate in rates.items() if rate.count] == [LEAKED_VALUES, f"{LEAKED_VALUES}: Ada"]
