"""A local-first model router for personal agents, with one privacy gate that fails closed."""

import lazy_loader

# Each name in `__init__.pyi` is imported on first use: LangGraph takes a second or two to import, and every command
# imports this package.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
