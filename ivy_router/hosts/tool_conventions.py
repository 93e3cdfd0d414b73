"""Host conventions that the router's tools and its tool policy follow.

They apply whichever profile matches a request, because a direct tool call does not identify its host.
"""

from pathlib import Path

from ivy_router.hosts.openclaw.directories import get_media_directory
from ivy_router.hosts.openclaw.tool_wrappers import DISCOVERY_TOOLS, DISPATCH_TARGET_ARGUMENT, DISPATCH_TOOL
from ivy_router.state.messages import Json


def is_dispatch_tool(name: str) -> bool:
    """Return whether the tool `name` is a wrapper that runs another tool."""
    return name == DISPATCH_TOOL


def is_discovery_tool(name: str) -> bool:
    """Return whether the tool `name` is a wrapper that only lists or describes other tools."""
    return name in DISCOVERY_TOOLS


def drop_dispatch_target(arguments: Json) -> Json:
    """Return the `arguments` of a dispatch tool, without the one that names the tool to run."""
    return {name: value for name, value in arguments.items() if name != DISPATCH_TARGET_ARGUMENT}


def get_host_media_directories() -> list[Path]:
    """Return the directories in which hosts save the attachments that they receive."""
    return [get_media_directory()]
