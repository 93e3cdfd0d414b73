"""Decide which tools a route offers, and validate each call before the client receives it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote_plus

import orjson

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.config.routing import Route
from ivy_router.hosts.tool_conventions import drop_dispatch_target, is_discovery_tool, is_dispatch_tool
from ivy_router.i18n import Language, add_router_prefix, format_message
from ivy_router.privacy.fingerprints import decode_json_text
from ivy_router.privacy.gate import Gate
from ivy_router.privacy.labeller import Labeller
from ivy_router.privacy.tool_kinds import is_memory_tool, is_outside_tool, matches_any_glob
from ivy_router.privacy.views import NOTICE_TRACE
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode, ReasonCode
from ivy_router.state.masks import MaskTable
from ivy_router.state.messages import (
    Tool,
    ToolCall,
    get_call_arguments,
    get_call_name,
    get_tool_name,
    map_strings,
    parse_nested_json,
    unwrap_tool_call,
)
from ivy_router.state.plan import Location
from ivy_router.state.request_labels import RequestLabels

_SHELL_SYNTAX_PATTERN = re.compile(r"[;&|$`<>\x00-\x08\x0a-\x1f]")
_QUOTED_TEXT_PATTERN = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")
_SHELL_EXPANSION_CHARACTERS = "(){}*?[]!"
_COMMAND_LAUNCHERS = frozenset(
    {"sudo", "doas", "su", "eval", "exec", "env", "sh", "bash", "zsh", "dash", "ksh", "fish"}
)
_FORBIDDEN_SCRIPT_ARGUMENTS = frozenset({"sudo", "eval"})
_ALLOWED_EXEC_PARAMETERS = frozenset({"command", "title", "yieldMs", "timeout", "timeoutSeconds"})
_UNSAFE_NAME_CHARACTER_PATTERN = re.compile(r"[^\w.-]")
_MAX_TOOL_NAME_LENGTH = 64
_MAX_RESULT_COUNT = 100  # A number up to this is taken for a result count, and is not checked as content.


@dataclass(frozen=True, slots=True)
class RefusedCall:
    """A tool call that the client must not receive, and the rule that it violates."""

    tool: str
    rule: ReasonCode

    def format_refusal(self, language: Language) -> str:
        """Return the message for the user. The tool name is sanitized, because a model generated it."""
        tool_name = _UNSAFE_NAME_CHARACTER_PATTERN.sub("", self.tool)[:_MAX_TOOL_NAME_LENGTH]
        hint = format_message(f"call_hint.{self.rule}", language)
        return add_router_prefix(format_message("call_refused", language, tool=tool_name, rule=self.rule, hint=hint))


class ToolCallValidator:
    """Restores masked values in calls to the client's tools, and refuses calls that violate the policy."""

    def __init__(self, gate: Gate, labeller: Labeller, privacy: PrivacyConfig) -> None:
        self._gate = gate
        self._labeller = labeller
        self._privacy = privacy

    async def validate(
        self,
        call: ToolCall,
        route: Route,
        cleared: Cleared,
        request_labels: RequestLabels,
        writer_private_texts: Sequence[str],
    ) -> ToolCall | RefusedCall:
        """Return `call` as the client may run it, or a refusal. `cleared` is the payload that the model answered."""
        masked_name, _ = unwrap_tool_call(call)
        name = cleared.masks.restore(masked_name, secrets=False)
        is_external = is_outside_tool(name, self._privacy)
        if not is_external:
            is_local_writer = matches_any_glob(name, self._privacy.local_writers)
            call = _restore_masked_values(call, cleared.masks, include_secrets=is_local_writer)

        call_text = f"{get_call_name(call)} {decode_json_text(get_call_arguments(call))}"
        if cleared.masks.has_placeholder(call_text, cleared.body) or NOTICE_TRACE.search(call_text):
            return RefusedCall(name, ErrorCode.PLACEHOLDER)
        _, arguments = unwrap_tool_call(call)
        if rule := _find_violated_rule(name, arguments, route, cleared.channel.location, self._privacy):
            return RefusedCall(name, rule)

        if is_external:
            values = [form for value in _iter_argument_values(call) for form in {value, unquote_plus(value)}]
            resolved_labels = await self._labeller.resolve_uncertain(request_labels)
            denial = await self._gate.check_host_tool_call({"sent": values}, resolved_labels, writer_private_texts)
            if denial:
                return RefusedCall(name, denial.rule)
        return call


def is_tool_allowed(route: Route, location: Location, name: str, privacy: PrivacyConfig) -> bool:
    """Return whether `route` allows the tool `name`. A cloud model gets a memory tool only by its exact name."""
    if location == "cloud" and is_memory_tool(name, privacy):
        return name in route.tools
    return route.tools == ["*"] or matches_any_glob(name, route.tools)


