"""Reserves budget as a payload is sent, settles it on the actual usage, and issues a receipt."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache

from ivy_router.state.channels import BudgetCounter, Channel, SendReceipt
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BudgetSpentError, StoreError, UpstreamError
from ivy_router.state.messages import TokenBound, estimate_tokens
from ivy_router.state.reply import Usage
from ivy_router.store.budgets import BudgetStore

UNKNOWN_PRICE = (15.0, 75.0)  # US dollars per million input and output tokens; high, because unknown is never free
DEFAULT_OUTPUT_TOKENS = 4096  # reserved when the request sets no limit
_TOKENS_PER_PRICE_UNIT = 1_000_000
_PRICE_TABLE_PROVIDERS = {"gemini": "google", "claude-cli": "anthropic", "ollama": None}

type ConfigCheck = Callable[[], Awaitable[ErrorCode | None]]
type _Amounts = dict[BudgetCounter, float]


@dataclass(frozen=True, slots=True)
class _EgressScope:
    get_config_error_code: ConfigCheck
    receipts: list[SendReceipt] = field(default_factory=list)


_current_scope: ContextVar[_EgressScope | None] = ContextVar("egress_scope", default=None)


@contextmanager
def track_egress(get_config_error_code: ConfigCheck) -> Iterator[list[SendReceipt]]:
    """Yield a list that receives the receipt of each payload sent inside the block, even if the block raises.

    `get_config_error_code` is awaited before each cloud send, since a transport may retry one `Cleared` much later.
    """
    scope = _EgressScope(get_config_error_code)
    token = _current_scope.set(scope)
    try:
        yield scope.receipts
    finally:
        _current_scope.reset(token)


def get_tracked_receipts() -> Sequence[SendReceipt]:
    """Return the receipts that the enclosing `track_egress` block has received so far."""
    scope = _current_scope.get()
    return scope.receipts if scope else ()


def record_receipt(receipt: SendReceipt) -> None:
    """Pass `receipt` to the enclosing `track_egress` block, if there is one."""
    if scope := _current_scope.get():
        scope.receipts.append(receipt)


@dataclass(slots=True)
class Reservation:
    """Filled in by the transport. If it is unchanged, a model's prompt is charged, or else the reserved amount."""

    usage: Usage | None = None
    cost: float | None = None  # in US dollars; takes precedence over `usage`
    sent: bool = True  # false if no byte was sent, which refunds the reservation


class BudgetMeter:
    """Every transport sends inside `reserve`, which rejects anything but a `Cleared`."""

    def __init__(self, budgets: BudgetStore) -> None:
        self._budgets = budgets

    @asynccontextmanager
    async def reserve(
        self, cleared: Cleared, *, output_tokens: int | None = None, max_cost: float | None = None
    ) -> AsyncIterator[Reservation]:
        """Reserve the cost of `output_tokens`, or `max_cost` US dollars, and settle it when the block ends.

        Raise `BudgetSpentError`, `StoreError`, or `UpstreamError` if the config no longer allows the send.
        """
        if type(cleared) is not Cleared:
            raise TypeError(f"cleared must be a Cleared issued by the gate, got {type(cleared).__name__}")
        reservation = Reservation()
        reserved = _compute_amounts(cleared, output_tokens, max_cost)
        if max_cost is None and "cost" in reserved:
            reservation.usage = Usage(estimate_prompt_tokens(cleared))
        day = await self._budgets.reserve(reserved) if reserved else ""
        try:
            if error_code := await _get_config_error_code(cleared):
                reservation.sent = False
                raise UpstreamError(error_code)
            yield reservation
        finally:
            await self._settle_reservation(cleared, reservation, reserved, day)

    async def require_budget(self, cleared: Cleared, *, output_tokens: int | None = None) -> None:
        """Raise `BudgetSpentError` or `StoreError` as `reserve` would, without reserving anything."""
        amounts = _compute_amounts(cleared, output_tokens, None)
        used = await self._budgets.get_usage_today() if amounts else {}
        for counter, amount in sorted(amounts.items()):
            if used[counter] + amount > self._budgets.config.limits[counter]:
                raise BudgetSpentError(counter)

    async def _settle_reservation(
        self, cleared: Cleared, reservation: Reservation, reserved: _Amounts, day: str
    ) -> None:
        cost = _compute_final_cost(cleared, reservation, reserved)
        adjustments: _Amounts = {}
        if not reservation.sent:
            adjustments = {counter: -amount for counter, amount in reserved.items()}
        elif not cleared.content_free:
            record_receipt(build_receipt(cleared, cost, reservation.usage))
        if "cost" in reserved:
            adjustments["cost"] = cost - reserved["cost"]
        if adjustments:
            with suppress(StoreError):  # the reserved amounts then stay charged
                await self._budgets.adjust(day, adjustments)


