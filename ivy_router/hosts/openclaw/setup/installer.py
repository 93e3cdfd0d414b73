"""Apply and revert the required settings and the plugin link. A failed write is rolled back."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from ivy_router.config.directories import read_text_file, write_file_atomically
from ivy_router.egress.processes import get_openclaw_validation_errors
from ivy_router.hosts.openclaw.setup.config_file import (
    EMPTY_CONFIG_TEXT,
    ROUTER_ID,
    ConfigDocument,
    KeyPath,
    OpenClawPaths,
    find_read_only_variable,
)
from ivy_router.hosts.openclaw.setup.json5_editor import RawJson5, is_equivalent_text, parse_json5
from ivy_router.hosts.openclaw.setup.required_settings import (
    PLUGIN_KEY,
    PROVIDER_KEY,
    RequiredSetting,
    get_setting,
    is_router_model,
)
from ivy_router.state.errors import ConfigError

_PLUGIN_DIRECTORY_NAME = "openclaw-plugin"  # the copy in the router's state directory
_MANIFEST_NAME = "openclaw.plugin.json"


class SettingChange(NamedTuple):
    """One edit of an install. The record stores it as a JSON array, so the field order is part of the format."""

    key: KeyPath
    old_source_text: str | None
    new_value: Any


class InstallRecord(BaseModel):
    """The changes of all installs. It holds replaced values such as API keys, so it is stored at mode 0600."""

    changes: list[SettingChange] = []
    backups: dict[Path, Path | None] = {}  # each file's backup from the first install, or None if it did not exist


def read_install_record(path: Path) -> InstallRecord:
    """Return the record at `path`, or an empty one if there is no file. Raises `ConfigError` if it is corrupt."""
    if not path.exists():
        return InstallRecord()
    try:
        return InstallRecord.model_validate_json(read_text_file(path))
    except ValidationError:
        hint = "Delete it, and if necessary restore the config from its `.before-ivy-router` backup."
        raise ConfigError(f"{path} is corrupt. {hint}") from None


def is_router_link(link: Path) -> bool:
    """Return whether `link` is a symlink that an install created."""
    return link.is_symlink() and link.readlink().name == _PLUGIN_DIRECTORY_NAME


def check_plugin_link(link: Path) -> str | None:
    """Return an error message, or None if `link` points to this version of the plugin."""
    if not is_router_link(link):
        return f"{link} is not the router's link" if os.path.lexists(link) else "the plugin is not linked"
    for name, data in _read_plugin_files().items():
        if not (link / name).is_file() or (link / name).read_bytes() != data:
            return "the linked plugin is missing, or is from another version of the router"
    return None


def require_replaceable_link(link: Path) -> None:
    """Raise `ConfigError` if `link` exists and was not created by an install."""
    if os.path.lexists(link) and not is_router_link(link):
        raise ConfigError(f"{link} already exists and is not the router's link. Move it away. Nothing was changed.")


def apply_settings(document: ConfigDocument, required_settings: list[RequiredSetting]) -> list[SettingChange]:
    """Apply `required_settings` to `document`, and return the changes.

    Creating a parent object is a separate change, so that uninstall removes the object only if it is empty.
    """
    changes = []

    def apply_change(key: KeyPath, value: Any) -> None:
        changes.append(SettingChange(key, document.get_source_text(key), value))
        document.set_value(key, value)

    for required in required_settings:
        if required.value is not None:
            for parent_key in _find_missing_parents(document, required.key):
                apply_change(parent_key, {})
        apply_change(required.key, required.value)
    return changes


def revert_changes(document: ConfigDocument, changes: list[SettingChange]) -> list[KeyPath]:
    """Revert `changes` in `document`. Return the keys that the owner has edited since, which are not reverted."""
    edited_keys = []
    for change in reversed(changes):
        key = change.key
        current_value = document.get_value(key)
        if change.old_source_text is None and key[: len(PROVIDER_KEY)] in (PROVIDER_KEY, PLUGIN_KEY):
            document.set_value(key, None)  # A partial provider or plugin entry would be invalid.
        elif current_value == change.new_value or is_router_model(current_value):
            _restore_value(document, change)
        elif isinstance(current_value, list) and isinstance(change.new_value, list):
            document.set_value(key, _revert_list(current_value, change))
        elif change.new_value != {} and document.get_source_text(key) != change.old_source_text:
            edited_keys.append(key)
    return list(dict.fromkeys(edited_keys))


def write_install(
    paths: OpenClawPaths, document: ConfigDocument, changes: list[SettingChange], router_state_directory: Path
) -> list[Path]:
    """Write `document`, the record and the plugin link, and return the backup paths.

    Raises `ConfigError`, after a rollback, if OpenClaw's validator rejects the config.
    """
    previous_record = read_install_record(paths.record_path)
    backups = _create_backups(document, suffix=f"before-{ROUTER_ID}")
    record = InstallRecord(changes=previous_record.changes + changes, backups=backups | previous_record.backups)
    with ExitStack() as rollback:
        was_linked = is_router_link(paths.plugin_link)
        _create_plugin_link(paths.plugin_link, router_state_directory)
        if not was_linked:
            rollback.callback(paths.plugin_link.unlink)
        # The record is written first, so that uninstall can revert an interrupted install.
        _write_files({paths.record_path: record.model_dump_json(indent=1), **document.changed_texts}, rollback)
        if validation_errors := get_openclaw_validation_errors(paths.state_directory, paths.config_path):
            raise ConfigError(
                f"OpenClaw rejects the config at {', '.join(validation_errors)}, so the install was rolled back. "
                "Run `openclaw doctor --fix`, then install again."
            )
        rollback.pop_all()
    return [backup for backup in backups.values() if backup]


def write_uninstall(paths: OpenClawPaths, document: ConfigDocument, record: InstallRecord) -> list[Path]:
    """Write the reverted `document`, delete the record and the plugin link, and return the backup paths."""
    backups = _create_backups(document, suffix=f"with-{ROUTER_ID}")
    texts = {path: _select_restored_text(path, text, record) for path, text in document.changed_texts.items()}
    with ExitStack() as rollback:
        _write_files({**texts, paths.record_path: None}, rollback)
        if is_router_link(paths.plugin_link):
            paths.plugin_link.unlink()
        rollback.pop_all()
    return [backup for backup in backups.values() if backup]


def _read_plugin_files() -> dict[str, bytes]:
    module_path = Path(__file__).resolve()
    wheel_directory = module_path.parents[1] / "plugin"
    checkout_directory = module_path.parents[4] / "integrations" / "openclaw"
    for directory in (wheel_directory, checkout_directory):
        if (directory / _MANIFEST_NAME).is_file():
            return {path.name: path.read_bytes() for path in sorted(directory.glob("*.js*"))}
    raise ConfigError("The OpenClaw plugin is missing from this installation. Install ivy-router again.")


def _create_plugin_link(link: Path, router_state_directory: Path) -> None:
    require_replaceable_link(link)
    plugin_directory = router_state_directory / _PLUGIN_DIRECTORY_NAME
    for name, data in _read_plugin_files().items():
        write_file_atomically(plugin_directory / name, data)
    link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(plugin_directory, target_is_directory=True)


def _find_missing_parents(document: ConfigDocument, key: KeyPath) -> list[KeyPath]:
    settings = document.get_value()
    return [key[:length] for length in range(1, len(key)) if get_setting(settings, key[:length]) is None]


def _restore_value(document: ConfigDocument, change: SettingChange) -> None:
    """Restore the old value, unless the owner has since removed its parent object or changed the parent's type."""
    if isinstance(document.get_value(change.key[:-1]), dict):
        old_value = None if change.old_source_text is None else RawJson5(change.old_source_text)
        document.set_value(change.key, old_value)


