"""The text encoder, the small networks on top of it, and their training."""
