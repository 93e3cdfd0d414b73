"""The interface of a host profile."""

from typing import Protocol

from ivy_router.state.request import ChatRequest
from ivy_router.state.transcript import Transcript


class HostProfile(Protocol):
    """What the graph needs to know about the program that sent a request."""

    name: str
    hides_errors: bool  # The host does not show errors, so a refusal in an owner's turn is sent as an ordinary reply.
    keep_alive_seconds: float  # The longest time for which its streams may be silent.

    def matches_request(self, request: ChatRequest) -> bool:
        """Return whether this host sent `request`."""

    def parse_transcript(self, request: ChatRequest) -> Transcript:
        """Split `request` into parts, and identify the origin of each."""
