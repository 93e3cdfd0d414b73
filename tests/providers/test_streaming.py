"""The stream parsers: the result is independent of chunk boundaries, and invalid input raises only `UpstreamError`."""

from codecs import BOM_UTF8
from dataclasses import dataclass, field
from itertools import pairwise

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ivy_router.providers.anthropic import AnthropicStreamParser
from ivy_router.providers.ollama import OllamaStreamParser
from ivy_router.providers.openai import ChatStreamParser
from ivy_router.providers.streaming import MAX_LINE_BYTES, MAX_OUTPUT_CHARACTERS, MAX_TOOL_CALLS
from ivy_router.state.errors import UpstreamError
from ivy_router.state.reply import Delta, Usage
from tests.providers.harness import (
    encode_ndjson,
    encode_sse,
    make_anthropic_events,
    make_block_events,
    make_call,
    make_chat_event,
)

ESTIMATED_PROMPT_TOKENS = 99
TEXT = "Été 🌿\u2028\ndata: [DONE]"
ARGUMENTS = '{"path":"é"}'
FILLER = "x" * 2**16
USAGE = {"prompt_tokens": 10, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 5}}
CHAT_EVENTS = [
    make_chat_event(role="assistant"),
    make_chat_event(reasoning_content="Hm"),
    make_chat_event(content=TEXT),
    make_chat_event(tool_calls=[make_call("x", ARGUMENTS[:4], index=0)]),
    make_chat_event(tool_calls=[{"index": 0, "function": {"arguments": ARGUMENTS[4:]}}]),
    make_chat_event("tool_calls"),
    {"choices": [], "usage": USAGE},
]
ANTHROPIC_EVENTS = make_anthropic_events(
    *make_block_events(0, {"type": "thinking"}, {"type": "thinking_delta", "thinking": "Hm"}),
    {"type": "ping"},
    *make_block_events(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": TEXT}),
    *make_block_events(
        2, {"type": "tool_use", "name": "read", "input": {}}, {"type": "input_json_delta", "partial_json": ARGUMENTS}
    ),
    stop_reason="tool_use",
)
OLLAMA_EVENTS = [
    {"message": {"thinking": "Hm", "content": TEXT}},
    {"message": {"tool_calls": [{"function": {"name": "read", "arguments": {"path": "é"}}}]}},
    {"done": True, "prompt_eval_count": 10, "eval_count": 7},
]
CHAT_DOCUMENT = {
    "choices": [{"message": {"content": TEXT, "reasoning": "Hm", "tool_calls": [make_call("x", ARGUMENTS)]}}],
    "usage": USAGE,
}
ANTHROPIC_DOCUMENT = {
    "content": [
        {"type": "thinking", "thinking": "Hm"},
        {"type": "text", "text": TEXT},
        {"type": "tool_use", "name": "read", "input": {"path": "é"}},
    ],
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 10, "output_tokens": 7},
}


def create_ollama_parser():
    return OllamaStreamParser(is_local=True)


def create_chat_document_parser():
    parser = ChatStreamParser()
    parser.content_type = "application/json"
    return parser


def create_anthropic_document_parser():
    parser = AnthropicStreamParser()
    parser.content_type = "application/json"
    return parser


for_each_format = pytest.mark.parametrize(
    ("create_parser", "events", "encode_events"),
    [
        (ChatStreamParser, CHAT_EVENTS, lambda events: b": keep-alive\n\n" + encode_sse(*events, b"[DONE]")),
        (ChatStreamParser, CHAT_EVENTS, lambda events: BOM_UTF8 + encode_sse(*events).replace(b"\n", b"\r\n").strip()),
        (
            ChatStreamParser,
            CHAT_EVENTS,
            lambda events: encode_sse(*events).replace(b'"choices":', b'"choices":\ndata: '),
        ),
        (
            create_chat_document_parser,
            [CHAT_DOCUMENT],
            lambda events: b"\n\n" + orjson.dumps(events[0], option=orjson.OPT_INDENT_2),
        ),
        (
            AnthropicStreamParser,
            ANTHROPIC_EVENTS,
            lambda events: b"".join(b"event: any\n" + encode_sse(event) for event in events),
        ),
        (create_anthropic_document_parser, [ANTHROPIC_DOCUMENT], lambda events: orjson.dumps(events[0])),
        (create_ollama_parser, OLLAMA_EVENTS, lambda events: encode_ndjson(*events)),
    ],
    ids=["chat", "chat-bom-crlf", "chat-multi-line", "chat-json", "anthropic", "anthropic-json", "ollama"],
)


