"""Detects a generic client's background requests: titles, tags and compaction.

A matching request for model `local` is not recorded as the owner's turn, so every pattern must require text or markup
that is specific to a client.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from ivy_router.privacy.fingerprints import split_words
from ivy_router.state.messages import get_message_text
from ivy_router.state.transcript import Transcript, TranscriptPart

_MAX_INSTRUCTION_CHARACTERS = 400
_CHAT_NOUNS = r"(?:conversations?|chats?|threads?|sessions?|dialog(?:ue)?s?|message history)"
_SYSTEM_PROMPT_PATTERN = re.compile(
    r"\s*(?:(?P<title>You are an? (?:\w+ )?title generator"
    rf"|(?:You (?:are|will) [^.\n]{{0,60}})?(?:generat|creat|writ)\w+ "
    rf"[^.\n]{{0,40}}titles? [^.\n]{{0,40}}{_CHAT_NOUNS})"
    rf"|(?P<compaction>You are an? (?:{_CHAT_NOUNS}|context) summari[sz]"
    rf"|(?:You are [^.\n]{{0,60}}|Your (?:task|job) is to )?summari[sz]\w+ (?:\w+ ){{0,2}}{_CHAT_NOUNS}))",
    re.IGNORECASE,
)
_USER_PROMPT_PATTERN = re.compile(
    r"\s*(?:(?P<title>Generate a title for this conversation:)"
    r"|(?P<compaction>Your task is to create a detailed summary of the conversation so far"
    r"|You are performing a CONTEXT CHECKPOINT COMPACTION|Progressively summarize the lines of conversation"
    r"|Provide a detailed (?:but concise summary of|prompt for continuing) our conversation above))"
)
_EMBEDDED_CHAT_PATTERN = re.compile(
    r"<(?:chat_history|conversation(?:_history)?)>\s*\W?(?:user|human|assistant)\b", re.IGNORECASE
)
_TASK_PATTERN = re.compile(
    r"(?P<title>### Task:|\b(?:title|tags)\b)|(?P<compaction>\bsummar(?:y|i[sz]e)\b)", re.IGNORECASE
)
_SUMMARY_REQUEST_PATTERN = re.compile(
    rf"\b(?:summar(?:y|i[sz]e)|compact|condense)\b.{{0,60}}\b{_CHAT_NOUNS}\b", re.IGNORECASE
)
_SUMMARY_REQUEST_WORDS = frozenset(
    """
    a above all an and any are as be brief briefly but can chat code compact concise concisely condense context
    continuation continue continuing conversation create date decisions detailed details dialog dialogue earlier entire
    every facts far few file files focus for from give history important in include including into is it keep keeping
    key later main me message messages names needed next now of on one open our paragraph paragraphs please point points
    preserve preserving previous prior produce provide questions relevant replace s sentence sentences session short so
    steps summarise summarize summary task tasks that the this thread to up us we what whole will with work write you
    your
    """.split()
)


def mark_background_request(transcript: Transcript) -> Transcript:
    """Return `transcript`, converted to a background request if it has a client's title or summary prompt."""
    task = _detect_background_task(transcript.parts)
    return _convert_to_background_request(transcript, task) if task else transcript


def mark_summary_request(transcript: Transcript) -> Transcript:
    """Return `transcript`, converted to a compaction request if its last message only asks for a summary.

    The owner could have typed the same text, so call this only for a request that names a local model. The conversion
    then cannot change the route.
    """
    last_part = transcript.parts[-1]
    if transcript.host != "plain" or last_part.origin != "owner" or not _has_history(transcript.parts):
        return transcript
    prompt = get_message_text(last_part.message)
    if len(prompt) > _MAX_INSTRUCTION_CHARACTERS or not _SUMMARY_REQUEST_PATTERN.search(prompt):
        return transcript
    if not _SUMMARY_REQUEST_WORDS.issuperset(split_words(prompt)):
        return transcript  # Any other word may be new content from the owner, which must be recorded.
    return _convert_to_background_request(transcript, "compaction")


def _detect_background_task(parts: Sequence[TranscriptPart]) -> str | None:
    """Return "title" or "compaction", from the name of the group that matches `parts`, or None if none does."""
    if parts[-1].origin != "owner":
        return None
    prompt = get_message_text(parts[-1].message)
    if parts[0].origin == "system" and (match := _SYSTEM_PROMPT_PATTERN.match(get_message_text(parts[0].message))):
        return match.lastgroup
    if match := _USER_PROMPT_PATTERN.match(prompt):
        return match.lastgroup
    match = _TASK_PATTERN.search(prompt, 0, _MAX_INSTRUCTION_CHARACTERS)
    if match and not _has_history(parts) and _EMBEDDED_CHAT_PATTERN.search(prompt):
        return match.lastgroup
    return None


def _has_history(parts: Sequence[TranscriptPart]) -> bool:
    return any(part.origin == "model" for part in parts)


def _convert_to_background_request(transcript: Transcript, task: str) -> Transcript:
    *history, last_part = transcript.parts
    return replace(
        transcript, parts=(*history, TranscriptPart("background_task", last_part.message)), background_task=task
    )
