"""Render workspace units and insert them into messages. Constant text comes first, so that prompt caches hit."""

from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile

from ivy_router.i18n import Language
from ivy_router.state.messages import Message, get_message_text
from ivy_router.state.transcript import TranscriptPart, replace_message_text
from ivy_router.workspace.people import find_primary_name
from ivy_router.workspace.units import Unit, join_lines

_SECTION_TITLES = {"rules": "# Operating rules\n", "profile": "# About the user\n"}
BASE_PROMPT_LINES = tuple(title.strip() for title in _SECTION_TITLES.values())
_REMINDERS: dict[Language, str] = {
    "en": "(You are {agent}. The message above is from {owner}, to you. Reply as yourself.)",
    "fr": "(Tu es {agent}. Le message ci-dessus vient de {owner}. Réponds en ton nom.)",
}
_DEFAULT_AGENT_NAMES: dict[Language, str] = {"en": "the assistant", "fr": "l'assistant"}
_DEFAULT_OWNER_NAMES: dict[Language, str] = {"en": "the user", "fr": "l'utilisateur"}


def render_base_prompt(units: Iterable[Unit]) -> str:
    """Render `units`, which are sorted by source, as one section for each source."""
    sections = []
    for source, source_units in groupby(units, key=lambda unit: unit.source):
        file_texts = [
            join_lines(line for unit in file_units for line in unit.lines)
            for _, file_units in groupby(source_units, key=lambda unit: unit.file)
        ]
        sections.append(_SECTION_TITLES.get(source, "") + "\n\n".join(file_texts))
    return "\n\n".join(sections)


def get_unit_title(unit: Unit) -> str:
    """Return the heading of `unit`, or an empty string if it has none or the heading is more private than it."""
    if unit.title and unit.title.label.level <= unit.label.level:
        return unit.title.text
    return ""


def render_notes(units: Iterable[Unit]) -> str:
    """Render `units` in file and line order, or return an empty string if there are none."""
    sorted_units = sorted(units, key=lambda unit: (unit.file, unit.lines[0].number))
    if not sorted_units:
        return ""
    lines = []
    for file_name, file_units in groupby(sorted_units, key=lambda unit: unit.file):
        lines.append(f"from_file: {file_name}")
        for title, section_units in groupby(file_units, key=get_unit_title):
            if title:
                lines.append(title)
            lines.extend(unit.text for unit in section_units)
        lines.append("")
    return "<workspace_notes>\n" + "\n".join(lines) + "</workspace_notes>"


def render_reminder(base_units: list[Unit], language: Language, *, is_group_chat: bool) -> str:
    """Render the sentence that names the agent and the sender.

    After a long prompt, a small model tends to mistake the notes for its own output, or itself for the owner.
    """
    identity_lines = (line for unit in base_units if unit.file.lower() == "identity.md" for line in unit.lines)
    profile_lines = (line for unit in base_units if unit.source == "profile" for line in unit.lines)
    agent_name = find_primary_name(identity_lines)
    owner_name = "" if is_group_chat else find_primary_name(profile_lines)
    return _REMINDERS[language].format(
        agent=agent_name or _DEFAULT_AGENT_NAMES[language], owner=owner_name or _DEFAULT_OWNER_NAMES[language]
    )


def merge_messages(messages: Sequence[Message]) -> Message:
    """Merge `messages` into one with the fields of the last. Many chat templates reject a repeated role."""
    if len(messages) == 1:
        return messages[0]
    return replace_message_text("\n\n".join(filter(None, map(get_message_text, messages))), *messages)


def merge_system_messages(messages: list[Message]) -> list[Message]:
    """Merge the leading system and developer `messages` into one system message, which is omitted if empty."""
    system_messages = list(takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    other_messages = messages[len(system_messages) :]
    if not any(map(get_message_text, system_messages)):
        return other_messages
    return [merge_messages(system_messages) | {"role": "system"}, *other_messages]


def insert_local_notes(
    messages: list[Message], parts: Sequence[TranscriptPart], turn_start: int, *, notes: str = "", reminder: str = ""
) -> list[Message]:
    """Merge host metadata into the user message that it describes, and `notes` and `reminder` into the turn's.

    A later system message does not work: Ollama's templates move it to the top, and other templates reject it.
    """
    merged_messages: list[Message] = []
    pending_messages: list[Message] = []

    def flush_pending_messages() -> None:
        if pending_messages:
            merged_messages.append(merge_messages(pending_messages))
            pending_messages.clear()

    for index, (message, part) in enumerate(zip(messages, parts, strict=True)):
        if message["role"] != "user":
            flush_pending_messages()
            merged_messages.append(message)
            continue
        is_turn_start = index == turn_start
        if is_turn_start and notes:
            pending_messages.append({"role": "user", "content": notes})
        pending_messages.append(_annotate_message(message, part.timestamp, reminder if is_turn_start else ""))
        if is_turn_start or (part.origin != "host_metadata" and not part.possibly_typed):
            flush_pending_messages()
    flush_pending_messages()
    return merge_system_messages(merged_messages)


def insert_cloud_notes(
    messages: list[Message], parts: Sequence[TranscriptPart], turn_start: int, notes: str
) -> list[Message]:
    """Insert `notes` before the turn's message, and drop empty system messages.

    The notes are a separate message, so that the gate scans exactly the strings that were labelled.
    """
    messages = list(messages)
    if notes:
        # A cloud view omits host metadata, so its indices differ from those of `parts`.
        index = sum(part.origin != "host_metadata" for part in parts[:turn_start]) if turn_start >= 0 else len(messages)
        messages.insert(index, {"role": "user", "content": notes})
    return [message for message in messages if message["role"] != "system" or message["content"]]


def _annotate_message(message: Message, timestamp: str, reminder: str) -> Message:
    if not timestamp and not reminder:
        return message
    text = get_message_text(message)
    if timestamp:
        text = f"{timestamp} {text}"
    if reminder:
        text = f"{text}\n\n{reminder}"
    return replace_message_text(text, message)
