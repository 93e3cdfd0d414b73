"""Selects the model for a user who has no config: one of Ollama's, or else the embedded model."""

import asyncio
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ivy_router.config.budgets import BudgetsConfig
from ivy_router.config.directories import get_state_directory
from ivy_router.config.loader import get_default_config_path, load_config, parse_config
from ivy_router.config.models import DEFAULT_URLS, MODEL_ALIASES
from ivy_router.config.schema import Config
from ivy_router.config.urls import get_url_host, is_private_network_host
from ivy_router.egress.billing import BudgetMeter
from ivy_router.egress.http import HttpClient
from ivy_router.providers.discovery import InstalledModel, list_ollama_models
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import Json
from ivy_router.store.budgets import BudgetStore
from ivy_router.store.database import Database

STARTER_NOTE = (
    "The starter answers: a very small built-in model, downloaded on first use, which makes many mistakes and calls "
    "no tools. For real use, install Ollama and run `ollama pull qwen3:8b`."
)
_LOOPBACK_BY_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_OLLAMA_PORT = 11434
_HTTP_PORT = 80
_HTTPS_PORT = 443
_EMBEDDING_MODEL_NAME = re.compile("embed|minilm|bge", re.IGNORECASE)
_VALID_CONFIG_NAME = re.compile(r"[A-Za-z0-9][\w.:/-]{0,99}", re.ASCII)


@dataclass(frozen=True, slots=True)
class DefaultModel:
    """The model that answers without a config."""

    entry: Json  # an item of the config's `models`
    others: tuple[str, ...]  # Ollama's other chat models
    description: str  # which model was selected, and why


def load_config_or_default(config_path: Path | None) -> Config:
    """Load `config_path`, or the default config file. If neither is present, configure the default model."""
    path = config_path or get_default_config_path()
    if config_path or os.path.lexists(path):
        return load_config(path)
    default_model = find_default_model()
    print(f"There is no config yet; `ivy-router init` writes one. {default_model.description}", file=sys.stderr)
    return parse_config({"models": [default_model.entry]})


def find_default_model() -> DefaultModel:
    """Return Ollama's newest local chat model, preferring one that calls tools, or else the embedded model."""
    url = get_ollama_url()
    with ThreadPoolExecutor(1) as executor:  # the caller's thread may be running an event loop
        installed_models = executor.submit(asyncio.run, _fetch_installed_models(url)).result()
    # The sort is stable, and Ollama lists the newest model first.
    chat_models = sorted(
        filter(_is_local_chat_model, installed_models or ()), key=lambda model: "tools" not in model.capabilities
    )
    if not chat_models:
        reason = (
            f"No Ollama answers at {url}" if installed_models is None else f"Ollama at {url} has no local chat model"
        )
        return DefaultModel({"name": "starter", "provider": "embedded"}, (), f"{reason}. {STARTER_NOTE}")
    model_id, *other_ids = (model.name for model in chat_models)
    entry = {"name": _build_config_name(model_id), "provider": "ollama", "model": model_id, "base_url": url}
    return DefaultModel(entry, tuple(other_ids), f"Using {model_id!a} from Ollama at {url}.")


def get_ollama_url() -> str:
    """Return `OLLAMA_HOST`, parsed as Ollama parses it, if it is on a private network; else the default URL."""
    raw_value = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    has_scheme = "://" in raw_value
    with suppress(ValueError):
        parts = urlsplit(raw_value if has_scheme else f"http://{raw_value}")
        host = parts.hostname or ""
        host = _LOOPBACK_BY_WILDCARD.get(host, host)
        if ":" in host:
            host = f"[{host}]"
        scheme_port = _HTTPS_PORT if parts.scheme == "https" else _HTTP_PORT
        port = parts.port or (scheme_port if has_scheme else _OLLAMA_PORT)
        url = f"{parts.scheme}://{host}:{port}{parts.path.rstrip('/')}"
        if is_private_network_host(get_url_host(url)):
            return url
    return DEFAULT_URLS["ollama"]


async def _fetch_installed_models(url: str) -> list[InstalledModel] | None:
    """Return the models of the Ollama server at `url`, or None if it does not respond."""
    # Metadata requests spend nothing, so the database is never opened.
    http = HttpClient(BudgetMeter(BudgetStore(Database(None, get_state_directory(), 0), BudgetsConfig())))
    try:
        return await list_ollama_models(http, url)
    except UpstreamError:
        return None
    finally:
        await http.close()


def _is_local_chat_model(model: InstalledModel) -> bool:
    if model.is_remote:
        return False
    if model.capabilities:
        return "completion" in model.capabilities
    return not _EMBEDDING_MODEL_NAME.search(model.name)  # an old server lists no capabilities


def _build_config_name(model_id: str) -> str:
    name = model_id.removesuffix(":latest")
    return name if _VALID_CONFIG_NAME.fullmatch(name) and name not in MODEL_ALIASES else "ollama"
