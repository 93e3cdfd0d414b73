"""The commands that manage the config and API keys: `init`, `check`, `keys`, `allow` and `defenseclaw`."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ivy_router.cli.common import (
    RELOAD_NOTICE,
    get_config_path,
    has_config,
    load_credentials,
    open_snapshot_store,
    require_config,
)
from ivy_router.cli.terminal import print_untrusted, read_stdin
from ivy_router.state.errors import ConfigError

if TYPE_CHECKING:
    from ivy_router.api.default_model import DefaultModel
    from ivy_router.config.privacy import PrivacyConfig
    from ivy_router.config.schema import Config

type _ModelEntry = dict[str, str]

_DEFAULT_CLOUD_MODELS = {"deepseek": "deepseek-v4-pro", "gemini": "gemini-3.8-flash", "anthropic": "claude-sonnet-5-6"}
_KEYS_REQUIRING_RESTART = ("IVY_ROUTER_HASH_KEY", "PGPASSWORD")
_MAX_KEY_MEGABYTES = 1
_CONFIG_HEADER = """\
# ivy-router's config. An edit applies to the next request; `ivy-router check` validates it.
# Do not put API keys in this file: store them with `ivy-router keys set NAME`.

# Tried in this order, within each location (local or cloud).
models:"""
_CONFIG_FOOTER = """
# Daily limits. Once a limit is reached, local models answer.
# budgets: {cloud_calls_per_day: 200, cost_per_day: 5.0}

# Keywords and names to add to the built-in privacy rules.
# privacy:
#   keywords: [project falcon]   # a text that contains one stays local
#   names: [Jane Doe]            # masked in everything that is sent to the cloud

# The directory that contains your agent's Markdown files.
# workspace: ~/.openclaw/workspace
"""


@click.command()
@click.option(
    "--cloud",
    "cloud_specs",
    multiple=True,
    metavar="PROVIDER[:MODEL]",
    help="Add a cloud model: deepseek, gemini, anthropic or openai:MODEL. May be repeated.",
)
@click.option("--force", is_flag=True, help="Replace the config, and save the previous one as a .bak file.")
@click.pass_obj
def init(config_path: Path | None, cloud_specs: tuple[str, ...], force: bool) -> None:
    """Write an initial config.

    It lists a model from Ollama (at OLLAMA_HOST, or its default address), or else the built-in starter model.
    No cloud model is added without --cloud.
    """
    from ivy_router.api.default_model import find_default_model
    from ivy_router.config.directories import write_file_atomically
    from ivy_router.config.loader import parse_config

    path = get_config_path(config_path)
    cloud_entries = _parse_cloud_specs(cloud_specs)
    if path.exists() and not force:
        raise ConfigError(f"{path} exists already. Edit it, or replace it with `ivy-router init --force`.")
    default_model = find_default_model()
    config = parse_config({"models": [default_model.entry, *cloud_entries]}, "--cloud")
    if path.exists():
        backup_path = _find_unused_backup_path(path)
        write_file_atomically(backup_path, path.read_bytes())
        click.echo(f"The old config is now {backup_path}.")
    write_file_atomically(path, "\n".join(_render_config(default_model, cloud_entries)).encode())

    click.echo(f"{default_model.description}\nWrote {path}.")
    if not cloud_entries:
        click.echo("It lists no cloud model, so nothing is sent to the cloud. The file shows how to add one.")
    click.echo("Next:")
    for name in _find_missing_keys(config):
        click.echo(f"  ivy-router keys set {name}")
    click.echo("  ivy-router doctor\n  ivy-router chat")


def _parse_cloud_specs(specs: Iterable[str]) -> list[_ModelEntry]:
    """Return a `models:` entry for each distinct `PROVIDER[:MODEL]` in `specs`."""
    entries: list[_ModelEntry] = []
    for spec in dict.fromkeys(specs):
        provider, _, model = spec.partition(":")
        provider = provider.lower()
        if provider not in _DEFAULT_CLOUD_MODELS and not (provider == "openai" and model):
            raise click.BadParameter("choose deepseek, gemini, anthropic or openai:MODEL.", param_hint="--cloud")
        model = model or _DEFAULT_CLOUD_MODELS[provider]
        is_name_taken = any(entry["name"] == provider for entry in entries)
        entries.append({"name": model if is_name_taken else provider, "provider": provider, "model": model})
    return entries


def _find_unused_backup_path(path: Path) -> Path:
    backup_path = path.with_name(f"{path.name}.bak")
    sequence_number = 0
    while backup_path.exists():
        sequence_number += 1
        backup_path = path.with_name(f"{path.name}.bak{sequence_number}")
    return backup_path


def _render_config(default_model: DefaultModel, cloud_entries: list[_ModelEntry]) -> Iterator[str]:
    yield _CONFIG_HEADER
    if default_model.entry["provider"] == "embedded":
        yield "  # The starter model: built in and very small, suitable only for trying the router."
    yield from _render_model_entry(default_model.entry)
    if default_model.others:
        yield f"  # Ollama also has: {', '.join(map(json.dumps, default_model.others))}"
    yield "\n  # A cloud model receives only public turns, and only difficult ones unless you request it."
    for entry in cloud_entries:
        yield from _render_model_entry(entry)
    if not cloud_entries:
        [example_entry] = _parse_cloud_specs(["deepseek"])
        yield from _render_model_entry(example_entry, line_prefix="  # ")
    yield _CONFIG_FOOTER


def _render_model_entry(entry: _ModelEntry, line_prefix: str = "  ") -> Iterator[str]:
    for index, (key, value) in enumerate(entry.items()):
        bullet = "-" if index == 0 else " "
        yaml_value = value if key == "provider" else json.dumps(value)
        yield f"{line_prefix}{bullet} {key}: {yaml_value}"


def _find_missing_keys(config: Config) -> list[str]:
    from ivy_router.config.credentials import list_required_keys

    credentials = load_credentials()
    return [name for name in list_required_keys(config) if not credentials.get_key(name)]


@click.command()
@click.option("--schema", "print_schema", is_flag=True, help="Print the config's JSON Schema instead of validating.")
@click.pass_obj
def check(config_path: Path | None, print_schema: bool) -> None:
    """Validate the config and the files it references, offline.

    Each error is reported with its line number, and makes the exit status 1. `doctor` checks the live installation.
    """
    from ivy_router.config.loader import build_config_schema

    if print_schema:
        click.echo(json.dumps(build_config_schema(), indent=2))
        return
    path = get_config_path(config_path)
    config = require_config(config_path)
    if config.workspace:
        from ivy_router.workspace.scanner import check_workspace

        if issues := check_workspace(config):
            raise ConfigError("\n".join([f"{path} is valid, but its workspace is not:", *issues]))
    local_count = sum(model.is_local for model in config.models)
    cloud_count = len(config.models) - local_count
    click.echo(f"{path} is valid. Models: {local_count} local, {cloud_count} cloud.")


@click.group(invoke_without_command=True)
@click.pass_context
def keys(ctx: click.Context) -> None:
    """List or store API keys.

    A key is read from the environment, or else from `.env` in the state directory, and never from the config.
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_keys)


