"""Street addresses: a street line, extended to the adjacent unit, town and postcode."""

import re
from collections.abc import Iterator

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_lexicon, load_word_list
from ivy_router.privacy.detectors.name_patterns import CAPITAL_LETTER, is_public_name
from ivy_router.privacy.detectors.patterns import PatternMatch, PatternSet, build_alternation
from ivy_router.state.labels import Finding

_LETTER = r"[A-Za-z\x{c0}-\x{52f}'’-]"
_WORD = rf"{_LETTER}+"
_NAME = rf"[A-Z\x{{c0}}-\x{{de}}\x{{100}}-\x{{52f}}]{_LETTER}*\.?"
_NUMBER = r"\d{1,5}(?:[-/]\d{1,4})?(?: ?(?:bis|ter)\b|[A-Za-z]\b)?"
_PARTICLES = r"(?:(?:de|du|des|la|le|les|del|dei|della|di|da|do|dos|das|den|der|las|los|aux?) |[dl]['’])*"
_UNAMBIGUOUS_TYPE = build_alternation("street st road rd avenue ave boulevard blvd lane crescent terrace parkway")
_AMBIGUOUS_TYPE = build_alternation("""
    drive dr ln court ct place pl way close square sq highway hwy pkwy circle cir gardens grove mews row walk
    trail hill park plaza parade quay wharf alley loop heights ridge str cottages villas mansions hollow pike
    turnpike crossing cove creek meadows? view vale rise green path pass run point landing manor estates?
    commons circus esplanade promenade village summit island junction springs? falls forest harbou?r mills?
    station common corners? valley vista shores? groves? knolls? parkways? expressway freeway trace bend glen
    gate fields? ter tce cres pde trl""")
_FRENCH_TYPE = build_alternation("rue avenue av\\.? boulevard bd\\.? impasse all[eé]e quai faubourg")
_NUMBER_LAST_TYPE = build_alternation(r"""
    rue avenue av\. avda\.? avenida calle c/ carrer paseo plaza camino viale vicolo piazza rua travessa pra[cç]a
    ul\. ulica strada trg largo piazzale alameda estrada rodovia carrera carretera ronda rambla pasaje calea
    bulevardul aleea intrarea pl\. gang gg\. av contrada aleja al\. os\. n[aá]m\. n[aá]m[eě]st[ií] jalan jl\.
    ул\. улица проспект вул\. λεωφόρος οδός chemin""")
_LEADING_TYPE = (
    build_alternation("chemin route place cours square passage r[eé]sidence lieu-dit via") + "|" + _NUMBER_LAST_TYPE
)
_STREET_SUFFIX = build_alternation(r"""
    stra(?:ß|ss)e str\.? weg gasse platz allee damm ufer straat laan gracht plein vej gade veien vegen gata gatan
    v[aä]gen katu kuja intie antie stræti vegur braut ring steig pfad graben chaussee kade singel dijk dreef steeg
    stien stigen gränden backen vejen svingen bakken vænget gränd torget polku kaari rinne ntie sk[aá] ova""")
_TRAILING_TYPE = build_alternation(r"""
    stra(?:ß|ss)e str\. weg platz allee utca u\. [uú]t t[eé]r krt\. rkp\. vei gate mah(?:allesi|\.)
    cad(?:desi|\.) sok(?:ak|ağı|\.) sk\. cd\. bulvarı ulica cesta mnt tn trg pot nabrežje tee tänav põik maantee iela
    gatv[eė] g\. all[eé] plads terrasse v[aä]g gata marg nagar""")
_UNIT = build_alternation(r"""
    apt\.? apartment suite ste\.? unit level flat floor appt\.? appartement b[aâ]t\.? b[aâ]timent [eé]tage daire
    kat piso no:""")
