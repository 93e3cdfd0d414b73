"""The plugin's settings, from `ivy-router.json` in Ceviz's state directory, and the router's token."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SETTINGS_FILE_NAME = "ivy-router.json"


class PluginError(Exception):
    """An error whose message holds a hint and no command text, so it is safe to log."""


@dataclass(frozen=True)
class Settings:
    """The keys of the settings file, with their defaults."""

    url: str = "http://127.0.0.1:8484"
    token_file: str = ""
    provider: str = "ivy-router"  # The router's provider id in OpenClaw.
    local_providers: list[str] = field(default_factory=list)
    escalation_models: list[str] = field(default_factory=list)
    light_model: str = ""
    openclaw: str = "openclaw"

    def is_safe_for_private_text(self, model: str) -> bool:
        """Return whether `model` is behind the router's gate or in `local_providers`.

        OpenClaw's `local` flag is not used, because it is also true for any proxy on loopback.
        """
        return model.partition("/")[0] in (self.provider, *self.local_providers)

    def read_token(self) -> str:
        """Return the token from `token_file`, else `$IVY_ROUTER_TOKEN`, else the router's state directory."""
        if self.token_file:
            token_path = Path(self.token_file).expanduser()
        elif token := os.environ.get("IVY_ROUTER_TOKEN", "").strip():
            return token
        else:
            token_path = _get_router_state_directory() / "token"
        try:
            return token_path.read_text(encoding="utf-8-sig").strip()
        except OSError:
            message = f"cannot read {token_path}; set IVY_ROUTER_TOKEN, or `token_file` in {SETTINGS_FILE_NAME}"
            raise PluginError(message) from None


def read_settings(state_directory: Path) -> Settings:
    """Read the optional settings file in `state_directory`. Raise `PluginError` if it is invalid."""
    document = _read_json_object(state_directory / SETTINGS_FILE_NAME)
    values = {name: value for name, value in document.items() if not name.startswith("_") and value is not None}
    _validate_settings(values)
    if url := os.environ.get("IVY_ROUTER_URL"):
        values.setdefault("url", url)
    return Settings(**values)


def _read_json_object(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig").strip() or "{}")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise PluginError(f"{path.name} must be readable JSON in UTF-8: {error}") from None
    if not isinstance(document, dict):
        raise PluginError(f"{path.name} must hold one JSON object, got {type(document).__name__}")
    return document


def _validate_settings(values: dict[str, Any]) -> None:
    defaults = vars(Settings())
    for name, value in values.items():
        if name not in defaults:
            raise PluginError(f"{SETTINGS_FILE_NAME} has no setting `{name}`; choose from: {', '.join(defaults)}")
        if isinstance(defaults[name], str):
            if not isinstance(value, str):
                raise PluginError(f"`{name}` in {SETTINGS_FILE_NAME} must be a string")
        elif not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise PluginError(f"`{name}` in {SETTINGS_FILE_NAME} must be a list of strings")


def _get_router_state_directory() -> Path:
    if configured_path := os.environ.get("IVY_ROUTER_HOME"):
        return Path(configured_path).expanduser()
    default_data_home = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return Path(os.environ.get("XDG_DATA_HOME") or default_data_home).expanduser() / "ivy-router"
