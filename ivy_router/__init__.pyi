from .api.router import Piece, Router
from .config.loader import load_config
from .config.schema import Config
from .langchain_adapter.chat_model import ChatIvyRouter
from .langchain_adapter.tools import router_tools
from .replay.outcomes import Answers, Calls, Fails
from .replay.replay import Replay
from .state.errors import BadRequestError, ConfigError, RefusedError, RouterError
from .state.reply import Answerer, Reply, Usage

__all__ = [
    "Answerer",
    "Answers",
    "BadRequestError",
    "Calls",
    "ChatIvyRouter",
    "Config",
    "ConfigError",
    "Fails",
    "Piece",
    "RefusedError",
    "Replay",
    "Reply",
    "Router",
    "RouterError",
    "Usage",
    "load_config",
    "router_tools",
]
