"""One profile for each host: everything that is specific to OpenClaw, or to a generic client."""
