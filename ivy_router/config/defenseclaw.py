"""Converts a pasted DefenseClaw `routing:` block to the router's config format."""

from collections.abc import Iterator
from typing import Any, get_args

from ivy_router.config.base import COMMENT_KEY_PREFIX
from ivy_router.config.models import ProviderName
from ivy_router.config.urls import require_https
from ivy_router.config.validation import ValidationIssue, raise_for_issues

# These keys configure DefenseClaw's sidecar, which the router replaces.
SIDECAR_KEYS = ("enabled", "version", "port", "algorithm", "remote")
# Any of these keys identifies a `routing:` section as a DefenseClaw block.
BLOCK_ONLY_KEYS = ("models", *SIDECAR_KEYS)
RULE_KEYS = ("models", "signals", "decisions")
PROVIDER_NAMES: tuple[str, ...] = get_args(ProviderName)
SUPPORTED_VERSION = "0.3.0"
MAX_TIMEOUT_MS = 5000
_REMOTE_KEYS = ("endpoint", "timeout_ms")


def convert_routing_block(data: dict[str, Any]) -> dict[str, Any]:
    """Return `data` with the block's models appended to `models`, and `remote` converted to an advisor.

    Return `data` itself if it has no DefenseClaw block. Raise `ValidationError` if the block is invalid.
    """
    block = data.get("routing")
    top_level_models = data.get("models", [])
    if not isinstance(block, dict) or not isinstance(top_level_models, list):
        return data
    if block.keys().isdisjoint(BLOCK_ONLY_KEYS):
        return data

    block = _drop_unset_values(block)
    raise_for_issues("pasted", _check_block(block, has_top_level_models=bool(top_level_models)))
    routing = {key: value for key, value in block.items() if key not in BLOCK_ONLY_KEYS}
    if block.get("enabled") is False:  # DefenseClaw then ignores the block's models and rules.
        other_settings = {key: value for key, value in routing.items() if key not in RULE_KEYS}
        return data | {"routing": {"mode": "disabled"} | other_settings}

    remote = block.get("remote", {})
    if endpoint := remote.get("endpoint"):
        routing["advisor"] = _build_advisor(endpoint, remote.get("timeout_ms", 0))
    block_models = [_convert_model(entry) for entry in block.get("models", [])]
    return data | {"routing": routing, "models": [*top_level_models, *block_models]}


def _drop_unset_values(value: Any) -> Any:
    """Recursively remove the keys that are null or an empty string, which is how DefenseClaw writes an unset key."""
    if isinstance(value, dict):
        return {key: _drop_unset_values(item) for key, item in value.items() if item not in (None, "")}
    if isinstance(value, list):
        return [_drop_unset_values(item) for item in value]
    return value


def _check_block(block: dict[str, Any], *, has_top_level_models: bool) -> Iterator[ValidationIssue]:
    enabled = block.get("enabled", True)
    if not isinstance(enabled, bool):
        yield ValidationIssue(("routing", "enabled"), "write `true` or `false`")
    elif not enabled:
        if not has_top_level_models:
            message = "`false` switches this block's models and rules off; write `true` to use them"
            yield ValidationIssue(("routing", "enabled"), message)
        return
    if block.get("version", SUPPORTED_VERSION) != SUPPORTED_VERSION:
        message = f'only version "{SUPPORTED_VERSION}" is supported, got {block["version"]!r}'
        yield ValidationIssue(("routing", "version"), message)
    yield from _check_remote(block)
    yield from _check_models(block.get("models", []))


def _check_models(models: Any) -> Iterator[ValidationIssue]:
    if not isinstance(models, list):
        yield ValidationIssue(("routing", "models"), f"expected a list of models, got {type(models).__name__}")
        return
    for index, model in enumerate(models):
        if isinstance(model, dict) and model.get("provider", "openai") not in PROVIDER_NAMES:
            hint = "for any OpenAI-compatible server, write `openai` and give its base_url"
            message = f"not one of {', '.join(PROVIDER_NAMES)}; {hint}"
            yield ValidationIssue(("routing", "models", index, "provider"), message)


def _check_remote(block: dict[str, Any]) -> Iterator[ValidationIssue]:
    remote = block.get("remote", {})
    key_path = ("routing", "remote")
    if not isinstance(remote, dict):
        yield ValidationIssue(key_path, "expected `endpoint:` and, optionally, `timeout_ms:`")
        return
    for key in remote:
        if key not in _REMOTE_KEYS and not key.startswith(COMMENT_KEY_PREFIX):
            yield ValidationIssue((*key_path, key), f"unknown key; choose from: {', '.join(_REMOTE_KEYS)}")
    timeout_ms = remote.get("timeout_ms", 0)
    if type(timeout_ms) is not int or not 0 <= timeout_ms <= MAX_TIMEOUT_MS:
        message = f"expected an integer from 0 to {MAX_TIMEOUT_MS}, got {timeout_ms!r}"
        yield ValidationIssue((*key_path, "timeout_ms"), message)
    endpoint = remote.get("endpoint")
    if not endpoint:
        return
    if "advisor" in block:
        yield ValidationIssue(key_path, "`remote` and `advisor` both name an external classifier; remove one")
    try:
        require_https(str(endpoint))
    except ValueError as error:
        yield ValidationIssue((*key_path, "endpoint"), str(error))


def _build_advisor(endpoint: str, timeout_ms: int) -> dict[str, Any]:
    # DefenseClaw queries its remote router for every message, not only for low-confidence ones.
    advisor = {"kind": "vllm", "base_url": endpoint, "below_confidence": 1.0}
    if timeout_ms:
        advisor["timeout_s"] = timeout_ms / 1000
    return advisor


def _convert_model(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    # In DefenseClaw, `capabilities` is informational only.
    return {key: value for key, value in entry.items() if key != "capabilities"}
