"""The graph's nodes, and the context that they run in."""
