"""The `assemble` node: builds the view of the request that a model may see, in that model's wire format."""

import asyncio
import math
from contextlib import suppress

from ivy_router.hosts.metadata import get_host_metadata_label
from ivy_router.nodes.context import RunContext, Services
from ivy_router.privacy.gate import serialize_schema
from ivy_router.privacy.views import build_cloud_view, build_local_view, filter_tool_fields
from ivy_router.providers.base import ModelCapabilities, adapt_view, estimate_request_tokens, find_capability_mismatch
from ivy_router.state.channels import WithheldPart
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import DetectorError, UpstreamError
from ivy_router.state.labels import Level, get_highest_label
from ivy_router.state.messages import TokenBound, has_media
from ivy_router.state.plan import FailedAttempt, Location, PlanStep
from ivy_router.state.request import ChatRequest
from ivy_router.state.request_labels import RequestLabels
from ivy_router.state.request_view import RequestView
from ivy_router.state.transcript import Transcript
from ivy_router.state.turn import PreparedRequest, TurnState, get_current_step, has_current_step, record_failure
from ivy_router.tools.policy import filter_offered_tools

CAPABILITIES_TIMEOUT_SECONDS = 15.0
_RESERVED_OUTPUT_TOKENS = 512  # the part of the context window that workspace text may not use
_AFFINITY_KEY_LENGTH = 200


async def assemble(state: TurnState, context: RunContext) -> TurnState:
    """Prepare the request of the current attempt, or record why its model cannot take it."""
    if not has_current_step(state):
        return {"draft": None}
    services = context.services
    step = get_current_step(state)
    request_labels = state["labelling"]
    transcript = request_labels.transcript
    provider = services.providers[step.model]
    failed_servers = [failure.server_index for failure in state["setbacks"] if failure.model == step.model]
    server_index = services.health.select_server(step.model, _get_affinity_key(transcript), failed_servers)
    if server_index is None:
        return record_failure(state, FailedAttempt(step.model, "assemble", ErrorCode.ASKED_TO_WAIT))
    try:
        async with asyncio.timeout(CAPABILITIES_TIMEOUT_SECONDS):
            capabilities = await provider.get_capabilities(server_index)
        request_labels = await refine_labels(request_labels, step.location, services)
        view = await _build_view(state["request"], request_labels, step, services)
        await _inject_workspace_context(view, state, request_labels, capabilities, services)
        needs_images = any(has_media(part.message) for part in transcript.parts[max(transcript.turn_start, 0) :])
        if code := find_capability_mismatch(view, capabilities, needs_images=needs_images):
            return {"labelling": request_labels, **record_failure(state, FailedAttempt(step.model, "assemble", code))}
        adapt_view(view, capabilities)
        if capabilities.tools:
            services.tools.offer_tools(view, step, state["signals"], request_labels)
        prepared_request = PreparedRequest(
            view=view,
            payload=provider.build_payload(view.body, step.effort),
            server_index=server_index,
            min_prompt_tokens=_estimate_local_prompt_tokens(state["request"], view, transcript, step),
        )
    except (UpstreamError, TimeoutError) as error:
        upstream_error = error if isinstance(error, UpstreamError) else UpstreamError(ErrorCode.NO_REPLY)
        failure = FailedAttempt.from_error(upstream_error, step.model, "assemble", server_index)
        return {"labelling": request_labels, **record_failure(state, failure)}
    return {"labelling": request_labels, "draft": prepared_request}


async def refine_labels(request_labels: RequestLabels, location: Location, services: Services) -> RequestLabels:
    """Resolve uncertain texts: by the second stage for a cloud model, and by assumption for a local one."""
    if location == "cloud":
        return await services.labeller.resolve_uncertain(request_labels)
    return await services.labeller.assume_private(request_labels)


def _get_affinity_key(transcript: Transcript) -> str:
    """Return the text that keeps a conversation on one replica."""
    if transcript.session:
        return transcript.session
    return next((part.user_text[:_AFFINITY_KEY_LENGTH] for part in transcript.parts if part.origin == "owner"), "")


async def _build_view(
    request: ChatRequest, request_labels: RequestLabels, step: PlanStep, services: Services
) -> RequestView:
    config = services.config
    route = config.routing.routes[step.route]
    tools = filter_offered_tools(request.body.get("tools") or [], route, step.location, config.privacy)
    if step.location == "local":
        view = build_local_view(request.body, tools, request_labels)
    else:
        view = build_cloud_view(request.body, [filter_tool_fields(tool) for tool in tools], request_labels)
    if tools:
        with suppress(DetectorError):  # the gate reports the same error
            await _handle_private_tool_schemas(view, step, services)
    return view


async def _handle_private_tool_schemas(view: RequestView, step: PlanStep, services: Services) -> None:
    """Withhold each private tool schema from a cloud model, or add it to the context label of a local model."""
    all_schemas = serialize_schema(view.tools)
    scans = await services.scanner.scan_texts([all_schemas], second_stage=False, prose=False)
    combined_label = scans[all_schemas].label
    if combined_label.public:
        return
    schemas = [serialize_schema(tool) for tool in view.tools]
    scans = await services.scanner.scan_texts(schemas, second_stage=False, prose=False)
    labels = (scans[schema].label for schema in schemas)
    private_labels = {index: label for index, label in enumerate(labels) if not label.public}
    if step.location == "local":
        view.context_label = get_highest_label(view.context_label, combined_label)
        view.private_texts += [schemas[index] for index in private_labels]
    else:
        view.withheld += [
            WithheldPart(f"tools[{index}]", len(schemas[index]), label) for index, label in private_labels.items()
        ]
        view.tools = [tool for index, tool in enumerate(view.tools) if index not in private_labels]


async def _inject_workspace_context(
    view: RequestView,
    state: TurnState,
    request_labels: RequestLabels,
    capabilities: ModelCapabilities,
    services: Services,
) -> None:
    """Add workspace text to `view`, within the route's privacy ceiling and the model's context window."""
    step = get_current_step(state)
    is_local = step.location == "local"
    if is_local:
        view.context_label = get_highest_label(view.context_label, get_host_metadata_label(request_labels))
    max_characters = math.inf
    if capabilities.context_window and request_labels.transcript.private_lines:
        used_tokens = estimate_request_tokens(view.messages, view.tools) + _RESERVED_OUTPUT_TOKENS
        max_characters = (capabilities.context_window - used_tokens) * TokenBound.HIGH  # notes are dense text
    allows_private = is_local and services.config.routing.routes[step.route].ceiling == "private"
    max_level = Level.PRIVATE if allows_private else Level.PUBLIC
    await services.workspace.inject_context(
        view, request_labels, state["signals"].category, max_level, is_local=is_local, max_characters=max_characters
    )


def _estimate_local_prompt_tokens(
    request: ChatRequest, view: RequestView, transcript: Transcript, step: PlanStep
) -> int:
    """Estimate the prompt's size for a local model, or return 0 if the host's prompt is not replaced.

    Such a host compacts by the reported usage, and the next turn may have to fit a local model.
    """
    if not transcript.host_prompt:
        return 0
    if step.location == "local":
        return estimate_request_tokens(view.messages, view.tools)
    token_count = estimate_request_tokens([part.message for part in transcript.parts], request.body.get("tools") or [])
    return token_count + token_count // 4  # the estimate is low, and omits the workspace text of a local model
