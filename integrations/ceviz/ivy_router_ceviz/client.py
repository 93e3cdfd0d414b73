"""The HTTP client for the router. It uses `http.client`, which reads no proxy variable and follows no redirect."""

import json
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTP_PORT, HTTPS_PORT, HTTPConnection, HTTPException, HTTPSConnection
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from ivy_router_ceviz.settings import PluginError, Settings

_MAX_RESPONSE_BYTES = 65536
_MIN_TIMEOUT_SECONDS = 0.001
_JOB_FIELDS = ("transcript", "status", "outcome", "created_at")


def fetch_verdict(settings: Settings, request: Mapping[str, Any], deadline: float) -> dict[str, Any]:
    """Return the router's verdict on `request`. Raise `PluginError` on failure, or at the monotonic time `deadline`."""
    jobs = [{name: job.get(name) for name in _JOB_FIELDS} for job in request.get("recent_jobs") or ()]
    command = {"transcript": request["transcript"], "continuation": request.get("continuation"), "recent_jobs": jobs}
    headers = {"Authorization": f"Bearer {settings.read_token()}", "Content-Type": "application/json"}
    path = urlsplit(settings.url).path.rstrip("/").removesuffix("/v1") + "/v1/ceviz/route"
    timeout_seconds = max(deadline - time.monotonic(), _MIN_TIMEOUT_SECONDS)
    try:
        with closing(_create_connection(settings.url, timeout_seconds)) as connection:
            connection.connect()
            # A socket timeout restarts with every byte received, so a timer enforces the overall deadline.
            deadline_timer = threading.Timer(deadline - time.monotonic(), _shut_down_socket, [connection.sock])
            deadline_timer.start()
            try:
                connection.request("POST", path, json.dumps(command).encode(), headers)
                with connection.getresponse() as response:
                    body = response.read(_MAX_RESPONSE_BYTES)
            finally:
                deadline_timer.cancel()
    except (OSError, HTTPException) as error:
        raise PluginError(f"no response from the service ({type(error).__name__}); is `ivy-router serve` up?") from None
    if response.status != HTTPStatus.OK:
        setting_name = "token" if response.status == HTTPStatus.UNAUTHORIZED else "`url`"
        raise PluginError(f"the service returned HTTP {response.status}; check the {setting_name}")
    verdict: dict[str, Any] = json.loads(body)
    return verdict


def _create_connection(url: str, timeout_seconds: float) -> HTTPConnection:
    parts = urlsplit(url)
    if parts.hostname and parts.scheme == "https":
        return HTTPSConnection(parts.hostname, parts.port or HTTPS_PORT, timeout=timeout_seconds)
    if parts.hostname and parts.scheme == "http" and _is_loopback(parts.hostname):
        return HTTPConnection(parts.hostname, parts.port or HTTP_PORT, timeout=timeout_seconds)
    raise PluginError("`url` must be https://, or http:// on loopback")


def _is_loopback(hostname: str) -> bool:
    with suppress(ValueError):
        return ip_address(hostname).is_loopback
    return hostname == "localhost"


def _shut_down_socket(connected_socket: socket.socket) -> None:
    with suppress(OSError):
        connected_socket.shutdown(socket.SHUT_RDWR)
