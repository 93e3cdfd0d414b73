"""Finds the owner's recorded instructions in a request, and drops the labels that the owner has released."""

from cachetools import LRUCache

from ivy_router.privacy.excerpts import compute_edit_keys, compute_excerpt_key, find_edit_label, find_excerpt_keys
from ivy_router.privacy.fingerprints import MIN_LINE_LENGTH, Hasher, is_stop_phrase, split_words
from ivy_router.privacy.summaries import is_summary
from ivy_router.state.messages import get_message_text
from ivy_router.state.records import LabelRecord, StoredLabel
from ivy_router.state.request_labels import (
    COUNTER_RECORD,
    LOCAL_OUTPUT_RECORD,
    LOCAL_WORDS_RECORD,
    RELEASED_RECORD,
    STAY_LOCAL_RECORD,
    MessageKeys,
    PartAnalysis,
    RequestLabels,
)
from ivy_router.state.transcript import TranscriptPart

_SCANNED_CHARACTERS = 4000  # from each end of an owner's message; long lines are recognised anywhere
_CACHED_EXCERPT_KEYS = 50_000
_ATTACHMENT_TAGS = ("<context", "<additional", "<ide_", "<ide-")


def compute_message_keys(part: TranscriptPart, session: str | None, hasher: Hasher) -> MessageKeys | None:
    """Return the keys of the owner's words in `part`, or None for a stop phrase and for a client's boilerplate."""
    text = part.user_text
    if is_stop_phrase(text):
        text = get_message_text(part.message)
        if not any(tag in text for tag in _ATTACHMENT_TAGS):
            return None
    key = hasher.compute_key("message", *split_words(text))
    return MessageKeys(
        key,
        hasher.compute_key("in", session or "", key),
        hasher.compute_key("in", "", key),
        len(text) >= MIN_LINE_LENGTH,
    )


class InstructionKeys:
    """Adds to each part's analysis the keys under which an instruction about it may be recorded."""

    def __init__(self, hasher: Hasher) -> None:
        self._hasher = hasher
        self._message_keys: LRUCache[tuple[int, int], MessageKeys | None] = LRUCache(4096)
        self._excerpt_keys: LRUCache[int, frozenset[int]] = LRUCache(
            _CACHED_EXCERPT_KEYS, getsizeof=lambda keys: min(len(keys) + 4, _CACHED_EXCERPT_KEYS)
        )

    def add_keys(self, request_labels: RequestLabels) -> None:
        """Fill in `message_keys` for every owner's message, and the excerpt and edit keys for the new ones."""
        transcript = request_labels.transcript
        session_key = self._hasher.compute_key("conversation", transcript.session or "")
        turn_opening = request_labels.turn_opening_index
        previous_key = 0
        for index, analysis in enumerate(request_labels.analyses):
            part = analysis.part
            if not analysis.scans:
                if analysis.prompt_scan and analysis.prompt_scan.summary_span:
                    start, end = analysis.prompt_scan.summary_span
                    analysis.excerpt_keys = self._find_excerpts(
                        get_message_text(part.message)[start:end], is_capped=True
                    )
                continue
            if part.origin == "owner":
                cache_key = (analysis.text_hash, session_key)
                if cache_key not in self._message_keys:
                    self._message_keys[cache_key] = compute_message_keys(part, transcript.session, self._hasher)
                analysis.message_keys = self._message_keys[cache_key]
            if part.origin in ("owner", "background_task") and index >= turn_opening:
                position_key = self._hasher.compute_key(session_key, previous_key)
                analysis.edit_keys = compute_edit_keys(part.keywords, position_key, self._hasher)
                analysis.excerpt_keys = self._find_excerpts(
                    get_message_text(part.message), is_capped=not transcript.summarizes
                )
            elif part.origin == "summary" or (
                part.origin == "owner" and not previous_key and is_summary(part.user_text)
            ):
                analysis.excerpt_keys = self._find_excerpts(get_message_text(part.message), is_capped=True)
            if analysis.message_keys and index < turn_opening:
                previous_key = analysis.message_keys.anywhere

    def _find_excerpts(self, text: str, *, is_capped: bool) -> frozenset[int]:
        if is_capped and len(text) > 2 * _SCANNED_CHARACTERS:
            text = f"{text[:_SCANNED_CHARACTERS]}\n{text[-_SCANNED_CHARACTERS:]}"
        cache_key = self._hasher.compute_key(text)
        if cache_key not in self._excerpt_keys:
            self._excerpt_keys[cache_key] = find_excerpt_keys(text, self._hasher)
        return self._excerpt_keys[cache_key]


