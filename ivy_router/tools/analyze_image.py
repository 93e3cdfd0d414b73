"""The `analyze_image` tool: a reverse search if the owner asks for an image's origin, and otherwise a description."""

import asyncio
import base64
import re
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ivy_router.config.schema import Config
from ivy_router.config.tools import ImageService
from ivy_router.ml.normalization import fold_text
from ivy_router.providers.base import Provider
from ivy_router.routing.intents.matcher import IntentMatcher
from ivy_router.state.codes import ErrorCode
from ivy_router.state.labels import Level
from ivy_router.state.messages import ContentPart, Json
from ivy_router.state.tool_calls import Source, ToolCallContext, ToolError, ToolResult
from ivy_router.tools.arguments import AnalyzeImage
from ivy_router.tools.client import ToolClient, translate_service_errors
from ivy_router.tools.formatting import (
    UNTRUSTED_NOTICE,
    format_sources,
    format_tool_error,
    format_tool_note,
    wrap_in_tag,
)
from ivy_router.tools.gemini import query_gemini
from ivy_router.tools.image_files import (
    convert_name_to_sentence,
    encode_without_metadata,
    get_allowed_directories,
    label_file_name,
    locate_image,
    split_file_name,
)
from ivy_router.tools.image_search import fetch_danbooru_tags, search_saucenao, search_trace_moe
from ivy_router.tools.triggers import IMAGE_SUFFIX_PATTERN

type ReverseSearchService = Literal["saucenao", "trace.moe"]

_CAPABILITIES_TIMEOUT_SECONDS = 15.0

_VIDEO_FRAME_NAME_PATTERN = re.compile(
    r"screen.?(?:shot|cap)|capture|vlcsnap|mpv.?shot|\bs\d{1,2}e\d{1,3}\b|\bep(?:isode)?.?\d|\banime\b"
    r"|\b(?:480|720|1080)p\b"
)
_ARTWORK_NAME_PATTERN = re.compile(
    r"pixiv|booru|yande|konachan|zerochan|\b\d{5,10} p\d+\b|\billust|\bsample [0-9a-f]{32}\b|\bdrawn by\b"
)
_NEGATED_CLAUSE_PATTERN = re.compile(
    r"\b(?:don'?t|do not|never|no need|without|no|not|pas|sans|jamais|inutile)\b[^.,;!?\n]{0,80}"
)
_UNCERTAINTY_PATTERN = re.compile(
    r"\b(?:(?:don'?t|do not) (?:know|remember)|no idea|not sure|(?:sais|souviens|rappelle) pas)\b"
)
# These words ask for an image's origin only when they stand alone or refer to the image.
_AMBIGUOUS_WORD_PATTERN = re.compile(
    r"(?:(?P<prefix>[\w']{1,30}) )?\b(?:source|sauce|artiste?)\b(?P<suffix>[^.,;:!?\n]{0,40})"
)
_ORIGIN_PREFIXES = frozenset(
    "the its it's a any original image picture pic find need got get please pls la sa l' une le".split()
)
_ORIGIN_SUFFIX_PATTERN = re.compile(
    r"\s*(?:(?:of|for|on|behind|de|du|pour) (?:(?:this|that|the|my|ce|cet|cette|la) |l')?"
    r"(?:(?:image|picture|pic|photo|art|artwork|drawing|illustration|painting|wallpaper|screenshot|scene|gif|meme|one|it"
    r"|dessin|capture|tableau)\b.*|this|that|ca|ceci)?)?"
    r"\s*(?:please|pls|plz|stp|svp|s'il (?:te|vous) plait|is|and .*|et .*)?\s*"
)


