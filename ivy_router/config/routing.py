"""The `routing:` section. Signals and decisions use DefenseClaw's format."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, field_validator, model_validator

from ivy_router.config.base import Fraction, Name, Phrase, Seconds, Section, drop_comment_keys
from ivy_router.config.models import VariableName
from ivy_router.config.urls import require_https
from ivy_router.state.messages import Effort
from ivy_router.state.signals import CATEGORIES, Category, Intent

_DEFAULT_ROUTES: dict[str, Any] = {
    "local": {"ceiling": "private", "models": ["local"], "fallback": "cloud"},
    "cloud": {"ceiling": "public", "models": ["cloud"], "fallback": "local"},
    "private": {"ceiling": "private", "models": ["local"]},
}
_DEFAULT_CATEGORY_ROUTES = {name: "private" if name in ("personal", "image") else "local" for name in CATEGORIES}
_WEIGHT_SUM_TOLERANCE = 1e-6


def _normalize_operator(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


Operator = Annotated[Literal["AND", "OR"], BeforeValidator(_normalize_operator)]
Mode = Literal["context_aware", "single_turn", "disabled"]


class ScoreWeights(Section):
    """The weights of the components of a message's score."""

    difficulty: Fraction = 0.9
    """The weight of the difficulty that the classifier predicts."""
    category: Fraction = 0.06
    """The weight of the category. Code scores highest, then knowledge, then web lookups."""
    length: Fraction = 0.04
    """The weight of the message length, which saturates at 1,000 characters."""

    @model_validator(mode="after")
    def _validate_sum(self) -> Self:
        total = self.difficulty + self.category + self.length
        if not math.isclose(total, 1, abs_tol=_WEIGHT_SUM_TOLERANCE):
            raise ValueError(f"the weights difficulty, category and length must sum to 1, got {total:g}")
        return self


class Route(Section):
    """An ordered list of models, with the context and tools that they may use."""

    ceiling: Literal["public", "private"]
    """The maximum privacy level of the workspace context that its models receive. A `private` route can list only
    local models."""
    models: list[Name] = Field(min_length=1)
    """The models to try, in order. `local` and `cloud` expand to all models of that location."""
    fallback: Name | None = None
    """The route to continue with if these models fail on a public turn."""
    tools: list[Phrase] = Field(default=["*"])
    """The tools that may be offered and called: `["*"]` allows all, and `[]` allows none."""
    exec_commands: list[Phrase] = Field(default_factory=list)
    """The scripts that `exec` may run, if `tools` lists `exec` by name."""


class KeywordSignal(Section):
    """A named list of keywords for `keyword` conditions."""

    name: Phrase
    """The name by which conditions refer to this signal."""
    keywords: list[Phrase] = Field(min_length=1)
    """Whole words or phrases. Case and accents are ignored."""
    operator: Operator = "OR"
    """Whether any keyword (`OR`) or all keywords (`AND`) must match."""


class RuleSignals(Section):
    """The signals that conditions can refer to."""

    keywords: list[KeywordSignal] = Field(default_factory=list)
    """Named lists of keywords to match in the user's message."""


