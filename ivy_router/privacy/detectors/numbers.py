"""Finds e-mail addresses, and phone, bank, card and national numbers."""

import re
from collections.abc import Callable, Iterator
from importlib import import_module

from stdnum import iban, luhn

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.patterns import PatternMatch, PatternSet, build_alternation
from ivy_router.state.labels import Finding, MaskKind

_GAP = r"[ \x{a0}\x{202f}\x{2011}\x{2013}.-]"
_DATE_OR_IP_ADDRESS = re.compile(
    r"\d{4}([-./])\d\d?\1\d\d?(?: .*)?|\d\d?([-./])\d\d?\2\d{4}(?: .*)?|\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}"
    r"|(?:19|20)\d\d-(?:19|20)\d\d"
)


def _is_standalone(match: PatternMatch) -> bool:
    """Return whether `match` is not part of a hash, a UUID, a version or a longer number."""
    is_attached = re.search(r"(?:(?<!\\)[A-Za-z_]|\d\.?|[0-9a-f]{4}-)\Z", match.before[-6:])
    return not is_attached and not re.match(r"\w|\.\d|-[0-9a-f]{4}", match.after)


def _get_preceding_text(match: PatternMatch) -> str:
    return fold_text(match.before[-70:]).replace("_", " ")


def _extract_digits(value: str) -> str:
    return re.sub(r"\D", "", value)


_PHONE_WORDS = re.compile(
    r"\b"
    + build_alternation(r"""
        (?:tele|cell)?phones? tel mobile cell fax desk office landline whatsapp signal sms call(?:s|ed|er|ing)?(?!\()
        dial(?:l?ed)? back~to~(?:me|us) ring text(?:ed)? reach(?:ed|able)? contacts? answer(?:s|ing)? messages?
        voicemail (?:my|his|her|our|their|new|whose|this|your)~(?:\w+~)?number portable fixe r?appel\w*
        joi(?:gnable|ndre|gnez) numero telefon\w* movil celular tlf tfno mob ph gsm hotline texting rang
        send\w*~(?:\w+~){,3}(?:code|pin|link|alerts?|updates?)~to pick(?:s|ing)?~up top~up register hung~up unblock
        ruf\w* erreich\w+ llam\w+ handy\w* \w*nummer numaram cep""")
    + r"\b[^\d]{,36}$"
)
_PHONE_WORDS_AFTER = re.compile(
    r"[ (-]+(?:mobile|office|fax|cell|home|work|numara\w+"
    r"|(?:is|est|es|ist) \w+ (?:\w+ )?(?:num\w+|phone|cell|mobile)|(?:to|in) my contacts|(?:still )?in service)\b"
)
_NON_PHONE_CUE = re.compile(
    r"\b"
    + build_alternation(r"""
        isbn issn doi order invoice ticket serial ref(?:erence)? sku part model version build cve rfc iso ports? pid
        lines? pages? pp rows? range between comput\w+ calcul\w+ solve evaluate sum sequence series input output zip
        tracking error answer size years? seeds? numbers digits scores? values?""")
    + r"\b[^.?!\n]{,16}$|\b[a-z]{2} $(?<!\b(?:to|is|at|on|or|de|le|au|al|es|me|us) )"
)
_PROSE_LINE = re.compile(r"[A-Z][^\W\d]{2}[^\n:=]*\n+\Z")
_NUMBER_COLUMN = re.compile(r"\d\r?\n#|#\r?\n\d")
_NATIONAL_PHONE = re.compile(
    r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[ .-]\d{4}|0[1-9](?:[ .-]?\d\d){4}"
    r"|0[1-9]\d{1,3}(?: | ?[/-] ?)\d{3,4} ?\d{3,4}"
    r"|\(?0\d{3}\)? \d{3} \d\d \d\d|\(0\d{1,4}\) ?\d{3,4}[ -]?\d{3,4}|0\d{1,3}[/-]\d{2,3}(?:[. ]\d\d){2}"
    r"|0[1-9]\d{7,9}|(?:\d )?\(\d{2,4}\) ?\d{3,5}(?:[ -]\d{2,4}){1,2}|1[3-9]\d \d{4} \d{4}"
)


