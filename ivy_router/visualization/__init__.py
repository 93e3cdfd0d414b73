"""Diagrams of a compiled graph."""
