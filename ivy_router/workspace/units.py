"""Data classes for the lines and units of a workspace file."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ivy_router.state.labels import PUBLIC, Label, get_highest_label
from ivy_router.state.signals import Category
from ivy_router.workspace.mark_words import Meaning

type Scope = Literal["core", "recallable", "archive"]  # "core" units form the base prompt.
type Validity = Literal["permanent", "dated", "superseded"]
type UnitSource = Literal["persona", "rules", "profile", "user", "memory", "tools", "agents", "map"]

BASE_PROMPT_SOURCES: tuple[UnitSource, ...] = ("persona", "rules", "profile")  # in prompt order


@dataclass(slots=True, repr=False)
class Row:
    """The mutable state of a `Line` during parsing, before it has a label."""

    number: int
    text: str
    gap: int
    mark: Label | None = None
    depth: int = 0
    fenced: bool = False
    superseded: bool = False
    is_placeholder: bool = False  # It follows a template comment whose date was never filled in.
    excludes_subsections: bool = False  # Its public mark does not apply to its subsections.
    meanings: list[Meaning] = field(default_factory=list)  # of the marks on this line
    marked_text: str = ""
    mark_problem: str | None = None
    is_mark_only: bool = False
    range_label: Label = PUBLIC  # from a mark on the whole file or on a range of lines


@dataclass(frozen=True, slots=True, repr=False)
class Line:
    """A logical line of Markdown, including its hard-wrapped continuation lines."""

    number: int
    text: str
    label: Label
    headings: tuple[Line, ...] = ()  # the enclosing headings, outermost first
    depth: int = 0  # the heading level, or 0 if the line is not a heading
    gap: int = 0  # the number of blank lines before it
    fenced: bool = False
    superseded: bool = False
    boilerplate: bool = False  # Template text holds no information about the owner.
    marked_text: str = ""  # the source text of the line, if it holds a mark
    mark_problem: str | None = None  # why its mark is unclear


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Unit:
    """Consecutive lines of one section that have the same level, scope, validity and domains."""

    file: str
    source: UnitSource
    lines: tuple[Line, ...]
    scope: Scope = "recallable"
    validity: Validity = "permanent"
    domains: frozenset[Category] = frozenset()
    title: Line | None = None  # rendered above the unit, if its label permits
    # The same lines, split by the detectors' labels. A changed file produces new units, so this is never stale.
    scanned_units: list[Unit] = field(default_factory=list, init=False)

    @property
    def id(self) -> str:
        """The file name and the first line number. A heading is not used, because it can be private."""
        return f"{self.file}:{self.lines[0].number}"

    @property
    def label(self) -> Label:
        """The highest label among the lines."""
        return get_highest_label(*(line.label for line in self.lines))

    @property
    def text(self) -> str:
        """The text of the lines, without the title."""
        return join_lines(self.lines)


def join_lines(lines: Iterable[Line]) -> str:
    """Join the text of `lines`, restoring the blank lines between them."""
    return "\n".join("\n" * line.gap + line.text for line in lines).lstrip("\n")
