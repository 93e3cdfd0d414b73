"""Every error that the router raises. A message names a cause and a fix, never request content."""

from typing import Any

from ivy_router.state.codes import ErrorCode


class RouterError(Exception):
    """The base class. `status` and `code` are those of the HTTP error response."""

    status = 500
    code: ErrorCode = ErrorCode.ROUTER_ERROR

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls `__init__` with `args`, which does not match the parameters of the subclasses.
        return _restore_error, (type(self), self.args), self.__dict__


def _restore_error(error_type: type[RouterError], args: tuple[object, ...]) -> RouterError:
    return error_type.__new__(error_type, *args)


class ConfigError(RouterError):
    """The config, or another file that the owner wrote, cannot be used."""

    code = ErrorCode.BAD_CONFIG


class BadRequestError(RouterError):
    """The request is malformed, or names an unknown model or tool."""

    def __init__(self, message: str, code: ErrorCode = ErrorCode.INVALID_REQUEST, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class RefusedError(RouterError):
    """No model answered. The message names the rule and the fix."""

    def __init__(self, message: str, code: ErrorCode, status: int) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class UpstreamError(RouterError):
    """A model or service failed. The message never includes the upstream's own text, which can quote the prompt."""

    status = 502

    def __init__(
        self,
        code: ErrorCode,
        *,
        http_status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(code if http_status is None else f"{code} (HTTP {http_status})")
        self.code = code
        self.http_status = http_status
        self.retryable = retryable
        self.retry_after = retry_after


class StoreError(RouterError):
    """The store cannot be read or written."""

    status = 503
    code = ErrorCode.STORE_UNREADABLE


class LabelsLostError(StoreError):
    """The store works, but lacks labels that were once recorded. It lasts until `ivy-router store recover`."""

    code = ErrorCode.LABELS_LOST


class DetectorError(RouterError):
    """A detector raised an exception, timed out, returned an invalid result or is not loaded."""

    status = 503
    code = ErrorCode.DETECTOR_FAILED


class BudgetSpentError(RouterError):
    """The budget named `counter` has reached its limit."""

    status = 429

    def __init__(self, counter: str) -> None:
        super().__init__(f"the {counter} budget is spent")
        self.counter = counter
        self.code = ErrorCode(f"budget_spent.{counter}")


class ClientGoneError(RouterError):
    """The client disconnected. It is not an `UpstreamError`, so that it never triggers a fallback."""

    code = ErrorCode.CLIENT_GONE
