"""Propagates labels through a request: what a model writes is as private as the most private thing that it saw."""

from collections.abc import Set
from typing import assert_never

from ivy_router.state.codes import LabelRule
from ivy_router.state.labels import MODEL_LOCAL, PUBLIC, STAY_LOCAL, Label, get_highest_label
from ivy_router.state.messages import get_tool_calls, has_media
from ivy_router.state.records import STICKY_TURNS, LabelRecord, StoredLabel
from ivy_router.state.request_labels import (
    BACKGROUND_TASK,
    FOLLOWS_PRIVATE,
    STICKY,
    UNREADABLE,
    PartAnalysis,
    RequestLabels,
    get_conversation_label,
    get_record_label,
)
from ivy_router.state.scans import TOPIC, SystemPromptScan

_DIGEST_MULTIPLIER = 1_000_003
_DIGEST_MODULUS = 2**61 - 1
_OWNER_RULES = (LabelRule.OWNER_KEYWORD, LabelRule.OWNER_BLOCKED_ID)


class LabelPropagator:
    """Visits the parts in order, and labels each from its analysis and from the parts before it. It does no I/O."""

    def __init__(self, result: RequestLabels, conversation_record: LabelRecord | None) -> None:
        self._result = result
        self._records = result.records
        self._private_keys = {key for key, record in self._records.items() if record.label >= StoredLabel.STICKY}
        self._conversation_label = get_conversation_label(conversation_record)
        self._first_private_index = _find_first_private_index(result, conversation_record)
        self._turn_start = result.transcript.turn_start
        self._is_chat = result.transcript.requested is not None

        # These describe the parts that have been visited so far.
        self._highest_label = PUBLIC
        self._call_labels: dict[str, Label] = {}
        self._sensitive_hashes: set[int] = set()
        self._sticky_turns_left = 0
        self._is_counter_known = False
        self._is_answered = True  # A model has replied to the owner's latest message.
        self._has_dialogue = False  # A part was written by the owner or by a model.
        self._is_in_background_task = False
        self._follows_owner_rule = False  # A part matches a configured keyword or blocked id.

    def run(self) -> None:
        """Fill in the labels, spans, findings and digests of the `RequestLabels`."""
        result = self._result
        for index, analysis in enumerate(result.analyses):
            label = self._label_part(index, analysis)
            result.labels.append(label)
            if analysis.part.origin != "host_metadata":
                self._highest_label = get_highest_label(self._highest_label, label)
            if analysis.part.origin in ("owner", "model"):
                self._has_dialogue = True
            self._collect_scan_results(analysis)
            self._add_to_history_digest(analysis)
        result.sticky_turns_left = self._sticky_turns_left

    def _label_part(self, index: int, analysis: PartAnalysis) -> Label:
        if analysis.workspace_spans:
            self._result.spans[index] = analysis.workspace_spans
        origin = analysis.part.origin
        match origin:
            case "system":
                assert analysis.prompt_scan, "the labeller scans every system prompt"
                return self._label_system_prompt(index, analysis, analysis.prompt_scan)
            case "owner" if analysis.is_summary and index != self._turn_start:
                return self._label_model_output(index, analysis)
            case "owner":
                return self._label_owner_message(analysis)
            case "background_task":
                return self._label_background_prompt(index, analysis)
            case "model" | "summary":
                return self._label_model_output(index, analysis)
            case "tool":
                return self._label_tool_result(analysis)
            case "host_metadata":
                return self._label_host_metadata(analysis)
            case _:
                assert_never(origin)

    def _label_system_prompt(self, index: int, analysis: PartAnalysis, prompt_scan: SystemPromptScan) -> Label:
        spans = [*prompt_scan.flagged_spans, *analysis.workspace_spans]
        for key in self._private_keys:
            for start, end in prompt_scan.line_spans.get(key, ()):
                spans.append((start, end, get_record_label(self._records[key])))
        if prompt_scan.summary_span:
            summary_label = get_highest_label(self._conversation_label, get_record_label(analysis.instruction))
            if not summary_label.public:
                spans.append((*prompt_scan.summary_span, _derive_private_label(summary_label)))
        if spans:
            self._result.spans[index] = spans
        return get_highest_label(*(label for _, _, label in spans), _get_media_label(analysis))

    def _label_background_prompt(self, index: int, analysis: PartAnalysis) -> Label:
        self._is_in_background_task = True
        only_restates_conversation = self._result.transcript.summarizes and index == self._turn_start
        task_label = PUBLIC if only_restates_conversation else BACKGROUND_TASK
        return get_highest_label(self._get_intrinsic_label(analysis), task_label)

    def _label_host_metadata(self, analysis: PartAnalysis) -> Label:
        # Metadata is never sent to the cloud, so it skips the second stage, and an uncertain topic counts as private.
        topic_label = TOPIC if any(scan.was_uncertain for scan in analysis.scans) else PUBLIC
        return get_highest_label(self._get_intrinsic_label(analysis), topic_label)

    def _label_owner_message(self, analysis: PartAnalysis) -> Label:
        result = self._result
        if self._is_answered:  # Consecutive messages with no reply between them are one turn.
            result.turn = STICKY if self._sticky_turns_left else PUBLIC
            result.renews_sticky = False
            self._sticky_turns_left = max(self._sticky_turns_left - 1, 0)
        elif result.turn is MODEL_LOCAL and self._is_chat and analysis.message_keys:
            result.turn = PUBLIC  # An unanswered `local` message is withheld, and does not keep the next one local.
        self._is_answered = False
        self._is_in_background_task = False

        label = self._get_intrinsic_label(analysis)
        if analysis.is_summary and not self._conversation_label.public:
            label = get_highest_label(label, STICKY)  # The question cannot be separated from the summary.
        stored_turns_left = self._get_stored_turns_left(analysis)
        if stored_turns_left is not None:
            self._is_counter_known = True
            self._sticky_turns_left = stored_turns_left
            if stored_turns_left != STICKY_TURNS:
                label = get_highest_label(label, STICKY)
        self._raise_turn_label(label)
        if result.turn.public or result.turn is MODEL_LOCAL:
            return label
        return get_highest_label(label, STICKY)

    def _get_stored_turns_left(self, analysis: PartAnalysis) -> int | None:
        """Return the sticky counter stored under this exchange. With no session, only that survives trimming."""
        record = self._records.get(analysis.counter_key)
        if analysis.answer is None or record is None:
            return None
        turns_left = record.source_digest
        if self._is_counter_known and turns_left < STICKY_TURNS:
            return None
        # If this exchange's reply is recorded as public, the counter belongs to the same exchange in another chat.
        reply_records = (self._records.get(key) for key in analysis.answer.keys)
        if any(reply_record and reply_record.label < StoredLabel.STICKY for reply_record in reply_records):
            return None
        return turns_left

    def _raise_turn_label(self, label: Label, *, may_renew: bool = True) -> None:
        result = self._result
        # Of two labels at one level the first is kept, and any other rule explains the turn better than `STICKY`.
        if label is STICKY:
            result.turn = get_highest_label(result.turn, label)
            return
        result.turn = get_highest_label(label, result.turn)
        if may_renew and not label.public and label is not MODEL_LOCAL:
            result.renews_sticky = True
            self._sticky_turns_left = STICKY_TURNS
            self._is_counter_known = True

    def _label_model_output(self, index: int, analysis: PartAnalysis) -> Label:
        if analysis.part.origin == "model":
            self._is_answered = True
        calls = get_tool_calls(analysis.part.message)
        position_record = self._records.get(analysis.position_key)
        # A call id is unique, so its record overrides that of the text, which another model may have written too.
        exact_record = (position_record if calls else None) or self._records.get(analysis.answer_key)
        records = [exact_record or self._records.get(key) or position_record for key in analysis.keys]
        stored_labels = {self._get_effective_label(record) for record in records}

        if index < self._turn_start and StoredLabel.CLOUD in stored_labels and _has_owner_rule_match(analysis):
            label = _get_content_label(analysis)
        elif stored_labels == {StoredLabel.CLOUD} and not has_media(analysis.part.message):
            content_scans = analysis.scans[: len(records)]
            self._result.cloud_authored_keys.update(scan.fingerprints.text_hash for scan in content_scans)
            label = PUBLIC
        else:
            label = self._label_local_output(index, analysis, records, position_record)

        if exact_record and analysis.answer_key:
            label = get_highest_label(label, get_record_label(exact_record))
        label = get_highest_label(label, _get_instruction_label(analysis))
        self._call_labels.update((call["id"], label) for call in calls)
        return label

    def _get_effective_label(self, record: LabelRecord | None) -> StoredLabel | None:
        """Return the label of `record`. A restored reply counts as the cloud's while its values can be masked again."""
        if record is None:
            return None
        if record == LabelRecord(StoredLabel.RESTORED, self._result.source_digest):
            return StoredLabel.CLOUD
        return record.label

    def _label_local_output(
        self, index: int, analysis: PartAnalysis, records: list[LabelRecord | None], position_record: LabelRecord | None
    ) -> Label:
        """Label model output that is not known to be the cloud's. `records` holds the record of each of its texts."""
        if records and all(map(self._has_public_context, records)):
            # Its writer saw nothing private, so a line that it shares with a private reply is a coincidence.
            self._result.public_context_keys.update(scan.fingerprints.text_hash for scan in analysis.scans)
            label = _get_content_label(analysis)
        else:
            label = self._get_intrinsic_label(analysis)
        if position_record and position_record in records and not self._has_source_texts(position_record):
            label = get_highest_label(label, get_record_label(position_record))

        if not records or None in records:
            return get_highest_label(label, self._inherit_unrecorded_label(index, analysis))
        is_unchecked = any(record and record.label is StoredLabel.UNCHECKED for record in records)
        if is_unchecked or self._follows_owner_rule:  # The owner's rule may be newer than a public record.
            return get_highest_label(label, self._inherit_label())
        return label

    def _inherit_unrecorded_label(self, index: int, analysis: PartAnalysis) -> Label:
        """Return the label of what a reply or summary with no record may have been written from."""
        dropped_text_label = self._result.transcript.dropped_text_label
        if analysis.part.origin == "model":
            conversation_label = PUBLIC if index < self._first_private_index else self._conversation_label
            return self._inherit_label(conversation_label, dropped_text_label)
        # If every reply came through the router, none saw the host's prompt, and so a summary of them holds none of it.
        history_record = self._records.get(self._result.history_key)
        is_history_known = history_record is not None and history_record.label is StoredLabel.PUBLIC
        return self._inherit_label(self._conversation_label, PUBLIC if is_history_known else dropped_text_label)

    def _inherit_label(self, *other_labels: Label) -> Label:
        """Return the label of text that was written from the parts so far and from sources with `other_labels`."""
        label = get_highest_label(self._highest_label, *other_labels)
        if label.public or label is MODEL_LOCAL:
            return label
        return Label(label.level, LabelRule.FOLLOWS_PRIVATE)

    def _label_tool_result(self, analysis: PartAnalysis) -> Label:
        label = self._get_intrinsic_label(analysis)
        if not self._is_in_background_task:
            self._raise_turn_label(label, may_renew=label is not STAY_LOCAL)
        if not label.public:
            return label
        # A result can echo its arguments, so it is as private as its call.
        call_label = self._call_labels.get(analysis.part.message.get("tool_call_id") or "")
        if call_label is None:  # The history was trimmed, so the call is unknown.
            call_label = self._inherit_label(self._conversation_label) if self._has_dialogue else FOLLOWS_PRIVATE
        source_label = get_highest_label(call_label, self._result.turn)
        return PUBLIC if source_label.public else _derive_private_label(source_label)

    def _get_intrinsic_label(self, analysis: PartAnalysis) -> Label:
        """Return the label that the content and the records of one part give it, regardless of the other parts."""
        keys = [key for key in analysis.keys if key in self._records]
        if self._private_keys:
            keys += [key for scan in analysis.scans for key in scan.fingerprints.line_hashes & self._private_keys]
            keys += analysis.ending_hashes & self._private_keys
        records = (self._records[key] for key in keys)
        labels = [get_record_label(record) for record in records if not self._has_source_texts(record)]
        labels += (_get_instruction_label(analysis), get_record_label(analysis.instruction))
        # `STICKY` goes last, so that any other rule wins and renews the counter.
        labels.sort(key=lambda label: label is STICKY)
        return get_highest_label(_get_content_label(analysis), *labels)

    def _has_public_context(self, record: LabelRecord | None) -> bool:
        return record is not None and (record.label <= StoredLabel.PUBLIC or self._has_source_texts(record))

    def _has_source_texts(self, record: LabelRecord) -> bool:
        """Return whether all the texts that `record` depends on are in this request, where they are labelled anew."""
        if record.label is StoredLabel.UNCHECKED:
            return record.source_digest in (self._result.source_digest, self._result.provisional_digest)
        return record.label is StoredLabel.RESTORED and record.source_digest == self._result.source_digest

    def _collect_scan_results(self, analysis: PartAnalysis) -> None:
        result = self._result
        if prompt_scan := analysis.prompt_scan:
            result.findings.update(prompt_scan.findings)
            result.has_uncertain_text |= prompt_scan.is_uncertain
            self._add_to_source_digest(prompt_scan.sensitive_hashes)
        for scan in analysis.scans:
            result.findings.update(scan.findings)
            text_hash = scan.fingerprints.text_hash
            if analysis.part.origin != "host_metadata" and text_hash not in result.cloud_authored_keys:
                result.has_uncertain_text |= scan.is_uncertain
                if scan.was_uncertain or scan.findings:
                    self._add_to_source_digest({text_hash})

    def _add_to_source_digest(self, text_hashes: Set[int]) -> None:
        for text_hash in text_hashes - self._sensitive_hashes:
            self._sensitive_hashes.add(text_hash)
            self._result.source_digest ^= text_hash

    def _add_to_history_digest(self, analysis: PartAnalysis) -> None:
        if analysis.part.origin in ("system", "host_metadata") or not analysis.scans:
            return
        result = self._result
        result.history_digest = (result.history_digest * _DIGEST_MULTIPLIER + analysis.text_hash) % _DIGEST_MODULUS
        if analysis.part.origin != "model" and _has_owner_rule_match(analysis):
            self._follows_owner_rule = True


