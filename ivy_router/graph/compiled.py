"""The compiled graph. LangGraph's executor runs it; this class prepares each run and draws the graph locally."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, closing, nullcontext
from copy import copy
from typing import Annotated, Any, NotRequired, Self, TypedDict

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import DEFAULT_RECURSION_LIMIT
from langchain_core.runnables.graph import Graph
from langgraph.graph import StateGraph
from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from pydantic import TypeAdapter

from ivy_router.graph.channels import CHECKPOINT_KEYS, GraphState, build_turn_reset
from ivy_router.graph.runs import GraphHost, GraphRun, HostedRun
from ivy_router.graph.tracing import aiter_untraced, build_untraced_config, disable_tracing, iter_untraced
from ivy_router.nodes.context import RunContext
from ivy_router.visualization.layout import build_graph_diagram
from ivy_router.visualization.render import render_svg

RECURSION_LIMIT = 10_000  # the state bounds the attempts; this only keeps LangGraph from stopping a turn first
SENDING_NODES = ("call", "delegate_work", "analyze_image", "ivy_web_search")  # a dry run stops before these
_MERMAID_IDS = {"call": "call_node"}  # `call` is a keyword in Mermaid


class ChatInput(TypedDict):
    """A conversation, and the model to answer it: auto, local, cloud or a configured name."""

    messages: Annotated[list[AnyMessage], add_messages]
    model: NotRequired[str]


class RouterGraphBuilder(StateGraph[GraphState, Any, GraphState, GraphState]):
    """Compiles to a `RouterGraph`, so that `graph.builder.compile(checkpointer)` keeps that class's guarantees."""

    get_host: Callable[[], GraphHost] | None = None

    def compile(self, *args: Any, **kwargs: Any) -> RouterGraph:
        """Compile the graph. It takes the arguments of `StateGraph.compile`."""
        compiled = super().compile(*args, **{"name": "ivy-router", **kwargs})
        return RouterGraph(
            builder=self,
            schema_to_mapper=compiled.schema_to_mapper,
            nodes=compiled.nodes,
            channels=compiled.channels,
            input_channels=compiled.input_channels,
            output_channels=list(CHECKPOINT_KEYS),
            stream_channels=list(CHECKPOINT_KEYS),
            stream_mode=compiled.stream_mode,
            checkpointer=compiled.checkpointer,
            store=compiled.store,
            cache=compiled.cache,
            interrupt_before_nodes=compiled.interrupt_before_nodes,
            interrupt_after_nodes=compiled.interrupt_after_nodes,
            node_error_handler_map=compiled.node_error_handler_map,
            stream_transformers=compiled.stream_transformers,
            debug=compiled.debug,
            name=compiled.name,
        )


class RouterGraph(CompiledStateGraph[GraphState, Any, GraphState, GraphState]):
    """The router's graph. No run of it is traced, and each new input to a thread starts a new turn."""

    builder: RouterGraphBuilder

    def bind_host(self, get_host: Callable[[], GraphHost]) -> Self:
        """Return a copy that runs on the services of `get_host()`, from any thread or event loop."""
        builder = copy(self.builder)
        builder.get_host = get_host
        return self.copy({"builder": builder})

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        """Stream a run, as `Pregel.stream` does. `invoke` also calls this."""
        run = self._create_run(options.pop("context", None))
        config = _build_run_config(config)
        events = super().stream(_build_input(input, config), config, **_build_options(options, run))
        # The scope exits first, because it cancels the node that closing `events` would wait for.
        with closing(iter_untraced(events, {})) as events, run if isinstance(run, HostedRun) else nullcontext():
            for event in events:  # noqa: UP028 - `yield from` would close `events` before the scope exits
                yield event

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncGenerator[Any]:
        """Stream a run, as `Pregel.astream` does. `ainvoke` and `astream_events` also call this."""
        context = options.pop("context", None)
        run = context if isinstance(context, GraphRun) else await asyncio.to_thread(self._create_run, context)
        config = _build_run_config(config)
        events = super().astream(_build_input(input, config), config, **_build_options(options, run))
        async with run if isinstance(run, HostedRun) else nullcontext(), aclosing(aiter_untraced(events, {})) as events:
            async for event in events:
                yield event

    def bulk_update_state(self, config: RunnableConfig, *args: Any, **options: Any) -> RunnableConfig:
        """Edit a checkpoint without tracing the new values. `update_state` also calls this."""
        config = build_untraced_config(config)
        with disable_tracing({}):
            return super().bulk_update_state(config, *args, **options)

    async def abulk_update_state(self, config: RunnableConfig, *args: Any, **options: Any) -> RunnableConfig:
        """Edit a checkpoint without tracing the new values. `aupdate_state` also calls this."""
        config = build_untraced_config(config)
        with disable_tracing({}):
            return await super().abulk_update_state(config, *args, **options)

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        """Return the drawable graph."""
        graph = super().get_graph(config, xray=xray)
        return _DrawableGraph(graph.nodes, graph.edges)

    async def aget_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        """Return the drawable graph."""
        return self.get_graph(config, xray=xray)

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Return the schema of the keys that a server's client sends."""
        return TypeAdapter(ChatInput).json_schema()

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Return the schema of the keys that a server's client reads."""
        return self.get_input_jsonschema(config)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """Draw the graph for Jupyter. LangGraph's own method calls a remote service."""
        return {
            "text/plain": f"<the compiled graph {self.name}>",
            "image/svg+xml": render_svg(build_graph_diagram(self)),
        }

    def _create_run(self, context: object) -> GraphRun:
        """Create the run for the caller's `context`. A server passes None or a dict, which is ignored."""
        if self.builder.get_host:
            host = self.builder.get_host()
            return HostedRun(host, context if isinstance(context, RunContext) else host.create_context())
        if not isinstance(context, RunContext):
            raise TypeError(f"context must be a RunContext, got {type(context).__name__}")
        return GraphRun(context, streams_output=True)


class _DrawableGraph(Graph):
    def draw_mermaid(self, **options: Any) -> str:
        """Return Mermaid source in which no node id is a keyword. The labels keep the node names."""
        ids = {node_id: _MERMAID_IDS.get(node_id, node_id) for node_id in self.nodes}
        nodes = {ids[node.id]: node.copy(id=ids[node.id]) for node in self.nodes.values()}
        edges = [edge.copy(source=ids[edge.source], target=ids[edge.target]) for edge in self.edges]
        return Graph(nodes, edges).draw_mermaid(**options)


def _build_run_config(config: RunnableConfig | None) -> RunnableConfig:
    config = build_untraced_config(config)
    if config.get("recursion_limit") == DEFAULT_RECURSION_LIMIT:  # LangChain's default allows only five attempts
        config["recursion_limit"] = RECURSION_LIMIT
    return config


def _build_input(graph_input: Any, config: RunnableConfig) -> Any:
    """Add the reset of the previous turn to a thread's new input. None and a `Command` resume that turn instead."""
    if isinstance(graph_input, Mapping) and "thread_id" in config["configurable"]:
        return {**build_turn_reset(), **graph_input}
    return graph_input


def _build_options(options: dict[str, Any], run: GraphRun) -> dict[str, Any]:
    options = options | {"context": run}
    interrupt_before = options.get("interrupt_before") or ()
    if run.context.dry and interrupt_before != "*":
        options["interrupt_before"] = [*interrupt_before, *SENDING_NODES]
    return options
