"""Evaluates one Ceviz command for the plugin in `integrations/ceviz`, which then selects one of OpenClaw's models."""

import re
import time
from difflib import SequenceMatcher
from typing import Annotated, NotRequired, TypedDict

from aiohttp import web
from pydantic import Field, TypeAdapter

from ivy_router.config.routing import LightTierConfig, RoutingConfig
from ivy_router.gateway.http import RUNTIME, build_json_response, read_json
from ivy_router.gateway.passthrough import find_passthrough_blocker
from ivy_router.nodes.context import RunContext
from ivy_router.routing.classifier import truncate_and_normalize
from ivy_router.routing.follow_up_patterns import has_complaint, strip_accents_and_apostrophes
from ivy_router.runtime import RouterRuntime
from ivy_router.state.messages import Message, strict_config
from ivy_router.state.request import ChatRequest, validate_body
from ivy_router.state.turn import TurnState
from ivy_router.workspace.keywords import extract_keywords

_MAX_RECENT_JOBS = 64
_MAX_ESCALATION_LEVEL = 2
_MIN_REPEAT_SIMILARITY = 0.8
# Ceviz stores a job's outcome and not its reply, so the dry run gets a placeholder reply.
_REPLIES_BY_OUTCOME = {
    "done": "Done.",
    "needs_input": "Could you tell me more?",
    "blocked": "Sorry, I could not do that.",
}
_DEFAULT_REPLY = "Here is what I found."

routes = web.RouteTableDef()


@strict_config
class CevizJob(TypedDict):
    """An earlier command, and how it ended."""

    transcript: NotRequired[str | None]
    status: NotRequired[str | None]
    outcome: NotRequired[str | None]
    created_at: NotRequired[float | None]


@strict_config
class CevizCommand(TypedDict):
    """A voice command, with the jobs before it, oldest first."""

    transcript: str
    continuation: NotRequired[str | None]
    recent_jobs: NotRequired[Annotated[list[CevizJob], Field(max_length=_MAX_RECENT_JOBS)] | None]


_COMMAND_BODY = TypeAdapter(CevizCommand)


@routes.post("/v1/ceviz/route")
async def route_command(request: web.Request) -> web.Response:
    """Return the command's escalation level, whether it is small talk, and whether it may reach the cloud."""
    runtime = request.app[RUNTIME]
    command: CevizCommand = await read_json(request)
    validate_body(_COMMAND_BODY, command)
    routing = runtime.config.routing
    transcript = command["transcript"]
    continuation = command.get("continuation")
    command_words = _split_words(transcript)

    jobs = [job for job in command.get("recent_jobs") or () if _get_transcript(job)]
    window_start = time.time() - routing.escalation.window_s
    recent_jobs = [job for job in jobs if (job.get("created_at") or window_start) >= window_start]
    context_jobs = _drop_trailing_duplicates(recent_jobs, command_words)
    history = [message for job in context_jobs for message in _build_exchange(job)]
    state = await _run_dry(runtime, [*history, _build_user_message(transcript)])

    level = 0
    if routing.mode == "context_aware" and recent_jobs and not _has_failed(recent_jobs[-1]):
        correction_count = _count_corrections(state, context_jobs, len(recent_jobs) - len(context_jobs))
        repeat_count = _count_repeats(recent_jobs, command_words)
        level = min(max(correction_count, repeat_count), _MAX_ESCALATION_LEVEL)
    is_light = not recent_jobs and not continuation and _is_small_talk(state, routing)

    should_pin_model = level > 0 or is_light
    blocker = None
    if should_pin_model:
        # The agent's session holds every job, however old, and all of them go to the model that gets this command.
        session_texts = [*map(_get_transcript, jobs), continuation, transcript]
        session_state = await _run_dry(runtime, [_build_user_message(text) for text in session_texts if text])
        blocker = await find_passthrough_blocker(session_state, runtime.services)
    return build_json_response(
        {
            "escalation": level,
            "thinking": routing.escalation.efforts[level - 1] if level else None,
            "light": is_light,
            "light_model": routing.light.model if is_light and routing.light else None,
            "may_leave": should_pin_model and not blocker,
            "held": blocker,
        }
    )


