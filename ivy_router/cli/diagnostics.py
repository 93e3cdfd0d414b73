"""The checks that `doctor` runs against a live runtime."""

import asyncio
import os
import shlex
import shutil
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from ivy_router.config.credentials import list_required_keys
from ivy_router.config.models import ModelConfig
from ivy_router.egress.billing import UNKNOWN_PRICE, is_priced
from ivy_router.hosts.openclaw.setup.config_file import find_openclaw_paths
from ivy_router.hosts.openclaw.setup.diagnostics import diagnose_openclaw
from ivy_router.hosts.openclaw.setup.required_settings import find_local_model
from ivy_router.providers.base import ModelCapabilities
from ivy_router.providers.self_hosted import SelfHostedProvider
from ivy_router.runtime import RouterRuntime
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.workspace.scanner import check_workspace


class Severity(StrEnum):
    """The severity of a diagnostic. The value is the label that `doctor` prints."""

    OK = "ok"
    WARNING = "note"
    ERROR = "FAULT"


class Diagnostic(NamedTuple):
    """The result of one check on `subject`. `hint` suggests a fix."""

    severity: Severity
    subject: str
    message: str
    hint: str = ""


class _FailureTemplate(NamedTuple):
    message: str
    hint: str


_MIN_CONTEXT_WINDOW_TOKENS = 8192  # An agent's base prompt alone takes about 7,400 tokens.
_RECOMMENDED_CONTEXT_WINDOW_TOKENS = 16384
_SECRET_FILE_PATTERNS = (".env", "token", "hash-key", "*.sqlite")
_SECRET_FILE_FORBIDDEN_MODE = stat.S_IRGRP | stat.S_IWGRP | stat.S_IROTH | stat.S_IWOTH
_CONFIG_FORBIDDEN_MODE = stat.S_IWOTH  # A user who can write the config can declare any server local.
_PERMISSION_BITS = 0o777

_API_KEY_HINT = "Store a valid key with `ivy-router keys set {key_variable}`."
_FAILURE_TEMPLATES: dict[str, _FailureTemplate] = {
    ErrorCode.UNREACHABLE: _FailureTemplate(
        "nothing answers at {url}", "Start the server (for Ollama, `ollama serve`), or fix `base_url`."
    ),
    ErrorCode.TIMEOUT: _FailureTemplate(
        "{url} does not answer in time", "Check that the server is healthy, and that `base_url` is correct."
    ),
    ErrorCode.NOT_FOUND: _FailureTemplate(
        "{url} does not have {model}", "Fix `model` or `base_url`, or (for Ollama) `ollama pull {model}`."
    ),
    ErrorCode.NOT_LOCAL: _FailureTemplate(
        "{model} is relayed to a remote host, so it is never used as a local model",
        "Choose a model that runs on your own machine, or set `location: cloud`.",
    ),
    ErrorCode.MIXED_REPLICAS: _FailureTemplate(
        "{url} is not Ollama, and another of its servers is", "List it as a separate model."
    ),
    ErrorCode.BAD_KEY: _FailureTemplate("{url} refuses the key", _API_KEY_HINT),
    ErrorCode.FORBIDDEN: _FailureTemplate("{url} denies access", _API_KEY_HINT),
    ErrorCode.NO_BALANCE: _FailureTemplate("the account has no credit", "Add credit with the provider."),
    ErrorCode.REDIRECTED: _FailureTemplate(
        "{url} redirects, which is never followed", "Set `base_url` to the redirect's target."
    ),
    ErrorCode.STARTER_UNAVAILABLE: _FailureTemplate(
        "the starter cannot be loaded", "Check the connection to huggingface.co, or use Ollama."
    ),
}
_DEFAULT_FAILURE_TEMPLATE = _FailureTemplate(
    "it cannot be used ({error})", "Check `provider`, `model` and `base_url`, and the server's log."
)


async def run_diagnostics(runtime: RouterRuntime, config_path: Path) -> AsyncIterator[Diagnostic]:
    """Yield the results of all checks. No prompt is sent, and no budget is used."""
    for diagnostic in await _check_servers(runtime):
        yield diagnostic
    for diagnostic in (*_check_prices(runtime), *_check_local_model(runtime), *_check_keys(runtime)):
        yield diagnostic
    for diagnostic in await _check_components(runtime):
        yield diagnostic
    for diagnostic in _check_permissions(runtime.state_directory, config_path):
        yield diagnostic
    for issue in check_workspace(runtime.config):  # Each issue includes its hint.
        yield Diagnostic(Severity.ERROR, "workspace", issue)
    for diagnostic in await _check_openclaw(runtime):
        yield diagnostic


