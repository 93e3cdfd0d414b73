"""The `embedded` provider: a small chat model that runs in the router's process, and needs no model server."""

import asyncio
import logging
import re
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import orjson
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ivy_router.config.directories import read_text_file
from ivy_router.config.models import ModelConfig
from ivy_router.egress.billing import BudgetMeter
from ivy_router.egress.downloads import fetch_model_directory
from ivy_router.providers.base import ModelCapabilities, Provider
from ivy_router.providers.payloads import build_json_instruction, drop_none_values, get_stop_strings
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import ConfigError, UpstreamError
from ivy_router.state.messages import (
    ChatBody,
    Effort,
    Json,
    get_message_text,
    get_output_limit,
    has_media,
    is_json_requested,
)
from ivy_router.state.reply import Delta, StreamEnd, Usage

# A model this small can repeat itself indefinitely, and loses coherence at a high temperature.
_DEFAULT_MAX_TOKENS = 1024
_DEFAULT_SAMPLING = {"temperature": 0.2, "top_p": 0.9}
_SAMPLING_TOP_K = 50
_DEFAULT_CONTEXT_WINDOW = 2048
_TEMPLATE_ROLES = {"developer": "system", "tool": "user"}
_MODEL_FILES = ("tokenizer.json", "tokenizer_config.json", "model.safetensors")
_UNSUPPORTED_SETTINGS = ("attention_bias", "mlp_bias", "quantization_config")
_ZERO_WIDTH_SPACE = "\u200b"

logger = logging.getLogger(__name__)


class StopStringFilter:
    """Passes streamed text through up to the first stop string, and buffers a suffix that could begin one."""

    def __init__(self, stop_strings: list[str]) -> None:
        self._stop_strings = stop_strings
        self._max_buffer_length = max(map(len, stop_strings), default=1) - 1
        self.buffer = ""
        self.has_matched = False

    def feed(self, fragment: str) -> str:
        """Add `fragment`, and return the text that can now be emitted."""
        if self.has_matched:
            return ""
        text = self.buffer + fragment
        if match_offsets := [text.index(stop) for stop in self._stop_strings if stop in text]:
            self.has_matched = True
            self.buffer = ""
            return text[: min(match_offsets)]
        emitted_length = max(len(text) - self._max_buffer_length, 0)
        self.buffer = text[emitted_length:]
        return text[:emitted_length]


