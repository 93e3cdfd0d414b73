"""Select the units for one message, within a character budget for each source. All functions are pure."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ivy_router.config.context import ContextConfig
from ivy_router.state.labels import Level
from ivy_router.state.signals import Category
from ivy_router.workspace.chunking import is_memory_file
from ivy_router.workspace.index import IndexEntry, WorkspaceIndex
from ivy_router.workspace.unit_labels import split_by_label
from ivy_router.workspace.units import Unit, UnitSource

# `ivy-router context` prints these values.
type SkipReason = Literal[
    "superseded",
    "archived",
    "sealed",
    "above the ceiling",
    "shared chat",
    "below the floor",
    "enough chunks",
    "over the budget",
    "over the window",
]

_SELECTABLE_SOURCES: tuple[UnitSource, ...] = ("user", "memory", "tools", "agents")
_PERSONAL_SOURCES: tuple[UnitSource, ...] = ("user", "memory")
_MAX_CANDIDATES_PER_SOURCE = 30  # far more than a budget holds
_ALIAS_SCORE = 2000
_DOMAIN_SCORE = 1000
_HEADING_KEYWORD_SCORE = 2
_MIN_AGENTS_SCORE = 2  # AGENTS.md is long and general, so a single keyword in its text is not enough.
_MIN_RECALL_KEYWORDS = 2
_MIN_RECALL_FRACTION = 0.75


@dataclass(frozen=True, slots=True, repr=False)
class Query:
    """What a message is about, and the limits on the units that it may get."""

    keywords: frozenset[str]
    category: Category
    max_level: Level
    is_group_chat: bool = False
    max_characters: float = math.inf  # the space left in the model's context window


@dataclass(frozen=True, slots=True, repr=False)
class UnitSelection:
    """A unit that matches a query. It goes into the prompt unless `skipped` gives a reason."""

    unit: Unit
    match_reason: str  # "core", "alias", "domain", "keyword" or the map score
    skip_reason: SkipReason | None = None


class _Match(NamedTuple):
    unit: Unit
    score: int
    kind: Literal["alias", "domain", "keyword"]


def find_candidates(index: WorkspaceIndex, query: Query, config: ContextConfig) -> list[UnitSelection]:
    """Return the units that match `query`, best first within each source. The detectors have not scanned them yet."""
    candidates = [
        UnitSelection(match.unit, match.kind, _find_skip_reason(match.unit, query))
        for source in _SELECTABLE_SOURCES
        for match in _rank_source_units(index, source, query)
    ]
    for unit, score in index.context_map.rank_units(query.keywords, config.map):
        skip_reason = "below the floor" if score < config.map.score_floor else _find_skip_reason(unit, query)
        candidates.append(UnitSelection(unit, f"score {score:.2f}", skip_reason))
    return candidates


def is_memory_query(index: WorkspaceIndex, keywords: frozenset[str]) -> bool:
    """Return whether most of `keywords` occur in one private note, in which case the cloud could only guess."""
    min_match_count = max(_MIN_RECALL_KEYWORDS, math.ceil(len(keywords) * _MIN_RECALL_FRACTION))
    matching_units = (
        entry.unit
        for entry in index.entries
        if entry.unit.source in _PERSONAL_SOURCES
        and len(keywords & (entry.text_keywords | entry.heading_keywords)) >= min_match_count
    )
    return any(unit.scope == "recallable" and unit.label.level is Level.PRIVATE for unit in matching_units)


def select_base_units(index: WorkspaceIndex, max_level: Level) -> list[UnitSelection]:
    """Return the units of the base prompt, with those above `max_level` skipped."""
    query = Query(frozenset(), "chat", max_level)
    return [
        UnitSelection(unit, "core", _find_skip_reason(unit, query))
        for base_unit in index.base_units
        for unit in split_by_label(base_unit)
    ]


def pack_units(candidates: list[UnitSelection], query: Query, config: ContextConfig) -> Iterator[UnitSelection]:
    """Split `candidates` by label and apply the budgets. A unit that does not fit is skipped, and packing continues."""
    budgets: dict[str, int] = dict(config.budgets) | {"map": config.map.max_characters}
    used_characters: Counter[str] = Counter()
    map_chunks: set[Unit] = set()
    for candidate in candidates:
        if candidate.skip_reason:
            yield candidate
            continue
        source = candidate.unit.source
        for unit in split_by_label(candidate.unit):
            character_count = len(unit.text)
            if skip_reason := _find_skip_reason(unit, query):
                yield UnitSelection(unit, candidate.match_reason, skip_reason)
                continue
            if source == "map" and len(map_chunks | {candidate.unit}) > config.map.max_chunks:
                skip_reason = "enough chunks"
            elif used_characters[source] + character_count > budgets[source]:
                skip_reason = "over the budget"
            elif used_characters.total() + character_count > query.max_characters:
                skip_reason = "over the window"
            else:
                used_characters[source] += character_count
                if source == "map":
                    map_chunks.add(candidate.unit)
            yield UnitSelection(unit, candidate.match_reason, skip_reason)


def _rank_source_units(index: WorkspaceIndex, source: UnitSource, query: Query) -> list[_Match]:
    entries = [entry for entry in index.entries if entry.unit.source == source]
    matches = [match for entry in entries if (match := _match_entry(entry, query))]
    is_personal = query.category == "personal" and source in _PERSONAL_SOURCES
    if is_personal and all(match.kind == "domain" for match in matches):
        # A question about the owner seldom shares keywords with its answer.
        matched_units = {match.unit for match in matches}
        matches += [_Match(entry.unit, 0, "domain") for entry in entries if entry.unit not in matched_units]
    matches.sort(key=lambda match: (match.unit.scope == "archive", -match.score, match.unit.validity == "dated"))
    return matches[:_MAX_CANDIDATES_PER_SOURCE]


def _match_entry(entry: IndexEntry, query: Query) -> _Match | None:
    score = len(query.keywords & entry.text_keywords)
    score += _HEADING_KEYWORD_SCORE * len(query.keywords & entry.heading_keywords)
    if any(alias <= query.keywords for alias in entry.aliases):
        return _Match(entry.unit, _ALIAS_SCORE + score, "alias")
    if query.category in entry.unit.domains:
        return _Match(entry.unit, _DOMAIN_SCORE + score, "domain")
    min_score = _MIN_AGENTS_SCORE if entry.unit.source == "agents" else 1
    return _Match(entry.unit, score, "keyword") if score >= min_score else None


def _find_skip_reason(unit: Unit, query: Query) -> SkipReason | None:
    if unit.scope == "archive":
        return "superseded" if unit.validity == "superseded" else "archived"
    label = unit.label
    if label.level is Level.SEALED:
        return "sealed"
    if label.level > query.max_level:
        return "above the ceiling"
    if query.is_group_chat and not label.public and is_memory_file(unit.file):
        return "shared chat"
    return None
