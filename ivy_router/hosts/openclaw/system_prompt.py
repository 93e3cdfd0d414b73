"""Parses OpenClaw's system prompt into a short guide, metadata for local models, and the embedded workspace files."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ivy_router.hosts.openclaw.guide import build_guide, find_skill_directories
from ivy_router.hosts.openclaw.identifiers import Identifiers, extract_identifiers, iter_id_findings, iter_path_findings
from ivy_router.state.labels import Finding

STABLE_MARKER = "<!-- openclaw:attempt:STABLE -->"
_STABLE_END = "<!-- /openclaw:attempt:STABLE -->"
_SECTION_MARKER = re.compile(r"<!-- /?openclaw:attempt:\w+ -->")
_FILE_HEADING = re.compile(r"^## ((?:/|~/|[A-Za-z]:[\\/]|\\\\).*\.md)[ \t]*$", re.MULTILINE | re.IGNORECASE)
_SECTION_START = re.compile(r"^(?=#{1,2} )", re.MULTILINE)
_TRUNCATION_NOTICE = re.compile(r"^\[\.\.\.truncated, read .*(?:\n…\(truncated .*)?", re.MULTILINE)
# The truncated text may have held the heading that made the following lines private.
_PRIVATE_CONTINUATION = "# (cut) <!-- private -->"
_PRIVATE_FILES = ("user.md", "memory.md")
_BASE_FILES = ("agents.md", "soul.md", "identity.md")
_LOCAL_ONLY_SECTIONS = ("Sandbox", "Directory Roles", "Reasoning Format", "Authorized Senders")
_SECTIONS_IN_GUIDE = (
    *("Temporal Context", "Assistant Output Directives", "Silent Replies", "Messaging", "Runtime"),
    *("UI Presentation", "Control UI Embed", "Control UI Side Chat", "Collapsible Details", "Delegation"),
)


@dataclass(frozen=True, slots=True, repr=False)
class SystemPrompt:
    """What the router keeps of OpenClaw's system prompt."""

    guide: str  # For any model.
    metadata: str  # About the conversation and its channel, for local models only.
    files: tuple[tuple[str, str], ...]  # The name and text of each embedded workspace file.
    directory: str | None
    date: str
    identifiers: Identifiers
    values: frozenset[Finding]
    is_subagent: bool


@lru_cache(maxsize=8)
def parse_system_prompt(text: str) -> SystemPrompt:
    """Parse `text`. If a file imitates the host's layout, its text is treated as more private, never as less."""
    preamble, _, body = text.replace("\r\n", "\n").partition(STABLE_MARKER)
    stable_text, dynamic_text = body.rsplit(_STABLE_END, 1) if _STABLE_END in body else (body, "")
    instructions, *paths_and_texts = _FILE_HEADING.split(stable_text)
    all_stable_sections = _split_sections(instructions)
    all_dynamic_sections = _split_sections(_SECTION_MARKER.sub("", dynamic_text))
    stable_sections = dict(reversed(all_stable_sections))  # Of two sections with one title, the first is used.
    dynamic_sections = dict(reversed(all_dynamic_sections))

    files, workspace_directory = _parse_files(paths_and_texts)
    directory_match = re.search(r"^Working directory: (.+)", instructions, re.MULTILINE)
    working_directory = directory_match[1].strip() if directory_match else workspace_directory
    directories = [working_directory or "", workspace_directory or "", *find_skill_directories(stable_sections)]
    sender_ids = re.findall(r"[\w@+:.-]*\w", stable_sections.get("Authorized Senders", ""))

    metadata_blocks = [preamble]
    metadata_blocks += [section for title, section in all_stable_sections if title in _LOCAL_ONLY_SECTIONS]
    metadata_blocks += [section for title, section in all_dynamic_sections if title not in _SECTIONS_IN_GUIDE]
    temporal_context = dynamic_sections.get("Temporal Context", "")
    date_match = re.search(r"^Current date: ([\w ,-]{1,40})$", temporal_context, re.MULTILINE)
    return SystemPrompt(
        guide=build_guide(stable_sections, dynamic_sections, working_directory),
        metadata="\n".join(filter(None, map(str.strip, metadata_blocks))),
        files=files,
        directory=workspace_directory or working_directory,
        date=date_match[1] if date_match else "",
        identifiers=extract_identifiers(f"{preamble}\n{dynamic_text}"),
        values=frozenset([*iter_path_findings(directories), *iter_id_findings(sender_ids)]),
        is_subagent="Subagent Context" in dynamic_sections,
    )


def _split_sections(text: str) -> list[tuple[str, str]]:
    """Return the title and text of each section of `text`."""
    return [(section.partition("\n")[0].lstrip("#").strip(), section) for section in _SECTION_START.split(text)]


def _parse_files(paths_and_texts: list[str]) -> tuple[tuple[tuple[str, str], ...], str | None]:
    """Return the name and text of each embedded file, and the directory of the first one.

    A file has no end marker, so a line in a private file can look like the heading of the next file.
    """
    texts_by_name: dict[str, list[str]] = {}
    workspace_directory = None
    current_name = ""
    for path, text in zip(paths_and_texts[::2], paths_and_texts[1::2], strict=True):
        separator_offset = max(path.rfind("/"), path.rfind("\\"))
        directory = path[:separator_offset]
        name = path[separator_offset + 1 :].lower()
        if workspace_directory is None:
            workspace_directory = directory
        is_expected = directory == workspace_directory and name not in texts_by_name
        if name in _PRIVATE_FILES:
            current_name = name
        elif is_expected and (name in _BASE_FILES or "memory.md" not in texts_by_name):
            if name in (*_BASE_FILES, "bootstrap.md") or current_name != "user.md":
                current_name = name
        elif current_name not in _PRIVATE_FILES:
            current_name = "memory.md"
        if current_name in texts_by_name:
            texts_by_name[current_name].append(_PRIVATE_CONTINUATION)
        texts_by_name.setdefault(current_name, []).append("" if text.lstrip().startswith("[MISSING]") else text)
    texts_by_name.pop("bootstrap.md", None)  # The guide tells the model to read it.

    files = []
    for name, texts in texts_by_name.items():
        if file_text := _TRUNCATION_NOTICE.sub(_PRIVATE_CONTINUATION, "\n".join(texts)).strip():
            files.append((name.removesuffix(".md").upper() + ".md", file_text))
    return tuple(files), workspace_directory
