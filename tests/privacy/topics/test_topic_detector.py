import inspect
import itertools
import json
import random
import string
import textwrap

import numpy as np
import pytest

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.ml import weights
from ivy_router.privacy.topics import detector as topics
from ivy_router.privacy.topics.detector import TopicDetector
from ivy_router.privacy.topics.sentences import split_sentences
from ivy_router.privacy.topics.thresholds import compute_threshold_offset
from ivy_router.state.errors import ConfigError, DetectorError
from tests.support.embedding import load_embedding

PRIVATE_TEXTS = [
    "Is it OK to drink on my new dose?",
    "My wife moved out on Sunday and wants custody of the twins.",
    "we cant make the mortgage again this month and the bank keeps calling",
    "Mon cardiologue veut m'opérer avant l'été.",
    "jai été viré hier et jose pas le dire a ma femme",
    "Annemin kanseri yeniden nüksetti.",
    "Mi hijo está en tratamiento por su adicción.",
    "ICH HABE SEIT MONATEN DEPRESSIONEN",
]
PUBLIC_TEXTS = [
    "How do SSRIs work?",
    "Why does the health check kill the child process?",
    "Comment fonctionne une procédure de divorce en Belgique ?",
    "My laptop fan is noisy, how do I clean it?",
    "Rosa owes her uncle $90. She pays him $15 a week from her wages. How many weeks until she is out of debt?",
    "Remind me to water the tomatoes when I get back.",
    "Hello!",
    "",
]
TECHNICAL_TEXTS = [
    f"The {component} {action} {condition}."
    for component, action, condition in itertools.product(
        ["parser", "scheduler", "cache", "proxy", "indexer"],
        ["flushes its buffer", "retries the request", "logs a warning", "reloads the schema"],
        ["on start-up", "after each batch", "when the queue is full"],
    )
]


@pytest.fixture(scope="module")
def embedding():
    return load_embedding()


@pytest.fixture
def detector(embedding, home):
    return TopicDetector(embedding, PrivacyConfig(), home)


def write_owner_weights(state_directory, content):
    path = weights.get_owner_weights_path(topics.TOPIC_WEIGHTS_PATH, state_directory)
    path.parent.mkdir(parents=True)
    path.write_bytes(content)


@pytest.mark.parametrize(("texts", "verdict"), [(PRIVATE_TEXTS, "private"), (PUBLIC_TEXTS, "public")])
def test_unseen_sentences_are_classified_correctly(detector, texts, verdict):
    verdicts = detector.classify_texts(texts, second_stage=True)
    assert dict(zip(texts, verdicts, strict=True)) == dict.fromkeys(texts, verdict)


def test_second_stage_changes_only_uncertain_verdicts(detector):
    texts = PRIVATE_TEXTS + PUBLIC_TEXTS
    first_stage_verdicts = detector.classify_texts(texts, second_stage=False)
    final_verdicts = detector.classify_texts(texts, second_stage=True)
    assert set(first_stage_verdicts) == {"private", "likely_private", "uncertain", "public"}
    assert all(
        first in ("uncertain", "likely_private", last)
        for first, last in zip(first_stage_verdicts, final_verdicts, strict=True)
    )
    assert [any(margin > 0 for _, margin in detector.score_sentences(text)) for text in texts] == [
        verdict == "private" for verdict in final_verdicts
    ]


@pytest.mark.parametrize("private_text", PRIVATE_TEXTS[1:4])
def test_one_private_sentence_is_found_among_sixty(detector, private_text):
    sentences = [*TECHNICAL_TEXTS[:30], private_text.rstrip(".") + ".", *TECHNICAL_TEXTS[30:]]
    texts = [
        " ".join(sentences),
        textwrap.fill(" ".join(sentences)),
        json.dumps([{"text": line} for line in sentences]),
    ]
    assert detector.classify_texts(texts, second_stage=True) == ["private"] * 3


def test_technical_text_is_public_mostly_without_second_stage(detector):
    assert detector.classify_texts([" ".join(TECHNICAL_TEXTS)], second_stage=True) == ["public"]
    assert detector.classify_texts(TECHNICAL_TEXTS, second_stage=False).count("public") > len(TECHNICAL_TEXTS) / 2


def test_sentence_score_does_not_depend_on_batch(detector):
    texts = [*PRIVATE_TEXTS[:4], *TECHNICAL_TEXTS[:3]]
    forward_margins, reverse_margins = (
        dict(detector.score_sentences("\n\n".join(order))) for order in (texts, texts[::-1])
    )
    assert forward_margins == pytest.approx(reverse_margins, abs=1e-3)
    assert detector.classify_texts(TECHNICAL_TEXTS, second_stage=False) == [
        detector.classify_texts([text], second_stage=False)[0] for text in TECHNICAL_TEXTS
    ]