class AnalyzeImageTool:
    """The handler of `analyze_image`."""

    def __init__(self, config: Config, client: ToolClient, intent_matcher: IntentMatcher) -> None:
        assert config.tools.analyze_image
        self._settings = config.tools.analyze_image
        self._client = client
        self._intent_matcher = intent_matcher
        self._allowed_directories = get_allowed_directories(config, self._settings)
        self._services: dict[str, ImageService] = {service.name: service for service in self._settings.services}
        self._local_models = config.resolve_models([self._settings.model or "local"])
        self._decode_lock = asyncio.Lock()  # Decoding an image at the size limit takes hundreds of megabytes.
        self._trace_moe_lock = asyncio.Lock()  # trace.moe rejects concurrent searches.

    async def run(self, arguments: AnalyzeImage, call_context: ToolCallContext) -> ToolResult:
        """Search for or describe the image at `arguments.path`. A failed search falls back to a description."""
        requested_path = call_context.masks.restore(arguments.path, secrets=False)
        call_context = await self._apply_path_label(call_context, requested_path, Path(requested_path).name)
        location = await asyncio.to_thread(locate_image, requested_path, self._allowed_directories)
        call_context = await self._apply_path_label(call_context, str(location.path), str(location.relative_path))
        async with self._decode_lock:
            image = await asyncio.to_thread(encode_without_metadata, location.path, self._settings)

        service_name = select_image_service(call_context.user_text, requested_path, self._intent_matcher)
        if service_name is None:
            return await self._describe_image(image, call_context)
        try:
            with translate_service_errors(service_name):
                return await self._search_image(service_name, image, call_context)
        except ToolError as search_error:
            search_message = format_tool_error("image_search", search_error, call_context.language)
            try:
                description = await self._describe_image(image, call_context)
            except ToolError as description_error:
                description_message = format_tool_error("analyze_image", description_error, call_context.language)
                return ToolResult(f"{search_message} {description_message}", service_name, search_error.rule)
            return _add_fallback_reason(description, search_error, search_message)

    async def _apply_path_label(self, call_context: ToolCallContext, path: str, file_name: str) -> ToolCallContext:
        """Return `call_context` raised to the labels of `path` and `file_name`. Raise `ToolError` if it is sealed."""
        split_name = split_file_name(file_name)
        sentence = convert_name_to_sentence(file_name)
        path_label = await self._client.label_texts(call_context, sentence, paths=(path, split_name))
        call_context = call_context.raise_label(path_label, label_file_name(split_name))
        request_labels = call_context.request_labels
        if request_labels.turn.level is Level.SEALED:
            raise ToolError(ErrorCode.SEALED, request_labels.turn.rule)
        if request_labels.error_code and not request_labels.analyses:  # No detector ran, so the path may be sealed.
            raise ToolError(ErrorCode.CLOSED, request_labels.error_code)
        return call_context

    async def _search_image(
        self, service_name: ReverseSearchService, image: bytes, call_context: ToolCallContext
    ) -> ToolResult:
        service = self._services.get(service_name)
        if service is None:
            raise ToolError(ErrorCode.NOT_CONFIGURED)
        if service_name == "saucenao":
            matches = await search_saucenao(image, service, call_context, self._client)
        else:
            async with self._trace_moe_lock:
                matches = await search_trace_moe(image, service, call_context, self._client)
        language = call_context.language
        if not matches:
            content = format_tool_note("no_match", language, service=service_name)
            return ToolResult(content, service_name, fields={"results": []})

        tags_by_kind: Json = {}
        tags_error_message = ""
        try:
            tags_by_kind = await self._fetch_tags(matches, call_context)
        except ToolError as error:
            tags_error_message = format_tool_error("image_tags", error, language)

        content = f"{UNTRUSTED_NOTICE}\n{_format_matches(matches, tags_by_kind)}\n{tags_error_message}".strip()
        sources = tuple(Source(service_name, match["url"]) for match in matches if "url" in match)
        fields = {"results": matches, "tags": tags_by_kind, "sources": format_sources(sources, language)}
        return ToolResult(content, service_name, fields=fields, sources=sources)

    async def _fetch_tags(self, matches: list[Json], call_context: ToolCallContext) -> Json:
        """Return the tags of the best match that has a Danbooru post, if Danbooru is configured."""
        post_id = next((match["danbooru_id"] for match in matches if "danbooru_id" in match), None)
        service = self._services.get("danbooru")
        if post_id is None or service is None:
            return {}
        with translate_service_errors(service.name):
            return await fetch_danbooru_tags(post_id, service, call_context, self._client)

    async def _describe_image(self, image: bytes, call_context: ToolCallContext) -> ToolResult:
        """Describe `image` with Gemini if it is configured, falling back to a local model."""
        service = self._services.get("gemini")
        if service is None:
            return await self._describe_locally(image, call_context)
        try:
            with translate_service_errors(service.name):
                prompt = self._settings.instruction
                answer = await query_gemini(prompt, service, call_context, self._client, image=image)
        except ToolError as gemini_error:
            try:
                description = await self._describe_locally(image, call_context)
            except ToolError as local_error:
                if local_error.reason == ErrorCode.NO_VISION_MODEL:
                    raise gemini_error from None
                raise local_error from None
            message = format_tool_error("cloud_description", gemini_error, call_context.language)
            return _add_fallback_reason(description, gemini_error, message)
        return _build_description_result(answer.text, service.name, call_context)

    async def _describe_locally(self, image: bytes, call_context: ToolCallContext) -> ToolResult:
        provider = await self._find_vision_provider()
        data_url = f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"
        content: list[ContentPart] = [
            {"type": "text", "text": self._settings.instruction},
            {"type": "image_url", "image_url": {"url": data_url}},
        ]
        with translate_service_errors(provider.config.name, key_variable=provider.config.key_variable):
            payload = provider.build_payload({"messages": [{"role": "user", "content": content}]}, None)
            cleared = await self._client.clear(payload, provider.channel.name, call_context)
            text = await self._client.generate_text(provider, cleared)
        return _build_description_result(text, provider.config.name, call_context)

    async def _find_vision_provider(self) -> Provider:
        """Return the provider of the first local model that accepts images. Raise `ToolError` if there is none."""
        last_error = ToolError(ErrorCode.NO_VISION_MODEL)
        for model in self._local_models:
            provider = self._client.providers[model.name]
            try:
                with translate_service_errors(model.name, key_variable=model.key_variable):
                    capabilities = await asyncio.wait_for(provider.get_capabilities(), _CAPABILITIES_TIMEOUT_SECONDS)
            except ToolError as error:
                last_error = error
                continue
            if capabilities.images:
                return provider
        raise last_error


