"""Finds secrets by their form, with at most a nearby word as confirmation."""

import binascii
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from itertools import pairwise

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_word_list
from ivy_router.privacy.detectors.patterns import PatternMatch, build_alternation

_PLACEHOLDER = re.compile(
    r"""\$\{.*|\$\(.*|\$[A-Z_][A-Z_0-9]*|\$[a-z_]+|\$\d|\$env:\w+|%\w+%|%\(?\w*\)?s|\#?\{[\w .\[\]'"()|{}$-]*\}
    |\{\{.*|<[\w .-]+>|\[[A-Za-z_ -]+\]|⟦.*|[\W_]{,5}|(?i:[\w-]{,14}?(?:x{4,}|\*{3,}|•{3,}|\.{3}|…)[x*•.-]*)
    |(?i:(?:[a-z]{2,4}[-_]){,2}(?:your|votre|insert|replace|enter(?!\ the\ (?!pass|key|tok)))[-_ ][a-z_ -]+
    |[a-z_ -]+[-_ ]here)""",
    re.VERBOSE,
)
_CHUNKS = re.compile(r"[A-Za-z0-9]{8,}")
_WORDS = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}")
_TECHNICAL = re.compile(
    r"(?i)(?:sha|md|aes|rsa|argon|pbkdf|base|utf|wpa|oauth|tls|ssl|ipv|x|win(?:dows)?|python|ed|hs|rs|bip|rfc|iso"
    r"|v|cve|pkcs|fido|ec|gpt|log|latin|socks|http|u?int|float|ubuntu|iphone|office|sqlite|psycopg|auth|ora|esp|boto"
    r"|mysql|postgres|php|java|ios|android|macos|debian|centos|rhel|server|drupal|wifi)"
    r"[-#]?\d[\w.-]*|\d+-[-a-z]+|\d+[a-z]{1,5}|[a-z_.]+\d?[(\[=].*|.*://.*|[~./-].*|.+@.+\.[a-z]+"
    r"|.*\.[a-z]{2,4}(?::\d+)?|1password|\w+_\w+_.*|[0-9a-f-]{32,}|\d{4}-\d\d-\d\dT.*"
)
_PARTICIPLE = re.compile(r"\w{3}(?:[^er]ed|ired|ered|ored|[ai]ble|ée?|ado|ada)$|^used$")
_VOWEL = re.compile("[aeiouyAEIOUY]")


def is_placeholder(value: str) -> bool:
    """Return whether `value` is a template variable, a row of asterisks, or text such as "your-key-here"."""
    return bool(_PLACEHOLDER.fullmatch(value))


def is_common_value(value: str) -> bool:
    """Return whether `value` is a common word, which would be masked throughout a request if treated as a secret."""
    folded = fold_text(value)
    return folded in load_word_list("ordinary") or folded in load_word_list("not_secrets")


def is_description(phrase: str) -> bool:
    """Return whether `phrase` describes a password ("too short", "stored in the vault") and is not one."""
    parts = phrase.lower().split()
    if not parts or _PARTICIPLE.search(parts[0]) or fold_text(parts[0]) in load_word_list("not_secrets"):
        return True
    if len(parts) > 1 and parts[0].endswith(("ing", "ly")):
        return True
    return any(fold_text(part) in load_word_list("describing") for part in parts[:3])


def is_password_like(value: str) -> bool:
    """Return whether `value` has letters and a digit or a symbol, and is not a standard, a file or a function."""
    if len(value) < 6 or not re.search(r"\d|\w[!@#$%^&*+]+\w", value) or not any(map(str.isalpha, value)):
        return False
    if "://" in value or "](" in value or "<" in value[1:-1] or is_placeholder(value):
        return False
    return not _TECHNICAL.fullmatch(value) or bool(re.search(r"\d[!#$%&*]|[!#$%&*]\d", value))


def is_random_like(value: str, min_length: int = 8) -> bool:
    """Return whether an alphanumeric run of `min_length` characters in `value` is neither words nor a number."""
    return any(len(chunk) >= min_length and _is_random_chunk(chunk[:200]) for chunk in _CHUNKS.findall(value))


def _is_random_chunk(chunk: str) -> bool:
    if chunk.isdigit():
        return False
    if chunk.isalpha() and (chunk.islower() or chunk.isupper()):
        return len(chunk) >= 16 and len(_VOWEL.findall(chunk)) < len(chunk) / 3
    if sum(a.isdigit() != b.isdigit() for a, b in pairwise(chunk)) >= 4:
        return True
    word_chars = sum(len(word) for word in _WORDS.findall(chunk) if _VOWEL.search(word))
    return word_chars < 0.7 * len(chunk)