_ADDRESS_CUE = build_alternation(r"""
    address(?:es)?(?:~is|~to|~with)? (?:street|stra(?:ß|ss)e): (?:my|our)~new~\w+~is adresse(?:~est)? adresi?m?
    direcci[oó]n(?:~es)? anschrift liv(?:es?|ing)~(?:at|on) resides?~at (?:located|is|it['’]s)~at moved?~to
    (?:sen[dt]|ship(?:ped)?|deliver(?:ed)?|mail(?:ed)?|return)(?:~\w+){0,3}~to
    (?:meet|pick|drop)\w*(?:~\w+){0,2}~at (?:come|go|get|driv\w+|taxi|ride|directions|take~\w+)~to
    stay(?:s|ing)?~at (?:office|house|flat|apartment|home)~(?:at|on) grew~up~(?:on|at) outside located~on
    habit\w+(?:~au|~[aà])? domicili\S+(?:~au)? vivo~en wohne(?:~in)?(?:~der)?""")

_STREETS = [
    rf"\b{_NUMBER},? (?:(?:{_NAME}|\d+(?:st|nd|rd|th)) ){{1,4}}"
    rf"(?:(?i:{_UNAMBIGUOUS_TYPE})|(?:{_AMBIGUOUS_TYPE.title()}|{_AMBIGUOUS_TYPE.upper()}))\b",
    rf"\b{_NUMBER},? (?i:{_LEADING_TYPE}) {_PARTICLES}(?:\d\d? {_WORD}|{_NAME})(?: {_PARTICLES}{_NAME})*",
    rf"\b{_NUMBER},? (?i:{_FRENCH_TYPE}|chemin d[eu]s?) {_PARTICLES}(?:\d\d? )?{_WORD}(?: {_PARTICLES}{_NAME})*",
    rf"(?:^|[\s(\"'])((?:Via|Corso|(?i:{_NUMBER_LAST_TYPE})) {_PARTICLES}{_NAME}(?: {_PARTICLES}{_NAME})*"
    rf",? (?:(?i:n[º°]|n[or]\.?) ?)?{_NUMBER})",
    rf"(?:{_NAME} )?{_WORD}(?:{_STREET_SUFFIX}|-(?i:{_STREET_SUFFIX})) {_NUMBER}",
    rf"(?:{_NAME} ){{1,3}}(?i:{_TRAILING_TYPE}) (?:No[:.]? ?)?{_NUMBER}",
    rf"\b\d{{1,5}} (?:{_WORD} ){{1,4}}(?:\d+ )?(?i:apt\.?|suite) \d+",
    rf"(?:{_NAME} ){{1,3}}{_NUMBER}(?: {_NAME})*[^\w.:]+(?i:{_UNIT}) ?#?\d+",
    r"\b(?:(?i:p\.? ?o\.? ?box|postbox|postfach|bo[iî]te postale|apartado)|B\.?P\.?|(?i:psc|unit) \d+,? (?i:box)) \d+",
    r"\b[A-PR-UWYZ][A-HK-Y]?\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}\b|\b[A-Z]\d[A-Z] \d[A-Z]\d\b|\b[ADF]PO A[AEP] \d{5}",
    rf"\b(?:Trg|Ulica|Calle|Rua|Rue|Aleja) {_PARTICLES}{_WORD}(?: {_WORD})?,? {_NUMBER}",
    rf"(?:ул|пр|пер|вул)\. ?{_NAME},? (?:д\. ?)?{_NUMBER}(?:, кв\. ?\d+)?",
    rf"\b\d\d?-\d\d?-\d\d? {_NAME}(?:, {_NAME})+",
    rf"\b(?:Plot|House|Block|H\.) ?(?:No\.? ?)?{_NUMBER},? (?:Sector|Block|Phase|Street|Road) \w+",
    rf"(?:{_NAME} )?{_NAME}, [A-Z]{{2}} \d{{5}}(?:-\d{{4}})?\b",
]
# A name and a number are a street if a postcode or a town follows.
_UNTYPED = rf"\b\d{{1,5}},? {_NAME}(?: {_PARTICLES}{_NAME})*|(?:{_NAME} {_PARTICLES})+{_NUMBER}(?:,|\r?\n)"
_UNNUMBERED = (
    rf"(?i:\bcorner of|\bintersection of) ({_NAME}(?: {_NAME})*(?: \d+)? (?:and|&) (?:\d+ )?{_NAME}(?: {_NAME})*)"
    rf"|\b(?:on|at|off) ((?:{_NAME} )+{_UNAMBIGUOUS_TYPE.title()})\b"
)
_LOWER_CASE = rf"\b{_NUMBER} ((?:{_WORD} ){{1,2}})(?:{_UNAMBIGUOUS_TYPE}|drive|dr|ln|ct|blvd)\b"
_CUED_STREET = (
    rf"(?i:\b{_ADDRESS_CUE})[*\"]* ?:?[*\"\s]+((?:\d{{1,5}},? )+{_NAME}(?: {_PARTICLES}{_NAME})*(?: {_NUMBER})?"
    rf"|(?:{_NAME} {_PARTICLES}){{1,3}}{_NUMBER}|(?:{_NAME} ){{1,3}}(?i:{_UNAMBIGUOUS_TYPE})\b"
    rf"|(?i:{_FRENCH_TYPE}) {_PARTICLES}{_WORD}(?: {_NAME})*)"
)
_CUED_POSTCODE = r"(?i:\b(?:zip|post(?:al)?) ?code|\bzip|code postal|\bplz)(?: is| est)? ?:? +(\d{4,5})\b"