def _revert_list(current_items: list[Any], change: SettingChange) -> list[Any]:
    """Return `current_items` without the items that `change` added, and with those that it removed."""
    old_text = change.old_source_text or ""
    old_items = parse_json5(old_text) if old_text.startswith("[") else []
    items = [item for item in current_items if item in old_items or item not in change.new_value]
    return items + [item for item in old_items if item not in change.new_value and item not in items]


def _select_restored_text(path: Path, text: str, record: InstallRecord) -> str | None:
    """Return the exact pre-install text of `path` if it is equivalent to `text`, or else `text`. None deletes it."""
    backup_path = record.backups.get(path, path)
    if backup_path is None:
        return None if is_equivalent_text(text, EMPTY_CONFIG_TEXT) else text
    try:
        original_text = backup_path.read_bytes().decode()
        return original_text if is_equivalent_text(text, original_text) else text
    except OSError, ValueError:  # The owner may have deleted or edited the backup.
        return text


def _create_backups(document: ConfigDocument, suffix: str) -> dict[Path, Path | None]:
    """Back up each changed file, and return its backup path, or None for a new file."""
    _require_writable_files(document)
    backups: dict[Path, Path | None] = dict.fromkeys(document.changed_texts)
    for path in backups.keys() & document.original_texts.keys():
        backup_path = _find_unused_path(path.with_name(f"{path.name}.{suffix}"))
        write_file_atomically(backup_path, document.original_texts[path].encode())
        backups[path] = backup_path
    return backups


def _require_writable_files(document: ConfigDocument) -> None:
    if variable := find_read_only_variable():
        raise ConfigError(
            f"{variable} is set, so the config is managed elsewhere. Copy the changes of --dry-run there."
        )
    for path in document.changed_texts:
        if _read_optional_file(path) != _encode_optional_text(document.original_texts.get(path)):
            raise ConfigError(f"{path} has changed since it was read, so nothing was written. Run this again.")


def _find_unused_path(base_path: Path) -> Path:
    path = base_path
    number = 0
    while path.exists():
        number += 1
        path = base_path.with_name(f"{base_path.name}.{number}")
    return path


def _write_files(texts: Mapping[Path, str | None], rollback: ExitStack) -> None:
    """Write or, for None, delete each file of `texts`, and register its restoration with `rollback`."""
    for path, text in texts.items():
        previous_data = _read_optional_file(path)
        _write_or_delete_file(path, _encode_optional_text(text))
        rollback.callback(_write_or_delete_file, path, previous_data)


def _encode_optional_text(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def _read_optional_file(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _write_or_delete_file(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
    else:
        write_file_atomically(path, data)
