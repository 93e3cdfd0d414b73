import json
import stat
import sys

import pytest
from click.testing import CliRunner

from ivy_router.cli.train import train
from ivy_router.config.privacy import PrivacyConfig
from ivy_router.privacy.topics import training as topic_training
from ivy_router.privacy.topics.detector import TopicDetector
from ivy_router.routing import training
from ivy_router.routing.classifier import RequestClassifier
from ivy_router.routing.follow_ups import FollowUpClassifier
from ivy_router.state.errors import ConfigError
from tests.support.embedding import load_embedding

CODE_NAME_TEXT = "How is the quillwort project coming along?"
FALSE_POSITIVE_TEXT = "My wife left me and took our savings, in the farming game."
HARD_REQUEST = "Do the zorblat report."
CORRECTION_EXCHANGE = ("Name a colour", "Teal.", "Thanks, pumpkin.")


def invoke_train(*arguments):
    return CliRunner().invoke(train, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def embedding():
    return load_embedding()


@pytest.fixture
def reduced_shipped_examples(monkeypatch):
    """Use a subset of the shipped examples, so that training takes seconds."""
    for module, name, step in (
        (topic_training, "load_topic_examples", 60),
        (training, "load_request_examples", 12),
        (training, "load_follow_up_examples", 8),
    ):
        monkeypatch.setattr(module, name, getattr(module, name)()[::step].copy)


@pytest.mark.usefixtures("reduced_shipped_examples")
def test_owner_examples_change_predictions_without_being_stored(embedding, home, tmp_path):
    def get_predictions():
        return (
            TopicDetector(embedding, PrivacyConfig(), home).classify_texts(
                [CODE_NAME_TEXT, FALSE_POSITIVE_TEXT], second_stage=True
            ),
            RequestClassifier(embedding, home).classify(HARD_REQUEST).difficulty >= 0.5,
            FollowUpClassifier(embedding, home).classify(*CORRECTION_EXCHANGE).miss,
        )

    assert get_predictions() == (["public", "private"], False, False)
    examples = [
        {"text": CODE_NAME_TEXT, "private": True},
        {"text": FALSE_POSITIVE_TEXT, "private": False, "note": "a game"},
        {"text": HARD_REQUEST, "category": "code", "cloud": True},
        dict(zip(("request", "reply", "text"), CORRECTION_EXCHANGE, strict=True), miss=True),
    ]
    path = tmp_path / "mine.jsonl"
    path.write_bytes("\r\n\r\n".join(map(json.dumps, examples)).encode("utf-8-sig"))
    assert invoke_train(path).exit_code == 0
    assert get_predictions() == (["private", "public"], True, True)
    written_files = [file for file in home.rglob("*") if file.is_file()]
    assert [stat.S_IMODE(file.stat().st_mode) for file in written_files] == [0o600] * 3
    assert not any(b"quillwort" in file.read_bytes() for file in written_files)


@pytest.mark.usefixtures("reduced_shipped_examples")
def test_training_is_deterministic_and_writes_only_the_affected_model(home, tmp_path):
    path = tmp_path / "mine.jsonl"
    path.write_text(json.dumps({"text": HARD_REQUEST, "category": "code", "cloud": True}))
    results = []
    for _ in range(2):
        invoke_train(path)
        results.append({file.name: file.read_bytes() for file in (home / "weights").iterdir()})
    assert results[0] == results[1]
    assert list(results[0]) == ["classifier.safetensors"]


@pytest.mark.parametrize(
    ("line", "error_pattern"),
    [
        ('{"text": "hush", ', "not valid JSON"),
        ('["hush"]', "not an object"),
        ('{"text": "hush"}', "no label"),
        ('{"text": "hush", "private": "yes"}', "true or false"),
        ('{"text": " ", "private": true}', "no word"),
        ('{"text": "hush", "category": "poems", "cloud": true}', "one of chat"),
        ('{"text": "hush", "miss": true}', '"request" must be a string'),
    ],
)
def test_invalid_line_is_reported_without_its_content(home, tmp_path, line, error_pattern):
    path = tmp_path / "mine.jsonl"
    path.write_text(f'{{"text": "fine", "private": false}}\n\n{line}\n')
    with pytest.raises(ConfigError, match=f"mine.jsonl, line 3.*{error_pattern}") as error_info:
        invoke_train(path)
    assert "hush" not in str(error_info.value)
    assert not home.exists()


def test_invalid_arguments_are_reported(tmp_path):
    (tmp_path / "empty.jsonl").touch()
    for arguments, error_pattern in (
        ((), "Name a JSON Lines file"),
        ((tmp_path / "absent.jsonl",), "Cannot read"),
        ((tmp_path / "empty.jsonl",), "no example"),
        (("--shipped", tmp_path / "empty.jsonl"), "takes no file"),
    ):
        with pytest.raises(ConfigError, match=error_pattern):
            invoke_train(*arguments)


@pytest.mark.parametrize("module_name", ["scipy", "sklearn"])
def test_missing_train_extra_is_reported_before_reading_files(tmp_path, monkeypatch, module_name):
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(ConfigError, match=r'install .*"\.\[train\]"') as error_info:
        invoke_train(tmp_path / "absent.jsonl")
    assert "\n" not in str(error_info.value)