class Condition(Section):
    """One test of the user's message."""

    type: Literal["keyword", "category", "difficulty", "length"]
    """The property of the user's message to test."""
    name: Phrase | None = None
    """For `keyword`, the name of a signal; for `category`, a category."""
    min: float | None = None
    """The inclusive lower bound of `difficulty` (0 to 1) or `length` (characters)."""
    max: float | None = None
    """The inclusive upper bound."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        has_bound = self.min is not None or self.max is not None
        if self.type in ("keyword", "category") and (self.name is None or has_bound):
            raise ValueError(f"a {self.type} condition takes a name, and no min or max")
        if self.type in ("difficulty", "length") and (self.name is not None or not has_bound):
            raise ValueError(f"a {self.type} condition takes a min or a max, and no name")
        if self.type == "category" and self.name not in CATEGORIES:
            raise ValueError(f"no category is named `{self.name}`; the categories are {', '.join(CATEGORIES)}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is greater than max ({self.max:g}), so the condition never matches")
        return self


class Decision(Section):
    """A user-defined routing rule."""

    name: Phrase = Field(max_length=64)
    """Shown in the routing reason of each turn that this decision matches."""
    priority: int = 0
    """The matching decision with the highest priority applies."""
    conditions: list[Condition] = Field(default_factory=list)
    """A decision without conditions is the fallback, which applies if no other decision matches."""
    operator: Operator = "AND"
    """Whether all conditions (`AND`) or any condition (`OR`) must match."""
    model_refs: list[Name] = Field(min_length=1)
    """The models to try, in order: names, `local` or `cloud`. The privacy gate still applies."""
    algorithm: str | None = None
    """Accepted for compatibility with DefenseClaw, and ignored: models are always tried in order."""


class EscalationConfig(Section):
    """Selects a stronger model or a higher effort after the user corrects a reply."""

    ladder: list[Name] = Field(default_factory=list)
    """The escalation order, from the weakest model to the strongest. Defaults to the local models and then the cloud
    models, in config order."""
    efforts: list[Effort] = Field(default=["medium", "high"], min_length=2, max_length=2)
    """The reasoning effort after the first correction, and after the second."""
    window_s: Seconds = 900.0
    """The time, in seconds, for which a correction counts towards the next escalation level."""


class LightTierConfig(Section):
    """The small-model tier for small talk."""

    model: Name
    """The model that answers small talk that is not a follow-up."""
    min_confidence: Fraction = 0.8
    """Minimum classifier confidence that a message is small talk."""


class AdvisorConfig(Section):
    """An external classifier that is queried when the built-in one has low confidence."""

    kind: Literal["ollama", "systemone", "vllm"]
    """A local Ollama model, a System One server, or vLLM Semantic Router."""
    model: Phrase | None = None
    """For `ollama`, the name of a local model under `models`; for `systemone`, the server's model id."""
    base_url: Annotated[str, AfterValidator(require_https)] | None = None
    """The server URL, for `systemone` and `vllm`. A server that is not on loopback, or that relays to a remote model,
    receives only public text."""
    api_key_env: VariableName | None = None
    """The environment variable that contains the server's API key, if it requires one."""
    below_confidence: Fraction = 0.5
    """The advisor is queried only if the built-in classifier's confidence is below this value."""
    timeout_s: Seconds = 3.0
    """Timeout for a query. After a timeout, the built-in classifier's result is used."""

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        if self.kind == "ollama" and self.model is None:
            raise ValueError("an advisor of kind `ollama` requires `model`")
        if self.kind != "ollama" and self.base_url is None:
            raise ValueError(f"an advisor of kind `{self.kind}` requires `base_url`")
        return self


class RoutingConfig(Section):
    """Selects the models that are tried for each turn."""

    mode: Mode = "context_aware"
    """`single_turn` neither escalates nor inherits from earlier turns. `disabled` also ignores rules and the score."""
    weights: ScoreWeights = Field(default_factory=ScoreWeights)
    """The weights of a message's score, which ranges from 0 to 1. They must sum to 1."""
    threshold: Fraction = 0.5
    """A message with at least this score is routed to the cloud first."""
    routes: dict[Name, Route] = Field(default_factory=dict, validate_default=True)
    """Additional routes, and overrides of the built-in routes `local`, `cloud` and `private`."""
    categories: dict[Category, Name] = Field(default_factory=dict, validate_default=True)
    """The route of each category. Defaults to `private` for `personal` and `image`, and to `local` for `chat`, `code`,
    `knowledge`, `local_action` and `web_lookup`."""
    signals: RuleSignals = Field(default_factory=RuleSignals)
    """The signals that the `keyword` conditions of decisions refer to."""
    decisions: list[Decision] = Field(default_factory=list)
    """User-defined rules. A decision whose conditions match takes precedence over the score."""
    intents: Annotated[dict[Intent, list[Phrase]], BeforeValidator(drop_comment_keys)] = Field(default_factory=dict)
    """Additional phrases for the intents `local`, `cloud`, `claude`, `delegate`, `search`, `image_source` and
    `anime`."""
    escalation: EscalationConfig = Field(default_factory=EscalationConfig)
    """Escalation after a correction or a repeated request."""
    light: LightTierConfig | None = None
    """A small model for small talk. Disabled by default."""
    advisor: AdvisorConfig | None = None
    """An external classifier for low-confidence cases."""
    cloud_without_history: bool = False
    """Allows DefenseClaw's classifier route to select a cloud model when it receives only one message. DefenseClaw then
    forwards the system prompt and the history unchecked."""
    retries: NonNegativeInt = Field(default=1, le=5)
    """The number of retries per model after a transient error."""
    max_retry_wait_s: Seconds = 10.0
    """Maximum delay before a retry. A model that requests a longer delay is skipped for that time, and the next model
    is tried."""

    @field_validator("routes", mode="before")
    @classmethod
    def _merge_default_routes(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        routes = dict(_DEFAULT_ROUTES)
        for name, route in drop_comment_keys(value).items():
            if isinstance(route, dict):
                routes[name] = _DEFAULT_ROUTES.get(name, {}) | route
            else:
                routes[name] = route
        return routes

    @field_validator("categories", mode="before")
    @classmethod
    def _merge_default_categories(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return _DEFAULT_CATEGORY_ROUTES | drop_comment_keys(value)
