"""The analysis of each part of a request, and the labels that result from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.state.labels import MODEL_LOCAL, PUBLIC, STAY_LOCAL, Finding, Label, Level
from ivy_router.state.messages import Message, get_call_arguments, get_message_text, get_tool_calls
from ivy_router.state.records import ConversationRecord, LabelRecord, StoredLabel
from ivy_router.state.scans import ScanResult, Span, SystemPromptScan
from ivy_router.state.transcript import Origin, Transcript, TranscriptPart

STICKY = Label(Level.PRIVATE, LabelRule.STICKY)
FOLLOWS_PRIVATE = Label(Level.PRIVATE, LabelRule.FOLLOWS_PRIVATE)
UNREADABLE = Label(Level.PRIVATE, LabelRule.UNREADABLE)
BACKGROUND_TASK = Label(Level.PRIVATE, LabelRule.HOST_REQUEST)

# In these records `source_digest` names the cause. The values are stored, and 0 is a cause that nothing releases.
COUNTER_RECORD = LabelRecord(StoredLabel.STICKY, 1)  # The owner's text, private only because of the sticky counter.
LOCAL_WORDS_RECORD = LabelRecord(StoredLabel.STICKY, 2)  # The owner's text, private only because of model `local`.
LOCAL_OUTPUT_RECORD = LabelRecord(StoredLabel.STICKY, 3)  # A reply or tool result, private for the same reason.
RELEASED_RECORD = LabelRecord(StoredLabel.STICKY, 4)  # Under `MessageKeys.in_session`: cancels the first two there.
STAY_LOCAL_RECORD = LabelRecord(StoredLabel.PRIVATE, 1)

_LABELS_BY_RECORD = {LOCAL_WORDS_RECORD: MODEL_LOCAL, LOCAL_OUTPUT_RECORD: MODEL_LOCAL, STAY_LOCAL_RECORD: STAY_LOCAL}
_LABELS_BY_STORED_LABEL = {
    StoredLabel.CLOUD: PUBLIC,
    StoredLabel.PUBLIC: PUBLIC,
    StoredLabel.RESTORED: Label(Level.PRIVATE, LabelRule.RECORDED),
    StoredLabel.UNCHECKED: Label(Level.PRIVATE, LabelRule.RECORDED),
    StoredLabel.STICKY: STICKY,
    StoredLabel.PRIVATE: Label(Level.PRIVATE, LabelRule.RECORDED),
    StoredLabel.SEALED: Label(Level.SEALED, LabelRule.RECORDED),
}


def get_message_texts(message: Message) -> list[str]:
    """Return the texts of `message` that are scanned and recorded separately: its content and each call's arguments."""
    texts = [get_message_text(message), *map(get_call_arguments, get_tool_calls(message))]
    return [text for text in texts if text.strip()]


def get_reasoning_texts(message: Message) -> list[str]:
    """Return the reasoning that `message` holds, under either of the field names that clients use."""
    values = (message.get("reasoning_content"), message.get("reasoning"))
    return [value for value in values if isinstance(value, str) and value]


def get_record_label(record: LabelRecord | None) -> Label:
    """Return the label that `record` gives a text."""
    if record is None:
        return PUBLIC
    return _LABELS_BY_RECORD.get(record) or _LABELS_BY_STORED_LABEL[record.label]


def get_conversation_label(record: LabelRecord | None) -> Label:
    """Return the label for a conversation's own record, which is `STICKY` if only model `local` made it private."""
    if record and record.label is StoredLabel.STICKY:
        return MODEL_LOCAL
    return get_record_label(record)


@dataclass(frozen=True, slots=True)
class MessageKeys:
    """The keys of an owner's message, whatever its case, punctuation and wrappers."""

    anywhere: int
    in_session: int
    without_session: int  # The value of `in_session` for a request that names no conversation.
    is_long: bool

    @property
    def lookup_keys(self) -> tuple[int, ...]:
        """The keys under which the message may have a record."""
        return (self.anywhere, self.in_session, self.without_session)

    @property
    def record_keys(self) -> tuple[int, ...]:
        """The keys under which this request records the message."""
        return (self.anywhere, self.in_session)


@dataclass(slots=True)
class PartAnalysis:
    """What the detectors and the store know about one part, independently of the other parts. A key of 0 is unset."""

    part: TranscriptPart
    scans: list[ScanResult]
    keys: list[int]  # The record key of each of its texts.
    prompt_scan: SystemPromptScan | None = None
    source: Label = PUBLIC  # The label of a tool result's source: a memory tool, or a private path in its call.
    workspace_spans: list[Span] = field(default_factory=list)  # The workspace's private lines in it.

    # For a model's message.
    position_key: int = 0  # By its call's id or, with no session, by the message that it answers.
    answer_key: int = 0  # For a short reply in a named conversation: by its text and the message that it answers.

    # For an owner's message.
    ending_hashes: frozenset[int] = frozenset()  # The lines that it may quote in mid-sentence.
    is_summary: bool = False  # It summarizes older messages, although its role is `user`.
    answer: PartAnalysis | None = None  # With no session: the reply that ended its turn.
    counter_key: int = 0  # With no session: the key under which that exchange stores the sticky counter.
    message_keys: MessageKeys | None = None  # None if it is a stop phrase.
    excerpt_keys: frozenset[int] = frozenset()  # For a new message or a summary: the messages that it may embed.
    edit_keys: frozenset[int] = frozenset()  # For a new message: its keywords, at its position in the conversation.
    instruction: LabelRecord | None = None  # The record found under its message, excerpt or edit keys.
    is_derived: bool = False  # `instruction` belongs to a message that this one embeds or edits.

    @property
    def line_hashes(self) -> frozenset[int]:
        """The hashes of all its lines and clause endings."""
        return self.ending_hashes.union(*(scan.fingerprints.line_hashes for scan in self.scans))

    @property
    def text_hash(self) -> int:
        """The hash of its first text, or 0 if it has none."""
        return self.scans[0].fingerprints.text_hash if self.scans else 0


