"""Plots the strong model's gain against the share of calls sent to it: `python -m benchmarks.outcomes DATA_DIRECTORY`.

The directory holds `outcome-*.jsonl` files, whose rows record whether a weak and a strong model answered a text
correctly: `text`, `weak_ok`, `strong_ok`. Each curve sends messages to the strong model in order of the router's score,
or of their length. Its area is 0.5 for a random order.
"""

import argparse
import asyncio
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

from benchmarks.quality import find_datasets
from ivy_router.evaluation.datasets import read_rows
from ivy_router.evaluation.metrics import ensure_both_locations
from ivy_router.evaluation.offline import open_offline_runtime
from ivy_router.runtime import RouterRuntime
from ivy_router.state.errors import ConfigError
from ivy_router.state.request import parse_request

DEFAULT_PLOT_PATH = Path(__file__).parents[1] / "docs" / "images" / "outcomes.png"
FIELD_TYPES = {"text": str, "weak_ok": bool, "strong_ok": bool}
RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class ScoredDataset:
    """One dataset's results. Each array has an element per message."""

    name: str
    gains: np.ndarray  # 1 where only the strong model is correct, -1 where only the weak one is.
    scores_by_ranking: dict[str, np.ndarray]
    is_sent_to_cloud: np.ndarray  # With default settings, including the privacy lock.

    @property
    def default_operating_point(self) -> tuple[float, float]:
        """The share of calls and the share of the gain with default settings."""
        return self.is_sent_to_cloud.mean(), self.gains[self.is_sent_to_cloud].sum() / self.gains.sum()


def compute_curve(scores: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares of calls and of the gain as the threshold decreases. Equal scores form one step."""
    _, group_indices, group_sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    cumulative_calls = np.cumsum([0, *group_sizes])
    cumulative_gains = np.cumsum([0, *np.bincount(group_indices, gains)])
    return cumulative_calls / cumulative_calls[-1], cumulative_gains / cumulative_gains[-1]


def compute_area(scores: np.ndarray, gains: np.ndarray) -> float:
    """Return the area under the curve."""
    call_shares, gain_shares = compute_curve(scores, gains)
    return float(np.trapezoid(gain_shares, call_shares))


def format_area(scores: np.ndarray, gains: np.ndarray) -> str:
    """Return the area under the curve with its 95% bootstrap interval."""
    resamples = np.random.default_rng(1).integers(len(gains), size=(RESAMPLE_COUNT, len(gains)))
    areas = [compute_area(scores[indices], gains[indices]) for indices in resamples if gains[indices].sum() > 0]
    lower_bound, upper_bound = np.percentile(areas, [2.5, 97.5])
    return f"{compute_area(scores, gains):.3f} ({lower_bound:.2f} to {upper_bound:.2f})"


async def score_dataset(runtime: RouterRuntime, path: Path) -> ScoredDataset:
    """Dry-run each row of `path`. Raise `ConfigError` if the strong model has no net gain."""
    rows = [row.validate_fields(FIELD_TYPES, "Set text, weak_ok and strong_ok.") for row in read_rows(path)]
    gains = np.array([int(row["strong_ok"]) - int(row["weak_ok"]) for row in rows])
    if gains.sum() <= 0:
        raise ConfigError(f"The strong model's net gain in {path} must be positive, got {gains.sum()}.")
    explanations = [
        await runtime.explain(parse_request({"messages": [{"role": "user", "content": row["text"]}]}))
        for row in tqdm(rows, path.name, leave=False, disable=None)
    ]
    return ScoredDataset(
        name=path.stem,
        gains=gains,
        scores_by_ranking={
            "router": np.array([explanation["score"] for explanation in explanations]),
            "length": np.array([len(row["text"]) for row in rows]),
        },
        is_sent_to_cloud=np.array([explanation["location"] == "cloud" for explanation in explanations]),
    )


async def score_datasets(paths: list[Path]) -> list[ScoredDataset]:
    """Score each of `paths` with default settings."""
    async with open_offline_runtime(ensure_both_locations(None)) as runtime:
        return [await score_dataset(runtime, path) for path in paths]


def print_table(datasets: list[ScoredDataset]) -> None:
    """Print the areas as a Markdown table."""
    print("| Set | Messages | Area, router (95% interval) | Area, length | Random | Default settings: calls, gain |")
    print("|---|---|---|---|---|---|")
    for dataset in datasets:
        areas = " | ".join(format_area(scores, dataset.gains) for scores in dataset.scores_by_ranking.values())
        call_share, gain_share = dataset.default_operating_point
        print(f"| {dataset.name} | {len(dataset.gains)} | {areas} | 0.500 | {call_share:.0%}, {gain_share:.0%} |")


def save_plot(datasets: list[ScoredDataset], path: Path) -> None:
    """Write an image with one panel per dataset to `path`."""
    figure = Figure(figsize=(4 * len(datasets), 4), layout="constrained")
    (panels,) = figure.subplots(1, len(datasets), sharey=True, squeeze=False)
    for panel, dataset in zip(panels, datasets, strict=True):
        for ranking, scores in dataset.scores_by_ranking.items():
            area = compute_area(scores, dataset.gains)
            panel.plot(*compute_curve(scores, dataset.gains), label=f"{ranking} ({area:.2f})")
        panel.plot([0, 1], [0, 1], "--", color="grey", label="random (0.50)")
        panel.plot(*dataset.default_operating_point, "o", color="black", label="default settings")
        panel.set(title=f"{dataset.name}, {len(dataset.gains)} messages", xlabel="Share of calls to the strong model")
        panel.legend(loc="upper left", frameon=False)
    panels[0].set_ylabel("Share of its gain recovered")
    figure.savefig(path, dpi=110)


def main() -> None:
    """Score the datasets, print the table and save the plot."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--plot", type=Path, default=DEFAULT_PLOT_PATH, help="path of the output image")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as state_directory:
        os.environ["IVY_ROUTER_HOME"] = state_directory  # Use the packaged weights, not locally trained ones.
        datasets = asyncio.run(score_datasets(find_datasets(arguments.data_directory, "outcome-*")))
    print_table(datasets)
    save_plot(datasets, arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except ConfigError as error:
        raise SystemExit(str(error)) from None