def _extract_phone_number(match: PatternMatch) -> Iterator[str]:
    value = match.value
    if value[0] == "(" and ")" not in value:
        value = value[1:]
    number = re.sub(r"\s", " ", re.split(r" ?(?:x|ext)", value)[0]).replace("–", "-").replace("‑", "-")
    digit_count = len(_extract_digits(number))
    if not 7 <= digit_count <= 22 or not _is_standalone(match) or _DATE_OR_IP_ADDRESS.fullmatch(number):
        return
    has_cue = digit_count <= 15 and (
        _PHONE_WORDS.search(_get_preceding_text(match)) or _PHONE_WORDS_AFTER.match(fold_text(match.after[:40]))
    )
    amount = match.before.endswith(("$", "€", "£")) or re.match(
        r" ?(?:[$€£%]|euros|dollars|times|bytes|ms\b)", match.after
    )
    # Beside "message" or "call", a short run of bare digits is more often a size or a count.
    if number == "0123456789" or (
        number.isdigit()
        and digit_count < 9
        and not re.search(r"phone|tel|num|\b(?:me|us) (?:on|at) $", _get_preceding_text(match))
    ):
        return
    if (
        ((has_cue or _has_phone_grouping(number, match)) and not amount)
        or _NATIONAL_PHONE.fullmatch(number)
        or _is_international(number)
    ):
        yield value


def _has_phone_grouping(number: str, match: PatternMatch) -> bool:
    """Return whether `number` is grouped like a phone number of any country, and not like an amount or a table row."""
    groups = re.findall(r"\d+", number)
    sizes = [len(group) for group in groups]
    if re.fullmatch(r"[2-9]\d\d[2-9]\d{6}", number):  # North America's, with no groups
        return bool(re.search(r"\b(?:at|on|use) $", _get_preceding_text(match)))
    if (
        not 7 <= sum(sizes) <= 12
        or len(groups) < 2
        or min(sizes) < 2
        or groups[-1] == "000"
        or re.search("/| - ", number)
    ):
        return False
    if "." in number and not re.fullmatch(r"[\d.]+", number):
        return False
    if sum(sizes) >= 9 and number[0] in "0(" and not number.startswith("00"):
        return True
    if (
        match.before.endswith("\n") and match.after[:1] in "\r\n" and _PROSE_LINE.search(match.before)
    ):  # as in a signature
        return True
    if "\n" in match.before[-1:] + match.after[:1] and _NUMBER_COLUMN.search(
        f"{match.before[-12:]}#{match.after[:12]}"
    ):
        return False
    if len(groups) == 2 and sizes[0] == sizes[1] and "-" in number and int(groups[0]) < int(groups[1]):
        return False
    preceding_text = _get_preceding_text(match)
    if re.search(r"\b(?:at|on|au|try|use|number(?: is)?):? $", preceding_text):
        return True
    thousands = re.fullmatch(r"\d{1,3}(?:[ .]\d{3})+", number)
    if (
        thousands
        or groups[-1].endswith("00")
        or _NON_PHONE_CUE.search(preceding_text)
        or re.match(r" ?[-+*/=^]| mod ", match.after)
    ):
        return False
    # Without a cue, space-separated groups of equal size are a table row.
    row = " " in number and len(set(sizes)) == 1 and sizes[0] != 4
    return not row and not re.search(r"\d\W{,3}$|[-+*/=#\[_]\s?$|  $", preceding_text)


def _is_international(number: str) -> bool:
    if not re.match(r"\(?(?:\+|00)[1-9]", number):
        return False
    import phonenumbers

    # Try each prefix of `number`: a date or a count may follow it.
    for end in [len(number), *(gap.start() for gap in re.finditer(" ", number))]:
        try:
            if phonenumbers.is_possible_number(phonenumbers.parse(re.sub(r"^\(?00", "+", number[:end]))):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


_Extractor = Callable[[PatternMatch], Iterator[str]]
_LETTER = r"\w\x{c0}-\x{52f}"

