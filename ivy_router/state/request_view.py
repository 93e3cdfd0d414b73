"""The view of a request that one model may see."""

from dataclasses import dataclass, field
from typing import cast

from ivy_router.state.channels import WithheldPart
from ivy_router.state.labels import PUBLIC, Label
from ivy_router.state.messages import ChatBody, Json, Message, Tool, get_tool_name


@dataclass(slots=True, repr=False)
class RequestView:
    """The messages, tools and options for one model, and what they expose or withhold."""

    messages: list[Message]
    options: Json  # The request's other fields.
    tools: list[Tool]
    context_label: Label = PUBLIC  # The highest label of anything in the view.
    private_texts: list[str] = field(default_factory=list)
    withheld: list[WithheldPart] = field(default_factory=list)

    @property
    def body(self) -> ChatBody:
        """The view as a chat body. A `tool_choice` for a tool that is not offered is omitted."""
        body = cast(ChatBody, {**self.options, "messages": self.messages, "tools": self.tools})
        tool_choice = body.get("tool_choice")
        if isinstance(tool_choice, dict) and tool_choice["function"]["name"] not in map(get_tool_name, self.tools):
            del body["tool_choice"]
        if not self.tools:
            del body["tools"]
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        return body
