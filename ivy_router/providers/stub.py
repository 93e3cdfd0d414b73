"""A stub of a model, for runs that must contact no server."""

from collections.abc import AsyncGenerator

from ivy_router.providers.base import ModelCapabilities, Provider
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import ChatBody, Effort, Json, Message
from ivy_router.state.reply import Delta, StreamEnd


class StubProvider(Provider):
    """Builds the payloads of `provider`, and needs neither its key nor its server."""

    def __init__(self, provider: Provider) -> None:
        super().__init__(provider.config)
        self._provider = provider

    async def get_capabilities(self, server_index: int = 0) -> ModelCapabilities:
        return self._apply_config_overrides(ModelCapabilities(None, tools=True, images=self.config.is_local))

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        return self._provider.build_payload(view, effort)

    def get_issued_signatures(self, messages: list[Message]) -> frozenset[str]:
        return self._provider.get_issued_signatures(messages)

    def stream(
        self, cleared: Cleared, *, server_index: int = 0, output_tokens: int | None = None
    ) -> AsyncGenerator[Delta | StreamEnd]:
        raise UpstreamError(ErrorCode.OFFLINE)

    async def close(self) -> None:
        await self._provider.close()
