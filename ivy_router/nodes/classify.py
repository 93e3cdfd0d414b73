"""The `classify` node: labels every part of the request, and extracts the routing signals."""

from ivy_router.config.models import MODEL_ALIASES
from ivy_router.config.validation import suggest_closest
from ivy_router.hosts.background import mark_summary_request
from ivy_router.hosts.metadata import reclassify_spoofed_metadata
from ivy_router.nodes.context import RunContext, Services
from ivy_router.nodes.instructions import annotate_instructions, get_requested_location
from ivy_router.nodes.recording import record_instructions
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError
from ivy_router.state.labels import MODEL_LOCAL, PUBLIC, STAY_LOCAL, Label
from ivy_router.state.messages import get_tool_calls
from ivy_router.state.plan import RoutingContext
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.signals import Signals
from ivy_router.state.turn import TurnState
from ivy_router.workspace.engine import get_recall_lock

_MAX_SUGGESTION_INPUT_LENGTH = 128


async def classify(state: TurnState, context: RunContext) -> TurnState:
    """Label the request. After a tool step the labels are recomputed, and the turn keeps its first signals."""
    services = context.services
    is_first_pass = "loop" not in state
    request = state["request"]
    if is_first_pass:
        request = services.tool_history.restore_tool_history(request)
    request_labels = await label_request(request, context)
    signals = await services.signals.extract(request_labels, request.requested_model, ask_advisor=not context.dry)
    update: TurnState = {
        "labelling": request_labels,
        "signals": signals if is_first_pass else state["signals"],
        "situation": _build_routing_context(request.requested_model, request_labels, signals, services),
    }
    if request is not state["request"]:
        update["request"] = request
    return update


async def label_request(request: ChatRequest, context: RunContext) -> RequestLabels:
    """Label `request`, and record the owner's instructions in it. Raise `BadRequestError` for an unknown model."""
    services = context.services
    model_names = [*MODEL_ALIASES, *services.config.chat_models]
    if request.requested_model not in model_names:
        hint = suggest_closest(request.requested_model[:_MAX_SUGGESTION_INPUT_LENGTH], model_names)
        raise BadRequestError(f"No model has that name; {hint}", ErrorCode.MODEL_NOT_FOUND, 404)
    requested_location = get_requested_location(request.requested_model, services.config)
    transcript = services.get_host_profile(request).parse_transcript(request)
    if requested_location == "local":
        transcript = mark_summary_request(transcript)
    transcript = await services.workspace.attach_to_transcript(transcript)
    transcript = await reclassify_spoofed_metadata(transcript, services.scanner)
    transcript = annotate_instructions(transcript, requested_location, services.tools.intent_matcher)
    # A summary rewords the conversation, so an uncertain text cannot be resolved in a later request.
    second_stage = context.dry or request.requested_model == "cloud" or transcript.background_task == "compaction"
    request_labels = await services.labeller.label_transcript(transcript, second_stage=second_stage)
    if not context.dry:
        await record_instructions(request, request_labels, services)
    return request_labels


def _get_lock(request_labels: RequestLabels, signals: Signals) -> Label:
    """Return the label that keeps the turn local. An instruction in this request has its own cause in the plan."""
    turn_label = request_labels.turn
    if turn_label is MODEL_LOCAL and request_labels.transcript.requested == "local":
        return PUBLIC
    if turn_label is STAY_LOCAL and "local" in signals.intents:
        return PUBLIC
    # The gate reports a detector or store error, so that it shows only if the plan selects the cloud.
    return PUBLIC if turn_label.rule == request_labels.error_code else turn_label


def _build_routing_context(
    requested_model: str, request_labels: RequestLabels, signals: Signals, services: Services
) -> RoutingContext:
    transcript = request_labels.transcript
    conversation = request_labels.conversation
    replies = [part for part in transcript.parts[transcript.turn_start + 1 :] if part.origin == "model"]
    last_calls = get_tool_calls(replies[-1].message) if replies else ()
    calling_model = services.tool_history.models_by_call_id.get(last_calls[0]["id"]) if last_calls else None
    lock = _get_lock(request_labels, signals)
    if lock.public and requested_model == "auto":
        lock = get_recall_lock(transcript)
    corrects_local_turn = signals.misses > 1 and request_labels.follows_local_message(signals.misses)
    return RoutingContext(
        requested_model=requested_model,
        lock=lock,
        reply_withheld=request_labels.is_last_part_withheld("model", "summary"),
        request_withheld=request_labels.is_last_part_withheld("owner") or corrects_local_turn,
        models_in_cooldown=services.health.get_models_in_cooldown(),
        last_model=calling_model or (conversation.model if conversation else None),
        mid_turn=calling_model is not None or (bool(replies) and not request_labels.new_turn),
    )
