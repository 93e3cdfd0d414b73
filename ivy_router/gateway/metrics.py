"""Prometheus metrics.

Every label value is a name or a code from a turn event, so none holds content and the config bounds their number.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ivy_router.state.messages import Json
from ivy_router.telemetry.statistics import BUCKET_SECONDS, TurnStatistics

_NAME_PREFIX = "ivy_router_"
_MICROSECONDS_PER_SECOND = 1e6
_COMPONENTS = ("config", "restart", "detectors", "store", "models", "journal")


class _StaticCollector(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def render_metrics(statistics: TurnStatistics, status: Json) -> bytes:
    """Return `statistics` and the dashboard's `status` in the Prometheus text format."""
    families = [*_iter_turn_metrics(statistics), *_iter_traffic_metrics(statistics), *_iter_status_metrics(status)]
    registry = CollectorRegistry()
    registry.register(_StaticCollector(families))
    return generate_latest(registry)


def _build_family(name: str, description: str, label_names: Sequence[str], samples: Mapping[Any, float]) -> Metric:
    """Return a counter if `name` ends in `_total`, else a gauge. A key of `samples` is a label value or a tuple."""
    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(_NAME_PREFIX + name, description, labels=label_names)
    for key, value in samples.items():
        label_values = [key] if isinstance(key, str) else key
        family.add_metric(label_values, value)
    return family


def _iter_turn_metrics(statistics: TurnStatistics) -> Iterator[Metric]:
    node_seconds = {
        node: microseconds / _MICROSECONDS_PER_SECOND for node, microseconds in statistics.node_microseconds.items()
    }
    yield _build_family(
        "turns_total", "Runs of the graph.", ["outcome", "location", "model", "cause"], statistics.turns
    )
    yield _build_family(
        "private_turns_total", "Turns that a privacy rule kept local.", ["rule"], statistics.private_turns
    )
    yield _build_family("withheld_parts_total", "Parts withheld from a model.", ["rule"], statistics.withheld)
    yield _build_family("gate_denials_total", "Model payloads that the gate denied.", ["rule"], statistics.denials)
    yield _build_family("fallbacks_total", "Failed attempts.", ["model", "code"], statistics.failures)
    yield _build_family("tool_runs_total", "Runs of router tools.", ["tool", "channel", "outcome"], statistics.tools)
    yield _build_family("node_runs_total", "Runs of each node.", ["node"], statistics.node_runs)
    yield _build_family("node_seconds_total", "Time spent in each node.", ["node"], node_seconds)
    yield HistogramMetricFamily(
        _NAME_PREFIX + "turn_seconds",
        "Duration of a run, including the model's time.",
        buckets=list(
            zip(map(floatToGoString, BUCKET_SECONDS), accumulate(statistics.duration_bucket_counts), strict=True)
        ),
        sum_value=sum(node_seconds.values()),
    )


def _iter_traffic_metrics(statistics: TurnStatistics) -> Iterator[Metric]:
    traffic = statistics.traffic.items()
    label_names = ["channel", "location"]
    payload_counts = {key: totals.calls for key, totals in traffic}
    byte_counts = {key: totals.bytes for key, totals in traffic}
    costs = {key: totals.cost for key, totals in traffic}
    prompt_tokens = {key: totals.prompt_tokens for key, totals in traffic}
    completion_tokens = {key: totals.completion_tokens for key, totals in traffic}
    masked_counts = {
        (channel, kind): count for (channel, _), totals in traffic for kind, count in totals.masked.items()
    }
    yield _build_family("sent_payloads_total", "Payloads sent.", label_names, payload_counts)
    yield _build_family("sent_bytes_total", "Bytes sent.", label_names, byte_counts)
    yield _build_family("cost_dollars_total", "Cost in US dollars.", label_names, costs)
    yield _build_family("prompt_tokens_total", "Input tokens that models reported.", label_names, prompt_tokens)
    yield _build_family(
        "completion_tokens_total", "Output tokens that models reported.", label_names, completion_tokens
    )
    yield _build_family("masked_values_total", "Values replaced by a placeholder.", ["channel", "kind"], masked_counts)


def _iter_status_metrics(status: Json) -> Iterator[Metric]:
    budgets = status["budgets"].items()
    budget_usage = {name: budget["used"] for name, budget in budgets if budget["used"] is not None}
    budget_limits = {name: budget["ceiling"] for name, budget in budgets}
    cooldown_flags = {name: model["state"] == "resting" for name, model in status["models"].items()}
    degraded_flags = {component: component in status["problems"] for component in _COMPONENTS}
    lost_events = {(): status["journal"]["lost"]}
    yield _build_family("budget_used", "Today's usage by all processes that share the store.", ["budget"], budget_usage)
    yield _build_family("budget_ceiling", "A budget's daily limit.", ["budget"], budget_limits)
    yield _build_family("model_resting", "1 while a model is in cooldown after failures.", ["model"], cooldown_flags)
    yield _build_family("degraded", "1 while a component is degraded.", ["part"], degraded_flags)
    yield _build_family("journal_lost_events_total", "Events that the journal could not write.", [], lost_events)
