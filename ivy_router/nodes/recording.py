"""Writes a turn's labels and its conversation record.

A store error never stops a local answer: the label store queues what it could not write, and blocks egress until
the queue is empty.
"""

import time
from contextlib import suppress
from dataclasses import replace

from ivy_router.nodes.context import Services
from ivy_router.privacy.gate import serialize_schema
from ivy_router.privacy.instruction_records import InstructionRecorder
from ivy_router.privacy.label_records import build_reply_records, build_request_records
from ivy_router.state.errors import StoreError
from ivy_router.state.labels import MODEL_LOCAL, Label
from ivy_router.state.records import ConversationRecord, LabelRecord
from ivy_router.state.reply import Reply
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.turn import TurnState


async def record_instructions(request: ChatRequest, request_labels: RequestLabels, services: Services) -> None:
    """Record model `local` and "stay local" before any model is contacted, so that no failure can lose them."""
    detectors = services.scanner.detectors
    is_common_word = detectors.is_common_word if detectors else None
    recorder = InstructionRecorder(request_labels, services.scanner.hasher, is_common_word)
    if records := recorder.build_records(lambda: serialize_schema(request.body.get("tools") or [])):
        await _save_labels(records, request_labels.conversation, request_labels, services)


async def record_request_labels(state: TurnState, services: Services, context_label: Label) -> None:
    """Record the request's labels. It runs before the first token, so that a crash cannot lose them."""
    request_labels = state["labelling"]
    records = build_request_records(request_labels, context_label, services.scanner.hasher)
    records |= request_labels.start_records
    affects_sticky_counter = not request_labels.turn.public and request_labels.turn is not MODEL_LOCAL
    if records or (request_labels.conversation and affects_sticky_counter):
        await _save_labels(records, _build_conversation_record(state), request_labels, services)


async def record_reply_labels(state: TurnState, services: Services, context_label: Label, reply: Reply) -> None:
    """Record the labels of `reply`. It runs before the last chunk, so that the client's next request finds them."""
    answerer = reply.answerer
    for call in reply.tool_calls:
        services.tool_history.models_by_call_id[call["id"]] = answerer.model
    public_schemas = "" if context_label.public else _serialize_public_schemas(state)
    is_provisional = (
        answerer.location == "local" and context_label.public and await services.get_config_error_code() is not None
    )
    request_labels = state["labelling"]
    records = build_reply_records(
        request_labels, context_label, reply, services.scanner.hasher, public_schemas, is_provisional=is_provisional
    )
    conversation = _build_conversation_record(state)
    if conversation:
        conversation = replace(conversation, model=answerer.model)
    await _save_labels(records, conversation, request_labels, services)


async def _save_labels(
    records: dict[int, LabelRecord],
    conversation: ConversationRecord | None,
    request_labels: RequestLabels,
    services: Services,
) -> None:
    # The store gives a full sticky counter to a conversation that has a label and no row, so write both together.
    unsaved_conversation = request_labels.unsaved_conversation
    if conversation is None and unsaved_conversation and unsaved_conversation.key in records:
        conversation = unsaved_conversation
    with suppress(StoreError):
        await services.label_store.save_labels(records, conversation)


def _serialize_public_schemas(state: TurnState) -> str:
    prepared_request = state["draft"]
    if prepared_request is None:
        return ""
    view = prepared_request.view
    return serialize_schema([tool for tool in view.tools if serialize_schema(tool) not in view.private_texts])


def _build_conversation_record(state: TurnState) -> ConversationRecord | None:
    request_labels = state["labelling"]
    signals = state["signals"]
    if request_labels.conversation is None:
        return None
    conversation = replace(request_labels.conversation, difficulty=signals.difficulty)
    if signals.misses and request_labels.new_turn:
        return replace(conversation, misses=signals.misses, missed_at=time.time())
    return conversation
