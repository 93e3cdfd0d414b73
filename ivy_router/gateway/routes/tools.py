"""Direct calls to the router's tools."""

from aiohttp import web

from ivy_router.gateway.http import RUNTIME, build_json_response, read_json
from ivy_router.state.errors import BadRequestError

routes = web.RouteTableDef()


@routes.post("/v1/tools/{name}")
async def call_tool(request: web.Request) -> web.Response:
    """Run the tool `name` with the body as its arguments."""
    session_id = request.headers.get("x-ivy-session", "")
    if not session_id.isprintable():
        raise BadRequestError("X-Ivy-Session is not printable UTF-8.")
    arguments = await read_json(request)
    result = await request.app[RUNTIME].call_tool(request.match_info["name"], arguments, session_id)
    return build_json_response(result)
