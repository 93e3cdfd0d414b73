"""The config schema with its defaults and invariants, and the code that loads, edits and watches the config file."""
