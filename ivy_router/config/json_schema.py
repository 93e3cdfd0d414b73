"""Adapts the JSON Schema of `Config` to the config file, in which defaults and short forms are not yet expanded."""

from typing import NamedTuple

from ivy_router.config.base import COMMENT_KEY_PREFIX
from ivy_router.config.defenseclaw import BLOCK_ONLY_KEYS, MAX_TIMEOUT_MS, SUPPORTED_VERSION
from ivy_router.state.messages import Json

_STRING_SCHEMA = {"type": "string"}
_COMMENT_KEY_SCHEMA = {"pattern": f"^{COMMENT_KEY_PREFIX}"}


class _BlockProperty(NamedTuple):
    schema: Json
    description: str


def convert_to_file_schema(schema: Json) -> Json:
    """Return the schema of the config file. `schema` is pydantic's schema of `Config`, and is modified in place."""
    definitions = schema["$defs"]
    properties = schema["properties"]
    definitions["ModelConfig"] |= {
        "required": ["name", "provider"],
        "if": {"properties": {"provider": {"const": "embedded"}}},
        "else": {"required": ["model"]},
    }
    del definitions["Route"]["required"]  # An override of a built-in route can set any subset of the keys.
    _allow_short_forms(definitions)

    definitions["DefenseClawBlock"] = _build_defenseclaw_schema(definitions)
    routing_reference = properties["routing"].pop("$ref")
    properties["routing"]["anyOf"] = [{"$ref": routing_reference}, {"$ref": "#/$defs/DefenseClawBlock"}]

    # The required model can be at the top level or in a DefenseClaw block.
    del schema["required"]
    del properties["models"]["minItems"]
    models_required = {"required": ["models"], "properties": {"models": {"type": "array", "minItems": 1}}}
    schema["anyOf"] = [models_required, {"required": ["routing"], "properties": {"routing": models_required}}]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def _allow_short_forms(definitions: Json) -> None:
    services_schema = definitions["ImageConfig"]["properties"]["services"]
    keyed_by_name_schema = {"type": "object", "not": {"required": ["name"]}}
    service_forms = [_STRING_SCHEMA, services_schema.pop("items"), keyed_by_name_schema]
    del services_schema["type"]
    services_schema["anyOf"] = [{"type": "array", "items": {"anyOf": service_forms}}, *service_forms]

    for tool_schema in definitions["ToolsConfig"]["properties"].values():
        tool_schema["anyOf"].append({"type": "boolean"})

    routing_schema = definitions["RoutingConfig"]
    for key in ("categories", "intents"):
        mapping_schema = routing_schema["properties"][key]
        mapping_schema["propertyNames"] = {"anyOf": [mapping_schema["propertyNames"], _COMMENT_KEY_SCHEMA]}
        mapping_schema["patternProperties"] = routing_schema["patternProperties"]


def _build_defenseclaw_schema(definitions: Json) -> Json:
    """Return the schema of a DefenseClaw block, which can also contain the keys of `RoutingConfig`."""
    routing_schema = definitions["RoutingConfig"]
    block_properties = _build_block_properties(definitions)
    routing_properties = {
        f"^{key}$": {"$ref": f"#/$defs/RoutingConfig/properties/{key}"}
        for key in routing_schema["properties"]
        if key not in block_properties
    }
    value_schemas = {key: _allow_unset(entry.schema, definitions) for key, entry in block_properties.items()}
    return {
        "type": "object",
        "anyOf": [{"required": [key]} for key in BLOCK_ONLY_KEYS],
        "properties": {key: {"description": entry.description} for key, entry in block_properties.items()},
        "allOf": [{"properties": value_schemas}],
        "patternProperties": routing_schema["patternProperties"] | routing_properties,
        "additionalProperties": False,
    }


def _build_block_properties(definitions: Json) -> dict[str, _BlockProperty]:
    routing_schema = definitions["RoutingConfig"]
    model_properties = definitions["ModelConfig"]["properties"] | {"capabilities": {"type": "array"}}
    model_schema = definitions["ModelConfig"] | {"properties": model_properties}
    timeout_schema = {"type": "integer", "minimum": 0, "maximum": MAX_TIMEOUT_MS}
    remote_schema = routing_schema | {
        "title": "Remote",
        "description": "DefenseClaw's remote router.",
        "properties": {"endpoint": _STRING_SCHEMA, "timeout_ms": timeout_schema},
    }
    return {
        "enabled": _BlockProperty(
            {"type": "boolean"}, "`false` ignores the block's models and rules, and disables routing."
        ),
        "version": _BlockProperty(_STRING_SCHEMA | {"enum": [SUPPORTED_VERSION]}, "The only supported version."),
        "port": _BlockProperty({"type": "integer"}, "The port of DefenseClaw's sidecar. Ignored."),
        "algorithm": _BlockProperty(_STRING_SCHEMA, "Ignored: models are tried in order."),
        "remote": _BlockProperty(remote_schema, "`endpoint` and `timeout_ms`. Converted to a `vllm` advisor."),
        "models": _BlockProperty({"type": "array", "items": model_schema}, "Appended to the top-level `models`."),
        "signals": _BlockProperty(
            routing_schema["properties"]["signals"], "As in RoutingConfig, whose other keys are also accepted."
        ),
        "decisions": _BlockProperty(routing_schema["properties"]["decisions"], "As in RoutingConfig."),
    }


def _allow_unset(schema: Json, definitions: Json) -> Json:
    """Return a copy of `schema` that accepts null or an empty string, DefenseClaw's unset values, at any depth."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    result = dict(schema)
    if "items" in schema:
        result["items"] = _allow_unset(schema["items"], definitions)
    if "properties" in schema:
        result["properties"] = {key: _allow_unset(child, definitions) for key, child in schema["properties"].items()}
    return {"if": {"enum": [None, ""]}, "else": result}
