"""Finds values under secret-like names: in config files, code, command lines and query strings."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.lexicon import load_word_list
from ivy_router.privacy.detectors.patterns import PatternMatch, build_alternation
from ivy_router.privacy.detectors.secrets.heuristics import (
    decode_base64_text,
    is_common_value,
    is_description,
    is_password_like,
    is_placeholder,
    is_random_like,
)

_STEM = build_alternation("""
    pass pwd? secret token key credential creds auth mdp salt pepper sig pin psk sifre contrase jeton kennwort parola
    clave senha wachtwoord""")
_NAME = rf"([\w.-]*(?i:{_STEM})[\w.-]*)"
_QUOTE = r"""\\*["']"""
_TYPE = r"(?:\[\d*\]|[ \t]*:[ \t]*&?(?:'static )?(?i:str|string|secretstr|bytes)\??| string)"
NAMED_VALUE_PATTERNS = [
    rf"{_NAME}(?:{_QUOTE}\]?)?((?:{_TYPE}[ \t]*=|[ \t]*(?::=|\?=|=>|<-|[=:]|%3[Dd]))[ \t]*)",
    rf"(?:--|\s-|\bENV |\b(?:set|setx|setenv|define)(?: -\w+)* ){_NAME}( +)",
    rf"<(?:\w+:)?{_NAME}(?: [^<>\n]*)?(>)",
    rf"""(?i:name|key)="{_NAME}"(?:[^<>\n]*(?:>)|\r?\n\r?\n)()""",
    rf"<{_NAME} (?i:value)(=)",
    r"""type="(password)"[^<>]* value(=)""",
    rf">{_NAME}</\w+>\s*<(?:value|string)(>)",
    rf"""(?i:name|key){_QUOTE}?[=:] ?{_QUOTE}?{_NAME}{_QUOTE}?,?\s+{_QUOTE}?(?i:\w*value){_QUOTE}?( ?[=:] ?)""",
    rf"""variable "{_NAME}" \{{[^{{}}]*?default *(= *)""",
    rf"""(?i:define|set\w*|put\w*|env\w*|environ\.get|header|add|fill|type)\({_QUOTE}#?{_NAME}{_QUOTE}(, *)""",
    rf"""{_NAME}(?:{_QUOTE}?[\])]+)?( (?:\|\||\?\?|or|===?) |\.(?:send_?[kK]eys|type|fill|equals)\()""",
    rf"\$\{{{_NAME}(:[-=]?)",
    rf"(?:\.|^){_NAME}(\()",
    rf"(?m)^\| *\**((?:\w+ ){{0,2}}\w*(?i:{_STEM})\w*)\** *(\| *)",
]
# After these, only a quoted value is a literal.
_IN_CODE = re.compile(r".*\(|, *| (?:\|\||\?\?|or|===?) ")

NameStrength = Literal["password", "key", "weak"]
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(
    r"\w*(?:password|passwd|passphrase|passcode|passwort|kennwort)|pwd?|mdp|psk|pin|passe|sifre|contrasena"
    r"|parola|clave|senha|wachtwoord|(?:db|store|key|user|admin|root|smtp|ftp|ssh|wifi)(?:pass|pwd?)"
)
_KEY = re.compile(r"\w*secret|(?:api|access|auth|private|license|app)(?:key|token)|credentials?|creds|jeton")
_WEAK = frozenset({"key", "keys", "token", "tokens", "pass", "auth", "salt", "pepper", "sig", "secrets", "passwords"})
_NON_SECRET_QUALIFIERS = frozenset(
    "reset forgot show hide has is hashed gpio led button first second forward backward render num max min".split()
)
_QUOTED = re.compile(r"""(?:\[\]byte\(|SecretStr\(|Buffer\.from\(|[bfru@])?(\\*)(["'`])(?:\2\2)?(.*?)(?<!\\)\1\2""")
_BARE = re.compile(r"""(?:[^\s\\<"\]]++|\\(?![nr"])|<(?!/)|"(?![>\s,])|\](?!\())++""")
_CODE = re.compile(r"[&*!(\[]*[A-Za-z_$][A-Za-z_]*(?:\d\d?[A-Za-z_]*)?(?:(?:\??\.|::|->)[A-Za-z_]\w*)*")
_VERSION = re.compile(r"[~^<>=v]*\d+\.\d+(?:\.[\dx]+)?(?:-\w+(?:\.\d+)?)?")
_LABEL = re.compile(
    r"(?i)\b(?:pass(?:w|e\b|phrase|code)|secrets?\b|token|(?:api)?keys?\b|cred|hash|auth|contras|[sş]ifre)"
)
_SETTER = re.compile(r"(?i)(?:set|with)\w+|password|(?:api|secret)_?key|\w*secret|\w*token")
_SECRET_WORD = re.compile(r"(?i)pass|pwd|secret|token|key|cred|hash|auth")


def find_named_secrets(match: PatternMatch) -> Iterator[str]:
    """Yield the literal value after a secret-like name that one of `NAMED_VALUE_PATTERNS` matched."""
    name, separator = match.groups
    strength = get_name_strength(name)
    if strength is None:
        return
    if name.lower() == "pass" and re.search(r"(?i)user|login|mail|(?:string|var|let|const|val) $", match.before[-60:]):
        strength = "password"
    in_code = bool(_IN_CODE.fullmatch(separator))
    if (in_code and not _QUOTED.match(match.get_text_after(200))) or (
        separator == "(" and not _SETTER.fullmatch(name.rpartition(".")[2])
    ):
        return
    following_text = match.after
    if len(following_text.split(maxsplit=1)) == 1 and not re.search(r"[:=]\w", following_text):
        following_text = match.get_text_after(8192)
    rest = following_text.lstrip(" ")
    if separator.strip() == ":":
        rest = re.sub(r"^[|>]-?\r?\n\s+|^\[\s*(?=[\"'])", "", rest)
    if quoted := _QUOTED.match(rest):
        value = quoted[3]
        literal = _is_quoted_secret(value, name, strength)
    else:
        value = _extract_bare_value(rest, match)
        after = rest[len(value) :]
        # No program writes `name=word` alone on a line, but a properties file does.
        opens_line = separator == "=" and re.search(r"(?:\A|\n)(?:[>*-] ){,3}\Z", match.get_text_before(8))
        is_alone_on_line = opens_line and re.match(r";?(?:\r?\n|$)", after) and value.isalnum()
        literal = _is_bare_secret(value, name, ">" if is_alone_on_line or not separator else separator, after, strength)
    if separator.startswith("|") and not is_password_like(value):
        return
    if (
        literal
        and not is_placeholder(value)
        and not _VERSION.fullmatch(value)
        and (strength != "weak" or _is_token(value, name))
    ):
        # A short or common value is masked with its name, so that other uses of the word are not masked.
        is_common = len(value) < 4 or is_common_value(value)
        yield match.full_text + following_text[: following_text.index(value) + len(value)] if is_common else value


@lru_cache(maxsize=1024)
def get_name_strength(name: str) -> NameStrength | None:
    """Return the kind of secret that the identifier `name` indicates, or None if it indicates none."""
    parts = [part.lower() for part in _PARTS.findall(name if name.isascii() else fold_text(name))]
    for index in reversed(range(len(parts))):
        part = parts[index]
        qualifier = parts[index - 1] if index else ""
        if _PASSWORD.fullmatch(part) or (part == "pass" and (qualifier or name.isupper())):
            if name == "PWD":
                return None
            return "weak" if name == "PASS" or qualifier in _NON_SECRET_QUALIFIERS else "password"
        if _KEY.fullmatch(part):
            return "key"
        if part in _WEAK:
            if qualifier in load_word_list("harmless_names"):
                return None
            return (
                "key"
                if qualifier in load_word_list("key_owners") or (name.isupper() and part == "token" and qualifier)
                else "weak"
            )
        if part in load_word_list("harmless_names"):
            return None
    return None


def _extract_bare_value(rest: str, match: PatternMatch) -> str:
    bare = _BARE.match(rest)
    value = bare[0] if bare else ""
    if match.before.endswith(("?", "&")) or re.search(r"&\w+=", value):
        value = value.partition("&")[0]
    if match.before.endswith(";"):
        # In a connection string, only the next field ends a value.
        field = re.match(r"[^\n\"]{1,80}?(?=;(?:[A-Za-z ]+=|\s|\"|$))", rest)
        value = field[0] if field else value
    return (
        value.removesuffix("):")
        .rstrip(",;\"'`" + ("" if "(" in value else ")") + ("" if "{" in value else "}"))
        .lstrip("\"'")
    )


def _is_quoted_secret(value: str, name: str, strength: NameStrength) -> bool:
    if (
        not value
        or fold_text(value) in load_word_list("not_secrets")
        or (re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value) and not _is_setting(name, value))
    ):
        return False
    if re.match(r"\{\w+\}", value):
        return False
    if " " in value.strip():
        # A label or a message names its subject: "Enter your password".
        label = _LABEL.search(value) and not name.isupper() and not re.search(r"\d", value)
        return not label and value[0] not in " ,)"
    return not (re.fullmatch(r"[A-Za-z_.-]+", value) and strength != "password" and is_common_value(value))


