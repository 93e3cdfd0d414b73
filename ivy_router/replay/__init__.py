"""Step through a turn, and run it again with changes."""