async def _check_servers(runtime: RouterRuntime) -> list[Diagnostic]:
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(_check_server(runtime, model, server_index))
            for model in runtime.config.models
            for server_index in range(len(model.urls) or 1)
        ]
    return [diagnostic for task in tasks for diagnostic in task.result()]


async def _check_server(runtime: RouterRuntime, model: ModelConfig, server_index: int) -> list[Diagnostic]:
    if not model.is_chat_model:
        return [_check_executable(model)]
    subject = f"{model.name} (server {server_index + 1})" if model.replicas else model.name
    provider = runtime.services.providers[model.name]
    try:
        capabilities = await provider.probe(server_index)
    except UpstreamError as error:
        return [_describe_probe_failure(subject, model, server_index, error)]

    if model.name in runtime.config.chat_models:
        diagnostics = list(_check_capabilities(subject, model, capabilities))
    else:
        diagnostics = [Diagnostic(Severity.OK, subject, "reachable, for embeddings")]
    if isinstance(provider, SelfHostedProvider) and server_index in provider.ollama_server_indices:
        diagnostics.append(_recommend_ollama_provider(subject, provider))
    return diagnostics


def _describe_probe_failure(subject: str, model: ModelConfig, server_index: int, error: UpstreamError) -> Diagnostic:
    if error.code == ErrorCode.NO_KEY:
        return Diagnostic(Severity.WARNING, subject, "not asked, because its key is missing")
    template = _FAILURE_TEMPLATES.get(error.code, _DEFAULT_FAILURE_TEMPLATE)
    format_args = {
        "url": model.urls[server_index] if model.urls else "",
        "model": model.model,
        "key_variable": model.key_variable or "NAME (and `api_key_env: NAME`)",
        "error": error,
    }
    message = template.message.format_map(format_args)
    return Diagnostic(Severity.ERROR, subject, message, template.hint.format_map(format_args))


def _recommend_ollama_provider(subject: str, provider: SelfHostedProvider) -> Diagnostic:
    hint = "Set `provider: ollama`."
    if provider.identifies_servers:
        return Diagnostic(Severity.WARNING, subject, "its server is Ollama, so the router uses Ollama's own API", hint)
    message = "its server is Ollama, whose compatible API silently truncates a long prompt"
    return Diagnostic(Severity.ERROR, subject, message, hint)


def _check_executable(model: ModelConfig) -> Diagnostic:
    if shutil.which(Path(model.bin).expanduser()):
        return Diagnostic(Severity.OK, model.name, f"the program {model.bin} is there")
    return Diagnostic(Severity.ERROR, model.name, f"the program {model.bin} is not found", "Install it, or fix `bin`.")


def _check_capabilities(subject: str, model: ModelConfig, capabilities: ModelCapabilities) -> Iterator[Diagnostic]:
    window_tokens = capabilities.context_window
    properties = [
        model.location,
        f"a window of {window_tokens:,} tokens" if window_tokens else "window unknown",
        "tools" if capabilities.tools else "no tools",
        "images" if capabilities.images else "no images",
    ]
    yield Diagnostic(Severity.OK, subject, ", ".join(properties))
    if model.provider == "embedded":
        message = "this is the starter, a very small model that makes many mistakes and calls no tools"
        hint = "For real use, `ollama pull qwen3:8b`, then `ivy-router init --force`."
        yield Diagnostic(Severity.WARNING, subject, message, hint)
        return
    yield from _check_context_window(subject, model, window_tokens)
    if not capabilities.tools:
        message = "it cannot call tools, so agents' turns skip it"
        yield Diagnostic(Severity.WARNING, subject, message, "Add a model that can.")


def _check_context_window(subject: str, model: ModelConfig, window_tokens: int | None) -> Iterator[Diagnostic]:
    if not window_tokens:
        if model.is_local:
            message = "its server does not report its context window"
            yield Diagnostic(Severity.WARNING, subject, message, "Set `context_window`.")
        return
    if model.context_window and model.context_window > window_tokens:
        message = f"`context_window` is {model.context_window:,}, but the server holds {window_tokens:,} tokens"
        hint = "Lower `context_window`, or start the server with a larger window."
        yield Diagnostic(Severity.ERROR, subject, message, hint)
    if window_tokens < _RECOMMENDED_CONTEXT_WINDOW_TOKENS:
        severity = Severity.ERROR if window_tokens < _MIN_CONTEXT_WINDOW_TOKENS else Severity.WARNING
        message = (
            f"a window of {window_tokens:,} tokens is too small for an agent, whose base prompt alone takes about 7,400"
        )
        hint = (
            f"Raise `context_window` and the server's setting to {_RECOMMENDED_CONTEXT_WINDOW_TOKENS} or more, "
            "or use another model."
        )
        yield Diagnostic(severity, subject, message, hint)


