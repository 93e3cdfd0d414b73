"""Validates configured URLs and classifies their hosts. Errors omit the URL, which could contain a credential."""

from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

_PRIVATE_DOMAIN_SUFFIXES = (".local", ".lan", ".home", ".home.arpa", ".internal", ".localhost", ".ts.net")
_SHARED_ADDRESS_SPACE = ip_network("100.64.0.0/10")  # Tailscale assigns its addresses from this range.


def get_url_host(url: str) -> str:
    """Return the host of `url`. Raise `ValueError` unless it is HTTP(S), without credentials, query or fragment."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL such as http://127.0.0.1:11434 or https://api.example.com/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("the URL must not contain credentials, a query or a fragment; name the key with api_key_env")
    return parts.hostname


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private_network_host(host: str) -> bool:
    """Return whether `host` is a name or an IP address on loopback or a private network."""
    try:
        address = ip_address(host)
    except ValueError:
        is_single_label = host[0].isalpha() and "." not in host
        return is_single_label or host.endswith(_PRIVATE_DOMAIN_SUFFIXES)
    return (address.is_private and not address.is_link_local) or address in _SHARED_ADDRESS_SPACE


def require_https(url: str) -> str:
    """Return `url` without a trailing slash. Raise `ValueError` if it is neither HTTPS nor on loopback."""
    if not is_loopback(get_url_host(url)) and urlsplit(url).scheme != "https":
        raise ValueError("use https:// for a host that is not loopback")
    return url.rstrip("/")