@dataclass(slots=True, repr=False)
class RequestLabels:
    """The labels of a request, and the data that the gate and the store need to enforce them."""

    transcript: Transcript
    second_stage: bool = False  # The second stage has resolved every uncertain text.
    error_code: ErrorCode | None = None  # A detector or the store failed, so nothing may be sent to the cloud.

    # Results, of the request and of its turn.
    labels: list[Label] = field(default_factory=list)  # One for each part.
    spans: dict[int, list[Span]] = field(default_factory=dict)  # The lines to withhold, by part index.
    findings: set[Finding] = field(default_factory=set)
    turn: Label = PUBLIC
    new_turn: bool = True
    renews_sticky: bool = False  # The turn is private for a reason of its own, and so restarts the sticky counter.
    sticky_turns_left: int = 0  # As far as the request itself shows.
    has_uncertain_text: bool = False  # Some text is waiting for the second stage.
    is_likely_private: bool = False  # The owner's new message is uncertain, but scores as private.
    cloud_authored_keys: set[int] = field(default_factory=set)  # The hashes of texts that the cloud wrote.
    public_context_keys: set[int] = field(default_factory=set)  # Of local replies written from public context only.

    # Inputs, from the detectors and the store.
    analyses: list[PartAnalysis] = field(default_factory=list)  # One for each part, or none if a detector failed.
    stored: Mapping[int, LabelRecord] = field(default_factory=dict)
    records: Mapping[int, LabelRecord] = field(default_factory=dict)  # `stored`, without what the owner released.

    # Keys and records with which this turn is written to the store.
    scope: int = 0  # The key that scopes the records of short texts to this conversation.
    question_hash: int = 0  # The text hash of the owner's last message.
    source_digest: int = 0  # Identifies the uncertain or maskable texts from which a reply is written.
    history_digest: int = 0  # Identifies the sequence of messages, without system prompts and host metadata.
    history_key: int = 0  # Has a record if the router has seen this conversation from its first message.
    release_key: int = 0  # The key under which to record that this turn's message is released.
    start_records: dict[int, LabelRecord] = field(default_factory=dict)  # The conversation began after a recovery.
    conversation: ConversationRecord | None = None  # Advanced to this turn.
    unsaved_conversation: ConversationRecord | None = None  # For a background request before the first turn.

    @property
    def provisional_digest(self) -> int:
        """The source digest of a reply written under an outdated config. It matches only the complete history."""
        return self.source_digest ^ self.history_digest

    @property
    def turn_opening_index(self) -> int:
        """The index of the first of the consecutive messages that the owner sent for this turn."""
        parts = self.transcript.parts
        index = max(self.transcript.turn_start, 0)
        while index and parts[index - 1].origin == "owner":
            index -= 1
        return index

    def iter_labelled_parts(self, start_index: int = 0) -> Iterator[tuple[PartAnalysis, Label]]:
        """Yield the analysis and label of each part from `start_index`. Yield nothing if a detector failed."""
        return zip(self.analyses[start_index:], self.labels[start_index:], strict=False)

    def is_last_part_withheld(self, *origins: Origin) -> bool:
        """Return whether the cloud would not see the last part before this turn that has one of `origins`."""
        parts = self.transcript.parts
        for index in reversed(range(self.transcript.turn_start)):
            if parts[index].origin in origins:
                return not self.labels[index].public
        return False

    def follows_local_message(self, message_count: int) -> bool:
        """Return whether model `local` withholds one of the owner's last `message_count` messages before this turn."""
        parts = self.transcript.parts
        indexes = [index for index in reversed(range(self.transcript.turn_start)) if parts[index].origin == "owner"]
        return any(self.labels[index] is MODEL_LOCAL for index in indexes[:message_count])

    def get_public_keys(self) -> set[int]:
        """Return every text hash and line hash of the request's public parts."""
        keys: set[int] = set()
        for index, (analysis, label) in enumerate(self.iter_labelled_parts()):
            if analysis.prompt_scan:
                withheld_spans = {(start, end) for start, end, _ in self.spans.get(index, ())}
                line_spans = analysis.prompt_scan.line_spans
                keys.update(key for key, spans in line_spans.items() if withheld_spans.isdisjoint(spans))
            elif label.public:
                keys.update(analysis.line_hashes, (scan.fingerprints.text_hash for scan in analysis.scans))
        return keys