class EmbeddedModel:
    """A loaded model, with its tokenizer and chat template. The constructor and `generate` block."""

    def __init__(self, source: str, architecture: Json) -> None:
        """Download, convert and load the model `source`, whose `config.json` is `architecture`."""
        # These imports take time and memory, so they wait for the first request.
        import ctranslate2
        from tokenizers import Tokenizer

        from ivy_router.providers.model_conversion import convert_model

        model_directory = fetch_model_directory(source, _MODEL_FILES)
        tokenizer_config = orjson.loads(read_text_file(model_directory / "tokenizer_config.json"))
        boundary_tokens = {name: _get_token_text(tokenizer_config.get(name)) for name in ("bos_token", "eos_token")}
        template_source = tokenizer_config.get("chat_template") or _fetch_text_file(source, "chat_template.jinja")
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = environment.from_string(template_source, boundary_tokens)
        self._end_token = boundary_tokens["eos_token"]

        added_tokens = (tokenizer_config.get("added_tokens_decoder") or {}).values()
        special_tokens = [token["content"] for token in added_tokens if token.get("special")]
        control_tokens = filter(None, [*boundary_tokens.values(), *special_tokens])
        self._control_token_pattern = re.compile("|".join(map(re.escape, control_tokens)))

        self._tokenizer = Tokenizer.from_file(model_directory / "tokenizer.json").compile()
        vocabulary = [
            self._tokenizer.id_to_token(token_id) or f"<unused {token_id}>"
            for token_id in range(architecture["vocab_size"])
        ]
        converted_directory = convert_model(model_directory / "model.safetensors", architecture, vocabulary)
        self._generator = ctranslate2.Generator(str(converted_directory), device="cpu", compute_type="auto")

    def generate(
        self, payload: Json, context_window: int, on_text: Callable[[str], None], should_stop: Callable[[], bool]
    ) -> StreamEnd:
        """Call `on_text` with each fragment of the reply to `payload`, until it ends or `should_stop` returns true."""
        prompt_tokens = self._tokenize_prompt(payload["messages"])
        if len(prompt_tokens) >= context_window:
            raise UpstreamError(ErrorCode.CONTEXT_OVERFLOW)
        decoder = self._tokenizer.decode_stream(skip_special_tokens=True)
        stop_filter = StopStringFilter(payload["stop"])
        output_tokens: list[str] = []

        def handle_token(step: Any) -> bool:
            output_tokens.append(step.token)
            on_text(stop_filter.feed(decoder.step(step.token_id) or ""))
            return stop_filter.has_matched or should_stop()

        self._generator.generate_batch(
            [prompt_tokens],
            max_length=min(payload["max_tokens"], context_window - len(prompt_tokens)),
            include_prompt_in_result=False,
            end_token=self._end_token,
            sampling_topk=_SAMPLING_TOP_K if payload["temperature"] > 0 else 1,
            sampling_topp=payload["top_p"] or 1,
            sampling_temperature=payload["temperature"] or 1,
            callback=handle_token,
        )
        on_text(stop_filter.buffer)
        is_complete = stop_filter.has_matched or output_tokens[-1:] == [self._end_token]
        return StreamEnd("stop" if is_complete else "length", usage=Usage(len(prompt_tokens), len(output_tokens)))

    def _tokenize_prompt(self, messages: list[Json]) -> list[str]:
        escaped_messages = [
            message | {"content": self._escape_control_tokens(message["content"])} for message in messages
        ]
        try:
            prompt = self._template.render(messages=escaped_messages, add_generation_prompt=True)
        except TemplateError:
            raise UpstreamError(ErrorCode.REJECTED) from None
        return self._tokenizer.tokenize(prompt, add_special_tokens=False)

    def _escape_control_tokens(self, text: str) -> str:
        """Split each control token in `text` with zero-width spaces, so that it cannot end the message."""
        return self._control_token_pattern.sub(lambda match: _ZERO_WIDTH_SPACE.join(match[0]), text)


