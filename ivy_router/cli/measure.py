"""`ivy-router measure`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ivy_router.cli.common import has_config, require_config, run_coroutine
from ivy_router.cli.terminal import print_json, print_untrusted

if TYPE_CHECKING:
    from ivy_router.config.schema import Config
    from ivy_router.evaluation.datasets import Example
    from ivy_router.evaluation.metrics import Rate


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path), metavar="[FILE]...")
@click.option("--json", "as_json", is_flag=True, help="Print the rates as JSON.")
@click.option("--verbose", "-v", is_flag=True, help="Show the line number of each mishandled example, and the reason.")
@click.pass_obj
def measure(config_path: Path | None, files: tuple[Path, ...], as_json: bool, verbose: bool) -> None:
    """Measure leaks, over-blocking and routing on labelled examples, with your config.

    Each FILE holds JSON Lines, in any mix of these shapes:

    \b
      {"text": "…", "private": true}     leaks and over-blocking
      {"text": "…"}                      the share kept local
      {"text": "…", "spans": [{"value": "…", "type": "…"}]}
                                         values that leave, by type
      {"text": "…", "cloud": false}      local-or-cloud accuracy
      {"request": "…", "reply": "…", "text": "…", "miss": true}
                                         miss precision and recall

    The first three request the model `cloud`, and the others `auto`. These are dry runs: nothing is sent or recorded,
    and no key, server or budget is needed. With no FILE, a small built-in sample is used.
    """
    from ivy_router.evaluation.datasets import SAMPLE_PATH, read_examples

    examples_by_path = {path: list(read_examples(path)) for path in files or [SAMPLE_PATH]}
    if not files:
        click.echo("No FILE was named, so this is a small built-in sample. Measure your own messages too.", err=True)
    config = require_config(config_path) if has_config(config_path) else None
    rates_by_path = run_coroutine(_measure_files(config, examples_by_path))
    if as_json:
        print_json({str(path): _serialize_rates(rates, verbose=verbose) for path, rates in rates_by_path.items()})
        return
    for path, rates in rates_by_path.items():
        print_untrusted(str(path))
        _print_rates(rates, verbose=verbose)


async def _measure_files(
    config: Config | None, examples_by_path: dict[Path, list[Example]]
) -> dict[Path, dict[str, Rate]]:
    from tqdm import tqdm

    from ivy_router.evaluation.metrics import ensure_both_locations, measure_examples
    from ivy_router.evaluation.offline import open_offline_runtime

    rates_by_path = {}
    async with open_offline_runtime(ensure_both_locations(config)) as runtime:
        for path, examples in examples_by_path.items():
            progress = tqdm(examples, path.name, unit=" examples", delay=1, mininterval=1, leave=False)
            rates_by_path[path] = await measure_examples(runtime, progress)
    return rates_by_path


def _serialize_rates(rates: dict[str, Rate], *, verbose: bool) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, rate in rates.items():
        document[name] = {"rate": rate.share, "count": rate.count, "total": rate.total, "interval": rate.interval}
        if verbose:
            document[name]["wrong"] = rate.errors
    return document


def _print_rates(rates: dict[str, Rate], *, verbose: bool) -> None:
    if not rates:
        print_untrusted("  nothing to count: no span, and no miss either labelled or detected")
        return
    name_width = max(map(len, rates))
    for name, rate in rates.items():
        print_untrusted(f"  {name:{name_width}}  {rate}")
        if verbose:
            for error in rate.errors:
                print_untrusted(f"      {error}")
