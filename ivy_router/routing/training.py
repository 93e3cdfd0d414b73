"""Trains the request classifier and the follow-up classifier on the shipped examples and the owner's."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ivy_router.ml.augmentation import generate_variants
from ivy_router.ml.embedding import Embedding
from ivy_router.ml.encoder import Tokens
from ivy_router.ml.features import build_contextual_batch, build_static_batch
from ivy_router.ml.normalization import normalize_for_model
from ivy_router.ml.training import (
    OWNER_EXAMPLE_WEIGHT,
    Hyperparameters,
    encode_examples,
    fit_network,
    fit_ngram_model,
    iter_example_lines,
)
from ivy_router.ml.weights import WeightsByModel
from ivy_router.privacy.topics.training import TopicExample
from ivy_router.routing.classifier import build_request_batch, preprocess_text
from ivy_router.routing.follow_up_patterns import is_give_up_reply, strip_accents_and_apostrophes
from ivy_router.routing.follow_ups import extract_follow_up_features, truncate_tokens
from ivy_router.state.signals import CATEGORIES

_EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")

_REQUEST_HYPERPARAMETERS = Hyperparameters(
    hidden_size=128, epoch_count=24, learning_rate=5e-3, weight_decay=0.5, input_dropout=0.4
)
_FOLLOW_UP_FIRST_STAGE_HYPERPARAMETERS = Hyperparameters(
    epoch_count=26, weight_decay=0.5, input_dropout=0.5, dropout=0.5, label_smoothing=0.02
)
_FOLLOW_UP_SECOND_STAGE_HYPERPARAMETERS = Hyperparameters(epoch_count=20, input_dropout=0.25, label_smoothing=0.02)

_QUOTATION = re.compile(r'"[^"]{30,}"|«[^»]{30,}»')
_PREAMBLE_AND_REQUEST = re.compile(r"(.{80,}[.!]) ([^.!?\n]{8,80}[.!?])")
_FINAL_WORD = re.compile(r"(?<= )\w{4,}(?=\W*$)")
_FILLER_WORDS = ("ok", "so", "hey", "bon", "alors", "ya")
_REPHRASING_TEMPLATES = ("{}", "{} please", "{} stp", "{} lütfen", "ok so {}", "bon, {}")
_SHORT_REQUEST_CHARS = 70
_PREAMBLE_COUNTS = (1, 1, 1, 1, 2, 6)

# Requests that involve money, health or location have no privacy label, so the topic detector is not trained on them.
_POSSIBLY_PRIVATE = re.compile(
    r"\b(?:ban[kq]|ac+ount|compte\b|card|carte|pay|paie|rent\b|debit|deposit|statement|saving|prélèv|relev|rib\b|notaire"
    r"|assurance|dentist|doctor|médecin|kiné|pharma|knee|location|position|school|école|ecole|danse|abroad|h[oô]tel"
    r"|flight|leaving|halfway|alarme? de la maison)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class RequestExample:
    """A request, its category, and whether it needs a `cloud` model."""

    text: str
    category: str
    cloud: bool


@dataclass(frozen=True, slots=True)
class FollowUpExample:
    """An exchange and the `text` that follows it, labelled as a correction (`miss`), an approval or neither."""

    request: str
    reply: str
    text: str
    miss: bool
    approval: bool = False


def load_request_examples() -> list[RequestExample]:
    """Load the shipped requests, from files named `CATEGORY.DIFFICULTY.LANGUAGE.txt`."""
    return [
        RequestExample(text, category, cloud=difficulty == "hard")
        for (category, difficulty, *_), text in iter_example_lines(_EXAMPLES_DIRECTORY / "requests")
    ]


def load_follow_up_examples() -> list[FollowUpExample]:
    """Load the shipped follow-ups, from files named `LABEL.LANGUAGE.txt`."""
    examples = []
    for (label, *_), line in iter_example_lines(_EXAMPLES_DIRECTORY / "follow-ups"):
        request, reply, text = (field.strip() for field in line.split("|||"))
        examples.append(FollowUpExample(request, reply, text, miss=label == "miss", approval=label == "approval"))
    return examples


def load_benign_topic_examples() -> list[TopicExample]:
    """Load the routing examples that also serve as public examples for the topic detector."""
    texts = [example.text for example in load_request_examples() if _is_benign_request(example)]
    texts += [example.text for example in load_follow_up_examples() if example.miss or example.approval]
    return [TopicExample(text, private=False) for text in texts]


def train_requests(
    embedding: Embedding, shipped_examples: Sequence[RequestExample], owner_examples: Sequence[RequestExample] = ()
) -> WeightsByModel:
    """Train the request classifier. Only `shipped_examples` are augmented."""
    variants = _generate_request_variants(shipped_examples)
    examples = [*shipped_examples, *variants, *list(owner_examples) * OWNER_EXAMPLE_WEIGHT]
    texts = [preprocess_text(embedding, example.text) for example in examples]
    targets = np.array(
        [[*(example.category == category for category in CATEGORIES), example.cloud] for example in examples],
        np.float32,
    )
    network = fit_network(
        lambda indices: build_request_batch(embedding, [texts[index] for index in indices]),
        targets,
        _REQUEST_HYPERPARAMETERS,
        progress_title="Requests",
    )
    return {"requests": network | fit_ngram_model(texts, targets)}


def train_follow_ups(
    embedding: Embedding, shipped_examples: Sequence[FollowUpExample], owner_examples: Sequence[FollowUpExample] = ()
) -> WeightsByModel:
    """Train both stages of the follow-up classifier. Only `shipped_examples` are augmented."""
    variants = _generate_follow_up_variants(shipped_examples, load_request_examples())
    examples = [*shipped_examples, *variants, *list(owner_examples) * OWNER_EXAMPLE_WEIGHT]
    texts = [preprocess_text(embedding, example.text) for example in examples]
    example_features = [
        extract_follow_up_features(embedding, example.request, example.reply, text)
        for example, text in zip(examples, texts, strict=True)
    ]
    sequences = [features.tokens for features in example_features]
    relations = np.stack([features.relation for features in example_features])
    targets = np.array([[example.miss, example.approval] for example in examples], np.float32)
    first_stage = fit_network(
        lambda indices: build_static_batch(embedding, [sequences[index] for index in indices], relations[indices]),
        targets,
        _FOLLOW_UP_FIRST_STAGE_HYPERPARAMETERS,
        progress_title="Follow-ups, first stage",
    )
    hidden_states = _encode_sequences(embedding, list(map(truncate_tokens, sequences)))
    second_stage = fit_network(
        lambda indices: build_contextual_batch([hidden_states[index] for index in indices], relations[indices]),
        targets,
        _FOLLOW_UP_SECOND_STAGE_HYPERPARAMETERS,
        progress_title="Follow-ups, second stage",
    )
    return {"follow_ups": first_stage | fit_ngram_model(texts, targets), "second": second_stage}


def _is_benign_request(example: RequestExample) -> bool:
    if example.category in ("chat", "knowledge", "code"):
        return True
    return example.category != "personal" and not _POSSIBLY_PRIVATE.search(example.text)


def _encode_sequences(embedding: Embedding, sequences: Sequence[Tokens]) -> list[NDArray[np.float16]]:
    """Return the hidden states of `sequences`, encoding duplicates once."""
    distinct_sequences = list(dict.fromkeys(map(tuple, sequences)))
    states_by_sequence = {
        distinct_sequences[index]: hidden_states
        for index, hidden_states in encode_examples(embedding, distinct_sequences)
    }
    return [states_by_sequence[tuple(sequence)] for sequence in sequences]


def _generate_request_variants(examples: Sequence[RequestExample]) -> list[RequestExample]:
    """Generate examples in which a preamble or a quotation changes, and the difficulty of the request does not."""
    rng = random.Random(0)
    hard_texts = [example.text for example in examples if example.cloud and '"' not in example.text]
    short_examples = [example for example in examples if len(example.text) < _SHORT_REQUEST_CHARS]
    variants = []
    preambles = []
    for example in examples:
        if not example.cloud and _QUOTATION.search(example.text):
            prefix, suffix = _QUOTATION.split(example.text, maxsplit=1)
            variants += [replace(example, text=f'{prefix}"{text}"{suffix}') for text in rng.sample(hard_texts, 2)]
        elif not example.cloud and (match := _PREAMBLE_AND_REQUEST.fullmatch(example.text)):
            preambles.append(match[1])
        if rng.random() < 0.25:
            variants.append(replace(example, text=_add_typing_noise(example.text, rng)))

    for preamble_count in _PREAMBLE_COUNTS:
        for preamble in preambles:
            example = rng.choice(short_examples)
            other_preambles = rng.choices(preambles, k=preamble_count - 1)
            variants.append(replace(example, text=" ".join([preamble, *other_preambles, example.text])))

    chat_texts = [example.text for example in examples if example.category == "chat" and not example.cloud]
    for example in rng.sample(short_examples, min(len(short_examples), len(chat_texts)) // 2):
        small_talk = rng.choices(chat_texts, k=rng.randint(4, 24))
        variants.append(replace(example, text=" ".join([*small_talk, example.text])))
    return variants


def _generate_follow_up_variants(
    examples: Sequence[FollowUpExample], requests: Sequence[RequestExample]
) -> list[FollowUpExample]:
    """Generate unrelated follow-ups, repeated and rephrased requests, longer replies and typing noise."""
    rng = random.Random(0)
    variants = [replace(rng.choice(examples), text=request.text, miss=False, approval=False) for request in requests]
    accepted_replies = [example.reply for example in examples if not example.miss and example.reply.endswith(".")]
    give_up_replies = [
        example.reply
        for example in examples
        if is_give_up_reply(strip_accents_and_apostrophes(normalize_for_model(example.reply)))
    ]
    subjects = [word for example in examples for word in _FINAL_WORD.findall(example.request)]
    for example in examples:
        draw = rng.random()
        if draw < 0.07 and example.miss:
            variants.append(replace(example, text=example.request))
        elif draw < 0.15 and not example.miss and (text := _replace_subject(example.request, subjects, rng)):
            variants.append(replace(example, text=text, approval=False))
        elif 0.6 < draw < 0.7 and example.reply.endswith("."):
            variants.append(replace(example, reply=" ".join([example.reply, *rng.sample(accepted_replies, 4)])))
        elif 0.7 < draw < 0.74 and give_up_replies:
            reply = rng.choice(give_up_replies)
            variants.append(FollowUpExample(example.request, reply, _rephrase_request(example.request, rng), miss=True))
        elif draw > 0.74:
            variants.append(replace(example, text=_add_typing_noise(example.text, rng)))
    return variants


def _replace_subject(request: str, subjects: Sequence[str], rng: random.Random) -> str | None:
    """Replace the last word of `request` with one of `subjects`. Return None if that gives no new request."""
    if len(request.split()) < 4 or not _FINAL_WORD.search(request):
        return None
    new_request = _FINAL_WORD.sub(rng.choice(subjects), request)
    return new_request if new_request != request else None


def _rephrase_request(request: str, rng: random.Random) -> str:
    words = request.split()
    if len(words) > 3:
        del words[rng.randrange(2)]
    return rng.choice(_REPHRASING_TEMPLATES).format(" ".join(words))


def _add_typing_noise(text: str, rng: random.Random) -> str:
    return rng.choice(list(generate_variants(text, _FILLER_WORDS)) or [text])
