"""Report each way in which OpenClaw's configuration lets a request bypass the router."""

import asyncio
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dotenv import dotenv_values

from ivy_router.config.credentials import Credentials
from ivy_router.config.directories import read_text_file
from ivy_router.config.schema import Config
from ivy_router.hosts.openclaw.setup.config_file import (
    ConfigDocument,
    KeyPath,
    OpenClawPaths,
    find_openclaw_paths,
    format_key_path,
)
from ivy_router.hosts.openclaw.setup.installer import check_plugin_link
from ivy_router.hosts.openclaw.setup.required_settings import (
    ProviderProfile,
    build_provider_profile,
    find_agent_keys,
    find_keys,
    find_scoped_keys,
    find_unmet_settings,
    get_auto_model_entry,
    get_context_window,
    get_setting,
)
from ivy_router.state.errors import ConfigError
from ivy_router.state.messages import Json

MIN_CONTEXT_WINDOW = 16384
_INSTALL_HINT = "Run `ivy-router openclaw install`."
_VENDOR_KEY_VARIABLE = re.compile(
    r"(OPENAI|ANTHROPIC|GEMINI|GOOGLE|DEEPSEEK|OPENROUTER|GROQ|MISTRAL|XAI|MOONSHOT|MINIMAX|DEEPINFRA|ZAI|VOYAGE)"
    r"_(API_KEYS?|OAUTH_TOKEN)"
)
# The router cannot provide these features, so install does not change their settings.
_BYPASS_PATTERNS_BY_MESSAGE = {
    "an agent runs on another runtime, which has its own login": (
        "runtime.type",
        "models.*.agentRuntime.id",
        "acp.enabled",
    ),
    "replies or speech go to a voice service": ("tts.auto", "talk.provider", "talk.realtime.provider", "voiceModel"),
    "prompts for images, video or music go to a vendor": ("mediaModels.*",),
    "another plugin handles memory or context, and may use its own models": ("plugins.slots.*",),
}
_NON_BYPASS_VALUES = (None, False, "off", "auto", "openclaw", "embedded", "memory-core", "none", "legacy")


class SetupIssue(NamedTuple):
    """An issue in OpenClaw's configuration, and how to fix it."""

    message: str
    hint: str


async def diagnose_openclaw(
    config: Config, credentials: Credentials, context_window: int | None = None
) -> list[SetupIssue]:
    """Return all issues, or none if OpenClaw has no config. `context_window` is what the local server reported."""
    paths = find_openclaw_paths()
    if not paths.config_path.exists():
        return []
    try:
        settings = await asyncio.to_thread(lambda: ConfigDocument(paths.config_path).get_value())
        profile = build_provider_profile(config, credentials)
        if context_window:
            profile = replace(profile, context_window=context_window)
        return [*find_drift(paths, settings, profile), *iter_warnings(paths, settings)]
    except ConfigError as error:
        return [SetupIssue("the set-up cannot be checked", str(error))]


def find_drift(paths: OpenClawPaths, settings: Json, profile: ProviderProfile) -> list[SetupIssue]:
    """Return the issues that an install fixes."""
    keys_by_message: dict[str, list[KeyPath]] = {}
    for required in find_unmet_settings(settings, profile):
        keys_by_message.setdefault(required.message, []).append(required.key)
    messages = [_format_message(message, keys) for message, keys in keys_by_message.items()]
    if link_message := check_plugin_link(paths.plugin_link):
        messages.append(link_message)
    return [SetupIssue(message, _INSTALL_HINT) for message in messages]


def iter_warnings(paths: OpenClawPaths, settings: Json) -> Iterator[SetupIssue]:
    """Yield the issues that the owner must fix manually."""
    context_window = get_context_window(get_auto_model_entry(settings))
    if context_window and context_window < MIN_CONTEXT_WINDOW:
        yield SetupIssue(
            f"a context window of {context_window:,} tokens is too small for OpenClaw, which would compact constantly",
            f"Give the local model a `context_window` of {MIN_CONTEXT_WINDOW} or more, and install again.",
        )
    scopes = [(), ("agents", "defaults"), *find_agent_keys(settings)]
    for message, patterns in _BYPASS_PATTERNS_BY_MESSAGE.items():
        keys = find_scoped_keys(settings, patterns, scopes)
        if bypass_keys := [key for key in keys if get_setting(settings, key) not in _NON_BYPASS_VALUES]:
            hint = "These requests bypass the router. Disable the setting, unless you accept that."
            yield SetupIssue(_format_message(message, bypass_keys), hint)
    if names := _find_vendor_credential_names(paths, settings):
        yield SetupIssue(
            f"OpenClaw holds a vendor's credentials, which its media and speech tools can use ({', '.join(names)})",
            "Give keys to the router with `ivy-router keys set`, and remove them from OpenClaw's config and .env.",
        )


def _find_vendor_credential_names(paths: OpenClawPaths, settings: Json) -> list[str]:
    variable_names = [str(key[-1]) for key in (*find_keys(settings, "env.*"), *find_keys(settings, "env.vars.*"))]
    dotenv_path = paths.state_directory / ".env"
    if dotenv_path.exists():
        variables = dotenv_values(stream=io.StringIO(read_text_file(dotenv_path)))
        variable_names += [name for name, value in variables.items() if value]
    auth_profiles = [format_key_path(key) for key in find_keys(settings, "auth.profiles.*")]
    return [name for name in variable_names if _VENDOR_KEY_VARIABLE.fullmatch(name)] + auth_profiles


def _format_message(message: str, keys: list[KeyPath]) -> str:
    return f"{message} ({', '.join(map(format_key_path, keys))})"
