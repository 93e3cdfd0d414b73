"""The table of the router's tools: one entry for each, with its argument model and its handler.

A handler's module is imported by its factory, so a tool that is never called costs no startup time and no memory.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ivy_router.config.schema import Config
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.state.tool_calls import ToolCallContext, ToolResult
from ivy_router.tools.arguments import AnalyzeImage, DelegateWork, ToolArguments, WebSearch
from ivy_router.tools.client import ToolClient

type ToolHandler[ArgumentsT] = Callable[[ArgumentsT, ToolCallContext], Awaitable[ToolResult]]


@dataclass(frozen=True, slots=True, repr=False)
class ToolDependencies:
    """The services from which a handler is built."""

    config: Config
    client: ToolClient
    intent_matcher: IntentMatcher


@dataclass(frozen=True, slots=True)
class ToolDefinition[ArgumentsT: ToolArguments]:
    """A tool's argument model, and the factory of the handler that receives an instance of that model."""

    arguments_model: type[ArgumentsT]
    build_handler: Callable[[ToolDependencies], ToolHandler[ArgumentsT]]


def _build_delegation_handler(dependencies: ToolDependencies) -> ToolHandler[DelegateWork]:
    from ivy_router.tools.delegate_work import DelegateWorkTool

    return DelegateWorkTool(dependencies.config, dependencies.client).run


def _build_image_handler(dependencies: ToolDependencies) -> ToolHandler[AnalyzeImage]:
    from ivy_router.tools.analyze_image import AnalyzeImageTool

    return AnalyzeImageTool(dependencies.config, dependencies.client, dependencies.intent_matcher).run


def _build_search_handler(dependencies: ToolDependencies) -> ToolHandler[WebSearch]:
    from ivy_router.tools.web_search import search_web

    assert dependencies.config.tools.ivy_web_search
    return partial(search_web, settings=dependencies.config.tools.ivy_web_search, client=dependencies.client)


TOOL_DEFINITIONS: dict[str, ToolDefinition[Any]] = {
    "delegate_work": ToolDefinition(DelegateWork, _build_delegation_handler),
    "analyze_image": ToolDefinition(AnalyzeImage, _build_image_handler),
    "ivy_web_search": ToolDefinition(WebSearch, _build_search_handler),
}
