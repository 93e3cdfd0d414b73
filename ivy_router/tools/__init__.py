"""The router's own tools, and the policy that applies to every tool call."""
