"""The HTTP entry point: protocol adapters, routes and the dashboard."""
