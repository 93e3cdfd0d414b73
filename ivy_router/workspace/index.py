"""The immutable index of one version of a workspace. It is built off the event loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ivy_router.config.context import ContextConfig
from ivy_router.state.labels import Label, get_highest_label
from ivy_router.workspace.chunking import MAIN_FILES, Document
from ivy_router.workspace.context_map import ContextMap
from ivy_router.workspace.keywords import extract_keywords
from ivy_router.workspace.people import iter_person_names
from ivy_router.workspace.private_lines import LineIndex, PrivateLineMatcher
from ivy_router.workspace.units import BASE_PROMPT_SOURCES, Unit


@dataclass(frozen=True, slots=True, repr=False)
class IndexEntry:
    """A selectable unit and the keywords that match it."""

    unit: Unit
    text_keywords: frozenset[str]
    heading_keywords: frozenset[str]
    aliases: tuple[frozenset[str], ...]


class _Alias(NamedTuple):
    heading_keywords: frozenset[str]
    keywords: frozenset[str]


class WorkspaceIndex:
    """The units of `files`, which are keyed by lower-case name. `other_line_indexes` cover all other files."""

    def __init__(
        self,
        files: Mapping[str, Document],
        context_map: ContextMap,
        other_line_indexes: list[LineIndex],
        config: ContextConfig,
    ) -> None:
        documents = [files[name] for name in MAIN_FILES if name in files]
        documents += [document for name, document in files.items() if name not in MAIN_FILES]
        units = [unit for document in documents for unit in document.units]
        aliases = [
            _Alias(extract_keywords(heading), extract_keywords(phrase))
            for heading, phrases in config.aliases.items()
            for phrase in phrases
        ]
        line_patterns = [document.line_patterns for document in documents]
        user_lines = [line for unit in units if unit.file.lower() == "user.md" for line in unit.lines]

        self.files = files
        self.context_map = context_map
        self.base_units = [unit for unit in units if unit.scope == "core"]
        self.base_units.sort(key=lambda unit: BASE_PROMPT_SOURCES.index(unit.source))
        self.entries = [_build_entry(unit, aliases) for unit in units if unit.scope != "core"]
        self.line_indexes = [LineIndex(line_patterns), *other_line_indexes]
        self.private_lines = PrivateLineMatcher(self.line_indexes, line_patterns)
        self.user_file_text = "\n".join(line.text for line in user_lines if not line.boilerplate)
        self.names = frozenset(iter_person_names(user_lines))


def get_highest_file_label(files: Mapping[str, Document]) -> Label:
    """Return the highest label among the lines of `files`, ignoring boilerplate."""
    lines = (line for document in files.values() for unit in document.units for line in unit.lines)
    return get_highest_label(*(line.label for line in lines if not line.boilerplate))


def _build_entry(unit: Unit, aliases: list[_Alias]) -> IndexEntry:
    # The title of the file does not distinguish one section from another.
    headings = (heading.text for heading in unit.lines[0].headings if heading.depth > 1 or heading.number > 1)
    heading_keywords = extract_keywords(" ".join(headings))
    unit_aliases = tuple(
        alias.keywords
        for alias in aliases
        if alias.keywords and alias.heading_keywords and alias.heading_keywords <= heading_keywords
    )
    return IndexEntry(unit, extract_keywords(unit.text), heading_keywords, unit_aliases)
