"""The files that a runtime is built from: the config, the keys and the owner-trained weights."""

from pathlib import Path
from typing import NamedTuple

from ivy_router.config.loader import load_config
from ivy_router.config.schema import Config
from ivy_router.config.watcher import ConfigFile, FileStatus, FileVersion, FileWatcher, get_file_status
from ivy_router.ml.weights import get_owner_weights_path
from ivy_router.privacy.topics import detector as topics
from ivy_router.routing import classifier, follow_ups
from ivy_router.state.errors import ConfigError

WeightsVersion = tuple[FileStatus | None, ...]


class SourceVersions(NamedTuple):
    """The version of every source file. `config` is None if no config file is watched."""

    config: FileVersion | None
    keys: tuple[FileVersion, ...]
    weights: WeightsVersion


class Sources:
    """Watches `config_file`, if there is one, and the key and weight files in `state_directory`."""

    def __init__(self, config_file: ConfigFile | None, state_directory: Path) -> None:
        self._config_file = config_file
        self._config_watcher = FileWatcher(config_file.path) if config_file else None
        self._key_watchers = [FileWatcher(state_directory / name) for name in (".env", "token")]
        self._weight_paths = [
            str(get_owner_weights_path(path, state_directory))
            for path in (
                topics.TOPIC_WEIGHTS_PATH,
                classifier.CLASSIFIER_WEIGHTS_PATH,
                follow_ups.FOLLOW_UP_WEIGHTS_PATH,
            )
        ]

    def get_versions(self) -> SourceVersions:
        """Return the current versions. Weight files are large, and `train` replaces them, so they are not hashed."""
        return SourceVersions(
            self._config_watcher.get_version() if self._config_watcher else None,
            tuple(watcher.get_version() for watcher in self._key_watchers),
            tuple(map(get_file_status, self._weight_paths)),
        )

    async def wait_until_stable(self, applied: SourceVersions) -> SourceVersions:
        """Wait for writes to the files that differ from `applied` to end, and return the versions."""
        watchers = [self._config_watcher, *self._key_watchers]
        for watcher, version in zip(watchers, (applied.config, *applied.keys), strict=True):
            if watcher and watcher.get_version() != version:
                await watcher.wait_until_stable()
        return self.get_versions()

    def read_config(self) -> Config | None:
        """Return the config on disk, or None if there has never been one. Raise `ConfigError` if it is unusable."""
        if self._config_file is None:
            return None
        path = self._config_file.path
        if not self._config_file.is_required:
            if not path.exists(follow_symlinks=False):
                return None
            self._config_file = ConfigFile(path)
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a regular file.")
        return load_config(path)
