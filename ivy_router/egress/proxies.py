"""Reads the proxy settings, without the `~/.netrc` lookup that aiohttp's `trust_env` adds to them."""

from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from ivy_router.config.urls import get_url_host, is_loopback


def find_proxy_url(target_url: str) -> str | None:
    """Return the proxy for the cloud service at `target_url`, or `None` for a direct connection.

    Only HTTPS to another machine is proxied, so a proxy never sees a payload. `NO_PROXY` is respected.
    """
    parts = urlsplit(target_url)
    if parts.scheme != "https" or is_loopback(get_url_host(target_url)):
        return None
    proxy_url = getproxies().get("https")
    if not proxy_url or proxy_bypass(parts.netloc):
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"
