"""The commands that inspect and index the workspace: `context` and `map`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from ivy_router.cli.common import open_runtime, resolve_config, run_coroutine
from ivy_router.state.errors import ConfigError

if TYPE_CHECKING:
    from ivy_router.config.schema import Config
    from ivy_router.workspace.selection import UnitSelection

_COLUMN_TITLES = ("unit", "size", "level", "scope", "validity", "matched", "outcome")


class _ContextPreview(NamedTuple):
    category: str
    selections: list[UnitSelection]


@click.command()
@click.argument("message")
@click.argument("route", default="local")
@click.pass_obj
def context(config_path: Path | None, message: str, route: str) -> None:
    """Show which workspace units are selected for MESSAGE on ROUTE (default: `local`), and why others are skipped.

    A unit is identified by its file and first line number. No content is printed, and nothing is sent.
    """
    from ivy_router.workspace.scanner import check_workspace, require_workspace

    config = resolve_config(config_path)
    require_workspace(config)
    routes = config.routing.routes
    if route not in routes:
        # ROUTE is omitted from the error: if MESSAGE is not quoted, it is the message's second word.
        raise ConfigError(f"No route has that name. The routes are {', '.join(routes)}.")
    category, selections = run_coroutine(_preview_context(config, message, route))
    click.echo(f"Category {category}, route {route}, ceiling {routes[route].ceiling}.")
    _print_table([_COLUMN_TITLES, *map(_format_row, selections)])
    selected_sizes = [len(selection.unit.text) for selection in selections if not selection.skip_reason]
    click.echo(f"Given: {len(selected_sizes)} of {len(selections)} units, {sum(selected_sizes):,} characters.")
    if issues := check_workspace(config):
        raise ConfigError("\n".join(issues))


async def _preview_context(config: Config, message: str, route: str) -> _ContextPreview:
    from ivy_router.state.labels import Level
    from ivy_router.state.transcript import Transcript, TranscriptPart
    from ivy_router.workspace.engine import WorkspaceTranscript, build_query

    max_level = Level[config.routing.routes[route].ceiling.upper()]
    part = TranscriptPart("owner", {"role": "user", "content": message}, message)
    async with open_runtime(config) as runtime:
        services = runtime.services
        transcript = await services.workspace.attach_to_transcript(Transcript((part,)))
        assert isinstance(transcript, WorkspaceTranscript), "a workspace is configured"
        request_labels = await services.labeller.label_transcript(transcript, second_stage=False)
        signals = await services.signals.extract(request_labels, "auto", ask_advisor=False)
        query = build_query(transcript, signals.category, max_level)
        selections = await services.workspace.select_units(transcript, query)
        return _ContextPreview(signals.category, [*transcript.base_prompts[max_level].selections, *selections])


def _format_row(selection: UnitSelection) -> tuple[str, ...]:
    unit = selection.unit
    label = unit.label
    level = str(label.level) if label.public else f"{label.level} ({label.rule})"
    outcome = f"skipped: {selection.skip_reason}" if selection.skip_reason else "given"
    return unit.id, str(len(unit.text)), level, unit.scope, unit.validity, selection.match_reason, outcome


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, column_widths, strict=True)]
        click.echo("  ".join(cells).rstrip())


@click.command("map")
@click.option(
    "--check", "check_only", is_flag=True, help="Write nothing, and exit 1 if the stored map is missing or stale."
)
@click.pass_obj
def update_map(config_path: Path | None, check_only: bool) -> None:
    """Write the context map of `context.map.sources` to the state directory.

    A running router never uses a stale map: it rebuilds the map in memory when a source changes.
    """
    from ivy_router.config.directories import get_state_directory, write_file_atomically
    from ivy_router.workspace.context_map import MAP_FILE_NAME, ContextMap, read_stored_map
    from ivy_router.workspace.scanner import read_workspace, require_workspace

    config = resolve_config(config_path)
    require_workspace(config)
    contents = read_workspace(config)
    if contents.read_errors:
        raise ConfigError("\n".join(contents.read_errors))
    context_map = ContextMap(contents.map_documents, {})
    serialized_map = context_map.serialize()
    map_path = get_state_directory() / MAP_FILE_NAME
    summary = f"{len(context_map)} chunks of {len(contents.map_documents)} files"
    if serialized_map == read_stored_map(map_path.parent):
        click.echo(f"The context map is up to date: {summary}.")
        return
    if check_only:
        status = "stale" if map_path.exists() else "missing"
        raise click.ClickException(f"The context map is {status}. Run `ivy-router map`.")
    try:
        write_file_atomically(map_path, serialized_map)
    except OSError as error:
        raise ConfigError(f"Cannot write {map_path}: {error.strerror}.") from None
    click.echo(f"Wrote {map_path}: {summary}.")
