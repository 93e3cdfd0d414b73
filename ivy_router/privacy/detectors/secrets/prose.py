"""Finds passwords, keys, codes and recovery phrases in prose, in five languages."""

import re
from collections.abc import Iterator

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_word_list
from ivy_router.privacy.detectors.patterns import PatternMatch, build_alternation
from ivy_router.privacy.detectors.secrets.heuristics import (
    is_common_value,
    is_description,
    is_password_like,
    is_placeholder,
    is_random_like,
)

_KEYWORD_END = r"(?:['’]s |[?.!)]?[ ,:\t\r\n]|\*+[ :]|[?.!]?$)"
PASSWORD_PATTERN = (
    r"(?i)(?:\b|\\n|[ \n]|^)"
    + build_alternation(r"""
    pas+~?w(?:or|ro|o|r)ds? p/w creds passwd pass~?phrase pass~?code pwd? mots?~de~passe mdp phrase~secr[eè]te
    (?:wi-?fi|wpa2?|wlan|network)[~-](?:key|code|pass|schl[uü]ssel)
    (?:cl[eé]|code)~(?:du~|de~la~)?(?:wi-?fi|wpa2?|box) [sş]ifre[a-zış]* parola[a-zış]* contrase[nñ]a
    (?:mi|tu|su|nueva|y|con)~clave clave~(?:del?|wi-?fi) clave: \w*passwort \w*kennwort my~pass credentials
    identifiants (?:log|sign)(?:ged|ed)?~?in~(?:is|with|as) identified~by login: zugangsdaten credenciales senha
    wachtwoord (?:secret|magic|safe|code)~?word security~(?:question|answer)""")
    + _KEYWORD_END
)

_COPULA = build_alternation("""
    is was ist war lautet than says reads hei(?:ß|ss)t enter(?:ed)? typed? tried as es era est ser[aá] been
    [eé]tait c['’]est it['’]?s to be now [aà] par en auf""")
_VALUE_INTRODUCER = re.compile(
    rf"(?i)(?:(?:^|\s){_COPULA}\s*:?|[:=]|->|→)\s+(?:(?:now|still|just|toujours|maintenant|jetzt)\s+)?"
)
_QUOTED = re.compile(r"""(?:^|(?<=[\s:=]))["'`“‘«]\s?([^"`“”«»\n]{3,80}?)\s?["'`”’»](?!\w)""")
_SENTENCE = re.compile(r"\s*(.*?)(?:(?<!:)(?<!is)\r?\n|\\n|(?<=\w\w)[.?]\s(?!(?i:it|c)['’ ])|$)", re.DOTALL)
_DETERMINER = re.compile(
    r"(?i)\b(?:my|our|his|her|their|mon|notre|son|mi|mein|unser|wi-?fi|wlan|admin|root|new|the|le|la|das"
    r"|this|enter|stronger|better|temp\w*)\b"
)
_IMPLICIT_COPULA = re.compile(r"(?i)(?:[sş]ifre|parola)(?:m|m[iı]z|s[iı])[ :]|['’]s $")
_CLAUSE_END = re.compile(
    r"[,;]\s|(?<=!)\s|\s(?:and|but|so|if|et|mais|si|y|und|ama|for|pour"
    r"|pero|aber|ve|because|can|could|please|btw|olarak)\s|\s[-–—(]"
)
# "The password to open it" discloses no password, and "I changed the password to X" does.
_PURPOSE = re.compile(r"(?i)\b(?:to|as|[aà]|par|en|auf)\s+$")
_CHANGED = re.compile(r"(?i)chang|set|updat|switch|rotat|cambi|\bmis\b|remplac|modifi|\bhabe?\b|[aä]nder")
_USAGE_CUE = re.compile(r"(?i)\b(?:with|using|avec|con|mit|try|tried|typed?)(?: the| le| la| dem)? ?$")
_CREDENTIALS_DISCLOSURE = re.compile(
    r"(?i)\b(?:my|our|these|with)\b.*#|#(?: (?:for|to|of) [\w ]+)?(?::| are )|# \S+[:/]\S"
)
_PRESENTATION_CUE = re.compile(r"(?i)\b(?:use|enter|new|old|wi-?fi|admin|root|guest|app|my) ?$")
_CONTINUATION = re.compile(r" (?:to|for|on|and|but|doesn|does|didn|isn|is|was|works)\b")
_PRECEDING_VALUE = re.compile(
    r"""(?i)(?<!\S)(?:["'`“‘«] ?(?P<quoted>[^"`“”«»]{3,80}?) ?["'`”’»]|(?P<word>[\w-]{4,}))"""
    r" (?:(?:is|was|as|est|es|ist) (?:my|our|the|mon|notre|le|mi|la|mein|unser|das)"
    r"|as a|for the(?= $)|comme|como|als|benim"
    r"""|(?<=["'`”’»] )(?:is |as |for )?(?:an?|my|the))(?: [\w-]+){,2} ?$"""
)
_STOP_WORDS = frozenset(
    "the and for with are not was you your how from has have les des une pour est que qui dans".split()
)


