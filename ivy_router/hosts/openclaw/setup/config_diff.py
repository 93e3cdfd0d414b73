"""Format the differences between two OpenClaw configs for display, with secrets redacted."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ivy_router.hosts.openclaw.setup.config_file import KeyPath, format_key_path

_REDACTED = "(hidden)"
# A string is shown only under one of these keys.
_NON_SECRET_KEY = re.compile(
    r"(.*[mM]odel|id|name|api|mode|provider|primary|fallbacks?|modelFallback|allow|deny|allowedModels|alias|input"
    r"|capabilities|type)"
)
# Every value at any depth under one of these keys is redacted.
_SECRET_KEYS = frozenset({"headers", "env", "params", "request", "providerOptions", "apiKey"})
_URL_PREFIX = re.compile(r"https?://[\w.\[\]:-]+(/v\d+)?(?=/|$)")


def iter_diff_lines(old_value: Any, new_value: Any, key: KeyPath = ()) -> Iterator[str]:
    """Yield a `-` line and a `+` line for each setting under `key` that differs. None means that it is unset."""
    if old_value == new_value:
        return
    if isinstance(new_value, dict) and new_value and isinstance(old_value, dict | None):
        old_value = old_value or {}
        for name in old_value | new_value:
            yield from iter_diff_lines(old_value.get(name), new_value.get(name), (*key, name))
    elif isinstance(old_value, dict) and old_value and new_value in (None, {}):
        for name, value in old_value.items():
            yield from iter_diff_lines(value, None, (*key, name))
    else:
        for sign, value in (("-", old_value), ("+", new_value)):
            if value is not None:
                yield f"{sign} {format_key_path(key)}: {json.dumps(_redact_value(value, key), ensure_ascii=False)}"


def _redact_value(value: Any, key: KeyPath) -> Any:
    if isinstance(value, dict):
        return {name: _redact_value(member, (*key, name)) for name, member in value.items()}
    if isinstance(value, list):
        return [_redact_value(item, key) for item in value]
    if not _SECRET_KEYS.isdisjoint(key):
        return _REDACTED
    if not isinstance(value, str) or _NON_SECRET_KEY.fullmatch(str(key[-1])) or "modelByChannel" in key:
        return value
    if key[-1] == "baseUrl" and (url_prefix := _URL_PREFIX.match(value)):
        return value if url_prefix[0] == value else f"{url_prefix[0]}/…"
    return _REDACTED
