"""Attach the workspace to a transcript for labelling, and inject the selected units into each model's view."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from ivy_router.config.schema import Config
from ivy_router.i18n import Language, detect_language
from ivy_router.privacy.scanner import TextScanner
from ivy_router.state.channels import WithheldPart
from ivy_router.state.codes import LabelRule
from ivy_router.state.errors import DetectorError
from ivy_router.state.labels import PUBLIC, Label, Level, get_highest_label
from ivy_router.state.messages import get_message_text
from ivy_router.state.records import StoredLabel
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.request_view import RequestView
from ivy_router.state.scans import ScanResult
from ivy_router.state.signals import Category
from ivy_router.state.transcript import Transcript, TranscriptPart
from ivy_router.workspace.cache import WorkspaceCache
from ivy_router.workspace.index import WorkspaceIndex
from ivy_router.workspace.keywords import extract_keywords
from ivy_router.workspace.marked_text import MarkedLines
from ivy_router.workspace.rendering import (
    get_unit_title,
    insert_cloud_notes,
    insert_local_notes,
    merge_system_messages,
    render_base_prompt,
    render_notes,
    render_reminder,
)
from ivy_router.workspace.selection import (
    Query,
    UnitSelection,
    find_candidates,
    is_memory_query,
    pack_units,
    select_base_units,
)
from ivy_router.workspace.templates import is_template_text
from ivy_router.workspace.unit_labels import filter_private_lines, label_units, passes_gate_checks
from ivy_router.workspace.units import Unit

logger = logging.getLogger("ivy_router")

_UNREADABLE_LABEL = Label(Level.PRIVATE, LabelRule.WORKSPACE_UNREADABLE)
_RECALL_LABEL = Label(Level.PRIVATE, LabelRule.WORKSPACE_RECALL)
_QUERY_CHARACTERS_PER_END = 2000
_MIN_QUERY_KEYWORDS = 3  # A message with fewer also uses the keywords of the previous message.
_MAX_CACHED_INDEXES = 4


class BasePrompt:
    """The workspace text that accompanies every message, limited to `max_level`."""

    def __init__(self, index: WorkspaceIndex, max_level: Level) -> None:
        self.selections = select_base_units(index, max_level)
        self.units = _get_included_units(self.selections)
        self.text = render_base_prompt(self.units)
        self.private_units = _find_private_units(self.units)
        self.withheld_parts = _build_withheld_parts(self.selections)
        self._reminders: dict[tuple[Language, bool], str] = {}

    def build_reminder(self, language: Language, *, is_group_chat: bool) -> str:
        """Return the sentence that names the agent and the sender, in `language`."""
        key = (language, is_group_chat)
        if key not in self._reminders:
            self._reminders[key] = render_reminder(self.units, language, is_group_chat=is_group_chat)
        return self._reminders[key]


@dataclass(frozen=True, slots=True, repr=False, kw_only=True)
class WorkspaceTranscript(Transcript):
    """A transcript whose first part is the public base prompt, with the index that produced it."""

    index: WorkspaceIndex
    base_prompts: dict[Level, BasePrompt]


class _IndexScan(NamedTuple):
    base_prompts: dict[Level, BasePrompt]
    names: frozenset[str]  # to mask


class Workspace:
    """Supplies workspace context to requests."""

    def __init__(self, config: Config, state_directory: Path, scanner: TextScanner) -> None:
        self._config = config
        self._scanner = scanner
        self._cache = WorkspaceCache(config, state_directory)
        self._index_scans: LRUCache[WorkspaceIndex, _IndexScan] = LRUCache(_MAX_CACHED_INDEXES)
        self._marked_lines = MarkedLines()

    async def preload(self) -> None:
        """Read the workspace, so that the first request does not wait for it. That request reports any error."""
        if self._config.workspace:
            with suppress(Exception):
                await self._cache.get_snapshot(None)

    async def attach_to_transcript(self, transcript: Transcript) -> Transcript:
        """Return `transcript` with the names to mask, the private line matcher and, if it applies, the base prompt.

        The base prompt is an ordinary part, so that its values are masked and a reply may quote it.
        """
        try:
            if not self._config.workspace and not transcript.host_prompt:
                return self._attach_marked_lines(transcript)
            snapshot = await self._cache.get_snapshot(transcript.host_prompt)
        except Exception as error:  # Only the type is logged, because the message could quote a file.
            logger.error("The workspace could not be read (%s), so this turn stays local.", type(error).__name__)
            return replace(transcript, forced_label=_UNREADABLE_LABEL, dropped_text_label=_UNREADABLE_LABEL)

        index = snapshot.workspace_index
        base_prompts, names = self._index_scans.get(index) or await self._scan_index(index)
        unreadable_label = _UNREADABLE_LABEL if snapshot.has_unreadable_file else PUBLIC
        transcript = replace(
            transcript,
            dropped_text_label=get_highest_label(transcript.dropped_text_label, snapshot.embedded_label),
            names=transcript.names | names,
            private_lines=index.private_lines,
            forced_label=get_highest_label(unreadable_label, transcript.forced_label),
        )
        if transcript.background_task and not transcript.host_prompt:
            return transcript  # A summary or a title is not written in the agent's persona.
        base_part = TranscriptPart("system", {"role": "system", "content": base_prompts[Level.PUBLIC].text})
        field_values = {field.name: getattr(transcript, field.name) for field in fields(Transcript)}
        field_values["parts"] = (base_part, *transcript.parts)
        return WorkspaceTranscript(**field_values, index=index, base_prompts=base_prompts)

    async def select_units(
        self, transcript: WorkspaceTranscript, query: Query, *, run_detectors: bool = True
    ) -> list[UnitSelection]:
        """Return the units that match `query`. Without `run_detectors`, a unit that was never scanned is private."""
        candidates = find_candidates(transcript.index, query, self._config.context)
        if run_detectors:
            await label_units(_get_included_units(candidates), self._scanner)
        return list(pack_units(candidates, query, self._config.context))

    async def inject_context(
        self,
        view: RequestView,
        request_labels: RequestLabels,
        category: Category,
        max_level: Level,
        *,
        is_local: bool,
        max_characters: float,
    ) -> None:
        """Add the selected units, up to `max_level` and `max_characters` characters, to `view`.

        `view.messages` must still correspond to the parts of the transcript.
        """
        transcript = request_labels.transcript
        if not isinstance(transcript, WorkspaceTranscript):
            if is_local and any(part.origin == "host_metadata" for part in transcript.parts):
                view.messages = insert_local_notes(view.messages, transcript.parts, transcript.turn_start)
            return
        query = build_query(transcript, category, max_level, max_characters)
        selections = await self.select_units(transcript, query, run_detectors=not request_labels.error_code)
        units = _get_included_units(selections)
        view.withheld += [*transcript.base_prompts[max_level].withheld_parts, *_build_withheld_parts(selections)]
        if is_local:
            _inject_local_context(view, transcript, units, query)
        else:
            await self._inject_cloud_context(view, request_labels, transcript, units)

    def _attach_marked_lines(self, transcript: Transcript) -> Transcript:
        """Enforce the marks in `transcript`. With no mark it gets no matcher, so later stages skip the search."""
        if any(self._marked_lines.find(get_message_text(part.message)) for part in transcript.parts):
            return replace(transcript, private_lines=self._marked_lines)
        return transcript

    async def _scan_index(self, index: WorkspaceIndex) -> _IndexScan:
        """Run the detectors on USER.md and the base prompt of `index`. The result is cached only if they succeed."""
        names = index.names
        is_complete = False
        with suppress(DetectorError):
            scans = await self._scanner.scan_texts([index.user_file_text], second_stage=False, prose=False)
            findings = scans[index.user_file_text].findings
            names |= {finding.value for finding in findings if finding.kind in ("name", "org")}
            await label_units(index.base_units, self._scanner)
            is_complete = all(unit.scanned_units for unit in index.base_units)
        base_prompts = {level: BasePrompt(index, level) for level in (Level.PUBLIC, Level.PRIVATE)}
        index_scan = _IndexScan(base_prompts, names)
        if is_complete:
            self._index_scans[index] = index_scan
        return index_scan

    async def _inject_cloud_context(
        self, view: RequestView, request_labels: RequestLabels, transcript: WorkspaceTranscript, units: list[Unit]
    ) -> None:
        private_keys = {key for key, record in request_labels.records.items() if record.label >= StoredLabel.STICKY}

        def has_private_line(text: str, scan: ScanResult) -> bool:
            is_recorded = not private_keys.isdisjoint(scan.fingerprints.line_hashes)
            return is_recorded or bool(transcript.index.private_lines.find(text))

        notes = _render_turn_notes(units, transcript, include_clock=True)
        # Only the router's own messages are filtered: the base prompt, and the guide that replaces a host's prompt.
        router_message_count = 2 if transcript.host_prompt else 1
        with suppress(DetectorError):  # The gate gets the same error, and denies the request.
            if notes:
                notes = await filter_private_lines(notes, self._scanner, has_private_line)
            for index in range(router_message_count):
                text = get_message_text(view.messages[index])
                text = await filter_private_lines(text, self._scanner, has_private_line)
                view.messages[index] = {"role": "system", "content": text}

        unmerged_messages = insert_cloud_notes(view.messages, transcript.parts, transcript.turn_start, notes)
        view.messages = merge_system_messages(unmerged_messages)
        # The detectors resolve a limited number of uncertain sentences in one text, so the merged text can fail.
        with suppress(DetectorError):
            if not await passes_gate_checks(get_message_text(view.messages[0]), self._scanner, has_private_line):
                view.messages = unmerged_messages


def get_recall_lock(transcript: Transcript) -> Label:
    """Return a private label if a private note answers the user's message. It affects routing, and is not recorded."""
    if not isinstance(transcript, WorkspaceTranscript):
        return PUBLIC
    keywords = _extract_query_keywords(transcript.user_text)
    return _RECALL_LABEL if is_memory_query(transcript.index, keywords) else PUBLIC


