"""The `server:` and `journal:` sections."""

from pydantic import Field, PositiveInt

from ivy_router.config.base import Phrase, Section


class ServerConfig(Section):
    """The listen address and request limits of the HTTP server."""

    host: Phrase = "127.0.0.1"
    """The address to listen on. Traffic is not encrypted."""
    port: int = Field(default=8484, ge=0, le=65535)
    """The port to listen on. 0 selects a free port."""
    allowed_hosts: list[Phrase] = Field(default_factory=list)
    """Host names that are accepted in `Host` and `Origin`, in addition to loopback names and IP addresses."""
    max_body_mb: PositiveInt = 32
    """Maximum size of a request body, in megabytes."""


class JournalConfig(Section):
    """The settings of the content-free record of each turn."""

    enabled: bool = False
    """Whether to write the journal. `--journal` and `IVY_ROUTER_JOURNAL` take precedence."""
