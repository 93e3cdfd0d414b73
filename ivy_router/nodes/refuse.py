"""The `refuse` node: states in the owner's language why no model answered, and how to fix it."""

from http import HTTPStatus

from ivy_router.i18n import add_router_prefix, detect_language, format_message
from ivy_router.nodes.context import RunContext
from ivy_router.nodes.recording import record_request_labels
from ivy_router.routing.health import REQUEST_ERROR_CODES
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import RefusedError
from ivy_router.state.labels import PUBLIC
from ivy_router.state.reply import Answerer, Delta, Reply
from ivy_router.state.turn import TurnState, format_reason

_NO_MODEL_CONFIGURED = "none_configured"  # a message key, used if no model was called
_BAD_REQUEST_CODES = frozenset({*REQUEST_ERROR_CODES, ErrorCode.NO_TOOLS, ErrorCode.NO_IMAGES})


async def refuse(state: TurnState, context: RunContext) -> TurnState:
    """End the turn with a `RefusedError`, or with an ordinary reply for a host that does not display errors."""
    refusal = _build_refusal(state)
    if context.dry:
        return {"outcome": refusal}
    request_labels = state["labelling"]
    is_background_request = bool(request_labels.transcript.background_task)
    await record_request_labels(state, context.services, PUBLIC if is_background_request else request_labels.turn)
    # An overflow must reach the host as an error, so that it compacts; and a refusal must never become a summary.
    must_be_error = is_background_request or refusal.code == ErrorCode.CONTEXT_LENGTH_EXCEEDED
    if must_be_error or not context.services.get_host_profile(state["request"]).hides_errors:
        return {"outcome": refusal}
    text = add_router_prefix(str(refusal))
    if refusal.code == ErrorCode.ANSWER_CUT:
        text = f"\n\n{text}"
    reply = Reply(Answerer("ivy-router", "local", "refused", format_reason(state)), text)
    if context.sink:
        await context.sink(reply.answerer, Delta(text))
    return {"outcome": reply}


def _build_refusal(state: TurnState) -> RefusedError:
    failures = state["setbacks"]
    language = detect_language(state["labelling"].transcript.user_text)
    if failures and failures[-1].output_started:
        message = format_message("answer_cut", language, failures=str(failures[-1]))
        return RefusedError(message, ErrorCode.ANSWER_CUT, HTTPStatus.BAD_GATEWAY.value)
    failure_codes = [failure.code for failure in failures if failure.stage != "gate"]
    is_overflow = ErrorCode.CONTEXT_OVERFLOW in failure_codes
    cause = ErrorCode.CONTEXT_OVERFLOW if is_overflow else next(iter(failure_codes), _NO_MODEL_CONFIGURED)
    rule = _get_privacy_rule(state)
    code = ErrorCode.KEPT_LOCAL if rule else ErrorCode.NO_MODEL_ANSWERED
    attempts = ", ".join(dict.fromkeys(f"{failure.model} ({failure.code})" for failure in failures))
    message = format_message(
        code,
        language,
        rule=rule,
        failures=attempts or format_message(_NO_MODEL_CONFIGURED, language),
        hint=format_message(f"hint.{cause}", language),
    )
    return RefusedError(message, ErrorCode.CONTEXT_LENGTH_EXCEEDED if is_overflow else code, _get_status(cause).value)


def _get_privacy_rule(state: TurnState) -> str:
    """Return the rule that kept the turn local, or an empty string."""
    if rule := state["labelling"].turn.rule:
        return rule
    for failure in state["setbacks"]:
        if failure.stage == "gate":
            return failure.code
    return "withheld" if state["plan"].cause == "withheld" else ""


def _get_status(cause: str) -> HTTPStatus:
    if cause.startswith(ErrorCode.BUDGET_SPENT):
        return HTTPStatus.TOO_MANY_REQUESTS
    if cause in _BAD_REQUEST_CODES:
        return HTTPStatus.BAD_REQUEST
    if cause == _NO_MODEL_CONFIGURED:
        return HTTPStatus.UNPROCESSABLE_CONTENT
    return HTTPStatus.SERVICE_UNAVAILABLE