_CARD_WORDS = re.compile(r"\b(?:card|cc|cb|carte|visa|mastercard|amex|maestro|credit|debit|tarjeta|\w*karte|kart\w*)\b")
_ISSUER_PREFIX = re.compile(
    r"(?:4\d|5[0-8]|2[2-7]|6\d|35)\d{14}|3[47]\d{13}|3[0689]\d{12}|[46]\d{18}|4\d{12}|(?:2131|1800)\d{11}"
    r"|(?:50|5[6-8]|6[37]|0604)\d{8,17}"
)
_ID_WORDS = build_alternation(r"""
    ssn social~security passport passeport pasaporte reisepass\w* pasaport (?:driver'?’?s?|driving)~licen[cs]e
    permis~de~conduire s[eé]cu(?:rit[eé]~sociale)? nir carte~(?:vitale|d['’]identit[eé]) cni
    national~(?:id|insurance) nino nhs tckn kimlik dni nie nif steuer-?id\w* steuernummer personalausweis\w*
    tax~(?:id|number|file~number) itin bsn aadhaa?r cpf pesel personnummer f[oø]dselsnummer cpr curp nric ahv
    avs ppsn my~social social~insurance (?-i:SIN|PAN|TFN|EIN|UTR|OIB|CNP|TC) ss# ss~(?:number|no) routing acct
    id~card identity~(?:card|number) (?:checking|savings|current)~account \w*versicherungsnummer
    (?:hesap|vergi)~(?:no|numaras\w*) n[uú]mero~de~cuenta
    (?:account|acct|routing|policy|member(?:ship)?|patient|customer)[~_](?:number|no|#)
    (?:employee|student|licen[cs]e|insurance|id|medicare)[~_](?:number|no|#) (?:patient|member|medicare)~id
    bank~account sort~code mrn rib iban kontonummer (?:licen[cs]e|number)~plate immatriculation
    (?:num[eé]ro|n°)~(?:de~|d['’])?(?:compte|client|fiscal|allocataire|permis|contrat|assur[eé]|adh[eé]rent)""")
_NEXT_NUMBER = re.compile(
    r"[^\d\n.?!]{,56}?\.?\s*(?<![\w$€£])"
    r"((?:[A-Z]{1,4}[ -]?)?[A-Za-z]{,4}\d(?:[A-Za-z\d]|[ ./-](?=\d|[A-Z]{1,2}\b))*)"
)
_ROUND_AMOUNT_OR_HASH = re.compile(r"\d{1,3}(?:[ .]?000)+|[0-9a-f-]{32,}")


def _extract_email(match: PatternMatch) -> Iterator[str]:
    value = match.value
    if match.before.endswith("\\") and value[0] in "nrt":
        value = value[1:]
    # The quote of b'…' or f'…' is no part of the address.
    value = re.sub(r"^[bfru]'", "", value)
    is_file = re.search(r"@\d+x\.\w+$|\.(?:png|jpe?g|svg|js|ts|css|json|service|patch|tgz|T)$", value)
    if not is_file and not value.startswith(("git@", "@")) and not re.search(r"://[^\s/]*:\Z", match.before):
        yield value.lstrip(".-+")


def _extract_standalone(match: PatternMatch) -> Iterator[str]:
    """Yield a value whose format is unambiguous, even in a row of other numbers."""
    if _is_standalone(match):
        yield match.value


def _extract_iban(match: PatternMatch) -> Iterator[str]:
    value = match.value
    # The match may include the following words.
    for end in [len(value), *reversed([gap.start() for gap in re.finditer(r"[\s.-]", value)])]:
        compact = re.sub(r"[\s.-]", "", value[:end])
        if 15 <= len(compact) <= 34 and iban.is_valid(compact, check_country=False):
            yield value[:end]
            return
    mistyped = re.match(r"[A-Z]{2}\d\d(?: [A-Z0-9]{4})(?: \d{4}){2,6}(?: \d{1,3}\b)?", value)
    mistyped = mistyped or re.match(
        r"(?:AT|BE|CH|DE|ES|FR|PL|PT|TR)\d{14,26}\b|(?:GB|IE|NL)\d\d[A-Z]{4}\d{10,14}\b", value
    )
    if mistyped:
        yield mistyped[0]


def _extract_card(match: PatternMatch) -> Iterator[str]:
    value = match.value
    digits = _extract_digits(value)
    if len(digits) == 19 and not value.isdigit() and not luhn.is_valid(digits):
        digits = digits[:16]  # the security code follows
    if len(digits) > 19 or not _is_standalone(match):
        return
    issued = _ISSUER_PREFIX.fullmatch(digits) and luhn.is_valid(digits)
    # A mistyped digit does not make the rest public. Years and round figures come in fours too.
    grouped = re.fullmatch(r"[3-6]\d{3}([ -])\d{4}\1\d{4}\1\d{4}", value) and not re.fullmatch(r"(?:\d\d00\W?)+", value)
    identifier = value.isdigit() and re.search(r"(?:id|Id|ID)\W{1,4}\Z|/\Z", match.before[-8:])
    if (
        (issued and not identifier)
        or grouped
        or _CARD_WORDS.search(_get_preceding_text(match) + " " + fold_text(match.after[:30]))
    ):
        yield value


def _build_checksum_extractor(scheme: str) -> _Extractor:
    def extract_values(match: PatternMatch) -> Iterator[str]:
        if _is_standalone(match) and import_module(f"stdnum.{scheme}").is_valid(re.sub(r"[\s.-]", "", match.value)):
            yield match.value

    return extract_values


