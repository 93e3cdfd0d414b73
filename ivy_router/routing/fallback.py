"""Selects the attempt that follows a failure: the same model again, the next one, or none."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from ivy_router.config.schema import Config
from ivy_router.routing.health import REQUEST_ERROR_CODES
from ivy_router.state.codes import ErrorCode
from ivy_router.state.plan import FailedAttempt, Plan

_INITIAL_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 2.0
_MAX_JITTER_SECONDS = 0.1
_TIMER_MARGIN_SECONDS = 0.01  # asyncio.sleep can return just before the Retry-After deadline.
_CLOUD_BLOCKING_CODES = frozenset(
    {
        ErrorCode.STORE_UNREADABLE,
        ErrorCode.LABELS_LOST,
        ErrorCode.CONFIG_INVALID,
        ErrorCode.BUDGET_SPENT_CLOUD_CALLS,
        ErrorCode.BUDGET_SPENT_TURN,
    }
)


class NextAttempt(NamedTuple):
    """The step to try, and the delay before it. `step_index` is past the end if the plan is exhausted."""

    step_index: int
    delay_seconds: float = 0.0


def select_next_attempt(plan: Plan, step_index: int, failures: Sequence[FailedAttempt], config: Config) -> NextAttempt:
    """Return the attempt to make after `failures[-1]`, which was the failure of step `step_index`."""
    failure = failures[-1]
    exhausted = NextAttempt(len(plan.steps))
    if failure.output_started:
        return exhausted

    attempt_count = sum(earlier.model == failure.model for earlier in failures)
    replica_count = len(config.models_by_name[failure.model].urls)
    is_server_error = failure.reached_server and failure.code not in REQUEST_ERROR_CODES
    if is_server_error and attempt_count < replica_count:
        return NextAttempt(step_index)

    if failure.retryable and attempt_count < max(replica_count, 1) + config.routing.retries:
        delay_seconds = max(failure.retry_after or 0.0, _compute_backoff_seconds(attempt_count))
        if delay_seconds <= config.routing.max_retry_wait_s:
            return NextAttempt(step_index, delay_seconds + _TIMER_MARGIN_SECONDS)

    local_only = failure.stage == "gate" or failure.code in _CLOUD_BLOCKING_CODES
    for index in range(step_index + 1, len(plan.steps)):
        if not local_only or plan.steps[index].location == "local":
            return NextAttempt(index)
    return exhausted


def _compute_backoff_seconds(attempt_count: int) -> float:
    exponential_seconds = _INITIAL_BACKOFF_SECONDS * 2.0 ** (attempt_count - 1)
    return min(exponential_seconds + random.uniform(0, _MAX_JITTER_SECONDS), _MAX_BACKOFF_SECONDS)
