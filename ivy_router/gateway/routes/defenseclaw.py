"""DefenseClaw's remote classifier.

DefenseClaw forwards the request itself, unmasked, and sends it to the original provider if the classifier fails. So
every uncertain case and every error is answered with status 200 and a local alias.
"""

import asyncio
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from aiohttp import web

from ivy_router.config.urls import is_loopback
from ivy_router.gateway.http import RUNTIME, build_json_response, read_json, sanitize_error
from ivy_router.gateway.middleware import allow_without_token
from ivy_router.gateway.passthrough import find_passthrough_blocker
from ivy_router.hosts.openclaw.messages import parse_user_message
from ivy_router.nodes.context import RunContext
from ivy_router.providers.discovery import is_cloud_name
from ivy_router.runtime import RouterRuntime
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError
from ivy_router.state.messages import Json, Message, get_message_text
from ivy_router.state.request import ChatRequest, parse_request
from ivy_router.state.turn import TurnState, get_current_step

TIMEOUT_SECONDS = 0.05
MAX_BODY_BYTES = 2**20  # Parsing a larger body would itself block the event loop past the deadline.
MAX_OVERDUE_REQUESTS = 4  # Runs that continue after their deadline, to fill the detectors' cache.
# DefenseClaw discards a verdict below its `min_confidence`, and then sends the request to the original provider.
LOCAL_CONFIDENCE = 1.0
TRUNCATION_BYTES = 8 * 2**10  # DefenseClaw sends at most this much UTF-8 of a message.
_TRUNCATION_MARGIN_BYTES = 256  # It truncates on a character boundary, and then trims whitespace.
_INDIRECT_HEADER_PREFIXES = ("forwarded", "x-forwarded-", "via", "x-real-ip", "origin")

routes = web.RouteTableDef()


class AliasVerdict(NamedTuple):
    """The model that DefenseClaw should use, and the reason."""

    alias: str
    decision: str
    confidence: float


class AliasSelector:
    """Selects a model alias from a dry run of the graph."""

    def __init__(self, runtime: RouterRuntime) -> None:
        self._runtime = runtime
        self._relaying_models: set[str] = set()  # Configured as local, but they relay to a remote host.
        self._overdue_tasks: set[asyncio.Task[AliasVerdict]] = set()

    def select_local_alias(self, decision: str, preferred_models: Iterable[str] = ()) -> AliasVerdict:
        """Return a verdict for a local model, trying `preferred_models` first.

        With no local model the alias is `local`, which is no model's name, so DefenseClaw never gets a cloud alias.
        """
        config = self._runtime.config
        local_models = config.resolve_models([*config.routing.routes["private"].models, "local"])
        usable_names = [
            model.name
            for model in local_models
            if not is_cloud_name(model.model) and model.name not in self._relaying_models
        ]
        alias = next((name for name in (*preferred_models, *usable_names) if name in usable_names), "local")
        return AliasVerdict(alias, decision, LOCAL_CONFIDENCE)

    async def select_alias(self, request: ChatRequest) -> AliasVerdict:
        """Return the verdict for `request`. If this call is cancelled, the dry run continues in the background."""
        if len(self._overdue_tasks) >= MAX_OVERDUE_REQUESTS:
            return self.select_local_alias("busy")
        task = asyncio.create_task(self._evaluate_request(request))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._overdue_tasks.add(task)
            task.add_done_callback(self._overdue_tasks.discard)
            raise

    async def _evaluate_request(self, request: ChatRequest) -> AliasVerdict:
        try:
            state = await self._runtime.run({"request": request}, RunContext(self._runtime.services, dry=True))
            self._update_relaying_models(state)
            return await self._build_verdict(state)
        except Exception as error:
            return self.select_local_alias(sanitize_error(error).code)

    def _update_relaying_models(self, state: TurnState) -> None:
        if state.get("cleared"):
            self._relaying_models.discard(get_current_step(state).model)
        self._relaying_models.update(
            failure.model for failure in state["setbacks"] if failure.code == ErrorCode.NOT_LOCAL
        )

    async def _build_verdict(self, state: TurnState) -> AliasVerdict:
        plan = state["plan"]
        decision = plan.decision or plan.cause
        # DefenseClaw holds the API keys, so a model stays usable when the router has no key for it.
        failed_models = {failure.model for failure in state["setbacks"] if failure.code != ErrorCode.NO_KEY}
        usable_steps = [step for step in plan.steps if step.model not in failed_models]
        if plan.steps and plan.steps[0].location == "cloud":
            blocker = await self._find_cloud_blocker(state)
            if not blocker and usable_steps and usable_steps[0].location == "cloud":
                return AliasVerdict(usable_steps[0].model, decision, round(state["signals"].confidence, 3))
            decision = blocker or "unavailable"
        return self.select_local_alias(decision, [step.model for step in usable_steps])

    async def _find_cloud_blocker(self, state: TurnState) -> str | None:
        messages = state["request"].messages
        return (
            _find_hidden_content(messages)
            or await find_passthrough_blocker(state, self._runtime.services)
            or _find_missing_text(messages, self._runtime.config.routing.cloud_without_history)
        )


