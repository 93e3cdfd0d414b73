"""Reads a chat-completions body that the owner has saved."""

from pathlib import Path
from typing import Any

import orjson

from ivy_router.config.directories import read_text_file
from ivy_router.state.errors import BadRequestError


def load_saved_request(path: Path, max_megabytes: int, text: str | None = None) -> Any:
    """Parse the JSON at `path`, or `text` if the caller has read it. Raise `BadRequestError` if it is invalid."""
    if path.is_file() and path.stat().st_size > max_megabytes * 2**20:
        raise BadRequestError(f"{path} is over {max_megabytes} MB (`server.max_body_mb`).")
    try:
        return orjson.loads(read_text_file(path) if text is None else text)
    except orjson.JSONDecodeError as error:
        raise BadRequestError(f"{path}:{error.lineno}: not JSON: {error.msg}.") from None
