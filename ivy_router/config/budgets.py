"""The `budgets:` section."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from ivy_router.config.base import Section
from ivy_router.state.channels import BudgetCounter


class BudgetsConfig(Section):
    """Daily and per-turn limits on cloud and tool usage."""

    cloud_calls_per_day: NonNegativeInt = 200
    """Maximum number of requests to cloud models per day, including retries. 0 allows none."""
    claude_calls_per_day: NonNegativeInt = 20
    """Maximum number of Claude CLI runs per day."""
    cost_per_day: float = Field(default=5.0, ge=0)
    """Maximum total cost of cloud calls per day, in US dollars."""
    day: Literal["utc", "local"] = "utc"
    """The time zone in which the daily counters reset at midnight."""
    cloud_calls_per_turn: NonNegativeInt = 50
    """Maximum number of cloud calls for one user message, including its tool steps and retries."""
    tool_steps_per_turn: PositiveInt = 8
    """Maximum number of runs of the router's built-in tools for one user message."""

    @property
    def limits(self) -> dict[BudgetCounter, float]:
        """The daily limit of each counter."""
        return {
            "cloud_calls": self.cloud_calls_per_day,
            "claude_calls": self.claude_calls_per_day,
            "cost": self.cost_per_day,
        }

    def get_current_day(self) -> str:
        """Return the current ISO 8601 date in the time zone that `day` selects."""
        return datetime.now(UTC if self.day == "utc" else None).date().isoformat()