def build_receipt(cleared: Cleared, cost: float = 0.0, usage: Usage | None = None) -> SendReceipt:
    """Build the content-free record of sending `cleared`."""
    return SendReceipt(
        channel=cleared.channel.name,
        location=cleared.channel.location,
        size_bytes=len(cleared.body) + len(cleared.image or b""),
        cost=cost,
        usage=usage,
        mask_rules=tuple(finding.rule for finding in cleared.masks.entries.values()),
    )


def estimate_prompt_tokens(cleared: Cleared) -> int:
    """Return a high estimate, for a service that reports no usage."""
    return estimate_tokens(len(cleared.body), TokenBound.HIGH) + 1


def compute_cost(channel: Channel, usage: Usage) -> float:
    """Return the cost in US dollars: by the configured price, else the price table, else `UNKNOWN_PRICE`."""
    if channel.price is None and is_priced(channel):
        return _compute_table_cost(channel, usage)
    input_price, output_price = channel.price or UNKNOWN_PRICE
    return (usage.prompt_tokens * input_price + usage.completion_tokens * output_price) / _TOKENS_PER_PRICE_UNIT


@lru_cache(maxsize=256)
def is_priced(channel: Channel) -> bool:
    """Return whether the config or the price table has a price for `channel`."""
    try:
        return channel.price is not None or _compute_table_cost(channel, Usage(1000, 1000)) > 0
    except LookupError:
        return False


def _compute_table_cost(channel: Channel, usage: Usage) -> float:
    import genai_prices

    table_usage = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cache_read_tokens=min(usage.cached_tokens, usage.prompt_tokens),
    )
    provider = _PRICE_TABLE_PROVIDERS.get(channel.provider, channel.provider)
    return float(genai_prices.calc_price(table_usage, channel.model, provider_id=provider).total_price)


async def _get_config_error_code(cleared: Cleared) -> ErrorCode | None:
    scope = _current_scope.get()
    if scope and cleared.channel.location == "cloud" and not cleared.content_free:
        return await scope.get_config_error_code()
    return None


def _compute_amounts(cleared: Cleared, output_tokens: int | None, max_cost: float | None) -> _Amounts:
    if cleared.content_free:
        return {}
    amounts: _Amounts = dict.fromkeys(cleared.channel.counters, 1.0)
    if "cost" in amounts:
        usage = Usage(estimate_prompt_tokens(cleared), output_tokens or DEFAULT_OUTPUT_TOKENS)
        amounts["cost"] = compute_cost(cleared.channel, usage) if max_cost is None else max_cost
    return amounts


def _compute_final_cost(cleared: Cleared, reservation: Reservation, reserved: _Amounts) -> float:
    if not reservation.sent or "cost" not in reserved:
        return 0.0
    if reservation.cost is not None:
        return max(reservation.cost, 0.0)
    if reservation.usage:
        return max(compute_cost(cleared.channel, reservation.usage), 0.0)
    return reserved["cost"]
