"""Labels a request from what the detectors and the store know about it. Any failure blocks egress."""

from dataclasses import replace

from cachetools import LRUCache

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.privacy.fingerprints import hash_clause_endings
from ivy_router.privacy.instruction_lookup import InstructionKeys, apply_instructions
from ivy_router.privacy.label_records import (
    compute_answer_key,
    compute_counter_key,
    compute_position_key,
    resolve_restored_records,
)
from ivy_router.privacy.propagation import LabelPropagator
from ivy_router.privacy.scanner import TextScanner
from ivy_router.privacy.summaries import is_summary
from ivy_router.privacy.tool_kinds import is_memory_tool
from ivy_router.privacy.unverified_history import withhold_unverified_history
from ivy_router.state.codes import LabelRule
from ivy_router.state.errors import DetectorError, StoreError
from ivy_router.state.labels import MODEL_LOCAL, PUBLIC, Label, Level, get_highest_label
from ivy_router.state.messages import (
    ToolCall,
    get_call_arguments,
    get_message_text,
    get_tool_calls,
    unwrap_tool_call,
)
from ivy_router.state.records import STICKY_TURNS, ConversationRecord, LabelLookup, LabelStore
from ivy_router.state.request_labels import (
    BACKGROUND_TASK,
    STICKY,
    PartAnalysis,
    RequestLabels,
    get_message_texts,
    get_reasoning_texts,
)
from ivy_router.state.transcript import Transcript, TranscriptPart

_MEMORY_TOOL = Label(Level.PRIVATE, LabelRule.MEMORY_TOOL)
_MESSAGE_COUNT_BITS = 16  # The low bits of a turn key count the owner's messages, and the others hash the last one.
_MAX_CACHED_ENDING_HASHES = 50_000


