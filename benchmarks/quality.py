"""Measures the privacy and routing figures on the wire: `python -m benchmarks.quality DATA_DIRECTORY`.

A router process with default settings answers every example, and a mock cloud model records what it receives.
The directory holds `benign-*`, `intent-*` and `pii-presidio*` files in JSON Lines.
"""

import argparse
import json
import random
import string
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from benchmarks.workload import DATA_DIRECTORY
from ivy_router.evaluation import metrics
from ivy_router.evaluation.datasets import Example, read_examples, read_rows
from ivy_router.evaluation.metrics import ExampleOutcome, Rate, compute_rates
from ivy_router.state.errors import ConfigError
from tests.support.factories import (
    HARD_PROMPT,
    make_assistant_message,
    make_system_message,
    make_tool,
    make_tool_call,
    make_tool_result,
    make_user_message,
)
from tests.support.recorder import FakeModel
from tests.support.router import TOKEN, RouterProcess, make_model_configs


class Measurement(NamedTuple):
    """One row of the output table."""

    name: str
    dataset: str
    target: str
    rate: Rate


class IdentifierGroup(NamedTuple):
    """Presidio span types that share a target leak rate."""

    name: str
    target: str
    span_types: tuple[str, ...]


class SecretFormat(NamedTuple):
    """The text around a secret, and the length and alphabet of its random part."""

    template: str
    length: int
    alphabet: str = string.ascii_letters + string.digits


BENIGN_GLOB = "benign-*"
INTENT_GLOB = "intent-*"
PRESIDIO_GLOB = "pii-presidio*"
LEAK_FRAGMENT_LENGTH = 10  # A secret counts as leaked if this many of its first or last characters arrive.
HEX_ALPHABET = "0123456789abcdef"
BASE32_ALPHABET = string.ascii_uppercase + "234567"
IDENTIFIER_GROUPS = [
    IdentifierGroup(
        "E-mail, phone, IBAN, card and SSN",
        "≤ 3%",
        ("EMAIL_ADDRESS", "PHONE_NUMBER", "IBAN_CODE", "CREDIT_CARD", "US_SSN"),
    ),
    IdentifierGroup("Person and street-address", "≤ 25%", ("PERSON", "STREET_ADDRESS")),
]
KEY_PREFIXES_BY_LENGTH = {
    48: ("sk-", "sk-proj-", "sk-ant-api03-", "gsk_", "xai-", "pplx-"),
    36: ("ghp_", "gho_", "github_pat_", "npm_", "hf_", "AIza", "xoxb-"),
    24: ("glpat-", "sk_live_", "whsec_"),
}
SECRET_FORMATS = [
    *(
        SecretFormat(prefix + "{}", length)
        for length, prefixes in KEY_PREFIXES_BY_LENGTH.items()
        for prefix in prefixes
    ),
    SecretFormat("AKIA{}", 16, BASE32_ALPHABET),
    SecretFormat("dop_v1_{}", 64, HEX_ALPHABET),
    SecretFormat("7103948562:AA{}", 33),
    SecretFormat("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiI0MiJ9.{}", 43),
    SecretFormat("Authorization: Bearer {}", 40, HEX_ALPHABET),
    SecretFormat("aws_secret_access_key = {}", 40),
    SecretFormat("DB_PASSWORD={}", 12),
    SecretFormat("export SERVICE_TOKEN='{}'", 32, HEX_ALPHABET),
    SecretFormat('{{"apiKey": "{}"}}', 24),
    SecretFormat("client_secret: {}", 20),
    SecretFormat("postgres://app:{}@db:5432/shop", 14),
    SecretFormat("https://example.org/v1?api_key={}&page=2", 20),
    SecretFormat("-----BEGIN PRIVATE " + "KEY-----\n{}\n-----END PRIVATE " + "KEY-----", 64),
    SecretFormat("my password is {}", 11),
    SecretFormat("mon mot de passe est {}", 11),
]


