"""The commands that report past usage: `budgets` and `journal`."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click
from click.core import ParameterSource

from ivy_router.cli.common import has_config, open_database, require_config, run_coroutine
from ivy_router.cli.terminal import print_json
from ivy_router.state.errors import StoreError

if TYPE_CHECKING:
    from ivy_router.config.budgets import BudgetsConfig
    from ivy_router.state.channels import BudgetCounter
    from ivy_router.state.events import TurnEvent
    from ivy_router.state.messages import Json


class _CounterFormat(NamedTuple):
    title: str
    value_template: str


_COUNTER_FORMATS = {
    "cloud_calls": _CounterFormat("Cloud calls", "{:.0f}"),
    "claude_calls": _CounterFormat("Claude runs", "{:.0f}"),
    "cost": _CounterFormat("Cost", "${:.4f}"),
}
_MAX_DISPLAYED_CHANGES = 20
_MAX_DAYS = 36_500

_days_option = click.option(
    "--days", type=click.IntRange(1, _MAX_DAYS), default=7, show_default=True, help="The number of days to include."
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print the complete report as JSON.")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one object, with `used` and `ceiling` for each counter.")
@click.pass_obj
def budgets(config_path: Path | None, as_json: bool) -> None:
    """Show today's usage against each budget limit.

    The limits are set under `budgets:` in the config. Once a limit is reached, local models answer until midnight.
    """
    from ivy_router.config.budgets import BudgetsConfig

    config = require_config(config_path) if has_config(config_path) else None
    settings = config.budgets if config else BudgetsConfig()
    database_url = config.store if config else None
    usage = run_coroutine(_read_usage_today(settings, database_url))
    if as_json:
        counters = {str(name): {"used": usage[name], "ceiling": limit} for name, limit in settings.limits.items()}
        print_json({"day": settings.get_current_day(), **counters})
        return
    time_zone = "UTC" if settings.day == "utc" else "local time"
    click.echo(f"{settings.get_current_day()} ({time_zone})")
    for name, limit in settings.limits.items():
        title, template = _COUNTER_FORMATS[name]
        suffix = " (spent)" if usage[name] >= limit else ""
        click.echo(f"  {title:<12} {template.format(usage[name])} of {template.format(limit)}{suffix}")


async def _read_usage_today(settings: BudgetsConfig, database_url: str | None) -> dict[BudgetCounter, float]:
    from ivy_router.store.budgets import BudgetStore

    with open_database(database_url) as database:
        try:
            return await BudgetStore(database, settings).get_usage_today()
        except StoreError as error:
            raise StoreError(f"The store cannot be read: {error}. Run `ivy-router doctor` for details.") from None


@click.group(invoke_without_command=True)
@_days_option
@_json_option
@click.pass_context
def journal(ctx: click.Context, days: int, as_json: bool) -> None:
    """Report egress: what was sent to which service, why, and at what cost.

    The journal is disabled unless `serve --journal`, IVY_ROUTER_JOURNAL=1 or `journal: {enabled: true}` enables it.
    It contains no prompts or replies.
    """
    if ctx.invoked_subcommand is None:
        from ivy_router.telemetry.statistics import summarize_egress

        _print_report(summarize_egress, _format_egress_report, days=days, as_json=as_json)


@journal.command()
@click.argument("other_config", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_days_option
@_json_option
@click.pass_context
def replay(ctx: click.Context, other_config: Path, days: int, as_json: bool) -> None:
    """Route past turns again under OTHER_CONFIG, and show which would change and the difference in cost.

    It uses the recorded signals, and calls no model.
    """
    from ivy_router.config.loader import load_config
    from ivy_router.telemetry.simulation import simulate_routing

    config = load_config(other_config)
    if ctx.parent:  # Both options are also accepted before `replay`.
        as_json = as_json or ctx.parent.params["as_json"]
        if ctx.get_parameter_source("days") is ParameterSource.DEFAULT:
            days = ctx.parent.params["days"]
    _print_report(partial(simulate_routing, config=config), _format_replay_report, days=days, as_json=as_json)


def _print_report(
    build_report: Callable[[Iterable[TurnEvent]], Json],
    format_report: Callable[[Json], Iterable[str]],
    *,
    days: int,
    as_json: bool,
) -> None:
    from ivy_router.config.directories import get_state_directory
    from ivy_router.store.journal import Journal

    event_log = Journal(get_state_directory())
    start_timestamp = time.time() - timedelta(days=days).total_seconds()
    report = {"days": days} | build_report(turn for turn in event_log.read() if turn.at >= start_timestamp)
    report["skipped_lines"] = event_log.skipped_count
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    if report.get("turns") or report.get("replayed") or report.get("not_replayed"):
        click.echo("\n".join(format_report(report)))
    else:
        click.echo(f"The journal in {event_log.directory} has no turn in the last {_format_count(days, 'day')}.")
        click.echo("It records only while it is on: `ivy-router serve --journal`, or `journal: {enabled: true}`.")
    if event_log.skipped_count:
        skipped_lines = _format_count(event_log.skipped_count, "line")
        click.echo(f"\nSkipped {skipped_lines}: damaged, or written by another version.")


def _format_egress_report(report: Json) -> Iterator[str]:
    period = _format_count(report["days"], "day")
    turns = _format_count(report["turns"], "turn")
    yield f"Last {period}: {turns}, from {_format_timestamp(report['first_event'])}."
    yield f"  {_format_counts(report['outcomes'])}"
    answer_count = report["answered_locally"] + report["answered_in_the_cloud"]
    if answer_count:
        yield f"  {report['answered_locally'] / answer_count:.0%} of the answers were local."

    if report["left"]:
        yield f"\nLeft this machine: {_format_count(report['outside_calls'], 'call')}, for ${report['cost']:.4f}"
    else:
        yield "\nNothing left this machine."
    for channel_usage in report["left"]:
        yield from _format_channel_usage(channel_usage)

    counts_by_title = {
        "Turns kept private": report["kept_private_by_rule"],
        "Parts withheld": report["withheld_by_rule"],
        "Denied by the gate": report["denied_by_rule"],
        "Fallbacks": {f"{row['model']} ({row['code']})": row["count"] for row in report["fallbacks"]},
        "Tools": {f"{row['channel'] or row['tool']} ({row['outcome']})": row["count"] for row in report["tools"]},
    }
    for title, counts in counts_by_title.items():
        if counts:
            yield f"\n{title}"
        for name, count in counts.items():
            yield f"  {count:>6,}  {name}"


def _format_channel_usage(usage: Json) -> Iterator[str]:
    calls = _format_count(usage["calls"], "call")
    tokens = f"{usage['prompt_tokens']:,} tokens in and {usage['completion_tokens']:,} out"
    yield f"  {usage['channel']}: {calls}, {usage['bytes']:,} bytes, {tokens}, ${usage['cost']:.4f}"
    for row in usage["why"]:
        yield f"    {row['calls']:>6,}  ${row['cost']:.4f}  {row['reason']}"
    if usage["masked"]:
        yield f"    masked: {_format_counts(usage['masked'])}"


def _format_replay_report(report: Json) -> Iterator[str]:
    changes = report["changes"]
    yield f"{len(changes):,} of {_format_count(report['replayed'], 'turn')} would change."
    cost_difference = _format_cost_difference(report["cost_difference"])
    yield f"Cost of answers: ${report['cost_before']:.4f} -> ${report['cost_after']:.4f} ({cost_difference})"
    if changes:
        yield ""
    if len(changes) > _MAX_DISPLAYED_CHANGES:
        yield f"The last {_MAX_DISPLAYED_CHANGES}; --json gives them all."
    for change in changes[-_MAX_DISPLAYED_CHANGES:]:
        transition = f"{_format_selection(change['was'])} -> {_format_selection(change['now'])}"
        yield f"  {_format_timestamp(change['at'])}  {transition}: {change['reason']}"
    if report["not_replayed"]:
        yield f"\nLeft out: {_format_count(report['not_replayed'], 'run')} (direct tool calls, disconnects and errors)."
    yield "\nWhat a replay cannot know"
    for limitation in report["limits"]:
        yield f"  {limitation}"


def _format_selection(selection: Json | None) -> str:
    if selection is None:
        return "refused"
    effort_suffix = f", effort {selection['effort']}" if selection["effort"] else ""
    return f"{selection['model']} ({selection['location']}{effort_suffix})"


def _format_cost_difference(difference: float) -> str:
    sign = "-" if round(difference, 4) < 0 else "+"
    return f"{sign}${abs(difference):.4f}"


def _format_timestamp(iso_timestamp: str) -> str:
    return iso_timestamp[: len("YYYY-MM-DDTHH:MM:SS")].replace("T", " ")


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