@routes.post("/api/v1/classify/intent")
@allow_without_token
async def classify_intent(request: web.Request) -> web.Response:
    """Recommend a model within `TIMEOUT_SECONDS`. Raise `BadRequestError` unless the client is direct and loopback."""
    if not _is_direct_loopback_client(request):
        message = "This route has no token, so it serves only direct loopback clients."
        raise BadRequestError(message, ErrorCode.NOT_DIRECT, 403)
    selector = _get_selector(request.app[RUNTIME])
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            body = await read_json(request.clone(client_max_size=MAX_BODY_BYTES))
            verdict = await selector.select_alias(parse_request(_convert_to_chat_body(body)))
    except TimeoutError:
        verdict = selector.select_local_alias("deadline")
    except Exception as error:
        verdict = selector.select_local_alias(sanitize_error(error).code)
    classification = {"category": verdict.decision, "confidence": verdict.confidence}
    return build_json_response(
        {"recommended_model": verdict.alias, "routing_decision": verdict.decision, "classification": classification}
    )


@lru_cache(maxsize=1)  # A process serves one runtime.
def _get_selector(runtime: RouterRuntime) -> AliasSelector:
    return AliasSelector(runtime)


def _is_direct_loopback_client(request: web.Request) -> bool:
    if not is_loopback(request.remote or ""):
        return False
    return not any(name.lower().startswith(_INDIRECT_HEADER_PREFIXES) for name in request.headers)


def _convert_to_chat_body(body: object) -> Json:
    """Accept `messages`, or one message as `text`. Reject any other non-empty field, which would go unchecked."""
    if isinstance(body, dict):
        fields = {name: value for name, value in body.items() if value and name != "options"}
        if fields.keys() == {"text"}:
            return {"messages": [{"role": "user", "content": fields["text"]}]}
        if fields.keys() == {"messages"}:
            return fields
    raise BadRequestError("Send either `messages` or `text`. The only other permitted field is `options`.")


def _find_hidden_content(messages: list[Message]) -> str | None:
    """Return `unseen` or `host_text` if `messages` imply content that the graph did not check, else None."""
    # DefenseClaw sends only roles and text: a tool result lacks its call, and an empty message had other content.
    if any(message["role"] == "tool" or not get_message_text(message).strip() for message in messages):
        return "unseen"
    # Given only the last message, the graph cannot detect that OpenClaw wrapped it.
    for message in messages:
        if message["role"] == "user":
            parsed_message = parse_user_message(get_message_text(message))
            if parsed_message.origin == "host_metadata" or parsed_message.metadata or parsed_message.image_description:
                return "host_text"
    return None


def _find_missing_text(messages: list[Message], cloud_without_history: bool) -> str | None:
    """Return `truncated` or `no_history` if DefenseClaw may forward text that is not in `messages`, else None.

    A lone message may be the newest of a private conversation, and nothing in the request tells it from a first one.
    """
    is_lone_message = len(messages) == 1
    for message in messages:
        excess_bytes = len(get_message_text(message).encode(errors="surrogatepass")) - TRUNCATION_BYTES
        # Invalid UTF-8 grows when it is encoded as JSON, so a truncated lone message can exceed the limit.
        if abs(excess_bytes) <= _TRUNCATION_MARGIN_BYTES or (is_lone_message and excess_bytes > 0):
            return "truncated"
    return "no_history" if is_lone_message and not cloud_without_history else None
