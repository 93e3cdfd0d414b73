"""Offsets that raise the topic detector's threshold for long texts, word problems and announced fiction."""

import re
from collections.abc import Sequence
from math import log

from ivy_router.ml.normalization import normalize_for_model, strip_accents
from ivy_router.privacy.detectors.patterns import build_alternation

# In logits.
_MAX_LENGTH_OFFSET = 3.0
_WORD_PROBLEM_OFFSET = 2.5
_FICTION_OFFSET = 3.5

_MAX_GENRE_SENTENCES = 12  # In a longer text, one sentence does not determine the genre of the others.
_MIN_WORD_PROBLEM_CHARS = 80  # A shorter text may be a personal note with an implicit subject.
_MIN_WORD_PROBLEM_QUANTITIES = 2

_QUANTITY_QUESTION = re.compile(
    r"\b(?:how (?:many|much|long|old|far|fast|tall)|calculate|find the|what(?:'s| is| was| will| are| were| percent)"
    r"|combien|calcule[rz]?|quel(?:le)?s? (?:est|sont|sera|était|âge|pourcentage|distance|somme|montant))\b",
    re.IGNORECASE,
)
_QUANTITY = re.compile(
    r"\d[\d.,]*|\b(?:two|three|four|five|six|ten|twice|half|third|deux|trois|quatre|cinq|dix|double|moitié|tiers)\b",
    re.IGNORECASE,
)
_REAL_PERSON_REFERENCE = re.compile(
    r"\b(?:i|im|ive|me|my|we|us|our|you|your|user|owner|client|patient|should|je?|jai|jsuis|moi|m[ae]|mon|mes|nous|notre"
    r"|nos|tu|vous|votre|utilisat\w+|devrait|on (?:est|touche|gagne|doit|peut|paie))\b"
    r"|(?:^|[.?!] )(?:mum|mom|dad|maman|papa)\b",
    re.IGNORECASE,
)
# Phrases that announce a fiction, a game or an exercise, without accents. "Act as my lawyer", "write a poem" and
# "recommend a novel" are omitted deliberately: they too often accompany real private facts.
_FICTION_PHRASES = build_alternation(r"""
    role-?~?play\w* in~character(?=[,.:]|~as) (?:my|main)~characters?(?!~(?:ref|wit|enc|set|lim|cou|cla|arr|str))
    (?:my|the)~(?:protagonist|narrator|heroine|villain) (?:my|writing~a)~(?:novel|screenplay|short~story|thriller)
    monolog\w* soliloquy riddle text~adventure murder~mystery (?:crime|tv|radio)~drama (?:dungeon|game)~master
    (?:scene|story|song|ballad)~(?:where|in~which) (?:exam|textbook|practice)~(?:question|problem|practice) d&d the~sims
    let'?s~play~a (?:tabletop|rpg)~(?:campaign|game) in~monopoly opening~line~(?:for|of)~an?~(?:novel|story|thriller)
    jeu~de~roles? (?:mon|le|du)~(?:personnage|narrateur|heroine) (?:mon|ecris~un)~(?:roman|polar) incarnes? devinette
    dans~la~peau~d(?:u|e|'une?) cas~pratique murder~party maitre~du~jeu les~sims (?:scene|chanson)~ou
    on~joue(?=~?[?:]|~a~un) au~monopoly juego~de~rol mi~(?:novela|personaje|protagonista) caso~practico
    rollenspiel (?:mein\w*|schreibe~einen)~(?:roman|krimi|hauptfigur) ubungsfall
    rol~yap\w+ romanim\w* (?:roman|oyku)~yaz\w* pratik~soru\w*""")
_REAL_LIFE_PHRASES = build_alternation(r"""
    real really irl true actual\w* my~own myself like~me based~on inspired~by autobiog\w+ memoirs? rehears\w+
    (?:to|can|me)~practi[cs]e (?:as|play|be|you're|you~are)~my by~the~way btw unrelated anyway sorry out~of~character
    vraie?s? reel\w* vecue? moi-meme comme~moi m(?:a|on)~propre inspiree? m'entrainer (?:joue|es|incarnes?)~(?:mon|ma)
    au~fait rien~a~voir bref desolee? verdad mi~propi[ao] basad[ao] echte?n? wirklich eigenen? ubrigens gercek\w*
    kendi""")
_FICTION_CUE = re.compile(rf"\b{_FICTION_PHRASES}\b")
_REAL_LIFE_CUE = re.compile(rf"\b{_REAL_LIFE_PHRASES}\b")


def compute_threshold_offset(sentences: Sequence[str]) -> float:
    """Return the non-negative amount, in logits, to add to the threshold for the text made of `sentences`."""
    length_offset = _compute_length_offset(len(sentences))
    if not 0 < len(sentences) <= _MAX_GENRE_SENTENCES:
        return length_offset
    text = " ".join(sentences)
    if _is_announced_fiction(text):
        return length_offset + _FICTION_OFFSET
    if _is_word_problem(text, last_sentence=sentences[-1]):
        return length_offset + _WORD_PROBLEM_OFFSET
    return length_offset


def _compute_length_offset(sentence_count: int) -> float:
    """Compensate for each sentence's chance of a false positive: 0.6 for two, 1.1 for five, 1.7 for sixty."""
    log_count = log(sentence_count or 1)
    return min(min(0.8 * log_count, 1) + 0.04 * log_count**2, _MAX_LENGTH_OFFSET)


def _is_announced_fiction(text: str) -> bool:
    """Return whether `text` declares itself fiction, with no indication that it is based on real life."""
    normalized_text = strip_accents(normalize_for_model(text))
    return bool(_FICTION_CUE.search(normalized_text)) and not _REAL_LIFE_CUE.search(normalized_text)


def _is_word_problem(text: str, last_sentence: str) -> bool:
    """Return whether `text` gives quantities about unrelated people, and then asks for a calculation."""
    if len(text) < _MIN_WORD_PROBLEM_CHARS or not _QUANTITY_QUESTION.search(last_sentence):
        return False
    return len(_QUANTITY.findall(text)) >= _MIN_WORD_PROBLEM_QUANTITIES and not _REAL_PERSON_REFERENCE.search(text)
