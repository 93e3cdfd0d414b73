"""Streams a chat reply from Ollama through `ChatOllama.astream`, with the cleared bytes as the request body.

`ChatOllama`'s default request path cannot be used. It rebuilds the body, which drops parts of tool schemas, rewrites
string arguments, reads the file that an `image_url` names and omits `truncate`. Its HTTP client obeys `HTTP_PROXY`
for loopback, follows redirects, sends `OLLAMA_API_KEY` and has no timeout. The subclass here overrides `_astream`,
LangChain's extension point for streaming, so that the request goes through `HttpClient`.
"""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any, cast, override

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_ollama import ChatOllama
from langsmith import tracing_context

from ivy_router.egress.http import HttpResponse
from ivy_router.state.reply import Delta

_REASONING_KEY = "reasoning_content"  # The key under which `ChatOllama` reports thinking.


@dataclass(frozen=True, slots=True, repr=False)
class _ChatCall:
    request: AbstractAsyncContextManager[HttpResponse]
    read_deltas: Callable[[HttpResponse], AsyncGenerator[Delta]]
    # `astream` does not close `_astream` when it is closed early, so the consumer's stack owns the connection.
    exit_stack: AsyncExitStack


class _ClearedChatOllama(ChatOllama):
    @override
    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        """Yield an empty chunk, post the request of `kwargs["call"]`, and yield a chunk for each network read."""
        call: _ChatCall = kwargs["call"]
        yield _build_chunk(Delta())  # Ends the step that `_start_untraced` runs, before anything is sent.
        response = await call.exit_stack.enter_async_context(call.request)
        deltas = await call.exit_stack.enter_async_context(aclosing(call.read_deltas(response)))
        async for delta in deltas:
            yield _build_chunk(delta)


class OllamaChatClient:
    """Holds one `ChatOllama`, which takes tens of milliseconds to construct, and exposes only its safe method."""

    def __init__(self, model: str, base_url: str) -> None:
        # Each argument replaces a default that would come from the environment or from LangChain's global settings.
        self._chat_model = _ClearedChatOllama(
            model=model,
            base_url=base_url,
            client_kwargs={"trust_env": False, "follow_redirects": False},
            output_version="v0",
            verbose=False,
        )

    async def stream_deltas(
        self,
        request: AbstractAsyncContextManager[HttpResponse],
        read_deltas: Callable[[HttpResponse], AsyncGenerator[Delta]],
    ) -> AsyncGenerator[Delta]:
        """Post `request`, an unentered `HttpClient.send`, and yield what `read_deltas` parses from the response.

        The run is invisible to tracers, to inherited callbacks and to LangGraph's `messages` stream, which would
        otherwise receive the output twice, and once with placeholders. Closing the generator disconnects.
        """
        async with AsyncExitStack() as exit_stack:
            call = _ChatCall(request, read_deltas, exit_stack)
            # `astream` is an async generator, although it is annotated as an iterator.
            chunks = cast(AsyncGenerator[AIMessageChunk], self._chat_model.astream([], {"callbacks": []}, call=call))
            exit_stack.push_async_callback(chunks.aclose)
            await asyncio.create_task(_start_untraced(chunks), context=contextvars.Context())
            async for chunk in chunks:
                if chunk.chunk_position != "last":  # LangChain appends this empty chunk itself.
                    yield Delta(str(chunk.content), chunk.additional_kwargs.get(_REASONING_KEY, ""))


async def _start_untraced(chunks: AsyncIterator[AIMessageChunk]) -> None:
    """Run the first step of `astream`, in which LangChain collects the run's callbacks from context variables.

    This needs an empty `contextvars.Context`. `tracing_context` then overrides the environment's tracing settings.
    """
    with tracing_context(enabled=False):
        await anext(chunks)


def _build_chunk(delta: Delta) -> ChatGenerationChunk:
    additional_kwargs = {_REASONING_KEY: delta.reasoning} if delta.reasoning else {}
    return ChatGenerationChunk(message=AIMessageChunk(content=delta.text, additional_kwargs=additional_kwargs))