def _is_setting(name: str, value: str) -> bool:
    """Distinguish the password in `DB_PASSWORD="TOP_CAT"` from the variable name in `ENV_PASSWORD="DB_PASSWORD"`."""
    return name.isupper() and name.endswith(("PASSWORD", "PASS")) and not re.search("PASSWORD|SECRET|KEY|TOKEN", value)


def _is_bare_secret(value: str, name: str, separator: str, after: str, strength: NameStrength) -> bool:
    word = value.rstrip(".:!?")
    # In an .env file, a password may start as a path or a list does.
    if (
        separator == "="
        and name.isupper()
        and strength == "password"
        and re.match(r"[/\[{(~].*(?:\d.*[A-Z]|[A-Z].*\d)", value)
    ):
        return True
    if (
        not word
        or fold_text(word) in load_word_list("not_secrets")
        or re.match(r"required\||[=:>/~\[{(]|--?[a-z]+$|\.\.?/|\w+://", value)
    ):
        return is_random_like(value, 12) and "://" not in value and value[0] not in "=/~[{("
    if word.replace(".", "").isdigit():
        return len(word) >= 4
    setting = separator in ("=", ">") and (name.isupper() or separator == ">")
    code = _CODE.match(value)
    if code and value[code.end() : code.end() + 1] in ("(", "[", "<"):
        return setting and not re.search(r"""[.'"]|\(\)|[(\[]$""", value)
    if code and code.end() >= len(word) and not is_random_like(value, 12):
        return setting or _is_literal_word(word, separator, after, strength)
    return len(value) >= 4


