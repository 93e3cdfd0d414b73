"""HTTP route handlers, one module for each group of routes."""
