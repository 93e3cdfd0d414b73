"""The HTTP application: its routes, protocol adapters and middleware."""

from aiohttp import web

from ivy_router.gateway.http import RUNTIME, get_max_body_bytes
from ivy_router.gateway.middleware import guard_request
from ivy_router.gateway.protocols.base import install_adapters
from ivy_router.gateway.reloading import apply_config_edits
from ivy_router.gateway.routes import ceviz, chat, dashboard, defenseclaw, embeddings, health, openapi, tools
from ivy_router.runtime import RouterRuntime


def build_app(runtime: RouterRuntime) -> web.Application:
    """Build the application that serves `runtime`. Raise `ConfigError` if the token cannot be read or created."""
    app = web.Application(middlewares=[apply_config_edits, guard_request], client_max_size=get_max_body_bytes(runtime))
    app[RUNTIME] = runtime
    runtime.credentials.get_token()  # Create the token file before the first request.
    install_adapters(app, chat.ADAPTERS_BY_PATH, chat.DEFAULT_ADAPTER)
    for module in (chat, embeddings, health, tools, dashboard, defenseclaw, ceviz, openapi):
        app.add_routes(module.routes)
    return app