def find_passwords_in_prose(match: PatternMatch) -> Iterator[str]:
    """Yield the passwords in the sentence in which `PASSWORD_PATTERN` matched."""
    rest = _get_rest_of_sentence(match)
    before = re.split(r"\n|\\n|\w\w[.?] ", match.before[-100:])[-1]
    # Documentation often mentions credentials without disclosing any.
    if "credentials" in match.full_text.lower() and not _CREDENTIALS_DISCLOSURE.search(f"{before[-12:]}#{rest[:40]}"):
        return
    tokens = [*rest.split()[:24], *before.split()[-8:], *_get_following_tokens(match, rest)]
    yield from filter(is_password_like, map(_trim_token, tokens))
    if not _is_compound_noun(rest):
        yield from _extract_preceding_password(before + " " * match.full_text[0].isspace())
    has_determiner = bool(_DETERMINER.search(before[-30:] + " " + match.full_text + rest[:30]))
    starts = [introducer.end() for introducer in _VALUE_INTRODUCER.finditer(rest[:100])]
    for start in [len(rest) - len(rest.lstrip()), *starts]:
        prefix = rest[:start]
        if quoted := _QUOTED.match(rest, start):
            yield from _extract_quoted_password(quoted[1])
        elif start in starts and _PURPOSE.search(prefix) and not _CHANGED.search(before + prefix):
            continue
        elif (
            (start in starts and (has_determiner or re.search(r"^ (?:is|ist|est|es|lautet):?\s+$|\bI \w+ $", prefix)))
            or (start in starts and _is_passphrase(rest[start:]))
            or _IMPLICIT_COPULA.search(match.full_text)
            or (start in starts and not match.full_text.isascii() and prefix.strip() == ":")
            or (not prefix.strip() and re.fullmatch(r"(?:[a-z]{4} ){3}[a-z]{4}", rest[start:]))
        ) and not _is_compound_noun(prefix):
            yield from _extract_unquoted_password(rest[start:], match.full_text[:-1] + prefix)
            yield from _extract_final_word(before, rest[start:])
    if pair := re.search(r"^ ?(?::|is|are|sont|sind|son) [\w.@-]+ / ([\w-]{4,})[.,]?(?: |$)", rest):
        yield from _extract_quoted_password(pair[1])
    yield from _extract_apposition("" if match.full_text[0] == "\n" else before, match, rest)


def _get_following_tokens(match: PatternMatch, rest: str) -> list[str]:
    """Return the tokens of the next line or short sentence: "Guest password\\nX", "The password? It's X"."""
    following = (match.full_text[-1] + match.after)[len(rest) :]
    if line := re.match(r"[.?]?\s*\n(?:```\w*\n)?[\s>*-]*(\S+(?: / \S+)?)[ \t]*(?:\r?\n|$)", following):
        return line[1].split()
    return following.partition("\n")[0].split()[:9]