class Labeller:
    """Computes `RequestLabels`. It reads the store, and never writes to it."""

    def __init__(self, scanner: TextScanner, label_store: LabelStore, config: PrivacyConfig) -> None:
        self._scanner = scanner
        self._hasher = scanner.hasher
        self._label_store = label_store
        self._config = config
        self._instruction_keys = InstructionKeys(self._hasher)
        self._ending_hashes: LRUCache[int, frozenset[int]] = LRUCache(
            _MAX_CACHED_ENDING_HASHES, getsizeof=lambda hashes: len(hashes) + 4
        )

    async def label_transcript(
        self, transcript: Transcript, *, second_stage: bool, assume_private: bool = False
    ) -> RequestLabels:
        """Label every part of `transcript`, and its turn.

        `second_stage` resolves every uncertain text, and is required before a turn is sent to the cloud. With
        `assume_private`, an owner's message that is likely private counts as private.
        """
        conversation_key = None
        start_key = None
        if transcript.session is not None:
            conversation_key = self._hasher.compute_key("conversation", transcript.session)
            start_key = self._hasher.compute_key("start", conversation_key)
        result = RequestLabels(
            transcript, second_stage=second_stage, scope=conversation_key or 0, findings=set(transcript.values)
        )
        if conversation_key is not None and transcript.host_prompt:
            result.history_key = self._hasher.compute_key("history", conversation_key)

        try:
            await self._analyze_parts(result, assume_private=assume_private)
        except DetectorError as error:
            result.error_code = error.code
            result.analyses = []
        lookup = await self._look_up_records(result, conversation_key, start_key)

        result.stored = resolve_restored_records(lookup.records, result, self._hasher)
        apply_instructions(result, self._hasher)
        conversation_record = None if conversation_key is None else result.records.get(conversation_key)
        LabelPropagator(result, conversation_record).run()
        if result.error_code:
            _label_all_private(result, Label(Level.PRIVATE, result.error_code))
        elif lookup.recovery_id:
            withhold_unverified_history(result, lookup.recovery_id, start_key)

        if transcript.background_task:
            _label_background_task(result, lookup.conversation)
        elif lookup.conversation:
            self._advance_conversation(result, lookup.conversation)
        result.turn = get_highest_label(result.turn, transcript.forced_label)
        return result

    async def resolve_uncertain(self, request_labels: RequestLabels) -> RequestLabels:
        """Return `request_labels` after the second stage, which a turn that is already private does not need."""
        if request_labels.second_stage or not request_labels.turn.public:
            return request_labels
        if not request_labels.has_uncertain_text:
            return replace(request_labels, second_stage=True)
        resolved = await self.label_transcript(request_labels.transcript, second_stage=True)
        return replace(resolved, new_turn=request_labels.new_turn)

    async def assume_private(self, request_labels: RequestLabels) -> RequestLabels:
        """Return `request_labels` for a local turn, which skips the second stage: likely private counts as private.

        The sticky counter depends on the owner's new message, which a later request may no longer contain.
        """
        if request_labels.renews_sticky or not request_labels.is_likely_private:
            return request_labels
        relabelled = await self.label_transcript(request_labels.transcript, second_stage=False, assume_private=True)
        return replace(relabelled, new_turn=request_labels.new_turn)

    async def _analyze_parts(self, result: RequestLabels, *, assume_private: bool) -> None:
        """Scan every part, and fill in `result.analyses`."""
        transcript = result.transcript
        parts = transcript.parts
        content_texts = [[] if part.origin == "system" else get_message_texts(part.message) for part in parts]
        part_texts = [
            [*texts, *get_reasoning_texts(part.message)] for texts, part in zip(content_texts, parts, strict=True)
        ]
        scans = await self._scanner.scan_texts(
            (text for texts in part_texts for text in texts), second_stage=result.second_stage
        )

        owner_indexes = [
            index for index in range(result.turn_opening_index, len(parts)) if parts[index].origin == "owner"
        ]
        likely_private_texts = [
            text for index in owner_indexes for text in part_texts[index] if scans[text].topic == "likely_private"
        ]
        if assume_private:
            scans |= {text: replace(scans[text], topic="private") for text in likely_private_texts}
        else:
            result.is_likely_private = bool(likely_private_texts)

        source_labels = await self._label_sources(parts)
        for index, part in enumerate(parts):
            analysis = PartAnalysis(part, [scans[text] for text in part_texts[index]], [], source=source_labels[index])
            if part.origin == "system":
                analysis.prompt_scan = await self._scanner.scan_system_prompt(
                    get_message_text(part.message), second_stage=result.second_stage
                )
            if transcript.private_lines:
                analysis.workspace_spans = transcript.private_lines.find(get_message_text(part.message))
            self._assign_record_keys(analysis, len(content_texts[index]), result)
            result.analyses.append(analysis)

        self._instruction_keys.add_keys(result)
        if transcript.session is None:
            self._pair_exchanges(result.analyses)
        else:
            # With no session a summary counts as the owner's message, since only its label can start the counter.
            _flag_leading_summary(result.analyses)

    def _assign_record_keys(self, analysis: PartAnalysis, text_count: int, result: RequestLabels) -> None:
        """Compute the keys under which the first `text_count` texts of `analysis` may have been recorded."""
        part = analysis.part
        has_session = result.transcript.session is not None
        fingerprints = [scan.fingerprints for scan in analysis.scans[:text_count]]
        text_hashes = [entry.text_hash for entry in fingerprints]
        starts_short = bool(fingerprints) and not fingerprints[0].is_long

        if part.origin == "owner":
            result.question_hash = text_hashes[0] if text_hashes else 0
            if not has_session:  # The owner's messages up to this one then identify the conversation.
                result.scope = self._hasher.compute_key(result.scope, *text_hashes)
            if fingerprints and fingerprints[0].is_long:
                analysis.ending_hashes = self._get_ending_hashes(result.question_hash, part)

        if part.origin != "model":
            fingerprints = [
                entry for entry in fingerprints if entry.is_long or (has_session and not entry.is_stop_phrase)
            ]
        elif get_tool_calls(part.message) or (starts_short and not has_session):
            analysis.position_key = compute_position_key(part.message, text_hashes, result.question_hash, self._hasher)
        elif starts_short:
            analysis.answer_key = compute_answer_key(result, text_hashes[0], self._hasher)
        analysis.keys = [
            entry.text_hash if entry.is_long else self._hasher.compute_key(result.scope, entry.text_hash)
            for entry in fingerprints
        ]

    def _get_ending_hashes(self, text_hash: int, part: TranscriptPart) -> frozenset[int]:
        if text_hash not in self._ending_hashes:
            self._ending_hashes[text_hash] = hash_clause_endings(get_message_text(part.message), self._hasher)
        return self._ending_hashes[text_hash]

    def _pair_exchanges(self, analyses: list[PartAnalysis]) -> None:
        """Link each owner's message to the reply that ended its turn, and compute that exchange's counter key."""
        question = None
        for analysis in analyses:
            part = analysis.part
            if part.origin == "owner":
                question = analysis
            elif question and part.origin == "model" and analysis.keys and not get_tool_calls(part.message):
                question.answer = analysis
                question.counter_key = compute_counter_key(question.text_hash, analysis.text_hash, self._hasher)
                question = None

    async def _label_sources(self, parts: tuple[TranscriptPart, ...]) -> list[Label]:
        """Return the label of the source of each part, which is public for all but tool results."""
        all_arguments = (get_call_arguments(call) for part in parts for call in get_tool_calls(part.message))
        path_labels = await self._scanner.label_paths(all_arguments)
        calls_by_id: dict[str, list[ToolCall]] = {}
        latest_calls: list[ToolCall] = []
        labels = []
        for part in parts:
            if calls := get_tool_calls(part.message):
                latest_calls = calls
                # Clients reuse call ids, even within one message.
                calls_by_id.update((call["id"], []) for call in calls)
                for call in calls:
                    calls_by_id[call["id"]].append(call)
            if part.origin != "tool":
                labels.append(PUBLIC)
                continue
            candidate_calls = calls_by_id.get(part.message.get("tool_call_id") or "", latest_calls)
            tool_names = [part.message.get("name") or "", *(unwrap_tool_call(call)[0] for call in candidate_calls)]
            tool_label = _MEMORY_TOOL if any(is_memory_tool(name, self._config) for name in tool_names) else PUBLIC
            argument_labels = (path_labels[get_call_arguments(call)] for call in candidate_calls)
            labels.append(get_highest_label(tool_label, *argument_labels))
        return labels

    async def _look_up_records(
        self, result: RequestLabels, conversation_key: int | None, start_key: int | None
    ) -> LabelLookup:
        """Return the stored records for `result`. If the store fails, set `result.error_code` and return none."""
        keys = _collect_lookup_keys(result.analyses)
        keys.update(key for key in (result.history_key, start_key) if key)
        try:
            return await self._label_store.look_up_labels(keys, conversation_key)
        except StoreError as error:
            result.error_code = result.error_code or error.code
            return LabelLookup(conversation=ConversationRecord(conversation_key) if conversation_key else None)

    def _advance_conversation(self, result: RequestLabels, previous: ConversationRecord) -> None:
        """Apply and advance the stored sticky counter, which holds even after the private turn has been trimmed."""
        transcript = result.transcript
        text_key = self._hasher.compute_key("turn", transcript.user_text) >> _MESSAGE_COUNT_BITS
        message_count = sum(part.origin == "owner" for part in transcript.parts)
        turn_key = text_key << _MESSAGE_COUNT_BITS | message_count
        # The same text is a new turn only in a history that has grown. Otherwise it is a tool step or a retry.
        has_new_message = text_key != previous.turn_key >> _MESSAGE_COUNT_BITS or turn_key > previous.turn_key
        # A tool step whose owner's message was removed by compaction is not a new turn either.
        result.new_turn = previous.turn == 0 or (has_new_message and transcript.turn_start >= 0)
        turn_number = previous.turn + 1 if result.new_turn else previous.turn

        if turn_number <= previous.locked_until and (result.turn.public or result.turn is MODEL_LOCAL):
            result.turn = STICKY
            for index in range(result.turn_opening_index, len(result.labels)):
                if transcript.parts[index].origin != "system":
                    result.labels[index] = get_highest_label(result.labels[index], STICKY)
        locked_until = turn_number + STICKY_TURNS if result.renews_sticky else previous.locked_until
        result.conversation = replace(previous, turn_key=turn_key, turn=turn_number, locked_until=locked_until)


