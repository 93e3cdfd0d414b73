"""Patterns and predicates that recognize the name of a person, an employer or a school."""

import re
from enum import IntEnum
from typing import Literal

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_lexicon, load_word_list
from ivy_router.privacy.detectors.patterns import build_alternation

_CAPITALS = "".join(filter(str.isupper, map(chr, [*range(0x250), *range(0x370, 0x530), *range(0x1E00, 0x1F00)])))
CAPITAL_LETTER = f"[{_CAPITALS}]"
_LETTERS = r"(?:[^\W\d_]|[\u0300-\u036f])"
WORD_TAIL = rf"{_LETTERS}{{,30}}+(?:(?:-|(?<!\w\w)['’]){_LETTERS}{{2,30}}+){{,2}}+(?!\w)"
PARTICLES = frozenset(
    "de du da di del della dos van von der den ter le la el al ben bin ibn binti das ten af zu ni mac".split()
)
_NEXT_WORD = (
    rf"(?:(?<=\b\w)\.)?[ \u00a0](?:(?:{'|'.join(sorted(PARTICLES))}) ){{,2}}(?:d['’])?{CAPITAL_LETTER}{WORD_TAIL}"
)
CAPITALISED_RUN = re.compile(rf"{CAPITAL_LETTER}(?:(?<!\w.)|(?<=\\[nt].)){WORD_TAIL}(?:{_NEXT_WORD}){{,6}}")
_SURNAME_ENDING = re.compile(
    r"\w{2,}(?:sson|dottir|sen|ova|eva|[eo]v|[eo]vich|ovna|[sc]k[iy]|[sc]ka|wicz|czyk|[iv]ic|nen|escu|oglu|poulos"
    r"|enko|yan|ez|mann|berg|strom|qvist|ini|etti|elli)"
)
_WORD_ENDING = re.compile(
    r"\w{3,}(?:tion|sion|ment|ness|ity|ism|ics|ogy|ing|ers|ure|ive|ical|able|ized?|ated?|ance|ence|ique|ware)s?"
)


_SHORT_SURNAMES = frozenset("li wu xu yu lu ng hu ho".split())


class NameShape(IntEnum):
    """How strongly the form of a string indicates a person's name, in increasing order."""

    NONE = 0
    UNKNOWN_WORD = 1
    UNKNOWN_WORDS = 2
    GIVEN_NAME = 3
    FULL_NAME = 4


def is_dictionary_word(folded: str) -> bool:
    """Return whether `folded` is a dictionary word, possibly inflected, and not a known given name."""
    lexicon = load_lexicon()
    if folded in lexicon.given_names:
        return False
    if "-" in folded:
        first, *others = folded.split("-")
        return (
            first not in lexicon.given_names
            and first not in PARTICLES
            and any(map(is_dictionary_word, (first, *others)))
        )
    return (
        folded in lexicon.dictionary
        or folded.removesuffix("s") in lexicon.dictionary
        or bool(_WORD_ENDING.fullmatch(folded))
    )


def is_given_name(folded: str) -> bool:
    """Return whether `folded` is a known given name, possibly hyphenated."""
    return (
        len(folded) > 2
        and folded.partition("-")[0] in load_lexicon().given_names
        and not is_dictionary_word(folded.rpartition("-")[2])
    )


def is_surname(folded: str) -> bool:
    """Return whether `folded` is a known surname, or has a typical surname suffix."""
    return folded in load_lexicon().surnames or bool(_SURNAME_ENDING.fullmatch(folded))


def is_public_name(name: str) -> bool:
    """Return whether `name` is a famous person, a product, a place, or a placeholder such as John Doe."""
    folded = fold_text(name)
    return folded in load_word_list("public_names") or folded in load_lexicon().places


