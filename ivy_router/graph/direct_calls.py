"""The graph's input for a direct tool call, which runs one tool node and no model."""

from collections.abc import Collection

from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError
from ivy_router.state.messages import ToolCall, generate_call_id, parse_nested_json
from ivy_router.state.request import ChatRequest
from ivy_router.state.turn import ToolLoop, TurnState
from ivy_router.tools.schemas import ARGUMENT_MODELS, parse_arguments


def build_direct_call_input(
    name: str, arguments: object, session: str | None, enabled_tools: Collection[str]
) -> TurnState:
    """Build the input that calls the tool `name`. Raise `BadRequestError` if it is off or `arguments` are invalid."""
    if name not in enabled_tools:
        hint = (
            f"Name `{name}` under `tools:` in the config."
            if name in ARGUMENT_MODELS
            else f"Choose from: {', '.join(ARGUMENT_MODELS)}."
        )
        raise BadRequestError(f"No such tool is on. {hint}", ErrorCode.TOOL_NOT_FOUND, 404)
    parsed_arguments = parse_arguments(name, _unwrap_arguments(arguments))
    call: ToolCall = {
        "id": generate_call_id(),
        "function": {"name": name, "arguments": parsed_arguments.model_dump_json(exclude_none=True)},
    }
    request = ChatRequest(
        {"messages": [{"role": "user", "content": parsed_arguments.message or ""}]},
        {"x-ivy-session": session} if session else {},
    )
    return {"request": request, "loop": ToolLoop(pending=(call,), direct=True)}


def _unwrap_arguments(body: object) -> object:
    """Merge a nested `arguments` object into `body`. If a name is in both, return `body`, which is then rejected."""
    if not isinstance(body, dict) or "arguments" not in body:
        return body
    nested = parse_nested_json(body["arguments"]) if isinstance(body["arguments"], str) else body["arguments"]
    if not isinstance(nested, dict) or not nested.keys().isdisjoint(body):
        return body
    return nested | {name: value for name, value in body.items() if name != "arguments"}
