"""Applies saved config edits before a request is checked or routed."""

from aiohttp import web
from aiohttp.typedefs import Handler

from ivy_router.gateway.http import RUNTIME, get_max_body_bytes
from ivy_router.gateway.routes.defenseclaw import classify_intent


@web.middleware
async def apply_config_edits(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refresh the runtime, then call `handler` with the current body limit."""
    runtime = request.app[RUNTIME]
    # DefenseClaw forwards the request if its timeout expires, so that route refreshes within its own deadline.
    if request.match_info.handler is not classify_intent:
        await runtime.refresh()
    max_body_bytes = get_max_body_bytes(runtime)
    if request.client_max_size != max_body_bytes:
        request = request.clone(client_max_size=max_body_bytes)
    return await handler(request)
