"""Extracts the ids, names and paths in OpenClaw's metadata, so that the gate masks them wherever else they occur."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ivy_router.privacy.detectors.lexicon import load_word_list
from ivy_router.state.labels import Finding

_MIN_VALUE_LENGTH = 5  # A shorter id or directory would match inside common words.
# Inside the internal context, JSON is itself quoted.
_FIELD = re.compile(r'"(\w{1,30})\\*+":\s*(?:\\*+"([^"\\\n]{1,200})|(-?\d{1,30}))')
_ID_FIELD = re.compile(r"(?:sender_?|chat_?|user_?|account_?|group_?|channel_?)?id|(?:sender_)?e164", re.IGNORECASE)
_NAME_FIELDS = frozenset({"name", "sender", "sender_name", "sender_label", "label", "from"})
_HANDLE_FIELDS = frozenset({"username", "sender_username", "tag", "group_subject", "conversation_label"})
# Masking one of these would break the payload itself, and hide nothing.
_RESERVED_WORDS = frozenset("localhost openclaw system user assistant tool function model auto content role".split())
_RUNTIME_LINE = re.compile(r"^Runtime: (.*)", re.MULTILINE)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MIN_SESSION_ID_LENGTH = 16  # A shorter one is a name that the owner chose, and can be a common word.
_NUMBER = re.compile(r"\d{5,}")
_ATTACHMENT = re.compile(r"\[media attached[ \d/]*: ([^\]\n]{1,2000})\]")
_MEDIA_TYPE = re.compile(r" \([\w.+-]+/[^()]*\)$")
_HOME_DIRECTORY = re.compile(r"(?:/home|/Users|[A-Za-z]:[\\/]Users)[\\/][^\\/]+|.+?(?=[\\/]\.openclaw)")
_GROUP_CHAT_FIELD = re.compile(
    r'"(?:is_group_chat\\*":\s*true|group_subject\\*"|chat_type\\*":\s*\\*"(?:group|channel))'
)


@dataclass(frozen=True, slots=True, repr=False)
class Identifiers:
    """The values to mask in one block of metadata, and the session that it describes."""

    values: frozenset[Finding] = frozenset()
    names: frozenset[str] = frozenset()
    session_id: str | None = None
    session_key: str = ""  # Such as agent:main:telegram:group:42.
    is_group_chat: bool = False


def extract_identifiers(metadata: str, message_text: str = "") -> Identifiers:
    """Return the identifiers in the host's `metadata`, and the paths of the attachments in `message_text`."""
    runtime_fields = _parse_runtime_fields(metadata)
    session_key = runtime_fields.get("session", "")
    session_id = runtime_fields.get("sessionId")
    values = {
        *iter_path_findings([runtime_fields.get("repo", "")]),
        *_iter_host_name_findings(runtime_fields.get("host", "")),
        *_iter_attachment_findings(message_text),
        *iter_id_findings([session_key, runtime_fields.get("sessionUrl", "")]),
    }
    if session_key.count(":") > 2:  # After `agent:NAME:` come a channel and a peer, whose id may have no digit.
        values.add(Finding("id", session_key, "host.session"))
    if session_id and _UUID.fullmatch(session_id):  # Any other value may be a cookie that the owner typed.
        values.update(build_session_findings(session_id))

    names = set()
    for field_name, text, number in _FIELD.findall(metadata):
        if _ID_FIELD.fullmatch(field_name):
            values.update(iter_id_findings([text or number]))
        elif field_name in _NAME_FIELDS and text and text.lower() not in _RESERVED_WORDS:
            names.add(text.partition(" (")[0])
            values.update(iter_id_findings(_NUMBER.findall(text)))
        elif field_name in _HANDLE_FIELDS and len(text) > 2 and text not in _RESERVED_WORDS:
            values.add(Finding("name", text.removeprefix("@"), "host.sender"))
    is_group_chat = bool(_GROUP_CHAT_FIELD.search(metadata) or re.search(":(?:group|channel):", session_key))
    return Identifiers(frozenset(values), frozenset(names), session_id, session_key, is_group_chat)


def build_session_findings(session_id: str | None) -> list[Finding]:
    """Return the finding that masks `session_id`, or an empty list if it is absent or too short to be an id."""
    if session_id is None or len(session_id) < _MIN_SESSION_ID_LENGTH:
        return []
    return [Finding("id", session_id, "host.session")]


def iter_id_findings(ids: Iterable[str]) -> Iterator[Finding]:
    """Yield each of `ids`, with and without its channel prefix. A plain word, such as `default`, is skipped."""
    for full_id in ids:
        for value in {full_id, full_id.rpartition(":")[2], *_NUMBER.findall(full_id)[-1:]}:
            if len(value) >= _MIN_VALUE_LENGTH and re.search(r"[\d@]", value):
                yield Finding("id", value, "host.sender")


def iter_path_findings(paths: Iterable[str]) -> Iterator[Finding]:
    """Yield each of `paths` and the home directory above it, including the JSON forms of a Windows path."""
    for path in paths:
        home_match = _HOME_DIRECTORY.match(path)
        for value in {path, home_match[0] if home_match else ""}:
            if len(value) >= _MIN_VALUE_LENGTH:
                forms = {value, value.replace("\\", "\\\\"), value.replace("\\", "/")}
                yield from (Finding("path", form, "host.path") for form in forms)


def _parse_runtime_fields(metadata: str) -> dict[str, str]:
    fields = {}
    for line in _RUNTIME_LINE.findall(metadata):
        for assignment in line.split(" | "):
            name, _, value = assignment.partition("=")
            fields[name] = value.strip()
    return fields


def _iter_host_name_findings(host_name: str) -> Iterator[Finding]:
    """Yield the forms of `host_name` with the kind `name`, which matches whole words: `pi` stays in `api`."""
    short_name = host_name.partition(".")[0]
    for value in {host_name, host_name.lower(), short_name, short_name.lower()}:
        if len(value) < 2 or value.isdigit():
            continue
        if value not in _RESERVED_WORDS and value not in load_word_list("ordinary"):
            yield Finding("name", value, "host.name")


def _iter_attachment_findings(message_text: str) -> Iterator[Finding]:
    entries = (entry for attachment in _ATTACHMENT.findall(message_text) for entry in attachment.split(" | "))
    locations = (_MEDIA_TYPE.sub("", entry) for entry in entries)
    return iter_path_findings(location for location in locations if "/" in location or "\\" in location)