# Cues of a login that do not include the word "password".
LOGIN_PATTERN = r"(?i)" + build_alternation(r"""
    \b(?:log|sign)(?:ged|ed|s)?[~-]?(?:in|on)(?:to)?~ \busername[~:] \b(?:unlock|decrypt)\w*~
    \bopens?~(?:it~)?with~ \b(?:wi-?fi|wlan|ssid)[~:] \bpass~(?:is|was)~ ~pass~[\w!#$%&*-]*\d
    \b(?:guest|home)~network (?:^|\s)u(?:ser)?:~\S+~p: \b(?:admin|root)~?[/:]~?\w
    \b(?:identifiant|usuario|benutzer\w*)[~:] \bkullan[iı]c[iı]~""")
LONG_TOKEN_PATTERN = r"[\w+/~-]*(?:\d[\w+/~-]{8}|[\w+/~-]{8}\d)[\w+/~-]*=*"
_PASSWORD_CHARACTER = r"[\w!@#$%^&*?+-]"
COMPLEX_PASSWORD_PATTERN = (
    rf"{_PASSWORD_CHARACTER}*"
    rf"(?:\d{_PASSWORD_CHARACTER}*[!@#$%&*]|[!@#$%&*]{_PASSWORD_CHARACTER}*\d)"
    rf"{_PASSWORD_CHARACTER}*"
)

_PATH = re.compile(r"(?<![\w.~-])[~.]*/[\w.-]+/[\w./-]*")
_DIGEST_WORDS = r"sha-?\d|md5|hash|h1:|integrity|checksum|digest|commit|etag|nonce|base64,|b64|ssh-|public|fingerprint"
_DIGEST = re.compile(rf"(?i){_DIGEST_WORDS}|boundary|(?:\bid|_id|(?-i:Id)|cursor)\W*$|://\S*$")
_NOT_A_KEY = re.compile(rf"(?i){_DIGEST_WORDS}|uuid|guid|\brev|version|(?:\b|_)id\b|(?-i:Id)\b|==|@|\.\w+\b[/:,]|/\w*$")
_KEY_NOUN = build_alternation(r"""
    (?:api|access|secret|private)?keys? (?:api|auth|access)?tokens? secrets? auth hmac credentials? creds bearer
    app_?id api_hash (?-i:API|PAT) cl[eé]f? jeton anahtar\w* \w*schl[uü]ssel llave clave""")
_KEY_BEFORE = re.compile(rf"(?i)(?:([a-z]+)[ _-])?(?<![a-z]){_KEY_NOUN}(?![a-z])")
_KEY_AFTER = re.compile(
    rf"(?i)\W{{1,4}}(?:(?:is|was|as|est|comme|es|como|ist|als|benim|that['’]?s) (?:\S+ ){{,3}}?|api ){_KEY_NOUN}\b"
)
_ONE_CASE_KEY = re.compile(r"(?:[a-z]{2,4}|[A-Z]{2,6})[-_](?:[0-9a-f]{32,}|[A-Z0-9]{24,})")
_ID_PREFIX = re.compile(
    build_alternation(
        "call toolu srvtoolu chatcmpl msg req resp run thread asst file org proj user cus pi ch sub evt price prod"
    )
    + "[-_]|"
    + build_alternation(
        "id job task tmp temp test rev git sha rs fc(?=_) ws tx txn doc node pod vol span log img app py lib"
    )
    + "[-_]"
)


def decode_base64_text(blob: str) -> str:
    """Return the UTF-8 text that `blob` encodes, or an empty string if there is none."""
    body = blob.rstrip("=")
    if len(body) % 4 == 1:
        body = body[:-1]
    try:
        return urlsafe_b64decode(body + "==").decode()
    except binascii.Error, UnicodeDecodeError:
        return ""


def find_random_tokens(match: PatternMatch) -> Iterator[str]:
    """Yield the token that `LONG_TOKEN_PATTERN` matched, if it is random and is not a hash or an id."""
    value = match.value
    if len(value) < 16:
        return
    is_random = is_random_like(value, 12) or re.fullmatch(r"[\dA-Fa-f]{8}(?:-[\dA-Fa-f]{4,12}){4}|\w{8}~[\w~-]+", value)
    if is_random and (_is_unnamed_key(match) or _has_key_cue(match)) and not is_placeholder(value):
        yield value


