"""Blocks egress while the config is invalid, and for a run whose config has been replaced."""

from collections.abc import Iterable, Sequence
from typing import Any

from ivy_router.egress.billing import ConfigCheck
from ivy_router.privacy.gate import Gate
from ivy_router.privacy.scanner import TextScanner
from ivy_router.state.channels import Channel, Denied
from ivy_router.state.clearance import Cleared
from ivy_router.state.messages import Json
from ivy_router.state.request_labels import RequestLabels


class ConfigCheckedGate(Gate):
    """A gate that also denies every cloud channel while `get_config_error_code` returns a code."""

    def __init__(self, scanner: TextScanner, channels: Iterable[Channel], get_config_error_code: ConfigCheck) -> None:
        super().__init__(scanner, channels)
        self._get_config_error_code = get_config_error_code

    async def clear(self, payload: Json, channel: str, labelling: RequestLabels, **options: Any) -> Cleared | Denied:
        """Clear `payload` as `Gate.clear` does. The config is checked last, because the scan can take seconds."""
        verdict = await super().clear(payload, channel, labelling, **options)
        if isinstance(verdict, Denied) or verdict.channel.location == "local":
            return verdict
        error_code = await self._get_config_error_code()
        return Denied(error_code) if error_code else verdict

    async def check_host_tool_call(
        self, arguments: Json, request_labels: RequestLabels, writer_private_texts: Sequence[str]
    ) -> Denied | None:
        """Check `arguments` as `Gate.check_host_tool_call` does, and then the config."""
        if denial := await super().check_host_tool_call(arguments, request_labels, writer_private_texts):
            return denial
        error_code = await self._get_config_error_code()
        return Denied(error_code) if error_code else None
