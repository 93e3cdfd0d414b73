"""The typed values that pass between nodes."""