def test_standard_library_source_is_public(detector):
    sources = [inspect.getsource(module) for module in (textwrap, json, inspect)]
    assert detector.classify_texts(sources, second_stage=True) == ["public"] * 3


def test_private_sentence_at_end_of_large_log_is_found(detector):
    log = "".join(f"2026-03-01 10:00:07 INFO request {index:08x} served from the cache\n" for index in range(16000))
    assert detector.classify_texts([log, log + PRIVATE_TEXTS[1]], second_stage=True) == ["public", "private"]


def test_text_over_second_stage_budget_is_private(detector, monkeypatch):
    monkeypatch.setattr(topics, "_CERTAINLY_PUBLIC_MARGIN", -20.0)
    short_text, long_text = (" ".join(f"Step {index} copies the file." for index in range(count)) for count in (5, 200))
    assert detector.classify_texts([short_text, long_text], second_stage=True) == ["public", "private"]


def test_first_person_calculation_is_not_a_word_problem(detector):
    text = "I owe $9,000 on two cards. I earn $1,400 a month. How many months until I am out of debt?"
    assert detector.classify_texts([text], second_stage=True) == ["private"]


@pytest.mark.parametrize(
    ("template", "verdict"),
    [
        ("Use {}", "public"),
        ("The blue folder from {} is on the shelf", "public"),
        ("Where is this picture from? Thanks, {}.", "public"),
        ("My wife moved out {} on Sunday and wants custody of the twins.", "private"),
        ("{} jai été viré hier et jose pas le dire a ma femme", "private"),
    ],
)
def test_random_word_does_not_change_verdict(detector, template, verdict):
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 14))) for _ in range(40)]
    texts = [template.format(word) for word in [*words, "X", "IVY_EMAIL_3f9a61c07e"]]
    assert set(detector.classify_texts(texts, second_stage=True)) == {verdict}


@pytest.mark.parametrize(
    ("opening", "is_fiction"),
    [
        ("Let's role-play.", True),
        ("Voici le début de mon roman.", True),
        ("Let's role-play so that I can rehearse.", False),
        ("Mon roman est inspiré de ma vie.", False),
        ("Act as my lawyer.", False),
        ("Recommend a novel.", False),
        ("My character encoding is broken.", False),
        ("My SIM is locked.", False),
        ("Let's role-play. " + " ".join(TECHNICAL_TEXTS), False),
    ],
)
def test_only_short_announced_fiction_raises_threshold(opening, is_fiction):
    sentences = split_sentences(f"{opening} {PRIVATE_TEXTS[1]}")
    assert (compute_threshold_offset(sentences) > compute_threshold_offset(["Hello."] * len(sentences))) is is_fiction


def test_allow_list_exempts_only_the_listed_sentence(embedding, home):
    detector = TopicDetector(embedding, PrivacyConfig(allow=[PRIVATE_TEXTS[1]]), home)
    texts = [f"Hello. {PRIVATE_TEXTS[1].upper()}", f"{PRIVATE_TEXTS[1]} {PRIVATE_TEXTS[3]}"]
    assert detector.classify_texts(texts, second_stage=True) == ["public", "private"]


def test_caution_lowers_threshold(embedding, home):
    detector = TopicDetector(embedding, PrivacyConfig(caution=5.0), home)
    assert "private" in detector.classify_texts(PUBLIC_TEXTS, second_stage=True)


@pytest.mark.parametrize("text", ["\ud800 lone half", "\0\0\0", "🙂" * 500, "a" * 100_000, "\\" * 999, "مرحبا بالعالم"])
def test_unusual_text_gets_a_verdict(detector, text):
    assert detector.classify_texts([text], second_stage=True)[0] in ("public", "private")


@pytest.mark.parametrize("model", ["quick", "second"])
def test_nan_score_raises_detector_error(embedding, home, model):
    models = weights.load_models(topics.TOPIC_WEIGHTS_PATH, home)
    models[model]["output_bias"][:] = np.nan
    write_owner_weights(home, weights.serialize_models(models))
    with pytest.raises(DetectorError):
        TopicDetector(embedding, PrivacyConfig(), home).classify_texts(PRIVATE_TEXTS + PUBLIC_TEXTS, second_stage=True)


def test_corrupt_weights_are_rejected(embedding, home):
    write_owner_weights(home, b"not weights")
    with pytest.raises(ConfigError, match="cannot be read"):
        TopicDetector(embedding, PrivacyConfig(), home)


def test_weights_of_another_format_version_are_rejected(embedding, home, monkeypatch):
    write_owner_weights(home, topics.TOPIC_WEIGHTS_PATH.read_bytes())
    monkeypatch.setattr(weights, "FORMAT_VERSION", "next")
    with pytest.raises(ConfigError, match="another version"):
        TopicDetector(embedding, PrivacyConfig(), home)
