"""Finds the names of private people, and of the owner's employer or school."""

import re
from collections.abc import Iterator
from typing import Literal

from ahocorasick_rs import AhoCorasick

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_lexicon, load_word_list
from ivy_router.privacy.detectors.name_patterns import (
    CAPITAL_LETTER,
    CAPITALISED_RUN,
    CV_LINES,
    NAME_CUES,
    PARTICLES,
    PERSON_PREDICATE,
    WORD_TAIL,
    NameCue,
    NameShape,
    classify_name_shape,
    extract_name,
    is_dictionary_word,
    is_given_name,
    is_public_name,
    is_surname,
)
from ivy_router.privacy.detectors.patterns import PatternMatch, PatternSet, build_alternation
from ivy_router.privacy.detectors.spellings import find_name_spellings
from ivy_router.state.labels import Finding

# The owner's own affairs, a word problem, general knowledge, software, or none of these.
NameContext = Literal["personal", "word_problem", "public", "technical", "neutral"]

_CONTEXT_PATTERNS = {
    "personal": (
        r"\b(?:my|our|mon|ma|mes|notre|nos|address|adresse|lives?|habite|your name|phone|e-?mail|invoice|account"
        r"|meeting|birthday|appointment|complaint|extension|(?:call|chat|interview) with|ordered|order last|tenant"
        r"|salary|signed up|customer|reservation|booking|delivery|passport|voicemail)\b"
    ),
    "writer": r"\b(?:i|me|we|my|our|je|mon|ma|mes|nous)\b|\bj'",
    "record": r"\w@\w+\.|\b(?:iban|ssn|dob|regards|sincerely|cordialement|dear|subject:|date of birth)|\d{7}",
    "word_problem": r"\b" + build_alternation(r"""
        how~(?:many|much|long|old|far|fast|tall|high|big|heavy|deep|wide) combien calcul\w+ cuant[oa]s?
        wie~viele? kac what(?:~is|~was|~will~be|~are|~were|'s)~(?:the|his|her|their|\w+'s) quel(?:le)?s?
        (?:find|determine|compute)~(?:the|his|her|their) what~(?:do|does)~(?:each|they|s?he)
        when~(?:do|does|will)~(?:they|s?he) who~(?:has|had|will|gets)
        what~(?:percent\w*|fraction|time|\w+~(?:does|did|will|would))""") + r"\b",
    "technical": r"\b" + build_alternation(r"""
        install\w* deploy\w* config\w* librar(?:y|ies) framework plugins? api sdk cli apps? server database cluster
        versions? software uses using switch\w* migrat\w+ upgrad\w+ support(?:s|ed) errors? models? tools? python linux
        versus vs translat\w+ tradui\w+ recipes? recette cook\w* trip visit\w* itinerary flights? travel\w* voyage
        weather hotels? restaurants? league match brand games? pip license documentation runtime
        providers? commands? endpoints? tests? logs? https?""") + r"\b",
    "quantity": (
        r"\b(?:has|had|have|buys|bought|eats|sells|gives|a|achete|possede) "
        r"(?:\d+|two|three|four|five|deux|trois) [a-z]+s\b"
    ),
    # These apply only to the sentence that contains them.
    "question": r"\b" + build_alternation(r"""
        who~(?:is|was|were|\w+ed|wrote|won|said|led) who's which~(?:of|\w+~(?:is|was|did))
        (?:what|when|where|why|how)~(?:was|were|would) what~(?:is|are) tell~me~about explain summari[sz]e compare
        (?:what|when|where|why|how)~(?:did|does|do)~.*(?:say|write|think|believe|mean|die|do|win|become|\w{5,}ute|argue)
        (?:why|how)~(?:did|does) describe analy[sz]e qui~(?:est|etait|a) qu'est-ce parle-moi~de explique(?:z|r)?
        resume[sz]?~(?:l\w+|moi) quien~(?:es|fue) wer~(?:ist|war) kimdir""") + r"\b",
    "knowledge": r"\b" + build_alternation(r"""
        a\.~.*\sb\. biograph\w+ theor(?:y|em|ies) philosoph\w+ century novels? poe(?:m|try|t)s? essay president
        minister emperor king queen history famous nobel style~of et~al (?:a|short|bedtime|une)~(?:story|histoire)
        characters? pretend role-?play painter painting composer physicist mathematician algorithm equation discovered
        invented quotes (?:books?|films?|movies?|albums?|songs?|works?|paper)~(?:by|of|like) in~1[0-8]\d\d in~19[0-4]\d
        theor\w+ siecle romans? poemes? oeuvres? l'histoire roi reine celebre personnage""") + r"\b",
}  # fmt: skip

