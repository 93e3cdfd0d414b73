"""The `snapshot` command group."""

from datetime import datetime
from pathlib import Path

import click

from ivy_router.cli.common import RELOAD_NOTICE, get_config_path, open_snapshot_store, require_config


@click.group()
def snapshot() -> None:
    """Save and restore named copies of the config.

    They are stored in the state directory, and only you can read them.
    """


@snapshot.command("list")
@click.pass_obj
def list_snapshots(config_path: Path | None) -> None:
    """List the snapshots, oldest first."""
    paths_by_name = open_snapshot_store(config_path).list_snapshots()
    if not paths_by_name:
        click.echo("There is no snapshot yet. `ivy-router snapshot create NAME` makes one.")
        return
    path = get_config_path(config_path)
    config_bytes = path.read_bytes() if path.exists() else None
    name_width = max(map(len, paths_by_name))
    for name, snapshot_path in paths_by_name.items():
        modified_time = datetime.fromtimestamp(snapshot_path.stat().st_mtime)
        suffix = "  (same as the config)" if snapshot_path.read_bytes() == config_bytes else ""
        click.echo(f"{name:{name_width}}  {modified_time:%Y-%m-%d %H:%M}{suffix}")


@snapshot.command("create")
@click.argument("name")
@click.option("--force", is_flag=True, help="Replace an existing snapshot of that name.")
@click.pass_obj
def create_snapshot(config_path: Path | None, name: str, force: bool) -> None:
    """Save a copy of the config as NAME."""
    snapshot_path = open_snapshot_store(config_path).create(name, replace=force)
    click.echo(f"Kept the config as `{name}`, in {snapshot_path}.")


@snapshot.command("restore")
@click.argument("name")
@click.pass_obj
def restore_snapshot(config_path: Path | None, name: str) -> None:
    """Replace the config with snapshot NAME, if it is valid. The replaced config is saved as a snapshot."""
    backup_name = open_snapshot_store(config_path).restore(name)
    click.echo(f"Restored `{name}` to {get_config_path(config_path)}. {RELOAD_NOTICE}")
    if backup_name:
        click.echo(f"The replaced config is kept as `{backup_name}`.")


@snapshot.command("mode")
@click.argument(
    "mode", required=False, type=click.Choice(["context_aware", "single_turn", "disabled"], case_sensitive=False)
)
@click.pass_obj
def show_or_set_mode(config_path: Path | None, mode: str | None) -> None:
    """Show the routing mode, or set it.

    `context_aware` escalates after a correction. `single_turn` routes each message independently. `disabled` tries
    the models in order. The privacy gate applies in all three modes.
    """
    from ivy_router.config.loader import read_document, write_document

    current_mode = require_config(config_path).routing.mode
    if mode in (None, current_mode):
        click.echo(current_mode)
        return
    path = get_config_path(config_path)
    document = read_document(path)
    document.setdefault("routing", {})["mode"] = mode
    write_document(path, document)
    click.echo(f"The mode is now {mode}, and was {current_mode}. {RELOAD_NOTICE}")
