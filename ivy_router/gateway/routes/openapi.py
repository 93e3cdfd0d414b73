"""The OpenAPI document, generated from the types that validate each request."""

from functools import cache
from importlib.metadata import version
from typing import Any

from aiohttp import web
from pydantic import TypeAdapter

from ivy_router.gateway.http import build_json_response
from ivy_router.gateway.middleware import allow_without_token
from ivy_router.gateway.routes.embeddings import EMBEDDINGS_BODY
from ivy_router.state.messages import Json
from ivy_router.state.request import CHAT_BODY
from ivy_router.tools.schemas import ARGUMENT_MODELS

_STRING: Json = {"type": "string"}
_ARRAY: Json = {"type": "array"}
_SESSION_HEADER = {"name": "X-Ivy-Session", "in": "header", "description": "Names a conversation.", "schema": _STRING}

routes = web.RouteTableDef()


@routes.get("/openapi.json")
@allow_without_token
async def get_openapi_document(request: web.Request) -> web.Response:
    """Return the OpenAPI document."""
    return build_json_response(build_openapi_document())


@cache
def build_openapi_document() -> Json:
    """Build the OpenAPI 3.1 document, which does not depend on the config."""
    body_types: dict[str, TypeAdapter[Any]] = {"chat": CHAT_BODY, "embeddings": EMBEDDINGS_BODY}
    body_types |= {name: TypeAdapter(argument_model) for name, argument_model in ARGUMENT_MODELS.items()}
    schemas_by_key, definitions = TypeAdapter.json_schemas(
        [(name, "validation", body_type) for name, body_type in body_types.items()],
        ref_template="#/components/schemas/{model}",
    )
    body_schemas = {name: schema for (name, _), schema in schemas_by_key.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "ivy-router", "version": version("ivy-router")},
        "security": [{"token": []}],
        "paths": _build_paths(body_schemas),
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_paths(body_schemas: dict[str, Json]) -> Json:
    completion: Json = _build_json_content(id=_STRING, model=_STRING, choices=_ARRAY) | {"text/event-stream": {}}
    explanation = _build_json_content(
        location={"enum": ["local", "cloud", "refused"]},
        model={"type": ["string", "null"]},
        route=_STRING,
        category=_STRING,
        sensitivity={"enum": ["public", "private", "sealed"]},
        difficulty={"type": "number", "minimum": 0, "maximum": 1},
        escalation={"enum": [0, 1, 2]},
        reason=_STRING,
        withheld=_ARRAY,
        masked=_ARRAY,
        payload={"type": ["object", "null"]},
    )
    embeddings = _build_json_content(data=_ARRAY, model=_STRING)
    tool_result = _build_json_content(ok={"type": "boolean"}, content=_STRING)
    tool_paths = {
        f"/v1/tools/{name}": _build_post_item(f"Run {name}, if the config enables it.", body_schemas[name], tool_result)
        for name in ARGUMENT_MODELS
    }
    health = _build_json_content(status=_STRING, degraded={"type": "object"})
    health_operation = _build_operation("List the degraded components.", health)
    health_operation["security"] = []
    health_operation["responses"]["503"] = {"description": "The detectors are loading.", "content": health}
    return {
        "/v1/chat/completions": _build_post_item("Answer a turn.", body_schemas["chat"], completion),
        "/v1/explain": _build_post_item("A dry run of the same body.", body_schemas["chat"], explanation),
        "/v1/embeddings": _build_post_item("Local embeddings.", body_schemas["embeddings"], embeddings),
        **tool_paths,
        "/v1/models": {"get": _build_operation("The values that `model` accepts.", _build_json_content(data=_ARRAY))},
        "/metrics": {"get": _build_operation("Prometheus metrics.", {"text/plain": {}})},
        "/health": {"get": health_operation},
    }


def _build_post_item(summary: str, body_schema: Json, response_content: Json) -> Json:
    request_body = {"required": True, "content": {"application/json": {"schema": body_schema}}}
    operation = _build_operation(summary, response_content)
    return {"post": operation | {"requestBody": request_body, "parameters": [_SESSION_HEADER]}}


def _build_operation(summary: str, response_content: Json) -> Json:
    error_content = _build_json_content(error=_build_object_schema(message=_STRING, type=_STRING, code=_STRING))
    responses = {
        "200": {"description": "Success.", "content": response_content},
        "default": {"description": "An error in OpenAI's format, with a hint.", "content": error_content},
    }
    return {"summary": summary, "responses": responses}


def _build_json_content(**properties: Json) -> Json:
    return {"application/json": {"schema": _build_object_schema(**properties)}}


def _build_object_schema(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}
