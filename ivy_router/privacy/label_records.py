"""Builds the records that make labels survive trimming, quoting and a restart.

Text that is private because of its content needs no record, since the detectors will find it again. The hash domains
("place", "counter", "answer", "conversation") are part of the store format.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from ivy_router.privacy.excerpts import compute_excerpt_key
from ivy_router.privacy.fingerprints import (
    Hasher,
    compute_fingerprints,
    decode_json_text,
    hash_full_text,
    is_long_text,
    is_stop_phrase,
)
from ivy_router.state.labels import MODEL_LOCAL, Label, Level
from ivy_router.state.messages import Message, get_tool_calls
from ivy_router.state.records import LabelRecord, StoredLabel
from ivy_router.state.reply import Reply
from ivy_router.state.request_labels import (
    COUNTER_RECORD,
    FOLLOWS_PRIVATE,
    LOCAL_OUTPUT_RECORD,
    LOCAL_WORDS_RECORD,
    RELEASED_RECORD,
    STICKY,
    PartAnalysis,
    RequestLabels,
    get_message_texts,
    get_reasoning_texts,
)

type Records = dict[int, LabelRecord]

_STORED_LABELS = {Level.PRIVATE: StoredLabel.PRIVATE, Level.SEALED: StoredLabel.SEALED}
_FINAL_STICKY_RECORD = LabelRecord(StoredLabel.STICKY)
_RELEASABLE_RECORDS = (COUNTER_RECORD, LOCAL_WORDS_RECORD)
_HEARTBEAT_ACKNOWLEDGEMENTS = ("", "HEARTBEAT_OK", "NO_REPLY")
_TRIMMED_QUESTION_HASH = 0


def compute_position_key(message: Message, text_hashes: Iterable[int], question_hash: int, hasher: Hasher) -> int:
    """Return the key of a model's `message` by its first call's id, or else by the message that it answers."""
    calls = get_tool_calls(message)
    return hasher.compute_key("place", calls[0]["id"] if calls else question_hash, *text_hashes)


def compute_counter_key(question_hash: int, reply_hash: int, hasher: Hasher) -> int:
    """Return the key under which one exchange stores the sticky counter, in a conversation with no session."""
    return hasher.compute_key("counter", question_hash, reply_hash)


def compute_answer_key(request_labels: RequestLabels, reply_hash: int, hasher: Hasher) -> int:
    """Return the key of a short reply as the answer to the owner's latest message, in a named conversation."""
    return hasher.compute_key("answer", request_labels.scope, request_labels.question_hash, reply_hash)


@lru_cache(maxsize=8)
def compute_schema_lines(schemas: str, hasher: Hasher) -> frozenset[int]:
    """Return the line hashes of the tool schemas `schemas`, which a client repeats in every request."""
    return compute_fingerprints(schemas, hasher).line_hashes


def choose_output_record(context_label: Label) -> LabelRecord:
    """Return the record for text written from a context that is not public. Model `local` never starts the counter."""
    if context_label is MODEL_LOCAL:
        return LOCAL_OUTPUT_RECORD
    return LabelRecord(_STORED_LABELS[context_label.level])


def merge_records(records: Records, stored: Mapping[int, LabelRecord]) -> Records:
    """Return those of `records` that raise what is `stored`. A text with two causes gets a record that is final."""
    merged = {}
    for key, record in records.items():
        previous = stored.get(key)
        if previous is None or previous.label <= StoredLabel.PUBLIC or previous == RELEASED_RECORD:
            merged[key] = record
        elif previous != record and (previous.label < record.label or previous in _RELEASABLE_RECORDS):
            merged[key] = _FINAL_STICKY_RECORD if record in _RELEASABLE_RECORDS else record
    return merged


def build_conversation_record(request_labels: RequestLabels, context_label: Label, hasher: Hasher) -> Records:
    """Return the record that raises a named conversation's label to `context_label`, unless it is that high already.

    If an instruction is what first makes the conversation private, the record's source digest is the hash of that
    message, so that earlier replies stay public.
    """
    session = request_labels.transcript.session
    if session is None or context_label.public:
        return {}
    key = hasher.compute_key("conversation", session)
    stored_label = choose_output_record(context_label).label
    if previous := request_labels.stored.get(key):
        return {key: LabelRecord(stored_label, previous.source_digest)} if stored_label > previous.label else {}
    if request_labels.error_code:
        return {key: LabelRecord(stored_label)}
    instruction_hashes = (
        analysis.text_hash for analysis in request_labels.analyses if analysis.part.has_instruction and analysis.scans
    )
    return {key: LabelRecord(stored_label, next(instruction_hashes, 0))}