def _derive_private_label(source_label: Label) -> Label:
    """Return the label of text derived from a private source. `MODEL_LOCAL` is kept, since it starts no counter."""
    return MODEL_LOCAL if source_label is MODEL_LOCAL else FOLLOWS_PRIVATE


def _has_owner_rule_match(analysis: PartAnalysis) -> bool:
    """Return whether `analysis` holds a configured keyword or blocked id, which may be newer than its record."""
    return any(scan.marker.rule in _OWNER_RULES for scan in analysis.scans)


def _get_media_label(analysis: PartAnalysis) -> Label:
    return UNREADABLE if has_media(analysis.part.message) else PUBLIC


def _get_content_label(analysis: PartAnalysis) -> Label:
    scan_labels = [scan.label for scan in analysis.scans]
    workspace_labels = [label for _, _, label in analysis.workspace_spans]
    return get_highest_label(analysis.source, *scan_labels, *workspace_labels, _get_media_label(analysis))


def _get_instruction_label(analysis: PartAnalysis) -> Label:
    if analysis.part.stays_local:
        return STAY_LOCAL
    return MODEL_LOCAL if analysis.part.requested == "local" else PUBLIC


def _find_first_private_index(request_labels: RequestLabels, conversation_record: LabelRecord | None) -> int:
    """Return the index of the message whose instruction first made the conversation private, or 0."""
    if conversation_record and conversation_record.source_digest:
        for index, analysis in enumerate(request_labels.analyses):
            if analysis.text_hash == conversation_record.source_digest:
                return index
    return 0