def extract_name(run: str) -> str:
    """Strip common words from both ends of `run`: "Thanks Anna Berg I" gives "Anna Berg"."""
    parts = run.split(" ")
    folded = [fold_text(part) for part in parts]
    start = 0
    while start < len(parts) and _is_name_prefix(folded[start:]):
        start += 1
    end = min(start + 1, len(parts))
    for index in range(start + 1, len(parts)):
        if folded[index] in PARTICLES or len(folded[index].rstrip(".")) == 1:
            continue
        second = index == start + 1 or folded[index - 1].endswith(".")
        if is_dictionary_word(folded[index]) and not (second and _can_be_surname(folded[index], folded[start])):
            break
        end = index + 1
    return " ".join(parts[start:end])


def _is_name_prefix(folded: list[str]) -> bool:
    first = folded[0]
    second = folded[1] if len(folded) > 1 else ""
    if first.endswith("."):
        following = next((part for part in folded if not part.endswith(".")), "")
        return (
            is_given_name(following)
            or is_dictionary_word(following)
            or (following == second and not is_surname(second))
        )
    if (
        second.endswith(".")
        and len(folded) > 2
        and first not in load_word_list("ordinary")
        and not is_dictionary_word(folded[2])
    ):
        return False
    return is_dictionary_word(first) and not (first in load_word_list("word_names") and _can_follow_word_name(second))


def _can_follow_word_name(word: str) -> bool:
    """Return whether `word` can be the surname after a given name that is also a common word."""
    return (
        len(word) > 2 and word not in load_word_list("ordinary") and (is_surname(word) or not is_dictionary_word(word))
    )


def _can_be_surname(word: str, first: str) -> bool:
    """Return whether the dictionary word `word` is a surname when it follows `first`."""
    if word in load_word_list("word_names"):
        return word not in load_word_list("ordinary") or is_given_name(first)
    if word in load_word_list("ordinary") or word in load_word_list("public_names"):
        return False
    return is_surname(word) or (
        is_given_name(first)
        and first not in load_word_list("word_names")
        and not word.endswith(("tion", "sion", "ment", "ity"))
    )


def classify_name_shape(name: str) -> NameShape:
    """Return the shape of `name`, a result of `extract_name`."""
    parts = [part for part in fold_text(name).split() if part not in PARTICLES]
    full_words = [part for part in parts if len(part.rstrip(".")) > 1]
    camel_case = re.search(r"(?<!\bMa)(?<!\b[MDL])[a-z][A-Z]|[A-Z]{2}[a-z]", name)
    if len(full_words) == 2 and full_words[0] in _SHORT_SURNAMES and name.istitle():
        return NameShape.UNKNOWN_WORDS
    if not full_words or len(full_words) > 4 or camel_case or max(map(len, full_words)) < 3:
        return NameShape.NONE
    if len(full_words) == 1:
        if is_given_name(full_words[0]) and not name.isupper():
            return NameShape.GIVEN_NAME
        surname = is_surname(full_words[0]) and (len(parts) > 1 or (len(name) > 3 and not name.isupper()))
        return NameShape.UNKNOWN_WORDS if surname or len(parts) > 2 else NameShape.UNKNOWN_WORD
    # "Anne ROY" is a name, and "Bayesian ARD" is not.
    if re.search(r"\b[A-Z]{2,3}\b", name) and not (is_given_name(full_words[0]) and is_surname(full_words[-1])):
        return NameShape.UNKNOWN_WORD
    if re.search(r"\b[A-Z]{4,}\b", name) and not any(
        is_given_name(part) or part in load_lexicon().surnames for part in full_words
    ):
        return NameShape.UNKNOWN_WORD
    # "Anna Meadows" may be a person, and "Kimi Coding" a product.
    if is_dictionary_word(full_words[-1]) and not (
        is_given_name(full_words[0]) and (is_surname(full_words[-1]) or full_words[-1] in load_word_list("word_names"))
    ):
        return NameShape.UNKNOWN_WORDS
    if (
        is_given_name(full_words[0])
        or is_surname(full_words[-1])
        or is_given_name(full_words[-1])
        or re.search(r" [B-HJ-W]\.? ", name)
    ):
        return NameShape.FULL_NAME
    return NameShape.UNKNOWN_WORDS


# "own": certainly a private name, in any letter case. "close": a private person, if a name follows.
# "likely": a name, if it is not a famous one. "field": a name, if it looks like one.
NameCue = Literal["own", "close", "likely", "field", "org"]

