"""Configure the router as OpenClaw's only provider, check that configuration, and revert it."""
