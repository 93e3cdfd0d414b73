"""The SVG and Mermaid diagrams of the graph, and the `graph` command."""

import json
from itertools import combinations, pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from ivy_router.cli.main import main
from ivy_router.graph.builder import get_router_graph
from ivy_router.graph.drawing import get_router_diagram, mermaid, svg
from ivy_router.visualization.layout import Box, compute_layout
from tests.support.factories import HARD_PROMPT
from tests.support.router import make_model_configs

GRAPH = get_router_graph().get_graph()
ANSWERED_PATH = ["classify", "decide", "assemble", "gate", "call"]


def find_groups(document, *class_names):
    """Return the `<g>` elements of the SVG `document` that have all of `class_names`."""
    groups = ElementTree.fromstring(document).iterfind("{*}g")
    return [group for group in groups if set(class_names) <= set(group.get("class").split())]


def find_highlighted_edges(document):
    return {(group.get("data-from"), group.get("data-to")) for group in find_groups(document, "edge", "lit")}


def has_overlap(first, second):
    overlaps_horizontally = abs(first.x - second.x) < (first.width + second.width) / 2
    overlaps_vertically = abs(first.y - second.y) < (first.height + second.height) / 2
    return overlaps_horizontally and overlaps_vertically


def build_segment_box(start, end):
    """Return a box one unit thick, and one unit shorter than the segment so that touching is not overlap."""
    start_x, start_y = start
    end_x, end_y = end
    width = abs(abs(start_x - end_x) - 1)
    height = abs(abs(start_y - end_y) - 1)
    return Box((start_x + end_x) / 2, (start_y + end_y) / 2, width, height)


def test_svg_in_docs_is_current():
    stored_svg = (Path(__file__).parents[2] / "docs/images/graph.svg").read_text(encoding="utf-8")
    assert stored_svg == svg(), "Run: ivy-router graph --format svg > docs/images/graph.svg"


def test_diagram_matches_compiled_graph():
    document = svg()
    drawn_labels = {
        (source, target): "".join(group.itertext())
        for group in find_groups(document, "edge")
        for source in group.get("data-from").split()
        for target in group.get("data-to").split()
    }
    assert {group.get("data-node") for group in find_groups(document, "node")} == set(GRAPH.nodes)
    for edge in GRAPH.edges:
        label = drawn_labels.pop((edge.source, edge.target))
        if edge.data:
            assert label == edge.data
        else:
            assert bool(label) == edge.conditional
        if label:
            assert f'|"{label}"|' in mermaid()
    assert set(drawn_labels.values()) <= {"next tool"}  # One self-loop represents all edges between tools.


def test_layout_fits_canvas_without_overlaps():
    layout = compute_layout(get_router_diagram())
    owned_boxes = list(layout.diagram_node_boxes.items())
    for edge, edge_path in layout.edge_paths.items():
        if edge.label:
            owned_boxes.append((edge, edge_path.label))
        owned_boxes += [(edge, build_segment_box(start, end)) for start, end in pairwise(edge_path.points)]
    overlaps = [
        (first_owner, second_owner)
        for (first_owner, first_box), (second_owner, second_box) in combinations(owned_boxes, 2)
        if first_owner != second_owner and has_overlap(first_box, second_box)
    ]
    assert overlaps == []
    for _, box in owned_boxes:
        assert 0 <= box.x - box.width / 2 <= layout.width - box.width
        assert 0 <= box.y - box.height / 2 <= layout.height - box.height


def test_svg_highlights_path_with_total_time_per_node():
    path = [*ANSWERED_PATH, "fallback", "assemble", "gate", "call"]
    document = svg(path, [(node, 0.75) for node in path])
    assert find_highlighted_edges(document) == set(pairwise(["__start__", *path, "__end__"]))
    notes = {group.get("data-node"): list(group.itertext())[-1] for group in find_groups(document, "node", "lit")}
    assert notes["call"] == "2× · 1.5 s"
    assert notes["decide"] == "750 ms"
    assert "refuse" not in notes


def test_unfinished_path_does_not_highlight_end_edge():
    finished_edges = find_highlighted_edges(svg(ANSWERED_PATH))
    unfinished_edges = find_highlighted_edges(svg(ANSWERED_PATH, ended=False))
    assert finished_edges - unfinished_edges == {("call", "__end__")}


def test_empty_path_highlights_nothing():
    assert not find_groups(svg(), "lit")
    assert not find_groups(svg(), "dim")


def test_command_prints_mermaid_by_default_without_config():
    assert CliRunner().invoke(main, ["graph"]).output == mermaid()


def test_command_highlights_path_option():
    result = CliRunner().invoke(main, ["graph", "--format", "svg", "--path", "classify, decide"])
    assert result.output == svg(ANSWERED_PATH[:2])


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [(["--path", "classify,<b>"], "no node `<b>`"), (["--path", "gate", "--message", "hi"], "both")],
)
def test_command_reports_invalid_options(options, expected_message):
    result = CliRunner().invoke(main, ["graph", *options])
    assert result.exit_code == 2
    assert expected_message in result.output


def test_message_option_highlights_path_without_sending(home, local, cloud):
    home.mkdir()
    (home / "config.yaml").write_text(json.dumps({"models": make_model_configs(local, cloud)}))
    assert CliRunner().invoke(main, ["graph", "--message", HARD_PROMPT]).stdout == mermaid(ANSWERED_PATH)
    assert local.chat_requests == []
    assert cloud.chat_requests == []