def apply_instructions(request_labels: RequestLabels, hasher: Hasher) -> None:
    """Set `request_labels.records` to the stored records that are not released, and match each part against them."""
    stored = request_labels.records = request_labels.stored
    if not any(record.label >= StoredLabel.STICKY for record in stored.values()):
        return
    turn_start = request_labels.transcript.turn_start
    released_keys: set[int] = set()
    for index, analysis in enumerate(request_labels.analyses):
        if (keys := analysis.message_keys) is None:
            continue
        if stored.get(keys.in_session) == RELEASED_RECORD:
            released = [LOCAL_WORDS_RECORD, COUNTER_RECORD]
        elif index == turn_start and (record := _find_released_record(request_labels, analysis, keys)):
            released = [record]
            request_labels.release_key = keys.in_session
        else:
            continue
        candidates = (*analysis.keys, *analysis.line_hashes, *analysis.excerpt_keys, *keys.lookup_keys)
        released_keys.update(key for key in candidates if stored.get(key) in released)
        analysis.edit_keys = frozenset()
    if released_keys:
        request_labels.records = {key: record for key, record in stored.items() if key not in released_keys}
    for analysis in request_labels.analyses:
        analysis.instruction = _find_message_record(analysis, request_labels)
        if analysis.instruction is None and (analysis.excerpt_keys or analysis.edit_keys):
            analysis.instruction = _find_excerpt_record(analysis, request_labels, hasher) or _find_edit_record(
                analysis, request_labels
            )
            analysis.is_derived = analysis.instruction is not None


def _find_released_record(
    request_labels: RequestLabels, analysis: PartAnalysis, keys: MessageKeys
) -> LabelRecord | None:
    """Return the record that the owner releases by sending these words as this turn's message, or None."""
    stored, requested = request_labels.stored, analysis.part.requested
    if LOCAL_WORDS_RECORD in map(stored.get, keys.record_keys):
        return LOCAL_WORDS_RECORD if requested == "cloud" else None
    if stored.get(keys.anywhere) != COUNTER_RECORD or requested is None or request_labels.transcript.reply_count:
        return None
    if request_labels.transcript.session is not None and keys.in_session in stored:
        return None
    is_in_history = any(other.message_keys == keys for other in request_labels.analyses if other is not analysis)
    return None if is_in_history else COUNTER_RECORD


def _find_message_record(analysis: PartAnalysis, request_labels: RequestLabels) -> LabelRecord | None:
    """A short message that was recorded in one named conversation does not bind another named conversation."""
    if (keys := analysis.message_keys) is None:
        return None
    if keys.is_long or request_labels.transcript.session is None:
        candidates = [keys.anywhere]
    else:
        candidates = [keys.in_session, keys.without_session]
    records = (request_labels.records.get(key) for key in candidates)
    return next((record for record in records if record not in (None, COUNTER_RECORD, RELEASED_RECORD)), None)


def _find_excerpt_record(analysis: PartAnalysis, request_labels: RequestLabels, hasher: Hasher) -> LabelRecord | None:
    """A prompt that embeds a local message is not that message, so model `cloud` does not release it."""
    matched_keys = {key for key in analysis.excerpt_keys if key in request_labels.records}
    if matched_keys and analysis.message_keys and not analysis.message_keys.is_long:
        matched_keys.discard(compute_excerpt_key(analysis.part.user_text, hasher))  # `_find_message_record` decides
    record = max((request_labels.records[key] for key in matched_keys), default=None)
    return LOCAL_OUTPUT_RECORD if record == LOCAL_WORDS_RECORD else record


def _find_edit_record(analysis: PartAnalysis, request_labels: RequestLabels) -> LabelRecord | None:
    stored_label = find_edit_label(analysis.edit_keys, request_labels.records)
    if stored_label is StoredLabel.PRIVATE:
        return STAY_LOCAL_RECORD
    return LOCAL_WORDS_RECORD if stored_label is StoredLabel.STICKY and analysis.part.requested != "cloud" else None
