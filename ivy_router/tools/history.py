"""What the router remembers about tool calls between requests, in memory, because clients do not send it back."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from cachetools import LRUCache, TTLCache

from ivy_router.state.messages import Message, get_message_text, get_tool_calls
from ivy_router.state.reply import Reply
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import get_message_texts
from ivy_router.state.tool_calls import ToolCallContext, ToolResult
from ivy_router.state.transcript import Transcript

_MAX_CACHE_CHARACTERS = 8 * 2**20
_ENTRY_OVERHEAD_CHARACTERS = 1000
_CACHE_TTL_SECONDS = 6 * 3600
_MAX_CACHED_CALL_IDS = 4096
_MAX_CACHED_AUTHORS = 32
_MAX_CACHED_TURNS = 64
_DIRECT_CALL_TTL_SECONDS = 900


@dataclass(frozen=True, slots=True, repr=False)
class _HistoryEntry:
    """The hidden messages and tool results that preceded one reply."""

    messages: list[Message]
    results: tuple[ToolResult, ...]
    size_characters: int


_EMPTY_ENTRY = _HistoryEntry(messages=[], results=(), size_characters=0)


class ToolHistory:
    """The per-process caches about tool calls. They outlive a config reload, and no other replica has them."""

    def __init__(self) -> None:
        # The model that made each recent call.
        self.models_by_call_id: LRUCache[str, str] = LRUCache(_MAX_CACHED_CALL_IDS)
        # Keyed by the text of a call that was returned to a client, which may send it back as a direct call.
        self.author_contexts: TTLCache[str, ToolCallContext] = TTLCache(_MAX_CACHED_AUTHORS, _DIRECT_CALL_TTL_SECONDS)
        # The name and arguments of the direct calls made so far, keyed by conversation and turn.
        self.direct_calls: TTLCache[tuple[int, int], tuple[tuple[str, str], ...]] = TTLCache(
            _MAX_CACHED_TURNS, _DIRECT_CALL_TTL_SECONDS
        )
        # The hidden tool messages, keyed by the reply that they led to.
        self._entries: TTLCache[Hashable, _HistoryEntry] = TTLCache(
            _MAX_CACHE_CHARACTERS, _CACHE_TTL_SECONDS, getsizeof=lambda entry: entry.size_characters
        )

    def copy(self) -> ToolHistory:
        """Return an independent history with the same entries, which are immutable and so are shared."""
        history = ToolHistory()
        history.models_by_call_id.update(self.models_by_call_id)
        history.author_contexts.update(self.author_contexts)
        history.direct_calls.update(self.direct_calls)
        history._entries.update(self._entries)
        return history

    def save(
        self, request: ChatRequest, reply: Reply, hidden_messages: tuple[Message, ...], results: tuple[ToolResult, ...]
    ) -> None:
        """Cache `hidden_messages` and `results`, for later requests whose history contains `reply`."""
        messages = [_drop_assistant_text(message) for message in hidden_messages]
        user_text = next(
            (get_message_text(message) for message in reversed(request.messages) if message["role"] == "user"), ""
        )
        hidden_length = sum(len(text) for message in messages for text in get_message_texts(message))
        # The hidden text counts twice, because `results` holds it too.
        size_characters = _ENTRY_OVERHEAD_CHARACTERS + len(user_text) + len(reply.text) + 2 * hidden_length
        entry = _HistoryEntry(messages, results, min(size_characters, _MAX_CACHE_CHARACTERS))
        self._entries[_build_cache_key(user_text, reply.message)] = entry

    def restore_tool_history(self, request: ChatRequest) -> ChatRequest:
        """Return `request` with the hidden messages inserted before each reply that they led to."""
        if not self._entries:
            return request
        messages: list[Message] = []
        for message, entry in self._iter_entries(request.messages):
            messages += entry.messages
            messages.append(message)
        if len(messages) == len(request.messages):
            return request
        return replace(request, body=request.body | {"messages": messages})

    def get_turn_results(self, transcript: Transcript) -> list[ToolResult]:
        """Return the tool results from the earlier requests of the current turn."""
        if not self._entries:
            return []
        turn_messages = [part.message for part in transcript.parts[transcript.turn_start + 1 :]]
        return [result for _, entry in self._iter_entries(turn_messages) for result in entry.results]

    def _iter_entries(self, messages: list[Message]) -> Iterator[tuple[Message, _HistoryEntry]]:
        """Yield each message with its cached entry, or with an empty entry if it has none."""
        user_text = ""
        for message in messages:
            entry = _EMPTY_ENTRY
            if message["role"] == "user":
                user_text = get_message_text(message)
            elif message["role"] == "assistant":
                entry = self._entries.get(_build_cache_key(user_text, message), _EMPTY_ENTRY)
            yield message, entry


def _drop_assistant_text(message: Message) -> Message:
    """Remove the text that accompanies tool calls, because the reply that the client received already holds it."""
    if calls := get_tool_calls(message):
        return {"role": "assistant", "content": None, "tool_calls": calls}
    return message


def _build_cache_key(user_text: str, reply: Message) -> Hashable:
    """Identify `reply` by its first call id, which the router generates at random, or else by prompt and text."""
    if calls := get_tool_calls(reply):
        return calls[0]["id"]
    return (user_text, get_message_text(reply).strip())
