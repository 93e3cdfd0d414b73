"""A runtime with the owner's config and trained weights, which contacts no server and records nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ivy_router.config.directories import get_state_directory
from ivy_router.config.schema import Config
from ivy_router.providers.stub import StubProvider
from ivy_router.runtime import RouterRuntime, ServiceOverrides
from ivy_router.state.errors import ConfigError

_UNLIMITED_BUDGETS = {"cloud_calls_per_day": 10**9, "cost_per_day": 1e12}


def replace_config_sections(config: Config, **sections: object) -> Config:
    """Return a newly validated copy of `config` with `sections` replaced."""
    # `model_copy` would retain the cached properties of `config`.
    return Config.model_validate({name: getattr(config, name) for name in Config.model_fields} | sections)


@asynccontextmanager
async def open_offline_runtime(config: Config) -> AsyncIterator[RouterRuntime]:
    """Open a runtime for dry runs. Raise `ConfigError` if the detectors do not load.

    The store is empty and temporary, so neither a spent budget nor an earlier conversation affects a result.
    """
    offline_config = replace_config_sections(config, store=None, budgets=_UNLIMITED_BUDGETS)
    with TemporaryDirectory(prefix="ivy-router-") as temporary_directory:
        overrides = ServiceOverrides(wrap_provider=StubProvider)
        runtime = RouterRuntime(offline_config, Path(temporary_directory), journal=False, overrides=overrides)
        try:
            runtime.state_directory = get_state_directory()  # `load` reads the owner's trained weights from it.
            await runtime.load()
            if runtime.detector_error:
                raise ConfigError(f"The detectors did not load, so nothing can be evaluated: {runtime.detector_error}")
            yield runtime
        finally:
            await runtime.close()
