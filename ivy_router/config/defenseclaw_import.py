"""Merges DefenseClaw's `routing:` block into a config document, and reports the differences in behaviour."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from ivy_router.config.defenseclaw import PROVIDER_NAMES, RULE_KEYS, SIDECAR_KEYS, convert_routing_block
from ivy_router.config.loader import parse_config, read_document
from ivy_router.config.schema import Config
from ivy_router.config.urls import get_url_host, is_private_network_host
from ivy_router.state.errors import ConfigError

_BLOCK_KEYS = (*RULE_KEYS, *SIDECAR_KEYS)
_LIST_PATHS_BY_KIND = {
    "model": ("models",),
    "keyword signal": ("routing", "signals", "keywords"),
    "decision": ("routing", "decisions"),
}


class ImportedBlock(NamedTuple):
    """A DefenseClaw block in the router's config format, with a warning for each substituted provider."""

    document: dict[str, Any]
    warnings: list[str]


def read_routing_block(path: Path) -> ImportedBlock:
    """Read, validate and convert the block in `path`. Raise `ConfigError` if it is missing or invalid.

    The file can contain DefenseClaw's complete config, the `routing:` block, or the block's content alone.
    """
    source = read_document(path)
    if not isinstance(source, dict) or not (isinstance(source.get("routing"), dict) or "decisions" in source):
        raise ConfigError(f"{path} has no `routing:` block. DefenseClaw stores it in ~/.defenseclaw/config.yaml.")
    if "routing" not in source:
        source = {"routing": source}
    for key in set(source) - {"routing"}:
        del source[key]  # A filtered copy would lose the line numbers that error messages need.

    block = source["routing"]
    errors = [f"{path}:{block.lc.key(key)[0] + 1}: unknown key `{key}`" for key in block if key not in _BLOCK_KEYS]
    if errors:
        raise ConfigError("\n".join([*errors, f"The known keys of the block are {', '.join(_BLOCK_KEYS)}."]))
    if not block.get("models") and block.get("enabled") is not False:
        raise ConfigError(f"The `routing:` block of {path} lists no `models`, so it is not a DefenseClaw block.")
    warnings = _normalize_providers(block.get("models"))
    parse_config(source, str(path))
    return ImportedBlock(convert_routing_block(source), warnings)


def _normalize_providers(models: Any) -> list[str]:
    """Replace each unknown provider in `models` with `openai`, and return a warning for each replacement.

    DefenseClaw calls every backend through the OpenAI API, regardless of its provider name.
    """
    if not isinstance(models, list):
        return []
    warnings = []
    for model in models:
        if not isinstance(model, dict) or not model.get("base_url") or not isinstance(model.get("provider"), str):
            continue
        provider = model["provider"]
        if provider.lower() in PROVIDER_NAMES:
            model["provider"] = provider.lower()
        else:
            model["provider"] = "openai"
            warnings.append(
                f"There is no provider `{provider}` here, so `{model.get('name')}` uses `openai` at its base_url."
            )
    return warnings


def merge_routing_block(document: dict[str, Any], block: dict[str, Any], *, replace: bool) -> None:
    """Merge the converted `block` into `document` in place.

    An entry that `document` already has is skipped. A different entry with the same name is a conflict: `block` takes
    precedence if `replace` is true, and otherwise `ConfigError` is raised and `document` must be discarded.
    """
    existing = convert_routing_block(deepcopy(document))
    conflicts = []
    for kind, key_path in _LIST_PATHS_BY_KIND.items():
        existing_entries = {entry["name"]: entry for entry in _get_list(existing, key_path)}
        for entry in _get_list(block, key_path):
            name = entry["name"]
            if name not in existing_entries:
                _get_list(document, key_path, create=True).append(entry)
            elif existing_entries[name] != entry:
                conflicts.append(f"another {kind} named `{name}`")
                _replace_entry(_get_list(document, key_path), entry)
                _replace_entry(_get_list(document, ("routing", *key_path)), entry)  # The models of a pasted block.

    advisor = block["routing"].get("advisor")
    existing_advisor = existing.get("routing", {}).get("advisor")
    if advisor and advisor != existing_advisor:
        if existing_advisor:
            conflicts.append("another advisor than the one that `remote` names")
        document.setdefault("routing", {}).pop("remote", None)
        document["routing"]["advisor"] = advisor
    if conflicts and not replace:
        raise ConfigError(f"The config has {'; '.join(conflicts)}. Rename one of each pair, or add --replace.")


def _get_list(node: Any, key_path: tuple[str, ...], *, create: bool = False) -> list[Any]:
    """Return the list at `key_path`. If it is missing, return an empty list, added to `node` if `create` is true."""
    for key in key_path:
        if node.get(key) is None:
            if not create:
                return []
            node[key] = [] if key == key_path[-1] else {}
        node = node[key]
    entries: list[Any] = node
    return entries


def _replace_entry(entries: list[Any], replacement: dict[str, Any]) -> None:
    for index, entry in enumerate(entries):
        if entry["name"] == replacement["name"]:
            entries[index] = replacement


def iter_import_warnings(block: dict[str, Any], config: Config) -> Iterator[str]:
    """Yield a warning for each potentially unexpected effect of `config`, into which `block` has been merged."""
    for entry in block["models"]:
        model = config.models_by_name[entry["name"]]
        if not model.is_local and any(is_private_network_host(get_url_host(url)) for url in model.urls):
            yield f"`{model.name}` counts as a cloud model. If it runs on your machine, add `location: local` to it."
    if not config.resolve_models(["local"]):
        yield "There is no local model, so private messages will be refused. Add one under `models`."
    if config.routing.mode == "disabled":
        yield "The mode is `disabled`, so no rule applies until `ivy-router snapshot mode context_aware`."
    for decision in config.routing.decisions:
        preferred_models = config.resolve_models(decision.model_refs[:1])
        if not decision.conditions and any(not model.is_local for model in preferred_models):
            yield (
                f"Decision `{decision.name}` has no condition, so even easy public messages go to the cloud. "
                "Remove it to keep those local."
            )
    if "advisor" in block["routing"]:
        yield "`remote` became `routing.advisor`. Unless it is on loopback, it receives only masked public text."
