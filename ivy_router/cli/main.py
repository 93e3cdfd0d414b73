"""The `ivy-router` entry point. It imports a subcommand's module only when that subcommand runs."""

import io
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

from ivy_router.cli.common import INTERRUPTED_EXIT_CODE, configure_logging
from ivy_router.cli.terminal import escape_control_characters
from ivy_router.state.errors import RouterError


class CommandEntry(NamedTuple):
    """A subcommand's `module:attribute` within this package, and its line in `--help`."""

    location: str
    summary: str


COMMANDS = {
    "serve": CommandEntry("serve:serve", "Run the OpenAI-compatible server and the dashboard."),
    "ask": CommandEntry("chat:ask", "Answer one message."),
    "chat": CommandEntry("chat:chat", "Chat interactively, and show which model answers each message."),
    "explain": CommandEntry("chat:explain", "Show how a message would be routed, and the exact payload."),
    "init": CommandEntry("config:init", "Write an initial config."),
    "keys": CommandEntry("config:keys", "List or store API keys."),
    "check": CommandEntry("config:check", "Validate the config and the files it references, offline."),
    "doctor": CommandEntry("doctor:doctor", "Diagnose the live installation."),
    "allow": CommandEntry("config:allow", "Add one false positive to the allow list."),
    "train": CommandEntry("train:train", "Train the detectors on your own labelled examples."),
    "measure": CommandEntry("measure:measure", "Measure leaks, over-blocking and routing on labelled examples."),
    "context": CommandEntry("workspace:context", "Show which workspace units are selected for a message."),
    "map": CommandEntry("workspace:update_map", "Write or check the context map."),
    "budgets": CommandEntry("reports:budgets", "Show today's usage against each budget limit."),
    "store": CommandEntry("store:store", "Recover the store of privacy labels."),
    "dataset": CommandEntry("dataset:dataset", "Replay the routing regression set."),
    "graph": CommandEntry("graph:graph", "Draw the graph."),
    "journal": CommandEntry("reports:journal", "Report egress, or replay past turns under another config."),
    "snapshot": CommandEntry("snapshot:snapshot", "Save and restore named copies of the config."),
    "defenseclaw": CommandEntry("config:defenseclaw", "Import DefenseClaw's routing block."),
    "openclaw": CommandEntry("openclaw:openclaw", "Make the router OpenClaw's only provider, or undo that."),
}


class LazyCommandGroup(click.Group):
    """Loads subcommands from `COMMANDS` on demand, and reports their expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the subcommand names, in help order."""
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the subcommand `cmd_name`, or return None if it is unknown."""
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"ivy_router.cli.{COMMANDS[cmd_name].location}")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Resolve `args[0]`. If it is unknown, fail with the closest subcommand name."""
        name = args[0]
        if name not in COMMANDS and not name.startswith("-") and not ctx.resilient_parsing:
            from ivy_router.config.validation import suggest_closest

            ctx.fail(f"No such command; {suggest_closest(name, COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the subcommand summaries without importing any subcommand."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand, and convert `RouterError`, `OSError` and Ctrl-C to an exit code."""
        try:
            return super().invoke(ctx)
        except RouterError as error:
            raise click.ClickException(escape_control_characters(str(error))) from None
        except KeyboardInterrupt:
            click.echo(err=True)
            ctx.exit(INTERRUPTED_EXIT_CODE)
        except BrokenPipeError:
            raise  # Click handles this error by exiting without a message.
        except OSError as error:
            path_prefix = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{path_prefix}{error.strerror or type(error).__name__}.") from None


def _limit_blas_threads() -> None:
    """Default numpy's BLAS to one thread: the models' matrices are so small that more threads only busy-wait.

    OpenBLAS reads the variable when numpy is first imported, and `serve --workers` processes inherit it.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    envvar="IVY_ROUTER_CONFIG",
    help="The config file. Defaults to $IVY_ROUTER_CONFIG, then config.yaml in the state directory.",
)
@click.version_option(package_name="ivy-router")
@click.pass_context
def main(ctx: click.Context, config_path: Path | None) -> None:
    """A local-first model router for personal agents, with one privacy gate that fails closed.

    It needs no config to start: try `ivy-router ask "What is the capital of France?"`.
    """
    configure_logging()
    _limit_blas_threads()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A reply can contain characters that the locale lacks.
    ctx.obj = config_path