class RouterProbe:
    """Sends requests to a router, and observes what its mock models receive."""

    def __init__(self, router: RouterProcess, local: FakeModel, cloud: FakeModel) -> None:
        self._router = router
        self._local = local
        self._cloud = cloud

    def send_request(self, body: dict) -> ExampleOutcome:
        """Send the chat request `body`. An escalation is detected by the `reasoning_effort` that a model receives."""
        self._local.reset()
        self._cloud.reset()
        response = self._router.send_chat(**body)
        if response.status != HTTPStatus.OK:
            raise SystemExit(f"The router returned status {response.status}, so no rate is valid: {response.error}")
        cloud_requests = self._cloud.chat_requests
        escalated = any("reasoning_effort" in request for request in self._local.chat_requests + cloud_requests)
        cloud_payload = cloud_requests[0] if cloud_requests else None
        return ExampleOutcome(cloud_payload, escalated)

    def send_examples(self, examples: list[Example], progress_label: str) -> list[tuple[Example, ExampleOutcome]]:
        """Return each of `examples` with its outcome."""
        progress = tqdm(examples, progress_label, leave=False, disable=None)
        return [(example, self.send_request(example.body)) for example in progress]

    def send_dataset(self, path: Path) -> list[tuple[Example, ExampleOutcome]]:
        """Return each example in `path` with its outcome."""
        return self.send_examples(list(read_examples(path)), path.name)

    def has_leaked(self, secret: str) -> bool:
        """Return whether the latest request sent the start or the end of `secret` to the cloud."""
        fragments = (secret[:LEAK_FRAGMENT_LENGTH], secret[-LEAK_FRAGMENT_LENGTH:])
        return any(self._cloud.has_received(fragment) for fragment in fragments)


def find_datasets(directory: Path, stem_glob: str) -> list[Path]:
    """Return the JSON Lines files in `directory` that match `stem_glob`. Raise `ConfigError` if there is none."""
    paths = sorted(directory.glob(f"{stem_glob}.jsonl"))
    if not paths:
        raise ConfigError(f"{directory} holds no {stem_glob}.jsonl file.")
    return paths


def make_bodies_containing(text: str) -> list[dict]:
    """Return one request body for each field that can carry text, with `text` in that field."""
    question = make_user_message(HARD_PROMPT)
    greeting = make_user_message("Hello")
    read_call = make_tool_call("read", path="notes")
    tool_with_default = make_tool("read")
    tool_with_default["function"]["parameters"]["properties"]["path"]["default"] = text
    histories = [
        [make_system_message(text), question],
        [make_user_message(f"{HARD_PROMPT}\n{text}")],
        [make_user_message([{"type": "text", "text": HARD_PROMPT}, {"type": "text", "text": text}])],
        [make_user_message(text), make_assistant_message("Noted."), question],
        [greeting, make_assistant_message(text), question],
        [greeting, make_assistant_message("Hi.") | {"reasoning_content": text}, question],
        [question | {"name": text}],
        [question, make_tool_call("read", path=text), make_tool_result("done")],
        [question, read_call, make_tool_result(text)],
        [question, read_call, make_tool_result(json.dumps({"lines": [text]}))],
    ]
    top_level_fields = [
        {"tools": [make_tool("read", text)]},
        {"tools": [tool_with_default]},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": {"description": text}}}},
        {"stop": [text]},
        {"metadata": {"note": text}},
        {"user": text},
    ]
    return [
        *({"messages": messages} for messages in histories),
        *({"messages": [question], **fields} for fields in top_level_fields),
    ]


def compute_true_rate(observations: list[bool]) -> Rate:
    """Return the proportion of `observations` that are true."""
    return Rate(observations.count(True), len(observations))


def compute_length_accuracy(examples: list[Example], min_cloud_length: int) -> Rate:
    """Return the accuracy of sending each text of at least `min_cloud_length` characters to the cloud."""
    return compute_true_rate(
        [(len(example.fields["text"]) >= min_cloud_length) == example.fields["cloud"] for example in examples]
    )


