"""Loading and validating the config file and `.env`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from ivy_router.config.credentials import Credentials
from ivy_router.config.directories import get_state_directory
from ivy_router.config.loader import load_config, parse_config
from ivy_router.config.schema import Config
from ivy_router.state.errors import ConfigError
from ivy_router.state.signals import CATEGORIES
from tests.support.factories import make_api_key, make_canary

MINIMAL_CONFIG = """\
# Café
models:
  - name: brain
    provider: ollama
    model: "qwen3:8b"
  - {name: deep, provider: deepseek, model: m}
"""


@pytest.fixture
def load_text(tmp_path):
    def write_and_load_config(content):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return write_and_load_config


def get_error_message(load_text, text):
    with pytest.raises(ConfigError) as exception_info:
        load_text(text)
    return str(exception_info.value)


def test_models_section_alone_is_valid_config(load_text):
    config = load_text(MINIMAL_CONFIG)
    assert [model.location for model in config.models] == ["local", "cloud"]
    assert set(config.routing.categories) == set(CATEGORIES)
    assert not config.tools.names


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + MINIMAL_CONFIG,
        MINIMAL_CONFIG.replace("\n", "\r\n"),
        MINIMAL_CONFIG.replace("\n", "\r"),
        MINIMAL_CONFIG.replace("\n", "  \n\n"),
        MINIMAL_CONFIG.replace("\n", "\t\n"),
        f"---\n{MINIMAL_CONFIG}...\n",
        MINIMAL_CONFIG.rstrip(),
        MINIMAL_CONFIG + "_note: {any: [thing]}\n",
        "_base: &o {provider: ollama}\n" + MINIMAL_CONFIG.replace("provider: ollama", "<<: *o"),
        MINIMAL_CONFIG
        + "journal: {enabled: &off false}\nbudgets: {cost_per_day: &five 5.0, cloud_calls_per_day: 0xC8}\n",
    ],
)
def test_formatting_variants_load_as_same_config(load_text, text):
    assert load_text(text) == load_text(MINIMAL_CONFIG)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "`models:`"),
        ("# nothing\n", "`models:`"),
        ("- a\n", "`models:`"),
        ("models: []\n", "at least 1"),
        (MINIMAL_CONFIG.encode("utf-16"), "UTF-8"),
        (MINIMAL_CONFIG.encode("latin-1"), "UTF-8"),
        (MINIMAL_CONFIG.replace("    provider", "\tprovider"), "tabs"),
        (MINIMAL_CONFIG.replace("name: brain", "name:\xa0brain"), "no-break spaces"),
        (MINIMAL_CONFIG + "models: []\n", ":7: a key is given twice"),
        (MINIMAL_CONFIG + "budgets: *nothing\n", ":7: not valid YAML"),
        (MINIMAL_CONFIG + "---\n" + MINIMAL_CONFIG, "not valid YAML"),
        (MINIMAL_CONFIG + "budgets:\n", ":7: budgets: this key has no value"),
        (MINIMAL_CONFIG + "Budgets: {}\n", "did you mean `budgets`"),
        (MINIMAL_CONFIG + "budgets: {cost_per_day:5}\n", "a colon and a space"),
        (MINIMAL_CONFIG + "budgets: {cost_per_day: '5'}\n", "plain number"),
        (MINIMAL_CONFIG + "budgets: {cost_per_day: .nan}\n", "finite"),
        (MINIMAL_CONFIG + "journal: {enabled: yes}\n", "`true` or `false`"),
        (MINIMAL_CONFIG + "workspace: notes\n", "absolute path"),
        (MINIMAL_CONFIG + "_a: " + "[" * 2000 + "]" * 2000, "nesting"),
        (
            MINIMAL_CONFIG + "_0: &0 [1]\n" + "".join(f"_{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(40)),
            "100,000 values",
        ),
        (MINIMAL_CONFIG + "#" * 2**20, "over 1 MB"),
        # The invariants.
        (MINIMAL_CONFIG + "routing: {weights: {difficulty: 0.5}}\n", "sum to 1"),
        (MINIMAL_CONFIG + "routing: {categories: {code: unknown}}\n", "no route is named `unknown`"),
        (MINIMAL_CONFIG + "routing: {categories: {code: null}}\n", "no value"),
        (MINIMAL_CONFIG + "routing: {routes: {private: {models: [deep]}}}\n", "ceiling `public`"),
        (MINIMAL_CONFIG + "routing: {routes: {private: {fallback: cloud}}}\n", "local only"),
        (MINIMAL_CONFIG + "routing: {routes: {private: {ceiling: public}}}\n", "local only"),
        (MINIMAL_CONFIG + "routing: {routes: {local: {ceiling: sealed}}}\n", "public, private"),
        (MINIMAL_CONFIG + "routing: {routes: {cloud: {ceiling: private}}}\n", "`public`"),
        (MINIMAL_CONFIG + "routing: {routes: {x: {ceiling: private, models: [cloud]}}}\n", "`public`"),
        (MINIMAL_CONFIG + "routing: {decisions: [{name: d, model_refs: [brian]}]}\n", "did you mean `brain`"),
        (MINIMAL_CONFIG + "routing: {light: {model: unknown}}\n", "no model is named"),
        (MINIMAL_CONFIG + "embeddings: deep\n", "no local model server"),
        (MINIMAL_CONFIG.replace("name: deep", "name: brain"), ":6: models.1.name: the name `brain` is used twice"),
        (MINIMAL_CONFIG.replace("name: deep", "name: cloud"), "reserved"),
        (MINIMAL_CONFIG.replace("m}", "m, base_url: 'http://api.example.com'}"), "https://"),
        (MINIMAL_CONFIG.replace("m}", "m, base_url: 'https://api.example.com', location: local}"), "home-network"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_invalid_config_is_reported(load_text, text, expected_message):
    assert expected_message in get_error_message(load_text, text)


@pytest.mark.parametrize("build_config", [Config.model_validate, lambda data: Config(**data)], ids=["validate", "init"])
def test_direct_construction_enforces_invariants(build_config):
    data = {"models": [{"name": "s", "provider": "embedded"}], "routing": {"light": {"model": "unknown"}}}
    with pytest.raises(ValidationError, match="no model is named `unknown`"):
        build_config(data)


@pytest.mark.parametrize(
    "template",
    [
        "api_key: {}",
        "api_key:{}",
        "api_key={}",
        "api_key_env: {}",
        "{}: 1",
        "base_url: 'https://me:{}@api.example.com'",
        "base_url: 'https://me:{}'",
        "base_url: 'https://api.example.com/?key={}'",
        "location: {}",
        "context_window: {}",
        "price: *{}",
        "price: !{} 1",
        "price: !!int {}",
        "price: '{}",
        "a: {0}, a: {0}",
    ],
)
@pytest.mark.parametrize(
    "key", [make_api_key(), make_canary(32, "0123456789abcdef")], ids=["vendor_prefix", "hexadecimal"]
)
def test_api_key_in_model_entry_is_rejected_without_echo(load_text, template, key):
    assert key[-16:] not in get_error_message(load_text, MINIMAL_CONFIG.replace("m}", f"m, {template.format(key)}}}"))


@pytest.mark.parametrize("template", ["_old: {}", "embeddings: {}", "store: postgresql://me:{}@db/ivy"])
def test_api_key_at_top_level_is_rejected_without_echo(load_text, template):
    key = make_api_key()
    message = get_error_message(load_text, MINIMAL_CONFIG + template.format(key))
    assert ":7:" in message
    assert key[-16:] not in message


def test_paths_do_not_depend_on_working_directory(load_text, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_text(MINIMAL_CONFIG + "workspace: ~/notes\n").workspace == str(tmp_path / "notes")
    (tmp_path / ".env").write_text("HERE_API_KEY=1\n")
    monkeypatch.chdir(tmp_path)
    assert Credentials(get_state_directory()).get_key("HERE_API_KEY") is None
    monkeypatch.setenv("IVY_ROUTER_HOME", "state")
    with pytest.raises(ConfigError, match="absolute"):
        get_state_directory()


CONFIG_KEYS = st.sampled_from(
    [*Config.model_fields, "name", "provider", "model", "routes", "services", "analyze_image", "base_url"]
)
CONFIG_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | CONFIG_KEYS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(CONFIG_KEYS, children, max_size=3),
)


@given(st.dictionaries(CONFIG_KEYS, CONFIG_VALUES, max_size=3))
def test_arbitrary_document_loads_or_raises_config_error(overrides):
    document = json.loads(json.dumps({"models": [{"name": "s", "provider": "embedded"}]} | overrides))
    try:
        assert parse_config(document).models
    except ConfigError as error:
        assert str(error).startswith("config: ")


@pytest.mark.parametrize("text", ["A=b\n", "\ufeffA=b\r\n", "\n# note\nexport A = 'b'  # mine", 'A="b "\n'])
def test_env_file_variants_survive_key_update(home, text):
    home.mkdir()
    (home / ".env").write_bytes(text.encode())
    Credentials(home).set_key("OTHER", "c")
    assert Credentials(home).get_key("A") == "b"
    assert Credentials(home).get_key("OTHER") == "c"


@pytest.mark.parametrize("value", ["a'b", 'a"b', "a\\", "a\\\\nb", "$HOME ${X}", "a #b", "é="])
def test_stored_key_round_trips(home, value):
    Credentials(home).set_key("TEST_KEY", value)
    assert Credentials(home).get_key("TEST_KEY") == value
