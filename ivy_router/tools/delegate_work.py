"""The `delegate_work` tool: send one subtask to a worker, which is a chat model or the Claude CLI."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

import orjson

from ivy_router.config.models import ModelConfig
from ivy_router.config.schema import Config
from ivy_router.egress.http import build_status_error
from ivy_router.egress.processes import ProcessResult, run_program
from ivy_router.privacy.detectors.phrases import normalize_phrase
from ivy_router.privacy.fingerprints import MIN_LINE_LENGTH, compute_digest
from ivy_router.providers.errors import translate_shape_errors
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BudgetSpentError, UpstreamError
from ivy_router.state.labels import Level
from ivy_router.state.messages import Json, Message, parse_nested_json
from ivy_router.state.reply import Usage
from ivy_router.state.tool_calls import ToolCallContext, ToolError, ToolResult
from ivy_router.tools.arguments import DelegateWork
from ivy_router.tools.channels import build_worker_channel, get_worker_models
from ivy_router.tools.client import ToolClient, translate_service_errors
from ivy_router.tools.formatting import wrap_in_tag

WORKER_PROMPT = (
    "You are given one sub-task. Do it completely and reply with the result alone. You have no tools and no files. "
    "Copy any word that starts with IVY_ exactly as it is."
)

# Each alias selects the first worker that has this location or provider.
_WORKER_KINDS_BY_ALIAS = {"local": "local", "claude": "claude-cli", "claude-cli": "claude-cli"}
_COST_FRACTIONS_BY_HINT = {"low": 0.25, "medium": 0.5, "high": 1.0}
_MIN_COST_LIMIT_USD = 0.01

_CLI_SAFETY_FLAGS = """--output-format json --safe-mode --tools= --strict-mcp-config --setting-sources=
    --disable-slash-commands --no-session-persistence --max-turns 1""".split()
_CLI_SAFETY_VARIABLES = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Otherwise an @path in the task makes the CLI attach that file.
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
}
# Only what the CLI needs to start, log in and connect. An inherited API key would override a subscription, and an
# inherited base URL could point at the router.
_CLI_INHERITED_VARIABLES = """PATH HOME USER LOGNAME LANG LC_ALL TMPDIR XDG_CONFIG_HOME CLAUDE_CONFIG_DIR
    CLAUDE_CODE_OAUTH_TOKEN HTTPS_PROXY https_proxy NO_PROXY no_proxy SSL_CERT_FILE NODE_EXTRA_CA_CERTS""".split()


class DelegateWorkTool:
    """The handler of `delegate_work`."""

    def __init__(self, config: Config, client: ToolClient) -> None:
        assert config.tools.delegate_work
        self._settings = config.tools.delegate_work
        self._workers = get_worker_models(config)
        self._client = client
        # For each running task, the digests of its ancestors and then its own.
        self._active_chains: list[tuple[bytes, ...]] = []

    async def run(self, arguments: DelegateWork, call_context: ToolCallContext) -> ToolResult:
        """Send `arguments.task` to a worker, and return its answer. Raise `ToolError` on a refusal or a failure."""
        worker = self._select_worker(arguments.target)
        channel_name = build_worker_channel(worker).name
        # Placeholders are not restored in the task; otherwise a cloud model could have a worker reveal their values.
        prompt = arguments.task
        if prompt.startswith("/") and not worker.is_chat_model:
            prompt = f"task: {prompt}"  # The CLI parses a leading slash as a command, even with commands disabled.
        if call_context.writer_context_label.level is Level.SEALED:
            call_context = call_context.raise_label(call_context.writer_context_label)
        if worker.is_local:  # A local worker accepts a private task, whose label its answer must inherit.
            call_context = call_context.raise_label(await self._client.label_texts(call_context, arguments.task))

        with translate_service_errors(worker.name, key_variable=worker.key_variable):
            model_name = self._select_model(worker, arguments.model)
            cleared = await self._client.clear({"prompt": prompt}, channel_name, call_context, is_model_generated=True)
            self._check_earlier_calls(arguments, call_context)
            if not worker.is_local and _is_user_message_quoted(arguments.task, call_context):
                raise ToolError(ErrorCode.OWNERS_MESSAGE)
            masked_prompt = cleared.payload["prompt"]
            with self._track_task(masked_prompt, call_context):
                async with asyncio.timeout(self._settings.timeout_s):
                    if worker.is_chat_model:
                        answer = await self._call_chat_model(worker, masked_prompt, channel_name, call_context)
                    else:
                        max_cost_usd = self._compute_cost_limit(arguments)
                        answer = await self._run_claude_cli(worker, model_name, cleared, max_cost_usd)

        answer = call_context.masks.restore(cleared.masks.restore(answer))
        return ToolResult(
            wrap_in_tag("answer_from_worker", answer),
            worker.name,
            fields={"answer": answer, "model": model_name},
            generated_text=answer,
            context_label=call_context.request_labels.turn,
        )

    def _select_worker(self, target: str | None) -> ModelConfig:
        """Return the worker whose name or alias is `target`, or by default the first worker."""
        requested_name = (target or self._workers[0].name).lower()
        for worker in self._workers:
            if worker.name.lower() == requested_name:
                return worker
        requested_kind = _WORKER_KINDS_BY_ALIAS.get(requested_name)
        for worker in self._workers:
            if requested_kind in (worker.location, worker.provider):
                return worker
        raise ToolError(ErrorCode.UNKNOWN_WORKER, choices=", ".join(worker.name for worker in self._workers))

    def _select_model(self, worker: ModelConfig, requested_model: str | None) -> str:
        """Return the configured spelling of `requested_model`. Raise `ToolError` if `worker` may not use it."""
        allowed_models = [worker.model]
        if not worker.is_chat_model:
            allowed_models += self._settings.allowed_models
        models_by_lowercase_name = {name.lower(): name for name in allowed_models}
        model_name = models_by_lowercase_name.get((requested_model or worker.model).lower())
        if model_name is None:
            raise ToolError(ErrorCode.MODEL_NOT_ALLOWED, choices=", ".join(models_by_lowercase_name.values()))
        return model_name

    def _check_earlier_calls(self, arguments: DelegateWork, call_context: ToolCallContext) -> None:
        """Raise an error if the turn has reached `calls_per_turn`, or has already made this call."""
        earlier_calls = [
            parse_nested_json(arguments_json)
            for name, arguments_json in call_context.earlier_calls
            if name == "delegate_work"
        ]
        if len(earlier_calls) >= self._settings.calls_per_turn:
            raise BudgetSpentError("delegations")
        if any(isinstance(call, dict) and _is_same_call(call, arguments) for call in earlier_calls):
            raise ToolError(ErrorCode.LOOP)

    @contextmanager
    def _track_task(self, task: str, call_context: ToolCallContext) -> Iterator[None]:
        """Record `task` as running. Raise `ToolError` if it is its own ancestor, or would exceed `max_depth`.

        A worker that calls the router sends its task as the user's message, which identifies the parent task.
        """
        task_digest = _compute_task_digest(task)
        parent_digest = _compute_task_digest(call_context.user_text)
        parent_chains = [chain for chain in self._active_chains if chain[-1] == parent_digest]
        ancestors = max(parent_chains, key=len, default=())
        if task_digest in ancestors:
            raise ToolError(ErrorCode.LOOP)
        if len(ancestors) >= self._settings.max_depth:
            raise ToolError(ErrorCode.TOO_DEEP)
        task_chain = (*ancestors, task_digest)
        self._active_chains.append(task_chain)
        try:
            yield
        finally:
            self._active_chains.remove(task_chain)

    def _compute_cost_limit(self, arguments: DelegateWork) -> float:
        """Return the cost limit in US dollars: `max_cost`, lowered by `arguments.budget_hint`."""
        max_cost_usd = self._settings.max_cost
        hint = arguments.budget_hint or "high"
        requested_cost_usd = max_cost_usd * _COST_FRACTIONS_BY_HINT[hint] if isinstance(hint, str) else hint
        return min(max_cost_usd, max(_MIN_COST_LIMIT_USD, requested_cost_usd))

    async def _call_chat_model(
        self, worker: ModelConfig, prompt: str, channel_name: str, call_context: ToolCallContext
    ) -> str:
        provider = self._client.providers[worker.name]
        await provider.get_capabilities()
        messages: list[Message] = [{"role": "system", "content": WORKER_PROMPT}, {"role": "user", "content": prompt}]
        payload = provider.build_payload({"messages": messages}, None)
        cleared = await self._client.clear(payload, channel_name, call_context)
        return await self._client.generate_text(provider, cleared)

    async def _run_claude_cli(self, worker: ModelConfig, model_name: str, cleared: Cleared, max_cost_usd: float) -> str:
        """Run the CLI on the prompt in `cleared`. `model_name` must come from the config, never from a request."""
        environment = {name: os.environ[name] for name in _CLI_INHERITED_VARIABLES if name in os.environ}
        environment |= _CLI_SAFETY_VARIABLES
        if worker.api_key_env:
            environment["ANTHROPIC_API_KEY"] = self._client.require_key(worker.api_key_env)
        cli_arguments = ["-p", "--model", model_name, *_CLI_SAFETY_FLAGS]
        cli_arguments += ["--system-prompt", WORKER_PROMPT, "--max-budget-usd", f"{max_cost_usd:.4f}", *worker.args]
        budget_meter = self._client.http.budget_meter
        async with run_program(
            budget_meter, cleared, cli_arguments, environment, max_cost=max_cost_usd
        ) as process_result:
            with translate_shape_errors():
                report = _parse_cli_report(process_result)
                _record_cli_usage(report, process_result)
                return _extract_cli_answer(report, process_result.exit_status)


def _is_same_call(raw_arguments: Json, arguments: DelegateWork) -> bool:
    return (
        str(raw_arguments.get("task")).strip() == arguments.task
        and raw_arguments.get("target") == arguments.target
        and raw_arguments.get("model") == arguments.model
    )


def _is_user_message_quoted(task: str, call_context: ToolCallContext) -> bool:
    """Return whether `task` contains the owner's entire message, unless that is too short to be distinctive."""
    user_text = normalize_phrase(call_context.user_text)
    return len(user_text) >= MIN_LINE_LENGTH and user_text in normalize_phrase(call_context.masks.restore(task))


