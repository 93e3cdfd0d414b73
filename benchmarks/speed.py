"""Compares the router with the LiteLLM proxy, on one mock upstream, in one run.

python -m benchmarks.speed LITELLM_EXECUTABLE
"""

import statistics
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from benchmarks import rig, workload
from benchmarks.upstream import LONG_ANSWER_CHUNKS, SHORT_ANSWER_CHUNKS

ROUND_COUNT = 10  # The servers alternate, so that a period of load on the machine affects both.
SHORT_REQUEST_COUNT = 1000
AGENT_REQUEST_COUNT = 150
OLLAMA_REQUEST_COUNT = 80
PACED_REQUEST_COUNT = 20


class Target(NamedTuple):
    """A server, and the model name to request from it."""

    server: rig.Server
    model: str


@dataclass
class Sample:
    """The measurements of one target over all rounds."""

    cpu_seconds: float = 0.0
    responses: list[rig.TimedResponse] = field(default_factory=list)

    @property
    def mean_cpu_ms(self) -> float:
        """The server's CPU time per request."""
        return 1000 * self.cpu_seconds / len(self.responses)

    @property
    def median_first_token_ms(self) -> float:
        """The median time to the first token."""
        return 1000 * statistics.median(response.first_token_seconds for response in self.responses)


def measure_targets(targets: list[Target], bodies: Iterator[dict], request_count: int) -> list[Sample]:
    """Send the same `request_count` bodies to each target, after one warm-up round, and return a sample per target."""
    samples = [Sample() for _ in targets]
    for round_index in range(ROUND_COUNT + 1):
        batch = list(islice(bodies, request_count // ROUND_COUNT))
        expected_text = "".join(LONG_ANSWER_CHUNKS if "tools" in batch[0] else SHORT_ANSWER_CHUNKS)
        for (server, model), sample in zip(targets, samples, strict=True):
            server.reset_connection()
            initial_cpu_seconds = server.get_cpu_seconds()
            responses = [server.send_request(body | {"model": model}) for body in batch]
            if any(response.text != expected_text for response in responses):
                raise RuntimeError(f"model={model!r} at {server.url} did not return the complete answer.")
            if round_index > 0:
                sample.cpu_seconds += server.get_cpu_seconds() - initial_cpu_seconds
                sample.responses += responses
        print(".", end="", file=sys.stderr, flush=True)
    return samples


def generate_short_bodies(prompts: Iterable[str], *, stream: bool) -> Iterator[dict]:
    """Return a single-message request body for each prompt."""
    return (workload.make_chat_body(prompt) | {"stream": stream} for prompt in prompts)


def generate_agent_bodies(prompts: Iterable[str]) -> Iterator[dict]:
    """Return an agent request body for each prompt, all with the same history."""
    history = workload.make_agent_history()
    return (workload.make_chat_body(prompt, history) for prompt in prompts)


def print_row(name: str, router_value: float, litellm_value: float, *, unit: str = "ms", note: str = "") -> None:
    """Print one table row over the progress dots."""
    ratio = litellm_value / router_value
    print(f"\r| {name} | {router_value:.1f} {unit} | {litellm_value:.1f} {unit} | {ratio:.1f} | {note} |", flush=True)


def print_cpu_row(name: str, router_sample: Sample, litellm_sample: Sample, expected_model: str) -> None:
    """Print the CPU time per request, and the share of requests that the router sent to `expected_model`."""
    share = statistics.mean(response.model == expected_model for response in router_sample.responses)
    destination = "local" if expected_model == rig.LOCAL_MODEL else "to the cloud"
    print_row(f"CPU, {name}", router_sample.mean_cpu_ms, litellm_sample.mean_cpu_ms, note=f"{share:.0%} {destination}")


def compare_default_setup(upstream: rig.Server, litellm: rig.Server) -> None:
    """Print the rows for short and agent requests to both locations, then for memory and startup."""
    with rig.run_router(upstream) as router:
        for location, requested_model, expected_model in (
            ("local", "auto", rig.LOCAL_MODEL),
            ("cloud", "cloud", rig.CLOUD_MODEL),
        ):
            prompts = workload.generate_prompts(hard=location == "cloud")
            targets = [Target(router, requested_model), Target(litellm, "openai")]
            for name, stream in (("short request", False), ("short request, streamed", True)):
                bodies = generate_short_bodies(prompts, stream=stream)
                router_sample, litellm_sample = measure_targets(targets, bodies, SHORT_REQUEST_COUNT)
                print_cpu_row(f"{name}, {location}", router_sample, litellm_sample, expected_model)

            router_sample, litellm_sample, upstream_sample = measure_targets(
                [*targets, Target(upstream, "m")], generate_agent_bodies(prompts), AGENT_REQUEST_COUNT
            )
            print_cpu_row(f"agent request, {location}", router_sample, litellm_sample, expected_model)
            print_row(
                f"Added latency to the first token, {location}",
                router_sample.median_first_token_ms - upstream_sample.median_first_token_ms,
                litellm_sample.median_first_token_ms - upstream_sample.median_first_token_ms,
            )
        print_row("Resident memory", router.get_resident_megabytes(), litellm.get_resident_megabytes(), unit="MB")
        print_row("Start-up", router.startup_seconds, litellm.startup_seconds, unit="s")


def compare_stream_variants(upstream: rig.Server, litellm: rig.Server) -> None:
    """Print the rows for local agent requests on Ollama's API, and on a paced stream."""
    bodies = generate_agent_bodies(workload.generate_prompts(hard=False))
    for name, router_options, litellm_model, request_count in (
        ("Ollama's API", {"provider": "ollama"}, "ollama", OLLAMA_REQUEST_COUNT),
        ("a chunk every 2 ms", {"model": "paced"}, "paced", PACED_REQUEST_COUNT),
    ):
        with rig.run_router(upstream, **router_options) as router:
            targets = [Target(router, "local"), Target(litellm, litellm_model)]
            router_sample, litellm_sample = measure_targets(targets, bodies, request_count)
            print_cpu_row(f"agent request, {name}", router_sample, litellm_sample, rig.LOCAL_MODEL)


def main(litellm_executable: str) -> None:
    """Print the comparison as a Markdown table."""
    print("| | ivy-router | LiteLLM | times better | requests |\n|---|---|---|---|---|")
    with rig.run_upstream() as upstream, rig.run_litellm(litellm_executable, upstream) as litellm:
        compare_default_setup(upstream, litellm)
        compare_stream_variants(upstream, litellm)


if __name__ == "__main__":
    main(sys.argv[1])
