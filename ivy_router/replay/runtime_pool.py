"""The settings of a run, and the pool that holds a runtime for each overridden config."""

import asyncio
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Self

from ivy_router.api.router import Router
from ivy_router.config.schema import Config
from ivy_router.graph.compiled import RouterGraph
from ivy_router.nodes.context import RunContext
from ivy_router.replay.executor import StepExecutor
from ivy_router.replay.outcomes import Fails, Outcomes, Script, build_script
from ivy_router.replay.overrides import Overrides, override_config, override_signals
from ivy_router.replay.stubs import SimulationState, build_live_services, build_simulated_services
from ivy_router.runtime import RouterRuntime
from ivy_router.state.errors import BadRequestError, ConfigError
from ivy_router.state.request import ChatRequest
from ivy_router.state.signals import Signals


@dataclass(frozen=True, slots=True, repr=False)
class RunSettings:
    """The request of a run, and the overrides that it has accumulated through its forks."""

    request: ChatRequest
    config: Config  # The router's config with `config_overrides` applied.
    signal_overrides: Overrides = field(default_factory=dict)
    config_overrides: Overrides = field(default_factory=dict)
    script: Script = field(default_factory=dict)
    live: bool = False
    previous_simulation: SimulationState | None = None  # What the earlier simulated turns would have recorded.

    @property
    def notes(self) -> list[str]:
        """The run's mode, overrides and scripted outcomes, formatted for display."""
        notes = ["Live" if self.live else "Simulation: nothing is sent, spent or recorded"]
        for overrides in (self.signal_overrides, self.config_overrides):
            notes += [f"{name} = {value!r}" for name, value in overrides.items()]
        notes += [f"{name} {', then '.join(map(str, sequence))}" for name, sequence in self.script.items()]
        return notes

    def apply_overrides(
        self,
        *,
        signals: Overrides | None = None,
        config: Overrides | None = None,
        outcomes: Outcomes | None = None,
        live: bool = False,
    ) -> Self:
        """Return a copy with these overrides added. Raise `BadRequestError` or `ConfigError` if one is invalid."""
        signals = _validate_overrides("signals", signals, example='{"difficulty": 0.9}')
        config = _validate_overrides("config", config, example='{"routing.threshold": 0.3}')
        if not isinstance(live, bool):
            raise BadRequestError(f"`live` must be True or False, not {live!r}.")
        override_signals(Signals(), signals)  # Raises now, before any node runs.
        new_config = override_config(self.config, config) if config else self.config
        settings = replace(
            self,
            config=new_config,
            signal_overrides={**self.signal_overrides, **signals},
            config_overrides={**self.config_overrides, **config},
            script=self.script | build_script(outcomes or {}, new_config),
            live=live,
        )
        if live:
            settings._validate_live_run()
        return settings

    def _validate_live_run(self) -> None:
        if self.config_overrides:
            raise BadRequestError("A live run uses the router's own config. Create a Replay with the changed config.")
        # The store would record scripted text as cloud-authored, and the gate passes cloud-authored text.
        for name, sequence in self.script.items():
            has_scripted_output = any(not isinstance(outcome, Fails) or outcome.after for outcome in sequence)
            if has_scripted_output or name not in self.config.chat_models:
                raise BadRequestError(
                    f"The outcome of `{name}` is not allowed. "
                    "A live run records replies, so its only outcome is a model's Fails(code)."
                )


def _validate_overrides(parameter_name: str, overrides: Overrides | None, *, example: str) -> Overrides:
    if overrides and not isinstance(overrides, Mapping):
        raise BadRequestError(
            f"`{parameter_name}` must be a dict of overrides, such as {example}, not {type(overrides).__name__}."
        )
    return overrides or {}


class RuntimePool:
    """The router's runtime, plus one for each overridden config in use. Its coroutines run on the router's loop."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self._executors_by_runtime: dict[RouterRuntime, list[StepExecutor]] = {}  # Excludes the router's runtime.
        self._lock = asyncio.Lock()

    async def create_executor(
        self, graph: RouterGraph, settings: RunSettings, simulation: SimulationState | None
    ) -> StepExecutor:
        """Return an executor of `graph` under `settings`. `simulation` is the state to resume from, if any."""
        async with self._lock:
            if settings.live and settings.config != self.router.runtime.config:
                raise BadRequestError("The config has changed since this run started. Start a new one to go live.")
            runtime = await self._acquire_runtime(settings.config)
            services = runtime.services
            if services.scanner.detectors is None:
                detector_error = runtime.detector_error or self.router.runtime.detector_error
                raise ConfigError(f"The detectors did not load, so a replay would be inaccurate: {detector_error}")
            simulation = simulation or SimulationState.create(services, settings.previous_simulation)
            if settings.live:
                context = RunContext(build_live_services(runtime, settings.script, simulation))
                executor = StepExecutor(graph, context, simulation, runtime.open_run(context))
            else:
                context = RunContext(build_simulated_services(runtime, settings.script, simulation))
                executor = StepExecutor(graph, context, simulation, nullcontext())
            if runtime in self._executors_by_runtime:
                active_executors = [other for other in self._executors_by_runtime[runtime] if not other.is_stopped]
                self._executors_by_runtime[runtime] = [executor, *active_executors]
            return executor

    async def close(self) -> None:
        """Close every runtime except the router's."""
        while self._executors_by_runtime:
            runtime, _ = self._executors_by_runtime.popitem()
            await runtime.close()

    async def _acquire_runtime(self, config: Config) -> RouterRuntime:
        """Return the runtime for `config`, creating it if there is none."""
        pooled_runtimes = list(self._executors_by_runtime)
        open_runtimes = [self.router.runtime, *pooled_runtimes]
        for runtime in open_runtimes:
            if runtime.config == config:
                return runtime

        runtime = RouterRuntime(config, self.router.runtime.state_directory, journal=False)
        self._executors_by_runtime[runtime] = []
        compatible_runtime = next((other for other in open_runtimes if other.config.privacy == config.privacy), None)
        if compatible_runtime:  # Sharing the models saves a second or two of loading.
            runtime.services.scanner.detectors = compatible_runtime.services.scanner.detectors
            runtime.services.signals.models = compatible_runtime.services.signals.models
        else:
            await runtime.load()
        await self._close_idle_runtimes(pooled_runtimes)
        return runtime

    async def _close_idle_runtimes(self, runtimes: list[RouterRuntime]) -> None:
        # Each runtime can hold its own detectors, so a parameter sweep would otherwise exhaust memory.
        for runtime in runtimes:
            if all(executor.is_stopped for executor in self._executors_by_runtime[runtime]):
                del self._executors_by_runtime[runtime]
                await runtime.close()