def _check_prices(runtime: RouterRuntime) -> Iterator[Diagnostic]:
    input_price, output_price = UNKNOWN_PRICE
    message = (
        f"its price is unknown, so it is counted at ${input_price:g} in and ${output_price:g} out per million tokens"
    )
    for name, provider in runtime.services.providers.items():
        if not provider.config.is_local and not is_priced(provider.channel):
            yield Diagnostic(Severity.WARNING, name, message, "Set `price: {input: …, output: …}` on it.")


def _check_local_model(runtime: RouterRuntime) -> Iterator[Diagnostic]:
    if not any(model.is_local for model in runtime.config.chat_models.values()):
        message = "none is local, so private turns are refused"
        yield Diagnostic(Severity.WARNING, "models", message, "Add a local model.")


def _check_keys(runtime: RouterRuntime) -> Iterator[Diagnostic]:
    for name, consumers in list_required_keys(runtime.config).items():
        if origin := runtime.credentials.get_key_origin(name):
            yield Diagnostic(Severity.OK, name, f"set in {origin}")
        else:
            hint = f"Run `ivy-router keys set {name}`."
            yield Diagnostic(Severity.ERROR, name, f"missing, for {', '.join(consumers)}", hint)


async def _check_components(runtime: RouterRuntime) -> list[Diagnostic]:
    """Check the detectors and the store, without which the gate denies all egress."""
    issues = await runtime.describe_health_issues()
    hints = {
        "detectors": "Their model is downloaded once from huggingface.co; offline, set `privacy.model_folder`.",
        "store": _get_store_hint(runtime),
    }
    diagnostics = []
    for component, hint in hints.items():
        if component in issues:
            message = f"{issues[component].rstrip('.')}. Nothing leaves until this is fixed"
            diagnostics.append(Diagnostic(Severity.ERROR, component, message, hint))
        else:
            diagnostics.append(Diagnostic(Severity.OK, component, "working"))
    return diagnostics


def _get_store_hint(runtime: RouterRuntime) -> str:
    if runtime.database.label_loss_message:
        return "Run `ivy-router store recover`."
    if runtime.config.store:
        return "Check the database URL, PGPASSWORD and IVY_ROUTER_HASH_KEY."
    return (
        f"Check the free space and the owner of {runtime.state_directory}, and run `ivy-router store recover` if "
        "store.sqlite is corrupt."
    )


def _check_permissions(state_directory: Path, config_path: Path) -> Iterator[Diagnostic]:
    if os.name != "posix":
        return
    for pattern in _SECRET_FILE_PATTERNS:
        for path in sorted(state_directory.glob(pattern)):
            yield from _check_file_mode(path, _SECRET_FILE_FORBIDDEN_MODE)
    yield from _check_file_mode(config_path, _CONFIG_FORBIDDEN_MODE)


def _check_file_mode(path: Path, forbidden_mode: int) -> Iterator[Diagnostic]:
    if not path.exists():
        return
    mode = path.stat().st_mode & _PERMISSION_BITS
    if mode & forbidden_mode:
        hint = f"Run `chmod 600 {shlex.quote(str(path))}`."
        yield Diagnostic(Severity.ERROR, str(path), f"open to other users (mode {mode:o})", hint)


async def _check_openclaw(runtime: RouterRuntime) -> list[Diagnostic]:
    # A setting that bypasses the router is an error only after `openclaw install`.
    is_installed = find_openclaw_paths().record_path.exists()
    severity = Severity.ERROR if is_installed else Severity.WARNING
    window_tokens = await _get_local_context_window(runtime)
    issues = await diagnose_openclaw(runtime.config, runtime.credentials, window_tokens)
    return [Diagnostic(severity, "OpenClaw", message, hint) for message, hint in issues]


async def _get_local_context_window(runtime: RouterRuntime) -> int | None:
    with suppress(UpstreamError):
        if model := find_local_model(runtime.config):
            capabilities = await runtime.services.providers[model.name].get_capabilities()
            return capabilities.context_window
    return None
