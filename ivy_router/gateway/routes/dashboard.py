"""The dashboard's static files, its content-free data, and the metrics."""

from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from ivy_router.config.models import ModelConfig
from ivy_router.gateway.http import RUNTIME, build_json_response
from ivy_router.gateway.middleware import allow_without_token
from ivy_router.graph.drawing import svg
from ivy_router.runtime import RouterRuntime
from ivy_router.state.channels import BudgetCounter
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError, StoreError
from ivy_router.state.events import TurnEvent
from ivy_router.state.messages import Json
from ivy_router.telemetry.statistics import TurnStatistics, describe_decision

_MICROSECONDS_PER_SECOND = 1e6
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_SECURITY_HEADERS = {
    "content-security-policy": _CONTENT_SECURITY_POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}

routes = web.RouteTableDef()


@routes.get("/")
@routes.get("/dashboard/static/{name}")
@allow_without_token
async def get_static_file(request: web.Request) -> web.Response:
    """Return the static file `name`. It holds no data: the page fetches all of that with the token."""
    name = request.match_info.get("name", "index.html")
    content = load_static_files().get(name)
    if content is None:
        raise web.HTTPNotFound
    content_type = _CONTENT_TYPES[PurePath(name).suffix]
    return web.Response(body=content, content_type=content_type, charset="utf-8", headers=_SECURITY_HEADERS)


@routes.get("/dashboard/status")
async def get_status(request: web.Request) -> web.Response:
    """Return the status, and the recent turns that ended after the timestamp in the query parameter `after`."""
    runtime = request.app[RUNTIME]
    try:
        after_timestamp = float(request.query.get("after", 0))
    except ValueError:
        raise BadRequestError("`after` must be a timestamp in seconds, such as the `at` of a turn.") from None
    status = await _build_status(runtime)
    status["turns"] = [_serialize_turn(turn) for turn in runtime.recorder.recent if turn.at > after_timestamp]
    return build_json_response(status, headers=_SECURITY_HEADERS)


@routes.get("/dashboard/graph")
async def get_graph_svg(request: web.Request) -> web.Response:
    """Draw the graph with the path in `trail` (`node:microseconds,...`). `cut` means that the run did not finish."""
    try:
        entries = [entry.split(":") for entry in request.query.get("trail", "").split(",") if entry]
        node_timings = [(node, int(microseconds) / _MICROSECONDS_PER_SECOND) for node, microseconds in entries]
        markup = svg([node for node, _ in node_timings], node_timings, ended="cut" not in request.query)
    except ValueError, OverflowError:
        raise BadRequestError("`trail` must list the graph's nodes, as in `classify:120,decide:15`.") from None
    return web.Response(text=markup, content_type=_CONTENT_TYPES[".svg"], headers=_SECURITY_HEADERS)


@routes.get("/metrics")
async def get_metrics(request: web.Request) -> web.Response:
    """Return the metrics in the Prometheus text format."""
    from ivy_router.gateway.metrics import render_metrics  # Keeps prometheus_client out of the startup time.

    runtime = request.app[RUNTIME]
    body = render_metrics(runtime.recorder.statistics, await _build_status(runtime))
    return web.Response(body=body, headers={"content-type": "text/plain; version=0.0.4; charset=utf-8"})


@cache
def load_static_files() -> dict[str, bytes]:
    """Return the content of each static file, by name."""
    directory = files("ivy_router.gateway") / "static"
    return {
        file.name: file.read_bytes() for file in directory.iterdir() if PurePath(file.name).suffix in _CONTENT_TYPES
    }


def _serialize_turn(turn: TurnEvent) -> Json:
    reason = describe_decision(turn.decided) if turn.decided else None
    return asdict(turn) | {"seconds": turn.seconds, "why": reason}


async def _build_status(runtime: RouterRuntime) -> Json:
    recorder = runtime.recorder
    journal = recorder.journal
    usage: dict[BudgetCounter, float] = {}
    with suppress(StoreError):  # The health issues report it.
        usage = await runtime.budgets.get_usage_today()
    health_issues = await runtime.describe_health_issues()
    if journal and journal.error_message:
        health_issues["journal"] = f"losing events: {journal.error_message}"
    limits = runtime.config.budgets.limits
    return {
        "started_at": recorder.started_at,
        "loaded": runtime.loaded.is_set(),
        "problems": health_issues,
        "totals": recorder.statistics.get_totals(),
        "budgets": {name: {"used": usage.get(name), "ceiling": limit} for name, limit in limits.items()},
        "models": {model.name: _build_model_status(model, runtime) for model in runtime.config.models},
        "journal": {"on": journal is not None, "lost": journal.lost_count if journal else 0},
    }


def _build_model_status(model: ModelConfig, runtime: RouterRuntime) -> Json:
    """Describe the health of `model` from past turns, without probing it."""
    health = runtime.services.health
    last_failure = next((server.last_failure for server in health.servers[model.name] if server.last_failure), None)
    if model.name in health.get_models_in_cooldown():
        state = "resting"
    elif last_failure:
        state = "failing"
    elif _has_model_succeeded(model.name, runtime.recorder.statistics):
        state = "ok"
    else:
        state = "untried"
    return {
        "provider": model.provider,
        "model": model.model,
        "location": model.location,
        "starter": model.provider == "embedded",
        "answers": model.name in runtime.config.chat_models,
        "state": state,
        "last_failure": last_failure,
    }


def _has_model_succeeded(model_name: str, statistics: TurnStatistics) -> bool:
    """Return whether `model_name` has answered a turn or completed a delegation."""
    has_answered = any(outcome == "answered" and name == model_name for outcome, _, name, _ in statistics.turns)
    return has_answered or ("delegate_work", f"delegate_work {model_name}", ErrorCode.OK) in statistics.tools