_RELATION = build_alternation("""
    colleagues? co-?worker boss manager supervisor assistant client customer landlord landlady tenant neighbou?r
    roommate flatmate friends? buddy partner wife husband girlfriend boyfriend fianc[eé]e? ex(?:-\\w+)? son daughter kid
    child baby (?:step|grand)?(?:mother|father|son|daughter) mom mum dad grandma grandpa
    (?:sister|brother|mother|father)(?:-in-law)? aunt uncle cousin niece nephew teacher tutor student professor
    advis[eo]r mentor doctor dentist lawyer accountant nanny babysitter intern employee teammate co-?founder recruiter
    coach contact team~lead coll[eè]gue chef(?:fe)? patron(?:ne)? responsable cliente propri[eé]taire locataire voisine?
    coloc(?:ataire)? amie? copain copine femme mari compagne compagnon conjointe? fils fille m[eè]re p[eè]re s(?:oe|œ)ur
    fr[eè]re tante oncle cousine neveu nièce prof(?:esseur)? m[eé]decin avocate? comptable nounou stagiaire associ[eé]e?
    amig[oa] jef[ea] hij[oa] espos[oa] herman[oa] vecin[oa] freund(?:in)? kolleg(?:e|in) frau mann sohn tochter bruder
    schwester""")
_RELATIVE = rf"(?:[a-z]+ )?{_RELATION}(?:,| is(?: called| named)?| s['’]appelle| named| called|['’]s name)? \(?"
_MY = build_alternation("my our mon ma notre mi meine?[mnr]?")
_SIGN_OFF = build_alternation("""
    regards sincerely(?:~yours)? faithfully cheers best best~wishes warmly love thanks thank~you yours(?:~truly)? signed
    cordialement cdlt amicalement bises bisous merci (?:bien~)?[aà]~vous salutations(?:~distingu[eé]es)? sign[eé]
    saludos atentamente gr[uü](?:ß|ss)en? sayg[iı]lar[iı]mla sevgiler""")
_FIELD = build_alternation("""
    (?:full|first|last|given|family|sur|middle|display|sender|customer|patient|contact|author|holder)[~_-]?name
    nom(?:~complet|~de~famille)? pr[eé]nom nombre apellidos? vorname nachname ad[iı]?~soyad[iı]? cardholder
    account~holder what~to~call~\\w+""")
_HEADER = build_alternation("""
    name from to passenger guest attendees? cc bcc attn attention sender recipient author signed-off-by
    co-authored-by reviewer owner assignee contact applicant candidate patient tenant employee customer client
    de [aà] exp[eé]diteur destinataire titulaire von an""")
_VERB = build_alternation(r"""
    tell ask e-?mail call text message invite remind thank meet met ping contact cc introduce
    (?:write|reply|speak|spoke|talk|talked|letter|e-?mail|message|note|send~\\w+|forward~\\w+)~(?:to|with|for|from)
    (?:meeting|lunch|dinner|call|appointment|interview|up)~with
    (?:this|it|that|gift|present|card|reference)~(?:to|for) owe owes owed pay paid pay~back congratulate forgive
    heard~from (?:give|gave|lend|lent|show|hand)(?:~\w+){1,2}~to [eé]crire~[aà] dile~a hire hired asked told
    visit(?:ing)?~with married~to
    (?:invoice|receipt|booking|reservation|order|quote|parcel|package)~(?:for|from|to)
    (?:payment|transfer|money|cheque|check)~(?:for|from|to)
    (?:signed|sent|approved|reviewed|prepared|submitted|referred|booked)~by belongs~to assigned~to
    (?:ask|asking)~for on~behalf~of i['’]?m i~am this~is
    (?:dis|[eé]cris|r[eé]ponds|demande|envoie|mail|message|lettre)~[aà] appelle invite pr[eé]viens je~suis
    c['’]est (?:rendez-vous|rdv|r[eé]union|d[eé]jeuner)~avec soy ich~bin""")