_ADDRESS_PREFIX = re.compile(rf"(?:(?i:{_UNIT}) ?\w{{1,4}},?\s)?(?:(?<![\w.,:/-])\d{{1,6}},? ){{,2}}$")
_COMPONENT = re.compile(
    rf"(?P<gap>\.?[ ,]*(?:(?:\r?\n|\\n)[^\w\n]{{,6}}){{,2}}|[ ,]+(?:[àa-]|in) )"
    rf"(?:(?P<unit>(?:(?i:{_UNIT})|#) ?#?(?:\d{{1,5}}[A-Za-z]?|[A-Z]\d*))"
    rf"|(?P<code>\d{{4}} ?[A-Z]{{2}}\b|(?:[A-Z]{{1,2}}-)?\d{{4,6}}(?:-\d{{3,4}})?|\d{{3}} \d\d|\d\d-\d{{3}}|"
    rf"[A-Z]{{1,2}}\d[A-Z\d]? ?\d[A-Z][A-Z\d])"
    rf"|(?P<word>\(?{CAPITAL_LETTER}[\w'’/-]+\)?|(?:de|sur|en|la|le|am|upon)(?= {CAPITAL_LETTER})"
    rf"|[^\W\d]+(?=,? [^\W\d]{{2,3}} \d{{5}}| \d{{5}})))(?![\w@]| ?:|[.-]\d)"
)
_TOWN = re.compile(
    rf"\r?\n{CAPITAL_LETTER}[\w'’-]+$"
    rf"| (?:{CAPITAL_LETTER}[\w'’/-]+(?: {CAPITAL_LETTER}[\w'’-]+)?|[^\W\d]{{3,}}(?=[,.\n]|$))"
)
_LOCALITY = re.compile(
    rf"(?:, ?|,?\r?\n[> ]*)(?:(?i:{_UNIT}) ?#?\d"
    rf"|(?!19|20\d\d )(?:\d{{4,5}}|\d{{3}} \d\d|\d\d-\d{{3}}|\d{{4}}-\d{{3}}) {CAPITAL_LETTER}"
    rf"|(?:{CAPITAL_LETTER}[\w'’-]+,? ){{1,3}}(?:\d{{5}}\b|[A-Z]{{1,2}}\d\w? \d[A-Z]{{2}})"
    rf"|(?P<town>{CAPITAL_LETTER}[\w'’-]+(?: {CAPITAL_LETTER}[\w'’-]+)?))"
)
# The first word of a sentence is capitalised, like a street name.
_SENTENCE_OPENING = re.compile(r"(?:Is|Was|At|To|In|On|From|Near|The|And) (?=\w{8})")
_PERSON_REFERENCE = r"(?i)\b(?:i|my|me|we|our|us|s?he|his|her|lives?|corner|intersection)\b"
_MAX_COMPONENTS = 14


