"""A mock model server with no inference delay, in OpenAI's format or Ollama's: `python -m benchmarks.upstream PORT`.

Two model names change its behaviour: `paced` delays each chunk, and `varied` never repeats an answer.
"""

import asyncio
import itertools
import sys

import orjson
from aiohttp import web

# Every chunk differs, because LiteLLM aborts a stream whose chunks repeat.
LONG_ANSWER_CHUNKS = [f"word{index} " for index in range(300)]
SHORT_ANSWER_CHUNKS = LONG_ANSWER_CHUNKS[:5]
FIRST_CHUNK = LONG_ANSWER_CHUNKS[0]

_LONG_REQUEST_BYTES = 4000  # A request of at least this size gets the long answer.
_MAX_REQUEST_BYTES = 2**27
_PACED_CHUNK_DELAY_SECONDS = 0.002
_OLLAMA_CHAT_PATH = "/api/chat"
_COMPLETION_FIELDS = {"id": "chatcmpl-1", "created": 1, "model": "m"}
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}

_answer_counter = itertools.count()


def _encode_event(**fields: object) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(_COMPLETION_FIELDS | {"object": "chat.completion.chunk"} | fields)


def _encode_openai_stream(chunks: list[str]) -> list[bytes]:
    events = [_encode_event(choices=[{"index": 0, "delta": {"role": "assistant", "content": text}}]) for text in chunks]
    finish_event = _encode_event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    usage_event = _encode_event(choices=[], usage=_USAGE)
    return [*events, finish_event + usage_event + b"data: [DONE]\n\n"]


def _encode_ollama_stream(chunks: list[str]) -> list[bytes]:
    common_fields = {"model": "m", "created_at": "2027-01-01T00:00:00Z", "done": False}
    lines = [common_fields | {"message": {"role": "assistant", "content": text}} for text in [*chunks, ""]]
    lines[-1] |= {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
    return [orjson.dumps(line) + b"\n" for line in lines]


# Keyed by chunk count, and encoded in advance so that the mock adds as little latency as possible.
_OPENAI_STREAMS = {len(chunks): _encode_openai_stream(chunks) for chunks in (SHORT_ANSWER_CHUNKS, LONG_ANSWER_CHUNKS)}
_OLLAMA_STREAMS = {len(chunks): _encode_ollama_stream(chunks) for chunks in (SHORT_ANSWER_CHUNKS, LONG_ANSWER_CHUNKS)}


async def handle_chat(request: web.Request) -> web.StreamResponse:
    """Answer a chat request in the format that its path selects."""
    raw_body = await request.read()
    body = orjson.loads(raw_body)
    if body["model"] == "varied":  # Each distinct answer makes the router store new label records.
        text = f"The sonata numbered {next(_answer_counter)} has three movements and ends in a fugue."
        return web.Response(body=b"".join(_encode_openai_stream([text])), content_type="text/event-stream")

    chunks = SHORT_ANSWER_CHUNKS if len(raw_body) < _LONG_REQUEST_BYTES else LONG_ANSWER_CHUNKS
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": "".join(chunks)}, "finish_reason": "stop"}
        completion = {"object": "chat.completion", "choices": [choice], "usage": _USAGE}
        return web.json_response(_COMPLETION_FIELDS | completion)

    if request.path == _OLLAMA_CHAT_PATH:
        events = _OLLAMA_STREAMS[len(chunks)]
        content_type = "application/x-ndjson"
    else:
        events = _OPENAI_STREAMS[len(chunks)]
        content_type = "text/event-stream"
    response = web.StreamResponse(headers={"content-type": content_type})
    await response.prepare(request)
    for event in events:
        await response.write(event)
        if body["model"] == "paced":  # As with a real model, no two chunks arrive in one socket read.
            await asyncio.sleep(_PACED_CHUNK_DELAY_SECONDS)
    await response.write_eof()
    return response


async def handle_metadata(request: web.Request) -> web.Response:
    """Answer every version, model list and model info request with one body that has the fields of all three."""
    model_info = {
        "name": "m:latest",
        "model": "m:latest",
        "capabilities": ["completion", "tools"],
        "template": "tools",
        "model_info": {"general.architecture": "llama", "llama.context_length": 10_000_000},
    }
    return web.json_response(model_info | {"version": "0.24.0", "models": [model_info], "data": [{"id": "m"}]})


def main() -> None:
    """Serve on the loopback port in the first argument."""
    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.router.add_post("/v1/chat/completions", handle_chat)
    app.router.add_post(_OLLAMA_CHAT_PATH, handle_chat)
    app.router.add_route("*", "/{_:.*}", handle_metadata)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)


if __name__ == "__main__":
    main()