_CONTEXT_CHARS = 700
_NEAR_CONTEXT_CHARS = 300
_SENTENCE_END = re.compile(r"(?<=\w\w)[.?!]\s")
_THIRD_PERSON_QUESTION = re.compile(
    r"(?i)\b(?:who|what|why|how|explain|describe|summari[sz]e)\b[^.?!]*\b(?:s?he|his|her|they)\b"
)
_NUMBERS = re.compile(
    r"\d+(?:[.,:/-]\d+)*|\b"
    + build_alternation("""
        two three four five six seven eight nine ten twelve twenty dozen twice thrice half third quarter double triple
        deux trois quatre cinq sept huit dix fois moitie tiers""")
    + r"\b"
)


class NameContextClassifier:
    """Classify the text around a name, which determines whether the name is private."""

    def __init__(self) -> None:
        self._patterns = PatternSet(_CONTEXT_PATTERNS.items())

    def classify(self, before: str, name: str, after: str) -> NameContext:
        """Return the context of `name`, given the text `before` and `after` it."""
        # A word problem names its people at the start, and asks at the end.
        folded = fold_text(before + name + after)
        tags = self._patterns.find_tags(folded)
        if "writer" not in tags and "record" not in tags:
            if "quantity" in tags and "personal" not in tags:
                return "word_problem"
            if "word_problem" in tags and len(_NUMBERS.findall(folded)) >= 2:
                return "word_problem"
        if len(before) > _NEAR_CONTEXT_CHARS or len(after) > _NEAR_CONTEXT_CHARS:
            tags = self._patterns.find_tags(
                fold_text(before[-_NEAR_CONTEXT_CHARS:] + name + after[:_NEAR_CONTEXT_CHARS])
            )
        if "record" in tags:
            return "personal"
        if "personal" in tags:
            return "technical" if "technical" in tags else "personal"
        if "knowledge" in tags:
            return "public"
        if "question" in tags:
            sentence = (
                _SENTENCE_END.split(before[-_NEAR_CONTEXT_CHARS:])[-1]
                + name
                + _SENTENCE_END.split(after[:_NEAR_CONTEXT_CHARS])[0]
            )
            if "question" in self._patterns.find_tags(fold_text(sentence)) or _THIRD_PERSON_QUESTION.search(
                after[:_NEAR_CONTEXT_CHARS]
            ):
                return "public"
        return "technical" if "technical" in tags else "neutral"


_TAIL = r"[\w&-]*(?:['’]s(?= [A-Z]))?"
_ORG = re.compile(
    rf"(?:St\.? )?(?:{CAPITAL_LETTER}|\d+[A-Za-z]){_TAIL}"
    rf"(?: (?:(?:&|of|de|du|des|la|für) )*{CAPITAL_LETTER}[\w&-]{_TAIL})*"
)
_ORG_KIND = re.compile(r"(?i) (?:inc|ltd|llc|corp|gmbh|sas|sarl|sa|plc|group|school|university|college)$")


def _find_organisation(match: PatternMatch, after: str) -> Iterator[Finding]:
    candidate = _ORG.match(after)
    if (
        not candidate
        and match.full_text.endswith("chez ")
        and not is_dictionary_word(fold_text(after.partition(" ")[0].rstrip(".,")))
    ):
        candidate = re.match(r"\w{4,}", after)
    if not candidate:
        return
    for name in dict.fromkeys((candidate[0], _ORG_KIND.sub("", candidate[0]))):
        if len(name) > 2 and not _is_academic_subject(name) and fold_text(name) not in load_lexicon().places:
            yield Finding("org", name, "org.wording")


def _is_academic_subject(name: str) -> bool:
    """Return whether `name` is a field of study, such as "Computer Science" after a degree."""
    return all(part in load_word_list("ordinary") for part in fold_text(name).split()) and not _ORG_KIND.search(name)


_WINDOW_CHARS = 300
_ANY_RUN = re.compile(rf"[^\W\d_]{WORD_TAIL}(?: [^\W\d_]{WORD_TAIL})?")
_LIST_SEPARATOR = re.compile(r", |; |,? (?:and|et|und|y|ve|&) ")
_PARTICLE = re.compile(f"(?:(?:{'|'.join(sorted(PARTICLES))}) )+")
_CODE = re.compile(r'\bdef \w+\(|\bself\.|\w = \S| => |\);|"""|``')
_NOT_A_NAME = re.compile(r"(?:ian|ish|ese|ean|can|ist|ed|ly|ful|ous|less)$|^[A-Z]+$")
_IN_CODE = re.compile(r"[(_=/<\[]|\.\w|::| = | import ")
_NON_PERSON_PREFIX = re.compile(
    r"(?:[./_@<#$-]|\b(?i:the|in|near|saint|st|san|santa|los|lake|mount|rue|avenue|class|import|new|struct"
    r"|my|our|your|mon|ma"
    r"|type|en|le|la|du|au|im|zum|zur) )$"
)


