"""A file cache of the models configured in OpenClaw. Listing them takes seconds, so no request waits for it."""

import json
import logging
import os
import subprocess
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

_CACHE_TTL_SECONDS = 6 * 3600
_RETRY_INTERVAL_SECONDS = 300
_COMMAND_TIMEOUT_SECONDS = 120
# A model that is merely available may be billed to a key that the owner never selected for this purpose.
_CONFIGURED_TAGS = ("configured", "default", "fallback")

logger = logging.getLogger("ivy_router_ceviz")


class ModelCatalog:
    """The models of one OpenClaw agent, cached in `state_directory`."""

    def __init__(self, state_directory: Path, agent: str) -> None:
        self._agent = agent
        self._cache_path = state_directory / f"ivy-router-models.{quote(agent, safe='')}.json"
        self._next_refresh_time = 0.0

    def get_models(self, executable: str) -> list[str]:
        """Return the cached models, the agent's default first. If they expired, run `executable` in the background."""
        try:
            is_expired = abs(time.time() - self._cache_path.stat().st_mtime) >= _CACHE_TTL_SECONDS
            models = [key for key in json.loads(self._cache_path.read_bytes())["models"] if isinstance(key, str)]
        except (OSError, ValueError, LookupError, TypeError):
            is_expired = True
            models = []
        if is_expired and time.monotonic() >= self._next_refresh_time:
            self._next_refresh_time = time.monotonic() + _RETRY_INTERVAL_SECONDS
            threading.Thread(target=self._refresh_cache, args=[executable], name="ivy-models", daemon=True).start()
        return models

    def _refresh_cache(self, executable: str) -> None:
        try:
            self._write_cache(self._list_models(executable))
        except Exception as error:
            error_type = type(error).__name__
            logger.warning("`%s models list` failed (%s); check the `openclaw` setting", executable, error_type)

    def _list_models(self, executable: str) -> list[str]:
        command = [str(Path(executable).expanduser()), "models", "list", "--agent", self._agent, "--json"]
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_TIMEOUT_SECONDS, check=True
        )
        entries = [entry for entry in json.loads(result.stdout)["models"] if _is_configured(entry)]
        entries.sort(key=lambda entry: "default" not in entry["tags"])
        return [entry["key"] for entry in entries]

    def _write_cache(self, models: list[str]) -> None:
        self._cache_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary_path = self._cache_path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        temporary_path.write_text(json.dumps({"models": models}), encoding="utf-8")
        temporary_path.replace(self._cache_path)


def _is_configured(entry: dict[str, Any]) -> bool:
    tags = (tag.partition("#")[0] for tag in entry.get("tags") or ())
    return entry.get("available") is not False and any(tag in _CONFIGURED_TAGS for tag in tags)
