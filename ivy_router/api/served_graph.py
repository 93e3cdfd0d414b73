"""The graph that `langgraph.json` names: the router's graph, bound to a `Router` with the default config."""

import threading
from functools import cache

from ivy_router.api.router import Router, RouterHost
from ivy_router.graph.builder import get_router_graph

_router_lock = threading.Lock()


@cache
def _create_router() -> Router:
    return Router()


def get_router() -> Router:
    """Return the graph's router. It is created by the first run, so that importing this module reads no config."""
    with _router_lock:
        return _create_router()


graph = get_router_graph().bind_host(lambda: RouterHost(get_router()))
