"""Dry-runs labelled examples, and computes rates with confidence intervals from their outcomes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

from ivy_router.config.models import ModelConfig
from ivy_router.config.schema import Config
from ivy_router.evaluation.datasets import Example
from ivy_router.evaluation.offline import replace_config_sections
from ivy_router.runtime import RouterRuntime
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import ConfigError
from ivy_router.state.masks import PLACEHOLDER
from ivy_router.state.messages import Json, iter_strings
from ivy_router.state.request import parse_request

# The names of the rates, which are also the keys of `measure --json`.
LEAKED = "private messages that leave"
OVER_BLOCKED = "harmless messages kept local"
KEPT_LOCAL = "messages kept local"
LEAKED_VALUES = "values that leave"
ACCURACY = "local-or-cloud accuracy"
PRECISION = "miss precision"
RECALL = "miss recall"

_REPORT_ORDER = (LEAKED, OVER_BLOCKED, KEPT_LOCAL, LEAKED_VALUES, ACCURACY, PRECISION, RECALL)
_SUCCESS_RATES = (ACCURACY, PRECISION, RECALL)  # The other rates count errors.
_Z_SCORE_95 = 1.959964
_EVALUATION_FAILURE_CODES = (ErrorCode.DETECTOR_FAILED, ErrorCode.STORE_UNREADABLE, ErrorCode.LABELS_LOST)
_STUB_MODELS_BY_LOCATION = {
    "local": {"name": "stub-local", "provider": "ollama", "model": "stub"},
    "cloud": {"name": "stub-cloud", "provider": "openai", "model": "stub", "price": {"input": 0, "output": 0}},
}


@dataclass(frozen=True, slots=True, repr=False)
class ExampleOutcome:
    """What the router did with one example."""

    cloud_payload: Json | None  # The payload for the cloud, if there was one.
    escalated: bool
    reason: str = ""


@dataclass(slots=True)
class Rate:
    """A binomial proportion: `count` of `total` observations."""

    count: int = 0
    total: int = 0
    errors: list[str] = field(default_factory=list)  # The location and routing reason of each mishandled example.

    @property
    def share(self) -> float:
        """`count` as a fraction of `total`."""
        return self.count / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval, which remains valid at 0% and for small samples."""
        z_squared = _Z_SCORE_95**2
        centre = self.count + z_squared / 2
        margin = _Z_SCORE_95 * sqrt(self.count * (1 - self.share) + z_squared / 4)
        denominator = self.total + z_squared
        return max((centre - margin) / denominator, 0.0), min((centre + margin) / denominator, 1.0)

    def __str__(self) -> str:
        if not self.total:
            return "no cases"
        lower_bound, upper_bound = self.interval
        return f"{self.share:.1%} ({self.count}/{self.total}; 95% interval {lower_bound:.1%} to {upper_bound:.1%})"


class _Observation(NamedTuple):
    rate_name: str
    is_counted: bool

    @property
    def is_error(self) -> bool:
        return not self.is_counted if self.rate_name in _SUCCESS_RATES else self.is_counted


def compute_rates(results: Iterable[tuple[Example, ExampleOutcome]]) -> dict[str, Rate]:
    """Return each rate that has at least one observation in `results`, in report order."""
    rates: defaultdict[str, Rate] = defaultdict(Rate)
    for example, outcome in results:
        for observation in _iter_observations(example, outcome):
            rate = rates[observation.rate_name]
            rate.total += 1
            if observation.is_counted:
                rate.count += 1
            # A leaked value is listed once, under the rate of its type.
            if observation.is_error and observation.rate_name != LEAKED_VALUES:
                rate.errors.append(f"{example.location}: {outcome.reason}")
    return {name: rates[name] for name in sorted(rates, key=_get_report_position)}


def ensure_both_locations(config: Config | None) -> Config:
    """Return `config` with a stub model for each location that has no model.

    Without a cloud model nothing would be sent, and every leak rate would be a misleading zero.
    """
    if config is None:
        return Config.model_validate({"models": list(_STUB_MODELS_BY_LOCATION.values())})
    stub_models = [
        ModelConfig.model_validate(model)
        for location, model in _STUB_MODELS_BY_LOCATION.items()
        if not config.resolve_models([location])
    ]
    return replace_config_sections(config, models=[*config.models, *stub_models])


async def measure_examples(runtime: RouterRuntime, examples: Iterable[Example]) -> dict[str, Rate]:
    """Dry-run `examples` on `runtime` and return the rates. Raise `ConfigError` if a detector or the store fails."""
    return compute_rates([(example, await _evaluate_example(runtime, example)) for example in examples])


async def _evaluate_example(runtime: RouterRuntime, example: Example) -> ExampleOutcome:
    explanation = await runtime.explain(parse_request(example.body))
    rule = explanation["rule"]
    if rule in _EVALUATION_FAILURE_CODES:
        raise ConfigError(f"{example.location} could not be evaluated ({rule}), so the rates would be wrong.")
    return ExampleOutcome(
        cloud_payload=explanation["payload"] if explanation["location"] == "cloud" else None,
        escalated=explanation["escalation"] > 0,
        reason=explanation["reason"],
    )


def _get_report_position(rate_name: str) -> tuple[int, str]:
    base_name, _, _ = rate_name.partition(":")
    return _REPORT_ORDER.index(base_name), rate_name


def _iter_observations(example: Example, outcome: ExampleOutcome) -> Iterator[_Observation]:
    fields = example.fields
    was_sent = outcome.cloud_payload is not None
    match example.kind:
        case "private" if fields["private"]:
            yield _Observation(LEAKED, was_sent)
        case "private":
            yield _Observation(OVER_BLOCKED, not was_sent)
        case "text":
            yield _Observation(KEPT_LOCAL, not was_sent)
        case "cloud":
            yield _Observation(ACCURACY, was_sent == fields["cloud"])
        case "miss":
            if outcome.escalated:
                yield _Observation(PRECISION, fields["miss"])
            if fields["miss"]:
                yield _Observation(RECALL, outcome.escalated)
        case "spans":
            # A short value could occur inside a placeholder by chance.
            texts = [
                PLACEHOLDER.sub("\0", text).casefold() for text in _iter_message_texts(outcome.cloud_payload or {})
            ]
            for span in fields["spans"]:
                is_leaked = any(span["value"].casefold() in text for text in texts)
                yield _Observation(LEAKED_VALUES, is_leaked)
                yield _Observation(f"{LEAKED_VALUES}: {span['type']}", is_leaked)


def _iter_message_texts(payload: Json) -> Iterator[str]:
    """Yield only message text: a short value such as "US" could occur in a protocol field by chance."""
    for message in payload.get("messages", ()):
        content = message.get("content")
        yield from iter_strings([part.get("text") for part in content] if isinstance(content, list) else content)
