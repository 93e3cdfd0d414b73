"""`Replay`, the entry point that creates runs."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ivy_router.api.router import ConfigSource, Messages, Router
from ivy_router.api.saved_requests import load_saved_request
from ivy_router.replay.outcomes import Outcomes
from ivy_router.replay.overrides import Overrides
from ivy_router.replay.run import Run
from ivy_router.replay.runtime_pool import RunSettings, RuntimePool
from ivy_router.state.errors import BadRequestError, RouterError
from ivy_router.state.messages import Json
from ivy_router.state.request import ChatRequest

type TurnInput = Messages | Json | os.PathLike[str]

_JSON_FILE_NAME = re.compile(r"\S+\.json", re.IGNORECASE)


class Replay:
    """Run turns through the real graph, node by node, on in-memory checkpoints.

    `config` is a `Router` to share, or any config that `Router` accepts. Unless a run is `live`, models and tools are
    stubs, and nothing is sent, spent or recorded.
    """

    def __init__(self, config: Router | ConfigSource = None, *, state: str | os.PathLike[str] | None = None) -> None:
        if isinstance(config, Router) and state is not None:
            raise BadRequestError(f"`state` ({state}) cannot be set with a Router, which has its own state directory.")
        self._owns_router = not isinstance(config, Router)
        self.router = config if isinstance(config, Router) else Router(config, state=state)
        self._runtime_pool = RuntimePool(self.router)

    def start(
        self,
        turn: TurnInput,
        *,
        signals: Overrides | None = None,
        config: Overrides | None = None,
        outcomes: Outcomes | None = None,
        live: bool = False,
        **options: Any,
    ) -> Run:
        """Return a run that is paused before its first node.

        `turn` is a message, a list of messages, a chat-completions body, or the `Path` of a JSON file that holds one.
        `options` are the keyword arguments of `Router.request`.
        """
        settings = RunSettings(self._build_request(turn, options), self.router.config)
        settings = settings.apply_overrides(signals=signals, config=config, outcomes=outcomes, live=live)
        return Run.start(self._runtime_pool, settings)

    def run(self, turn: TurnInput, **options: Any) -> Run:
        """Return a finished run. The arguments are those of `start`."""
        return self.start(turn, **options).finish()

    def close(self) -> None:
        """Release the replay's resources. A shared `Router` stays open."""
        with suppress(RouterError):  # The router is already closed.
            self.router.run(self._runtime_pool.close())
        if self._owns_router:
            self.router.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _build_request(self, turn: TurnInput, options: dict[str, Any]) -> ChatRequest:
        if isinstance(turn, str) and _JSON_FILE_NAME.fullmatch(turn):
            raise BadRequestError(f"A string `turn` is a message. To read that file, pass Path({turn!r}).")
        if isinstance(turn, os.PathLike):
            turn = load_saved_request(Path(turn).expanduser(), self.router.config.server.max_body_mb)
        body: Json = {"messages": None, **turn} if isinstance(turn, Mapping) else {"messages": turn}
        return self.router.request(**body | options)
