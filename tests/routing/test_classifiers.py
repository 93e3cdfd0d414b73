"""The request classifier and the follow-up classifier, with the shipped weights."""

from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ivy_router.routing.classifier import RequestClassifier, preprocess_text
from ivy_router.routing.follow_ups import FollowUpClassifier
from ivy_router.state.signals import CATEGORIES
from tests.support.embedding import load_embedding

SMALL_TALK = "We spent the afternoon in the garden, the weather held, and the neighbours came round with a cake. "
EXCHANGE = ("What is the capital of Peru?", "Lima.")


@pytest.fixture(scope="module")
def embedding():
    return load_embedding()


@pytest.fixture(scope="module")
def classifier(embedding, tmp_path_factory):
    return RequestClassifier(embedding, tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="module")
def follow_ups(embedding, tmp_path_factory):
    return FollowUpClassifier(embedding, tmp_path_factory.mktemp("state"))


@pytest.mark.parametrize(
    ("text", "category", "cloud"),
    [
        ("Good morning, how are you doing?", "chat", False),
        ("Quelle est la capitale de la Bolivie ?", "knowledge", False),
        ("Prove that every planar graph is five-colourable.", "knowledge", True),
        ("How do I reverse a string in JavaScript?", "code", False),
        ("Conçois un allocateur mémoire sans verrou en C++ et prouve sa correction.", "code", True),
        ("Éteins la lumière du garage.", "local_action", False),
        ("What's the weather in Oslo this weekend?", "web_lookup", False),
        ("What is in this photo?", "image", False),
        ("", "chat", False),
    ],
)
def test_requests_are_classified(classifier, text, category, cloud):
    classification = classifier.classify(text)
    assert classification.category == category
    assert (classification.difficulty >= 0.5) is cloud


@pytest.mark.parametrize("repeat_count", [3, 10_000])
def test_long_preamble_does_not_raise_difficulty(classifier, repeat_count):
    assert classifier.classify(SMALL_TALK * repeat_count + "Anyway, set a timer for ten minutes.").difficulty < 0.5


@given(text=st.text(st.characters()))
def test_any_text_gets_valid_classification(classifier, follow_ups, text):
    classification = classifier.classify(text)
    assert classification.category in CATEGORIES
    assert 0 <= classification.confidence <= 1
    assert 0 <= classification.difficulty <= 1
    follow_up = follow_ups.classify(text[::2], text[1::2], text)
    assert not (follow_up.miss and follow_up.approval)


@pytest.mark.parametrize("reply", ["Lima.", "", "Shall I go on?", "Sorry, I can't say."])
@pytest.mark.parametrize(
    "text", ["No, that's not what I meant.", "STILL WRONG", "Non, tu n’as pas compris.", "Hayır, yanlış anladın."]
)
def test_explicit_correction_is_detected_after_any_reply(follow_ups, reply, text):
    assert follow_ups.classify(EXCHANGE[0], reply, text).miss


@pytest.mark.parametrize(
    "text",
    [
        "Thanks! And of Chile?",
        "my build didn't work, why?",
        "Wrong answers in my quiz app are shown in green, how do I style them?",
        "Merci, et quelle est sa population ?",
        "Who painted Guernica?",
    ],
)
def test_new_question_is_not_a_correction(follow_ups, text):
    assert not follow_ups.classify(*EXCHANGE, text).miss


def test_repeated_request_after_failure_is_a_correction(follow_ups):
    request = "Convert the report to a spreadsheet"
    assert follow_ups.classify(request, "Sorry, I couldn't do that.", request).miss


@pytest.mark.parametrize("text", ["Yes, go ahead.", "ok vas-y"])
def test_approval_is_detected(follow_ups, text):
    follow_up = follow_ups.classify("Redesign the billing service", "I would split it in three. Shall I start?", text)
    assert follow_up.approval
    assert follow_up.depends_on_reply
    assert not follow_up.miss


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("translate that", True),
        ("the second option", True),
        ("go ahead", True),
        ("Could you make it shorter?", True),
        ("développe", True),
        ("Tu peux le résumer ?", True),
        ("Bunu Almancaya çevir", True),
        ("Design a queue and prove that it is correct", False),
        ("Translate this into German: the shop opens at nine on weekdays", False),
        ("What time is it in Tokyo?", False),
        ("Name five plants that grow in shade", False),
        ("Quelle est la dernière version de Debian ?", False),
    ],
)
def test_dependence_on_reply_is_detected(follow_ups, text, expected):
    assert follow_ups.classify(*EXCHANGE, text).depends_on_reply is expected


@pytest.mark.parametrize("reply", ["Lima.", "Could you tell me more?", SMALL_TALK * 20])
@pytest.mark.parametrize(
    "text", ["That didn't work.", "wrong city!", "Try again", "Ça ne marche pas.", "C'est pas bon", "Hayır, öyle değil"]
)
def test_complaint_is_a_correction(follow_ups, reply, text):
    assert follow_ups.classify(EXCHANGE[0], reply, text).miss


def test_quiz_answer_is_not_a_correction(follow_ups):
    assert not follow_ups.classify("Ask me something about space", "True or false: Mars has rings?", "False.").miss


@pytest.mark.parametrize(
    "exchange",
    [
        (*EXCHANGE, "What is the capital of Ghana?"),
        ("Qui a peint La Joconde ?", "Léonard de Vinci.", "Qui a peint Le Cri ?"),
        ("how do I zip a folder", "Run zip -r out.zip folder.", "how do I copy a folder"),
        ("Japonya'nın para birimi ne?", "Yen.", "Polonya'nın para birimi ne?"),
    ],
)
def test_same_question_with_new_subject_is_not_a_correction(follow_ups, exchange):
    assert not follow_ups.classify(*exchange).miss


@pytest.mark.parametrize(
    "template",
    [
        "{} xkqzvbwjhtrp",
        "zqxwvkjpfmgh {}",
        "{} (ref blue)",
        "{} [ticket: 4f9a]",
        "{} #48213",
        "Q17 {}",
        "{}\n3f2b8c1e-9d4a-4e7b-a1c6-5b8d2e9f0a37",
    ],
)
@pytest.mark.parametrize("text", ["Who painted Guernica?", "I'm sure it's Cusco.", "Prove the Jordan curve theorem."])
def test_ids_tags_and_gibberish_do_not_change_classification(classifier, follow_ups, template, text):
    assert classifier.classify(template.format(text)) == classifier.classify(text)
    assert follow_ups.classify(*EXCHANGE, template.format(text)) == follow_ups.classify(*EXCHANGE, text)


@pytest.mark.parametrize("text", ["port sha256 to x86 and stm32 by 2030", "rewrite the postgresql strengths (briefly)"])
def test_real_words_and_names_are_not_noise(embedding, text):
    assert preprocess_text(embedding, text) == text


def test_encoder_runs_only_for_uncertain_follow_ups(embedding, tmp_path, monkeypatch):
    compute_hidden_states = Mock(wraps=embedding.encoder.compute_hidden_states)
    monkeypatch.setattr(embedding.encoder, "compute_hidden_states", compute_hidden_states)
    follow_ups = FollowUpClassifier(embedding, tmp_path)
    for text in ("Thanks, that's great.", "Set a timer for ten minutes.", "Écris un haïku sur la pluie.", "Wrong."):
        follow_ups.classify(*EXCHANGE, text)
    compute_hidden_states.assert_not_called()
    for text in ("I thought it was Cusco.", "Hmm, is it though?", "My map has something else."):
        follow_ups.classify(*EXCHANGE, text)
    compute_hidden_states.assert_called()