def filter_offered_tools(tools: list[Tool], route: Route, location: Location, privacy: PrivacyConfig) -> list[Tool]:
    """Return the `tools` that `route` allows, plus the host's wrappers if it allows a tool that is not in `tools`."""
    names = [get_tool_name(tool) for tool in tools]
    needs_wrappers = not set(route.tools).issubset(names)
    return [
        tool
        for tool, name in zip(tools, names, strict=True)
        if is_tool_allowed(route, location, name, privacy) or (needs_wrappers and _is_wrapper_tool(name))
    ]


def _is_wrapper_tool(name: str) -> bool:
    return is_dispatch_tool(name) or is_discovery_tool(name)


def _find_violated_rule(
    name: str, arguments: object, route: Route, location: Location, privacy: PrivacyConfig
) -> ErrorCode | None:
    """Return the rule that forbids the unwrapped call with `name` and `arguments`, or None."""
    if is_discovery_tool(name) and route.tools:
        return None
    if not is_tool_allowed(route, location, name, privacy):
        return ErrorCode.TOOL_NOT_ALLOWED
    if is_dispatch_tool(name) and route.tools != ["*"]:  # It could not be unwrapped, so it may run any tool.
        return ErrorCode.TOOL_NOT_ALLOWED
    is_restricted_exec = name.lower() in ("exec", "bash") and "exec" in route.tools
    if is_restricted_exec and not _is_allowed_script_call(arguments, route.exec_commands):
        return ErrorCode.EXEC_NOT_ALLOWED
    return None


def _is_allowed_script_call(arguments: object, allowed_scripts: list[str]) -> bool:
    """Return whether `arguments` run exactly one of `allowed_scripts`, with no shell syntax and no extra option."""
    if not isinstance(arguments, dict):
        return False
    command = arguments.get("command")
    if not isinstance(command, str) or _SHELL_SYNTAX_PATTERN.search(command):
        return False
    extra_values = [value for name, value in arguments.items() if name not in _ALLOWED_EXEC_PARAMETERS]
    if any(value not in (None, False, "") for value in extra_values):
        return False
    unquoted_text = _QUOTED_TEXT_PATTERN.sub("", command)
    if any(character in _SHELL_EXPANSION_CHARACTERS for character in unquoted_text):
        return False
    try:
        program, *script_arguments = shlex.split(command)
    except ValueError:
        return False
    if PurePosixPath(program).name in _COMMAND_LAUNCHERS or _FORBIDDEN_SCRIPT_ARGUMENTS.intersection(script_arguments):
        return False
    return _expand_home_directory(program) in map(_expand_home_directory, allowed_scripts)


def _expand_home_directory(path: str) -> str:
    return str(Path.home()) + path.removeprefix("~") if path.startswith("~/") else path


def _restore_masked_values(call: ToolCall, masks: MaskTable, *, include_secrets: bool) -> ToolCall:
    """Restore placeholders in the parsed arguments, so that a quote or backslash in a value keeps the JSON valid."""
    if not masks.entries:
        return call

    def restore_text(text: str) -> str:
        is_json = parse_nested_json(text) is not None  # The content of a JSON file must stay valid too.
        return masks.restore(text, secrets=include_secrets, in_json=is_json)

    arguments_json = get_call_arguments(call)
    # Arguments that are not JSON keep their placeholders, so the call is refused.
    if arguments := parse_nested_json(arguments_json):
        restored_arguments = map_strings(arguments, restore_text)
        if restored_arguments != arguments:
            arguments_json = orjson.dumps(restored_arguments).decode()
    restored_call = call.copy()
    restored_call["function"] = {"name": masks.restore(get_call_name(call), secrets=False), "arguments": arguments_json}
    return restored_call


def _iter_argument_values(call: ToolCall) -> Iterator[str]:
    """Yield the strings and large numbers that `call` sends, at any depth.

    Unlike `iter_strings`, this includes numbers, which can be identifiers, and omits parameter names.
    """
    arguments_json = get_call_arguments(call)
    arguments = parse_nested_json(arguments_json)
    if is_dispatch_tool(get_call_name(call)) and isinstance(arguments, dict):
        arguments = drop_dispatch_target(arguments)
    pending_values: list[object] = [arguments_json if arguments is None else arguments]
    while pending_values:
        value = pending_values.pop()
        if isinstance(value, dict):
            pending_values += value.values()
        elif isinstance(value, list):
            pending_values += value
        elif isinstance(value, str):
            yield value
        elif isinstance(value, int | float) and abs(value) > _MAX_RESULT_COUNT:
            yield str(value)