def build_query(
    transcript: Transcript, category: Category, max_level: Level, max_characters: float = math.inf
) -> Query:
    """Build the query for the message that the current turn of `transcript` answers."""
    text = transcript.user_text
    if not text and transcript.turn_start >= 0:
        text = get_message_text(transcript.parts[transcript.turn_start].message)
    keywords = _extract_query_keywords(text)
    # A public prompt never uses the previous message, which may be withheld: the selection would reveal its subject.
    if len(keywords) < _MIN_QUERY_KEYWORDS and max_level is Level.PRIVATE and not transcript.background_task:
        for exchange in transcript.get_exchanges(1):
            keywords |= _extract_query_keywords(exchange.request)
    is_group_chat = bool(transcript.host_prompt and transcript.host_prompt.is_group_chat)
    return Query(keywords, category, max_level, is_group_chat=is_group_chat, max_characters=max_characters)


def _extract_query_keywords(text: str) -> frozenset[str]:
    """Return the keywords of `text`, omitting the middle of a long one."""
    head = text[:_QUERY_CHARACTERS_PER_END]
    tail = text[_QUERY_CHARACTERS_PER_END:][-_QUERY_CHARACTERS_PER_END:]
    return extract_keywords(f"{head} {tail}")


def _inject_local_context(view: RequestView, transcript: WorkspaceTranscript, units: list[Unit], query: Query) -> None:
    base_prompt = transcript.base_prompts[query.max_level]
    if base_prompt.text != transcript.base_prompts[Level.PUBLIC].text:
        view.messages[0] = {"role": "system", "content": base_prompt.text}
    for unit in (*base_prompt.private_units, *_find_private_units(units)):
        view.context_label = get_highest_label(view.context_label, unit.label)
        view.private_texts.append(_render_titled_unit(unit))

    turn_start = transcript.turn_start
    has_timestamp = turn_start >= 0 and bool(transcript.parts[turn_start].timestamp)
    notes = _render_turn_notes(units, transcript, include_clock=not has_timestamp)
    reminder = ""
    if not transcript.background_task:
        reminder = base_prompt.build_reminder(detect_language(transcript.user_text), is_group_chat=query.is_group_chat)
    view.messages = insert_local_notes(view.messages, transcript.parts, turn_start, notes=notes, reminder=reminder)


def _render_turn_notes(units: list[Unit], transcript: Transcript, *, include_clock: bool) -> str:
    clock = transcript.host_prompt.clock if include_clock and transcript.host_prompt else ""
    return "\n".join(filter(None, (render_notes(units), clock)))


def _render_titled_unit(unit: Unit) -> str:
    return f"{get_unit_title(unit)}\n{unit.text}"


def _get_included_units(selections: list[UnitSelection]) -> list[Unit]:
    return [selection.unit for selection in selections if not selection.skip_reason]


def _find_private_units(units: list[Unit]) -> list[Unit]:
    """Exclude template text, because a false positive on it would make every reply private."""
    return [unit for unit in units if not unit.label.public and not is_template_text(_render_titled_unit(unit))]


def _build_withheld_parts(selections: list[UnitSelection]) -> list[WithheldPart]:
    units = (selection.unit for selection in selections if selection.skip_reason in ("sealed", "above the ceiling"))
    return [WithheldPart(unit.id, len(unit.text), unit.label) for unit in units]
