"""Validation of tool arguments, and the JSON Schemas that are offered to models."""

from pydantic import ValidationError

from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError
from ivy_router.state.messages import Function, Json
from ivy_router.tools.arguments import ToolArguments
from ivy_router.tools.definitions import TOOL_DEFINITIONS

ARGUMENT_MODELS: dict[str, type[ToolArguments]] = {
    name: definition.arguments_model for name, definition in TOOL_DEFINITIONS.items()
}

# Only a direct call needs these: during a turn, the router has the user's message itself.
_DIRECT_CALL_FIELDS = ("message", "category")


def parse_arguments(name: str, raw_arguments: object) -> ToolArguments:
    """Validate `raw_arguments` for the tool `name`.

    Raises `BadRequestError`, which names the invalid field and never its value.
    """
    arguments_model = ARGUMENT_MODELS[name]
    try:
        return arguments_model.model_validate(raw_arguments)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        fields = arguments_model.model_fields
        location = first_error["loc"]
        # An unknown field's name is request content.
        invalid_field = location[0] if location and location[0] in fields else "arguments"
        field_names = ", ".join(sorted(fields, key=lambda field_name: not fields[field_name].is_required()))
        message = f"{invalid_field}: {first_error['msg']}. `{name}` takes: {field_names}."
        raise BadRequestError(message, ErrorCode.BAD_ARGUMENTS) from None


def build_tool_schema(name: str) -> Function:
    """Return the function definition of the tool `name`, with plain types and its required parameters first."""
    schema = ARGUMENT_MODELS[name].model_json_schema()
    required_fields = schema["required"]
    field_names = sorted(schema["properties"], key=lambda field_name: field_name not in required_fields)
    properties = {
        field_name: _simplify_property(schema["properties"][field_name])
        for field_name in field_names
        if field_name not in _DIRECT_CALL_FIELDS
    }
    parameters = {"type": "object", "properties": properties, "required": required_fields}
    return {"name": name, "description": schema["description"], "parameters": parameters}


def _simplify_property(property_schema: Json) -> Json:
    """Keep the description, and the `type` and `enum` of the first alternative."""
    first_alternative = property_schema.get("anyOf", [property_schema])[0]
    simplified = {key: value for key, value in first_alternative.items() if key in ("type", "enum")}
    return simplified | {"description": property_schema["description"]}
