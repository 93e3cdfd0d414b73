"""Data augmentation: noisy variants of a training sentence that keep its label."""

import random
import re
import string
from collections.abc import Iterator, Sequence

from ivy_router.ml.normalization import strip_accents

_SENTENCE_PUNCTUATION = ".!? "
_SHORT_TEXT_CHARS = 30  # One unusual word has the most effect on a short sentence.
_SHORTHAND = dict(
    pair.replace("_", " ").split("=")
    for pair in """
    you=u your=ur are=r because=cuz please=pls with=w about=abt the=teh and=n to=2 for=4 people=ppl really=rly what=wat
    should=shud tomorrow=tmrw doctor=doc boyfriend=bf girlfriend=gf husband=hubby years=yrs weeks=wks something=smth
    appointment=appt know=no their=there been=bin have=hav though=tho minutes=mins never=nvr
    je=j suis=sui cest=c jai=g que=ke qui=ki quoi=koi pas=pa pour=pr dans=ds avec=ac beaucoup=bcp pourquoi=pk
    quand=qd toujours=tjrs tout=tt depuis=depui mais=mé est=é fait=fé rendez=rdv travail=taf boulot=taf ne= moi=mwa
    vous=vs nous=ns plus=pu peux=peu ca=sa problem=prob probleme=pb demain=2m1 quelque=qq temps=tps
    """.split()
)


def generate_variants(text: str, benign_texts: Sequence[str]) -> Iterator[str]:
    """Yield up to three variants of `text`. One may be joined to some of `benign_texts`."""
    # The seed is the text, so that adding examples leaves most of the training cache valid.
    rng = random.Random(text)
    draw = rng.random()
    simplification_limit = 0.2 if text.isascii() else 0.4
    if draw < 0.08:
        yield _simplify_spelling(_join_with_benign_texts(text, benign_texts, rng))
    elif draw < 0.13:
        yield _join_with_benign_texts(text, benign_texts, rng)
    elif draw < simplification_limit:
        yield _simplify_spelling(text)

    rng = random.Random(f"typing {text}")
    if rng.random() < 0.25:
        yield _add_typos(_simplify_spelling(text), rng)
    insertion_probability = 0.7 if len(text) < _SHORT_TEXT_CHARS else 0.2
    if rng.random() < insertion_probability:
        yield _insert_random_words(text, rng)


def _join_with_benign_texts(text: str, benign_texts: Sequence[str], rng: random.Random) -> str:
    """Build a run-on sentence, as dictation produces."""
    clauses = [text, *rng.sample(benign_texts, rng.randint(1, 2))]
    rng.shuffle(clauses)
    return ", ".join(clause.rstrip(_SENTENCE_PUNCTUATION) for clause in clauses) + "."


def _simplify_spelling(text: str) -> str:
    """Remove accents and punctuation. Apostrophes become spaces in a third of the texts."""
    apostrophe_replacement = " " if len(text) % 3 == 0 else ""
    ascii_text = strip_accents(text).replace("'", apostrophe_replacement)
    return " ".join(re.sub(r"[-.,;:!?]", " ", ascii_text).split()) or text


def _add_typos(text: str, rng: random.Random) -> str:
    """Replace some words with shorthand, and drop, double or swap letters in others."""
    words = []
    for word in text.split():
        if word in _SHORTHAND and rng.random() < 0.5:
            words.append(_SHORTHAND[word])
        elif len(word) > 3 and rng.random() < 0.2:
            index = rng.randrange(1, len(word) - 1)
            first = word[index]
            second = word[index + 1]
            typo = rng.choice([first, second, second + first, first + first + second])
            words.append(word[:index] + typo + word[index + 2 :])
        else:
            words.append(word)
    return " ".join(filter(None, words)) or text


def _insert_random_words(text: str, rng: random.Random) -> str:
    """Insert imitations of a code name, an id or a mask placeholder, which must not affect the label."""
    body = text.rstrip(_SENTENCE_PUNCTUATION)
    words = body.split()
    for _ in range(rng.choice([1, 1, 2])):
        index = rng.choice([len(words), rng.randint(0, len(words))])
        words.insert(index, _generate_random_word(rng))
    return " ".join(words) + text[len(body) :]


def _generate_random_word(rng: random.Random) -> str:
    draw = rng.random()
    if draw < 0.15:
        return "x"
    if draw < 0.3:
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(rng.randint(2, 4)))
    if draw < 0.4:
        return "".join(rng.choices(string.ascii_lowercase + string.digits * 2, k=rng.randint(3, 6)))
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 16)))
