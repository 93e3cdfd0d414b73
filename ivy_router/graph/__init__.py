"""The router's LangGraph graph: its wiring, its adapters to LangGraph, and the function that runs a turn."""
