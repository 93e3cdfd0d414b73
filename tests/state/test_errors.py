import pickle

import pytest

from ivy_router import BadRequestError, ConfigError, RefusedError
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import BudgetSpentError, UpstreamError

ERRORS = [
    RefusedError("No model answered.", ErrorCode.KEPT_LOCAL, 503),
    BadRequestError("No such model.", ErrorCode.MODEL_NOT_FOUND, 404),
    ConfigError("config.yaml:3: unknown key"),
    BudgetSpentError("cost"),
    UpstreamError(ErrorCode.RATE_LIMITED, http_status=429, retryable=True, retry_after=2.0),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_error_survives_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is type(error)
    assert str(restored) == str(error)
    assert vars(restored) == vars(error)
