"""Locates the router's directories, and reads and writes files in them. No path depends on the working directory."""

import os
import secrets
import tempfile
from pathlib import Path

import platformdirs

from ivy_router.state.errors import ConfigError

HASH_KEY_NAME = "hash-key"
STORE_FILE_NAME = "store.sqlite"
# Exists until the SQLite store is created. Without it, a hash key with no store beside it means that labels were lost.
NEW_STORE_MARKER_NAME = ".new-store"
_APPLICATION_NAME = "ivy-router"
_SECRET_SIZE_BYTES = 32


def get_state_directory() -> Path:
    """Return `$IVY_ROUTER_HOME`, or the platform's user data directory if it is unset.

    Raise `ConfigError` for a relative path, which would give each working directory a different state.
    """
    configured_path = os.environ.get("IVY_ROUTER_HOME")
    if not configured_path:
        return platformdirs.user_data_path(_APPLICATION_NAME, appauthor=False)
    state_directory = Path(configured_path).expanduser()
    if not state_directory.is_absolute():
        raise ConfigError(f"IVY_ROUTER_HOME must be an absolute path, got {configured_path!r}.")
    return state_directory


def get_cache_directory() -> Path:
    """Return the directory for converted models, which does not depend on `$IVY_ROUTER_HOME`."""
    return platformdirs.user_cache_path(_APPLICATION_NAME, appauthor=False)


def read_text_file(path: Path) -> str:
    """Return the text of a user-edited UTF-8 file, without a BOM and with normalized line endings.

    Raise `ConfigError` if `path` is unreadable or has another encoding.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise ConfigError(f"{path} contains NUL bytes, so it may be UTF-16. Save it as UTF-8.")
    return text


def write_file_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, at mode 0600. If `path` is a symlink, replace its target."""
    target_path = path.resolve()
    temporary_path = _write_temporary_file(target_path, data)
    temporary_path.replace(target_path)


def get_or_create_secret(path: Path) -> str:
    """Return the secret in `path`, generating it on first use. Concurrent processes all get the same value."""
    if not path.exists():
        temporary_path = _write_temporary_file(path, secrets.token_urlsafe(_SECRET_SIZE_BYTES).encode())
        try:
            if path.name == HASH_KEY_NAME and not path.with_name(STORE_FILE_NAME).exists():
                path.with_name(NEW_STORE_MARKER_NAME).touch(0o600)
            os.link(temporary_path, path)
        except FileExistsError:
            pass  # Another process created the secret first.
        finally:
            temporary_path.unlink()
    secret = read_text_file(path).strip()
    if not secret:
        raise ConfigError(f"{path} is empty. Restore it, or delete it to generate a new secret.")
    return secret


def _write_temporary_file(target_path: Path, data: bytes) -> Path:
    """Write `data` to a new file in the directory of `target_path`, flush it to disk, and return its path."""
    target_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=target_path.parent, prefix=f".{target_path.name}.", delete=False) as file:
        temporary_path = Path(file.name)
        try:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        except OSError:
            temporary_path.unlink()
            raise
    return temporary_path
