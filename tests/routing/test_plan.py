"""`make_plan`, the pure function that orders the models of a turn."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.config.loader import parse_config
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.routing.plan import make_plan
from ivy_router.state.labels import PUBLIC, Label, Level
from ivy_router.state.plan import RoutingContext
from ivy_router.state.signals import CATEGORIES, Signals

MODEL_NAMES = ["small", "big", "mid", "top"]
MODELS = [
    {"name": name, "provider": "ollama" if name in MODEL_NAMES[:2] else "deepseek", "model": "m"}
    for name in MODEL_NAMES
]
PRIVATE = Label(Level.PRIVATE, "topic")
KEYWORDS = [
    {"name": "any", "keywords": ["debug", "c++"]},
    {"name": "both", "keywords": ["café", "thé"], "operator": "AND"},
]
DECISIONS = [
    {"name": "default", "priority": 999, "model_refs": ["big"]},
    {"name": "word", "priority": 10, "conditions": [{"type": "keyword", "name": "any"}], "model_refs": ["top"]},
    {
        "name": "long code",
        "priority": 20,
        "conditions": [{"type": "category", "name": "code"}, {"type": "length", "min": 500}],
        "model_refs": ["small"],
    },
    {
        "name": "either",
        "operator": "OR",
        "conditions": [{"type": "keyword", "name": "both"}, {"type": "difficulty", "min": 0.9}],
        "model_refs": ["mid", "top"],
    },
]


def make_config(**routing):
    return parse_config({"models": MODELS, "routing": routing})


CONFIG_WITH_RULES = make_config(signals={"keywords": KEYWORDS}, decisions=DECISIONS)
CONFIG_WITH_ROUTES = make_config(
    routes={"code": {"ceiling": "public", "models": ["top"], "fallback": "local"}},
    categories={"code": "code"},
    light={"model": "mid"},
    escalation={"ladder": ["small", "top"]},
)


def plan_model_order(config, routing_context=None, **signals):
    """Return the model names of the plan, separated by spaces."""
    plan = make_plan(Signals(**signals), routing_context or RoutingContext(), config)
    return " ".join(step.model for step in plan.steps)


def test_score_orders_locations():
    assert plan_model_order(make_config(), difficulty=0.1) == "small big mid top"
    assert plan_model_order(make_config(), difficulty=0.9) == "mid top small big"
    assert plan_model_order(make_config(threshold=0.95), difficulty=0.9) == "small big mid top"
    assert plan_model_order(make_config(), difficulty=0.9, category="personal") == "small big"


def test_decisions_apply_by_priority_with_unconditional_decision_last():
    keywords = frozenset({"any"})
    assert plan_model_order(CONFIG_WITH_RULES) == "big small"
    assert plan_model_order(CONFIG_WITH_RULES, keywords=keywords) == "top small big"
    assert plan_model_order(CONFIG_WITH_RULES, keywords=keywords, category="code", length=600) == "small big"
    assert plan_model_order(CONFIG_WITH_RULES, difficulty=0.95) == "mid top small big"


def test_precedence_is_lock_then_requested_model_then_decision_then_escalation():
    keywords = frozenset({"any"})
    assert plan_model_order(CONFIG_WITH_RULES, RoutingContext("top", PRIVATE), keywords=keywords) == "small big"
    assert plan_model_order(CONFIG_WITH_RULES, RoutingContext("mid"), keywords=keywords).startswith("mid")
    assert plan_model_order(CONFIG_WITH_RULES, keywords=keywords, misses=1).startswith("top")
    assert plan_model_order(CONFIG_WITH_RULES, misses=1).startswith("mid")


def test_correction_selects_next_model_in_escalation_order():
    assert plan_model_order(make_config(), misses=1).startswith("big")
    assert plan_model_order(make_config(), RoutingContext(last_model="big"), misses=1).startswith("mid")
    assert plan_model_order(make_config(), RoutingContext(last_model="mid"), misses=2).startswith("mid")
    assert plan_model_order(make_config(), RoutingContext(last_model="top"), misses=1).startswith("top")
    assert plan_model_order(CONFIG_WITH_ROUTES, misses=1).startswith("top")


def test_category_selects_configured_route():
    assert plan_model_order(CONFIG_WITH_ROUTES, category="code") == "top small big mid"


def test_small_model_tier_applies_only_to_first_message():
    assert plan_model_order(CONFIG_WITH_ROUTES, confidence=0.9).startswith("mid")
    assert plan_model_order(CONFIG_WITH_ROUTES, confidence=0.9, fresh=False).startswith("small")


@pytest.mark.parametrize(
    ("text", "expected_signals"),
    [("DEBUG it", {"any"}), ("debugger", set()), ("in C++?", {"any"}), ("cafe", set()), ("The or CAFÉ", {"both"})],
)
def test_keyword_signals_match_normalized_whole_words(text, expected_signals):
    assert IntentMatcher(CONFIG_WITH_RULES.routing).match(text)[1] == expected_signals


signals_strategy = st.builds(
    Signals,
    category=st.sampled_from(CATEGORIES),
    confidence=st.floats(0, 1),
    difficulty=st.floats(0, 1),
    misses=st.integers(0, 3),
    fresh=st.booleans(),
    intents=st.frozensets(st.sampled_from(["cloud", "claude", "local"])),
    keywords=st.frozensets(st.sampled_from(["any", "both"])),
    advised_model=st.sampled_from([None, "top", "unknown"]),
)
context_strategy = st.builds(
    RoutingContext,
    requested_model=st.sampled_from(["auto", "local", "cloud", *MODEL_NAMES]),
    lock=st.sampled_from([PUBLIC, PRIVATE, Label(Level.SEALED, "marker")]),
    models_in_cooldown=st.frozensets(st.sampled_from(MODEL_NAMES)),
    last_model=st.sampled_from([None, "removed", *MODEL_NAMES]),
    mid_turn=st.booleans(),
)


@given(signals_strategy, context_strategy, st.sampled_from([make_config(), CONFIG_WITH_RULES, CONFIG_WITH_ROUTES]))
def test_plan_respects_lock_and_always_has_local_step(signals, routing_context, config):
    plan = make_plan(signals, routing_context, config)
    locations = {step.location for step in plan.steps}
    assert "local" in locations
    assert plan.reason
    assert len({step.model for step in plan.steps}) == len(plan.steps)
    if not routing_context.lock.public or routing_context.requested_model == "local" or "local" in signals.intents:
        assert locations == {"local"}