def _is_unnamed_key(match: PatternMatch) -> bool:
    """Return whether `match` is a long random token with no indication that it is a digest or an id."""
    value = match.value
    max_length = 100 if re.search("[+/=]", value) else 400
    if not 24 <= len(value) <= max_length or re.search("[a-z]{4}/[a-z]{3}|^/[a-z]{3}|^[a-z]{3,}/", value):
        return False
    if not _ONE_CASE_KEY.fullmatch(value) and not all(
        len(re.findall(character_class, value)) >= min_count
        for character_class, min_count in (("[a-z]", 5), ("[A-Z]", 5), (r"\d", 1))
    ):
        return False
    is_standalone = match.before[-1:] in " \n\t\"'`=:,([\\.>" and not re.match(
        r"\.\w{1,5}\b(?!\.)|\r?\n[\w+/]{20}", match.after
    )
    digest = _DIGEST.search(match.before[-60:].rpartition("\n")[2]) or re.match(r"sha\d", value)
    continues_a_blob = re.search(r"[\w+/]{40}\"?\r?\n[ \"]*$", match.before[-70:])
    if re.search(r"ssh-\w+ $|BEGIN [A-Z ]+-+\s*$", match.before[-40:]):
        return False
    return (
        is_standalone
        and not (digest or continues_a_blob or _ID_PREFIX.match(value) or decode_base64_text(value))
        and _has_random_case(value)
    )


def _has_random_case(value: str) -> bool:
    """Return whether the case of `value` alternates randomly, unlike that of `Llama-3-70B-Instruct-GGUF`."""
    word_chars = sum(map(len, re.findall("[A-Z][a-z]{2,}", value)))
    return word_chars < 0.6 * len(value) and is_random_like(value, 16)


def _has_key_cue(match: PatternMatch) -> bool:
    """Return whether the nearest cue calls `match` a key. A hexadecimal key is otherwise identical to a hash."""
    if re.match(r"\.[a-z]{1,5}\b| [ *][\w./-]+(?:\n|$)", match.after) or re.match(r"sha\d|/|\w+/\w+/", match.value):
        return False
    lines = match.before[-110:].split("\n")
    preceding_text = lines[-1] if lines[-1].strip(" \t>`\"'") else " ".join(lines[-3:])
    if nouns := list(_KEY_BEFORE.finditer(preceding_text + match.value[:7])):
        noun = nouns[-1]
        if (noun[1] or "").lower() not in load_word_list("harmless_names") and not _NOT_A_KEY.search(
            preceding_text, noun.end()
        ):
            # As data, a bare `key` is as often a row's.
            return not re.fullmatch(r"""(?i)keys?\\?["']?[:=] ?\\?["']?""", preceding_text[noun.start() :])
    return bool(_KEY_AFTER.match(match.after)) and not _NOT_A_KEY.search(preceding_text[-20:])


def find_logins(match: PatternMatch) -> Iterator[str]:
    """Yield the password-like words on a line that `LOGIN_PATTERN` matched."""
    line = match.before[-60:].rpartition("\n")[2] + match.full_text + match.after[:100].partition("\n")[0]
    if re.search(r"\w\(|[{}]|://", line):
        return
    line = _PATH.sub(" ", line)
    yield from filter(is_word_with_digits, re.findall(r"(?<![\w@.-])[\w!#$%&*-]+(?![\w@-]|\.\w)", line))
    if pair := re.search(r"(?i)(?:log ?in|cred\w+|with) \D{,12}?\b(?:admin|root) ?[/:] ?(\w{4,})(?![\w/])", line):
        yield pair[0] if is_common_value(pair[1]) else pair[1]


def is_word_with_digits(value: str) -> bool:
    """Return whether `value` is a word with digits after it or in it: Harbor2291, Pr0xy."""
    return bool(re.search(r"[A-Za-z]{4}\W?\d\d|[A-Z][a-z]*\d[A-Za-z][a-z]", value)) and is_password_like(value)


def find_complex_passwords(match: PatternMatch) -> Iterator[str]:
    """Yield a token with both cases, a digit and a symbol, which password policies require and little else has."""
    value = match.value.rstrip("?")
    if not 8 <= len(value) <= 40 or value[0] in "$%@*&-" or not re.search(r"[A-Z].*[a-z]|[a-z].*[A-Z]", value):
        return
    if (
        re.search(r"%[\dA-F]{2}|[*^+].*[*^+]|[*^]\d|\d\*\w|^\w+[*&]+$|[@#]v\d", value)
        or match.before[-1:] not in " \n\t\"'`:"
    ):
        return
    if (re.match(r"$|[\s\"'`,;)]|\\[n\"]|\.(?!\w)", match.after) and is_password_like(value.rstrip("!"))) or (
        re.match(r"$|\s", match.after) and re.search(r"\d\d!", value)
    ):
        yield value