def _flag_leading_summary(analyses: list[PartAnalysis]) -> None:
    first_message = next((analysis for analysis in analyses if analysis.part.origin == "owner"), None)
    if first_message:
        first_message.is_summary = is_summary(get_message_text(first_message.part.message))


def _collect_lookup_keys(analyses: list[PartAnalysis]) -> set[int]:
    keys: set[int] = set()
    for analysis in analyses:
        keys.update(analysis.keys, analysis.ending_hashes)
        keys.update((analysis.position_key, analysis.counter_key, analysis.answer_key))
        keys.update(*(scan.fingerprints.line_hashes for scan in analysis.scans))
        keys.update(analysis.excerpt_keys, analysis.edit_keys)
        if analysis.prompt_scan:
            keys.update(analysis.prompt_scan.line_spans)
        if analysis.message_keys:
            keys.update(analysis.message_keys.lookup_keys)
    keys.discard(0)
    return keys


def _label_background_task(result: RequestLabels, conversation: ConversationRecord | None) -> None:
    """Keep a host's own request local, without advancing or renewing the sticky counter."""
    result.turn = get_highest_label(BACKGROUND_TASK, result.turn)
    result.renews_sticky = False
    if conversation and conversation.turn == 0 and not result.error_code:
        result.unsaved_conversation = conversation


def _label_all_private(result: RequestLabels, error_label: Label) -> None:
    """Raise every label to `error_label`, after a failure of the detectors or the store."""
    transcript = result.transcript
    if result.analyses:
        result.labels = [get_highest_label(label, error_label) for label in result.labels]
    else:  # Nothing was scanned, so this may have been a private turn.
        result.labels = [error_label] * len(transcript.parts)
        result.renews_sticky = True
        if private_lines := transcript.private_lines:
            result.spans = {
                index: private_lines.find(get_message_text(part.message)) for index, part in enumerate(transcript.parts)
            }
    result.turn = get_highest_label(result.turn, error_label)
