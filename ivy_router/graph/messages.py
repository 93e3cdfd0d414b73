"""The graph's `messages` interface: LangChain messages in, streamed chunks and an `AIMessage` out."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

import orjson
from langchain_core.messages import AIMessage, AIMessageChunk, convert_to_openai_messages
from langchain_core.messages.ai import UsageMetadata
from langgraph.config import get_stream_writer
from langgraph.graph.message import push_message

from ivy_router.graph.tracing import get_thread_id
from ivy_router.state.messages import Json
from ivy_router.state.reply import Answerer, Delta, OutputSink, Reply
from ivy_router.state.request import ChatRequest, parse_request
from ivy_router.state.turn import TurnState


def build_request(body: Mapping[str, Any], session: str | None) -> ChatRequest:
    """Validate a copy of `body`, so that another thread cannot change it between the gate and the send."""
    request = parse_request(body, {"x-ivy-session": str(session)} if session else None)
    return ChatRequest(orjson.loads(orjson.dumps(request.body)), request.headers)


def convert_messages_input(state: TurnState) -> TurnState:
    """Return the update that builds `request` from `messages` and `model`. The thread id names the session."""
    body = {"model": state.get("model") or "auto", "messages": convert_to_openai_messages(state.get("messages", []))}
    return {"request": build_request(body, get_thread_id(None)), "reply_id": state.get("reply_id") or str(uuid4())}


def build_stream_sink(message_id: str, next_sink: OutputSink | None) -> OutputSink:
    """Return a sink that writes to the running node's `messages` and `custom` streams, and then to `next_sink`."""
    write_custom_event = get_stream_writer()

    async def write_delta(answerer: Answerer, delta: Delta) -> None:
        chunk = AIMessageChunk(
            content=delta.text, id=message_id, additional_kwargs=_build_extra_fields(delta.reasoning)
        )
        push_message(chunk, state_key=None)
        write_custom_event({"model": answerer.model, "text": delta.text, "reasoning": delta.reasoning})
        if next_sink:
            await next_sink(answerer, delta)

    return write_delta


def build_reply_message(reply: Reply, message_id: str) -> AIMessage:
    """Convert `reply`. With the id of its streamed chunks, the `messages` stream does not emit it again."""
    answerer = reply.answerer
    usage = reply.usage
    return AIMessage(
        reply.text,
        id=message_id,
        additional_kwargs=_build_extra_fields(reply.reasoning),
        response_metadata={
            "model": answerer.model,
            "location": answerer.location,
            "route": answerer.route,
            "reason": answerer.reason,
        },
        usage_metadata=UsageMetadata(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.completion_tokens,
            total_tokens=usage.prompt_tokens + usage.completion_tokens,
        ),
    )


def _build_extra_fields(reasoning: str) -> Json:
    return {"reasoning_content": reasoning} if reasoning else {}