def _extract_cued_id(match: PatternMatch) -> Iterator[str]:
    id_match = _NEXT_NUMBER.match(match.after)
    if not id_match or _DATE_OR_IP_ADDRESS.fullmatch(id_match[1]) or _ROUND_AMOUNT_OR_HASH.fullmatch(id_match[1]):
        return
    if len(id_match[1]) >= 6 and len(_extract_digits(id_match[1])) >= 3:
        yield id_match[1]


_RULES: list[tuple[MaskKind, _Extractor, str]] = [
    ("email", _extract_email,
     rf"[{_LETTER}.+-]+(?:'[{_LETTER}][{_LETTER}.+-]+)?(?:@|%40)[{_LETTER}-]+(?:\.[{_LETTER}-]+)*\.[A-Za-zа-я]{{2,}}"),
    ("email", _extract_email,
     r"(?i)[\w.+-]+ at (?:gmail|outlook|hotmail|yahoo|icloud|proton(?:mail)?|gmx)\.[a-z]{2,3}\b"),
    ("email", _extract_email,
     r"(?i)[\w.+-]+ ?[\[(](?:at|arobase)[\])] ?[\w-]+(?:(?:\.| ?[\[(](?:dot|point)[\])] ?)\w+)+"),
    ("email", _extract_email,
     r"(?i)[\w.+-]+(?: dot \w+)* (?:at|arobase) [\w-]+ (?:dot|point) (?:com|org|net|fr|edu|io|de)\b"),
    ("iban", _extract_iban, rf"[A-Za-z]{{2}}\d\d(?:{_GAP}?[A-Za-z0-9]{{4}}){{2,7}}(?:{_GAP}?[A-Za-z0-9]{{1,3}})?\b"),
    ("card", _extract_card,
     rf"\d{{12,}}|\d{{4}}(?:{_GAP} ?\d{{4}}){{3}}(?:{_GAP}\d{{3}}\b)?|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
     rf"|\d{{4}} \d{{4}} \d{{4}}\b"),
    ("id", _extract_standalone, r"\d{3}-\d\d-\d{4}|\d{3}\.\d{3}\.\d{3}-\d\d"),
    ("id", _extract_standalone,
     r"[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b|[12] \d\d [01]\d \d[\dAB] \d{3} \d{3}(?: \d\d)?"),
    ("id", _build_checksum_extractor("fr.nir"), r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d"),
    ("id", _build_checksum_extractor("tr.tckimlik"), r"\b[1-9]\d{10}\b"),
    ("id", _build_checksum_extractor("de.idnr"), r"\b[1-9]\d ?\d{3} ?\d{3} ?\d{3}\b"),
    ("id", _build_checksum_extractor("es.dni"), r"\b\d{8}-?[A-Z]\b"),
    ("id", _build_checksum_extractor("es.nie"), r"\b[XYZ]-?\d{7}-?[A-Z]\b"),
    ("id", _build_checksum_extractor("it.codicefiscale"), r"\b[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]\b"),
    ("id", _extract_standalone, r"\b(?:[0-8]\d\d \d\d \d{4}|\d{3}\.\d\d\.\d{4}|756\.\d{4}\.\d{4}\.\d\d)\b"),
    ("id", _extract_standalone, r"(?i:\baccount):? (\d{8,12})\b"),
    ("id", _extract_cued_id, rf"(?i)\b{_ID_WORDS}(?:\b|_)"),
    ("phone", _extract_phone_number,
     rf"\(?\+?\d(?:(?:{_GAP}|{_GAP}?\(|\){_GAP}?| ?/ ?| - )?\d){{6,}}(?: ?(?:x|ext\.? ?)\d+)?"),
    ("phone", _extract_standalone, r"\b0[67](?:[ .]\d\d){4}\b|\([2-9]\d\d\) ?\d{3}-\d{4}\b|\b[2-9]\d\d-\d{3}-\d{4}\b"),
]  # fmt: skip


class NumberDetector:
    """Find identifiers by their format, their checksum, or a cue phrase."""

    def __init__(self) -> None:
        self._patterns = PatternSet(((kind, extract_values), pattern) for kind, extract_values, pattern in _RULES)

    def find(self, text: str) -> Iterator[Finding]:
        """Yield a finding for each e-mail address and identifying number in `text`."""
        for (kind, extract_values), match in self._patterns.find_matches(text):
            for value in extract_values(match):
                yield Finding(kind, value, f"identifier.{kind}")