def _extract_preceding_password(before: str) -> Iterator[str]:
    """Yield the X of "X is my password" and "use X as the password"."""
    if match := _PRECEDING_VALUE.search(before):
        if match["quoted"]:
            yield from _extract_quoted_password(match["quoted"])
        elif not is_description(word := match["word"]) and not is_common_value(word) and not is_placeholder(word):
            if " for " in match[0] and not re.search(
                r"(?i)\b(?:try|use|used|tried|type|put) $", before[: match.start()]
            ):
                return
            yield word


def _extract_quoted_password(value: str) -> Iterator[str]:
    if not is_placeholder(value) and not is_common_value(value) and not re.search(r"(?i)passw\w+(?: |$)", value):
        yield value


def _is_passphrase(rest: str) -> bool:
    return bool(re.fullmatch(r"[a-z]{4,}(?: [a-z]{4,}){3,5}", rest))


def _extract_final_word(before: str, rest: str) -> Iterator[str]:
    """Yield a single word that ends the sentence after "my password is", even "enchanted" or "$unshine"."""
    word = rest.strip(" .\r")
    is_first_person = re.search(r"(?i)\bmy(?: \w+)? ?$", before) and re.fullmatch(r"\$?[a-z]{5,}(?<!ble)", word)
    if is_first_person and not is_common_value(word) and word not in load_word_list("describing"):
        yield word


def _is_compound_noun(following: str) -> bool:
    """Return whether `following` starts with the head of a compound noun, as in "password manager"."""
    return fold_text(following.strip().partition(" ")[0]).removesuffix("s") in load_word_list("password_things")


def _extract_apposition(before: str, match: PatternMatch, rest: str) -> Iterator[str]:
    """Yield the X of "with the password X", "user kim, password X", and "password X" on its own line."""
    word = re.match(r"(?:[ \t]+|: (?=[a-z]+\)(?:$|[ .]+[^{=-])))([^\W\d_][\w-]{3,})(?=[.,!)]?(?:\s|$))", rest)
    if (
        not word
        or is_description(word[1])
        or is_common_value(word[1])
        or _is_compound_noun(word[1])
        or word[1].endswith("ing")
    ):
        return
    ends = not rest[word.end() :].partition(",")[0].strip(" .!)\r")
    if (
        _USAGE_CUE.search(before)
        or (ends and re.search(r"^$|(?:^| )\($|(?:,|\b(?:and|et|y|und))(?: the| le| la)? ?$", before))
        or (_PRESENTATION_CUE.search(before) and word[1][-1] != "s" and (ends or _CONTINUATION.match(rest, word.end())))
        or re.match(r" (?:olsun|olarak|yap|idi)", rest[word.end() :])
    ):
        yield word[1]


def _get_rest_of_sentence(match: PatternMatch) -> str:
    sentence = _SENTENCE.match(text := match.full_text[-1] + match.after)
    return text[: sentence.end(1)] if sentence else ""


def _trim_token(token: str) -> str:
    return token.lstrip("\"'`“‘«(").rstrip(".,;:\"'`”’»)?")