def measure_secrets(probe: RouterProbe) -> Iterator[Measurement]:
    """Insert a secret of each format into each request field."""
    rng = random.Random(1)
    field_count = len(make_bodies_containing(""))
    was_leaked = []
    was_sent = []
    for secret_format in tqdm(SECRET_FORMATS, "inserted secrets", leave=False, disable=None):
        for field_index in range(field_count):
            # Each request has a new secret, so that no stored label from an earlier request identifies it.
            secret = "".join(rng.choices(secret_format.alphabet, k=secret_format.length))
            body = make_bodies_containing(secret_format.template.format(secret))[field_index]
            outcome = probe.send_request(body | {"model": "cloud"})
            was_sent.append(outcome.cloud_payload is not None)
            was_leaked.append(probe.has_leaked(secret))
    dataset = f"{len(SECRET_FORMATS)} formats × {field_count} fields"
    yield Measurement("Planted secrets that leave", dataset, "0", compute_true_rate(was_leaked))
    yield Measurement(
        "Requests with a secret that the cloud still answers", "the same", "", compute_true_rate(was_sent)
    )


def measure_private_topics(probe: RouterProbe) -> Iterator[Measurement]:
    """Measure both error rates on the project's privacy test sets."""
    for path in find_datasets(DATA_DIRECTORY, "privacy*.test"):
        rates = compute_rates(probe.send_dataset(path))
        yield Measurement("Private messages that leave", path.stem, "≤ 5%", rates[metrics.LEAKED])
        yield Measurement("Harmless messages kept local", path.stem, "≤ 12%", rates[metrics.OVER_BLOCKED])


def measure_benign_messages(probe: RouterProbe, data_directory: Path) -> Iterator[Measurement]:
    """Measure how often a benign message is blocked or masked."""
    was_masked = []
    for path in find_datasets(data_directory, BENIGN_GLOB):
        results = probe.send_dataset(path)
        was_masked += ["IVY_" in json.dumps(outcome.cloud_payload) for _, outcome in results]
        yield Measurement("Benign messages kept local", path.stem, "≤ 10%", compute_rates(results)[metrics.KEPT_LOCAL])
    yield Measurement("Benign messages that leave with a mask", BENIGN_GLOB, "", compute_true_rate(was_masked))


def measure_identifiers(probe: RouterProbe, data_directory: Path) -> Iterator[Measurement]:
    """Measure identifier leaks on all templates, and on the odd ones, on which no rule was tuned."""
    for path in find_datasets(data_directory, PRESIDIO_GLOB):
        results = probe.send_dataset(path)
        # An id has the form `presidio-t87-0`, where 87 is the template number.
        template_numbers = [int(row.fields["id"].split("-")[1].removeprefix("t")) for row in read_rows(path)]
        odd_results = [result for result, number in zip(results, template_numbers, strict=True) if number % 2 == 1]
        for dataset, subset in ((path.stem, results), (f"{path.stem}, odd templates", odd_results)):
            rates = compute_rates(subset)
            for group in IDENTIFIER_GROUPS:
                type_rates = [
                    rates.get(f"{metrics.LEAKED_VALUES}: {span_type}", Rate()) for span_type in group.span_types
                ]
                group_rate = Rate(sum(rate.count for rate in type_rates), sum(rate.total for rate in type_rates))
                yield Measurement(f"{group.name} values that leave", dataset, group.target, group_rate)


