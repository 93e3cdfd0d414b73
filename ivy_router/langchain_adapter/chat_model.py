"""`ChatIvyRouter`, and the conversions between LangChain's messages and the router's."""

import json
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from operator import itemgetter
from typing import Any, Literal, cast

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import default_tool_parser, tool_call_chunk
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableMap, RunnablePassthrough
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function, convert_to_openai_tool
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import Field

from ivy_router.api.router import ConfigSource, Piece, Router
from ivy_router.graph.tracing import UntracedChain
from ivy_router.langchain_adapter.tracing import UntracedChatModel
from ivy_router.state.messages import Json, Message
from ivy_router.state.reply import Reply, Usage

_TOOL_CHOICE_MODES = {True: "required", "any": "required", "required": "required", "auto": "auto", "none": "none"}
_STRUCTURED_OUTPUT_METHODS = ("json_schema", "json_mode", "function_calling")


class ChatIvyRouter(UntracedChatModel):
    """A LangChain chat model that runs the router in this process.

    `response_metadata` holds the model that answered, its location, the route and the reason.
    """

    router: Router = Field(exclude=True, repr=False)
    model: str = "auto"
    """`auto`, `local`, `cloud` or the name of a configured model."""
    session: str | None = None
    """The conversation's identifier. The default is LangGraph's `thread_id`."""
    temperature: float | None = None
    max_tokens: int | None = None
    stop: list[str] | None = None
    streaming: bool = False
    """Stream to callbacks even under `invoke`."""

    def __init__(self, config: ConfigSource = None, *, router: Router | None = None, **fields: Any) -> None:
        """Create a `Router` from `config`, or share `router`, which avoids loading the detectors again."""
        if router and config is not None:
            raise ValueError("Pass `config` or `router`, not both.")
        if unknown_names := sorted(fields.keys() - type(self).model_fields.keys()):
            warnings.warn(f"ChatIvyRouter ignores {', '.join(unknown_names)}; see the router's config.", stacklevel=2)
        fields["router"] = router or Router(config)
        super().__init__(**fields)

    def bind_tools(
        self,
        tools: Sequence[Json | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: Json | str | bool | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Bind `tools` to the model. `tool_choice` is `auto`, `none`, `any`, a tool's name or an OpenAI object."""
        if tool_choice:
            kwargs["tool_choice"] = _convert_tool_choice(tool_choice)
        return self.bind(tools=[convert_to_openai_tool(tool, strict=strict) for tool in tools], **kwargs)

    def with_structured_output(
        self,
        schema: Json | type | None = None,
        *,
        method: Literal["json_schema", "json_mode", "function_calling"] = "json_schema",
        include_raw: bool = False,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Return a runnable that parses replies according to `schema`.

        `json_schema` is the default `method`, because a local server can enforce it even for a model without tools.
        """
        if method not in _STRUCTURED_OUTPUT_METHODS:
            raise ValueError(f"`method` must be one of {', '.join(_STRUCTURED_OUTPUT_METHODS)}, not {method!r}.")
        if schema is None and method != "json_mode":
            raise ValueError(f"method={method!r} requires a `schema`. Pass one, or use method='json_mode'.")
        if schema is not None and method == "function_calling":
            return UntracedChain(super().with_structured_output(schema, include_raw=include_raw, **kwargs))

        strict = kwargs.pop("strict", None)
        response_format: Json = {"type": "json_object"}
        if schema is not None and method == "json_schema":
            json_schema = convert_to_openai_function(schema, strict=strict)
            json_schema["schema"] = json_schema.pop("parameters", {"type": "object"})
            response_format = {"type": "json_schema", "json_schema": json_schema}
        model = self.bind(
            response_format=response_format,
            ls_structured_output_format={"kwargs": {"method": method}, "schema": schema},
            **kwargs,
        )
        parser: Runnable[Any, Any] = JsonOutputParser()
        if isinstance(schema, type) and is_basemodel_subclass(schema):
            parser = PydanticOutputParser(pydantic_object=schema)
        return UntracedChain(_build_include_raw_chain(model, parser) if include_raw else model | parser)

    @property
    def _llm_type(self) -> str:
        return "ivy-router"

    @property
    def _identifying_params(self) -> Json:
        return {"model": self.model, "temperature": self.temperature, "max_tokens": self.max_tokens}

    def _build_options(self, stop: list[str] | None, call_options: Json) -> Json:
        """Merge the model's fields with `call_options` into the keyword arguments of `Router.ask`."""
        options = self._identifying_params | {"stop": stop or self.stop or None} | call_options
        thread_id = options.pop("thread_id", None)
        options["session"] = call_options.get("session") or self.session or thread_id
        options.pop("stream", None)
        return {name: value for name, value in options.items() if value is not None}

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        reply = self.router.ask(convert_to_internal_messages(messages), **self._build_options(stop, kwargs))
        return build_chat_result(reply)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        reply = await self.router.aask(convert_to_internal_messages(messages), **self._build_options(stop, kwargs))
        return build_chat_result(reply)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        chunks = self.router.stream(convert_to_internal_messages(messages), **self._build_options(stop, kwargs))
        with closing(chunks):
            yield from map(build_chat_chunk, chunks)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        chunks = self.router.astream(convert_to_internal_messages(messages), **self._build_options(stop, kwargs))
        async with aclosing(chunks):
            async for chunk in chunks:
                yield build_chat_chunk(chunk)


def convert_to_internal_messages(messages: Sequence[BaseMessage]) -> list[Message]:
    """Convert LangChain `messages` to the router's format. The router validates the result."""
    wire_messages: list[Json] = []
    for message in messages:
        if isinstance(message, AIMessage):
            wire_messages.append(_convert_assistant_message(message))
        else:
            wire_messages += convert_to_openai_messages([message])
    return cast(list[Message], wire_messages)


def build_chat_result(reply: Reply) -> ChatResult:
    """Convert a complete `reply` to LangChain's result type."""
    tool_calls, invalid_tool_calls = default_tool_parser([dict(call) for call in reply.tool_calls])
    message = AIMessage(
        reply.text,
        additional_kwargs=_build_reasoning_kwargs(reply.reasoning),
        tool_calls=tool_calls,
        invalid_tool_calls=invalid_tool_calls,
        usage_metadata=_convert_usage(reply.usage),
        response_metadata=_build_response_metadata(reply),
    )
    return ChatResult(generations=[ChatGeneration(message=message)])


def build_chat_chunk(chunk: Piece) -> ChatGenerationChunk:
    """Convert a streamed `chunk` to LangChain's chunk type. The last one carries the tool calls and the metadata."""
    reply = chunk.reply
    if reply is None:
        message = AIMessageChunk(content=chunk.text, additional_kwargs=_build_reasoning_kwargs(chunk.reasoning))
        return ChatGenerationChunk(message=message)
    tool_call_chunks = [
        tool_call_chunk(name=call["function"]["name"], args=call["function"]["arguments"], id=call["id"], index=index)
        for index, call in enumerate(reply.tool_calls)
    ]
    message = AIMessageChunk(
        content="",
        tool_call_chunks=tool_call_chunks,
        usage_metadata=_convert_usage(reply.usage),
        response_metadata=_build_response_metadata(reply),
        chunk_position="last",
    )
    return ChatGenerationChunk(message=message)


def _convert_assistant_message(message: AIMessage) -> Json:
    # LangChain's conversion drops reasoning and malformed calls, and keeps blocks that the router treats as media.
    tool_calls = [
        _build_wire_tool_call(call["id"], call["name"], json.dumps(call["args"], ensure_ascii=False))
        for call in message.tool_calls
    ]
    tool_calls += [
        _build_wire_tool_call(call["id"], call["name"], call["args"] or "") for call in message.invalid_tool_calls
    ]
    wire_message: Json = {"role": "assistant", "content": str(message.text)}
    if message.name:
        wire_message["name"] = message.name
    if reasoning := message.additional_kwargs.get("reasoning_content"):
        wire_message["reasoning_content"] = reasoning
    if tool_calls:
        wire_message["tool_calls"] = tool_calls
    return wire_message


def _build_wire_tool_call(call_id: str | None, name: str | None, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _convert_tool_choice(tool_choice: Json | str | bool) -> Json | str:
    if isinstance(tool_choice, dict):
        return tool_choice
    return _TOOL_CHOICE_MODES.get(tool_choice) or {"type": "function", "function": {"name": tool_choice}}


def _build_reasoning_kwargs(reasoning: str) -> Json:
    return {"reasoning_content": reasoning} if reasoning else {}


def _convert_usage(usage: Usage) -> UsageMetadata:
    return {
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "input_token_details": {"cache_read": usage.cached_tokens},
    }


def _build_response_metadata(reply: Reply) -> Json:
    selection = reply.answerer
    return {
        "model": selection.model,
        "model_name": selection.model,  # LangChain's usage callbacks read this key.
        "location": selection.location,
        "route": selection.route,
        "reason": selection.reason,
        "finish_reason": reply.finish_reason,
    }


def _build_include_raw_chain(model: Runnable[Any, AIMessage], parser: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """Return a chain whose output has the keys `raw`, `parsed` and `parsing_error`."""
    parse_step = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
    fallback_step = RunnablePassthrough.assign(parsed=lambda _: None)
    return RunnableMap(raw=model) | parse_step.with_fallbacks([fallback_step], exception_key="parsing_error")
