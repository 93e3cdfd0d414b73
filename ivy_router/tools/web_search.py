"""The `ivy_web_search` tool: send one query to the configured search engine."""

import re
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qs, urljoin, urlsplit

from selectolax.lexbor import LexborHTMLParser, LexborNode

from ivy_router.config.tools import SearchConfig
from ivy_router.egress.http import HttpResponse
from ivy_router.state.codes import ErrorCode, LabelRule
from ivy_router.state.errors import UpstreamError
from ivy_router.state.labels import Label, Level
from ivy_router.state.masks import PLACEHOLDER_STEM
from ivy_router.state.messages import Json
from ivy_router.state.tool_calls import Source, ToolCallContext, ToolError, ToolResult
from ivy_router.tools.arguments import WebSearch
from ivy_router.tools.channels import build_service_channel
from ivy_router.tools.client import (
    MAX_REPLY_BYTES,
    ToolClient,
    read_json_body,
    require_status_ok,
    send_with_retries,
    translate_service_errors,
)
from ivy_router.tools.formatting import (
    UNTRUSTED_NOTICE,
    build_source,
    format_sources,
    format_tool_note,
    sanitize_line,
    wrap_in_tag,
)
from ivy_router.tools.gemini import query_gemini

_MAX_PARSED_RESULTS = 50
_MAX_SNIPPET_LENGTH = 400
_MAX_SUMMARY_LENGTH = 8000
_PLACEHOLDER_PATTERN = re.compile(rf"{PLACEHOLDER_STEM.pattern}[0-9a-f]{{0,10}}", re.IGNORECASE)
_PRIVATE_CATEGORIES = ("personal", "private", "personnel", "perso", "prive", "privé", "health", "sante", "santé")
_DUCKDUCKGO_CODES_BY_STATUS = dict.fromkeys((202, 403, 418), ErrorCode.RATE_LIMITED)
_SEARXNG_CODES_BY_STATUS = {403: ErrorCode.NO_JSON}
_SEARXNG_RATE_LIMIT_PHRASES = ("captcha", "too many", "suspended", "denied")


@dataclass(frozen=True, slots=True)
class SearchResult:
    """One web page that a search engine returned."""

    source: Source
    snippet: str


@dataclass(frozen=True, slots=True, repr=False)
class _SearchResponse:
    results: list[SearchResult]
    summary: str = ""  # Only Gemini generates one.


async def search_web(
    arguments: WebSearch, call_context: ToolCallContext, settings: SearchConfig, client: ToolClient
) -> ToolResult:
    """Search for `arguments.query`, without its secrets and identifiers. Raise `ToolError` on a refusal or failure."""
    if (arguments.category or "").lower() in _PRIVATE_CATEGORIES:
        call_context = call_context.raise_label(Label(Level.PRIVATE, LabelRule.CATEGORY))
    with translate_service_errors(settings.provider):
        channel_name = build_service_channel(settings).name
        cleared = await client.clear({"q": arguments.query}, channel_name, call_context, is_model_generated=True)
        # A placeholder is useless to a search engine, and would let it correlate searches.
        query, removed_count = _PLACEHOLDER_PATTERN.subn(" ", cleared.payload["q"])
        if removed_count and not any(character.isalnum() for character in query):
            raise ToolError(ErrorCode.PLACEHOLDER)
        query = " ".join(query.split())
        response = await _query_engine(query, call_context, settings, client)

    results_by_url = {result.source.url: result for result in response.results}
    results = list(results_by_url.values())[: settings.max_results]
    sources = tuple(result.source for result in results)
    language = call_context.language

    if results or response.summary:
        content = _format_results(response.summary, results)
    else:
        content = format_tool_note("no_results", language)
    if removed_count:
        content = f"{format_tool_note('removed', language)}\n{content}"

    fields: Json = {
        "query": query,
        "results": [
            {"title": result.source.title, "url": result.source.url, "snippet": result.snippet} for result in results
        ],
        "sources": format_sources(sources, language),
    }
    if response.summary:
        fields["answer"] = response.summary
    return ToolResult(content, settings.provider, fields=fields, sources=sources)


