"""Split one workspace file into units. Config can set a unit's domains and validity, but cannot lower its label."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple

from ivy_router.config.context import ContextConfig
from ivy_router.config.privacy import PrivacyConfig
from ivy_router.config.schema import Config
from ivy_router.privacy.detectors.markers import MarkerDetector
from ivy_router.privacy.detectors.paths import PathDetector
from ivy_router.privacy.detectors.phrases import PhraseMatcher
from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.signals import CATEGORIES
from ivy_router.workspace.markdown import parse_markdown_lines
from ivy_router.workspace.people import is_identity_field
from ivy_router.workspace.private_lines import LinePatterns, build_line_patterns
from ivy_router.workspace.units import BASE_PROMPT_SOURCES, Line, Scope, Unit, UnitSource, Validity

# The source of each main file, by lower-case file name, in prompt order.
MAIN_FILES: dict[str, UnitSource] = {
    "soul.md": "persona",
    "identity.md": "persona",
    "agents.md": "agents",
    "user.md": "user",
    "memory.md": "memory",
    "tools.md": "tools",
}
MEMORY_LABEL = Label(Level.PRIVATE, LabelRule.WORKSPACE_MEMORY)
_MAX_UNIT_CHARACTERS = 500
_MAX_MAP_UNIT_CHARACTERS = 1200
_DATE = re.compile(r"\b\d{4}-\d\d\b")
_ARCHIVE_DIRECTORY = re.compile(r"(?:^|/)archives?/", re.IGNORECASE)
_DIRECTIVE = re.compile(r"\W{0,8}(?:always|never|prefer|avoid|toujours|jamais|ne jamais|pr[ée]f[ée]rer?)\b", re.I)


class MarkProblem(NamedTuple):
    """An unclear mark. `message` never quotes the file."""

    line_number: int
    message: str


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Document:
    """A parsed workspace file."""

    name: str
    sha256: str
    units: tuple[Unit, ...]
    line_patterns: LinePatterns
    mark_problems: tuple[MarkProblem, ...] = ()


class _SectionTraits(NamedTuple):
    source: UnitSource
    is_superseded: bool
    is_dated: bool
    is_archived: bool


class _LineTraits(NamedTuple):
    scope: Scope
    validity: Validity
    is_directive: bool = False  # A directive applies to every domain.


def is_memory_file(name: str) -> bool:
    """Return whether `name` is USER.md, MEMORY.md, DREAMS.md or a file under memory/, in any letter case."""
    path = PurePosixPath(name.lower())
    return path.name in ("user.md", "memory.md", "dreams.md") or "memory" in path.parts[:-1]


class Chunker:
    """Splits files into labelled units.

    It has its own marker and path detectors, so sealed text is recognised even while the scanner is unavailable.
    """

    def __init__(self, config: Config) -> None:
        self._marker_detector = MarkerDetector(config.privacy)
        self._path_detector = PathDetector(config.privacy)
        self._default_path_detector = PathDetector(PrivacyConfig())
        self._heading_matcher = PhraseMatcher(_build_heading_tags(config.context))

    def get_minimum_label(self, name: str, path: str) -> Label:
        """Return the label of a file from its workspace-relative `name` and its absolute `path`.

        Directories above the workspace count only if config names them.
        """
        name_label = self._path_detector.label_text(name)
        if name_label.rule == LabelRule.PATH_MEMORY:  # A public mark can override this one.
            name_label = PUBLIC
        path_label = self._path_detector.label_text(path)
        if path_label.level <= self._default_path_detector.label_text(path).level:
            return name_label
        return get_highest_label(name_label, path_label)

    def chunk_document(
        self, name: str, text: str, source: UnitSource | None, minimum_label: Label = PUBLIC
    ) -> Document:
        """Parse the file `name`. With no `source` it has no units, and serves only to recognise its private lines."""
        default_label = MEMORY_LABEL if is_memory_file(name) or source == "memory" else PUBLIC
        # Most files hold no marker, and one search of the full text is cheaper than one for each line.
        has_marker = not self._marker_detector.label_text(text).public
        lines = parse_markdown_lines(
            text,
            default_label,
            minimum_label,
            label_text=self._marker_detector.label_text if has_marker else None,
            span_finder=self._marker_detector.find_keyword_spans,
        )
        if source == "user":
            lines = [replace(line, label=PUBLIC) if _is_header_field(line, lines[0]) else line for line in lines]
        return Document(
            name=name,
            sha256=hashlib.sha256(text.encode()).hexdigest(),
            units=tuple(self._iter_units(name, source, lines)) if source else (),
            line_patterns=build_line_patterns(lines),
            mark_problems=tuple(MarkProblem(line.number, line.mark_problem) for line in lines if line.mark_problem),
        )

    def _iter_units(self, name: str, source: UnitSource, lines: list[Line]) -> Iterator[Unit]:
        for _, section_lines in groupby(lines, key=_get_section_number):
            yield from self._chunk_section(name, source, list(section_lines))

    def _chunk_section(self, name: str, source: UnitSource, lines: list[Line]) -> Iterator[Unit]:
        first_line = lines[0]
        headings = (*first_line.headings, first_line) if first_line.depth else first_line.headings
        if source == "agents":
            source = self._classify_agents_section(headings)
        if source in BASE_PROMPT_SOURCES:
            yield from _pack_lines(Unit(name, source, (), scope="core"), lines, max_characters=None)
            return

        tags = self._find_heading_tags(headings)
        has_date = bool(_DATE.search(name)) or any(_DATE.search(heading.text) for heading in headings)
        section = _SectionTraits(
            source=source,
            is_superseded="superseded" in tags,
            is_dated="dated" in tags or has_date,
            is_archived="archive" in tags or bool(_ARCHIVE_DIRECTORY.search(name)),
        )
        section_domains = frozenset(domain for domain in CATEGORIES if domain in tags)
        max_characters = _MAX_MAP_UNIT_CHARACTERS if source == "map" else _MAX_UNIT_CHARACTERS
        body_lines = [line for line in lines if not line.depth]
        for traits, group in groupby(body_lines, key=lambda line: _classify_line(line, section)):
            prototype = Unit(
                file=name,
                source="profile" if traits.scope == "core" else source,
                lines=(),
                scope=traits.scope,
                validity=traits.validity,
                domains=frozenset(CATEGORIES) if traits.is_directive else section_domains,
                title=headings[-1] if headings else None,
            )
            yield from _pack_lines(prototype, group, max_characters)

    def _classify_agents_section(self, headings: Iterable[Line]) -> UnitSource:
        tags = self._find_heading_tags(heading for heading in headings if heading.depth > 1)
        if "rules" in tags:
            return "rules"
        return "tools" if "tools" in tags else "agents"

    def _find_heading_tags(self, headings: Iterable[Line]) -> set[str]:
        return {tag for heading in headings for tags in self._heading_matcher.find_tags(heading.text) for tag in tags}


def _build_heading_tags(config: ContextConfig) -> dict[str, tuple[str, ...]]:
    """Return the tags that each phrase gives to a section whose heading contains it."""
    phrases_by_tag = {
        "rules": config.rule_sections,
        "tools": ["tools", "outils"],
        "archive": ["archive", "archives"],
        "dated": config.dated,
        "superseded": config.superseded,
    }
    phrases_by_tag |= {str(domain): phrases for domain, phrases in config.domains.items()}
    tags_by_phrase: dict[str, tuple[str, ...]] = {}
    for tag, phrases in phrases_by_tag.items():
        for phrase in phrases:
            tags_by_phrase[phrase] = (*tags_by_phrase.get(phrase, ()), tag)
    return tags_by_phrase


def _get_section_number(line: Line) -> int:
    """Return the line number of the heading of the section that `line` is in, or 0 above the first heading."""
    if line.depth:
        return line.number
    return line.headings[-1].number if line.headings else 0


def _is_header_field(line: Line, first_line: Line) -> bool:
    """Return whether `line` is an identity field above the first section, and is private only because of its file."""
    is_in_header = all(
        heading is first_line and heading.depth == 1 and heading.label is MEMORY_LABEL for heading in line.headings
    )
    return is_in_header and line.label is MEMORY_LABEL and is_identity_field(line)


def _classify_line(line: Line, section: _SectionTraits) -> _LineTraits:
    if line.superseded or section.is_superseded:
        return _LineTraits("archive", "superseded")
    validity: Validity = "dated" if section.is_dated else "permanent"
    if section.is_archived or (line.boilerplate and section.source in ("user", "memory")):
        return _LineTraits("archive", validity)
    if section.source != "user":
        return _LineTraits("recallable", validity)
    is_directive = bool(_DIRECTIVE.match(line.text))
    is_in_base_prompt = line.label.public and (is_directive or is_identity_field(line))
    return _LineTraits("core" if is_in_base_prompt else "recallable", validity, is_directive)


def _pack_lines(prototype: Unit, lines: Iterable[Line], max_characters: int | None) -> Iterator[Unit]:
    """Yield copies of `prototype` that hold `lines`, split by level and at `max_characters`. No line is split."""
    for _, group in groupby(lines, key=lambda line: line.label.level):
        unit_lines: list[Line] = []
        character_count = 0
        for line in group:
            if unit_lines and max_characters and character_count + len(line.text) > max_characters:
                yield replace(prototype, lines=tuple(unit_lines))
                unit_lines = []
                character_count = 0
            unit_lines.append(line)
            character_count += len(line.text) + 1
        yield replace(prototype, lines=tuple(unit_lines))
