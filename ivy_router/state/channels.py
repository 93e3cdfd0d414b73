"""Declared egress channels, and the content-free records of what was sent, denied or withheld."""

from dataclasses import dataclass
from typing import Literal

from ivy_router.state.codes import ErrorCode, ReasonCode
from ivy_router.state.labels import Label, Level
from ivy_router.state.plan import Location
from ivy_router.state.reply import Usage

BudgetCounter = Literal["cloud_calls", "claude_calls", "cost"]

# The denial codes for a config that is invalid, was replaced during the run, or names another store or hash key.
CONFIG_ERROR_CODES = (ErrorCode.CONFIG_INVALID, ErrorCode.CONFIG_CHANGED, ErrorCode.RESTART_REQUIRED)


@dataclass(frozen=True, slots=True)
class Channel:
    """A destination that the config declares. A payload cleared for it can go only to its `targets`."""

    name: str
    location: Location
    max_level: Level
    targets: tuple[str, ...] = ()  # Base URLs, or a program.
    counters: tuple[BudgetCounter, ...] = ()  # The daily budgets that one use spends.
    provider: str = ""
    model: str = ""
    price: tuple[float, float] | None = None  # Input and output, in US dollars per million tokens.
    accepts_image: bool = False


@dataclass(frozen=True, slots=True)
class SendReceipt:
    """The content-free record of one payload that was sent."""

    channel: str
    location: Location
    size_bytes: int
    cost: float
    usage: Usage | None
    mask_rules: tuple[str, ...]  # The rule that found each masked value.


@dataclass(frozen=True, slots=True)
class ToolRun:
    """The content-free record of one run of one of the router's tools."""

    tool: str
    channel: str
    outcome: ReasonCode  # `ErrorCode.OK`, or the code of the refusal or failure.


@dataclass(frozen=True, slots=True)
class Denied:
    """The gate's denial of a payload."""

    rule: ReasonCode


@dataclass(frozen=True, slots=True)
class WithheldPart:
    """A part of a request that a model is not shown."""

    place: str  # Its path in the request, such as "messages[2]" or "tools[0]".
    characters: int
    label: Label