def _format_results(summary: str, results: list[SearchResult]) -> str:
    entries = [
        f"{rank}. {result.source.title}\n{result.source.url}\n{result.snippet}".strip()
        for rank, result in enumerate(results, start=1)
    ]
    text = "\n\n".join(filter(None, [summary, *entries]))
    return f"{UNTRUSTED_NOTICE}\n{wrap_in_tag('web_results', text)}"


async def _query_engine(
    query: str, call_context: ToolCallContext, settings: SearchConfig, client: ToolClient
) -> _SearchResponse:
    if settings.provider == "gemini":
        answer = await query_gemini(query, settings, call_context, client)
        results = [SearchResult(source, snippet="") for source in answer.sources]
        return _SearchResponse(results, answer.text[:_MAX_SUMMARY_LENGTH])

    if settings.provider == "duckduckgo":
        parameters = {"q": query, "l": settings.region}
        parse_results = _parse_duckduckgo_results
    else:
        parameters = {"q": query, "format": "json"}
        parse_results = _parse_searxng_results
    cleared = await client.clear(parameters, build_service_channel(settings).name, call_context)
    api_key = client.require_key(settings.key_variable)
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    send_request = partial(client.http.send, cleared, settings.path_template, encoding="query", headers=headers)
    return _SearchResponse(await send_with_retries(settings, send_request, parse_results))


async def _parse_duckduckgo_results(response: HttpResponse) -> list[SearchResult]:
    require_status_ok(response, _DUCKDUCKGO_CODES_BY_STATUS)
    body = await response.read(MAX_REPLY_BYTES)
    page = LexborHTMLParser(body.decode(errors="replace"))
    if page.css_first("#challenge-form, [class*=anomaly-modal]"):
        raise UpstreamError(ErrorCode.RATE_LIMITED)
    elements = page.css(".result")[:_MAX_PARSED_RESULTS]
    if not elements and not page.css_first(".no-results"):
        raise UpstreamError(ErrorCode.BAD_REPLY)
    return [result for element in elements if (result := _parse_duckduckgo_element(element))]


def _parse_duckduckgo_element(element: LexborNode) -> SearchResult | None:
    """Return the result in `element`, or None if it is an advertisement or has no valid link."""
    link = element.css_first("a.result__a")
    if link is None or "result--ad" in (element.attributes.get("class") or ""):
        return None
    source = build_source(link.text(), _unwrap_redirect(link.attributes.get("href") or ""))
    if source is None:
        return None
    snippet_element = element.css_first(".result__snippet")
    snippet = snippet_element.text() if snippet_element else ""
    return SearchResult(source, sanitize_line(snippet, _MAX_SNIPPET_LENGTH))


def _unwrap_redirect(href: str) -> str | None:
    """Return the target of a DuckDuckGo redirect, or None for an advertisement, which goes through `/y.js`."""
    try:
        url_parts = urlsplit(urljoin("https://duckduckgo.com/", href))
    except ValueError:
        return None
    if not f".{url_parts.hostname}".endswith(".duckduckgo.com"):
        return href
    target_url = parse_qs(url_parts.query).get("uddg", [""])[0]
    return None if "duckduckgo.com/y.js" in target_url else target_url


async def _parse_searxng_results(response: HttpResponse) -> list[SearchResult]:
    require_status_ok(response, _SEARXNG_CODES_BY_STATUS)
    body = await read_json_body(response)
    results = [
        SearchResult(source, sanitize_line(raw_result.get("content"), _MAX_SNIPPET_LENGTH))
        for raw_result in body["results"][:_MAX_PARSED_RESULTS]
        if (source := build_source(raw_result.get("title"), raw_result.get("url")))
    ]
    engine_errors = str(body.get("unresponsive_engines") or "").lower()
    if not results and engine_errors:
        is_rate_limited = any(phrase in engine_errors for phrase in _SEARXNG_RATE_LIMIT_PHRASES)
        raise UpstreamError(ErrorCode.RATE_LIMITED if is_rate_limited else ErrorCode.ENGINES_DOWN)
    return results
