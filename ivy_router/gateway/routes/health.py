"""The health check and the model list."""

from aiohttp import web

from ivy_router.config.models import MODEL_ALIASES
from ivy_router.gateway.http import RUNTIME, build_json_response
from ivy_router.gateway.middleware import allow_without_token
from ivy_router.runtime import RouterRuntime
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError
from ivy_router.state.messages import Json

_ISSUE_MESSAGES: dict[str, str] = {
    ErrorCode.CONFIG_INVALID: (
        "the config or a key file is invalid, unreadable or missing: nothing leaves, and local models answer. "
        "The log and `ivy-router check` name the line"
    ),
    ErrorCode.RESTART_REQUIRED: "restart the router to apply the new value of {setting_names}",
    ErrorCode.DETECTOR_FAILED: "not loaded: nothing leaves, and local models answer",
    ErrorCode.STORE_UNREADABLE: "unreadable: nothing leaves, and local models answer",
    ErrorCode.LABELS_LOST: (
        "privacy labels were lost: nothing leaves, and local models answer. Run `ivy-router store recover`"
    ),
    "models_resting": "one or more are in cooldown after failures",
}

routes = web.RouteTableDef()


@routes.get("/health")
@allow_without_token
async def get_health(request: web.Request) -> web.Response:
    """Name each degraded component. The route is unauthenticated, so the details are left to `doctor`."""
    runtime = request.app[RUNTIME]
    if not runtime.loaded.is_set():
        degraded = {"detectors": _ISSUE_MESSAGES[ErrorCode.DETECTOR_FAILED]}
        return build_json_response({"status": "loading", "degraded": degraded}, 503)
    issues = await runtime.get_health_issues()
    setting_names = issues["restart"].detail if "restart" in issues else ""
    degraded = {
        component: _ISSUE_MESSAGES[issue.code].format(setting_names=setting_names)
        for component, issue in issues.items()
    }
    return build_json_response({"status": "degraded" if degraded else "ok", "degraded": degraded})


@routes.get("/v1/models")
async def list_models(request: web.Request) -> web.Response:
    """List the values that a request's `model` accepts."""
    entries = _build_model_entries(request.app[RUNTIME])
    return build_json_response({"object": "list", "data": list(entries.values())})


@routes.get("/v1/models/{name:.+}")
async def get_model(request: web.Request) -> web.Response:
    """Return the entry of the model or alias `name`."""
    entry = _build_model_entries(request.app[RUNTIME]).get(request.match_info["name"])
    if entry is None:
        raise BadRequestError("No model has that name; see /v1/models.", ErrorCode.MODEL_NOT_FOUND, 404)
    return build_json_response(entry)


def _build_model_entries(runtime: RouterRuntime) -> dict[str, Json]:
    chat_models = runtime.config.chat_models
    entries: dict[str, Json] = {
        name: {"id": name, "object": "model", "created": 0, "owned_by": "ivy-router"}
        for name in (*MODEL_ALIASES, *chat_models)
    }
    for name, model in chat_models.items():
        entries[name]["location"] = model.location
        if model.provider == "embedded":
            entries[name]["note"] = "starter"
    return entries