@keys.command("list")
@click.pass_obj
def list_keys(config_path: Path | None) -> None:
    """List the keys that the config requires, and whether each is set. No value is shown."""
    from ivy_router.config.credentials import list_required_keys

    consumers_by_key = list_required_keys(require_config(config_path)) if has_config(config_path) else {}
    credentials = load_credentials()
    if not consumers_by_key:
        click.echo("No key is needed.")
    for name, consumers in consumers_by_key.items():
        origin = credentials.get_key_origin(name)
        status = f"set in {origin}" if origin else f"missing: run `ivy-router keys set {name}`"
        click.echo(f"{name} (for {', '.join(consumers)}): {status}")


# Extra arguments are probably the key's value. They are accepted and rejected below, since Click's error prints them.
@keys.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@click.argument("name")
@click.pass_context
def set_key(ctx: click.Context, name: str) -> None:
    """Store the key NAME, such as DEEPSEEK_API_KEY. The value is read from a hidden prompt, or from a pipe."""
    if ctx.args or not _is_variable_name(name):
        raise click.UsageError(
            "Give only the key's NAME, in uppercase, such as DEEPSEEK_API_KEY. The value is read from a prompt, "
            "so that it stays out of your shell's history."
        )
    credentials = load_credentials()
    if sys.stdin.isatty():
        value = click.prompt(name, hide_input=True, err=True).strip()
    else:
        value = read_stdin(_MAX_KEY_MEGABYTES).strip()
    credentials.set_key(name, value)
    notice = "Restart a running router to apply it." if name in _KEYS_REQUIRING_RESTART else RELOAD_NOTICE
    click.echo(f"Stored {name} in {credentials.file}. {notice}")
    if os.environ.get(name, "").strip() not in ("", value):
        click.echo(f"{name} is also set in the environment, and that value takes precedence.", err=True)


def _is_variable_name(name: str) -> bool:
    from pydantic import TypeAdapter, ValidationError

    from ivy_router.config.models import VariableName

    try:
        TypeAdapter(VariableName).validate_python(name)
    except ValidationError:
        return False
    return True