def _compute_task_digest(task: str) -> bytes:
    return compute_digest(normalize_phrase(task).encode())


def _parse_cli_report(process_result: ProcessResult) -> Json:
    """Parse the CLI's JSON report, which it also prints after a failure. With `--verbose` it ends a list of events."""
    if not process_result.stdout.strip() and process_result.exit_status != 0:
        if b"unknown option" in process_result.stderr.lower():
            process_result.reservation.sent = False
            raise ToolError(ErrorCode.FLAGS_REFUSED)
        raise UpstreamError(ErrorCode.PROGRAM_FAILED)
    output = orjson.loads(process_result.stdout)
    report: Json = output[-1] if isinstance(output, list) else output
    return report


def _record_cli_usage(report: Json, process_result: ProcessResult) -> None:
    reservation = process_result.reservation
    if (cost_usd := report.get("total_cost_usd")) is not None:
        reservation.cost = cost_usd + 0.0  # Unlike `float()`, addition rejects a string such as "nan".
    if usage := report.get("usage"):
        reservation.usage = Usage(int(usage.get("input_tokens", 0)), int(usage.get("output_tokens", 0)))


def _extract_cli_answer(report: Json, exit_status: int) -> str:
    """Return the answer in `report`. Raise `ToolError` or `UpstreamError` if the run failed."""
    subtype = report.get("subtype", "success")
    if subtype == "error_max_budget_usd":
        raise ToolError(ErrorCode.BUDGET_SPENT, ErrorCode.BUDGET_SPENT_MAX_COST)
    text: str = (report.get("result") or "").strip()
    if report.get("is_error") or subtype != "success" or exit_status != 0:
        if http_status := report.get("api_error_status"):
            raise build_status_error(http_status, {})
        raise UpstreamError(ErrorCode.BAD_KEY if "/login" in text else ErrorCode.PROGRAM_FAILED)
    if not text:
        raise UpstreamError(ErrorCode.EMPTY_REPLY)
    return text
