"""The profile of OpenClaw."""

import re
from collections.abc import Iterator

from ivy_router.hosts.generic import ORIGINS, get_session_header
from ivy_router.hosts.openclaw.guide import format_clock
from ivy_router.hosts.openclaw.identifiers import Identifiers, build_session_findings
from ivy_router.hosts.openclaw.messages import INTERNAL_CONTEXT, UserMessage, extract_user_text, parse_user_message
from ivy_router.hosts.openclaw.system_prompt import STABLE_MARKER, SystemPrompt, parse_system_prompt
from ivy_router.state.embedded_json import check_embedded_json
from ivy_router.state.labels import PUBLIC
from ivy_router.state.messages import Message, get_message_text
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import UNREADABLE
from ivy_router.state.transcript import HostPrompt, Transcript, TranscriptPart, replace_message_text

# The start of the prompt of each call that OpenClaw makes outside an agent run.
_BACKGROUND_SYSTEM_PROMPT = re.compile(
    r"(?P<compaction>You are a context summarization assistant)"
    r"|(?P<title>Generate a concise (?:session|thread) title)"
    r"|(?P<recap>Write an Activity recap)"
    r"|(?P<dreaming>You are keeping a dream diary|Write a dream diary entry)"
    r"|(?P<unrecognised>You are a personal assistant running inside OpenClaw|You are OpenClaw\b"
    r"|Choose how to incorporate each supplied candidate|You write the live status line"
    r"|You judge the trajectory of a running)"
)
_SESSION_HEADERS = ("session_id", "x-session-affinity")
_NO_TEXT = "(no text)"
_UNRECOGNISED_TASK = "unrecognised"


class OpenClawProfile:
    """Recognises OpenClaw's requests, and separates the owner's text from the host's prompts and metadata."""

    name = "openclaw"
    hides_errors = True
    keep_alive_seconds = 2.0  # Below the shortest timeout that an owner would set.

    def matches_request(self, request: ChatRequest) -> bool:
        """Return whether `request` has OpenClaw's headers, one of its prompts, or its internal context."""
        headers = request.headers
        if headers.get("x-ivy-host", "").lower() == self.name or all(name in headers for name in _SESSION_HEADERS):
            return True
        first_message = request.messages[0]
        if _is_agent_prompt(first_message) or _BACKGROUND_SYSTEM_PROMPT.match(get_message_text(first_message)):
            return True
        return any(
            message["role"] == "user" and get_message_text(message).startswith(INTERNAL_CONTEXT)
            for message in request.messages[-2:]
        )

    def parse_transcript(self, request: ChatRequest) -> Transcript:
        """Split `request` into parts, replacing OpenClaw's system prompt with a short guide."""
        first_message = request.messages[0]
        prompt = parse_system_prompt(get_message_text(first_message)) if _is_agent_prompt(first_message) else None
        parts, user_messages = _split_messages(request.messages[1:] if prompt else request.messages)
        check_embedded_json(message.text for message in user_messages)  # Removing metadata can leave JSON.
        all_identifiers = [message.identifiers for message in user_messages]
        if prompt:
            all_identifiers.append(prompt.identifiers)
            parts = [*_build_prompt_parts(prompt), *parts]

        session = _find_session(request, all_identifiers)
        session_names = [session or "", *(identifiers.session_key for identifiers in all_identifiers)]
        latest_message = next(
            (message for message in reversed(user_messages) if message.origin != "host_metadata"), None
        )
        background_task = _find_background_task(request, prompt, latest_message, session_names)
        if background_task and latest_message and latest_message.origin == "owner":
            latest_part = next(part for part in reversed(parts) if part.origin == "owner")
            latest_part.origin = "background_task"
            latest_part.possibly_typed = True

        values = {*build_session_findings(session), *(prompt.values if prompt else ())}
        return Transcript(
            parts=tuple(parts),
            host=self.name,
            session=session,
            background_task=background_task,
            names=frozenset().union(*(identifiers.names for identifiers in all_identifiers)),
            values=tuple(values.union(*(identifiers.values for identifiers in all_identifiers))),
            host_prompt=_build_host_prompt(prompt, latest_message, all_identifiers) if prompt else None,
            forced_label=UNREADABLE if latest_message and latest_message.image_description else PUBLIC,
        )


def _is_agent_prompt(message: Message) -> bool:
    return ORIGINS.get(message["role"]) == "system" and STABLE_MARKER in get_message_text(message)


