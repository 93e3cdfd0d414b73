"""The published schema agrees with the loader."""

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from ivy_router.config.loader import build_config_schema, parse_config
from ivy_router.state.errors import ConfigError
from tests.config.defenseclaw_samples import BLOCK, DISABLED_BLOCK

MODELS_SECTION = "models: [{name: brain, provider: ollama, model: m}]\n"
BLOCK_WITH_UNSET_KEYS = """
routing:
  enabled: true
  version: ""
  remote: {endpoint: "", timeout_ms: 0}
  threshold: 0.6
  models: [{name: a, provider: openai, model: m, base_url: "", api_key_env: "", capabilities: [chat]}]
  signals: {keywords: null}
  decisions: [{name: d, conditions: null, operator: "", algorithm: "", model_refs: [a]}]
"""
VALID_CONFIGS = [
    MODELS_SECTION,
    BLOCK,
    MODELS_SECTION + BLOCK,
    MODELS_SECTION + DISABLED_BLOCK,
    BLOCK_WITH_UNSET_KEYS,
    MODELS_SECTION + "routing: {remote: {endpoint: 'http://127.0.0.1:8080'}}",
    MODELS_SECTION + "routing: {categories: {_note: [comment], code: cloud}, intents: {_note: comment}}",
    MODELS_SECTION + "tools: {analyze_image: {services: [saucenao, {name: danbooru}, {trace.moe: {timeout_s: 3}}]}}",
    MODELS_SECTION + "tools: {analyze_image: {services: saucenao}, ivy_web_search: true, delegate_work: }",
]
INVALID_CONFIGS = [
    "models: []",
    "routing: {enabled: true}",
    MODELS_SECTION + "routing: {treshold: 0.6}",
    BLOCK + "  treshold: 0.6",
    BLOCK + "  threshold: 2",
    BLOCK + "  remote: {url: 'http://127.0.0.1:8080'}",
    BLOCK.replace("0.3.0", "0.4.0"),
    BLOCK.replace("provider: openai", "provider: vllm"),
    BLOCK.replace("priority", "prority"),
    MODELS_SECTION + "tools: {analyze_image: {services: [{name: saucenao, timeout: 3}]}}",
]


@pytest.fixture(scope="module")
def validator():
    schema = build_config_schema()
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("text", VALID_CONFIGS, ids=range(len(VALID_CONFIGS)))
def test_schema_and_loader_accept_valid_config(validator, text):
    document = YAML(typ="safe").load(text)
    assert parse_config(document).models
    assert validator.is_valid(document)


@pytest.mark.parametrize("text", INVALID_CONFIGS, ids=range(len(INVALID_CONFIGS)))
def test_schema_and_loader_reject_invalid_config(validator, text):
    document = YAML(typ="safe").load(text)
    assert not validator.is_valid(document)
    with pytest.raises(ConfigError):
        parse_config(document)


def test_every_key_has_description_or_is_section(validator):
    sections = {"Config": validator.schema, **validator.schema["$defs"]}
    undocumented_keys = [
        f"{section_name}.{key}"
        for section_name, section in sections.items()
        for key, field in section["properties"].items()
        if field.keys().isdisjoint(("description", "$ref"))
    ]
    assert undocumented_keys == []
