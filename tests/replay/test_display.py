"""HTML and SVG output in Jupyter, the graph in `langgraph.json`, and the stored notebooks."""

import json
import re
import runpy
from base64 import b64decode
from pathlib import Path

import pytest
from langchain_core.runnables.graph import Graph
from langgraph.checkpoint.memory import InMemorySaver
from selectolax.lexbor import LexborHTMLParser

from ivy_router import Answers, Calls, Fails, Replay
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_assistant_message,
    make_canary,
    make_private_message,
    make_system_message,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL

ROOT = Path(__file__).parents[2]
MARKUP = '"></td><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7*7 }}'


def parse_html(displayable):
    return LexborHTMLParser(displayable._repr_html_())


def test_html_escapes_all_text(config):
    history = [
        make_system_message(MARKUP),
        make_user_message(MARKUP),
        make_tool_call(MARKUP, path=MARKUP),
        make_tool_result(MARKUP),
        make_user_message(f"{EASY_PROMPTS[0]} {MARKUP}"),
    ]
    outcomes = {CLOUD_MODEL: [Calls("ivy_web_search", {"query": MARKUP}), Fails(500)], LOCAL_MODEL: Answers(MARKUP)}
    with Replay(config | {"tools": {"ivy_web_search": {}}}) as replay:
        run = replay.run(history, model="cloud", outcomes=outcomes, signals={"keywords": [MARKUP]})
    for displayable in (run, *run):
        page = parse_html(displayable)
        assert not page.css("script, [onerror], [href]")
        assert all(image.attributes["src"].startswith("data:") for image in page.css("[src]"))
    for displayable in (run, run[0], run["gate"], run[-1]):
        assert MARKUP in parse_html(displayable).text()


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_gate_step_shows_masks_and_withheld_parts(config, provider):
    config["models"][1]["provider"] = provider
    benign_history = [
        message for text in EASY_PROMPTS[:4] for message in (make_user_message(text), make_assistant_message("Yes."))
    ]
    history = [
        make_system_message("Be brief."),
        make_user_message(make_private_message("Lyon")),
        make_assistant_message("I see."),
        *benign_history,
        make_user_message("Mail lena@fernhill.org."),
    ]
    with Replay(config) as replay:
        gate = replay.run(history, model="cloud")["gate"]
    request_table, payload_table = parse_html(gate).css(".columns table")
    assert "Lyon" in request_table.text()
    assert "Lyon" not in payload_table.text()
    assert "Be brief." in payload_table.text()
    assert {element.text() for element in payload_table.css("mark")} == {
        "[IVY_WITHHELD: private, not shown]",
        *gate.masked,
    }
    assert "lena@fernhill.org" in [element.text() for element in request_table.css("mark")]


def test_paused_run_highlights_completed_nodes(replay):
    run = replay.start(HARD_PROMPT)
    assert "Simulation" in run._repr_html_()
    run.step()
    run.step()
    image_url = parse_html(run).css_first("img").attributes["src"]
    image_svg = b64decode(image_url.split(",")[1]).decode()
    assert image_svg == run.picture._repr_svg_()
    assert re.findall(r'lit" data-node="(\w+)"', image_svg) == ["__start__", "classify", "decide"]


def test_jupyter_renders_compiled_graph_locally(replay, monkeypatch):
    monkeypatch.setattr(
        Graph, "draw_mermaid_png", lambda *_, **__: pytest.fail("draw_mermaid_png calls a remote service")
    )
    assert 'data-node="gate"' in replay.router.graph._repr_mimebundle_(include=None, exclude=None)["image/svg+xml"]


async def test_graph_in_langgraph_json_routes_turns(config, home, local, cloud):
    home.mkdir()
    (home / "config.yaml").write_text(json.dumps(config))
    (graph_reference,) = json.loads((ROOT / "langgraph.json").read_text())["graphs"].values()
    module_path, attribute_name = graph_reference.split(":")
    module = runpy.run_path(str(ROOT / module_path))
    served_graph = module[attribute_name]
    graph = served_graph.copy({"checkpointer": InMemorySaver()})  # A LangGraph server makes the same copy.
    canary = make_canary()
    try:
        for thread_id, text, expected_location in [
            (1, HARD_PROMPT, "cloud"),
            (2, make_private_message(canary), "local"),
            (2, HARD_PROMPT, "local"),
        ]:
            turn = {"messages": [make_user_message(text)], "model": "cloud"}
            state = await graph.ainvoke(turn, {"configurable": {"thread_id": thread_id}})
            assert state["messages"][-1].text == f"{expected_location} says so."
            assert state["messages"][-1].response_metadata["location"] == expected_location
        assert len(state["messages"]) == 4
        assert local.has_received(canary)
        assert not cloud.has_received(canary)
        state = served_graph.invoke({"messages": [make_user_message("Hi")], "model": "local"})
        assert state["messages"][-1].text == "local says so."
        assert {"gate", "call"} <= set(graph.get_graph(xray=True).nodes)
    finally:
        module["get_router"]().close()


@pytest.mark.parametrize("name", ["1-tour", "2-cascade", "3-what-the-cloud-sees", "4-thresholds"])
def test_stored_notebook_is_executed_without_errors_or_local_paths(name):
    cells = [cell for cell in json.loads((ROOT / f"notebooks/{name}.ipynb").read_bytes())["cells"] if "outputs" in cell]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert outputs
    assert all(output["output_type"] != "error" for output in outputs)
    assert not re.search(r"[\s\"'(]/(home|Users|root|tmp|work|var)/|site-packages| at 0x", json.dumps(outputs))
