"""Aggregates turn events into counters, and describes routing decisions and egress."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ivy_router.state.events import Cause, DecisionEvent, SendEvent, TurnEvent
from ivy_router.state.messages import Json

BUCKET_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, float("inf"))

_CAUSE_DESCRIPTIONS: dict[Cause, str] = {
    "wish": "the client asked for it",
    "intent": "the owner asked for it",
    "withheld": "it follows a private message",
    "disabled": "routing is disabled",
    "advisor": "the outside classifier chose it",
    "light": "small talk",
    "escalation": "escalated after a miss",
    "other": "another cause",
}


class TurnKey(NamedTuple):
    """The metric labels of a turn. A field is empty if the turn had no answering model or no decision."""

    outcome: str
    location: str
    model: str
    cause: str


class FailureKey(NamedTuple):
    """The metric labels of a failed attempt."""

    model: str
    code: str


class ToolRunKey(NamedTuple):
    """The metric labels of a tool run."""

    tool: str
    channel: str
    outcome: str


class ChannelKey(NamedTuple):
    """The metric labels of a channel."""

    channel: str
    location: str


@dataclass(slots=True)
class ChannelStatistics:
    """The totals of the payloads sent through one channel."""

    calls: int = 0
    bytes: int = 0
    cost: float = 0.0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    masked: Counter[str] = field(default_factory=Counter)

    def add(self, send_event: SendEvent) -> None:
        """Add `send_event` to the totals."""
        self.calls += 1
        self.bytes += send_event.size
        self.cost += send_event.cost
        if send_event.usage:
            self.prompt_tokens += send_event.usage.prompt_tokens
            self.completion_tokens += send_event.usage.completion_tokens
        for kind, count in send_event.masked.items():
            self.masked[kind] += count

    def to_json(self) -> Json:
        """Return the totals under the keys that `journal --json` prints."""
        return {
            "calls": self.calls,
            "bytes": self.bytes,
            "cost": self.cost,
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "masked": self.masked,
        }


class TurnStatistics:
    """Counters over turn events. Keys consist of allow-listed strings, so the config bounds their cardinality."""

    def __init__(self) -> None:
        self.turns: Counter[TurnKey] = Counter()
        self.private_turns: Counter[str] = Counter()  # Private turns, by rule.
        self.withheld: Counter[str] = Counter()  # Withheld parts, by rule.
        self.denials: Counter[str] = Counter()  # Gate denials, by rule.
        self.failures: Counter[FailureKey] = Counter()
        self.tools: Counter[ToolRunKey] = Counter()
        self.traffic: defaultdict[ChannelKey, ChannelStatistics] = defaultdict(ChannelStatistics)
        self.node_runs: Counter[str] = Counter()
        self.node_microseconds: Counter[str] = Counter()
        self.duration_bucket_counts = [0] * len(BUCKET_SECONDS)  # The turn count of each bucket, not cumulative.

    def add(self, turn: TurnEvent) -> None:
        """Add `turn` to the counters."""
        selection = turn.answerer
        decision = turn.decided
        turn_key = TurnKey(
            outcome=turn.outcome,
            location=selection.location if selection else "",
            model=selection.model if selection else "",
            cause=decision.cause if decision else "",
        )
        self.turns[turn_key] += 1
        if decision and decision.grounds.lock:
            self.private_turns[decision.grounds.lock] += 1
        for rule, count in turn.withheld.items():
            self.withheld[rule] += count
        for failure in turn.setbacks:
            if failure.stage == "gate":
                self.denials[failure.code] += 1
            else:
                self.failures[FailureKey(failure.model, failure.code)] += 1
        for tool_run in turn.tools:
            self.tools[ToolRunKey(tool_run.tool, tool_run.channel or "", tool_run.outcome)] += 1
        for send_event in turn.sent:
            self.traffic[ChannelKey(send_event.channel, send_event.location)].add(send_event)
        for node, microseconds in turn.trail:
            self.node_runs[node] += 1
            self.node_microseconds[node] += microseconds
        self.duration_bucket_counts[bisect_left(BUCKET_SECONDS, turn.seconds)] += 1

    def get_totals(self) -> dict[str, float]:
        """Return the totals that the dashboard and the journal report show."""
        answers_by_location: Counter[str] = Counter()
        for key, count in self.turns.items():
            if key.outcome == "answered":
                answers_by_location[key.location] += count
        cloud_traffic = [traffic for key, traffic in self.traffic.items() if key.location == "cloud"]
        return {
            "turns": self.turns.total(),
            "answered_locally": answers_by_location["local"],
            "answered_in_the_cloud": answers_by_location["cloud"],
            "kept_private": self.private_turns.total(),
            "outside_calls": sum(traffic.calls for traffic in cloud_traffic),
            "masked": sum(traffic.masked.total() for traffic in cloud_traffic),
            "cost": sum(traffic.cost for traffic in self.traffic.values()),
        }


def describe_decision(decision: DecisionEvent) -> str:
    """Return the reason why the first model of the plan was selected."""
    inputs = decision.grounds
    match decision.cause:
        case "lock":
            return f"{inputs.level} turn ({inputs.lock})"
        case "rule":
            return f"decision `{decision.decision}` matched"
        case "score" if decision.first and decision.first.location == "cloud":
            return f"{inputs.category}, scored for the cloud"
        case "score":
            return f"{inputs.category}, scored for a local model"
        case cause:
            return _CAUSE_DESCRIPTIONS[cause]


def format_local_time(timestamp: float) -> str:
    """Format a Unix `timestamp` as ISO 8601 in the local time zone."""
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")


def summarize_egress(turns: Iterable[TurnEvent]) -> Json:
    """Return the report of `journal`: traffic and cost by cloud channel and reason, and what was not sent."""
    statistics = TurnStatistics()
    first_event_time = None
    traffic_by_channel: dict[str, defaultdict[str, ChannelStatistics]] = {}
    for turn in turns:
        first_event_time = first_event_time or format_local_time(turn.at)
        statistics.add(turn)
        for send_event in turn.sent:
            if send_event.location == "cloud":
                traffic_by_reason = traffic_by_channel.setdefault(send_event.channel, defaultdict(ChannelStatistics))
                traffic_by_reason[_describe_send_reason(send_event, turn)].add(send_event)

    outcome_counts: Counter[str] = Counter()
    for key, count in statistics.turns.items():
        outcome_counts[key.outcome] += count
    channel_rows = []
    for channel, traffic_by_reason in traffic_by_channel.items():
        reason_rows = [{"reason": reason, **traffic.to_json()} for reason, traffic in traffic_by_reason.items()]
        totals = statistics.traffic[ChannelKey(channel, "cloud")].to_json()
        channel_rows.append({"channel": channel, **totals, "why": _sort_by_cost(reason_rows)})
    return {
        "first_event": first_event_time,
        **statistics.get_totals(),
        "outcomes": dict(outcome_counts.most_common()),
        "left": _sort_by_cost(channel_rows),
        "kept_private_by_rule": dict(statistics.private_turns.most_common()),
        "withheld_by_rule": dict(statistics.withheld.most_common()),
        "denied_by_rule": dict(statistics.denials.most_common()),
        "fallbacks": [
            {"model": key.model, "code": key.code, "count": count} for key, count in statistics.failures.most_common()
        ],
        "tools": [
            {"tool": key.tool, "channel": key.channel, "outcome": key.outcome, "count": count}
            for key, count in statistics.tools.most_common()
        ],
    }


def _describe_send_reason(send_event: SendEvent, turn: TurnEvent) -> str:
    channel = send_event.channel
    # The name of a tool's channel starts with the name of the tool's node.
    if any(channel.startswith(f"{node} ") for node, _ in turn.trail):
        return "a direct tool call" if turn.outcome == "tool" else "a model called the tool"
    if channel.startswith("advisor "):
        return "the outside classifier was asked"
    decision = turn.decided
    if decision and decision.first and decision.first.model == channel:
        if decision.grounds.mid_turn and decision.grounds.last_model == channel:
            return "a further step of its turn"
        return describe_decision(decision)
    attempted_models = [failure.model for failure in turn.setbacks]
    if turn.answerer:
        attempted_models.append(turn.answerer.model)
    if turn.setbacks and channel in attempted_models:
        return f"fallback from {turn.setbacks[0].model} ({turn.setbacks[0].code})"
    return "a step before a tool's result" if turn.tools else _CAUSE_DESCRIPTIONS["other"]


def _sort_by_cost(rows: Iterable[Json]) -> list[Json]:
    """Sort `rows` by descending cost, then by descending call count."""
    return sorted(rows, key=lambda row: (-row["cost"], -row["calls"]))
