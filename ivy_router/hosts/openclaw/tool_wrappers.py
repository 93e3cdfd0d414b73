"""The wrapper tools through which OpenClaw exposes most of its other tools."""

# Runs the tool that its `id` argument names.
DISPATCH_TOOL = "tool_call"
DISPATCH_TARGET_ARGUMENT = "id"

# These list and describe other tools, and run none.
DISCOVERY_TOOLS = frozenset({"tool_search", "tool_describe"})
