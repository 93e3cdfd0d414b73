"""A circuit breaker for each model server, and the selection among the replicas of one model."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ivy_router.config.models import ModelConfig
from ivy_router.privacy.fingerprints import compute_digest
from ivy_router.state.channels import CONFIG_ERROR_CODES
from ivy_router.state.codes import ErrorCode, ReasonCode
from ivy_router.state.plan import FailedAttempt

# These errors are caused by the request, and say nothing about the server.
REQUEST_ERROR_CODES = (ErrorCode.CONTEXT_OVERFLOW, ErrorCode.REJECTED, ErrorCode.UNSUPPORTED_CONTENT)

FAILURE_THRESHOLD = 4
INITIAL_COOLDOWN_SECONDS = 5.0
_MAX_COOLDOWN_SECONDS = 300.0
_MAX_COOLDOWN_DOUBLINGS = 10
_MAX_RETRY_AFTER_SECONDS = 3600.0


@dataclass(slots=True)
class ServerHealth:
    """The recent failures of one server. The deadlines are on the monotonic clock."""

    failure_count: int = 0  # The number of consecutive failures.
    last_failure: ReasonCode | None = None
    cooldown_deadline: float = 0.0  # Until then the server is tried last. The next turn after that probes it.
    retry_after_deadline: float = 0.0  # Until then the server is not tried at all, since it sent Retry-After.


class HealthTracker:
    """Tracks the health of every server of `models`."""

    def __init__(self, models: Iterable[ModelConfig]) -> None:
        self.servers = {model.name: [ServerHealth() for _ in range(max(len(model.urls), 1))] for model in models}

    def record_success(self, model: str, server_index: int) -> None:
        """Forget the failures of one server of `model`."""
        self.servers[model][server_index] = ServerHealth()

    def reset_model(self, model: str) -> None:
        """Forget the failures of every server of `model`."""
        self.servers[model][:] = [ServerHealth() for _ in self.servers[model]]

    def record_failure(self, failure: FailedAttempt) -> None:
        """Count `failure` if its server caused it, and start or extend that server's cooldown."""
        if not failure.reached_server or failure.code in REQUEST_ERROR_CODES or failure.code in CONFIG_ERROR_CODES:
            return
        replicas = self.servers[failure.model]
        health = replicas[failure.server_index]
        health.failure_count += 1
        health.last_failure = failure.code
        now = time.monotonic()
        threshold = 1 if len(replicas) > 1 else FAILURE_THRESHOLD  # With another replica to use, one is enough.
        if health.failure_count >= threshold:
            doubling_count = min(health.failure_count - threshold, _MAX_COOLDOWN_DOUBLINGS)
            health.cooldown_deadline = now + min(INITIAL_COOLDOWN_SECONDS * 2**doubling_count, _MAX_COOLDOWN_SECONDS)
        if failure.retry_after:
            health.retry_after_deadline = now + min(failure.retry_after, _MAX_RETRY_AFTER_SECONDS)

    def get_models_in_cooldown(self) -> frozenset[str]:
        """Return the names of the models all of whose servers are in cooldown."""
        now = time.monotonic()
        return frozenset(
            model
            for model, replicas in self.servers.items()
            if all(health.cooldown_deadline > now for health in replicas)
        )

    def select_server(self, model: str, conversation: str, tried_indexes: Collection[int]) -> int | None:
        """Return the index of the server of `model` to use, or None if all are within a Retry-After period.

        One `conversation` keeps to one healthy server, for its prompt cache.
        """
        replicas = self.servers[model]
        now = time.monotonic()
        usable_indexes = [index for index, health in enumerate(replicas) if health.retry_after_deadline <= now]
        if len(usable_indexes) < 2:
            return usable_indexes[0] if usable_indexes else None

        def rank_server(index: int) -> tuple[bool, bool, bytes]:
            # Rendezvous hashing: every router process selects the same server, and a lost one moves only its own load.
            rendezvous_hash = compute_digest(f"{index}:{conversation}".encode())
            return index in tried_indexes, replicas[index].cooldown_deadline > now, rendezvous_hash

        return min(usable_indexes, key=rank_server)
