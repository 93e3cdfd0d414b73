"""Labels file paths: in any text by their directory names, and in tool arguments by well-known locations too."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.ml.normalization import fold_text
from ivy_router.privacy.detectors.decoding import decode_variants
from ivy_router.privacy.detectors.patterns import PatternSet, build_alternation
from ivy_router.privacy.detectors.phrases import normalize_phrase
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label

_PRIVATE_LABEL = Label(Level.PRIVATE, LabelRule.PATH_PRIVATE)
_SEALED_LABEL = Label(Level.SEALED, LabelRule.PATH_SEALED)
_MEMORY_LABEL = Label(Level.PRIVATE, LabelRule.PATH_MEMORY)
_TRANSCRIPT_LABEL = Label(Level.PRIVATE, LabelRule.PATH_TRANSCRIPT)
_CREDENTIALS_LABEL = Label(Level.PRIVATE, LabelRule.PATH_CREDENTIALS)

_MAX_BRACE_ALTERNATIVES = 16
_MAX_GLOB_CHARS = 200
_URL_SENTINEL = "\0"  # Replaces the slashes after a URL scheme.
_WORD_BOUNDARY_SENTINEL = "\x01"

_SEALED_NAME = build_alternation("nsfw porno?s? hentai nudes erotica? erotiques? onlyfans sextapes? r18 rule34 lewds?")
_PRIVATE_NAME = build_alternation("""
    medical medicale?s? medicaux sante impots? banque bancaires? journal.intime intimes? diary diaries therapy therapie
    psy ordonnances? prescriptions? payslips? (?:fiches?|bulletins?).de.(?:paie|salaire) tax.returns? bank.statements?
    divorce mutuelle privee?s? perso passeports? confidentiel""")
# Software also uses these names, so they are private only in a personal directory or above a document.
_AMBIGUOUS_NAME = build_alternation("""
    private personal personnel(?:le)?s? health bank banking tax taxes finances? legal juridique journal insurance
    assurances? family famille confidential passports? salary salaires? avocat lawyer""")
_FILLER_WORD = build_alternation(r"""
    \d+ my mes mon ma docs? documents? records? files? dossiers? notes papers papiers photos pics stuff old scans?
    releves? results""")
_DOCUMENT_EXTENSION = re.compile(
    r"\.(?:pdf|docx?|odt|ods|xlsx?|csv|txt|md|rtf|jpe?g|png|gif|heic|webp|mp4|mov|mkv|dcm|ofx|eml|zip)$"
)
_SOURCE_EXTENSION = re.compile(
    r"\.(?:py[ic]?|[cm]?[jt]sx?|rs|go|java|kt|swift|[ch](?:pp)?|cc|cs|rb|php|vue|s?css|sh|proto|ex)$"
)
_CODE_DIRECTORY = re.compile(
    r"src|lib|pkg|api|v\d|tests?|node_modules|site-packages|vendor|internal|components|include|usr|var"
)
_PERSONAL_DIRECTORY = re.compile(
    r"~|[a-z]:|home|users|mnt|media|volumes|documents|desktop|bureau|downloads|pictures|dropbox|workspace"
)
_HOME_PREFIX = re.compile(r"^(?:~|\$\{?home\}?|%userprofile%|/root|(?:[a-z]:)?/(?:home|users)/[^/]+)/")
_NAME_WITH_SPACES = re.compile(
    r"journal intime|(?:fiches?|bulletins?) de (?:paie|salaire)|tax returns?|bank statements?"
)
_SEPARATORS = r"\s\"'`;|&<>()=,"
_SEGMENT_PREFIX = rf"\.?(?:{_FILLER_WORD}[ _-]){{,3}}"
_SEGMENT_SUFFIX = rf"(?:[ _-]?{_FILLER_WORD}){{,3}}"
_PRIVATE_SEGMENT = re.compile(_SEGMENT_PREFIX + _PRIVATE_NAME + _SEGMENT_SUFFIX)
_AMBIGUOUS_SEGMENT = re.compile(_SEGMENT_PREFIX + _AMBIGUOUS_NAME + _SEGMENT_SUFFIX)
_PRIVATE_WORD = re.compile(rf"(?<![a-z]){_PRIVATE_NAME}(?![a-z])")
_SEALED_WORD = re.compile(rf"(?<![a-z]){_SEALED_NAME}(?![a-z]|[ _-](?:detect|filter|classif|model|check))")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=[0-9])|(?<=[0-9])(?=[A-Za-z])")
_WORD_SEPARATOR = re.compile(r"(?<=[^\W_])[ _.+-]+(?=[^\W_])(?![^\[]*\])")  # not inside a glob's `[a-z]`
# In RE2 syntax: word separators, and what emphasis or a line wrap adds beside a slash.
_WORD_GAP_PATTERN = r"[\s_.+*`>#-]*"
_SLASH_PATTERN = r"[*`]*/(?:\s[\s>#]*)?[*`]*"
_MARKUP_DELIMITERS = r"\[\]{}*«»#"
_TOKEN = re.compile(rf"[^{_SEPARATORS}]+")
_RE2_BY_GLOB_TOKEN = {
    "**/": r"(?:\S*/)?",
    "**": r"\S*",
    "*": r"[^/\s]*",
    "?": "[^/]",
    "/": _SLASH_PATTERN,
    _WORD_BOUNDARY_SENTINEL: _WORD_GAP_PATTERN,
}

_CREDENTIAL_STORE = build_alternation(r"""
    \.ssh \.gnupg \.aws \.azure \.kube \.password-store \.netrc \.pgpass \.git-credentials \.docker/config\.json
    \.config/gcloud \.config/gh \.openclaw/credentials auth-profiles\.json id_(?:rsa|dsa|ecdsa|ed25519) keychains
    keyrings [\w-]+\.kdbx etc/shadow \.(?:bash|zsh|python|psql)_history \.mozilla \.thunderbird logins\.json
    wallet\.dat""")
_WELL_KNOWN_PATH_RULES = [
    (_MEMORY_LABEL, r"(?:^|[^\w.-])(?:user|memory|dreams)\.md\b"),
    (
        _TRANSCRIPT_LABEL,
        r"\bsessions/[^\s/]*\.jsonl?\b|\.openclaw[\w-]*/(?:agents|memory|sessions)\b|\bagents/[^\s/]+/sessions\b",
    ),
    (_TRANSCRIPT_LABEL, r"\.claude/(?:projects|history)|\.codex/(?:sessions|history)"),
    (_CREDENTIALS_LABEL, rf"(?:^|[^\w.-]){_CREDENTIAL_STORE}(?:$|[^\w-])"),
]
_FILE_COMMAND = re.compile(
    r"(?:^|[;&|(`]|-c )\s*(?:sudo )?"
    + build_alternation("""
        cat ls cd pushd head tail less more bat tac nl grep rg find tree tar zip cp mv rsync sed awk strings open dir
        type get-content""")
    + r"\s"
)
_GREP_PATTERN_ARGUMENT = re.compile(r"""\b(?:grep|rg) (?:-[a-z]+ ){,4}["']?[a-z]+["']? (?=[^\s|;&-])""")
_SAMPLE_MEMORY_PATHS = ("memory.md", "user.md", "memory/2000-01-01.md")
_WORKSPACE_PREFIX = re.compile(r"^(?:.*/)?(?:workspace[\w-]*|\$\{?\w+\}?|~)/|^(?:\.\.?/)+")
_BRACE_EXPRESSION = re.compile(r"(?<![^\s])([^\s{}]{,200})\{([^\s{}]{1,200})\}([^\s{}]{,200})")


class _ConfiguredPath(NamedTuple):
    label: Label
    can_match_file_name: bool


class DirectoryRules:
    """Label paths by the built-in directory names, `config.paths` and `config.sealed_paths`.

    In each method, `bare_names` says that a word without a slash may also be a path.
    """

    def __init__(self, config: PrivacyConfig) -> None:
        entries = [(_SEALED_LABEL, entry) for entry in config.sealed_paths]
        entries += [(_PRIVATE_LABEL, entry) for entry in config.paths]
        rules = [
            (_ConfiguredPath(label, can_match_file_name=bool(re.search(r"[.*?]", entry))), _build_path_pattern(entry))
            for label, entry in entries
        ]
        self._configured_paths = PatternSet(rules) if rules else None
        built_in_name = f"(?:{_SEALED_NAME}|{_PRIVATE_NAME}|{_AMBIGUOUS_NAME})"
        self._built_in_candidates = PatternSet([(None, f"[^{_SEPARATORS}]*{built_in_name}[^{_SEPARATORS}]*")])

    def label_paths(self, normalized_text: str, *, bare_names: bool) -> Label:
        """Return the highest label among the paths in `normalized_text`, a result of `normalize_paths`."""
        labels = [self._label_configured_paths(normalized_text, bare_names)]
        for candidate in {match.value for _, match in self._built_in_candidates.find_matches(normalized_text)}:
            labels += [_label_built_in_path(path, bare_names) for path in _iter_path_tokens(candidate)]
        return get_highest_label(*labels)

    def label_encoded_paths(self, text: str, *, bare_names: bool) -> Label:
        """Return the highest label among the configured paths in the decoded variants of `text`."""
        if self._configured_paths is None:
            return PUBLIC
        variants = islice(decode_variants(text), 1, None)  # `label_paths` covers the first, which is `text` itself.
        normalized_texts = (normalize_paths(normalize_phrase(variant.text)) for variant in variants)
        return get_highest_label(
            *(self._label_configured_paths(normalized_text, bare_names) for normalized_text in normalized_texts)
        )

    def _label_configured_paths(self, normalized_text: str, bare_names: bool) -> Label:
        if self._configured_paths is None:
            return PUBLIC
        if "/../" in normalized_text:
            normalized_text += " " + " ".join(_iter_path_tokens(normalized_text))
        for rule, match in self._configured_paths.find_matches(normalized_text):
            if bare_names or "/" in match.full_text or (rule.can_match_file_name and "." in match.value):
                return rule.label
        return PUBLIC


class PathDetector:
    """Label tool arguments by `DirectoryRules`, and by the locations of memory, transcripts and credentials."""

    def __init__(self, config: PrivacyConfig) -> None:
        self._directory_rules = DirectoryRules(config)
        self._well_known_paths = PatternSet(_WELL_KNOWN_PATH_RULES)

    def label_text(self, argument: str) -> Label:
        """Return the highest label among the paths in `argument`, which is a path or a shell command."""
        # A backslash is a separator on Windows and an escape in a shell, so both interpretations are checked.
        unquoted_argument = re.sub(r"\\(?! )", "", argument.replace('"', "").replace("'", ""))
        labels = [self._label_argument(variant) for variant in {argument, unquoted_argument}]
        labels.append(self._directory_rules.label_encoded_paths(argument, bare_names=_is_single_word(argument)))
        return get_highest_label(*labels)

    def _label_argument(self, argument: str) -> Label:
        text = normalize_paths(argument).strip()
        # In prose or in a file's content, "memory" and "medical" are words and not directory names.
        bare_names = _is_single_word(text) or _has_file_command(text)
        if bare_names and "{" in text:
            text = _BRACE_EXPRESSION.sub(_expand_braces, text)
        labels = [next((label for label, _ in self._well_known_paths.find_matches(text)), PUBLIC)]
        if bare_names:
            text = _GREP_PATTERN_ARGUMENT.sub("grep ", text)
        may_have_memory_path = bare_names or "memory/" in text or "*.md" in text
        if may_have_memory_path and any(_is_memory_path(path, bare_names) for path in _iter_path_tokens(text)):
            labels.append(_MEMORY_LABEL)
        labels.append(self._directory_rules.label_paths(text, bare_names=bare_names))
        return get_highest_label(*labels)


def normalize_paths(text: str) -> str:
    """Fold and unescape `text`, and convert its path separators to single forward slashes."""
    text = fold_text(unquote(text)).replace("\\ ", " ").replace("\\", "/")
    text = text.replace("file://", "").replace("://", f":{_URL_SENTINEL}")
    return re.sub(r"/(?:\.?/)+", "/", text)


def _iter_path_tokens(normalized_text: str) -> Iterator[str]:
    """Yield the tokens that could be paths, as written and with `..` resolved. URLs are skipped."""
    text = _NAME_WITH_SPACES.sub(lambda match: match[0].replace(" ", "_"), normalized_text)
    for token in dict.fromkeys(_TOKEN.findall(text)):
        if _URL_SENTINEL in token or token.startswith("www."):
            continue
        path = token.rstrip(".:!]") or token
        yield path
        if ".." in path:
            yield posixpath.normpath(path)


def _build_path_pattern(entry: str) -> str:
    """Build an RE2 pattern that matches `entry` under any form of the home directory, and as a relative path."""
    home_prefix = normalize_paths(_insert_word_boundaries(f"{Path.home()}/"))
    path = normalize_paths(_insert_word_boundaries(entry)).removeprefix(home_prefix)
    path = re.sub(r"^(?:\*\*?/|\./|/)+|(?:/\*{,2})+$", "", _HOME_PREFIX.sub("", path)) or path
    path = _WORD_SEPARATOR.sub(_WORD_BOUNDARY_SENTINEL, path)
    body = re.sub(r"\*\*/?|[*?]|\[\w[\w-]*\]|[^\w\x80-\U0010ffff]", _translate_glob_token, path)
    return (
        rf"(?:^|[/:@{_MARKUP_DELIMITERS}{_SEPARATORS}])({body})"
        rf"(?:$|[/:?{_MARKUP_DELIMITERS}{_SEPARATORS}]|[.!_]+(?:\s|$))"
    )


def _translate_glob_token(match: re.Match[str]) -> str:
    token = match[0]
    if token in _RE2_BY_GLOB_TOKEN:
        return _RE2_BY_GLOB_TOKEN[token]
    if len(token) > 1:  # A bracket expression, which may also be a literal part of a name.
        return "[^/]+"
    return rf"\x{ord(token):02x}"


def _insert_word_boundaries(path: str) -> str:
    """Mark the camel case and digit boundaries of `path`, unless it has a percent escape or a glob's brackets."""
    return path if "%" in path or "[" in path else _CAMEL_CASE_BOUNDARY.sub(_WORD_BOUNDARY_SENTINEL, path)


def _label_built_in_path(path: str, bare_names: bool) -> Label:
    # On macOS, /private holds system directories.
    segments = re.sub(r"^/private/(?=tmp|var|etc)", "/", path).split("/")
    is_personal = any(map(_PERSONAL_DIRECTORY.fullmatch, segments[:-1]))
    is_document = bool(_DOCUMENT_EXTENSION.search(path))
    has_path_syntax = len(segments) > 1 and (is_document or path.endswith("/") or path.startswith("."))
    # "medical/legal advice" and "GET /health" are not paths.
    if not (is_personal or bare_names or has_path_syntax):
        return PUBLIC
    is_source_file = bool(_SOURCE_EXTENSION.search(path))
    if is_source_file and not is_personal:
        return PUBLIC
    are_ambiguous_names_private = not is_source_file and (
        is_personal or (is_document and segments[0] != "docs") or (bare_names and not path.startswith("/"))
    )
    label = PUBLIC
    for index, segment in enumerate(segments):
        if _CODE_DIRECTORY.fullmatch(segment):
            break
        if _SEALED_WORD.search(segment) and not _SOURCE_EXTENSION.search(segment):
            return _SEALED_LABEL
        is_document_name = is_document and index == len(segments) - 1
        if (
            (is_document_name and _PRIVATE_WORD.search(segment))
            or _PRIVATE_SEGMENT.fullmatch(segment)
            or (are_ambiguous_names_private and _AMBIGUOUS_SEGMENT.fullmatch(segment))
        ):
            label = _PRIVATE_LABEL
    return label


def _is_single_word(text: str) -> bool:
    return len(text.split(maxsplit=1)) == 1


def _has_file_command(normalized_text: str) -> bool:
    first_line = normalized_text.partition("\n")[0]
    return bool(_FILE_COMMAND.search(first_line) or re.search(r"\n *(?:cat|ls|cd) ", normalized_text))


def _expand_braces(match: re.Match[str]) -> str:
    prefix, alternatives, suffix = match.groups()
    return " ".join(prefix + alternative + suffix for alternative in alternatives.split(",")[:_MAX_BRACE_ALTERNATIVES])


def _is_source_code(path: str) -> bool:
    return bool(_SOURCE_EXTENSION.search(path)) or any(map(_CODE_DIRECTORY.fullmatch, path.split("/")[:-1]))


def _is_memory_path(path: str, bare_names: bool) -> bool:
    """Return whether `path` is in the workspace's memory, or is a glob that would match a memory file."""
    if "memory" not in path and not re.search(r"[*?\[]", path):
        return False
    relative_path = _WORKSPACE_PREFIX.sub("", path)
    if relative_path == "memory":
        return bare_names or path != relative_path
    if relative_path.startswith("memory/"):
        is_word_pair = relative_path.removeprefix("memory/").isalpha()  # As in "memory/disk".
        return not _is_source_code(relative_path) and (bare_names or not is_word_pair)
    if re.search(r"/memory/(?:\d{4}-\d\d|(?:[^/]*\.md|\*)?$)", path):
        return not _is_source_code(path)
    if len(path) > _MAX_GLOB_CHARS or not (bare_names or path.endswith(".md")):
        return False
    glob = relative_path.removeprefix("**/")
    file_name = glob.rpartition("/")[2]
    if re.search("[a-z]", file_name.removesuffix(".md")) and glob.count("/") != 1:
        glob = file_name
    return any(fnmatchcase(sample, glob) or fnmatchcase(sample, f"{glob}/*") for sample in _SAMPLE_MEMORY_PATHS)