class AddressDetector:
    """Find street addresses in common European and American formats."""

    def __init__(self) -> None:
        rules = [*(("street", street) for street in _STREETS), ("lower_case", _LOWER_CASE), ("street", _CUED_STREET)]
        self._patterns = PatternSet(
            [*rules, ("untyped", _UNTYPED), ("unnumbered", _UNNUMBERED), ("postcode", _CUED_POSTCODE)]
        )

    def find(self, text: str) -> Iterator[Finding]:
        """Yield each address in `text`, and its street line separately."""
        for form, match in self._patterns.find_matches(text):
            street = (match.full_text if form == "lower_case" else "".join(match.groups)).rstrip(".,\r\n")
            if opening := _SENTENCE_OPENING.match(street):
                street = street[opening.end() :]
            if form == "untyped" and not _has_locality(street, match):
                continue
            if form == "unnumbered" and not re.search(_PERSON_REFERENCE, match.before[-80:] + match.full_text):
                continue
            if form == "postcode":
                yield Finding("address", street, "identifier.address")
            elif _is_street(street, match, is_lower_case=form == "lower_case"):
                prefix, _, suffix = match.full_text.rpartition(street)
                before = _ADDRESS_PREFIX.search((match.before + prefix)[-40:])
                full_address = (before[0] if before else "") + street + _extract_address_tail(suffix + match.after)
                yield from (Finding("address", value, "identifier.address") for value in (full_address, street))


def _has_locality(street: str, match: PatternMatch) -> bool:
    locality = _LOCALITY.match(match.full_text.partition(street)[2] + match.after[:80])
    parts = re.findall(r"[^\W\d]+", fold_text(street))
    if (
        not locality
        or re.search(r"[\w.:/-]$", match.before[-1:])
        or all(part in load_word_list("ordinary") for part in parts)
    ):
        return False
    if street[0].isdigit() and re.search(r"[A-Z][a-z]+ $", match.before[-20:]) and locality["town"]:
        return False
    if (
        parts[0] in load_word_list("street_fillers")
        or re.search(r"\b(?:19|20)\d\d\b", street)
        or is_public_name(parts[-1])
    ):
        return False
    town = fold_text(locality["town"] or "")
    return not town or town in load_lexicon().towns or town.partition(" ")[0] in load_lexicon().towns


def _is_street(street: str, match: PatternMatch, *, is_lower_case: bool) -> bool:
    if (re.match(r"\w|[.:]\d", match.after) and not match.full_text.endswith((".", "\n", ","))) or fold_text(
        street
    ) in load_word_list("public_names"):
        return False
    parts = re.findall(r"[^\W\d]+", fold_text(street))
    if is_lower_case:
        return not any(part in load_word_list("street_fillers") for part in parts)
    return not (parts and parts[0] in load_word_list("street_fillers") and len(parts) <= 2 and parts[0] != "a")


def _extract_address_tail(after: str) -> str:
    """Return `after` up to the postcode and its town. Without a postcode, return only components on the same line."""
    index = 0
    end = 0
    same_line = True
    for _ in range(_MAX_COMPONENTS):
        component = _COMPONENT.match(after, index)
        if not component or not component["gap"] or (component["word"] and component["gap"] == ". "):
            break
        index = component.end()
        same_line = same_line and "\n" not in component["gap"] and "\\" not in component["gap"]
        if component["code"]:
            town = _TOWN.match(after, index)
            return after[
                : town.end() if town and fold_text(town[0].strip()) not in load_word_list("ordinary") else index
            ]
        if component["unit"] or (same_line and fold_text(component["word"]) not in load_word_list("ordinary")):
            end = index
    return after[:end]
