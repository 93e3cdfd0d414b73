"""Checks Host, Origin and the token before any route runs, and converts exceptions to content-free error responses."""

import hmac
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from ivy_router.gateway.http import RUNTIME, sanitize_error
from ivy_router.gateway.protocols.base import build_error_response, get_adapter
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError

_unauthenticated_handlers: set[Handler] = set()


def allow_without_token[HandlerT: Handler](handler: HandlerT) -> HandlerT:
    """Exempt `handler` from the token check. It must spend nothing, and read and reveal no user data."""
    _unauthenticated_handlers.add(handler)
    return handler


@web.middleware
async def guard_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Check `request` and call `handler`. Return any exception as an error in the protocol of the route."""
    try:
        _check_host_and_origin(request)
        if request.match_info.handler not in _unauthenticated_handlers:
            _check_token(request)
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        message = "No such route. The base URL ends in /v1; see /openapi.json."
        headers = {"allow": error.headers["allow"]} if "allow" in error.headers else None
        return build_error_response(request, BadRequestError(message, ErrorCode.NO_ROUTE, error.status), headers)
    except Exception as error:
        response = build_error_response(request, sanitize_error(error))
        if response.status == web.HTTPRequestEntityTooLarge.status_code:
            # aiohttp drops the connection if it cannot drain the body in time, so the client must not reuse it.
            response.force_close()
        return response


def _check_token(request: web.Request) -> None:
    adapter = get_adapter(request)
    token = adapter.extract_token(request.headers)
    expected_token = request.app[RUNTIME].credentials.get_token()
    if token is None or not hmac.compare_digest(token.encode(errors="replace"), expected_token.encode()):
        hint = f"Send `{adapter.token_header_example}`: $IVY_ROUTER_TOKEN, or the `token` file in the state directory."
        raise BadRequestError(hint, ErrorCode.INVALID_API_KEY, 401)


def _check_host_and_origin(request: web.Request) -> None:
    """Reject web pages, which can reach loopback from the owner's browser, directly or by DNS rebinding."""
    allowed_hosts = request.app[RUNTIME].config.server.allowed_hosts
    host = request.headers.get("host", "localhost")
    if not _is_allowed_host(_parse_hostname(f"//{host}"), allowed_hosts):
        message = "The Host header does not name this router. Add it to `server.allowed_hosts`."
        raise BadRequestError(message, ErrorCode.BAD_HOST, 403)

    origin = request.headers.get("origin")
    if origin is None or origin.partition("://")[2] == host:
        return
    if _parse_hostname(origin) not in map(str.lower, allowed_hosts):
        message = "Pages on other sites may not call the router (`server.allowed_hosts`)."
        raise BadRequestError(message, ErrorCode.BAD_ORIGIN, 403)


def _parse_hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_allowed_host(hostname: str, allowed_hosts: Collection[str]) -> bool:
    if hostname in ("127.0.0.1", "localhost") or hostname in map(str.lower, allowed_hosts):
        return True
    try:
        ip_address(hostname)  # DNS rebinding needs a name, so any IP address is safe.
    except ValueError:
        return False
    return True
