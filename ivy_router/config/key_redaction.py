"""Detects API keys that were pasted into the config, so that they are rejected and never appear in an error."""

import re

_LONG_TOKEN = re.compile(r"[\w+=-]{20,}", re.ASCII)
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{10,}")
_VENDOR_PREFIX = re.compile(r"(?:^|=)(?:sk-|AIza|gsk_|xai-|hf_|ghp_|tvly-|pplx-)")


def contains_api_key(text: str) -> bool:
    """Return whether `text` contains an API key. A vendor prefix is required, because a model id can contain a hash."""
    return any(_VENDOR_PREFIX.search(token) and _is_random(token) for token in _LONG_TOKEN.findall(text))


def redact_api_keys(text: str) -> str:
    """Replace each long random token in `text` with an ellipsis, whether or not it has a vendor prefix."""
    return _LONG_TOKEN.sub(lambda match: "…" if _is_random(match[0]) else match[0], text)


def _is_random(token: str) -> bool:
    return not all(_is_word(run) for run in _ALPHANUMERIC_RUN.findall(token))


def _is_word(text: str) -> bool:
    """Return whether `text` consists of letters that, after the first, all have the same case."""
    suffix = text[1:]
    return text.isalpha() and (suffix.islower() or suffix.isupper())
