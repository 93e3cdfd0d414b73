"""A serialized event holds every input of the routing decision."""

from types import SimpleNamespace
from typing import get_args

import orjson
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from ivy_router.config.loader import parse_config
from ivy_router.nodes.context import RunContext
from ivy_router.routing.plan import make_plan
from ivy_router.state.codes import LabelRule
from ivy_router.state.events import TurnEvent
from ivy_router.state.labels import PUBLIC, Label, Level
from ivy_router.state.plan import RoutingContext
from ivy_router.state.reply import Answerer, Reply
from ivy_router.state.signals import CATEGORIES, Intent, Signals
from ivy_router.telemetry.recorder import EventBuilder
from ivy_router.telemetry.simulation import simulate_routing
from tests.support.router import CLOUD_MODEL

MODELS = [
    {"name": "small", "provider": "ollama", "model": "small"},
    {"name": "large", "provider": "ollama", "model": "large"},
    {"name": CLOUD_MODEL, "provider": "deepseek", "model": "m", "price": {"input": 1.0, "output": 1.0}},
]
ROUTING = {
    "signals": {"keywords": [{"name": "données", "keywords": ["sql"]}]},
    "decisions": [{"name": "data", "conditions": [{"type": "keyword", "name": "données"}], "model_refs": ["large"]}],
}
RECORDED_CONFIG = parse_config({"models": MODELS, "routing": ROUTING})
NEW_CONFIG = parse_config(
    {"models": MODELS[::-1], "routing": ROUTING | {"threshold": 0.2, "light": {"model": "small"}}}
)
EVENT_ADAPTER = TypeAdapter(TurnEvent)

MODEL_NAMES = st.sampled_from([model["name"] for model in MODELS])
SIGNALS = st.builds(
    Signals,
    category=st.sampled_from(CATEGORIES),
    confidence=st.floats(0, 1),
    difficulty=st.floats(0, 1),
    length=st.integers(0, 3000),
    misses=st.integers(0, 3),
    leans_on_reply=st.booleans(),
    fresh=st.booleans(),
    intents=st.frozensets(st.sampled_from(get_args(Intent)), max_size=1),
    keywords=st.frozensets(st.just("données")),
    advised_model=st.none() | MODEL_NAMES,
)
ROUTING_CONTEXTS = st.builds(
    RoutingContext,
    requested_model=st.just("auto") | st.sampled_from(["local", "cloud"]) | MODEL_NAMES,
    lock=st.sampled_from(
        [PUBLIC, PUBLIC, Label(Level.PRIVATE, LabelRule.TOPIC), Label(Level.SEALED, LabelRule.MARKER_ADULT)]
    ),
    reply_withheld=st.booleans(),
    request_withheld=st.booleans(),
    models_in_cooldown=st.frozensets(MODEL_NAMES, max_size=1),
    last_model=st.none() | MODEL_NAMES,
    mid_turn=st.booleans(),
)


def build_recorded_event(signals, routing_context, plan):
    """Return the event of an answered turn, after a round trip through JSON."""
    services = SimpleNamespace(config=RECORDED_CONFIG, gate=SimpleNamespace(channels=()))
    reply = Reply(Answerer("", "local", "", ""), "")
    state = {"signals": signals, "situation": routing_context, "plan": plan, "step": 0, "outcome": reply}
    event = EventBuilder(services).build_event(RunContext(services, last_state=state | {"trail": [("call", 0)]}), None)
    return EVENT_ADAPTER.validate_json(orjson.dumps(event), strict=True)


@given(SIGNALS, ROUTING_CONTEXTS)
def test_simulation_selects_same_model_as_live_routing(signals, routing_context):
    recorded_plan = make_plan(signals, routing_context, RECORDED_CONFIG)
    turn = build_recorded_event(signals, routing_context, recorded_plan)
    assert simulate_routing([turn], RECORDED_CONFIG)["changes"] == []

    new_model = make_plan(signals, routing_context, NEW_CONFIG).steps[0].model
    expected_models = [] if new_model == recorded_plan.steps[0].model else [new_model]
    changes = simulate_routing([turn], NEW_CONFIG)["changes"]
    assert [change["now"]["model"] for change in changes] == expected_models
