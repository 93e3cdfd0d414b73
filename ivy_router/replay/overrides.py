"""Pure functions that validate and apply a replay's signal and config overrides."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ivy_router.config.loader import parse_config
from ivy_router.config.schema import Config
from ivy_router.config.validation import suggest_closest
from ivy_router.state.errors import BadRequestError, ConfigError
from ivy_router.state.messages import Json
from ivy_router.state.signals import Signals

type Overrides = Mapping[str, Any]

_SIGNALS_ADAPTER = TypeAdapter(Signals)
_SIGNAL_NAMES = [field.name for field in fields(Signals)]


def override_signals(signals: Signals, overrides: Overrides) -> Signals:
    """Return `signals` with `overrides` applied. Raise `BadRequestError` for an unknown name or an invalid value."""
    for name in overrides:
        if name not in _SIGNAL_NAMES:
            raise BadRequestError(f"No signal is named `{name}`; {suggest_closest(str(name), _SIGNAL_NAMES)}")
    try:
        new_signals = _SIGNALS_ADAPTER.validate_python(asdict(signals) | dict(overrides))
    except ValidationError as error:
        issue = error.errors()[0]
        raise BadRequestError(f"The signal `{issue['loc'][0]}` is invalid: {issue['msg']}.") from None
    for name, fraction in (("difficulty", new_signals.difficulty), ("confidence", new_signals.confidence)):
        if not 0 <= fraction <= 1:
            raise BadRequestError(f"The signal `{name}` must be from 0 to 1, not {fraction}.")
    for name, count in (("length", new_signals.length), ("misses", new_signals.misses)):
        if count < 0:
            raise BadRequestError(f"The signal `{name}` must be at least 0, not {count}.")
    return new_signals


def override_config(config: Config, overrides: Overrides) -> Config:
    """Return `config` with `overrides` applied. Raise `ConfigError` if the result is invalid.

    A key is a dotted path, in which a model or a decision is selected by name. A dict is merged into the old value.
    """
    document = config.model_dump(exclude_unset=True)
    for path, value in overrides.items():
        _set_value(document, str(path), value)
    new_config = parse_config(document)
    if new_config.store != config.store:
        raise ConfigError("`config` cannot override `store`. Create another Replay with a config that sets it.")
    return new_config


def _set_value(section: Json | list[Any], path: str, value: Any) -> None:
    if isinstance(section, list):
        _set_list_item_value(section, path, value)
        return
    key, _, subpath = path.partition(".")
    if not subpath and not isinstance(value, Mapping):
        section[key] = value
        return
    if not isinstance(section.get(key), dict | list):
        section[key] = {}
    _merge_value(section[key], subpath, value)


def _set_list_item_value(items: list[Any], path: str, value: Any) -> None:
    items_by_name = {item["name"]: item for item in items if isinstance(item, dict) and "name" in item}
    # A name can contain dots, so the longest name that prefixes `path` is the match.
    matching_names = [name for name in items_by_name if f"{path}.".startswith(f"{name}.")]
    if not matching_names:
        hint = suggest_closest(path.partition(".")[0], items_by_name)
        raise ConfigError(f"No list item has a name that matches `{path}`; {hint}")
    name = max(matching_names, key=len)
    subpath = path[len(name) + 1 :]
    if not subpath and not isinstance(value, Mapping):
        raise ConfigError(f"An override of `{name}` must name a field, such as `{name}.context_window`.")
    _merge_value(items_by_name[name], subpath, value)


def _merge_value(section: Json | list[Any], subpath: str, value: Any) -> None:
    """Set `subpath` of `section` to `value`. If `subpath` is empty, set each key of the mapping `value`."""
    if subpath:
        _set_value(section, subpath, value)
        return
    for key, nested_value in value.items():
        _set_value(section, str(key), nested_value)