@dataclass
class ParseResult:
    text: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    functions: list = field(default_factory=list)
    prompt_tokens: int | None = None
    error_code: str | None = None


def parse_body(create_parser, body, split_offsets=()):
    parser = create_parser()
    result = ParseResult()
    deltas = []
    try:
        for start, end in pairwise([0, *sorted(split_offsets), None]):
            if not parser.has_ended:
                deltas.append(parser.feed(body[start:end]))
        deltas.append(parser.flush())
        stream_end = parser.finish()
    except UpstreamError as error:
        result.error_code = error.code
    else:
        result.finish_reason = stream_end.reason
        result.functions = [call["function"] for call in stream_end.tool_calls]
        result.prompt_tokens = parser.get_usage(ESTIMATED_PROMPT_TOKENS).prompt_tokens
    for delta in filter(None, deltas):
        result.text += delta.text
        result.reasoning += delta.reasoning
    return result


def iter_json_locations(value):
    """Yield the container and the key of every value nested in `value`."""
    if isinstance(value, list | dict):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            yield from iter_json_locations(value[key])


@for_each_format
def test_result_is_independent_of_chunk_boundaries(create_parser, events, encode_events):
    body = encode_events(events)
    expected = ParseResult(TEXT, "Hm", "tool_calls", [{"name": "read", "arguments": ARGUMENTS}], prompt_tokens=10)
    assert parse_body(create_parser, body, range(len(body))) == expected
    for offset in range(len(body)):
        assert parse_body(create_parser, body, [offset]) == expected


@for_each_format
@settings(max_examples=120)
@given(
    start=st.integers(0, 1200),
    removed_size=st.integers(0, 40),
    inserted_bytes=st.binary(max_size=12),
    split_offsets=st.lists(st.integers(0, 2000), max_size=30),
)
def test_corrupt_body_result_is_independent_of_chunk_boundaries(
    create_parser, events, encode_events, start, removed_size, inserted_bytes, split_offsets
):
    body = encode_events(events)
    start %= len(body)
    corrupt_body = body[:start] + inserted_bytes + body[start + removed_size :]
    assert parse_body(create_parser, corrupt_body, split_offsets) == parse_body(create_parser, corrupt_body)


@for_each_format
def test_wrong_json_type_gives_valid_output_or_upstream_error(create_parser, events, encode_events):
    events = orjson.loads(orjson.dumps(events))
    for container, key in list(iter_json_locations(events)):
        original_value = container[key]
        for replacement in (None, True, -1, 1.5, "", "x", [], [None], [[]], {}, {"x": {}}):
            container[key] = replacement
            functions = parse_body(create_parser, encode_events(events)).functions
            values = [value for function in functions for value in function.values()]
            assert all(type(value) is str for value in values)
            assert all(values)
        container[key] = original_value


def test_chunk_gives_one_delta_only_if_it_has_output():
    parser = ChatStreamParser()
    assert parser.feed(b": keep-alive\n\n" + encode_sse(make_chat_event(role="assistant", content=""))) is None
    events = [make_chat_event(content="a"), make_chat_event(content="b"), make_chat_event(reasoning="c")]
    assert parser.feed(encode_sse(*events)) == Delta("ab", "c")
    assert parser.feed(encode_sse(make_chat_event(tool_calls=[make_call("x", "{", index=0)]))) == Delta()


@pytest.mark.parametrize("index_field", [{}, {"index": 0}])
def test_parallel_calls_without_distinct_index_stay_separate(index_field):
    parser = ChatStreamParser()
    calls = [make_call("x1", '{"n":1}', **index_field), make_call("x2", '{"n":2}', **index_field)]
    parser.feed(encode_sse(*(make_chat_event(tool_calls=[call]) for call in calls), make_chat_event("stop")))
    stream_end = parser.finish()
    assert stream_end.reason == "tool_calls"
    assert [call["function"]["arguments"] for call in stream_end.tool_calls] == ['{"n":1}', '{"n":2}']
    assert len({call["id"] for call in stream_end.tool_calls} - {"x1", "x2"}) == 2


