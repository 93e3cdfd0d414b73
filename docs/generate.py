"""Writes the config reference, the command reference and the config's JSON Schema. Run by `make docs`."""

import json
from collections.abc import Iterator
from pathlib import Path

import click

from ivy_router.cli.main import main
from ivy_router.config.loader import build_config_schema
from ivy_router.state.messages import Json

DOCS_DIRECTORY = Path(__file__).parent
GENERATED_NOTICE = "<!-- Written by `make docs`. Edit the source, not this page. -->"
HELP_WIDTH = 110


def format_type(field: Json, definitions: Json) -> str:
    """Return the type of the JSON Schema `field` as Markdown. `definitions` resolves its references."""
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        if "properties" in definitions[name]:
            return f"[{name}](#{name.lower()})"
        return format_type(definitions[name], definitions)
    if alternatives := field.get("anyOf"):
        return " or ".join(format_type(option, definitions) for option in alternatives if option.get("type") != "null")
    if "enum" in field:
        return ", ".join(f"`{value}`" for value in field["enum"])
    if "const" in field:
        return f"`{field['const']}`"
    if field.get("type") == "array":
        return f"list of {format_type(field['items'], definitions)}"
    if field.get("type") == "object":
        pattern_schemas = field.get("patternProperties", {}).values()
        value_schema = field.get("additionalProperties") or next(iter(pattern_schemas), {})
        return f"map to {format_type(value_schema, definitions)}" if isinstance(value_schema, dict) else "map"
    return field.get("type", "any")


def format_default(field: Json) -> str:
    """Return the default value of `field` as Markdown, or an empty string if it has none."""
    if field.get("default") is None:
        return ""
    return f"`{json.dumps(field['default'], ensure_ascii=False)}`"


def render_section(title: str, section_schema: Json, definitions: Json) -> Iterator[str]:
    """Yield a heading and a table with one row for each key of `section_schema`."""
    yield f"\n## {title}\n\n| Key | Type | Default | Meaning |\n|---|---|---|---|"
    required_keys = section_schema.get("required", ())
    for key, field in section_schema["properties"].items():
        default = "required" if key in required_keys else format_default(field)
        description = " ".join(field.get("description", "").split()).replace("|", "\\|")
        yield f"| `{key}` | {format_type(field, definitions)} | {default} | {description} |"


def render_config_reference(schema: Json) -> str:
    """Return the text of `config.md`."""
    definitions = schema["$defs"]
    lines = [
        f"# Config reference\n\n{GENERATED_NOTICE}\n",
        "The file is YAML in UTF-8: `config.yaml` in the state directory, or the file that `--config` names. Only",
        "`models` is required. Unknown keys are errors, and keys that start with `_` are comments. An edit applies to",
        "the next request, and `ivy-router check` validates the file offline. Editors can use",
        "[config.schema.json](config.schema.json).",
        *render_section("Top level", schema, definitions),
    ]
    for name, definition in definitions.items():
        if "properties" in definition:
            lines.extend(render_section(name, definition, definitions))
    return "\n".join(lines) + "\n"


def render_command_help(command: click.Command, name: str, parent: click.Context | None = None) -> Iterator[str]:
    """Yield the help text of `command` and, recursively, of its subcommands."""
    settings = command.context_settings | {"terminal_width": HELP_WIDTH}
    context = click.Context(command, parent, name, **settings)
    yield f"\n## {context.command_path}\n\n```text\n{command.get_help(context)}\n```"
    if isinstance(command, click.Group):
        for child_name in command.list_commands(context):
            yield from render_command_help(command.get_command(context, child_name), child_name, context)


def render_command_reference() -> str:
    """Return the text of `cli.md`."""
    lines = [f"# Command reference\n\n{GENERATED_NOTICE}", *render_command_help(main, "ivy-router")]
    return "\n".join(lines) + "\n"


def write_pages() -> None:
    """Write the three generated files to `DOCS_DIRECTORY`."""
    schema = build_config_schema()
    texts_by_file_name = {
        "config.schema.json": json.dumps(schema, indent=2, ensure_ascii=False) + "\n",
        "config.md": render_config_reference(schema),
        "cli.md": render_command_reference(),
    }
    for file_name, text in texts_by_file_name.items():
        (DOCS_DIRECTORY / file_name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_pages()
