"""Clients for reverse image search (SauceNAO and trace.moe) and for Danbooru's tags."""

from contextlib import suppress
from functools import partial
from http import HTTPStatus

from ivy_router.config.tools import ImageService, RateWindow
from ivy_router.egress.http import HttpResponse
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError
from ivy_router.state.messages import Json
from ivy_router.state.tool_calls import ToolCallContext, ToolError
from ivy_router.tools.channels import build_service_channel
from ivy_router.tools.client import ToolClient, read_json_body, require_status_ok, send_with_retries
from ivy_router.tools.formatting import build_source, sanitize_line

_SIMILARITY_DECIMALS = 4
_MAX_ERROR_BODY_BYTES = 2**16

_SAUCENAO_MIN_SIMILARITY = 0.8
_SAUCENAO_PARAMETERS = {"output_type": 2, "db": 999, "numres": 6}  # JSON output, all indexes, six results.
_SAUCENAO_CODES_BY_HTTP_STATUS = {403: ErrorCode.BAD_KEY, 413: ErrorCode.TOO_LARGE}
_SAUCENAO_CODES_BY_API_STATUS = {-1: ErrorCode.BAD_KEY, -2: ErrorCode.RATE_LIMITED, -5: ErrorCode.TOO_LARGE}

_DANBOORU_TAG_KINDS = ("artist", "character", "copyright", "general")
_DANBOORU_MAX_TAGS_LENGTH = 1000

_TRACE_MOE_MIN_SIMILARITY = 0.9
_TRACE_MOE_MAX_MATCHES = 3
_TRACE_MOE_MAX_ATTEMPTS = 3
_TRACE_MOE_CODES_BY_HTTP_STATUS = {400: ErrorCode.BAD_IMAGE, 403: ErrorCode.BAD_KEY, 413: ErrorCode.TOO_LARGE}


async def search_saucenao(
    image: bytes, service: ImageService, call_context: ToolCallContext, client: ToolClient
) -> list[Json]:
    """Return SauceNAO's close matches for the JPEG `image`, most similar first."""
    channel_name = build_service_channel(service).name
    cleared = await client.clear(dict(_SAUCENAO_PARAMETERS), channel_name, call_context, image=image)
    key_fields = {"api_key": client.require_key(service.key_variable)}
    await _acquire_quota(service, client, short_window=service.short_window)
    send_request = partial(client.http.send, cleared, service.path_template, encoding="form", key_fields=key_fields)
    parse_response = partial(_parse_saucenao_response, _get_min_similarity(service, _SAUCENAO_MIN_SIMILARITY))
    # A failed request also counts against SauceNAO's limits, so it is not retried.
    return await send_with_retries(service, send_request, parse_response, max_attempts=1)


async def _parse_saucenao_response(min_similarity: float, response: HttpResponse) -> list[Json]:
    if response.status == HTTPStatus.TOO_MANY_REQUESTS:
        error_body = await response.read(_MAX_ERROR_BODY_BYTES)
        if b"daily" in error_body.lower():
            raise UpstreamError(ErrorCode.DAILY_QUOTA)
    require_status_ok(response, _SAUCENAO_CODES_BY_HTTP_STATUS)

    body = await read_json_body(response)
    api_status = int(body["header"]["status"])
    if api_status < 0:
        code = _SAUCENAO_CODES_BY_API_STATUS.get(api_status, ErrorCode.BAD_IMAGE)
        if code is ErrorCode.RATE_LIMITED and "daily" in str(body["header"].get("message")).lower():
            code = ErrorCode.DAILY_QUOTA
        raise UpstreamError(code)

    matches = [_parse_saucenao_match(result) for result in body.get("results") or []]
    close_matches = [match for match in matches if match["similarity"] >= min_similarity]
    if api_status > 0 and not close_matches:  # Some indexes were down, so a match may exist.
        raise UpstreamError(ErrorCode.SERVER_ERROR)
    return sorted(close_matches, key=lambda match: match["similarity"], reverse=True)


def _parse_saucenao_match(result: Json) -> Json:
    metadata = result.get("data") or {}
    artist = metadata.get("creator") or metadata.get("member_name") or metadata.get("author_name")
    raw_urls = [*(metadata.get("ext_urls") or []), metadata.get("source")]
    valid_urls = [source.url for url in raw_urls if (source := build_source("", url))]
    post_id = metadata.get("danbooru_id")
    fields = {
        "title": sanitize_line(metadata.get("title") or metadata.get("eng_name") or metadata.get("source")),
        "artist": sanitize_line(", ".join(artist) if isinstance(artist, list) else artist),
        "material": sanitize_line(metadata.get("material")),
        "characters": sanitize_line(metadata.get("characters")),
        "url": valid_urls[0] if valid_urls else None,
        "danbooru_id": post_id if type(post_id) is int else None,
    }
    similarity_percent = float(result["header"]["similarity"])
    return {"similarity": round(similarity_percent / 100, _SIMILARITY_DECIMALS)} | _drop_empty_values(fields)


