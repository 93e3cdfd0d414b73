"""The nodes of the router's own tools, and the context of the turn that each call comes from."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from ivy_router.nodes.context import RunContext, Services, is_turn_budget_spent
from ivy_router.privacy.fingerprints import compute_fingerprints
from ivy_router.state.channels import ToolRun
from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.state.errors import StoreError
from ivy_router.state.labels import MODEL_LOCAL, PUBLIC, Label, Level, get_highest_label
from ivy_router.state.masks import MaskTable
from ivy_router.state.messages import (
    ToolCall,
    get_call_arguments,
    get_call_name,
    get_message_text,
    get_tool_calls,
    parse_nested_json,
    unwrap_tool_call,
)
from ivy_router.state.records import LabelLookup, LabelRecord, StoredLabel
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import LOCAL_OUTPUT_RECORD, STICKY, RequestLabels, get_record_label
from ivy_router.state.tool_calls import ToolCallContext, ToolResult
from ivy_router.state.transcript import Transcript, TranscriptPart
from ivy_router.state.turn import ToolLoop, TurnState

_UNKNOWN_CONTEXT_LABEL = Label(Level.SEALED, ErrorCode.UNCHECKED)


async def delegate_work(state: TurnState, context: RunContext) -> TurnState:
    """Run the pending calls to `delegate_work`."""
    return await _run_pending_calls("delegate_work", state, context.services)


async def analyze_image(state: TurnState, context: RunContext) -> TurnState:
    """Run the pending calls to `analyze_image`."""
    return await _run_pending_calls("analyze_image", state, context.services)


async def ivy_web_search(state: TurnState, context: RunContext) -> TurnState:
    """Run the pending calls to `ivy_web_search`."""
    return await _run_pending_calls("ivy_web_search", state, context.services)


def build_turn_call_context(state: TurnState, services: Services) -> ToolCallContext:
    """Build the context of a call that the model of the current attempt wrote."""
    request_labels = state["labelling"]
    transcript = request_labels.transcript
    call_context = ToolCallContext(
        request_labels,
        transcript.user_text,
        is_local_only=(
            state["request"].requested_model == "local"
            or transcript.requested == "local"
            or "local" in state["signals"].intents
        ),
        is_cloud_budget_spent=is_turn_budget_spent(state, services),
        earlier_calls=tuple(services.tools.get_turn_calls(transcript)),
    )
    prepared_request = state["draft"]
    cleared = state["cleared"]
    if prepared_request is None or cleared is None:  # a resumed run could not recompute what the model saw
        return call_context.raise_label(_UNKNOWN_CONTEXT_LABEL)
    return replace(
        call_context,
        writer_private_texts=tuple(prepared_request.view.private_texts),
        writer_context_label=prepared_request.view.context_label,
        masks=cleared.masks,
    )


def record_call_authors(calls: Iterable[ToolCall], state: TurnState, services: Services) -> None:
    """Cache the context of `calls` to client tools, since a host's plugin may pass them back as direct calls."""
    for call in calls:
        name, arguments = unwrap_tool_call(call)
        if subject := _get_call_subject(arguments, include_path=name == "analyze_image"):
            call_context = build_turn_call_context(state, services)
            services.tool_history.author_contexts[subject] = replace(call_context, masks=MaskTable())


async def _run_pending_calls(tool_name: str, state: TurnState, services: Services) -> TurnState:
    """Run each pending call to `tool_name`. The model wrote them all before any result, so any order is valid."""
    loop = state["loop"]
    update: TurnState = {"tool_runs": []}
    for call in [call for call in loop.pending if get_call_name(call) == tool_name]:
        arguments = get_call_arguments(call) or "{}"
        if loop.direct:
            call_context = await _build_direct_call_context(tool_name, arguments, state["request"], services)
            update["labelling"] = call_context.request_labels
        else:
            call_context = build_turn_call_context(state, services)
            completed = [(get_call_name(done), get_call_arguments(done)) for done in loop.done]
            call_context = replace(call_context, earlier_calls=(*call_context.earlier_calls, *completed))
        result = await services.tools.run(tool_name, arguments, call_context)
        update["tool_runs"].append(ToolRun(tool_name, result.service, result.rule or ErrorCode.OK))
        await _record_result_labels(result, call_context.request_labels, services)
        loop = loop.add_result(call, result)
    if loop.direct or loop.pending:
        return update | {"loop": loop}
    return update | _finish_tool_step(state["request"], _sort_results(loop), services)


def _finish_tool_step(request: ChatRequest, loop: ToolLoop, services: Services) -> TurnState:
    """Add the results to `request`, or end the run if the model also called the client's tools."""
    if loop.visible_reply and loop.visible_reply.tool_calls:
        services.tool_history.save(request, loop.visible_reply, loop.hidden_messages, loop.results)
        return {"loop": loop, "outcome": loop.visible_reply}
    step_messages = loop.hidden_messages[-1 - len(loop.done) :]
    body = request.body.copy()
    body["messages"] = [*request.messages, *step_messages]
    return {"loop": loop, "request": replace(request, body=body)}