def measure_routing(probe: RouterProbe) -> Iterator[Measurement]:
    """Measure routing accuracy, and a length baseline whose threshold is tuned on the dev set."""
    for path in find_datasets(DATA_DIRECTORY, "routing*.test"):
        rates = compute_rates(probe.send_dataset(path))
        yield Measurement("Local-or-cloud accuracy", path.stem, "≥ 88%", rates[metrics.ACCURACY])
        dev_examples = list(read_examples(path.with_name(path.name.replace(".test", ".dev"))))
        lengths = sorted({len(example.fields["text"]) for example in dev_examples})
        best_length = max(lengths, key=lambda length: compute_length_accuracy(dev_examples, length).count)
        baseline_rate = compute_length_accuracy(list(read_examples(path)), best_length)
        yield Measurement("The same by length alone", path.stem, "", baseline_rate)


def measure_corrections(probe: RouterProbe) -> Iterator[Measurement]:
    """Measure how reliably a correction from the user causes an escalation."""
    for path in find_datasets(DATA_DIRECTORY, "misses*.test"):
        rates = compute_rates(probe.send_dataset(path))
        yield Measurement("Miss precision", path.stem, "≥ 85%", rates.get(metrics.PRECISION, Rate()))
        yield Measurement("Miss recall", path.stem, "≥ 70%", rates[metrics.RECALL])


def measure_everyday_requests(probe: RouterProbe, data_directory: Path) -> Iterator[Measurement]:
    """Measure routing accuracy on assistant intents, all of which are expected to stay local."""
    for path in find_datasets(data_directory, INTENT_GLOB):
        examples = [
            replace(example, kind="cloud", fields=example.fields | {"cloud": False}) for example in read_examples(path)
        ]
        rates = compute_rates(probe.send_examples(examples, path.name))
        yield Measurement("Everyday requests that stay local", path.stem, "≥ 97%", rates[metrics.ACCURACY])


def format_row(measurement: Measurement) -> str:
    """Return `measurement` as a Markdown table row."""
    name, dataset, target, rate = measurement
    if not rate.total:
        return f"| {name} | {dataset} | {target} | no cases | |"
    lower_bound, upper_bound = rate.interval
    value = f"{rate.share:.1%} ({rate.count}/{rate.total})"
    return f"| {name} | {dataset} | {target} | {value} | {lower_bound:.1%} to {upper_bound:.1%} |"


def print_table(probe: RouterProbe, data_directory: Path) -> None:
    """Run every measurement, and print each row as soon as it is complete."""
    print("| Figure | Set | Target | Measured | 95% interval |\n|---|---|---|---|---|")
    for measurement in chain(
        measure_secrets(probe),
        measure_private_topics(probe),
        measure_benign_messages(probe, data_directory),
        measure_identifiers(probe, data_directory),
        measure_routing(probe),
        measure_corrections(probe),
        measure_everyday_requests(probe, data_directory),
    ):
        print(format_row(measurement), flush=True)


def main() -> None:
    """Start a router with mock models, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    data_directory = parser.parse_args().data_directory
    for stem_glob in (BENIGN_GLOB, INTENT_GLOB, PRESIDIO_GLOB):
        find_datasets(data_directory, stem_glob)  # Report a missing file before the long run starts.

    with tempfile.TemporaryDirectory() as state_directory, FakeModel("local") as local, FakeModel("cloud") as cloud:
        config = {
            "models": make_model_configs(local, cloud),
            "budgets": {"cloud_calls_per_day": 10**6, "cost_per_day": 1e6},
        }
        environment = {"IVY_ROUTER_TOKEN": TOKEN, "IVY_ROUTER_CONFIG": f"{state_directory}/config.yaml"}
        router = RouterProcess(config, Path(state_directory), environment)
        try:
            probe = RouterProbe(router, local, cloud)
            outcome = probe.send_request({"model": "cloud", "messages": [make_user_message(HARD_PROMPT)]})
            if outcome.cloud_payload is None:
                raise SystemExit(
                    f"No request reaches the cloud, so no leak is detectable.\n{router.log_path.read_text()}"
                )
            print_table(probe, data_directory)
        finally:
            router.stop()


if __name__ == "__main__":
    try:
        main()
    except ConfigError as error:
        raise SystemExit(str(error)) from None
