"""Stores named, byte-for-byte copies of the config file in the state directory."""

import re
from datetime import datetime
from pathlib import Path

from ivy_router.config.directories import write_file_atomically
from ivy_router.config.loader import load_config
from ivy_router.config.validation import suggest_closest
from ivy_router.state.errors import ConfigError

# Excludes path separators and a leading dot, so that a name cannot refer to a file outside the directory.
_VALID_NAME = re.compile(r"\w[\w.+-]{0,59}")


class SnapshotStore:
    """Creates, lists and restores snapshots of the file at `config_path`."""

    def __init__(self, config_path: Path, state_directory: Path) -> None:
        self._config_path = config_path
        self._directory = state_directory / "snapshots"

    def list_snapshots(self) -> dict[str, Path]:
        """Return the path of each snapshot by name, oldest first."""
        paths = [path for path in self._directory.glob("*.yaml") if _VALID_NAME.fullmatch(path.stem) and path.is_file()]
        paths.sort(key=lambda path: (path.stat().st_mtime_ns, path.name))
        return {path.stem: path for path in paths}

    def create(self, name: str, *, replace: bool = False) -> Path:
        """Save the config as snapshot `name` and return its path. An existing name requires `replace`."""
        snapshot_path = self._get_path(name)
        if not self._config_path.exists():
            raise ConfigError(f"There is no config at {self._config_path}. `ivy-router init` writes one.")
        if snapshot_path.exists() and not replace:
            raise ConfigError(f"A snapshot named `{name}` exists. Choose another name, or add --force to replace it.")
        write_file_atomically(snapshot_path, self._config_path.read_bytes())
        return snapshot_path

    def back_up_config(self, operation: str) -> str | None:
        """Save the config under a new name based on `operation`. Return the name, or None if there is no config."""
        if not self._config_path.exists():
            return None
        base_name = f"before-{operation}-{datetime.now():%Y%m%d-%H%M%S}"
        name = base_name
        sequence_number = 1
        while self._get_path(name).exists():
            sequence_number += 1
            name = f"{base_name}-{sequence_number}"
        self.create(name)
        return name

    def restore(self, name: str) -> str | None:
        """Replace the config with snapshot `name`, and return the name of the replaced config's backup, if any.

        Raise `ConfigError`, and change nothing, if the snapshot is missing or invalid.
        """
        snapshot_path = self._get_path(name)
        if not snapshot_path.is_file():
            raise ConfigError(f"No snapshot is named `{name}`; {suggest_closest(name, self.list_snapshots())}")
        try:
            load_config(snapshot_path)
        except ConfigError as error:
            raise ConfigError(f"{error}\nSnapshot `{name}` is not a valid config, so nothing was changed.") from None
        backup_name = self.back_up_config("restore")
        write_file_atomically(self._config_path, snapshot_path.read_bytes())
        return backup_name

    def _get_path(self, name: str) -> Path:
        if not _VALID_NAME.fullmatch(name):
            raise ConfigError(
                "A snapshot's name starts with a letter or digit, and has up to 60 letters, digits or ._+- characters, "
                f"got {name!r}."
            )
        path = self._directory / f"{name}.yaml"
        if path.is_symlink():
            raise ConfigError(f"{path} is a symlink, not a snapshot. Remove it, or choose another name.")
        return path