def _is_literal_word(word: str, separator: str, after: str, strength: NameStrength) -> bool:
    """Distinguish `password: swordfish` from `password=user_input`."""
    if any(character.isdigit() for character in word):
        return not re.fullmatch(
            r"(?i)(?:\w*[_.]|new|old)?(?:password|key|token|pwd?|arg|sha|md|int|str)\d|\w+\.\w+\.\w+|self\..*", word
        )
    # `password=new_password` passes a variable, and `password: mypassword` is a poor password.
    variable = _SECRET_WORD.search(word) and (separator.strip() != ":" or not (word.isalpha() and word.islower()))
    attribute = "." in word and not (separator.strip() == ":" and _is_dotted_words(word))
    if separator.strip() == ":" and re.match(r"(?:super|my|top|very|change)_", word) and not after[:1].strip():
        return True
    if variable or attribute or is_common_value(word):
        return False
    if separator.strip() and (after[:1] in (",", ")", ";") or re.match(r" +[=|+(]", after)):
        return False
    ends_line = bool(re.match(r"[.!]?[ \t]*(?:$|[\r\n#]|\\n)", after))
    if "_" in word or not word.islower():
        return ends_line and (" =" not in separator or (word.isalpha() and word.istitle())) and strength == "password"
    return len(word) >= 5 and (ends_line or strength == "password")


