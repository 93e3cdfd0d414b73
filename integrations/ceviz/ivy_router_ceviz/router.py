"""The implementation of Ceviz's router contract v1."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ivy_router_ceviz.client import fetch_verdict
from ivy_router_ceviz.model_catalog import ModelCatalog
from ivy_router_ceviz.selection import select_route
from ivy_router_ceviz.settings import PluginError, Settings, read_settings

_DEFAULT_HOST_TIMEOUT_MS = 1500
_MIN_HOST_TIMEOUT_MS = 50
_MAX_HOST_TIMEOUT_MS = 10_000
_HOST_TIMEOUT_FRACTION = 0.7  # The plugin returns before Ceviz's own timeout expires.

logger = logging.getLogger("ivy_router_ceviz")


class IvyRouter:
    """The Ceviz router. No method raises: a failure is logged, and the command stays on the agent's default model."""

    api_version = 1

    def __init__(self, host: Mapping[str, Any]) -> None:
        self._host = host
        self._catalogs_by_agent: dict[str, ModelCatalog] = {}

    def prepare(self) -> None:
        """Start refreshing the default agent's model list, if it has expired."""
        with _log_exceptions():
            self._get_configured_models(read_settings(self._get_state_directory()), agent=None)

    def route(self, request: Mapping[str, Any]) -> dict[str, str] | None:
        """Return the routing result for the command in `request`, or None to use the agent's default model."""
        result = None

        def compute_result(deadline: float) -> None:
            nonlocal result
            with _log_exceptions():
                settings = read_settings(self._get_state_directory())
                verdict = fetch_verdict(settings, request, deadline)
                result = select_route(verdict, settings, self._get_configured_models(settings, request.get("agent")))

        with _log_exceptions():
            timeout_seconds = self._get_host_timeout_ms() / 1000 * _HOST_TIMEOUT_FRACTION
            deadline = time.monotonic() + timeout_seconds
            # DNS lookups and disk reads have no timeout parameter, so the work runs on a thread.
            worker = threading.Thread(target=compute_result, args=[deadline], name="ivy-route", daemon=True)
            worker.start()
            worker.join(timeout_seconds)
        return result

    def _get_state_directory(self) -> Path:
        return Path(self._host["state_dir"]).expanduser()

    def _get_configured_models(self, settings: Settings, agent: str | None) -> list[str]:
        agent_name = agent or self._host.get("agent") or "main"
        catalog = self._catalogs_by_agent.setdefault(agent_name, ModelCatalog(self._get_state_directory(), agent_name))
        return catalog.get_models(settings.openclaw)

    def _get_host_timeout_ms(self) -> int:
        for raw_value in (self._host.get("routing_timeout_ms"), os.environ.get("WATCH_CEVIZ_ROUTER_TIMEOUT_MS")):
            if raw_value:
                with suppress(ValueError):
                    return min(max(int(raw_value), _MIN_HOST_TIMEOUT_MS), _MAX_HOST_TIMEOUT_MS)
        return _DEFAULT_HOST_TIMEOUT_MS


def create(host: Mapping[str, Any]) -> IvyRouter:
    """Create the router for Ceviz's `host` context. This is the `ceviz.routers` entry point."""
    router = IvyRouter(host)
    router.prepare()  # Older releases of Ceviz never call it.
    return router


@contextmanager
def _log_exceptions() -> Iterator[None]:
    try:
        yield
    except PluginError as error:
        logger.warning("ivy-router: %s", error)
    except Exception as error:  # Its message may quote the command, so only its type is logged.
        logger.warning("ivy-router: %s", type(error).__name__)
