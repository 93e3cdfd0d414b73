"""Daily budget counters and rate limits. Each update is one transaction, so racing processes cannot exceed a limit."""

import time
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, bindparam, func, select

from ivy_router.config.budgets import BudgetsConfig
from ivy_router.state.channels import BudgetCounter
from ivy_router.state.errors import BudgetSpentError
from ivy_router.store.database import Database
from ivy_router.store.schema import WRITE_LOCK_QUERY, spending, window_uses


class BudgetStore:
    """The usage of each budget counter by day, limited by `config`."""

    def __init__(self, database: Database, config: BudgetsConfig) -> None:
        self.config = config
        self._database = database
        insert = database.build_upsert(spending)
        self._usage_upsert = insert.on_conflict_do_update(
            index_elements=["day", "counter"], set_={"used": spending.c.used + insert.excluded.used}
        ).returning(spending.c.used)
        self._usage_query = select(spending.c.counter, spending.c.used).where(spending.c.day == bindparam("day"))

    async def reserve(self, amounts: Mapping[BudgetCounter, float]) -> str:
        """Add `amounts` to today's usage and return the day. Past a limit, add none and raise `BudgetSpentError`."""
        day = self.config.get_current_day()
        limits = self.config.limits

        def add_amounts(connection: Connection) -> None:
            for counter, amount in sorted(amounts.items()):  # One lock order, so that replicas never deadlock.
                if self._add_usage(connection, day, counter, amount) > limits[counter]:
                    raise BudgetSpentError(counter)

        await self._database.write(add_amounts)
        return day

    async def adjust(self, day: str, differences: Mapping[BudgetCounter, float]) -> None:
        """Correct a reservation of `day` by `differences`: the actual usage less the reserved amounts."""

        def add_differences(connection: Connection) -> None:
            for counter, difference in sorted(differences.items()):
                self._add_usage(connection, day, counter, difference)

        await self._database.write(add_differences)

    async def get_usage_today(self) -> dict[BudgetCounter, float]:
        """Return today's usage of every counter."""
        parameters = {"day": self.config.get_current_day()}
        rows = await self._database.read(lambda connection: connection.execute(self._usage_query, parameters).all())
        usage = {row.counter: row.used for row in rows}
        return {counter: max(usage.get(counter, 0.0), 0.0) for counter in self.config.limits}

    def _add_usage(self, connection: Connection, day: str, counter: BudgetCounter, amount: float) -> float:
        """Add `amount` to `counter`, and return its new total."""
        total: float = connection.scalar(self._usage_upsert, {"day": day, "counter": counter, "used": amount})
        return total


class RateLimiter:
    """Sliding-window rate limits, shared by every process on `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def acquire(self, service: str, windows: Sequence[tuple[int, float]]) -> float:
        """Record one call to `service` and return 0, or return the seconds to wait if one of `windows` is full.

        Each window is a pair of the maximum call count and the duration in seconds.
        """

        def record_call(connection: Connection) -> float:
            connection.execute(WRITE_LOCK_QUERY)
            now = self._get_current_time(connection)
            matches_service = window_uses.c.service == service
            max_duration_seconds = max(duration_seconds for _, duration_seconds in windows)
            connection.execute(
                window_uses.delete().where(matches_service, window_uses.c.at < now - max_duration_seconds)
            )
            timestamp_query = select(window_uses.c.at).where(matches_service).order_by(window_uses.c.at.desc())
            timestamps = connection.scalars(timestamp_query).all()
            wait_seconds = 0.0
            for max_calls, duration_seconds in windows:
                if len(timestamps) >= max_calls:
                    wait_seconds = max(wait_seconds, timestamps[max_calls - 1] + duration_seconds - now)
            if not wait_seconds:
                connection.execute(window_uses.insert().values(service=service, at=now))
            return wait_seconds

        return await self._database.write(record_call)

    def _get_current_time(self, connection: Connection) -> float:
        """Return the Unix time. Replicas use the server's clock, because their own clocks may differ."""
        if not self._database.is_shared:
            return time.time()
        return float(connection.execute(select(func.extract("epoch", func.clock_timestamp()))).scalar_one())
