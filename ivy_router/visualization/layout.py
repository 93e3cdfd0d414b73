"""The diagram of a compiled graph and its geometry.

The main path to an answer is one row. The tools are above it, and all other nodes are below it.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable
from langgraph.graph import END, START

type DiagramNode = tuple[str, ...]  # One graph node, or a group with the same neighbours, such as the tools.
type Point = tuple[float, float]

TERMINAL_TITLES = {START: "start", END: "end"}

# All lengths are in SVG user units.
_MARGIN = 20
_ROW_SPACING = 112
_MIN_COLUMN_GAP = 40
_GROUP_PADDING = 9
_NODE_HEIGHT = 46
_MIN_NODE_WIDTH = 92
_NODE_TEXT_PADDING = 18
_NODE_CHARACTER_WIDTH = 7.4  # An upper bound for common sans-serif fonts.
_TERMINAL_WIDTH = 56
_TERMINAL_HEIGHT = 30
_PORT_SPACING = 22
_LOOP_HEIGHT = 22
_LOOP_LABEL_OFFSET = 10
_LOOP_HEADROOM = 4
_LOOP_HALF_WIDTH_DIVISOR = 5
_LABEL_HEIGHT = 16
_LABEL_CHARACTER_WIDTH = 6.2
_LABEL_TEXT_PADDING = 8
_LABEL_MARGIN = 20
_LABEL_OFFSET_X = 3  # Keeps the label of a horizontal edge clear of the arrowhead.
_LABEL_OFFSET_Y = 11


class GraphEdge(NamedTuple):
    """An edge between two nodes of the compiled graph."""

    source: str
    target: str
    label: str


@dataclass(frozen=True, slots=True)
class DiagramEdge:
    """A drawn edge, which represents all graph edges from `source` to `target`."""

    source: DiagramNode
    target: DiagramNode
    label: str


@dataclass(frozen=True, slots=True)
class Diagram:
    """The nodes and edges to draw, without coordinates."""

    diagram_nodes: tuple[DiagramNode, ...]
    edges: tuple[DiagramEdge, ...]

    @property
    def node_names(self) -> list[str]:
        """The names of all graph nodes."""
        return [name for node in self.diagram_nodes for name in node]

    def get_highlighted(self, path: Sequence[str], *, ended: bool) -> tuple[set[str], set[DiagramEdge]]:
        """Return the node names and the edges on `path`, including the edge to `END` if `ended`.

        Raise `ValueError` if `path` names a node that is not in the graph.
        """
        visited_names = [name for name in path if name not in TERMINAL_TITLES]
        for name in visited_names:
            if name not in self.node_names:
                valid_names = ", ".join(
                    valid_name for valid_name in self.node_names if valid_name not in TERMINAL_TITLES
                )
                raise ValueError(f"The graph has no node `{name}`. Its nodes are {valid_names}.")
        if not visited_names:
            return set(), set()

        full_path = [START, *visited_names, END] if ended else [START, *visited_names]
        transitions = set(pairwise(full_path))
        edges = {
            edge
            for edge in self.edges
            if any(source in edge.source and target in edge.target for source, target in transitions)
        }
        terminals = {name for edge in edges for name in (*edge.source, *edge.target) if name in TERMINAL_TITLES}
        return {*visited_names, *terminals}, edges


@dataclass(frozen=True, slots=True)
class Box:
    """A rectangle centred on (`x`, `y`)."""

    x: float
    y: float
    width: float
    height: float

    def get_border_x(self, target_x: float) -> float:
        """Return the x coordinate of the left or right border, whichever faces `target_x`."""
        return self.x + self.width / 2 if target_x > self.x else self.x - self.width / 2

    def get_border_y(self, target_y: float) -> float:
        """Return the y coordinate of the top or bottom border, whichever faces `target_y`."""
        return self.y + self.height / 2 if target_y > self.y else self.y - self.height / 2

    def contains_x(self, x: float) -> bool:
        """Return whether `x` is strictly between the left and right borders."""
        return abs(x - self.x) < self.width / 2


@dataclass(frozen=True, slots=True)
class EdgePath:
    """The polyline of an edge, and the bounding box of its label."""

    points: list[Point]
    label: Box


@dataclass(frozen=True, slots=True)
class Layout:
    """The canvas size, and the geometry of each diagram node, graph node and edge."""

    width: float
    height: float
    diagram_node_boxes: dict[DiagramNode, Box]
    node_boxes: dict[str, Box]
    edge_paths: dict[DiagramEdge, EdgePath]


def build_graph_diagram(compiled_graph: Runnable[Any, Any]) -> Diagram:
    """Return the diagram of `compiled_graph`."""
    graph = compiled_graph.get_graph()
    edges = [GraphEdge(edge.source, edge.target, str(edge.data or "")) for edge in graph.edges]
    return build_diagram(list(graph.nodes), edges)


def build_diagram(node_names: Sequence[str], edges: Sequence[GraphEdge]) -> Diagram:
    """Group the nodes that have the same neighbours, and merge the edges between each pair of groups."""
    nodes_by_name: dict[str, DiagramNode] = {name: (name,) for name in node_names}
    for first, second in combinations(node_names, 2):
        if _has_same_neighbours(first, second, edges):
            members = {*nodes_by_name[first], *nodes_by_name[second]}
            group = tuple(name for name in node_names if name in members)
            nodes_by_name |= dict.fromkeys(group, group)

    labels_by_endpoints: dict[tuple[DiagramNode, DiagramNode], list[str]] = {}
    for edge in edges:
        endpoints = (nodes_by_name[edge.source], nodes_by_name[edge.target])
        labels_by_endpoints.setdefault(endpoints, []).append(edge.label)
    diagram_edges = tuple(
        DiagramEdge(source, target, _merge_labels(labels, source, target))
        for (source, target), labels in labels_by_endpoints.items()
    )
    return Diagram(tuple(dict.fromkeys(nodes_by_name.values())), diagram_edges)


def compute_layout(diagram: Diagram) -> Layout:
    """Assign coordinates to every node and edge of `diagram`."""
    main_row = _find_main_row(diagram)
    groups = [node for node in diagram.diagram_nodes if _is_group(node)]
    main_y = _MARGIN + _NODE_HEIGHT / 2
    if groups:
        main_y += _ROW_SPACING + _GROUP_PADDING + _LOOP_HEIGHT + _LOOP_HEADROOM

    main_columns = {node: column for column, node in enumerate(main_row)}
    lower_columns = _assign_lower_columns(diagram, main_columns)
    centres = _compute_column_centres(diagram, main_columns | lower_columns)
    boxes = {node: _build_node_box(node, centres[column], main_y) for node, column in main_columns.items()}
    for node, column in lower_columns.items():
        boxes[node] = _build_node_box(node, centres[column], main_y + _ROW_SPACING)

    # The groups are spaced evenly between the first and the last non-terminal node of the main row.
    left_x = centres[1]
    right_x = centres[len(main_row) - 2]
    for position, group in enumerate(groups, start=1):
        x = left_x + (right_x - left_x) * position / (len(groups) + 1)
        boxes[group] = _build_node_box(group, x, main_y - _ROW_SPACING)

    member_boxes: dict[str, Box] = {}
    for node, box in boxes.items():
        member_boxes |= _build_member_boxes(node, box)
    return Layout(
        width=max(box.x + box.width / 2 for box in boxes.values()) + _MARGIN,
        height=max(box.y + box.height / 2 for box in boxes.values()) + _MARGIN,
        diagram_node_boxes=boxes,
        node_boxes=member_boxes,
        edge_paths={edge: _route_edge(edge, diagram, boxes, main_y) for edge in diagram.edges},
    )


def _is_group(node: DiagramNode) -> bool:
    return len(node) > 1


def _has_same_neighbours(first: str, second: str, edges: Sequence[GraphEdge]) -> bool:
    """Return whether two nodes have the same predecessors and successors, apart from each other."""

    def find_neighbours(name: str) -> tuple[set[str], set[str]]:
        predecessors = {edge.source for edge in edges if edge.target == name}
        successors = {edge.target for edge in edges if edge.source == name}
        return predecessors - {first, second}, successors - {first, second}

    return find_neighbours(first) == find_neighbours(second)


def _merge_labels(labels: Iterable[str], source: DiagramNode, target: DiagramNode) -> str:
    merged_label = " / ".join(dict.fromkeys(filter(None, labels)))
    if merged_label or not _is_group(target):
        return merged_label
    # The branch key of an edge to a tool is the tool's name, and LangGraph does not label such an edge.
    if source == (START,):
        return "direct call"
    return "next tool" if source == target else "tool call"


def _find_main_row(diagram: Diagram) -> list[DiagramNode]:
    """Return the shortest path from `START` to `END` that avoids the groups, by breadth-first search."""
    paths: deque[list[DiagramNode]] = deque([[(START,)]])
    while (path := paths.popleft())[-1] != (END,):
        successors = (edge.target for edge in diagram.edges if edge.source == path[-1])
        paths.extend([*path, node] for node in successors if not _is_group(node) and node not in path)
    return path


def _assign_lower_columns(diagram: Diagram, main_columns: dict[DiagramNode, int]) -> dict[DiagramNode, int]:
    """Assign each node of the lower row the column of its rightmost predecessor, or the next free column."""
    lower_columns: dict[DiagramNode, int] = {}
    next_free_column = 0
    for node in diagram.diagram_nodes:
        if _is_group(node) or node in main_columns:
            continue
        columns = main_columns | lower_columns
        predecessor_column = max(columns.get(edge.source, 0) for edge in diagram.edges if edge.target == node)
        lower_columns[node] = max(predecessor_column, next_free_column)
        next_free_column = lower_columns[node] + 1
    return lower_columns


def _compute_column_centres(diagram: Diagram, columns: dict[DiagramNode, int]) -> list[float]:
    centres = []
    left_x = float(_MARGIN)
    for column in range(max(columns.values()) + 1):
        width = max(_build_node_box(node, 0, 0).width for node in columns if columns[node] == column)
        label_gaps = [
            _build_label_box(edge.label, 0, 0).width + _LABEL_MARGIN
            for edge in diagram.edges
            if columns.get(edge.source) == column and columns.get(edge.target) == column + 1
        ]
        centres.append(left_x + width / 2)
        left_x += width + max([_MIN_COLUMN_GAP, *label_gaps])
    return centres


def _build_node_box(node: DiagramNode, x: float, y: float) -> Box:
    if node[0] in TERMINAL_TITLES:
        return Box(x, y, _TERMINAL_WIDTH, _TERMINAL_HEIGHT)
    width = max(max(map(len, node)) * _NODE_CHARACTER_WIDTH + _NODE_TEXT_PADDING, _MIN_NODE_WIDTH)
    if not _is_group(node):
        return Box(x, y, width, _NODE_HEIGHT)
    return Box(x, y, (width + _GROUP_PADDING) * len(node) + _GROUP_PADDING, _NODE_HEIGHT + 2 * _GROUP_PADDING)


def _build_member_boxes(node: DiagramNode, box: Box) -> dict[str, Box]:
    if not _is_group(node):
        return {node[0]: box}
    spacing = (box.width - _GROUP_PADDING) / len(node)
    first_x = box.x - spacing * (len(node) - 1) / 2
    return {
        name: Box(first_x + spacing * index, box.y, spacing - _GROUP_PADDING, _NODE_HEIGHT)
        for index, name in enumerate(node)
    }


def _build_label_box(text: str, x: float, y: float) -> Box:
    width = len(text) * _LABEL_CHARACTER_WIDTH + _LABEL_TEXT_PADDING if text else 0
    return Box(x, y, width, _LABEL_HEIGHT)


def _route_edge(edge: DiagramEdge, diagram: Diagram, boxes: dict[DiagramNode, Box], main_y: float) -> EdgePath:
    source_box = boxes[edge.source]
    target_box = boxes[edge.target]
    if edge.source == edge.target:
        return _route_self_loop(source_box, edge.label)
    if source_box.y == target_box.y:
        return _route_horizontal_edge(source_box, target_box, edge.label)

    # The edge joins the main row to an outer row. Route it outwards, and reverse it if it points inwards.
    starts_on_main_row = source_box.y == main_y
    main_box = source_box if starts_on_main_row else target_box
    outer_node = edge.target if starts_on_main_row else edge.source
    outer_box = boxes[outer_node]
    points = [(main_box.x, main_box.get_border_y(outer_box.y))]
    if outer_box.contains_x(main_box.x):
        points.append((main_box.x, outer_box.get_border_y(main_box.y)))
    else:
        port_y = _compute_port_y(main_box, outer_node, diagram, boxes)
        points += [(main_box.x, port_y), (outer_box.get_border_x(main_box.x), port_y)]
    if not starts_on_main_row:
        points.reverse()
    return EdgePath(points, _build_label_box(edge.label, main_box.x, (main_box.y + outer_box.y) / 2))


def _route_self_loop(box: Box, label: str) -> EdgePath:
    bottom_y = box.y - box.height / 2
    top_y = bottom_y - _LOOP_HEIGHT
    left_x = box.x - box.width / _LOOP_HALF_WIDTH_DIVISOR
    right_x = box.x + box.width / _LOOP_HALF_WIDTH_DIVISOR
    points = [(right_x, bottom_y), (right_x, top_y), (left_x, top_y), (left_x, bottom_y)]
    return EdgePath(points, _build_label_box(label, box.x, top_y - _LOOP_LABEL_OFFSET))


def _route_horizontal_edge(source_box: Box, target_box: Box, label: str) -> EdgePath:
    start_x = source_box.get_border_x(target_box.x)
    end_x = target_box.get_border_x(source_box.x)
    y = source_box.y
    label_box = _build_label_box(label, (start_x + end_x) / 2 - _LABEL_OFFSET_X, y - _LABEL_OFFSET_Y)
    return EdgePath([(start_x, y), (end_x, y)], label_box)


def _compute_port_y(main_box: Box, outer_node: DiagramNode, diagram: Diagram, boxes: dict[DiagramNode, Box]) -> float:
    """Return the y coordinate at which the edge from `main_box` meets the side of `outer_node`.

    On each side, the nearest neighbour gets the port closest to the main row, so that no edges cross.
    """
    outer_box = boxes[outer_node]
    neighbour_boxes = {boxes[edge.target] for edge in diagram.edges if edge.source == outer_node}
    neighbour_boxes |= {boxes[edge.source] for edge in diagram.edges if edge.target == outer_node}
    is_right_side = main_box.x > outer_box.x
    same_side_xs = [
        box.x
        for box in neighbour_boxes
        if box.y == main_box.y and not outer_box.contains_x(box.x) and (box.x > outer_box.x) == is_right_side
    ]
    same_side_xs.sort(key=lambda x: abs(x - outer_box.x))
    offset = _PORT_SPACING * (same_side_xs.index(main_box.x) - (len(same_side_xs) - 1) / 2)
    return outer_box.y + offset if outer_box.y > main_box.y else outer_box.y - offset
