"""Fetches model files from the Hugging Face hub, once."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ivy_router.state.errors import ConfigError

# The commit of each model that the router or its tests use. A new encoder revision changes every embedding vector.
PINNED_REVISIONS = {
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}
# poll() takes a 32-bit count of milliseconds, so the hub's HTTP client raises OverflowError above about 24 days.
_MAX_TIMEOUT_SECONDS = 24 * 60 * 60
_hub_settings_lock = threading.Lock()


def fetch_model_directory(source: str, files: Sequence[str]) -> Path:
    """Return the directory that holds `files` of a model, downloading those that are not cached.

    `source` is an absolute path, a hub name, or `NAME@REVISION` with a commit hash, tag or branch. A name without
    a revision gets its entry in `PINNED_REVISIONS`, or else `main`. Cached files are used without any connection.
    A download shows the hub's progress bar, and sends neither credentials nor telemetry.

    Raises `ConfigError` if a file is missing or cannot be downloaded.
    """
    directory = Path(source).expanduser()
    if directory.is_absolute():
        missing_files = [name for name in files if not (directory / name).is_file()]
        if missing_files:
            raise ConfigError(f"The model directory {directory} lacks {', '.join(missing_files)}.")
        return directory
    repository, _, revision = source.partition("@")
    revision = revision or PINNED_REVISIONS.get(repository, "main")
    for name in files:
        try:
            directory = _fetch_file(repository, revision, name).parent
        except Exception as error:
            raise ConfigError(
                f"Could not download {name} of {repository} at revision {revision} ({type(error).__name__}). "
                "Check the connection to huggingface.co, or name a directory that holds the model."
            ) from error
    return directory


def _fetch_file(repository: str, revision: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached_path = try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached_path, str):
        return Path(cached_path)
    with _override_hub_settings():
        return Path(hf_hub_download(repository, filename, revision=revision, token=False))


@contextmanager
def _override_hub_settings() -> Iterator[None]:
    """Disable the hub's telemetry and cap its timeouts for one download, then restore the host process's values.

    The library reads these settings from the environment at import, and no call argument overrides them.
    """
    from huggingface_hub import constants

    with _hub_settings_lock:
        overrides = {
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_ETAG_TIMEOUT": min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS),
            "HF_HUB_DOWNLOAD_TIMEOUT": min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS),
        }
        originals = {name: getattr(constants, name) for name in overrides}
        vars(constants).update(overrides)
        try:
            yield
        finally:
            vars(constants).update(originals)
