"""HTML rendering of runs and steps for notebooks. The template escapes every value and loads no resource.

Only `pages.html` reads the attributes of a step, so this module does not import `Step`, which imports it.
"""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ivy_router.privacy.views import NOTICE
from ivy_router.state.messages import Json, Message, get_message_text, get_tool_calls, has_media

MAX_MESSAGE_CHARACTERS = 4000  # An agent's system prompt can be 80 KB.


class SvgImage(str):
    """An SVG document that a notebook displays as an image."""

    def _repr_svg_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text("<the graph, as SVG>")


class _PayloadRow(NamedTuple):
    role: str
    text: str


class _TextSegment(NamedTuple):
    text: str
    is_highlighted: bool


def render_step_html(step: object) -> str:
    """Render a `Step` as an HTML fragment."""
    return str(_load_macros().render_step(step))


def render_run_html(steps: Sequence[object], notes: Sequence[str], diagram_svg: str) -> str:
    """Render a run as an HTML fragment, with `notes` and `diagram_svg` above the table of `steps`."""
    # An untrusted notebook removes inline SVG, but keeps an image with a data URL.
    image_url = "data:image/svg+xml;base64," + b64encode(diagram_svg.encode()).decode()
    return str(_load_macros().render_run(steps, notes, image_url))


@cache
def _load_macros() -> Any:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        format_message=_format_message,
        build_payload_rows=_build_payload_rows,
        split_segments=_split_segments,
        asdict=asdict,
        NOTICE=NOTICE,
    )
    environment.filters["json"] = lambda value: json.dumps(value, indent=1, ensure_ascii=False)
    return environment.get_template("pages.html").module


def _format_message(message: Message) -> str:
    lines = []
    if text := get_message_text(message):
        lines.append(text)
    if has_media(message):
        lines.append("[an attachment]")
    for call in get_tool_calls(message):
        function = call["function"]
        lines.append(f"{function['name']}({function.get('arguments') or ''})")
    return "\n".join(lines)


def _build_payload_rows(payload: Json) -> list[_PayloadRow]:
    """Return the role and text of each message in a provider's `payload`."""
    wire_messages = list(payload.get("messages", ()))
    if payload.get("system"):
        wire_messages.insert(0, {"role": "system", "content": payload["system"]})
    rows = []
    for wire_message in wire_messages:
        message: Message = {
            "role": wire_message["role"],
            "content": _format_wire_content(wire_message.get("content") or ""),
            "tool_calls": wire_message.get("tool_calls"),
        }
        rows.append(_PayloadRow(message["role"], _format_message(message)))
    return rows


def _format_wire_content(content: str | list[Json]) -> str:
    """Join the text parts of `content`, and serialize every other part as JSON."""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text") or json.dumps(part, ensure_ascii=False) for part in content)


def _split_segments(text: str, highlighted_values: Iterable[str]) -> list[_TextSegment]:
    """Truncate `text`, and split it at each occurrence of one of `highlighted_values`."""
    if len(text) > MAX_MESSAGE_CHARACTERS:
        text = f"{text[:MAX_MESSAGE_CHARACTERS]}… ({len(text) - MAX_MESSAGE_CHARACTERS:,} more characters)"
    longest_first = sorted(filter(None, highlighted_values), key=len, reverse=True)
    if not longest_first:
        return [_TextSegment(text, is_highlighted=False)]
    # With a capturing group, `re.split` returns the matches at the odd indices.
    segments = re.split(f"({'|'.join(map(re.escape, longest_first))})", text)
    return [_TextSegment(segment, is_highlighted=index % 2 == 1) for index, segment in enumerate(segments)]
