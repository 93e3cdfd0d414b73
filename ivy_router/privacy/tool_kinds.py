"""Classifies a host's tool by its name."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from ivy_router.config.privacy import PrivacyConfig

_MEMORY_WORDS = frozenset(
    "memory memories memorysearch supermemory openmemory memorize recall remember mem0 session sessions transcript "
    "transcripts conversation conversations".split()
)
_EXTERNAL_SERVICE_WORDS = frozenset(
    "web websearch webfetch fetch browse browser http https url curl internet online scrape crawl download navigate "
    "google bing brave duckduckgo ddg searxng tavily exa perplexity firecrawl wikipedia wiki webpage website "
    "urls fetchurl googlesearch wget searx serp serpapi serper kagi jina arxiv pubmed playwright puppeteer".split()
)
_LOCAL_SEARCH_WORDS = _MEMORY_WORDS | frozenset(
    "file files tool tools code codebase repo grep replace note notes local workspace skill skills symbol symbols "
    "mail email emails calendar contacts".split()
)


@lru_cache(maxsize=4096)
def _split_name(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name[:200]))


def matches_any_glob(name: str, patterns: Iterable[str]) -> bool:
    """Return whether `name` matches one of the glob `patterns`, ignoring case."""
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def is_memory_tool(name: str, config: PrivacyConfig) -> bool:
    """Return whether the tool `name` reads the agent's memory or other sessions, whose results are private."""
    return not _MEMORY_WORDS.isdisjoint(_split_name(name)) or matches_any_glob(name, config.memory_tools)


def is_outside_tool(name: str, config: PrivacyConfig) -> bool:
    """Return whether the tool `name` sends its arguments to an external service, as search and fetch do."""
    words = _split_name(name)
    is_web_search = "search" in words and _LOCAL_SEARCH_WORDS.isdisjoint(words)
    return (
        is_web_search or not _EXTERNAL_SERVICE_WORDS.isdisjoint(words) or matches_any_glob(name, config.outside_tools)
    )
