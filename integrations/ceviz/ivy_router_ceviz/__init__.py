"""A Ceviz router plugin that queries a running ivy-router."""

from ivy_router_ceviz.router import IvyRouter, create

__all__ = ["IvyRouter", "create"]