@keys.command("token")
def print_token() -> None:
    """Print the token that clients of `serve` send as their API key."""
    click.echo(load_credentials().get_token())


@click.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--not-a-secret", is_flag=True, help="Allow a value that is detected as an API key or a password.")
@click.pass_obj
def allow(config_path: Path | None, text: tuple[str, ...], not_a_secret: bool) -> None:
    """Add one false positive to the allow list.

    TEXT is one sentence that the topic detector flagged, or one value that was masked, exactly as it is written.
    It is added to `privacy.allow` in the config. `ivy-router explain` shows what was flagged.
    """
    from ivy_router.config.loader import read_document, write_document

    path = get_config_path(config_path)
    privacy = require_config(config_path).privacy
    phrase = " ".join(text).strip()
    if not phrase:
        raise click.UsageError("Give the sentence or the value to allow.")
    _reject_marked_text(phrase, privacy)
    if not not_a_secret:
        _reject_secret(phrase)
    if phrase in privacy.allow:
        click.echo("That is allowed already.")
        return

    document = read_document(path)
    section = document.setdefault("privacy", {})
    allow_list = section.setdefault("allow", [])
    anchor = getattr(allow_list, "anchor", None)
    if anchor is not None and anchor.value:  # Another key shares this list through a YAML alias.
        section["allow"] = list(allow_list)
    section["allow"].append(phrase)
    write_document(path, document)
    click.echo(f"Added to `privacy.allow` in {path}. {RELOAD_NOTICE}")


def _reject_marked_text(phrase: str, privacy: PrivacyConfig) -> None:
    """Raise `ConfigError` if `phrase` matches a rule that `privacy.allow` cannot override."""
    from ivy_router.privacy.detectors.markers import MarkerDetector

    label = MarkerDetector(privacy).label_text(phrase)
    if label.rule.startswith("owner."):
        raise ConfigError(f"Your own rule {label.rule} makes this {label.level}. Change it under `privacy:` instead.")
    if not label.public:
        raise ConfigError(
            f"The rule {label.rule} makes this {label.level}. It is a built-in rule, which cannot be overridden: "
            "rephrase the message. Nothing was changed."
        )


def _reject_secret(phrase: str) -> None:
    from ivy_router.config.directories import get_cache_directory
    from ivy_router.privacy.detectors.secrets.scanner import SecretScanner

    if findings := SecretScanner(get_cache_directory()).find(phrase):
        raise ConfigError(
            f"This looks like a secret (rule {findings[0].rule}). Once allowed, it would be stored in the config and "
            "sent to the cloud unmasked. If it is a false positive, add --not-a-secret. Nothing was changed."
        )


@click.group()
def defenseclaw() -> None:
    """Import DefenseClaw's routing block."""


@defenseclaw.command("import")
@click.argument("source_path", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Replace a model, signal or decision that has the same name in FILE.")
@click.pass_obj
def import_block(config_path: Path | None, source_path: Path, replace: bool) -> None:
    """Merge the `routing:` block of FILE, with its models, into the config.

    FILE is DefenseClaw's config.yaml, or the block alone. The config keeps its comments, and is created if it does
    not exist. A snapshot is saved first, and the diff is printed.
    """
    from ivy_router.config.defenseclaw_import import iter_import_warnings, merge_routing_block, read_routing_block
    from ivy_router.config.directories import read_text_file
    from ivy_router.config.loader import parse_config, read_document, write_document

    path = get_config_path(config_path)
    previous_text = ""
    document: dict[str, Any] = {}
    if path.exists():
        previous_text = read_text_file(path)
        document = read_document(path) or {}
    try:
        previous_config = parse_config(document, str(path)) if document else None
        block = read_routing_block(source_path)
        merge_routing_block(document, block.document, replace=replace)
        config = parse_config(document, f"{path} with {source_path}")
    except ConfigError as error:
        raise ConfigError(f"{error}\nNothing was changed.") from None
    if config == previous_config:
        click.echo(f"{path} already contains everything in {source_path}.")
        return

    backup_name = open_snapshot_store(config_path).back_up_config("import")
    write_document(path, document)
    diff = unified_diff(previous_text.splitlines(), read_text_file(path).splitlines(), "before", "after", lineterm="")
    print_untrusted("\n".join(diff))
    click.echo(f"\nWrote {path}. {RELOAD_NOTICE}")
    if backup_name:
        click.echo(f"To undo it: ivy-router snapshot restore {backup_name}")
    for warning in (*block.warnings, *iter_import_warnings(block.document, config)):
        print_untrusted(f"- {warning}")
    for name in _find_missing_keys(config):
        print_untrusted(f"- Store its key: ivy-router keys set {name}")
