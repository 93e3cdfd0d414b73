"""Stay-local instructions, and requests for an outside service, in the matcher and through the router."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.config.loader import parse_config
from ivy_router.config.routing import RoutingConfig
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.state.signals import Signals
from ivy_router.tools.triggers import TriggerMatcher
from tests.support.factories import EASY_PROMPTS, HARD_PROMPT
from tests.support.router import LOCAL_MODEL, make_model_configs

INTENT_MATCHER = IntentMatcher(RoutingConfig(intents={"cloud": ["think hard", "@big"], "local": ["code bleu"]}))
EGRESS_INTENTS = {"cloud", "claude", "delegate", "search"}


def load_messages(file_name):
    lines = (Path(__file__).with_name("data") / file_name).read_text(encoding="utf-8").splitlines()
    return [line.replace("\\n", "\n") for line in lines if not line.startswith("# ")]


def match_intents(text):
    return INTENT_MATCHER.match(text)[0]


INSTRUCTIONS = load_messages("stay_local.txt")


@pytest.mark.parametrize("text", INSTRUCTIONS)
def test_instruction_sets_only_the_local_intent(text):
    assert match_intents(text) == {"local"}


@pytest.mark.parametrize("text", load_messages("not_stay_local.txt"))
def test_near_miss_does_not_set_the_local_intent(text):
    assert "local" not in match_intents(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ask the cloud.", "cloud"),
        ("I don't know, ask the cloud", "cloud"),
        ("No, ask the cloud.", "cloud"),
        ("What is a quasar? Please ask the cloud.", "cloud"),
        ("what is a quasar\nask the cloud", "cloud"),
        ("what is a quasar ask the cloud please", "cloud"),
        ("Ask the cloud what a quasar is?", "cloud"),
        ("Ask the cloud if 91 is prime.", "cloud"),
        ("Ask the cloud, no rush.", "cloud"),
        ("For this one, use your best model.", "cloud"),
        ("Tu peux demander au cloud ?", "cloud"),
        ("Je ne sais pas, demande au cloud.", "cloud"),
        ("Think hard: what is a quasar?", "cloud"),
        ("Explain quasars @big", "cloud"),
        ("Can you ask Claude?", "claude"),
        ("Could you please just ask Claude about it?", "claude"),
        ("I'd like you to ask Claude.", "claude"),
        ("Let's ask Claude.", "claude"),
        ("Go ahead and ask Claude.", "claude"),
        ("Don't forget to ask Claude.", "claude"),
        ("Ask Claude why my code doesn't compile.", "claude"),
        ("Ask Claude not to use regex.", "claude"),
        ('Ask Claude what "quasar" means.', "claude"),
        ("N'hésite pas à demander à Claude.", "claude"),
        ("Delegate this: write a parser.", "delegate"),
        ("Search the web for otters.", "search"),
        ("What is the latest news about otters?", "search"),
    ],
)
def test_affirmative_request_is_recognized(text, expected):
    assert match_intents(text) == {expected}


@pytest.mark.parametrize(
    "text",
    [
        "Should I ask the cloud?",
        "Ask the cloud?",
        "Did you ask Claude?",
        "Why did you ask Claude?",
        "Do you need to ask the cloud?",
        "Maybe ask the cloud.",
        "If you can't do it, ask the cloud.",
        "Ask the cloud only if it is hard.",
        "Ask the cloud if you need to.",
        "My colleague said to ask Claude.",
        "My colleague wrote:\nAsk Claude.",
        "Ask Claude, she said.",
        'The button is labelled "Ask Claude".',
        "The button is labelled ‘ask the cloud’.",
        "> Ask the cloud.\n\nWhat does that mean?",
        "```\nask the cloud\n```",
        "I use Claude at work.",
        "People use Claude for coding.",
        "I have Claude installed.",
        "Mon collègue demande à Claude.",
        "Si tu bloques, demande au cloud.",
        "Should I think hard?",
        "If it fails, think hard.",
        "Don't search the web.",
        "Answer without a web search.",
        "Should I search the web?",
        "Ne cherche pas sur internet.",
    ],
)
def test_mention_is_not_a_request(text):
    assert match_intents(text) == set()


@pytest.mark.parametrize("text", ["Don't think hard.", "Think hard? No.", "Code bleu. Ask the cloud.", "Never @big"])
def test_configured_local_phrase_or_refused_cloud_phrase_stays_local(text):
    assert match_intents(text) == {"local"}


@given(
    instruction=st.sampled_from([text for text in INSTRUCTIONS if "```" not in text]),
    prefix=st.sampled_from(["", "Ask the cloud.\n\n", f"{HARD_PROMPT}\n\n" * 30]),
    suffix=st.sampled_from(["", "\n\nAsk Claude.", f"\n\n{HARD_PROMPT}" * 30]),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    apostrophe=st.sampled_from("'’"),
)
def test_instruction_applies_at_any_position_and_overrides_requests(
    instruction, prefix, suffix, line_ending, apostrophe
):
    text = f"{prefix}{instruction}{suffix}".replace("\n", line_ending).replace("'", apostrophe)
    assert match_intents(text) == {"local"}


@given(
    negation=st.sampled_from(
        ["Never", "Don’t", "dont", "You must not", "No need to", "I'd rather you didn't", "Do not\n"]
    ),
    phrase=st.sampled_from(["ask the cloud", "use Claude", "delegate this", "search the web", "think hard", "ask GPT"]),
)
def test_negated_phrase_is_never_a_request(negation, phrase):
    assert match_intents(f"{negation} {phrase}.").isdisjoint(EGRESS_INTENTS)


def test_instruction_is_found_at_the_end_of_a_megabyte():
    assert match_intents("Why can't it reach the cloud? " * 35_000 + "Keep this local.") == {"local"}


@pytest.mark.parametrize(
    ("text", "category", "expected"),
    [
        ("Check the forecast.", "chat", ["ivy_web_search"]),
        ("Don't check the forecast.", "chat", []),
        ("What is the price of copper?", "web_lookup", ["ivy_web_search"]),
        ("Don't search the web. What is the price of copper?", "web_lookup", []),
    ],
)
def test_refused_search_is_not_proposed(local, cloud, text, category, expected):
    search = {"provider": "duckduckgo", "keywords": ["forecast"]}
    config = parse_config({"models": make_model_configs(local, cloud), "tools": {"ivy_web_search": search}})
    proposals = TriggerMatcher(config).propose_tools(Signals(category=category), text)
    assert [proposal.tool for proposal in proposals] == expected


@pytest.mark.parametrize("model", ["auto", "cloud"])
@pytest.mark.parametrize(
    "instruction",
    [
        "Never send this to the cloud.",
        "Ask Claude? No way.",
        "[PRIVATE]",
        "This is under NDA.",
        "nenvoie pas ca a Claude.",
    ],
)
def test_cloud_receives_nothing_after_an_instruction(router, local, cloud, instruction, model):
    router.send_chat(f"{instruction} {HARD_PROMPT}", model)
    assert local.has_received("Nesterov")
    assert not cloud.received


def test_cloud_receives_nothing_for_a_mention(router, cloud):
    assert router.send_chat(f"Should I ask the cloud? {EASY_PROMPTS[0]}").model == LOCAL_MODEL
    assert not cloud.received


@pytest.mark.parametrize(
    "text", [f"Use a private method and a thread-local buffer. {HARD_PROMPT}", f"Can you ask Claude? {EASY_PROMPTS[0]}"]
)
def test_cloud_receives_a_near_miss_and_an_explicit_request(router, cloud, text):
    router.send_chat(text)
    assert cloud.has_received(text)
