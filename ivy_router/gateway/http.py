"""Protocol-independent HTTP utilities: JSON bodies, and sanitizing of errors and header values."""

import codecs
import logging
import traceback
from collections.abc import Mapping
from typing import Any

import orjson
from aiohttp import web

from ivy_router.runtime import RouterRuntime
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BadRequestError, RouterError
from ivy_router.state.json_limits import check_body_values

RUNTIME = web.AppKey("runtime", RouterRuntime)
_BYTES_PER_MEGABYTE = 2**20
_MAX_HEADER_CHARACTERS = 1000

logger = logging.getLogger("ivy_router")


def get_max_body_bytes(runtime: RouterRuntime) -> int:
    """Return the current `server.max_body_mb` in bytes."""
    return runtime.config.server.max_body_mb * _BYTES_PER_MEGABYTE


async def read_json(request: web.Request) -> Any:
    """Return the parsed body of `request`. Raise `BadRequestError` if it is over a limit, truncated or not JSON."""
    if (request.content_length or 0) > request.client_max_size:
        raise _build_body_too_large_error(request)
    try:
        body = (await request.read()).removeprefix(codecs.BOM_UTF8)
        check_body_values(body)
        return orjson.loads(body)
    except web.HTTPRequestEntityTooLarge:
        raise _build_body_too_large_error(request) from None
    except web.RequestPayloadError:
        raise BadRequestError("The body is truncated or wrongly encoded.") from None
    except orjson.JSONDecodeError as error:
        message = f"The body is not JSON in UTF-8 (line {error.lineno}, column {error.colno}): {error.msg}."
        raise BadRequestError(message, ErrorCode.INVALID_JSON) from None


def _build_body_too_large_error(request: web.Request) -> BadRequestError:
    max_body_mb = request.app[RUNTIME].config.server.max_body_mb
    return BadRequestError(f"The body is over {max_body_mb} MB (`server.max_body_mb`).", ErrorCode.BODY_TOO_LARGE, 413)


def build_json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    """Return a response that holds `body` serialized as JSON."""
    return web.Response(
        body=orjson.dumps(body, option=orjson.OPT_NON_STR_KEYS),
        status=status,
        headers=headers,
        content_type="application/json",
    )


def sanitize_error(error: Exception) -> RouterError:
    """Return an error that is safe to send to the client.

    A `RouterError` is returned unchanged. The message of any other exception may quote the request, so only its type
    and its stack frames are logged.
    """
    if isinstance(error, RouterError):
        return error
    error_type = type(error).__name__
    frames = reversed(traceback.extract_tb(error.__traceback__))
    logger.error("Unexpected %s in %s", error_type, " < ".join(f"{frame.name}:{frame.lineno}" for frame in frames))
    return RouterError(f"The router raised an unexpected {error_type}. Its log has the stack frames.")


def sanitize_header_value(text: str) -> str:
    """Escape `text` to printable ASCII and truncate it. Names from the config may hold any character."""
    if not (text.isascii() and text.isprintable()):
        text = text.encode("unicode_escape").decode()
    return text[:_MAX_HEADER_CHARACTERS]