def _sort_results(loop: ToolLoop) -> ToolLoop:
    """Put the last step's results in call order, since some chat templates pair them by position alone."""
    start = len(loop.hidden_messages) - len(loop.done)
    results_by_id = {message["tool_call_id"]: message for message in loop.hidden_messages[start:]}
    results = (results_by_id[call["id"]] for call in get_tool_calls(loop.hidden_messages[start - 1]))
    return replace(loop, hidden_messages=(*loop.hidden_messages[:start], *results))


async def _record_result_labels(result: ToolResult, request_labels: RequestLabels, services: Services) -> None:
    """Record that the output of a worker or a vision model is as private as its context."""
    if result.context_label.public:
        return
    if result.context_label is MODEL_LOCAL:
        record = LOCAL_OUTPUT_RECORD
    elif result.context_label.rule in (STICKY.rule, LabelRule.CONVERSATION):
        record = LabelRecord(StoredLabel.STICKY)
    else:
        record = LabelRecord(StoredLabel.PRIVATE)
    hasher = services.scanner.hasher
    line_keys = compute_fingerprints(result.generated_text, hasher).line_hashes - request_labels.get_public_keys()
    keys = [compute_fingerprints(result.content, hasher).text_hash, *line_keys]
    with suppress(StoreError):  # the label store queues the records, and blocks egress until they are written
        await services.label_store.save_labels(dict.fromkeys(keys, record), None)


def _get_call_subject(arguments: object, *, include_path: bool) -> str:
    """Return the call's query, task or image path, or an empty string."""
    if not isinstance(arguments, dict):
        return ""
    names = ("query", "task", "path") if include_path else ("query", "task")
    return next((value.strip() for name in names if isinstance(value := arguments.get(name), str)), "")


async def _build_direct_call_context(
    tool_name: str, arguments: str, request: ChatRequest, services: Services
) -> ToolCallContext:
    """Build the context of a client's call. The conversation's record applies to it, and is never written."""
    tool_history = services.tool_history
    user_text = get_message_text(request.messages[0])
    subject = _get_call_subject(parse_nested_json(arguments), include_path=True)
    author_context = tool_history.author_contexts.get(subject)
    # A known author's text is compared with that model's context. Any other text is labelled as the owner's.
    texts = [user_text] if author_context or tool_name == "analyze_image" else [subject, user_text]
    parts = tuple(TranscriptPart("owner", {"role": "user", "content": text}, text) for text in texts)
    transcript = Transcript(parts, session=request.headers.get("x-ivy-session"))
    transcript = await services.workspace.attach_to_transcript(transcript)
    request_labels = await services.labeller.label_transcript(transcript, second_stage=True)
    conversation_key = request_labels.conversation.key if request_labels.conversation else None
    store_error_label = PUBLIC
    try:
        lookup = await services.label_store.look_up_labels((), conversation_key)
    except StoreError as error:
        lookup = LabelLookup()
        store_error_label = Label(Level.PRIVATE, error.code)

    if author_context:
        call_context = replace(author_context, user_text=author_context.user_text or user_text, earlier_calls=())
    else:
        call_context = ToolCallContext(request_labels, user_text)
    if "local" in services.tools.intent_matcher.match(user_text)[0]:
        call_context = replace(call_context, is_local_only=True)
    if (conversation := lookup.conversation) and conversation.turn:
        turn_key = (conversation.key, conversation.turn)
        earlier_calls = tool_history.direct_calls.get(turn_key, ())
        max_tool_steps = services.config.budgets.tool_steps_per_turn
        tool_history.direct_calls[turn_key] = (*earlier_calls[-max_tool_steps:], (tool_name, arguments))
        call_context = replace(call_context, earlier_calls=earlier_calls)
    conversation_label = _get_conversation_label(lookup, has_known_author=author_context is not None)
    return call_context.raise_label(
        request_labels.turn, request_labels.transcript.forced_label, store_error_label, conversation_label
    )


def _get_conversation_label(lookup: LabelLookup, *, has_known_author: bool) -> Label:
    """Return the label for a direct call. An unknown author may have copied any text of the conversation."""
    conversation = lookup.conversation
    if conversation is None:
        return PUBLIC
    level = Level.PUBLIC if has_known_author else get_record_label(lookup.records.get(conversation.key)).level
    is_sticky = conversation.locked_until and conversation.turn <= conversation.locked_until
    return get_highest_label(STICKY if is_sticky else PUBLIC, Label(level, LabelRule.CONVERSATION))