def _is_dotted_words(word: str) -> bool:
    """Return whether `word` is like `lemon.tart`, and not like `config.value`."""
    parts = word.split(".")
    return all(len(part) > 2 and part.isalpha() and part[1:].islower() for part in parts) and not is_common_value(
        parts[0]
    )


def _is_token(value: str, name: str) -> bool:
    """Return whether `value` has the form of a token, which is required under a `name` as vague as `key`."""
    if name.lower().endswith("auth") and value.isascii() and re.fullmatch(r"[\w.@-]+:\S+", decode_base64_text(value)):
        return True
    if name.endswith("_AUTH") and re.fullmatch(r"\w+[/:][^\s/]{4,}", value):
        return True
    if name.lower() == "token" and re.fullmatch(r"[a-z]{4,}(?:-[a-z]{4,})+", value):
        return not _SECRET_WORD.search(value)
    if name.isupper() or re.search("token|pass", name.lower()):
        return is_random_like(value) or bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[^\s.<>|/]{8,}", value))
    return is_random_like(value, 20) and not re.search(r"[\s.:]", value)


_HEADING = build_alternation(
    r"pass(?:word|phrase|code|wd|wort|e)? pwd? mdp pin secret token key [sş]ifre parola contrase[nñ]a"
)
_DELIMITER = r"(?:[|,;\t]|[^\s]  +[^\s])"
TABLE_PATTERN = (
    rf"(?i:{_HEADING})[ *\"]*(?:(?:[|,;\t]|  )[^\n(){{}}=:]*[^\n(){{}}=:,])?\|?\r?\n(?:[^\n]*{_DELIMITER}[^\n]*\n?)+"
)
MANIFEST_PATTERN = r"(?m)^ *(?:stringData|data):\r?\n(?: +[^\n]*\n?)+"


def find_secret_table_cells(match: PatternMatch) -> Iterator[str]:
    """Yield the cells under a secret-like heading in a table that `TABLE_PATTERN` matched."""
    header, *rows = (match.before.rpartition("\n")[2] + match.full_text).splitlines()
    delimiter = next((character for character in "|\t;," if character in header), "  ")
    headings = _split_cells(header, delimiter)
    # A list of arguments is indented, and a line of code has brackets.
    if len(headings) < 2 or (delimiter in ",;" and header[0] == " ") or re.search(r"[({=]", header):
        return
    if any(heading[:1].isdigit() for heading in headings):  # a row of data, such as a package's name and version
        return
    strengths = {
        index: get_name_strength(re.sub(r"(?i)^pass$", "password", heading))
        for index, heading in enumerate(headings)
        if len(heading.split()) <= 3
    }
    for cells in (_split_cells(row, delimiter) for row in rows):
        if len(cells) != len(headings):
            continue
        for index, strength in strengths.items():
            value = cells[index]
            if not strength or is_placeholder(value) or not value.strip(":-+= ") or is_description(value):
                continue
            if is_password_like(value) or (strength == "password" and not is_common_value(value)):
                yield value


def _split_cells(row: str, delimiter: str) -> list[str]:
    parts = re.split(r"  +", row.strip()) if delimiter == "  " else row.split(delimiter)
    return [part.strip().removeprefix("**").removesuffix("**").strip('`"') for part in parts]


def find_manifest_secrets(match: PatternMatch) -> Iterator[str]:
    """Yield the values of a data block that `MANIFEST_PATTERN` matched, if it is in a Kubernetes Secret."""
    # `kubectl get` sorts the keys, which puts the kind after the data.
    kinds = re.findall(r"kind: *(\w+)", match.get_text_before(1500).rpartition("\n---")[2])[-1:]
    if (kinds or re.findall(r"kind: *(\w+)", match.after)[:1]) == ["Secret"]:
        for value in re.findall(r"""(?m)^ +[\w.-]+: +["']?(.+?)["']?\r?$""", match.full_text):
            if not is_placeholder(value) and not is_common_value(value):
                yield value
