"""The output of a model, and the reply that the client receives."""

from dataclasses import dataclass, field
from typing import Protocol

from ivy_router.state.messages import Message, ToolCall
from ivy_router.state.plan import Location


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `prompt_tokens` includes `cached_tokens`."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0


@dataclass(slots=True)
class Delta:
    """New output. An empty delta only signals that the model is still generating, as during a tool call."""

    text: str = ""
    reasoning: str = ""


@dataclass(slots=True)
class StreamEnd:
    """The last event of a model's stream. Tool calls arrive complete, so that they can be validated."""

    reason: str = "stop"
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage | None = None


@dataclass(frozen=True, slots=True)
class Answerer:
    """The model that answers, and the reason why it was selected."""

    model: str
    location: Location
    route: str
    reason: str
    decision: str = "none"  # The configured decision that matched, or else the plan's cause.
    confidence: float = 0.0  # The confidence of the request classifier.


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete answer, with masked values restored."""

    answerer: Answerer
    text: str
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str = "stop"
    usage: Usage = Usage()

    @property
    def message(self) -> Message:
        """The reply as an OpenAI assistant message, ready to append to a history."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["content"] = self.text or None
            message["tool_calls"] = list(self.tool_calls)
        return message


class OutputSink(Protocol):
    """Receives output as it is generated, so that tokens never pass through graph state."""

    async def __call__(self, answerer: Answerer, delta: Delta) -> None:
        """Deliver `delta`. Raise `ClientGoneError` if the client has disconnected."""
