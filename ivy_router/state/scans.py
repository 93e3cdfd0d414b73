"""The results of scanning a text or a system prompt."""

from collections.abc import Mapping
from dataclasses import dataclass

from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import Finding, Label, Level, TopicVerdict, get_highest_label

Span = tuple[int, int, Label]  # The start offset, end offset and label of a substring.

TOPIC = Label(Level.PRIVATE, LabelRule.TOPIC)
UNCERTAIN_VERDICTS: tuple[TopicVerdict, ...] = ("uncertain", "likely_private")


@dataclass(frozen=True, slots=True)
class Fingerprints:
    """The keyed hashes by which a text is recognised in a later request."""

    text_hash: int
    is_long: bool
    line_hashes: frozenset[int]
    is_stop_phrase: bool  # Such as "ok" or "go ahead", which is so common that a match proves nothing.


@dataclass(frozen=True, slots=True)
class ScanResult:
    """What the detectors found in one text."""

    fingerprints: Fingerprints
    marker: Label
    topic: TopicVerdict
    was_uncertain: bool  # The first stage was uncertain, whatever the second stage then decided.
    findings: tuple[Finding, ...]

    @property
    def is_uncertain(self) -> bool:
        """Whether the second stage has yet to decide the topic."""
        return self.topic in UNCERTAIN_VERDICTS

    @property
    def label(self) -> Label:
        """The label that the content of the text requires."""
        return get_highest_label(self.marker, TOPIC) if self.topic == "private" else self.marker


@dataclass(frozen=True, slots=True)
class SystemPromptScan:
    """The merged scan results of a system prompt's lines, cached so that a repeated prompt costs almost nothing."""

    flagged_spans: tuple[Span, ...]
    line_spans: Mapping[int, list[tuple[int, int]]]  # The offsets of each line hash.
    findings: tuple[Finding, ...]
    sensitive_hashes: frozenset[int]  # The text hashes of the lines that were uncertain or hold a value to mask.
    is_uncertain: bool
    summary_span: tuple[int, int] | None  # The offsets of a client's summary of the conversation.
