"""Renders a diagram as Mermaid or SVG, with the path of one turn highlighted."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from html import escape
from math import dist

from ivy_router.visualization.layout import (
    TERMINAL_TITLES,
    Box,
    Diagram,
    DiagramEdge,
    DiagramNode,
    EdgePath,
    Point,
    compute_layout,
)

type Timings = Mapping[str, float] | Iterable[tuple[str, float]]

_GATE_NODE = "gate"
# All lengths are in SVG user units.
_BEND_RADIUS = 9
_ARROWHEAD_LENGTH = 8
_BACKGROUND_RADIUS = 12
_GROUP_RADIUS = 14
_TERMINAL_RADIUS = 15
_NODE_RADIUS = 9
_LABEL_RADIUS = 4
_TITLE_OFFSET = 8  # Above the node's centre, if the node has a note.
_NOTE_OFFSET = 10
# Every rule is scoped, because a notebook inlines the SVG in its page.
_STYLE = """
.ivy-graph{--paper:#fff;--box:#f3f5f2;--rim:#c5cdc6;--line:#7c887f;--ink:#1b241e;--soft:#56635a;--lit:#1a7346;
--glow:#def3e6;--gate:#a8650a;font-family:system-ui,-apple-system,"Segoe UI",Helvetica,Arial,sans-serif}
@media (prefers-color-scheme:dark){.ivy-graph{--paper:#171d19;--box:#212a24;--rim:#435047;--line:#839187;
--ink:#e7eee9;--soft:#a3b1a7;--lit:#62d196;--glow:#193a29;--gate:#e8b15c}}
.ivy-graph .paper{fill:var(--paper)}
.ivy-graph text{text-anchor:middle;dominant-baseline:central;fill:var(--ink);font-size:13px}
.ivy-graph .group{fill:none;stroke:var(--rim);stroke-dasharray:4 4}
.ivy-graph .node rect{fill:var(--box);stroke:var(--rim);stroke-width:1.2}
.ivy-graph .gate rect{stroke:var(--gate);stroke-width:2}
.ivy-graph .edge path{fill:none;stroke:var(--line);stroke-width:1.3}
.ivy-graph .edge polygon{fill:var(--line)}
.ivy-graph .edge text,.ivy-graph .terminal text,.ivy-graph text.note{font-size:11px;fill:var(--soft)}
.ivy-graph .dim path,.ivy-graph .dim polygon,.ivy-graph .node.dim rect{opacity:.45}
.ivy-graph .dim text{fill:var(--soft)}
.ivy-graph .node.lit rect{fill:var(--glow);stroke:var(--lit);stroke-width:2}
.ivy-graph .edge.lit path{stroke:var(--lit);stroke-width:2.4}
.ivy-graph .edge.lit polygon,.ivy-graph .edge.lit text,.ivy-graph .lit text.note{fill:var(--lit)}
"""

_get_layout = cache(compute_layout)


def render_mermaid(diagram: Diagram, path: Sequence[str] = (), *, ended: bool = True) -> str:
    """Return `diagram` as Mermaid source. Raise `ValueError` if `path` names an unknown node."""
    highlighted_nodes, highlighted_edges = diagram.get_highlighted(path, ended=ended)
    lines = ["flowchart LR"]
    for group in diagram.diagram_nodes:
        node_lines = [_format_mermaid_node(name) for name in group]
        if len(group) > 1:
            node_lines = [f"subgraph {_get_mermaid_id(group)} [tools]", *(f"  {line}" for line in node_lines), "end"]
        lines += [f"  {line}" for line in node_lines]
    for edge in diagram.edges:
        label = f'|"{edge.label}"|' if edge.label else ""
        lines.append(f"  {_get_mermaid_id(edge.source)} -->{label} {_get_mermaid_id(edge.target)}")
    if highlighted_nodes:
        node_ids = [_get_mermaid_id((name,)) for name in diagram.node_names if name in highlighted_nodes]
        lines.append("  classDef lit fill:#def3e6,stroke:#1a7346,stroke-width:2px,color:#1b241e")
        lines.append(f"  class {','.join(node_ids)} lit")
    if edge_indexes := [str(index) for index, edge in enumerate(diagram.edges) if edge in highlighted_edges]:
        lines.append(f"  linkStyle {','.join(edge_indexes)} stroke:#1a7346,stroke-width:3px")
    return "\n".join(lines) + "\n"


def render_svg(diagram: Diagram, path: Sequence[str] = (), timings: Timings = (), *, ended: bool = True) -> str:
    """Return `diagram` as SVG, with the seconds in `timings`. Raise `ValueError` if `path` names an unknown node."""
    layout = _get_layout(diagram)
    highlighted_nodes, highlighted_edges = diagram.get_highlighted(path, ended=ended)
    seconds_by_node: dict[str, float] = {}
    for name, seconds in timings.items() if isinstance(timings, Mapping) else timings:
        seconds_by_node[name] = seconds_by_node.get(name, 0.0) + seconds
    visit_counts = Counter(path)
    default_class = " dim" if highlighted_nodes else ""
    title = f"The path of one turn: {', '.join(path)}" if highlighted_nodes else "The graph that routes every turn"
    width = round(layout.width)
    height = round(layout.height)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="ivy-graph" role="img" viewBox="0 0 {width} {height}" '
        f'width="{width}" height="{height}">',
        f"<title>{escape(title)}</title>",
        f"<style>{_STYLE}</style>",
        _render_rectangle(Box(width / 2, height / 2, width, height), _BACKGROUND_RADIUS, "paper"),
    ]
    lines += [
        _render_rectangle(box, _GROUP_RADIUS, "group")
        for group, box in layout.diagram_node_boxes.items()
        if len(group) > 1
    ]
    for edge, edge_path in layout.edge_paths.items():
        lines.append(_render_edge(edge, edge_path, " lit" if edge in highlighted_edges else default_class))
    for name, box in layout.node_boxes.items():
        note = _format_note(visit_counts[name], seconds_by_node.get(name))
        lines.append(_render_node(name, box, " lit" if name in highlighted_nodes else default_class, note))
    return "\n".join([*lines, "</svg>\n"])


def _get_mermaid_id(group: DiagramNode) -> str:
    """Return an id with a suffix, because `call` and `end` are keywords in Mermaid."""
    suffix = "node" if len(group) == 1 else "group"
    return f"{group[0].strip('_')}_{suffix}"


def _format_mermaid_node(name: str) -> str:
    node_id = _get_mermaid_id((name,))
    return f"{node_id}([{TERMINAL_TITLES[name]}])" if name in TERMINAL_TITLES else f'{node_id}["{name}"]'


def _format_note(visit_count: int, seconds: float | None) -> str:
    parts = [f"{visit_count}×"] if visit_count > 1 else []
    if seconds is not None:
        parts.append(_format_duration(seconds))
    return " · ".join(parts)


def _format_duration(seconds: float) -> str:
    milliseconds = seconds * 1000
    if seconds >= 1:
        return f"{seconds:.1f} s"
    if milliseconds >= 10:
        return f"{milliseconds:.0f} ms"
    if milliseconds >= 1:
        return f"{milliseconds:.1f} ms"
    return f"{milliseconds:.2f} ms"


def _render_node(name: str, box: Box, highlight_class: str, note: str) -> str:
    kind_class = ""
    if name in TERMINAL_TITLES:
        kind_class = " terminal"
    elif name == _GATE_NODE:
        kind_class = " gate"
    rectangle = _render_rectangle(box, _TERMINAL_RADIUS if name in TERMINAL_TITLES else _NODE_RADIUS)
    title = _render_text(TERMINAL_TITLES.get(name, name), box.x, box.y - _TITLE_OFFSET if note else box.y)
    note_text = _render_text(note, box.x, box.y + _NOTE_OFFSET, "note")
    return f'<g class="node{kind_class}{highlight_class}" data-node="{name}">{rectangle}{title}{note_text}</g>'


def _render_edge(edge: DiagramEdge, edge_path: EdgePath, highlight_class: str) -> str:
    points = edge_path.points
    tip = points[-1]
    base = _move_towards(tip, points[-2], _ARROWHEAD_LENGTH)
    commands = [f"M{_format_point(points[0])}"]
    for previous_point, corner, next_point in zip(points, points[1:], points[2:], strict=False):
        bend_start = _move_towards(corner, previous_point, _BEND_RADIUS)
        bend_end = _move_towards(corner, next_point, _BEND_RADIUS)
        commands.append(f"L{_format_point(bend_start)} Q{_format_point(corner)} {_format_point(bend_end)}")
    commands.append(f"L{_format_point(base)}")
    label = ""
    if edge.label:
        box = edge_path.label
        label = _render_rectangle(box, _LABEL_RADIUS, "paper") + _render_text(edge.label, box.x, box.y)
    return (
        f'<g class="edge{highlight_class}" data-from="{" ".join(edge.source)}" data-to="{" ".join(edge.target)}">'
        f'<path d="{" ".join(commands)}"/>{_render_arrowhead(tip, base)}{label}</g>'
    )


def _render_arrowhead(tip: Point, base: Point) -> str:
    tip_x, tip_y = tip
    base_x, base_y = base
    offset_x = (tip_y - base_y) / 2
    offset_y = (tip_x - base_x) / 2
    corners = (tip, (base_x + offset_x, base_y + offset_y), (base_x - offset_x, base_y - offset_y))
    return f'<polygon points="{" ".join(map(_format_point, corners))}"/>'


def _move_towards(start: Point, target: Point, distance: float) -> Point:
    fraction = distance / dist(start, target)
    return start[0] + (target[0] - start[0]) * fraction, start[1] + (target[1] - start[1]) * fraction


def _format_point(point: Point) -> str:
    return f"{point[0]:.0f},{point[1]:.0f}"


def _render_rectangle(box: Box, radius: int, css_class: str = "") -> str:
    position = f'x="{box.x - box.width / 2:.0f}" y="{box.y - box.height / 2:.0f}"'
    size = f'width="{box.width:.0f}" height="{box.height:.0f}"'
    return f'<rect{_format_class(css_class)} {position} {size} rx="{radius}"/>'


def _render_text(text: str, x: float, y: float, css_class: str = "") -> str:
    return f'<text{_format_class(css_class)} x="{x:.0f}" y="{y:.0f}">{escape(text)}</text>' if text else ""


def _format_class(css_class: str) -> str:
    return f' class="{css_class}"' if css_class else ""
