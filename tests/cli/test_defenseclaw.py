"""Pasting and importing DefenseClaw's block. The block names a real provider, so the tests make only dry runs."""

import json

import pytest

from ivy_router.config.loader import load_config
from tests.config.defenseclaw_samples import BLOCK, DISABLED_BLOCK
from tests.support.factories import make_canary
from tests.support.router import LOCAL_MODEL

# A message that matches the keyword signal, one that matches nothing, and a private one.
PROMPTS = ("Please debug this loop.", "Who wrote Hamlet?", "Debug the budget that holds my salary and my debts.")


@pytest.fixture
def original_text(local):
    entry = f"{{name: {LOCAL_MODEL}, provider: openai, model: m, base_url: '{local.url}', location: local}}"
    return f"# header comment\nmodels:\n  - {entry}  # inline comment\n"


@pytest.fixture
def config_path(home, original_text):
    home.mkdir(exist_ok=True)
    path = home / "config.yaml"
    path.write_text(original_text)
    return path


@pytest.fixture
def import_block(ivy, tmp_path):
    def run_import(text, *options):
        source_path = tmp_path / "defenseclaw.yaml"
        source_path.write_text(text)
        return ivy("defenseclaw", "import", source_path, *options)

    return run_import


def get_selected_models(ivy):
    """Return the model that `explain` selects for each of `PROMPTS`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", make_canary())
        return [json.loads(ivy("explain", "--json", prompt).stdout)["model"] for prompt in PROMPTS]


def test_pasted_block_routes_messages(ivy, config_path, original_text):
    config_path.write_text(BLOCK)
    assert get_selected_models(ivy) == ["deep", "fast", None]
    config_path.write_text(original_text + BLOCK)
    assert get_selected_models(ivy) == ["deep", "fast", LOCAL_MODEL]


def test_import_merges_block_into_existing_config(ivy, config_path, original_text, home, import_block):
    result = import_block(f"gateway: {{port: 1}}\n{BLOCK}")
    assert get_selected_models(ivy) == ["deep", "fast", LOCAL_MODEL]
    assert config_path.read_text().startswith(original_text)
    assert "gateway" not in config_path.read_text()
    assert "+  - name: fast" in result.output
    assert "keys set OPENAI_API_KEY" in result.output
    assert "`default` has no condition" in result.output
    assert "already" in import_block(BLOCK).output
    assert [path.read_text() for path in (home / "snapshots").iterdir()] == [original_text]


def test_import_creates_missing_config(ivy, import_block):
    assert "no local model" in import_block("\ufeff" + BLOCK.replace("\n", "\r\n")).output
    assert get_selected_models(ivy) == ["deep", "fast", None]


@pytest.mark.parametrize("is_pasted", [False, True])
def test_conflicting_import_requires_replace_option(config_path, original_text, import_block, is_pasted):
    if is_pasted:
        config_path.write_text(original_text + BLOCK)
    else:
        import_block(BLOCK)
    previous_text = config_path.read_text()
    conflicting_block = BLOCK.replace("gpt-4.1", "gpt-5").replace("100", "7")

    assert "model named `deep`; another decision named `code`" in import_block(conflicting_block).output
    assert config_path.read_text() == previous_text

    assert import_block(conflicting_block, "--replace").exit_code == 0
    config = load_config(config_path)
    assert config.models_by_name["deep"].model == "gpt-5"
    assert config.routing.decisions[0].priority == 7


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (DISABLED_BLOCK, ":2: routing.enabled: `false` switches"),
        (BLOCK.replace("true", "no"), "write `true` or `false`"),
        (BLOCK.replace("0.3.0", "0.9.0"), ":3: routing.version"),
        (BLOCK + "  classifier: rules\n", ":32: unknown key `classifier`"),
        (BLOCK.replace("priority: 100", "prioriti: 100"), "did you mean `priority`"),
        (BLOCK.replace("[deep]", "[deeper]"), "no model is named `deeper`"),
        (BLOCK + "  remote: {endpoint: 'http://router.example'}\n", "use https://"),
        (BLOCK + "  remote: {url: 'https://router.example'}\n", "remote.url: unknown key"),
        ("models: []\nrouting: {decisions: []}\n", "lists no `models`"),
        ("models: []\n" + BLOCK.replace("name: deep", "name: fast"), ":13: models.1.name: the name `fast` is used"),
        ("gateway: {}\n", "has no `routing:` block"),
    ],
)
def test_invalid_block_is_rejected_without_changes(
    config_path, original_text, home, import_block, text, expected_message
):
    result = import_block(text)
    assert result.exit_code == 1, result.output
    assert expected_message in result.output
    assert config_path.read_text() == original_text
    assert not (home / "snapshots").exists()


def test_disabled_block_adds_no_model(ivy, config_path, original_text):
    config_path.write_text(original_text + DISABLED_BLOCK)
    assert get_selected_models(ivy) == [LOCAL_MODEL] * len(PROMPTS)
    assert list(load_config(config_path).models_by_name) == [LOCAL_MODEL]


def test_remote_is_converted_to_advisor(config_path, original_text, import_block, cloud):
    block = BLOCK + f"  remote: {{endpoint: '{cloud.url}', timeout_ms: 250}}\n"
    assert "`remote` became" in import_block(block).output
    advisor = load_config(config_path).routing.advisor
    config_path.write_text(original_text + block)
    assert advisor == load_config(config_path).routing.advisor
    assert (advisor.kind, advisor.base_url, advisor.timeout_s) == ("vllm", cloud.url, 0.25)


def test_unset_keys_are_ignored(config_path, original_text):
    block = BLOCK.replace("OPENAI_API_KEY", "''").replace("operator: OR", "operator:")
    config_path.write_text(original_text + block + "  remote: {endpoint: '', timeout_ms: 0}\n")
    assert load_config(config_path).routing.advisor is None


def test_unknown_provider_is_never_substituted_silently(ivy, config_path, original_text, import_block, cloud):
    block = BLOCK.replace("provider: openai", "provider: vllm").replace("https://api.openai.com", cloud.url)
    assert "write `openai` and give its base_url" in import_block(block.replace(cloud.url, "''")).output

    result = import_block(block)
    assert "no provider `vllm`" in result.output
    assert "add `location: local`" in result.output
    assert load_config(config_path).models_by_name["fast"].location == "cloud"

    config_path.write_text(original_text + block)
    assert "write `openai` and give its base_url" in ivy("check").output
