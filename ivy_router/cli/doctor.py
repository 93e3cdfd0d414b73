"""The `doctor` command. Its checks are in `diagnostics`, which imports the complete runtime."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ivy_router.cli.common import get_config_path, open_runtime, resolve_config, run_coroutine
from ivy_router.cli.terminal import print_untrusted

if TYPE_CHECKING:
    from ivy_router.config.schema import Config


@click.command()
@click.pass_context
def doctor(ctx: click.Context) -> None:
    """Diagnose the live installation.

    It queries each model server's metadata, loads the detectors and opens the store. No prompt is sent and nothing
    is spent. Each issue is printed with a suggested fix, and a FAULT makes the exit status 1.
    """
    error_count = run_coroutine(_print_diagnostics(resolve_config(ctx.obj), get_config_path(ctx.obj)))
    noun = "fault" if error_count == 1 else "faults"
    click.echo(f"\n{error_count or 'No'} {noun}.")
    ctx.exit(1 if error_count else 0)


async def _print_diagnostics(config: Config, config_path: Path) -> int:
    """Print the result of every check, and return the number of errors."""
    from ivy_router.cli.diagnostics import Severity, run_diagnostics

    error_count = 0
    async with open_runtime(config) as runtime:
        async for diagnostic in run_diagnostics(runtime, config_path):
            print_untrusted(f"{diagnostic.severity:<5} {diagnostic.subject}: {diagnostic.message}")
            if diagnostic.hint:
                print_untrusted(f"      {diagnostic.hint}")
            if diagnostic.severity is Severity.ERROR:
                error_count += 1
    return error_count
