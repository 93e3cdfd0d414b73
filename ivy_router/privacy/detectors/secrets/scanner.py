"""Finds keys and passwords: Kingfisher's rules, run offline, and additional rules for what they miss."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from ivy_router.privacy.detectors.patterns import PatternMatch, PatternSet, build_alternation
from ivy_router.privacy.detectors.secrets import commands, heuristics, key_value, prose
from ivy_router.privacy.detectors.secrets.heuristics import is_common_value, is_placeholder, is_random_like
from ivy_router.state.labels import Finding

_Extractor = Callable[[PatternMatch], Iterator[str]]
_MAX_ENCODING_DEPTH = 2

# These require no word boundary, because a key may be concatenated with other text.
_UNAMBIGUOUS_PREFIXES = build_alternation(r"""
    sk-ant-[a-z]+\d\d- sk-proj- sk-svcacct- sk-or-v1- [sr]k_live_ [sr]k_test_ whsec_ gh[pousr]_ github_pat_ glpat-
    xox[abeoprs]- xapp-\d- AIza GOCSPX- ya29\. dckr_pat_ shp(?:at|ss|ca|pa)_ do[opr]_v1_ AGE-SECRET-KEY- pypi-Ag
    tskey- sq0(?:atp|csp)- ATATT3 xkeysib- sb_secret_ gl(?:rt|dt|ptt)- PMAK- dp\.(?:st|pt)\. figd_ sntry[su]_""")
_SHORT_PREFIXES = build_alternation(
    r"sk- sk_ hf_ npm_ gsk_ xai- pplx- tvly- r8_ nvapi- lin_api_ ntn_ secret_ sbp_ hvs\. glsa_ dapi lsv2_"
)
_PRIVATE_KEY = r"-+ ?BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-+"
_BREAK = r"(?:[\s\"'+,>#]|\\+[nr])"
_END_OF_STRING = re.compile(r'\\{0,3}"(?=,\\{0,3}"|[}\]])')


def _extract_value(match: PatternMatch) -> Iterator[str]:
    if not is_placeholder(match.value):
        yield match.value


def _extract_if_random(match: PatternMatch) -> Iterator[str]:
    prefix, tail = match.groups
    in_word = bool(re.search(r"(?<!\\)[a-z]\Z", match.before))
    if is_random_like(tail, 12) and not (in_word and tail.islower() and prefix.startswith("sk")):
        yield prefix + tail


def _extract_header_value(match: PatternMatch) -> Iterator[str]:
    value = match.value.rstrip(".")
    if not is_placeholder(value) and (is_random_like(value) or re.search(r"\d\D|[a-z]\d\d|=$", value)):
        yield value


def _extract_cookies(match: PatternMatch) -> Iterator[str]:
    for name, value in re.findall(r"(?:^|[; ])([^\s=;]+)=([^\s;]{8,})", match.value):
        if name.lower() not in ("path", "domain", "expires", "samesite", "max-age") and not is_placeholder(value):
            yield value


def _extract_private_key(match: PatternMatch) -> Iterator[str]:
    yield match.full_text
    # Each line too, in case the request repeats the key with other line breaks.
    yield from re.findall(r"[A-Za-z0-9+/=]{40,}", re.sub(r"\\[nr]", " ", match.full_text))[:100]


def _decode_base64_match(match: PatternMatch) -> Iterator[str]:
    # Encoded text has both cases, and most long names in code have one.
    if match.value.islower() or match.value.isupper():
        return
    blob = re.sub(r"\r?\n", "", match.value)
    # Leading letters, such as the n of an escaped line break, misalign the blob by up to three characters.
    for shift in range(4):
        if text := heuristics.decode_base64_text(blob[shift:]) or heuristics.decode_base64_text(blob[shift + 16 :]):
            yield text


def _decode_percent_match(match: PatternMatch) -> Iterator[str]:
    yield unquote(match.value)


_RULES: list[tuple[str, _Extractor, str]] = [
    ("private_key", _extract_private_key,
     rf"{_PRIVATE_KEY}(?:{_BREAK}+[A-Z][\w-]+: [\w ,.-]+)*(?:{_BREAK}*[A-Za-z0-9+/=]{{16,}})+"
     rf"(?:(?:{_BREAK}+[A-Za-z0-9+/=]+)*{_BREAK}*-+ ?END [A-Z0-9 ]+-+)?"),
    ("private_key", _extract_private_key,
     rf"(?:[A-Za-z0-9+/=]{{16,}}{_BREAK}+)+(?:[A-Za-z0-9+/=]+{_BREAK}+)*-+END [A-Z ]*PRIVATE KEY[A-Z ]*-+"),
    ("vendor", _extract_value, rf"{_UNAMBIGUOUS_PREFIXES}[\w-]{{8,}}(?:\.[\w-]{{8,}})*"),
    ("vendor", _extract_if_random, rf"({_SHORT_PREFIXES})([\w-]{{12,}})"),
    ("vendor", _extract_value,
     r"AKIA[A-Z0-9]{12,}|ASIA[A-Z0-9]{16,}|SG\.[\w-]{16,}\.[\w-]{16,}|\d{8,10}:AA[\w-]{20,}"),
    ("vendor", _extract_value, r"[0-9a-f]{32}-us\d\d?\b|\b(?:SK|key-)[0-9a-f]{32}\b|\b1//0[\w-]{30,}"),
    ("vendor", _extract_value, r"\bsk\.eyJ[\w-]{20,}\.[\w-]{8,}|\b[A-Z][A-Za-z\d]{23,25}\.[\w-]{6}\.[\w-]{27,}"),
    ("jwt", _extract_value, r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w.-]*[\w-]"),
    ("webhook", _extract_value, r"(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})"),
    ("header", _extract_header_value,
     r"(?:(?i:bearer)|Basic|(?i:authorization)[\\\"']*[:=] ?[\\\"']*(?:[A-Za-z]+)?)(?: +|%20|\b)([\w+/=.~|-]{8,})"),
    ("header", commands.extract_credential,
     r"(?i:authorization)[\\\"']*: ?[\\\"']*Bearer ([a-z][a-z-]{7,})(?:[\"'\r\n]|$)"),
    ("cookie", _extract_cookies,
     r"(?:(?i:cookie)[\\\"']*[:=]|--cookie| -b) ?[\\\"']*([^\r\n\"'\\]+=[^\r\n\"'\\]+)"),
    ("cookie", _extract_header_value, r"(?i:sess(?:ion)?_?id|connect\.sid|_session)=([\w%+/=.-]{16,})"),
    ("url", _extract_header_value, r"://[\w.-]+:([^\s\d/\"'<>@][^\s\"'<>@]*/[^\s\"'<>@]*)@\w"),
    ("url", _extract_header_value, r"https?://([\w-]{20,})@"),
    *(("place", commands.extract_credential, pattern) for pattern in commands.CREDENTIAL_PATTERNS),
    ("place", commands.find_secret_arguments, commands.CALL_PATTERN),
    ("table", key_value.find_secret_table_cells, key_value.TABLE_PATTERN),
    ("table", key_value.find_manifest_secrets, key_value.MANIFEST_PATTERN),
    *(("named", key_value.find_named_secrets, pattern) for pattern in key_value.NAMED_VALUE_PATTERNS),
    ("told", prose.find_passwords_in_prose, prose.PASSWORD_PATTERN),
    ("told", prose.find_keys_in_prose, prose.KEY_PATTERN),
    ("told", prose.find_codes_in_prose, prose.CODE_PATTERN),
    ("recovery_phrase", prose.find_recovery_phrases, prose.RECOVERY_PATTERN),
    ("told", heuristics.find_logins, heuristics.LOGIN_PATTERN),
    ("unnamed", heuristics.find_random_tokens, heuristics.LONG_TOKEN_PATTERN),
    ("unnamed", heuristics.find_complex_passwords, heuristics.COMPLEX_PASSWORD_PATTERN),
    ("encoded", _decode_base64_match, r"(?:[\w+/-]{60,}\r?\n)+[\w+/-]*=*"),
    ("encoded", _decode_base64_match, r"[\w+/-]{20,}=*"),
    ("encoded", _decode_percent_match, r"[\w.~+%-]*%[2-7][0-9A-Fa-f][\w.~+%-]*"),
]  # fmt: skip


class SecretScanner:
    """Find secrets. `cache_directory` holds Kingfisher's compiled rules; a missing or corrupt entry is recompiled."""

    def __init__(self, cache_directory: Path) -> None:
        from kingfisher_sdk import DetectionPolicy, Rules, Scanner

        # A comment in a prompt must not switch detection off. A `Scanner` never validates, so it sends nothing.
        policy = DetectionPolicy(inline_ignores=False, markup_context=False)
        self._kingfisher = Scanner(Rules(cache_dir=cache_directory / "secret-rules"), base64=False, policy=policy)
        self._patterns = PatternSet(((rule, extract_values), pattern) for rule, extract_values, pattern in _RULES)

    def find(self, text: str) -> list[Finding]:
        """Return one finding for each distinct secret in `text`."""
        rules_by_value: dict[str, str] = {}
        for value, rule in self._iter_secrets(text, _MAX_ENCODING_DEPTH):
            rules_by_value.setdefault(value, rule)
        # In packed JSON no space ends a value, so `"my password is x","next"` needs a second pass.
        if (unpacked := _END_OF_STRING.sub("\n", text)) != text:
            for (rule, extract_values), match in self._patterns.find_matches(unpacked):
                if rule in ("named", "told"):
                    rules_by_value |= {
                        value: rule for value in extract_values(match) if value not in rules_by_value and value in text
                    }
        return [Finding("secret", value, f"secret.{rule}") for value, rule in rules_by_value.items() if len(value) >= 4]

    def _iter_secrets(self, text: str, depth: int) -> Iterator[tuple[str, str]]:
        sentences = set()
        for (rule, extract_values), match in self._patterns.find_matches(text):
            # The prose rules are slow, and a log repeats its sentences.
            if rule == "told":
                if (sentence := (extract_values, match.before, match.full_text, match.after)) in sentences:
                    continue
                sentences.add(sentence)
            if rule != "encoded":
                yield from ((value, rule) for value in extract_values(match))
            elif depth and any(
                next(self._iter_secrets(decoded_text, depth - 1), None) for decoded_text in extract_values(match)
            ):
                yield match.value, rule
        for finding in self._kingfisher.scan(text):
            value = finding.secret
            # Hidden findings are the non-secret parts of a credential, such as a host or a user name.
            if finding.visible and not is_placeholder(value) and not is_common_value(value):
                yield value, finding.rule_id.rpartition(".")[2]
