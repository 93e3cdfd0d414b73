"""The records that make model `local` and "stay local" hold in later requests."""

from collections.abc import Callable

from ivy_router.privacy.excerpts import build_edit_records, compute_excerpt_key
from ivy_router.privacy.fingerprints import Hasher, compute_fingerprints, is_stop_phrase, split_words
from ivy_router.privacy.instruction_lookup import compute_message_keys
from ivy_router.privacy.label_records import build_conversation_record, compute_schema_lines, merge_records
from ivy_router.state.labels import MODEL_LOCAL, PUBLIC, STAY_LOCAL
from ivy_router.state.messages import get_message_text
from ivy_router.state.records import LabelRecord, StoredLabel
from ivy_router.state.request_labels import (
    LOCAL_OUTPUT_RECORD,
    LOCAL_WORDS_RECORD,
    RELEASED_RECORD,
    STAY_LOCAL_RECORD,
    STICKY,
    PartAnalysis,
    RequestLabels,
    get_message_texts,
)
from ivy_router.state.scans import ScanResult
from ivy_router.state.transcript import TranscriptPart

_MIN_EXCERPT_WORDS = 3  # a message with fewer words is matched inside other texts only if it has an uncommon word
_MIN_UNCOMMON_WORD_LENGTH = 6
_MIN_CODE_LENGTH = 4  # of a word that has a digit


