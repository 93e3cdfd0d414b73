"""The chat route of each protocol, and the dry run of a chat request."""

from aiohttp import web

from ivy_router.gateway.http import RUNTIME, build_json_response
from ivy_router.gateway.protocols.base import ProtocolAdapter, read_chat_request
from ivy_router.gateway.protocols.openai_chat import OpenAIChatAdapter

# Routes that belong to no protocol read the token and encode errors with the default adapter.
DEFAULT_ADAPTER = OpenAIChatAdapter()
ADAPTERS_BY_PATH: dict[str, ProtocolAdapter] = {"/v1/chat/completions": DEFAULT_ADAPTER}

routes = web.RouteTableDef()


@routes.post("/v1/explain")
async def explain_request(request: web.Request) -> web.Response:
    """Report how a Chat Completions request would be routed, without sending it."""
    chat_request = await read_chat_request(request)
    return build_json_response(await request.app[RUNTIME].explain(chat_request))
