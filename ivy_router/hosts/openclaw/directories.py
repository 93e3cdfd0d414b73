"""OpenClaw's directories, resolved from its environment variables as OpenClaw resolves them."""

import os
from pathlib import Path


def get_openclaw_state_directory() -> Path:
    """Return the state directory of the selected OpenClaw profile."""
    profile = get_variable("OPENCLAW_PROFILE")
    directory_name = ".openclaw" if profile.lower() in ("", "default") else f".openclaw-{profile}"
    return get_path_variable("OPENCLAW_STATE_DIR") or _get_home_directory() / directory_name


def get_media_directory() -> Path:
    """Return the directory in which OpenClaw saves the attachments that it receives."""
    return get_openclaw_state_directory() / "media"


def get_variable(name: str) -> str:
    """Return the environment variable `name`, or an empty string if OpenClaw treats it as unset."""
    value = os.environ.get(name, "").strip()
    return "" if value in ("undefined", "null") else value


def get_path_variable(name: str) -> Path | None:
    """Return the environment variable `name` as an absolute path, in which `~` is OpenClaw's home directory."""
    path = Path(get_variable(name))
    if not path.parts:
        return None
    if path.parts[0] == "~":
        return _get_home_directory().joinpath(*path.parts[1:])
    return path.absolute()


def _get_home_directory() -> Path:
    return Path(get_variable("OPENCLAW_HOME") or Path.home()).expanduser().absolute()