async def fetch_danbooru_tags(
    post_id: int, service: ImageService, call_context: ToolCallContext, client: ToolClient
) -> Json:
    """Return the tags of a Danbooru post, by kind. Only `post_id`, which came from SauceNAO, is sent."""
    cleared = await client.clear({}, build_service_channel(service).name, call_context)
    send_request = partial(client.http.send, cleared, service.path_template.format(id=post_id), encoding="query")
    return await send_with_retries(service, send_request, _parse_danbooru_response)


async def _parse_danbooru_response(response: HttpResponse) -> Json:
    require_status_ok(response, {})
    body = await read_json_body(response)
    if body.get("success") is False:
        raise UpstreamError(ErrorCode.REJECTED)
    tags_by_kind = {
        kind: sanitize_line(body.get(f"tag_string_{kind}"), _DANBOORU_MAX_TAGS_LENGTH).split()
        for kind in _DANBOORU_TAG_KINDS
    }
    return _drop_empty_values(tags_by_kind)


async def search_trace_moe(
    image: bytes, service: ImageService, call_context: ToolCallContext, client: ToolClient
) -> list[Json]:
    """Return the anime scenes that closely match the JPEG `image`, most similar first."""
    cleared = await client.clear({}, build_service_channel(service).name, call_context, image=image)
    headers = {"content-type": "image/jpeg"}
    if api_key := client.require_key(service.key_variable):
        headers["x-trace-key"] = api_key
    await _acquire_quota(service, client)
    path = f"{service.path_template}?anilistInfo&cutBorders"
    send_request = partial(client.http.send, cleared, path, encoding="image", headers=headers)
    parse_response = partial(_parse_trace_moe_response, _get_min_similarity(service, _TRACE_MOE_MIN_SIMILARITY))
    return await send_with_retries(service, send_request, parse_response, max_attempts=_TRACE_MOE_MAX_ATTEMPTS)


async def _parse_trace_moe_response(min_similarity: float, response: HttpResponse) -> list[Json]:
    if response.status == HTTPStatus.PAYMENT_REQUIRED:
        with suppress(ValueError):
            if "quota" in await read_json_body(response):
                raise UpstreamError(ErrorCode.DAILY_QUOTA)
        raise UpstreamError(ErrorCode.BUSY, retryable=True)  # Another search from this IP address is running.
    require_status_ok(response, _TRACE_MOE_CODES_BY_HTTP_STATUS)
    body = await read_json_body(response)
    if body.get("error"):
        raise UpstreamError(ErrorCode.REJECTED)
    matches = [_parse_trace_moe_match(result) for result in body["result"] if result["similarity"] >= min_similarity]
    return matches[:_TRACE_MOE_MAX_MATCHES]


def _parse_trace_moe_match(result: Json) -> Json:
    anime = result.get("anilist")
    if not isinstance(anime, dict):  # The service returns only the id when it has no metadata.
        anime = {"id": anime}
    titles = anime.get("title") or {}
    title = titles.get("english") or titles.get("romaji") or titles.get("native") or result.get("filename")
    minutes, seconds = divmod(int(result.get("at") or result.get("from") or 0), 60)
    fields = {
        "title": sanitize_line(title),
        "episode": sanitize_line(result.get("episode")),
        "at": f"{minutes}:{seconds:02}",
        "url": f"https://anilist.co/anime/{anime['id']}" if type(anime.get("id")) is int else None,
    }
    return {"similarity": round(result["similarity"], _SIMILARITY_DECIMALS)} | _drop_empty_values(fields)


async def _acquire_quota(service: ImageService, client: ToolClient, *, short_window: RateWindow | None = None) -> None:
    """Count one request against `short_window` and the service's daily quota. Raise `ToolError` if one is full."""
    windows = [short_window, service.long_window] if short_window else [service.long_window]
    limits = [(window.uses, window.seconds) for window in windows]
    wait_seconds = await client.rate_limiter.acquire(service.name, limits)
    if not wait_seconds:
        return
    # Only the daily quota can impose a wait that is longer than the short window.
    if short_window and wait_seconds <= short_window.seconds:
        raise ToolError(ErrorCode.RATE_LIMITED)
    raise ToolError(ErrorCode.DAILY_QUOTA)


def _get_min_similarity(service: ImageService, default: float) -> float:
    return default if service.min_similarity is None else service.min_similarity


def _drop_empty_values(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