async def _run_dry(runtime: RouterRuntime, messages: list[Message]) -> TurnState:
    return await runtime.run({"request": ChatRequest({"messages": messages})}, RunContext(runtime.services, dry=True))


def _build_user_message(text: str) -> Message:
    return {"role": "user", "content": text}


def _build_exchange(job: CevizJob) -> list[Message]:
    """Return `job` as two messages. A failed job gets an empty reply, which the graph treats as an outage."""
    reply_text = "" if _has_failed(job) else _REPLIES_BY_OUTCOME.get(job.get("outcome") or "", _DEFAULT_REPLY)
    return [_build_user_message(_get_transcript(job)), {"role": "assistant", "content": reply_text}]


def _get_transcript(job: CevizJob) -> str:
    return job.get("transcript") or ""


def _has_failed(job: CevizJob) -> bool:
    return job.get("status") == "failed"


def _split_words(text: str) -> list[str]:
    return re.findall(r"\w+", strip_accents_and_apostrophes(truncate_and_normalize(text)))


def _drop_trailing_duplicates(jobs: list[CevizJob], command_words: list[str]) -> list[CevizJob]:
    """Return `jobs` without the trailing completed jobs that equal the command.

    A completed command that is issued again ("next track") has the same meaning as the first time.
    """
    remaining_jobs = list(jobs)
    for job in reversed(jobs):
        if job.get("outcome") != "done" or _has_failed(job) or _split_words(_get_transcript(job)) != command_words:
            break
        remaining_jobs.pop()
    return remaining_jobs


def _count_corrections(state: TurnState, context_jobs: list[CevizJob], duplicate_count: int) -> int:
    """Return the graph's escalation level plus `duplicate_count`, or 0 if the command is not a correction.

    Voice commands often change subject, and the real reply is unknown. So a correction must also refer to the
    previous request, or hold a complaint.
    """
    level = state["plan"].escalation
    if not level:
        return 0
    (exchange,) = state["labelling"].transcript.get_exchanges(1)
    user_text = truncate_and_normalize(exchange.user_text)
    shared_keywords = extract_keywords(user_text) & extract_keywords(truncate_and_normalize(exchange.request))
    is_same_subject = state["signals"].leans_on_reply or bool(shared_keywords)
    # An answer to the agent's question always has the same subject, so there the subject proves nothing.
    is_answer = context_jobs[-1].get("outcome") == "needs_input"
    if (is_same_subject and not is_answer) or has_complaint(strip_accents_and_apostrophes(user_text)):
        return level + duplicate_count
    return 0


def _count_repeats(jobs: list[CevizJob], command_words: list[str]) -> int:
    """Count the unfinished jobs that resemble the command, since the last such job that completed.

    The graph evaluates each exchange separately, whereas Ceviz reports which jobs are unfinished, however old.
    """
    if not command_words:
        return 0
    repeat_count = 0
    for job in jobs:
        if _has_failed(job):
            continue
        similarity = SequenceMatcher(None, command_words, _split_words(_get_transcript(job))).ratio()
        if similarity >= _MIN_REPEAT_SIMILARITY:
            repeat_count = 0 if job.get("outcome") == "done" else repeat_count + 1
    return repeat_count


def _is_small_talk(state: TurnState, routing: RoutingConfig) -> bool:
    """Classify the command even with no `routing.light`, because the plugin may have its own `light_model`."""
    signals = state["signals"]
    light_tier = routing.light or LightTierConfig(model="local")
    is_easy = routing.mode != "disabled" and state["plan"].score < routing.threshold
    return signals.category == "chat" and signals.confidence >= light_tier.min_confidence and is_easy