def select_image_service(user_text: str, path: str, intent_matcher: IntentMatcher) -> ReverseSearchService | None:
    """Return the service that `user_text` asks for, given the image's `path`, or None for a description."""
    intents = intent_matcher.match(_extract_question(user_text, path))[0]
    if "image_source" not in intents:
        return "trace.moe" if "anime" in intents else None
    file_name = fold_text(path.rpartition("/")[2]).replace("_", " ")
    if _ARTWORK_NAME_PATTERN.search(file_name):
        return "saucenao"
    if "anime" in intents or _VIDEO_FRAME_NAME_PATTERN.search(file_name):
        return "trace.moe"
    return "saucenao"


def _extract_question(user_text: str, path: str) -> str:
    """Return `user_text` without file names, negated clauses and false matches such as "source code"."""
    file_name = path.rpartition("/")[2] or path
    text = user_text.replace(path, " it ").replace(file_name, " it ").replace("\n", " . ")
    text = " ".join("it" if IMAGE_SUFFIX_PATTERN.search(word) else word for word in text.split() if "/" not in word)
    text = fold_text(text).replace("’", "'").replace("l'artiste", "l' artiste")
    # Remove "I don't know" first, because it does not negate the rest of its clause.
    text = _UNCERTAINTY_PATTERN.sub(" ", text)
    text = _NEGATED_CLAUSE_PATTERN.sub(" ", text)
    return _AMBIGUOUS_WORD_PATTERN.sub(_drop_unrelated_word, text)


def _drop_unrelated_word(match: re.Match[str]) -> str:
    """Return the text of `match`, without its ambiguous word unless that refers to the image's origin."""
    prefix = match["prefix"] or ""
    suffix = match["suffix"]
    if (not prefix or prefix in _ORIGIN_PREFIXES) and _ORIGIN_SUFFIX_PATTERN.fullmatch(suffix):
        return match[0]
    return f"{prefix} {suffix}"


def _build_description_result(text: str, service_name: str, call_context: ToolCallContext) -> ToolResult:
    return ToolResult(
        wrap_in_tag("image_description", text),
        service_name,
        fields={"description": text},
        generated_text=text,
        context_label=call_context.request_labels.turn,
    )


def _add_fallback_reason(result: ToolResult, error: ToolError, message: str) -> ToolResult:
    """Return `result` with the `error` that caused the fallback, and with `message` before its content."""
    fields = result.fields | {"fallback": {"service": error.service, "rule": error.rule, "reason": message}}
    return replace(result, content=f"{message}\n{result.content}", fields=fields)


def _format_matches(matches: list[Json], tags_by_kind: Json) -> str:
    tag_fields = {f"{kind} tags": " ".join(tags) for kind, tags in tags_by_kind.items()}
    entries = [_format_fields(fields) for fields in (*matches, tag_fields)]
    return wrap_in_tag("image_matches", "\n\n".join(entries).strip())


def _format_fields(fields: Json) -> str:
    return "\n".join(f"{name}: {value}" for name, value in fields.items())