_JOB = build_alternation("""
    engineer developer manager analyst designer nurse teacher accountant consultant intern student assistant director
    officer cashier receptionist clerk researcher scientist technician lead position role job
    internship ing[eé]nieure? d[eé]veloppeu(?:r|se)
    infirmi[eè]re? comptable stagiaire [eé]tudiante? poste stage alternance""")
_DEGREE = build_alternation(
    r"(?-i:[BM]\.?(?:Sc|Eng|A|S)\.?|MBA|Ph\.?D\.?|LL[BM]|BTS|DUT)~ bachelor master['’]s master~of diploma"
)
_FIRST_PERSON_SUBJECT = (
    "(?:i|we|wife|husband|partner)(?:['’]m| am|['’]ve| have)?(?: (?:been|currently|now|also|still|just|used to))*"
)
_EMPLOYMENT_VERB = build_alternation(
    "work(?:s|ed|ing)? employed intern(?:ed|ing)? stud(?:y|ied|ying) teach enrolled graduated"
)
_ARTICLE = "(?:l['’]|la |le |the )?"
_SCHOOL = rf"{_ARTICLE}(?:(?-i:[eé]cole|lyc[eé]e|coll[eè]ge|cr[eè]che) )?"
_LABEL_END = r"""[*\\"']* ?:[*\\"' \t]*"""
_START = r"(?:^|[\s(*\"']|\\n)"

NAME_CUES: list[tuple[NameCue, str]] = [
    ("own", _START + build_alternation(r"""
        (?:my|his|her|\w+['’]s)~(?:(?:full|first|last|real|maiden|family|middle)~)?(?:sur)?name(?:~is|['’]s|:)
        je~m['’]appelle je~me~nomme mon~(?:pr[eé])?nom(?:~de~famille)?(?:~est|,?~c['’]est) je~soussign[eé]\S*
        moi,?~c['’]est me~llamo mi~nombre~es ich~hei(?:ß|ss)e mein~name~ist benim~ad[iı]m ismim
        i,~the~undersigned,""") + " +"),
    ("close", rf"\b{_MY} {_RELATIVE}"),
    ("likely", rf"\b(?:his|her|their|son|sa) {_RELATIVE}"),
    ("close", _START + build_alternation("""
        calls?~me named~(?:him|her) appelle[sz]?-moi arkada[sş][iı]m e[sş]im o[gğ]lum k[iı]z[iı]m""") + " "),
    ("close", _START + _FIELD + _LABEL_END),
    ("likely", _START + build_alternation("""
        mr mrs ms miss mx dr doctor prof professor mme mlle monsieur madame ma[iî]tre docteur herr frau sra? se[nñ]ora?
        say[iı]n""") + r"\.? "),
    ("field", r"\b(?:sur|(?:given|first|last|family) )name |(?:^|\n)(?-i:Name )|\d\d:\d\d(?: ?[AP]M)?(?:\]| -) <?"),
    ("likely", r"(?-i:(?:^|\s)M\. |\*\*Name:?\*\*:? )"),
    ("likely", _START + build_alternation("""
        hi hello hey dear good~(?:morning|evening) bonjour bonsoir salut coucou ch[eè]re? hola hallo lieber?
        merhaba""") + " "),
    ("likely", _START + _SIGN_OFF + r"[,.!]? *(?:(?:\r?\n|\\n)[> ]*)+"),
    ("likely", _START + "(?:hi|hello|hey)[,!.]? (?:i['’]?m|i am|this is|it['’]s) "),
    ("field", _START + _SIGN_OFF + ",? "),
    ("field", _START + _HEADER + _LABEL_END),
    ("field", _START + _VERB + " "),
    ("org",
     rf"{_START}{_FIRST_PERSON_SUBJECT} {_EMPLOYMENT_VERB}"
     rf"(?: (?:as|in)(?: [\w-]+){{1,4}})? (?:at|for|from|by) {_SCHOOL}"),
    ("org", _START + build_alternation(r"""
        (?:my|our)~(?:[\w'’]+~)?(?:employer|company|school|university|firm|workplace|startup)(?:~is(?:~called)?|,)?
        my~(?:\w+~)?(?:job|boss|manager|team|role|position|colleagues?|internship|time|degree|phd|studies)~at
        i(?:['’]ve|~have)~been~(?:with|at) (?:offer|interview|internship|resign\w*)~(?:from|at) i~(?:quit|left|attended)
        appl(?:y|ying|ied)~(?:to|at) (?:years?|months)~(?:at|with|working~(?:at|for)) i~stud(?:y|ied)~\w+(?:~\w+)?~at
        [eé]tudes~[aà] studiere~an~der soy~\w+~en~(?:el|la)
        i~(?:just~)?joined my~(?:son|daughter|kids?|child(?:ren)?)~(?:go(?:es)?~to|attends?|is~at|studies~at)
        (?:je~(?:travaille|bosse)|j['’]ai~travaill[eé]|j['’][eé]tudie)(?:~comme(?:~\S+){1,3})?~(?:chez|pour|[aà]|au)
        (?:mon|ma)~(?:employeur|entreprise|bo[iî]te|soci[eé]t[eé]|[eé]cole|lyc[eé]e|universit[eé])(?:~est|,)?
        (?:mon~fils|ma~fille)~(?:va|est)~(?:[aà]|au) trabajo~(?:en|para) ich~arbeite~bei""") + " " + _SCHOOL),
    ("org",
     rf"\b(?:i['’]?m|i am|i was|as|je suis|apply(?:ing)? for|postule)(?: [^\s.]+){{0,4}} {_JOB}"
     rf"(?: [^\s.]+){{0,2}} (?:at|chez) {_SCHOOL}"),
    ("org", rf"(?:^|\n)[^\n.]{{0,24}}(?:19|20)\d\d[^\n.]{{0,40}}{_JOB}(?: at| chez|,) "),
    ("org", _START + _DEGREE + r"[^\n,]{0,40}(?:,| at| from| [-–—|]) (?:the )?"),
    ("org", rf"\| [\w ]*{_JOB} (?:\||at|@) "),
    ("org", _START + build_alternation("company employer employeur school workplace [eé]cole") + _LABEL_END),
]  # fmt: skip

