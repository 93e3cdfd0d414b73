"""Content-free events and statistics of each turn."""
