"""Everything that is specific to OpenClaw."""