class NameDetector:
    """Find names by their form and by the phrases that introduce them."""

    def __init__(self) -> None:
        load_lexicon()
        self._cues: PatternSet[NameCue | None] = PatternSet(
            [*((cue, f"(?i){pattern}") for cue, pattern in NAME_CUES), *((None, line) for line in CV_LINES)]
        )
        self._context_classifier = NameContextClassifier()

    def find(self, text: str) -> Iterator[Finding]:
        """Yield each private name in `text`, with its parts and its other spellings."""
        rules_by_name = dict.fromkeys((*self._find_by_shape(text), *self._find_lower_case_names(text)), "name.shape")
        for cue, match in self._cues.find_matches(text):
            if cue is None or cue == "org":
                yield from _find_organisation(match, match.after if cue else match.value)
            elif name := self._extract_cued_name(cue, match):
                rules_by_name[name] = "name.wording"
        if rules_by_name:
            rules_by_name = dict.fromkeys(_find_names_in_lists(text, rules_by_name), "name.shape") | rules_by_name
        for name, rule in rules_by_name.items():
            if name in text:
                yield Finding("name", name, rule)
        for value in find_name_spellings(text, frozenset(rules_by_name)):
            if not is_dictionary_word(fold_text(value)) and fold_text(value) not in load_word_list("public_names"):
                yield Finding("name", value, "name.variant")

    def _extract_cued_name(self, cue: NameCue, match: PatternMatch) -> str:
        after = match.after
        if (particle := _PARTICLE.match(after)) and cue != "field":
            after = after[particle.end() :]
        run = CAPITALISED_RUN.match(after)
        name = extract_name(run[0]) if run else _extract_lower_case_name(after, cue)
        if run and cue == "field" and re.match(r'"? <[\w.+-]+@', after[run.end() :]):
            return run[0]
        if run and cue != "field" and re.fullmatch(r"(?:[A-Z]\. ?)+\w{3,}", run[0]):
            name = run[0]
        if run and not (name and run[0].startswith(name)):
            first = run[0].partition(" ")[0]
            name = first if cue != "field" and fold_text(first) in load_word_list("word_names") else ""
        if run and not name and cue == "own":
            name = run[0]
        if len(name) < 2 or _IN_CODE.match(after, len(name)):
            return ""
        if cue == "close" and re.search(
            r"(?i)(?:password|package|window|file|task|voice|mail) \w+(?: is)?\W+$", match.full_text
        ):
            return ""
        if cue in ("own", "close"):
            return name if len(name) > 2 or not name.isupper() else ""
        if (
            classify_name_shape(name) is NameShape.NONE
            or fold_text(name) in load_word_list("public_names")
            or (name.isupper() and len(name) < 5)
        ):
            return ""
        context = self._context_classifier.classify(
            match.get_text_before(_CONTEXT_CHARS), match.full_text, match.get_text_after(_CONTEXT_CHARS)
        )
        if cue == "field" and classify_name_shape(name) is NameShape.UNKNOWN_WORD:
            is_ambiguous = (
                not run
                or match.full_text.strip() == "im"
                or context in ("public", "technical")
                or _CODE.search(match.before + after)
            )
            if is_ambiguous or _is_ambiguous(name) or after[len(name) :][:2].istitle():
                return ""
        return "" if context == "word_problem" else name

    def _find_by_shape(self, text: str) -> Iterator[str]:
        shapes: dict[str, tuple[str, NameShape]] = {}
        for run in CAPITALISED_RUN.finditer(text):
            if (candidate := run[0]) not in shapes:
                name = extract_name(candidate)
                shapes[candidate] = (
                    name,
                    classify_name_shape(name) if name and not _is_public_run(candidate, name) else NameShape.NONE,
                )
            name, shape = shapes[candidate]
            if (
                shape
                and (shape > NameShape.UNKNOWN_WORD or PERSON_PREDICATE.match(text, run.end()))
                and self._is_private(text, run.start() + candidate.index(name), name, shape)
            ):
                shapes[candidate] = name, NameShape.NONE
                yield name

    def _is_private(self, text: str, start: int, name: str, shape: NameShape) -> bool:
        end = start + len(name)
        before = text[max(0, start - 12) : start]
        if _IN_CODE.match(text, end) or _NON_PERSON_PREFIX.search(before):
            return False
        if shape is not NameShape.FULL_NAME and re.search(r"\b[Aa]n? $", before):
            return False
        # "Monte Carlo Simulation", "Victoria Station"
        compound_noun = re.match(r" [A-Z][a-z]", text[end : end + 3])
        if shape is not NameShape.FULL_NAME and (compound_noun or re.match(r" v?\d", text[end : end + 3])):
            return False
        window = text[max(0, start - _WINDOW_CHARS) : end + _WINDOW_CHARS]
        if shape is not NameShape.FULL_NAME and _CODE.search(window):
            return False
        # "Handler" is a surname, but not in a text about a handler.
        if shape < NameShape.GIVEN_NAME and f" {name.lower()} " in window and " " not in name:
            return False
        if fold_text(name) in load_word_list("word_names") and not re.search(r"[a-z],? $", before):
            return False
        context = self._context_classifier.classify(
            text[max(0, start - _CONTEXT_CHARS) : start], name, text[end : end + _CONTEXT_CHARS]
        )
        if context in ("public", "word_problem"):
            return False
        if shape >= NameShape.GIVEN_NAME or _is_contact_heading(text, start, end):
            return True
        if PERSON_PREDICATE.match(text, end):
            return " " in name or not (_is_ambiguous(name) or context == "technical")
        # Two capitalised words that no dictionary has are a name, unless the context is products or places.
        return context != "technical" and not _is_ambiguous(name)

    def _find_lower_case_names(self, text: str) -> Iterator[str]:
        """Yield each given name and surname in `text` that is typed in lower case."""
        tokens = text.split()
        lexicon = load_lexicon()
        if not (given_names := lexicon.given_names.intersection(tokens)):
            return
        for index in (index for index, token in enumerate(tokens[:-1]) if token in given_names):
            second = tokens[index + 1].rstrip(".,;:!?").removesuffix("'s")
            name = f"{tokens[index]} {second}"
            if not _is_lower_case_name(tokens[index], second) or _is_public_run(name, name):
                continue
            if self._context_classifier.classify(
                " ".join(tokens[max(0, index - 60) : index + 1]), " ", " ".join(tokens[index + 1 : index + 60])
            ) not in ("public", "word_problem"):
                yield name


