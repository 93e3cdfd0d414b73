"""Shared test infrastructure: mock servers that record requests, router clients and message factories."""
