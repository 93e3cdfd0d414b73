"""The composition root: builds the services from a config, reloads them after an edit, and runs the graph."""

from ivy_router.runtime.router_runtime import RouterRuntime
from ivy_router.runtime.services import ServiceOverrides

__all__ = ["RouterRuntime", "ServiceOverrides"]
