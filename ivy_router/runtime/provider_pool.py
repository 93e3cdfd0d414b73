"""Closes a replaced provider once no request uses it."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ivy_router.providers.base import Provider


class ProviderPool:
    """Counts the requests that hold each provider."""

    def __init__(self) -> None:
        self._lease_counts: Counter[Provider] = Counter()
        self._retired: set[Provider] = set()
        self._close_tasks: set[asyncio.Task[None]] = set()

    @contextmanager
    def lease(self, providers: Iterable[Provider]) -> Iterator[None]:
        """Keep `providers` open while the block runs."""
        leased = tuple(providers)
        for provider in leased:
            self._lease_counts[provider] += 1
        try:
            yield
        finally:
            for provider in leased:
                self._lease_counts[provider] -= 1
                if not self._lease_counts[provider]:
                    del self._lease_counts[provider]
            if self._retired:
                self._close_unused()

    def retire(self, providers: Iterable[Provider]) -> None:
        """Close each of `providers` when its last lease ends."""
        self._retired.update(providers)
        self._close_unused()

    async def close(self) -> None:
        """Close every retired provider, leased or not."""
        while self._retired:
            await self._retired.pop().close()
        await asyncio.gather(*self._close_tasks)

    def _close_unused(self) -> None:
        for provider in self._retired - self._lease_counts.keys():
            self._retired.remove(provider)
            task = asyncio.create_task(provider.close())
            self._close_tasks.add(task)
            task.add_done_callback(self._close_tasks.discard)
