"""`Router`, which runs the graph in the caller's process."""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from ivy_router.api.background_loop import BackgroundLoop
from ivy_router.api.default_model import load_config_or_default
from ivy_router.config.loader import parse_config
from ivy_router.config.schema import Config
from ivy_router.config.watcher import ConfigFile, find_config_file
from ivy_router.graph.compiled import RouterGraph
from ivy_router.graph.messages import build_request
from ivy_router.nodes.context import RunContext
from ivy_router.runtime import RouterRuntime
from ivy_router.state.errors import ClientGoneError, RouterError
from ivy_router.state.messages import Json, Message
from ivy_router.state.reply import Answerer, Delta, Reply
from ivy_router.state.request import ChatRequest

type Messages = str | Sequence[Message | Json]
ConfigSource = str | os.PathLike[str] | Json | Config | None


@dataclass(frozen=True, slots=True)
class Piece:
    """One chunk of a streamed answer. The last one has no text, and holds the complete `reply`."""

    answerer: Answerer
    text: str = ""
    reasoning: str = ""
    reply: Reply | None = None


class Router:
    """Routes messages in this process. One instance serves any number of threads and event loops.

    `config` is a path, a dict shaped like the config file, or a `Config`. Without it, the command line's config file
    is used, and if there is none, Ollama or the embedded model. `state` replaces the state directory.
    An edit to the file, or to the stored keys, applies to the next call.

    Every method that takes `messages` (a string, or OpenAI-shaped messages) takes the keywords of `request`.
    """

    def __init__(
        self, config: ConfigSource = None, *, state: str | os.PathLike[str] | None = None, journal: bool | None = None
    ) -> None:
        initial_config, config_file = _load_config_source(config)
        state_directory = None if state is None else _expand_path(state)
        self.runtime = RouterRuntime(initial_config, state_directory, journal=journal, config_file=config_file)
        self._load_task: asyncio.Task[None] | None = None
        self._loop = BackgroundLoop(self.runtime.close)
        weakref.finalize(self, self._loop.stop)

    @property
    def config(self) -> Config:
        """The config in force: for a file, its latest valid content."""
        self._refresh_config()
        return self.runtime.config

    @cached_property
    def graph(self) -> RouterGraph:
        """The compiled LangGraph, bound to this router. It runs from any thread or event loop."""
        return self.runtime.graph.bind_host(partial(RouterHost, self))

    def request(
        self, messages: Messages, *, model: str = "auto", session: str | None = None, **fields: Any
    ) -> ChatRequest:
        """Build the graph's `request` input. Raise `BadRequestError` if it is invalid.

        `model` is `auto`, `local`, `cloud` or a configured name, and `session` names the conversation. `fields` are
        those of OpenAI's chat completions, such as `tools` and `max_tokens`.
        """
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        elif isinstance(messages, tuple):
            messages = list(messages)
        return build_request({**fields, "model": model, "messages": messages}, session)

    def ask(self, messages: Messages, **options: Any) -> Reply:
        """Answer one turn. Raise `RefusedError` if no model answered."""
        return self.run(self.runtime.answer(self.request(messages, **options)))

    async def aask(self, messages: Messages, **options: Any) -> Reply:
        """Answer one turn, as `ask` does."""
        return await self.arun(self.runtime.answer(self.request(messages, **options)))

    def explain(self, messages: Messages, **options: Any) -> Json:
        """Return where the turn would go, why, and the exact `payload`. Nothing is spent or recorded."""
        return self.run(self.runtime.explain(self.request(messages, **options)))

    async def aexplain(self, messages: Messages, **options: Any) -> Json:
        """Return the result of a dry run, as `explain` does."""
        return await self.arun(self.runtime.explain(self.request(messages, **options)))

    def stream(self, messages: Messages, **options: Any) -> Generator[Piece]:
        """Yield the answer as it is generated. Closing or dropping the generator stops the model."""
        pieces: SimpleQueue[Piece | None] = SimpleQueue()
        future = self._start_stream(self.request(messages, **options), pieces.put)
        try:
            yield from iter(pieces.get, None)
            yield _build_last_piece(future.result())
        finally:
            future.cancel()

    async def astream(self, messages: Messages, **options: Any) -> AsyncGenerator[Piece]:
        """Yield the answer as it is generated, as `stream` does."""
        pieces: asyncio.Queue[Piece | None] = asyncio.Queue()
        caller_loop = asyncio.get_running_loop()

        def put_piece(piece: Piece | None) -> None:
            try:
                caller_loop.call_soon_threadsafe(pieces.put_nowait, piece)
            except RuntimeError:  # the caller's loop is closed
                if piece:
                    raise ClientGoneError from None

        future = self._start_stream(self.request(messages, **options), put_piece)
        try:
            while piece := await pieces.get():
                yield piece
            yield _build_last_piece(future.result())
        finally:
            future.cancel()

    def call_tool(self, name: str, arguments: Json, *, session: str | None = None) -> Json:
        """Run one of the router's own tools, with no model. A refusal is a result whose `ok` is false."""
        return self.run(self.runtime.call_tool(name, arguments, session))

    async def acall_tool(self, name: str, arguments: Json, *, session: str | None = None) -> Json:
        """Run one of the router's own tools, as `call_tool` does."""
        return await self.arun(self.runtime.call_tool(name, arguments, session))

    def context(self) -> RunContext:
        """Return a context for one run of `graph`. Afterwards its `trail` holds each node and its seconds."""
        self._refresh_config()
        return RunContext(self.runtime.services)

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the router's own event loop, which `runtime` belongs to, and return its result."""
        future = self.submit(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after a KeyboardInterrupt

    async def arun[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the router's own event loop, as `run` does."""
        return await asyncio.wrap_future(self.submit(work))

    def submit[T](
        self, work: Coroutine[Any, Any, T], variables: Context | None = None, *, is_blocking: bool = True
    ) -> Future[T]:
        """Schedule `work` on the router's own event loop, after the detectors load and saved edits are applied.

        `work` sees only the context `variables`, since the caller's may hold a tracer. Raise `RouterError` if the
        router is closed, or if the caller is on that loop and `is_blocking` it until the result is ready.
        """
        try:
            return self._loop.submit(self._run_when_loaded(work), variables, is_blocking=is_blocking)
        except BaseException:
            work.close()
            raise

    def close(self) -> None:
        """Cancel the open turns, and release the connections and models. It also runs at exit."""
        self._loop.close()

    async def aclose(self) -> None:
        """Close the router, as `close` does."""
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _refresh_config(self) -> None:
        """Apply saved edits. Code on the router's loop cannot block here, and `_run_when_loaded` has applied them."""
        if not self._loop.is_current_thread():
            with suppress(RouterError):  # a closed router keeps its last config
                self._loop.submit(self.runtime.refresh()).result()

    def _start_stream(self, request: ChatRequest, put_piece: Callable[[Piece | None], None]) -> Future[Reply]:
        async def write_delta(answerer: Answerer, delta: Delta) -> None:
            put_piece(Piece(answerer, delta.text, delta.reasoning))

        future = self.submit(self.runtime.answer(request, write_delta))
        future.add_done_callback(lambda _: put_piece(None))
        return future

    async def _run_when_loaded[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`. The first call loads the detectors, so that it is routed like every later one."""
        try:
            if not self.runtime.loaded.is_set():
                self._load_task = self._load_task or asyncio.create_task(self.runtime.load(), context=Context())
                await self.runtime.loaded.wait()
            await self.runtime.refresh()
            with self.runtime.lease_providers():
                return await work
        finally:
            work.close()  # it has not started if this task was cancelled first


class RouterHost:
    """The `GraphHost` that runs the graph's nodes on the services and the event loop of `router`."""

    def __init__(self, router: Router) -> None:
        self._router = router

    def create_context(self) -> RunContext:
        """Return a context with the current services."""
        return self._router.context()

    def open_run(self, context: RunContext) -> AbstractContextManager[None]:
        """Return the scope of a run on the current services."""
        runtime = self._router.runtime
        runtime.update_context(context)
        return runtime.open_run(context)

    def submit[T](self, work: Coroutine[Any, Any, T], *, is_blocking: bool) -> Future[T]:
        """Schedule `work` with the caller's context variables, through which LangGraph streams and interrupts."""
        return self._router.submit(work, copy_context(), is_blocking=is_blocking)


def _build_last_piece(reply: Reply) -> Piece:
    return Piece(reply.answerer, reply=reply)


def _expand_path(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()


def _load_config_source(source: ConfigSource) -> tuple[Config, ConfigFile | None]:
    """Return the config that `source` gives, and the file to watch if it comes from one."""
    if isinstance(source, Config):
        return source, None
    if source is None:
        source = os.environ.get("IVY_ROUTER_CONFIG") or None
    if source is None or isinstance(source, str | os.PathLike):
        path = None if source is None else _expand_path(source)
        config_file = find_config_file(path)
        return load_config_or_default(path), config_file
    return parse_config(source), None
