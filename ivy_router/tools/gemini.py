"""Gemini's native API, for grounded web search and image description."""

from functools import partial
from typing import NamedTuple

from ivy_router.config.tools import ServiceConfig
from ivy_router.egress.http import IMAGE_SLOT, HttpResponse
from ivy_router.providers.errors import require_success
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import Json
from ivy_router.state.reply import Usage
from ivy_router.state.tool_calls import Source, ToolCallContext
from ivy_router.tools.channels import build_service_channel
from ivy_router.tools.client import ToolClient, read_json_body, send_with_retries
from ivy_router.tools.formatting import build_source


class GeminiAnswer(NamedTuple):
    """The generated text, and the web pages in which it is grounded."""

    text: str
    sources: list[Source]


async def query_gemini(
    prompt: str,
    service: ServiceConfig,
    call_context: ToolCallContext,
    client: ToolClient,
    *,
    image: bytes | None = None,
) -> GeminiAnswer:
    """Send `prompt` with the JPEG `image`. If there is no image, enable Google Search grounding instead."""
    parts: list[Json] = [{"text": prompt}]
    payload: Json = {"contents": [{"role": "user", "parts": parts}]}
    if image is None:
        payload["tools"] = [{"google_search": {}}]
    else:
        parts.append({"inlineData": {"mimeType": "image/jpeg", "data": IMAGE_SLOT}})
    cleared = await client.clear(payload, build_service_channel(service).name, call_context, image=image)
    path = service.path_template.format(model=service.model.removeprefix("models/"))
    headers = {"x-goog-api-key": client.require_key(service.key_variable)}
    send_request = partial(client.http.send, cleared, path, headers=headers)
    return await send_with_retries(service, send_request, _parse_response)


async def _parse_response(response: HttpResponse) -> GeminiAnswer:
    await require_success(response)
    body = await read_json_body(response)
    if usage := body.get("usageMetadata"):
        output_tokens = int(usage.get("candidatesTokenCount", 0)) + int(usage.get("thoughtsTokenCount", 0))
        response.reservation.usage = Usage(int(usage.get("promptTokenCount", 0)), output_tokens)

    candidate = (body.get("candidates") or [{}])[0]
    parts = (candidate.get("content") or {}).get("parts") or []
    text = "".join(part.get("text", "") for part in parts if not part.get("thought")).strip()
    if not text:
        is_blocked = body.get("promptFeedback") or candidate.get("finishReason") not in (None, "STOP")
        raise UpstreamError(ErrorCode.BLOCKED if is_blocked else ErrorCode.EMPTY_REPLY)

    grounding_chunks = (candidate.get("groundingMetadata") or {}).get("groundingChunks") or []
    pages = [chunk.get("web") or {} for chunk in grounding_chunks]
    sources = [source for page in pages if (source := build_source(page.get("title"), page.get("uri")))]
    return GeminiAnswer(text, sources)