def build_request_records(request_labels: RequestLabels, context_label: Label, hasher: Hasher) -> Records:
    """Return the records of the conversation, this turn's sticky messages and its results from private sources."""
    records: Records = {}
    has_private_source = False
    for analysis, label in request_labels.iter_labelled_parts(request_labels.turn_opening_index):
        has_private_source |= not analysis.source.public
        is_sticky_message = analysis.part.origin == "owner" and label is STICKY and not analysis.part.has_instruction
        if is_sticky_message or not analysis.source.public:
            records |= _build_part_records(analysis, request_labels, hasher, is_sticky_message=is_sticky_message)
    records = merge_records(records, request_labels.stored)
    # A heartbeat that reads nothing private, and has nothing to report, leaves no trace in the conversation.
    if request_labels.transcript.background_task != "heartbeat" or has_private_source:
        records |= build_conversation_record(request_labels, context_label, hasher)
    return records


def build_reply_records(
    request_labels: RequestLabels,
    context_label: Label,
    reply: Reply,
    hasher: Hasher,
    schemas: str,
    *,
    is_provisional: bool = False,
) -> Records:
    """Return the records that label `reply` with `context_label`, the highest label of what its model saw.

    `schemas` is the JSON of the model's public tools. `is_provisional` says that `context_label` was computed under
    an outdated config, which may lack a keyword. The reply is then public only after the same history, which the
    config in force at that time labels again.
    """
    builder = _ReplyRecordBuilder(request_labels, reply, hasher)
    if context_label.public and request_labels.transcript.summarizes:
        if not is_provisional and not builder.has_masked_value():
            return {}  # A summary with no record takes the label of the conversation in which it is used.
        context_label = FOLLOWS_PRIVATE
    if context_label.public:
        return builder.build_public_records(is_provisional=is_provisional)
    return builder.build_private_records(context_label, schemas)


def resolve_restored_records(records: Records, request_labels: RequestLabels, hasher: Hasher) -> Records:
    """Make each line that repeats a secret private, unless the secret is found in this request, and so is masked."""
    restored_keys = {key for key, record in records.items() if record.label is StoredLabel.RESTORED}
    if not restored_keys:
        return records
    line_keys: set[int] = set()
    masked_values: set[str] = set()
    for analysis in request_labels.analyses:
        line_keys.update(restored_keys & analysis.line_hashes)
        masked_values.update(finding.value for scan in analysis.scans for finding in scan.findings)
        if prompt_scan := analysis.prompt_scan:
            line_keys.update(restored_keys & prompt_scan.line_spans.keys())
            masked_values.update(finding.value for finding in prompt_scan.findings)
    masked_digests = {hasher.compute_key(value) for value in masked_values}
    unmasked_keys = [key for key in line_keys if records[key].source_digest not in masked_digests]
    return records | dict.fromkeys(unmasked_keys, _FINAL_STICKY_RECORD)


def _build_part_records(
    analysis: PartAnalysis, request_labels: RequestLabels, hasher: Hasher, *, is_sticky_message: bool
) -> Records:
    """Return the records of a sticky message or of a result from a private source, unless they are stored already."""
    if not is_sticky_message:
        record = LabelRecord(_STORED_LABELS[analysis.source.level])
    elif analysis.is_summary or request_labels.error_code:
        # A summary represents its private conversation, and after a failure the text may have another label too.
        record = _FINAL_STICKY_RECORD
    else:
        record = COUNTER_RECORD
    message_keys = analysis.message_keys.record_keys if analysis.message_keys and analysis.keys else ()
    if not merge_records(dict.fromkeys((*analysis.keys, *message_keys), record), request_labels.stored):
        return {}
    if is_sticky_message:
        keys = _collect_typed_keys(analysis, request_labels, hasher)
    else:
        keys = {*analysis.keys, *analysis.line_hashes}
    keys -= request_labels.get_public_keys().difference(analysis.keys)
    return dict.fromkeys((*keys, *message_keys), record)


