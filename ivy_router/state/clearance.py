"""`Cleared`, the proof that a payload passed the gate."""

from typing import NoReturn, final

import orjson

from ivy_router.state.channels import Channel
from ivy_router.state.masks import MaskTable
from ivy_router.state.messages import Json

SEAL = object()  # Only this module and the gate may use it, which a test enforces.


@final
class Cleared:
    """The exact bytes that may go to one channel. It cannot be built, changed or copied outside the gate."""

    __slots__ = ("body", "channel", "content_free", "image", "masks")
    body: bytes
    channel: Channel
    content_free: bool
    image: bytes | None
    masks: MaskTable

    def __init__(
        self,
        seal: object,
        channel: Channel,
        body: bytes,
        masks: MaskTable,
        image: bytes | None = None,
        content_free: bool = False,
    ) -> None:
        if seal is not SEAL:
            raise TypeError("only the gate issues Cleared")
        object.__setattr__(self, "channel", channel)
        object.__setattr__(self, "body", body)
        object.__setattr__(self, "masks", masks)
        object.__setattr__(self, "image", image)
        object.__setattr__(self, "content_free", content_free)

    @property
    def payload(self) -> Json:
        """A parsed copy of `body`. Changing it does not change what is sent."""
        payload: Json = orjson.loads(self.body)
        return payload

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Cleared is frozen")

    def __reduce__(self) -> NoReturn:
        raise TypeError("Cleared is never stored or copied")

    def __repr__(self) -> str:
        return f"Cleared({self.channel.name}, {len(self.body)} bytes)"


def clear_metadata_request(channel: Channel) -> Cleared:
    """Clear a request for a server's metadata. It holds only the configured model id, and spends no budget."""
    body = orjson.dumps({"model": channel.model} if channel.model else {})
    return Cleared(SEAL, channel, body, MaskTable(), content_free=True)
