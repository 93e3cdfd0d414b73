"""The `init`, `keys`, `check` and `allow` commands."""

import json
import stat

import jsonschema
import pytest

from ivy_router.config.credentials import Credentials
from ivy_router.config.loader import load_config
from tests.support.factories import make_api_key, make_private_message
from tests.support.router import CLOUD_MODEL, TOKEN


def test_init_adds_cloud_model_only_on_request_and_backs_up_config(ivy, ollama, home):
    ollama.add_model("qwen3:8b", "completion", "tools")
    config_path = home / "config.yaml"
    assert ivy("init").exit_code == 0
    assert ivy("check").exit_code == 0
    initial_text = config_path.read_text()
    assert [(model.model, model.location) for model in load_config(config_path).models] == [("qwen3:8b", "local")]

    assert ivy("init", "--cloud", "deepseek").exit_code == 1
    assert config_path.read_text() == initial_text
    assert ivy("init", "--force", "--cloud", "unknown").exit_code == 2
    assert config_path.read_text() == initial_text

    assert "keys set DEEPSEEK_API_KEY" in ivy("init", "--force", "--cloud", "deepseek").stdout
    assert [model.provider for model in load_config(config_path).models] == ["ollama", "deepseek"]
    assert (home / "config.yaml.bak").read_text() == initial_text


def test_keys_list_names_each_missing_key(ivy, configure):
    advisor = {"kind": "vllm", "base_url": "https://advisor.example", "api_key_env": "ADVISOR_API_KEY"}
    configure(
        models=[{"name": CLOUD_MODEL, "provider": "deepseek", "model": "m"}],
        routing={"advisor": advisor},
        tools={"analyze_image": {"services": ["saucenao", "trace.moe"]}},
    )
    output = ivy("keys", "list").stdout
    for name in ("DEEPSEEK_API_KEY", "ADVISOR_API_KEY", "SAUCENAO_API_KEY"):
        assert f"keys set {name}" in output


def test_keys_set_stores_key_without_printing_it(ivy, configure, home):
    configure(models=[{"name": CLOUD_MODEL, "provider": "deepseek", "model": "m"}])
    api_key = make_api_key()
    set_output = ivy("keys", "set", "DEEPSEEK_API_KEY", stdin=f"{api_key}\r\n").output
    list_output = ivy("keys").stdout
    assert api_key not in set_output
    assert api_key not in list_output
    assert f"DEEPSEEK_API_KEY (for {CLOUD_MODEL}): set in" in list_output
    assert Credentials(home).get_key("DEEPSEEK_API_KEY") == api_key
    assert stat.S_IMODE((home / ".env").stat().st_mode) == 0o600


def test_keys_token_prints_token(ivy):
    assert ivy("keys", "token").stdout == f"{TOKEN}\n"


@pytest.mark.parametrize("template", ["{}", "A_API_KEY={}", "A_API_KEY {}", "A_API_KEY --value={}"])
def test_key_in_arguments_is_rejected_without_echo(ivy, home, template):
    api_key = make_api_key()
    result = ivy("keys", "set", *template.format(api_key).split(), stdin="x")
    assert result.exit_code == 2
    assert api_key not in result.output
    assert not (home / ".env").exists()


def test_check_reports_each_error_with_line_number(ivy, configure):
    configure().write_text("models:\n  - name: a\n    provider: olama\n    model: m\nbudgetz: {}\n")
    result = ivy("check")
    assert result.exit_code == 1
    assert "config.yaml:5: budgetz: unknown key `budgetz`; did you mean `budgets`?" in result.stderr
    assert "config.yaml:3: models.0.provider: not a known value; did you mean `ollama`?" in result.stderr


@pytest.mark.parametrize("command", ["check", "doctor"])
def test_missing_workspace_is_error(ivy, configure, tmp_path, command):
    configure(workspace=str(tmp_path / "absent"))
    result = ivy(command)
    assert result.exit_code == 1
    assert "absent" in result.output


def test_check_prints_schema_that_accepts_short_forms(ivy):
    validator = jsonschema.Draft202012Validator(json.loads(ivy("check", "--schema").stdout))
    embedded_model = {"name": "s", "provider": "embedded"}
    tools = {"analyze_image": {"services": ["saucenao", {"name": "trace.moe"}]}, "delegate_work": True}
    validator.validate({"models": [embedded_model, {"name": "b", "provider": "ollama", "model": "m"}], "_note": 1})
    validator.validate({"models": [embedded_model], "tools": tools, "routing": {"routes": {"local": {"tools": []}}}})
    assert not validator.is_valid({})
    assert not validator.is_valid({"models": [{"name": "b", "provider": "ollama"}]})
    assert not validator.is_valid({"models": [embedded_model], "budgetz": {}})


@pytest.mark.parametrize("phrase", ["0123456789", "yes", "a: b # c", "*star", 'l\'été "chaud"', "word " * 60 + "end"])
@pytest.mark.parametrize("privacy_section", ["", "privacy:\n  names: &shared [Ann]  # comment\n  allow: *shared\n"])
def test_allow_changes_only_allow_list(ivy, configure, phrase, privacy_section):
    config_path = configure()
    header = '# header comment\nmodels:\n  - name: "tiny"  # inline comment\n'
    config_path.write_text(f"{header}    provider: embedded\n{privacy_section}")
    previous_privacy = load_config(config_path).privacy

    assert ivy("allow", phrase).exit_code == 0
    assert "already" in ivy("allow", phrase).stdout

    privacy = load_config(config_path).privacy
    assert privacy.allow == [*previous_privacy.allow, phrase]
    assert privacy.names == previous_privacy.names
    assert config_path.read_text().startswith(header)


@pytest.mark.parametrize(
    ("phrase", "expected_message"),
    [
        pytest.param(make_private_message("Lyon"), "built-in rule", id="builtin_rule"),
        pytest.param("Project Falcon is late.", "Your own rule", id="keyword"),
        pytest.param(make_api_key(), "a secret", id="secret"),
    ],
)
def test_allow_rejects_private_text_and_secrets(ivy, configure, phrase, expected_message):
    config_path = configure(privacy={"keywords": ["falcon"]})
    previous_text = config_path.read_text()
    result = ivy("allow", phrase)
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert phrase not in result.output
    assert config_path.read_text() == previous_text
