"""The context and the result of a call to one of the router's tools."""

from dataclasses import dataclass, field, replace

from ivy_router.i18n import Language, detect_language
from ivy_router.state.codes import ErrorCode, ReasonCode
from ivy_router.state.labels import PUBLIC, Label, get_highest_label
from ivy_router.state.masks import MaskTable
from ivy_router.state.messages import Json
from ivy_router.state.request_labels import RequestLabels


@dataclass(frozen=True, slots=True, repr=False)
class ToolCallContext:
    """The turn that a tool call belongs to. The writer is the model that generated the call."""

    request_labels: RequestLabels
    user_text: str  # The owner's message.
    writer_private_texts: tuple[str, ...] = ()  # The private texts in the writer's prompt.
    writer_context_label: Label = PUBLIC  # The highest label in the writer's prompt.
    masks: MaskTable = field(default_factory=MaskTable)  # The masks of the writer's prompt.
    is_local_only: bool = False  # The client or the owner requested local processing.
    is_cloud_budget_spent: bool = False  # The turn has used all its cloud calls.
    earlier_calls: tuple[tuple[str, str], ...] = ()  # The tool name and arguments of the turn's earlier calls.

    @property
    def language(self) -> Language:
        """The language of the owner's message."""
        return detect_language(self.user_text)

    def raise_label(self, *labels: Label) -> ToolCallContext:
        """Return a copy whose turn label is the highest of the current one and `labels`."""
        turn_label = get_highest_label(self.request_labels.turn, *labels)
        return replace(self, request_labels=replace(self.request_labels, turn=turn_label))


class ToolError(Exception):
    """A refused or failed tool call.

    `reason` selects the message, and `format_args` fills it in. `rule` is the specific cause, by default `reason`.
    """

    def __init__(
        self, reason: ErrorCode, rule: ReasonCode | None = None, *, service: str = "", **format_args: str
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.rule: ReasonCode = rule or reason
        self.service = service
        self.format_args = format_args


@dataclass(frozen=True, slots=True)
class Source:
    """A web page that a tool result cites."""

    title: str
    url: str


@dataclass(frozen=True, slots=True, repr=False)
class ToolResult:
    """The outcome of a tool call, whether it succeeded, failed or was refused."""

    content: str  # The text that the model reads.
    service: str = ""
    rule: ReasonCode | None = None  # Set only on a refusal or a failure.
    fields: Json = field(default_factory=dict)  # Extra fields for the response to a direct call.
    sources: tuple[Source, ...] = ()
    generated_text: str = ""  # The part of `content` that a model generated.
    context_label: Label = PUBLIC  # The highest label in that model's prompt.
    show_to_user: bool = False  # The model may not receive `content`, so the router adds it to the reply.

    def to_json(self) -> Json:
        """Return the response body for a direct call."""
        body: Json = {"ok": self.rule is None, "content": self.content}
        if self.rule:
            body["rule"] = self.rule
        if self.service:
            body["service"] = self.service
        return body | self.fields