class EmbeddedProvider(Provider):
    """Runs an `EmbeddedModel` on one thread. Requests are serialized, because each uses every core."""

    def __init__(self, config: ModelConfig, budget_meter: BudgetMeter) -> None:
        super().__init__(config)
        self._budget_meter = budget_meter
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="embedded-model")
        self._architecture: Json = {}
        self._model: EmbeddedModel | None = None
        self._is_closed = False

    async def get_capabilities(self, server_index: int = 0) -> ModelCapabilities:
        """Read the model's `config.json`. The weights are not loaded until the first request."""
        if not self._architecture:
            self._architecture = await asyncio.to_thread(_load_architecture, self.config.model)
        capabilities = ModelCapabilities(self.config.context_window, tools=False, images=False)
        return capabilities.limit_window(self._architecture["max_position_embeddings"])

    def build_payload(self, view: ChatBody, effort: Effort | None) -> Json:
        """Return the input of `EmbeddedModel.generate`. Raise `UpstreamError` if a message holds media."""
        if any(map(has_media, view["messages"])):
            raise UpstreamError(ErrorCode.UNSUPPORTED_CONTENT)
        messages = [
            {"role": _TEMPLATE_ROLES.get(message["role"], message["role"]), "content": get_message_text(message)}
            for message in view["messages"]
        ]
        if is_json_requested(view):
            messages.insert(0, {"role": "system", "content": build_json_instruction(view)})
        return {
            "model": self.config.model,
            "messages": messages,
            "stop": get_stop_strings(view),
            "max_tokens": get_output_limit(view) or _DEFAULT_MAX_TOKENS,
            **_DEFAULT_SAMPLING,
            **drop_none_values(view, tuple(_DEFAULT_SAMPLING)),
        }

    async def stream(
        self, cleared: Cleared, *, server_index: int = 0, output_tokens: int | None = None
    ) -> AsyncGenerator[Delta | StreamEnd]:
        """Generate the reply on the worker thread, and yield its text as it is decoded."""
        context_window = (await self.get_capabilities()).context_window or 0
        loop = asyncio.get_running_loop()
        stream_closed = threading.Event()
        text_queue: asyncio.Queue[str | None] = asyncio.Queue()  # None marks the end.

        def should_stop() -> bool:
            return stream_closed.is_set() or self._is_closed

        def enqueue_text(text: str) -> None:
            if text and not should_stop():
                loop.call_soon_threadsafe(text_queue.put_nowait, text)

        async with self._budget_meter.reserve(cleared, output_tokens=output_tokens) as reservation:
            generation = loop.run_in_executor(
                self._executor, self._generate_reply, cleared.payload, context_window, enqueue_text, should_stop
            )
            generation.add_done_callback(lambda _: text_queue.put_nowait(None))
            try:
                while text := await text_queue.get():
                    yield Delta(text)
                stream_end = await generation
            finally:
                stream_closed.set()
                generation.cancel()
            reservation.usage = stream_end.usage
        yield stream_end

    async def close(self) -> None:
        """Stop any generation, and unload the model."""
        self._is_closed = True
        await asyncio.to_thread(self._executor.shutdown)
        self._model = None

    def _generate_reply(
        self, payload: Json, context_window: int, on_text: Callable[[str], None], should_stop: Callable[[], bool]
    ) -> StreamEnd:
        if self._model is None:
            with _translate_load_errors():
                self._model = EmbeddedModel(self.config.model, self._architecture)
        if should_stop():
            raise UpstreamError(ErrorCode.CUT_OFF)
        try:
            stream_end = self._model.generate(payload, context_window, on_text, should_stop)
        except ValueError, TypeError, RuntimeError:  # ctranslate2 rejected a sampling setting.
            raise UpstreamError(ErrorCode.REJECTED) from None
        if should_stop():
            raise UpstreamError(ErrorCode.CUT_OFF)
        return stream_end


def _load_architecture(source: str) -> Json:
    """Return the `config.json` of the model `source`. Raise `UpstreamError` if it is unreadable or unsupported."""
    with _translate_load_errors():
        architecture: Json = orjson.loads(_fetch_text_file(source, "config.json"))
        is_supported = _is_plain_llama(architecture)
    if not is_supported:
        logger.error(
            "The embedded provider runs plain Llama models such as SmolLM2, and %s is not one. Use Ollama for it.",
            source,
        )
        raise UpstreamError(ErrorCode.UNSUPPORTED_ARCHITECTURE)
    return {"max_position_embeddings": _DEFAULT_CONTEXT_WINDOW} | architecture


def _is_plain_llama(architecture: Json) -> bool:
    rope_settings = architecture.get("rope_scaling") or architecture.get("rope_parameters") or {"rope_type": "default"}
    return (
        architecture.get("model_type") == "llama"
        and rope_settings.get("rope_type") == "default"
        and architecture.get("hidden_act", "silu") == "silu"
        and not any(architecture.get(name) for name in _UNSUPPORTED_SETTINGS)
    )


def _fetch_text_file(source: str, filename: str) -> str:
    return read_text_file(fetch_model_directory(source, [filename]) / filename)


def _get_token_text(token: Json | str | None) -> str:
    if isinstance(token, dict):
        return str(token["content"])
    return token or ""


@contextmanager
def _translate_load_errors() -> Iterator[None]:
    """Log any error and raise `UpstreamError`. Loading involves no request content, so the cause is safe to log."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, ConfigError) else f"{error!r}. Check its files and the free disk space."
        logger.error("The embedded model cannot be loaded: %s", cause)
        raise UpstreamError(ErrorCode.STARTER_UNAVAILABLE) from None
