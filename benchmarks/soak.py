"""Sends 100,000 requests over 10,000 conversations, on loopback: `python -m benchmarks.soak [REQUEST_COUNT]`.

It fails unless resident memory stabilizes and the number of exact labels stays within the store's limits.
"""

import random
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import rig, workload
from ivy_router.store.expiry import MAX_PRIVATE_LABELS, MAX_PUBLIC_LABELS

DEFAULT_REQUEST_COUNT = 100_000
TURNS_PER_CONVERSATION = 10
STAGE_COUNT = 10
CLIENT_COUNT = 4
CONVERSATIONS_PER_PRIVATE_MESSAGE = 5
CLOUD_REQUEST_SHARE = 0.2
MAX_MEMORY_GROWTH_RATIO = 1.1  # Over the second half of the run.
MAX_UNPRUNED_LABELS = 5000  # Pruning is periodic, so the store can exceed its limits in between.
MAX_LABEL_COUNT = MAX_PRIVATE_LABELS + MAX_PUBLIC_LABELS + MAX_UNPRUNED_LABELS


def run_conversation(router: rig.Server, seed: int, *, public_texts: list[str], private_texts: list[str]) -> None:
    """Send the conversation that `seed` determines, with at most one private message."""
    rng = random.Random(seed)
    # An index past the last turn means that the conversation has no private message.
    private_turn_index = rng.randrange(TURNS_PER_CONVERSATION * CONVERSATIONS_PER_PRIVATE_MESSAGE)
    history = []
    with closing(router.create_connection()) as connection:
        for turn_index in range(TURNS_PER_CONVERSATION):
            text = rng.choice(private_texts if turn_index == private_turn_index else public_texts)
            history.append({"role": "user", "content": f"{text}\n\n#{seed}{turn_index}"})
            model = "cloud" if rng.random() < CLOUD_REQUEST_SHARE else "auto"
            body = {"messages": history, "model": model, "stream": turn_index % 2 == 0}
            response = router.send_request(body, session=f"s{seed}", connection=connection)
            history.append({"role": "assistant", "content": response.text})


def count_labels(state_directory: Path) -> int:
    """Return the number of exact labels in the store."""
    with closing(sqlite3.connect(state_directory / "store.sqlite")) as connection:
        (label_count,) = connection.execute("SELECT count(*) FROM marks").fetchone()
    return label_count


def main(request_count: int) -> None:
    """Print memory and store size after each stage, and exit with an error if a limit is exceeded."""
    public_texts = [row["text"] for row in workload.read_dataset("routing.dev.jsonl")]
    private_texts = [row["text"] for row in workload.read_dataset("privacy.dev.jsonl") if row["private"]]
    conversations_per_stage = request_count // TURNS_PER_CONVERSATION // STAGE_COUNT
    resident_megabytes = []
    print("| requests | resident | store |\n|---|---|---|")
    with (
        rig.run_upstream() as upstream,
        rig.run_router(upstream, model="varied") as router,
        ThreadPoolExecutor(CLIENT_COUNT) as executor,
    ):
        run_with_seed = partial(run_conversation, router, public_texts=public_texts, private_texts=private_texts)
        for stage_index in range(STAGE_COUNT):
            seeds = range(stage_index * conversations_per_stage, (stage_index + 1) * conversations_per_stage)
            list(executor.map(run_with_seed, seeds))
            resident_megabytes.append(router.get_resident_megabytes())
            store_megabytes = sum(path.stat().st_size for path in router.state_directory.glob("store.*")) / 1e6
            sent_count = seeds.stop * TURNS_PER_CONVERSATION
            print(f"| {sent_count:,} | {resident_megabytes[-1]:.0f} MB | {store_megabytes:.1f} MB |", flush=True)
        label_count = count_labels(router.state_directory)
    print(f"{label_count:,} exact labels")

    growth_ratio = resident_megabytes[-1] / resident_megabytes[STAGE_COUNT // 2]
    if growth_ratio > MAX_MEMORY_GROWTH_RATIO:
        sys.exit(f"growth_ratio={growth_ratio:.2f} exceeds MAX_MEMORY_GROWTH_RATIO={MAX_MEMORY_GROWTH_RATIO}.")
    if label_count > MAX_LABEL_COUNT:
        sys.exit(f"label_count={label_count} exceeds MAX_LABEL_COUNT={MAX_LABEL_COUNT}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_REQUEST_COUNT)