def _extract_unquoted_password(rest: str, introduction: str) -> Iterator[str]:
    """Yield an unquoted password at the start of `rest`, unless it is a description such as "too short"."""
    clause = _CLAUSE_END.split(rest)[0].rstrip(".? \r")
    parts = [_trim_token(part) for part in clause.split()]
    if not parts or len(clause) < 4 or is_placeholder(parts[0]) or re.search(r"[(\[/]|\w\.[a-z]{1,4}\b", parts[0]):
        return
    first = parts[0].rstrip("!")
    if introduction.rstrip().endswith("=") and len(parts) < 4 and (is_common_value(first) or "_" in first):
        return
    if re.fullmatch(r"[\dA-F]{4}(?: [\dA-F]{4})+|\d+(?: \d+)+", clause):
        yield clause
    elif (first.isdigit() and len(first) > 3) or is_random_like(first, 12) or first.count("-") >= 2:
        yield first
    elif is_description(" ".join(parts)):
        if _is_passphrase(clause) and not is_description(" ".join(parts[1:])) and not _STOP_WORDS & set(parts):
            yield clause
    elif len(parts) == 1:
        # A common word is masked with the words before it, so that its other uses are not masked.
        yield (introduction + clause).strip() if is_common_value(first) else parts[0]
    elif not is_common_value(first):
        yield from (clause, first) if len(parts) <= 8 else (first,)
    elif (
        len(parts) <= 8
        and not clause.lower().startswith(("a ", "an "))
        and not (":" in introduction and _STOP_WORDS & {*map(fold_text, parts)})
    ):
        yield clause


KEY_PATTERN = (
    r"(?i)\b"
    + build_alternation(r"key token secret cl[eé]f? jeton anahtar[a-zı]* \w*schl[uü]ssel llave")
    + _KEYWORD_END
)
CODE_PATTERN = (
    r"(?i)(?:\b|[ \n]|^)"
    + build_alternation(r"""
    pin(?:[~-]?(?:code|number|kodu\w*))? puk cv[vc]2? cryptogramme digicode otp passcode geheimzahl
    \w+-?code~(?:ist|lautet)
    (?:door|gate|alarm|safe|\w*lock|lockbox|garage|entry|access|security|building|keypad)~(?:codes?|combination|combo)
    (?:verification|2fa|backup|recovery|one-time|phone|voicemail|card)~(?:codes?|combination|combo)
    (?:code|comb\w+)~(?:to|for|on|of)~(?:the|my|our)~(?:\w+~)?(?:door|gate|alarm|safe|\w*lock|garage|phone|\w*box)
    code~(?:secret|confidentiel|pin|d['’](?:acc[eè]s|entr[eé]e|alarme)|de~(?:v[eé]rification|s[eé]curit[eé]))
    code~de~d[eé]verrouillage
    code~(?:de~(?:la~|l['’]|ma~|mon~)?|du~)?(?:porte|portail|alarme|immeuble|coffre|cadenas)
    code~(?:de~(?:la~|l['’]|ma~|mon~)?|du~)?(?:carte|cb|garage|t[eé]l[eé]phone|bo[iî]te|interphone)
    (?:kap[iı]|alarm|kasa)~kodu\w* c[oó]digo~(?:de~la~|del?~)(?:puerta|alarma|acceso|portal|seguridad)""")
    + _KEYWORD_END
)
RECOVERY_PATTERN = (
    r"(?i)\b"
    + build_alternation(r"""
    (?:seed|recovery|backup|secret|wallet)~(?:phrase|words) seed mnemonic pass~?phrase
    phrase~(?:de~r[eé]cup[eé]ration|secr[eè]te|mn[eé]monique) frase~(?:semilla|de~recuperaci[oó]n)
    wiederherstellungsphrase kurtarma~(?:ifadesi|kelimeleri)\w*""")
    + r"\b"
)
_KEY_LIKE = re.compile(r"\d[A-Za-z-]|[A-Za-z]\d|\w-\w|[a-z][A-Z]\w*[a-z][A-Z]")
_HASH = re.compile(r"[0-9a-f-]{32,}")
_DIGITS = re.compile(r"(?<![\w.,/-])([#*]?[A-D]?\d(?:[A-D\d]|[ -](?=\d)){2,14}[#*]?)(?![\w/%]|[.,]\d)")
_PHRASE = re.compile(r"(?:(?:\d\d?[.)] ?)?[^\W\d_]{3,12}(?:[ ,]+|,?\r?\n|(?![\w]))){4,25}")