def test_interleaved_call_fragments_are_merged_by_index():
    fragments = [
        make_call("a", "[1", index=0),
        make_call("b", "[2", index=1),
        make_call("a", "]", index=0),
        make_call("", "]", index=1),
    ]
    events = [make_chat_event(tool_calls=[fragment]) for fragment in fragments]
    result = parse_body(ChatStreamParser, encode_sse(*events, make_chat_event("tool_calls")))
    assert [function["arguments"] for function in result.functions] == ["[1]", "[2]"]


def test_truncated_call_is_dropped():
    body = encode_sse(make_chat_event("length", tool_calls=[make_call("x", '{"path": "/ho')]))
    expected = ParseResult(finish_reason="length", functions=[], prompt_tokens=ESTIMATED_PROMPT_TOKENS)
    assert parse_body(ChatStreamParser, body) == expected


@pytest.mark.parametrize(
    ("body", "expected_code"),
    [
        (encode_sse(make_chat_event(content="a"), b"[DONE]"), "cut_off"),
        (b"", "cut_off"),
        (b"<html>Sign in to the network</html>\n", "bad_reply"),
        (orjson.dumps(CHAT_DOCUMENT) + b"\n", "bad_reply"),
        (encode_sse(b"{oops", make_chat_event("stop")), "bad_reply"),
        (encode_sse(make_chat_event("insufficient_system_resource")), "aborted"),
        (encode_sse(make_chat_event("aborted")), "aborted"),
        (encode_sse(make_chat_event("function_call_filter: MALFORMED_FUNCTION_CALL")), "aborted"),
        (b'error: {"code":400,"type":"exceed_context_size_error"}\n', "context_overflow"),
    ],
)
def test_failed_event_stream_gives_error_code(body, expected_code):
    assert parse_body(ChatStreamParser, body).error_code == expected_code


@pytest.mark.parametrize(("body", "expected_code"), [(b"\r\n", "cut_off"), (encode_sse(*CHAT_EVENTS), "bad_reply")])
def test_invalid_json_document_gives_error_code(body, expected_code):
    assert parse_body(create_chat_document_parser, body).error_code == expected_code


def test_thinking_tokens_counted_only_in_total_are_billed():
    parser = ChatStreamParser()
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}
    parser.feed(encode_sse(make_chat_event("stop") | {"usage": usage}))
    assert parser.get_usage(ESTIMATED_PROMPT_TOKENS) == Usage(10, 40)


@pytest.mark.parametrize(
    ("create_parser", "first_chunk", "repeated_chunk", "max_repetitions"),
    [
        (ChatStreamParser, b"data: ", FILLER.encode(), MAX_LINE_BYTES // len(FILLER)),
        (create_ollama_parser, b"", FILLER.encode(), MAX_LINE_BYTES // len(FILLER)),
        (create_chat_document_parser, b"{\n", FILLER.encode() + b"\n", MAX_LINE_BYTES // len(FILLER)),
        (
            ChatStreamParser,
            b"",
            encode_sse(make_chat_event(tool_calls=[make_call("x", FILLER, index=0)])),
            MAX_OUTPUT_CHARACTERS // len(FILLER),
        ),
        (ChatStreamParser, b"", encode_sse(make_chat_event(tool_calls=[make_call("")])), MAX_TOOL_CALLS),
    ],
    ids=["line", "ollama-line", "json-document", "arguments", "calls"],
)
def test_unbounded_input_is_rejected_at_limit(create_parser, first_chunk, repeated_chunk, max_repetitions):
    parser = create_parser()
    parser.feed(first_chunk)
    for _ in range(max_repetitions + 1):
        parser.feed(repeated_chunk)
    assert parser.has_ended
    with pytest.raises(UpstreamError, match="reply_too_long"):
        parser.finish()