# Predicates and possessives that apply only to people.
PERSON_PREDICATE = re.compile(
    " "
    + build_alternation(r"""
        explained whispered shouted laughed smiled cried sighed forgot agreed apologi[sz]ed complained promised
        admitted answered arrived remembered says lives lived texted phoned e-?mailed habite m['’]a said asked
        replied told wrote: owes married died resigned (?:was|is)~born (?:is|was)~(?:my|our|\d\d~years)
        (?:called|sent|gave|invited|paid|helped|lent)~(?:me|us) and~(?:I|me|his|her) turns~\d\d works~(?:at|as)
        (?:said|says|thinks|and|but)~s?he grew~up signed~up
        (?:is|was|seems|looks)~(?:so~|very~)?(?:upset|angry|sick|ill|pregnant|late|happy|sad|tired|away|coming)
        will~(?:call|join|attend|come|meet) loves hates likes thinks wants~(?:me|us) starts~on
        (?:is|was)~an?~\w+(?:ist|ian)""")
    + r"\b|['’]s (?:birthday|wife|husband|son|daughter|mother|father|mom|mum|dad|wedding|address|phone"
    r"|e-?mail|number)\b"
    r"|, (?:(?:can|could) (?:you|i|I)|who|my|our|aged?|born) |, \d\d, "
    r"|[^A-Z\n]{,60}?\b(?:[Ss]he|[Hh]e|his|her|him)\b"
)

# A CV names the employer before the dates: "Data analyst, Acme Ltd (2019-2022)".
_DATES = r"[ ,(|\r\n–—-]+(?:[A-Z][a-z]+ )?(?:19|20)\d\d ?[-–—]"
CV_LINES = [
    rf"(?i:{_JOB})(?: at| chez|,| [-–—|@]) ([^\n,(|]+?){_DATES}",
    rf"(?i:experience|education|employment|formation)s?:?\s*\n[ *-]*([^\n,(|–—]+?)(?: [-–—|] [^\n(]+?)?{_DATES}",
]