def _find_names_in_lists(text: str, rules_by_name: dict[str, str]) -> Iterator[str]:
    """Yield the names in the same list as a detected name, including the form "Surname, Given name"."""
    find_name_occurrences = AhoCorasick(list(rules_by_name)).find_matches_as_indexes
    text = "\n".join(filter(find_name_occurrences, text.split("\n")))
    group: list[str] = []
    end = 0
    for run in [*CAPITALISED_RUN.finditer(text), None]:
        if not run or not _LIST_SEPARATOR.fullmatch(text, end, run.start()):
            if any(name in rules_by_name for name in group):
                for name in group:
                    if classify_name_shape(name) and not is_public_name(name) and not _is_ambiguous(name):
                        yield name
            group = []
        if run:
            group.append(extract_name(run[0]))
            end = run.end()


def _is_ambiguous(name: str) -> bool:
    """Return whether `name` may be a town, an adjective or an acronym."""
    adjective = " " not in name and _NOT_A_NAME.search(name)
    return classify_name_shape(name) < NameShape.GIVEN_NAME and bool(
        adjective or fold_text(name) in load_lexicon().towns
    )


def _is_lower_case_name(given_name: str, second: str) -> bool:
    if (
        not (second.islower() and second.isalpha())
        or min(len(given_name), len(second)) < 4
        or is_dictionary_word(fold_text(second))
    ):
        return False
    return is_surname(fold_text(second)) or (
        given_name in load_word_list("given_names") and not second.endswith(("ed", "es"))
    )


def _is_public_run(run: str, name: str) -> bool:
    preceding_words = fold_text(run.partition(name)[0]).split()[-1:]
    if preceding_words and " " not in name and preceding_words[0] in load_word_list("public_names"):
        return True
    return (
        is_public_name(name)
        or is_public_name(run)
        or all(part in load_word_list("public_names") for part in fold_text(name).split())
    )


def _is_contact_heading(text: str, start: int, end: int) -> bool:
    """Return whether the span is alone on its line above contact details, or precedes an e-mail address."""
    after = text[end : end + 160]
    alone = text[max(0, start - 1) : start] in "\n" and after[:1] in ("\r", "\n")
    return bool(re.match(r'"?,? [<(]?[\w.+-]+@', after) or (alone and re.search(r"\w@\w|\d{4}|\d\d \d\d", after)))


def _extract_lower_case_name(after: str, cue: NameCue) -> str:
    run = _ANY_RUN.match(after)
    if not run:
        return ""
    first, _, second = run[0].partition(" ")
    folded = fold_text(first)
    if (
        folded in load_word_list("word_names")
        or is_dictionary_word(folded)
        or not (cue == "own" or is_given_name(folded))
    ):
        return ""
    surname = (
        len(second) > 2
        and not is_dictionary_word(fold_text(second))
        and (cue == "own" or is_surname(fold_text(second)))
    )
    if surname:
        return run[0]
    return first if cue != "field" or len(first) > 3 else ""