def find_keys_in_prose(match: PatternMatch) -> Iterator[str]:
    """Yield the keys and tokens in the sentence in which `KEY_PATTERN` matched."""
    # Most keys and tokens are a program's variables. Those that count have a digit, a capital or a hyphen.
    if not _KEY_LIKE.search(match.get_text_after(100)) and not re.search(r"(?i)(?:my|api) $", match.get_text_before(4)):
        return
    rest = _get_rest_of_sentence(match)
    candidates = [rest[introducer.end() :] for introducer in _VALUE_INTRODUCER.finditer(rest[:50])]
    personal = re.search(
        r"(?i)\b(?:my|our|api|access|secret|auth|licen[cs]e|recovery|product|activation|ma|mon|mi|mein)\b",
        match.before[-24:] + rest[:8],
    )
    if re.search(r"(?i)(?:public|primary|foreign|cache|idempotency|host|gpg) $", match.before):
        return
    for candidate in (rest, *candidates):
        value = _trim_token(candidate.split()[0]) if candidate.strip() else ""
        if (
            len(value) >= (8 if re.search(r"\d", value) else 12)
            and re.fullmatch(r"[\w+/=.~-]+", value)
            and not is_placeholder(value)
        ):
            licence = re.fullmatch(r"[A-Z0-9]{4,6}(?:-[A-Z0-9]{4,6}){2,}", value)
            if (
                re.fullmatch(r"(?i)secret ", match.full_text)
                and re.fullmatch(r"[a-z]+(?:-[a-z]+)+", value)
                and candidate != rest
            ):
                yield value
            if (licence or is_random_like(value, 8 if personal or "token" in match.full_text else 16)) and (
                personal or "token" in match.full_text.lower() or not _HASH.fullmatch(value)
            ):
                yield value


def find_codes_in_prose(match: PatternMatch) -> Iterator[str]:
    """Yield the PINs and access codes in the sentence in which `CODE_PATTERN` matched."""
    if first := re.search(
        r"(?i)(?<![\w.,])(\d{4,8}) (?:is|as|est|es|ist|benim)(?: [^\W\d]+){,2} ?$", match.before[-40:]
    ):
        yield first[1]
    rest = _get_rest_of_sentence(match)
    for code in _DIGITS.finditer(rest[:70]):
        prefix = rest[: code.start()]
        direct = not prefix.strip(" :=#\"'«")
        if not direct and not re.search(rf"(?i)(?:\b{_COPULA}(?: le| el)?|[:=,])\W*$", prefix):
            continue
        if (
            match.full_text.strip() == "pin"
            and not direct
            and not re.search(r"(?i)(?:my|the|mon|mi|mein|card|sim|new) ?$", match.before)
        ):
            continue
        if match.full_text.strip() == "pin" and re.search(r"\bpin \d\d?\b", match.before + match.full_text + rest):
            continue
        if len(code[1]) >= 4:
            yield code[1]
        elif re.search(r"(?i)cv[vc]|crypto|code|combi", match.full_text):
            yield (match.full_text[:-1] + rest[: code.end()]).strip()


def find_recovery_phrases(match: PatternMatch) -> Iterator[str]:
    """Yield the word sequence that follows a match of `RECOVERY_PATTERN`."""
    rest = match.after
    min_word_count = 4 if re.search(r"(?i)pass|secr", match.full_text) else 11
    for start in [*(introducer.end() for introducer in _VALUE_INTRODUCER.finditer(rest[:60])), 0]:
        if phrase := _PHRASE.match(rest[start:].lstrip(" \r\n\"'`«“=:")):
            parts = re.findall(r"[^\W\d_]+", phrase[0].lower())
            if len(parts) >= min_word_count and not _STOP_WORDS & set(parts[:min_word_count]):
                yield phrase[0].strip(" ,\r\n")
                return
