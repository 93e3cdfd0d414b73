"""One adapter for each inbound protocol."""