def _collect_typed_keys(analysis: PartAnalysis, request_labels: RequestLabels, hasher: Hasher) -> set[int]:
    """Return the keys of what the owner typed in `analysis`.

    A client adds the same lines to every message. Recording those would keep every later message local.
    """
    fingerprints = compute_fingerprints(analysis.part.user_text, hasher)
    if fingerprints.is_stop_phrase and analysis.part.user_text:
        return set()
    other_line_hashes = (
        other.line_hashes
        for other in request_labels.analyses
        if other.part.origin == "owner" and other.keys != analysis.keys
    )
    return {*analysis.keys, *fingerprints.line_hashes.difference(*other_line_hashes)}


class _ReplyRecordBuilder:
    """Builds the records of one reply."""

    def __init__(self, request_labels: RequestLabels, reply: Reply, hasher: Hasher) -> None:
        self._request_labels = request_labels
        self._transcript = request_labels.transcript
        self._reply = reply
        self._hasher = hasher
        self._texts = get_message_texts(reply.message)
        self._text_hashes = [hash_full_text(text, hasher) for text in self._texts]
        self._starts_short = bool(self._texts) and not is_long_text(self._texts[0])
        self._text_keys = {
            text_hash if is_long_text(text) else hasher.compute_key(request_labels.scope, text_hash)
            for text, text_hash in zip(self._texts, self._text_hashes, strict=True)
        }

    def has_masked_value(self) -> bool:
        # The host's own values are excluded, since it names them again in every request.
        findings = self._request_labels.findings.difference(self._transcript.values)
        return any(finding.value in text for finding in findings for text in self._texts)

    def build_public_records(self, *, is_provisional: bool) -> Records:
        request_labels = self._request_labels
        records = self._build_secret_line_records()
        if is_provisional:
            record = LabelRecord(StoredLabel.UNCHECKED, request_labels.provisional_digest)
            new_line_hashes = self._compute_line_hashes() - request_labels.get_public_keys()
            records |= dict.fromkeys(new_line_hashes, _FINAL_STICKY_RECORD)  # They stay private wherever quoted.
        else:
            record = self._choose_public_record()
        records |= dict.fromkeys(self._text_keys, record)
        has_earlier_reply = any(analysis.part.origin in ("model", "summary") for analysis in request_labels.analyses)
        if request_labels.history_key and not has_earlier_reply:
            records[request_labels.history_key] = LabelRecord(StoredLabel.PUBLIC)
        return records | self._build_position_records(record)

    def build_private_records(self, context_label: Label, schemas: str) -> Records:
        request_labels = self._request_labels
        record = choose_output_record(context_label)
        keys = self._text_keys | self._compute_line_hashes()
        if self._transcript.background_task in ("title", "recap"):
            # A copied line keeps its source's label. Recording it would make a quoted public message private.
            keys.difference_update(*(analysis.line_hashes for analysis in request_labels.analyses))
        keys -= request_labels.get_public_keys()
        keys -= compute_schema_lines(schemas, self._hasher)
        keys -= self._collect_releasable_keys()
        records = dict.fromkeys(keys, record)
        if context_label is not MODEL_LOCAL:
            records |= dict.fromkeys(keys & self._collect_inherited_keys(), _FINAL_STICKY_RECORD)
        if self._transcript.background_task:
            records |= self._build_background_records(context_label)
        elif context_label is MODEL_LOCAL:
            self._narrow_duplicate_short_reply(records)
        return records | self._build_position_records(record)

    def _compute_line_hashes(self) -> set[int]:
        texts = (*self._texts, *get_reasoning_texts(self._reply.message))
        return {line_hash for text in texts for line_hash in compute_fingerprints(text, self._hasher).line_hashes}

    def _choose_public_record(self) -> LabelRecord:
        """A password repeated without its context can be masked only while its source message is in the request."""
        source_digest = self._request_labels.source_digest
        if self._reply.answerer.location == "cloud":
            if self.has_masked_value():
                return LabelRecord(StoredLabel.RESTORED, source_digest)
            return LabelRecord(StoredLabel.CLOUD)
        if self.has_masked_value() or self._request_labels.has_uncertain_text:
            return LabelRecord(StoredLabel.UNCHECKED, source_digest)
        return LabelRecord(StoredLabel.PUBLIC)

    def _build_secret_line_records(self) -> Records:
        """Return a record for each line that repeats a secret, with the secret's hash as its source digest."""
        records: Records = {}
        for secret in {finding.value for finding in self._request_labels.findings if finding.kind == "secret"}:
            decoded_texts = [decode_json_text(text) for text in self._texts if secret in text]
            for line in (line for text in decoded_texts for line in text.splitlines() if secret in line):
                record = LabelRecord(StoredLabel.RESTORED, self._hasher.compute_key(secret))
                records |= dict.fromkeys(compute_fingerprints(line, self._hasher).line_hashes, record)
        return records

    def _build_position_records(self, record: LabelRecord) -> Records:
        """Return the records that identify the reply by its call id, or by its exchange if there is no session."""
        request_labels = self._request_labels
        if self._reply.tool_calls:
            return {self._compute_position_key(_TRIMMED_QUESTION_HASH): record}
        if not self._texts or self._transcript.session is not None:
            return {}
        records: Records = {}
        if self._starts_short and record.label > StoredLabel.PUBLIC:  # A trimmed history has another scope.
            records[self._compute_position_key(request_labels.question_hash)] = record
            records[self._compute_position_key(_TRIMMED_QUESTION_HASH)] = record
        if request_labels.renews_sticky or request_labels.turn is STICKY:
            counter_key = compute_counter_key(request_labels.question_hash, self._text_hashes[0], self._hasher)
            records[counter_key] = LabelRecord(StoredLabel.STICKY, request_labels.sticky_turns_left)
        return records

    def _compute_position_key(self, question_hash: int) -> int:
        return compute_position_key(self._reply.message, self._text_hashes, question_hash, self._hasher)

    def _collect_releasable_keys(self) -> set[int]:
        """Return the keys of the owner's messages whose record a reply that repeats them must not replace."""
        request_labels = self._request_labels
        keys = {key for key, record in request_labels.stored.items() if record in _RELEASABLE_RECORDS}
        for analysis, label in request_labels.iter_labelled_parts(request_labels.turn_opening_index):
            if analysis.message_keys and (label is STICKY or label is MODEL_LOCAL):
                keys.update(analysis.keys, analysis.line_hashes)
        return keys

    def _collect_inherited_keys(self) -> set[int]:
        """Return the keys of the messages and results that are private only because of their position.

        A reply that repeats one must not make it private in its own right, which would restart the sticky counter.
        """
        keys: set[int] = set()
        for analysis, label in self._request_labels.iter_labelled_parts():
            if analysis.part.origin in ("owner", "tool") and label in (STICKY, FOLLOWS_PRIVATE, MODEL_LOCAL):
                keys.update(analysis.keys, analysis.line_hashes)
        return keys

    def _build_background_records(self, context_label: Label) -> Records:
        """A client wraps a summary in its own text, so a summary with no long line is identified by its start."""
        text = self._reply.text
        if text.strip() in _HEARTBEAT_ACKNOWLEDGEMENTS:
            return {}
        records = build_conversation_record(self._request_labels, context_label, self._hasher)
        if self._transcript.background_task == "compaction" and not is_stop_phrase(text):
            records[compute_excerpt_key(text, self._hasher)] = choose_output_record(context_label)
        return records

    def _narrow_duplicate_short_reply(self, records: Records) -> None:
        """If an earlier public part is the same short text, record the reply only as the answer to its own message."""
        if not self._starts_short or self._reply.tool_calls or not self._transcript.session:
            return
        request_labels = self._request_labels
        reply_hash = self._text_hashes[0]
        scoped_key = self._hasher.compute_key(request_labels.scope, reply_hash)
        if any(
            label.public and scoped_key in analysis.keys for analysis, label in request_labels.iter_labelled_parts()
        ):
            records.pop(scoped_key, None)
            records[compute_answer_key(request_labels, reply_hash, self._hasher)] = LOCAL_OUTPUT_RECORD
