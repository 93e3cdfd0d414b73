"""`ivy-router train`: retrains the learned models with the owner's examples."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ivy_router.config.directories import get_cache_directory, get_state_directory, write_file_atomically
from ivy_router.state.errors import ConfigError
from ivy_router.state.signals import CATEGORIES

if TYPE_CHECKING:
    from ivy_router.evaluation.datasets import Row

type _ExampleFields = dict[str, Any]

# The label field that identifies each kind of example, with the types of all the fields of that kind.
_FIELD_TYPES_BY_LABEL: dict[str, dict[str, type]] = {
    "private": {"text": str, "private": bool},
    "category": {"text": str, "category": str, "cloud": bool},
    "miss": {"request": str, "reply": str, "text": str, "miss": bool},
}
_FIELDS_HINT = "Give text and private; or text, category and cloud; or request, reply, text and miss."
_TRAINING_MODULES = ("scipy", "sklearn")
_SHIPPED_FILE_MODE = 0o644


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path), metavar="[FILE]...")
@click.option("--shipped", is_flag=True, help="Rebuild the weights inside the package, from its own examples alone.")
def train(files: tuple[Path, ...], shipped: bool) -> None:
    """Train the topic detector and the classifiers on your own labelled examples.

    Each FILE holds JSON Lines, in any mix of these shapes:

    \b
      {"text": "…", "private": true}
      {"text": "…", "category": "code", "cloud": false}
      {"request": "…", "reply": "…", "text": "…", "miss": true}

    Your text is not kept, so name all your files each time.
    """
    if shipped and files:
        raise ConfigError("--shipped takes no file: your own examples must not end up in the package.")
    if not shipped and not files:
        raise ConfigError("Name a JSON Lines file of labelled examples. `ivy-router train --help` shows the shapes.")
    _require_train_extra()
    examples_by_label: dict[str, list[_ExampleFields]] = {label: [] for label in _FIELD_TYPES_BY_LABEL}
    for path in files:
        for label, fields in _read_examples(path):
            examples_by_label[label].append(fields)
    _train_models(examples_by_label, shipped=shipped)
    click.echo("A running router uses the new weights from the next request.")


def _require_train_extra() -> None:
    if not all(find_spec(module_name) for module_name in _TRAINING_MODULES):
        raise ConfigError(
            "Training needs the `train` extra. In your clone of ivy-router, run "
            '`uv tool install --python 3.14 ".[train]"`, or `pip install ".[train]"` in a virtual environment.'
        )


def _read_examples(path: Path) -> Iterator[tuple[str, _ExampleFields]]:
    """Yield the name of the label field and the validated fields, once for each label of each row of `path`."""
    from ivy_router.evaluation.datasets import read_rows

    for row in read_rows(path):
        labels = [label for label in _FIELD_TYPES_BY_LABEL if label in row.fields]
        if not labels:
            raise ConfigError(f"{row.location} has no label. {_FIELDS_HINT}")
        for label in labels:
            yield label, _validate_example(row, label)


def _validate_example(row: Row, label: str) -> _ExampleFields:
    fields = row.validate_fields(_FIELD_TYPES_BY_LABEL[label], _FIELDS_HINT)
    if not any(character.isalpha() for character in fields["text"]):
        raise ConfigError(f'{row.location}: "text" holds no word. Fill it in, or delete the line.')
    if label == "category" and fields["category"] not in CATEGORIES:
        raise ConfigError(f'{row.location}: "category" must be one of {", ".join(CATEGORIES)}.')
    return fields


def _train_models(examples_by_label: dict[str, list[_ExampleFields]], *, shipped: bool) -> None:
    """Train and save each model that has examples. With `shipped`, train all three and save them in the package."""
    from ivy_router.egress.downloads import fetch_model_directory
    from ivy_router.ml.embedding import ENCODER_FILES, ENCODER_MODEL, Embedding
    from ivy_router.ml.weights import WeightsByModel, get_owner_weights_path, serialize_models
    from ivy_router.privacy.topics.detector import TOPIC_WEIGHTS_PATH
    from ivy_router.privacy.topics.training import TopicExample, load_topic_examples, train_topics
    from ivy_router.routing import training
    from ivy_router.routing.classifier import CLASSIFIER_WEIGHTS_PATH
    from ivy_router.routing.follow_ups import FOLLOW_UP_WEIGHTS_PATH

    state_directory = get_state_directory()
    embedding = Embedding(fetch_model_directory(ENCODER_MODEL, ENCODER_FILES), get_cache_directory())

    def save_models(models: WeightsByModel, shipped_path: Path) -> None:
        path = shipped_path if shipped else get_owner_weights_path(shipped_path, state_directory)
        try:
            write_file_atomically(path, serialize_models(models))
            if shipped:
                path.chmod(_SHIPPED_FILE_MODE)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
        click.echo(f"Wrote {path}")

    topic_examples = [TopicExample(**fields) for fields in examples_by_label["private"]]
    if shipped or topic_examples:
        click.echo(f"Training the topic detector, with {len(topic_examples)} of your examples.")
        models = train_topics(embedding, load_topic_examples() + training.load_benign_topic_examples(), topic_examples)
        save_models(models, TOPIC_WEIGHTS_PATH)

    request_examples = [training.RequestExample(**fields) for fields in examples_by_label["category"]]
    if shipped or request_examples:
        click.echo(f"Training the request classifier, with {len(request_examples)} of your examples.")
        models = training.train_requests(embedding, training.load_request_examples(), request_examples)
        save_models(models, CLASSIFIER_WEIGHTS_PATH)

    follow_up_examples = [training.FollowUpExample(**fields) for fields in examples_by_label["miss"]]
    if shipped or follow_up_examples:
        click.echo(f"Training the follow-up detector, with {len(follow_up_examples)} of your examples.")
        models = training.train_follow_ups(embedding, training.load_follow_up_examples(), follow_up_examples)
        save_models(models, FOLLOW_UP_WEIGHTS_PATH)
