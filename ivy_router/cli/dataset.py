"""`ivy-router dataset`."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ivy_router.cli.common import has_config, require_config, run_coroutine
from ivy_router.cli.terminal import print_untrusted
from ivy_router.state.errors import ConfigError

if TYPE_CHECKING:
    from ivy_router.config.schema import Config
    from ivy_router.evaluation.regression import RegressionEntry

LIVE_RUN_COUNT = 5


@dataclass(frozen=True, slots=True)
class _EntryResult:
    entry: RegressionEntry
    runs: list[dict[str, Any]]  # The actual values of each replay of `entry`.


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--kind", "kinds", multiple=True, help="Only entries of this kind, such as privacy. May be repeated.")
@click.option("--verbose", "-v", is_flag=True, help="Show every entry, with its plan and the reason.")
@click.option("--live", is_flag=True, help="Run the real classifier five times per entry, and show its output.")
@click.pass_context
def dataset(context: click.Context, file: Path | None, kinds: tuple[str, ...], verbose: bool, live: bool) -> None:
    """Replay the routing regression set, offline.

    The shipped set runs against a built-in config, and your own FILE against yours. The exit status is 1 if a result
    differs from an entry's expectation, except with --live. An entry is one line of JSON:

    \b
      {"id": "greeting", "kind": "category", "text": "Good morning",
       "classifier": {"category": "chat", "difficulty": 0.1},
       "expect": {"route": "local", "verdicts": {"cloud_model": "pass"}}}
    """
    from ivy_router.config.loader import load_config
    from ivy_router.evaluation.regression import REFERENCE_CONFIG_PATH, REGRESSION_SET_PATH, read_entries

    entries = _filter_entries(read_entries(file or REGRESSION_SET_PATH), kinds)
    if file and has_config(context.obj):
        config = require_config(context.obj)
    else:
        if file:
            click.echo("There is no config, so the built-in one is used.", err=True)
        config = load_config(REFERENCE_CONFIG_PATH)
    results = run_coroutine(_replay_entries(entries, config, live=live))
    if live:
        # A live run never fails: the classifier is a learned model, which `measure` evaluates by rates.
        _print_distributions(results, verbose=verbose)
        failure_count = 0
    else:
        failure_count = _report_results(results, verbose=verbose)
    for entry in entries:
        if entry.divergence:
            print_untrusted(f"Known divergence `{entry.divergence.name}` in {entry.id}: {entry.divergence.why}")
    context.exit(1 if failure_count else 0)


def _filter_entries(entries: list[RegressionEntry], kinds: tuple[str, ...]) -> list[RegressionEntry]:
    """Return the `entries` of any of `kinds`, ignoring case, or all of them if `kinds` is empty."""
    from ivy_router.config.validation import suggest_closest

    if not kinds:
        return entries
    available_kinds = sorted({entry.kind.lower() for entry in entries})
    requested_kinds = [kind.lower() for kind in kinds]
    for kind in requested_kinds:
        if kind not in available_kinds:
            raise ConfigError(f"No entry is of the kind `{kind}`; {suggest_closest(kind, available_kinds)}")
    return [entry for entry in entries if entry.kind.lower() in requested_kinds]


async def _replay_entries(entries: list[RegressionEntry], config: Config, *, live: bool) -> list[_EntryResult]:
    from tqdm import tqdm

    from ivy_router.evaluation.offline import open_offline_runtime
    from ivy_router.evaluation.regression import replay_entry

    run_count = LIVE_RUN_COUNT if live else 1
    results = []
    async with open_offline_runtime(config) as runtime:
        for entry in tqdm(entries, unit=" entries", delay=2, leave=False, disable=None):
            runs = [await replay_entry(entry, runtime, live=live) for _ in range(run_count)]
            results.append(_EntryResult(entry, runs))
    return results


def _report_results(results: list[_EntryResult], *, verbose: bool) -> int:
    """Print the mismatches and a summary, and return the number of failed entries."""
    from ivy_router.evaluation.regression import find_mismatches

    status_counts: Counter[str] = Counter()
    for result in results:
        (actual_values,) = result.runs
        mismatches = find_mismatches(result.entry, actual_values)
        if mismatches:
            status = "FAILED"
        elif result.entry.divergence:
            status = "pinned"
        else:
            status = "passed"
        status_counts[status] += 1
        if mismatches or verbose:
            plan = " > ".join(actual_values["plan"])
            heading = f"{status} {result.entry.id}: route {actual_values['route']}, {plan} ({actual_values['reason']})"
            print_untrusted("\n    ".join([heading, *mismatches]))
    kind_counts = Counter(result.entry.kind for result in results)
    print_untrusted(f"{len(results)} entries: {', '.join(f'{count} {kind}' for kind, count in kind_counts.items())}")
    print_untrusted(
        f"{status_counts['passed']} passed, {status_counts['FAILED']} failed, "
        f"{status_counts['pinned']} pinned to a known divergence"
    )
    return status_counts["FAILED"]


def _print_distributions(results: list[_EntryResult], *, verbose: bool) -> None:
    """Print each entry's distribution of categories and routes, and the overall agreement with the entries."""
    agreement_counts: Counter[str] = Counter()
    for result in results:
        expected_values = {"category": result.entry.classifier.category, "route": result.entry.expect.route}
        descriptions = []
        for name, expected_value in expected_values.items():
            value_counts = Counter(run[name] for run in result.runs)
            agreement_counts[name] += value_counts[expected_value] if expected_value else len(result.runs)
            descriptions.append(f"{name} {_format_distribution(value_counts, expected_value)}")
        if verbose:
            descriptions.append("difficulty " + " ".join(f"{run['difficulty']:.2f}" for run in result.runs))
        print_untrusted(f"{result.entry.id}: {'; '.join(descriptions)}")
    print_untrusted(
        f"Of {len(results) * LIVE_RUN_COUNT} runs, {agreement_counts['category']} gave the entry's category, "
        f"and {agreement_counts['route']} its route."
    )


def _format_distribution(value_counts: Counter[str], expected_value: str) -> str:
    text = ", ".join(f"{value} {count}/{value_counts.total()}" for value, count in value_counts.most_common())
    if expected_value and set(value_counts) != {expected_value}:
        text += f" (entry: {expected_value})"
    return text