def _build_prompt_parts(prompt: SystemPrompt) -> Iterator[TranscriptPart]:
    yield TranscriptPart("system", {"role": "system", "content": prompt.guide})
    if prompt.metadata:
        yield TranscriptPart("host_metadata", {"role": "system", "content": prompt.metadata})


def _split_messages(messages: list[Message]) -> tuple[list[TranscriptPart], list[UserMessage]]:
    """Return the parts of `messages`, and each parsed `user` message.

    OpenClaw sends the internal context last, even after tool results. It is moved before the message that it describes.
    """
    parts: list[TranscriptPart] = []
    turn_parts: list[TranscriptPart] = []  # From the latest `user` message on.
    user_messages: list[UserMessage] = []
    for message in messages:
        if origin := ORIGINS.get(message["role"]):
            turn_parts.append(TranscriptPart(origin, message))
            continue
        user_message = parse_user_message(extract_user_text(message))
        user_messages.append(user_message)
        if user_message.origin == "host_metadata" and turn_parts and turn_parts[0].message["role"] == "user":
            parts.append(TranscriptPart("host_metadata", message))
        else:
            parts += turn_parts
            turn_parts = list(_split_user_message(message, user_message))
    return parts + turn_parts, user_messages


def _split_user_message(message: Message, parsed: UserMessage) -> Iterator[TranscriptPart]:
    if parsed.origin == "host_metadata":
        yield TranscriptPart("host_metadata", message)
        return
    possibly_typed = bool(parsed.timestamp)
    if parsed.metadata:
        yield TranscriptPart(
            "host_metadata", {"role": "user", "content": parsed.metadata}, possibly_typed=possibly_typed
        )
    if parsed.image_description:  # An image is private, and so is a model's description of it.
        description: Message = {"role": "user", "content": parsed.image_description}
        yield TranscriptPart("background_task", description, possibly_typed=possibly_typed)
    yield TranscriptPart(
        parsed.origin,
        replace_message_text(parsed.text or _NO_TEXT, message),
        user_text=parsed.user_text,
        timestamp=parsed.timestamp,
        possibly_typed=possibly_typed and parsed.origin != "owner",
    )


def _find_session(request: ChatRequest, all_identifiers: list[Identifiers]) -> str | None:
    if session := get_session_header(request):
        return session
    native_names = (*map(request.headers.get, _SESSION_HEADERS), request.body.get("prompt_cache_key"))
    native_name = next((name for name in native_names if name and isinstance(name, str)), "")
    if session := re.sub(r":\d+$", "", native_name):  # The suffix is the number of compactions.
        return session
    return next((identifiers.session_id for identifiers in all_identifiers if identifiers.session_id), None)


def _find_background_task(
    request: ChatRequest, prompt: SystemPrompt | None, latest_message: UserMessage | None, session_names: list[str]
) -> str | None:
    """Return the kind of background task that `request` is, or None if every indicator says it is the owner's turn."""
    if prompt is None:
        match = _BACKGROUND_SYSTEM_PROMPT.match(get_message_text(request.messages[0]))
        return match.lastgroup if match else _UNRECOGNISED_TASK
    # The plugin names the trigger of every run, so a call that it sends without a trigger belongs to no run.
    default_trigger = _UNRECOGNISED_TASK if "x-ivy-host" in request.headers else "user"
    trigger = request.headers.get("x-ivy-trigger", default_trigger).lower()
    if trigger != "user":
        return trigger if re.fullmatch(r"\w{1,20}", trigger) else _UNRECOGNISED_TASK
    if prompt.is_subagent or any(":subagent:" in name for name in session_names):
        return "subagent"
    if any(name.startswith("openclaw-cron-") or ":cron:" in name for name in session_names):
        return "cron"
    if latest_message is None:
        return _UNRECOGNISED_TASK
    if latest_message.origin == "owner":
        return None
    return latest_message.background_task or _UNRECOGNISED_TASK


def _build_host_prompt(
    prompt: SystemPrompt, latest_message: UserMessage | None, all_identifiers: list[Identifiers]
) -> HostPrompt:
    return HostPrompt(
        files=prompt.files,
        directory=prompt.directory,
        clock=format_clock(latest_message.timestamp if latest_message else "", prompt.date),
        is_group_chat=any(identifiers.is_group_chat for identifiers in all_identifiers),
    )
