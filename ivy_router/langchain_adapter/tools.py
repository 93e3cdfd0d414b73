"""The router's tools as LangChain tools. Every call passes the same gate as a turn."""

from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from pydantic import Field

from ivy_router.api.router import Router
from ivy_router.graph.tracing import disable_tracing, get_thread_id, remove_tracers
from ivy_router.state.errors import BadRequestError
from ivy_router.state.messages import Json
from ivy_router.tools.schemas import ARGUMENT_MODELS, build_tool_schema

__all__ = ["router_tools"]


class _RouterTool(BaseTool):
    router: Router = Field(exclude=True, repr=False)
    session: str | None

    def run(self, *args: Any, callbacks: Callbacks = None, **kwargs: Any) -> Any:
        with disable_tracing():
            return super().run(*args, callbacks=remove_tracers(callbacks), **kwargs)  # type: ignore[misc]

    async def arun(self, *args: Any, callbacks: Callbacks = None, **kwargs: Any) -> Any:
        with disable_tracing():
            return await super().arun(*args, callbacks=remove_tracers(callbacks), **kwargs)  # type: ignore[misc]

    def _run(self, *, config: RunnableConfig, **arguments: Any) -> tuple[str, Json]:
        try:
            result = self.router.call_tool(self.name, arguments, session=self.session or get_thread_id(config))
        except BadRequestError as error:
            raise ToolException(str(error)) from None
        return _convert_result(result)

    async def _arun(self, *, config: RunnableConfig, **arguments: Any) -> tuple[str, Json]:
        try:
            result = await self.router.acall_tool(self.name, arguments, session=self.session or get_thread_id(config))
        except BadRequestError as error:
            raise ToolException(str(error)) from None
        return _convert_result(result)


def router_tools(router: Router, *, session: str | None = None) -> list[BaseTool]:
    """Return a LangChain tool for each entry under `tools:` in the config. `session` defaults to the `thread_id`."""
    return [_build_tool(name, router, session) for name in router.config.tools.names]


def _build_tool(name: str, router: Router, session: str | None) -> BaseTool:
    function = build_tool_schema(name)
    parameters = function["parameters"] or {}
    # A direct call does not include the turn, so the user's message must be passed as an argument.
    message_property = {"type": "string", "description": ARGUMENT_MODELS[name].model_fields["message"].description}
    return _RouterTool(
        name=name,
        description=function["description"],
        args_schema=parameters | {"properties": parameters["properties"] | {"message": message_property}},
        response_format="content_and_artifact",
        handle_tool_error=True,  # The agent receives a refusal as the tool's result, and continues.
        router=router,
        session=session,
    )


def _convert_result(result: Json) -> tuple[str, Json]:
    """Return the content and the artifact of `result`. Raise `ToolException` if the tool refused or failed."""
    if not result["ok"]:
        raise ToolException(result["content"])
    return result["content"], result