class InstructionRecorder:
    """Builds the records of one request. It needs no detector, so it also works while the detectors fail."""

    def __init__(
        self, request_labels: RequestLabels, hasher: Hasher, is_common_word: Callable[[str], bool] | None
    ) -> None:
        self._request_labels = request_labels
        self._hasher = hasher
        self._is_common_word = is_common_word

    def build_records(self, get_tool_schemas: Callable[[], str]) -> dict[int, LabelRecord]:
        """Return the records that the store lacks. Lines of the tool schemas and of public history are left out."""
        request_labels = self._request_labels
        records: dict[int, LabelRecord] = {}
        for analysis in request_labels.analyses[request_labels.turn_opening_index :]:
            if analysis.is_derived and not analysis.part.has_instruction:
                records |= self._build_derived_records(analysis)
        if indexes := self._find_unrecorded_indexes():
            public_keys = self._collect_public_keys() | compute_schema_lines(get_tool_schemas(), self._hasher)
            for index in indexes:
                part_records = self._build_part_records(index)
                records |= {key: record for key, record in part_records.items() if key not in public_keys}
        records = merge_records(records, request_labels.stored)
        for index in indexes:
            records |= self._build_edit_records(index, records)
        instructed = [part for part in request_labels.transcript.parts if part.has_instruction]
        if instructed:
            label = STAY_LOCAL if any(part.stays_local for part in instructed) else MODEL_LOCAL
            records |= build_conversation_record(request_labels, label, self._hasher)
        if request_labels.release_key and request_labels.turn.public:
            records[request_labels.release_key] = RELEASED_RECORD
        return records

    def _find_unrecorded_indexes(self) -> list[int]:
        """Return the instructed parts of this turn, and those of earlier turns too if one of these has no record."""
        request_labels = self._request_labels
        indexes = [index for index, part in enumerate(request_labels.transcript.parts) if part.has_instruction]
        if not indexes or not request_labels.analyses:
            return indexes
        for index in indexes:
            keys = request_labels.analyses[index].message_keys
            if keys is None:
                continue
            record = request_labels.stored.get(keys.anywhere)
            if record is None or record.label < StoredLabel.PRIVATE:
                return indexes
        turn_opening = request_labels.turn_opening_index
        return [index for index in indexes if index >= turn_opening]

    def _collect_public_keys(self) -> set[int]:
        request_labels = self._request_labels
        keys = request_labels.get_public_keys()
        for analysis, label in request_labels.iter_labelled_parts():
            if label.public:
                keys.update(analysis.keys, analysis.message_keys.lookup_keys if analysis.message_keys else ())
        return keys

    def _get_analysis(self, index: int) -> PartAnalysis:
        request_labels = self._request_labels
        if request_labels.analyses:
            return request_labels.analyses[index]
        part = request_labels.transcript.parts[index]
        fingerprints = [compute_fingerprints(text, self._hasher) for text in get_message_texts(part.message)]
        scans = [
            ScanResult(entry, marker=PUBLIC, topic="public", was_uncertain=False, findings=()) for entry in fingerprints
        ]
        analysis = PartAnalysis(part, scans, [entry.text_hash for entry in fingerprints if entry.is_long])
        if part.origin == "owner":
            analysis.message_keys = compute_message_keys(part, request_labels.transcript.session, self._hasher)
        return analysis

    def _choose_record(self, part: TranscriptPart) -> LabelRecord:
        if part.stays_local:
            return STAY_LOCAL_RECORD
        if (
            part.origin != "owner" or self._request_labels.error_code
        ):  # after a failure, the text may have another label too
            return LOCAL_OUTPUT_RECORD
        return LabelRecord(StoredLabel.STICKY) if self._request_labels.turn is STICKY else LOCAL_WORDS_RECORD

    def _build_part_records(self, index: int) -> dict[int, LabelRecord]:
        analysis = self._get_analysis(index)
        part = analysis.part
        if part.origin == "owner":
            keys = self._collect_message_keys(analysis, index)
        else:
            keys = {scan.fingerprints.text_hash for scan in analysis.scans if scan.fingerprints.is_long}
            keys |= analysis.line_hashes
            if part.origin == "model":  # a short tool result has no key: it takes the label of its call
                keys.update(analysis.keys, [analysis.position_key] if analysis.position_key else ())
        return dict.fromkeys(keys, self._choose_record(part))

    def _collect_message_keys(self, analysis: PartAnalysis, index: int) -> set[int]:
        """Leave out each line that another message of the owner has too, since a client may add it to all of them."""
        if analysis.message_keys is None:
            return set()
        request_labels = self._request_labels
        repeated_lines: set[str] = set()
        for part, label in zip(request_labels.transcript.parts[:index], request_labels.labels, strict=False):
            if label.public or part.origin == "system" or (part.origin == "owner" and not part.has_instruction):
                repeated_lines.update(get_message_text(part.message).splitlines())
        new_text = "\n".join(line for line in analysis.part.user_text.splitlines() if line not in repeated_lines)
        keys = {
            *analysis.keys,
            *analysis.message_keys.record_keys,
            *compute_fingerprints(new_text, self._hasher).line_hashes,
        }
        return keys | self._compute_excerpt_keys(new_text)

    def _compute_excerpt_keys(self, text: str) -> set[int]:
        words = split_words(text)
        if is_stop_phrase(text) or (len(words) < _MIN_EXCERPT_WORDS and not any(map(self._is_uncommon, words))):
            return set()
        return {compute_excerpt_key(text, self._hasher)}

    def _is_uncommon(self, word: str) -> bool:
        if not word.isalpha():
            return len(word) >= _MIN_CODE_LENGTH
        return len(word) >= _MIN_UNCOMMON_WORD_LENGTH and not (self._is_common_word and self._is_common_word(word))

    def _build_edit_records(self, index: int, records: dict[int, LabelRecord]) -> dict[int, LabelRecord]:
        analysis = self._get_analysis(index)
        keys = analysis.message_keys
        if keys is None or keys.in_session not in records:
            return {}
        return build_edit_records(analysis.edit_keys, keys.anywhere, records[keys.in_session].label)

    def _build_derived_records(self, analysis: PartAnalysis) -> dict[int, LabelRecord]:
        """Excerpts and edits are matched in new messages only, so the message needs its own record as history."""
        if analysis.message_keys is None or analysis.instruction is None:
            return {}
        keys = {*analysis.keys, *analysis.message_keys.record_keys}
        if analysis.instruction == LOCAL_WORDS_RECORD:
            keys |= self._compute_excerpt_keys(analysis.part.user_text)
        return dict.fromkeys(keys, analysis.instruction)
