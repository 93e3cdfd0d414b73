"""API keys and the router's own secrets, which come from the environment or the state directory, never the config."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

from dotenv import dotenv_values, set_key

from ivy_router.config.base import Section
from ivy_router.config.directories import get_or_create_secret, read_text_file, write_file_atomically
from ivy_router.config.schema import Config
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import ConfigError, UpstreamError

MIN_HASH_KEY_LENGTH = 16


class Credentials:
    """Reads each key from the environment, then from `.env` in the state directory. It never sets a variable."""

    def __init__(self, state_directory: Path) -> None:
        self._state_directory = state_directory
        self._token_path = state_directory / "token"
        self.file = state_directory / ".env"
        self._stored_keys = self._read_key_file()
        self._generated_token: str | None = None

    def reload(self) -> None:
        """Read `.env` and the token file again. Raise `ConfigError`, and keep the old values, if one is unusable."""
        self._stored_keys = self._read_key_file()
        if self._generated_token and not self.get_key("IVY_ROUTER_TOKEN"):
            self._generated_token = get_or_create_secret(self._token_path)
        else:
            self._generated_token = None

    def get_key(self, name: str | None) -> str | None:
        """Return the value of the key `name`, or None if it is unset or blank."""
        if not name:
            return None
        value = os.environ.get(name) or self._stored_keys.get(name) or ""
        return value.strip() or None

    def require_key(self, name: str | None) -> str | None:
        """Return the value of the key `name` for an HTTP header, or None if `name` is None.

        Raises `UpstreamError` if the key is unset, or holds characters that a header cannot.
        """
        if not name:
            return None
        value = self.get_key(name)
        if value is None:
            raise UpstreamError(ErrorCode.NO_KEY)
        if not (value.isascii() and value.isprintable()):
            raise UpstreamError(ErrorCode.BAD_KEY)
        return value

    def get_key_origin(self, name: str) -> str | None:
        """Describe where the key `name` is read from, or return None if it is unset."""
        if not self.get_key(name):
            return None
        return "the environment" if os.environ.get(name) else str(self.file)

    def set_key(self, name: str, value: str) -> None:
        """Store `value` under `name` in `.env`, at mode 0600. Raise `ConfigError` unless it is one printable line."""
        if not value or not value.isprintable():
            raise ConfigError("A key is one line of printable text. Nothing was stored.")
        existing_text = read_text_file(self.file) if self.file.exists() else ""
        write_file_atomically(self.file, existing_text.encode())
        set_key(self.file.resolve(), name, value)
        self._stored_keys = self._read_key_file()

    def get_token(self) -> str:
        """Return the bearer token that clients must send, generating it on first use."""
        if configured_token := self.get_key("IVY_ROUTER_TOKEN"):
            return configured_token
        if self._generated_token is None:
            self._generated_token = get_or_create_secret(self._token_path)
        return self._generated_token

    def get_token_origin(self) -> str:
        """Describe where the bearer token is read from."""
        origin = self.get_key_origin("IVY_ROUTER_TOKEN")
        return f"{origin}, as IVY_ROUTER_TOKEN" if origin else str(self._token_path)

    def get_hash_key(self, *, shared: bool) -> str:
        """Return the key of every stored hash and placeholder.

        If the store is `shared`, every replica needs the same key, so it must be configured and is never generated.
        """
        configured_key = self.get_key("IVY_ROUTER_HASH_KEY") or ""
        if (shared or configured_key) and len(configured_key) < MIN_HASH_KEY_LENGTH:
            raise ConfigError(
                f"Set IVY_ROUTER_HASH_KEY to a random value of {MIN_HASH_KEY_LENGTH} characters or more, "
                "the same on every replica."
            )
        return configured_key or get_or_create_secret(self._state_directory / "hash-key")

    def _read_key_file(self) -> dict[str, str | None]:
        if not self.file.exists():
            return {}
        return dotenv_values(stream=io.StringIO(read_text_file(self.file)), interpolate=False)


def list_required_keys(config: Config) -> dict[str, list[str]]:
    """Map the name of each key that `config` needs to the models, tools and sections that use it."""
    consumers_by_key: dict[str, list[str]] = {}
    for key_name, consumer in _iter_key_consumers(config, ""):
        consumers_by_key.setdefault(key_name, []).append(consumer)
    if config.store:
        consumers_by_key["IVY_ROUTER_HASH_KEY"] = ["store"]
    return consumers_by_key


def _iter_key_consumers(value: object, key_path: str) -> Iterator[tuple[str, str]]:
    """Yield the name of each key that the config `value` uses, with the name or path of the section that uses it."""
    if isinstance(value, list):
        for item in value:
            yield from _iter_key_consumers(item, getattr(item, "name", key_path))
    elif isinstance(value, Section):
        if key_name := getattr(value, "key_variable", getattr(value, "api_key_env", None)):
            yield key_name, key_path
        for field_name in type(value).model_fields:
            yield from _iter_key_consumers(getattr(value, field_name), f"{key_path}.{field_name}".lstrip("."))
