"""The router's graph as SVG or Mermaid, rendered locally, with the path of one turn highlighted."""

from collections.abc import Sequence
from functools import cache

from ivy_router.graph.builder import get_router_graph
from ivy_router.visualization.layout import Diagram, build_graph_diagram
from ivy_router.visualization.render import Timings, render_mermaid, render_svg


def svg(path: Sequence[str] = (), timings: Timings = (), *, ended: bool = True) -> str:
    """Return the graph as SVG. Raise `ValueError` if `path` names an unknown node.

    `path` is the nodes that ran, in order, and `timings` their seconds: a mapping, or a run's trail. Unless the run has
    `ended`, the highlight stops at its last node.
    """
    return render_svg(get_router_diagram(), path, timings, ended=ended)


def mermaid(path: Sequence[str] = (), *, ended: bool = True) -> str:
    """Return the graph as Mermaid source. The parameters are those of `svg`."""
    return render_mermaid(get_router_diagram(), path, ended=ended)


@cache
def get_router_diagram() -> Diagram:
    """Return the diagram of the router's graph."""
    return build_graph_diagram(get_router_graph())
