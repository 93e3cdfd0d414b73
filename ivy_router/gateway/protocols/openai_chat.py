"""The adapter for OpenAI Chat Completions."""

import secrets
import time
from collections.abc import Mapping
from typing import Any, override

import orjson

from ivy_router.gateway.protocols.base import ProtocolAdapter, StreamEncoder
from ivy_router.state.errors import RouterError
from ivy_router.state.messages import Json
from ivy_router.state.reply import Answerer, Delta, Reply, Usage
from ivy_router.state.request import ChatRequest, parse_request

_EVENT_FORMAT = b"data: %b\n\n"
_DONE_EVENT = _EVENT_FORMAT % b"[DONE]"
_ERROR_TYPES_BY_STATUS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAIChatAdapter(ProtocolAdapter):
    """Chat Completions has the shape of the internal message format, so a request is validated and not converted."""

    token_header_names = frozenset({"authorization"})
    token_header_example = "Authorization: Bearer TOKEN"

    @override
    def extract_token(self, headers: Mapping[str, str]) -> str | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else None

    @override
    def parse_request(self, body: Any, headers: Mapping[str, str]) -> ChatRequest:
        return parse_request(body, headers)

    @override
    def encode_reply(self, reply: Reply) -> Json:
        choice = {"index": 0, "message": reply.message, "finish_reason": reply.finish_reason, "logprobs": None}
        common_fields = _build_common_fields("chat.completion", reply.answerer.model)
        return common_fields | {"choices": [choice], "usage": _encode_usage(reply.usage)}

    @override
    def encode_error(self, error: RouterError) -> Json:
        return _build_error_body(error)

    @override
    def create_stream_encoder(self, chat_request: ChatRequest) -> StreamEncoder:
        return _ChunkEncoder(chat_request)


class _ChunkEncoder(StreamEncoder):
    """Encodes `chat.completion.chunk` events. `model` is the requested one until a model answers."""

    def __init__(self, chat_request: ChatRequest) -> None:
        stream_options = chat_request.body.get("stream_options") or {}
        self._should_include_usage = bool(stream_options.get("include_usage"))
        self._common_fields = _build_common_fields("chat.completion.chunk", chat_request.requested_model)
        self._is_first_chunk = True

    @override
    def encode_delta(self, answerer: Answerer, delta: Delta) -> bytes:
        self._common_fields["model"] = answerer.model
        delta_fields = {}
        if delta.reasoning:
            delta_fields["reasoning_content"] = delta.reasoning
        if delta.text:
            delta_fields["content"] = delta.text
        return self._encode_chunk(delta_fields)

    @override
    def encode_keep_alive(self) -> bytes:
        # An empty delta, because an SSE comment does not reset OpenClaw's idle timeout.
        return self._encode_chunk({})

    @override
    def encode_end(self, reply: Reply) -> bytes:
        self._common_fields["model"] = reply.answerer.model
        events = [
            self._encode_chunk({"tool_calls": [{"index": index, **tool_call}]})
            for index, tool_call in enumerate(reply.tool_calls)
        ]
        events.append(self._encode_chunk({}, reply.finish_reason))
        if self._should_include_usage:
            usage_chunk = self._common_fields | {"choices": [], "usage": _encode_usage(reply.usage)}
            events.append(_EVENT_FORMAT % orjson.dumps(usage_chunk))
        return b"".join(events) + _DONE_EVENT

    @override
    def encode_error(self, error: RouterError) -> bytes:
        return _EVENT_FORMAT % orjson.dumps(_build_error_body(error)) + _DONE_EVENT

    def _encode_chunk(self, delta_fields: Json, finish_reason: str | None = None) -> bytes:
        if self._is_first_chunk:
            self._is_first_chunk = False
            delta_fields = {"role": "assistant", **delta_fields}
        choice = {"index": 0, "delta": delta_fields, "finish_reason": finish_reason}
        return _EVENT_FORMAT % orjson.dumps(self._common_fields | {"choices": [choice]})


def _build_common_fields(object_type: str, model: str) -> Json:
    completion_id = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": completion_id, "object": object_type, "created": int(time.time()), "model": model}


def _build_error_body(error: RouterError) -> Json:
    default_type = "invalid_request_error" if error.status < 500 else "server_error"
    error_type = _ERROR_TYPES_BY_STATUS.get(error.status, default_type)
    return {"error": {"message": str(error), "type": error_type, "param": None, "code": error.code}}


def _encode_usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
