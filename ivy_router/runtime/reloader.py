"""Keeps the services in step with the config, key and weight files."""

import asyncio
import logging
import math
import time
from contextvars import Context
from functools import partial
from pathlib import Path

from ivy_router.config.schema import Config
from ivy_router.config.watcher import ConfigFile
from ivy_router.egress.billing import is_priced
from ivy_router.nodes.context import Services
from ivy_router.privacy.scanner import TextScanner
from ivy_router.runtime.detector_loader import DetectorLoader, DetectorSet
from ivy_router.runtime.provider_pool import ProviderPool
from ivy_router.runtime.resources import Resources
from ivy_router.runtime.services import ServiceOverrides, build_services
from ivy_router.runtime.sources import Sources, WeightsVersion
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import ConfigError
from ivy_router.telemetry.recorder import TurnRecorder

log = logging.getLogger("ivy_router")
RETRY_INTERVAL_SECONDS = 5.0  # a read can fail for a reason outside the file, such as the descriptor limit
_STORE_SETTINGS = frozenset({"store", "IVY_ROUTER_HASH_KEY"})
_EGRESS_SECTIONS = tuple(name for name in Config.model_fields if name not in ("server", "journal"))


class Reloader:
    """Owns the long-lived resources and the current services. All its methods run on one event loop."""

    def __init__(
        self,
        config: Config,
        config_file: ConfigFile | None,
        state_directory: Path,
        journal: bool | None,
        overrides: ServiceOverrides,
    ) -> None:
        self._overrides = overrides
        self._sources = Sources(config_file, state_directory)
        # `config` may be older than the file, so the first refresh reads the file again.
        self._versions = self._sources.get_versions()._replace(config=None)
        self._weights_version = self._versions.weights
        self._retry_at = math.inf
        self._reload_task: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()
        self.recorder = TurnRecorder(config, state_directory, journal)
        self.resources = Resources(config, state_directory)
        self.weights_directory = state_directory
        self.providers = ProviderPool()
        self.detector_loader = DetectorLoader()
        self.detector_set: DetectorSet | None = None
        self.loaded = asyncio.Event()  # set whether the detectors loaded or failed
        self.detector_error: str | None = None
        self.config_error: str | None = None
        self.restart_settings: list[str] = []  # the edited settings that only a restart applies
        self._initial_settings = self._get_startup_settings(config)
        scanner = TextScanner(self.resources.hasher, config.privacy.detector_timeout_s)
        self.services = self._build_services(config, self._weights_version, scanner, None)

    async def load_detectors(self) -> None:
        """Load the detectors for the first time. On failure, set `detector_error`."""
        try:
            # A download can take minutes, and reloads must not wait for it.
            await asyncio.to_thread(self.detector_loader.load_models, self.services.config.privacy)
            async with self._lock:
                self.detector_set, self.detector_error = await self._build_detectors(self.services.config)
                _install_detectors(self.services, self.detector_set)
                await asyncio.to_thread(_load_prices, self.services)
                self.loaded.set()
        except Exception as error:
            self.detector_error = _report_detector_error(error)
        finally:
            self.loaded.set()

    async def refresh(self) -> None:
        """Apply every edit that was saved before this call. Concurrent calls share one reload."""
        # A reload in progress may have read the files before the edit, so a second one can be necessary.
        for _ in range(2):
            if self._reload_task is None:
                if self._sources.get_versions() == self._versions and time.monotonic() < self._retry_at:
                    return
                self._reload_task = asyncio.create_task(self._reload(), context=Context())
            await asyncio.shield(self._reload_task)

    async def close(self) -> None:
        """Close the providers, the journal and the resources."""
        if self._reload_task:
            await asyncio.wait([self._reload_task])
        self.providers.retire(self.services.providers.values())
        await self.providers.close()
        self.recorder.close()
        self.services.scanner.close()
        await self.resources.close()

    async def _get_config_error_code(self, config: Config, weights_version: WeightsVersion) -> ErrorCode | None:
        """Return the code that blocks egress for services built from `config` and `weights_version`, if any."""
        await self.refresh()
        if self.config_error:
            return ErrorCode.CONFIG_INVALID
        if not _STORE_SETTINGS.isdisjoint(self.restart_settings):
            return ErrorCode.RESTART_REQUIRED  # other processes may be recording labels where this one cannot read them
        if weights_version != self._weights_version or not _has_same_egress_rules(config, self.services.config):
            return ErrorCode.CONFIG_CHANGED
        return None

    async def _reload(self) -> None:
        try:
            async with self._lock:
                versions = await self._sources.wait_until_stable(self._versions)
                results = (await self._reload_keys(), await self._reload_config(versions.weights))
                self._set_config_error("\n".join(filter(None, results)) or None)
                self._update_restart_settings()
                self._versions = versions
        finally:
            self._reload_task = None

    async def _reload_keys(self) -> str | None:
        """Read the key files again, and return the error message if that fails."""
        keys = self.resources.credentials
        models = self.services.config.models
        old_values = [keys.get_key(model.key_variable) for model in models]
        try:
            await asyncio.to_thread(keys.reload)
        except Exception as error:
            return _describe_error(error)
        for model, old_value in zip(models, old_values, strict=True):
            if keys.get_key(model.key_variable) != old_value:
                self.services.health.reset_model(model.name)
        return None

    async def _reload_config(self, weights_version: WeightsVersion) -> str | None:
        """Read the config file again and apply it, and return the error message if that fails."""
        try:
            config = await asyncio.to_thread(self._sources.read_config) or self.services.config
            if config != self.services.config or weights_version != self._weights_version:
                await self._replace_services(config, weights_version)
        except Exception as error:
            return _describe_error(error)
        return None

    async def _replace_services(self, config: Config, weights_version: WeightsVersion) -> None:
        previous = self.services
        scanner = previous.scanner
        detector_set = self.detector_set
        detector_error = self.detector_error
        if config.privacy != previous.config.privacy or weights_version != self._weights_version:
            # The old scanner's threads exit when the last run that uses it has released it.
            scanner = TextScanner(self.resources.hasher, config.privacy.detector_timeout_s)
            has_new_encoder = config.privacy.model_folder != previous.config.privacy.model_folder
            if self.loaded.is_set() and (self.detector_loader.embedding or has_new_encoder):
                detector_set, detector_error = await self._build_detectors(config)
        services = await asyncio.to_thread(self._build_services, config, weights_version, scanner, previous)
        _install_detectors(services, detector_set)
        await asyncio.to_thread(_load_prices, services)
        await self.recorder.apply_config(config)
        self.services = services
        self.detector_set = detector_set
        self.detector_error = detector_error
        self._weights_version = weights_version
        self.resources.budgets.config = config.budgets
        self.providers.retire(set(previous.providers.values()) - set(services.providers.values()))

    def _build_services(
        self, config: Config, weights_version: WeightsVersion, scanner: TextScanner, previous: Services | None
    ) -> Services:
        get_config_error_code = partial(self._get_config_error_code, config, weights_version)
        return build_services(config, self.resources, scanner, get_config_error_code, previous, self._overrides)

    async def _build_detectors(self, config: Config) -> tuple[DetectorSet | None, str | None]:
        """Return the detectors for `config`, or the message of the error that prevented building them."""
        try:
            build = self.detector_loader.build_detectors
            return await asyncio.to_thread(build, config.privacy, self.weights_directory), None
        except Exception as error:
            return None, _report_detector_error(error)

    def _set_config_error(self, error_message: str | None) -> None:
        if error_message and error_message != self.config_error:
            log.error("The config is invalid, so nothing leaves this machine until it is fixed: %s", error_message)
        elif self.config_error and not error_message:
            log.warning("The config is valid again.")
        self.config_error = error_message
        self._retry_at = time.monotonic() + RETRY_INTERVAL_SECONDS if error_message else math.inf

    def _get_startup_settings(self, config: Config) -> dict[str, object]:
        keys = self.resources.credentials
        return {
            "server.host": config.server.host,
            "server.port": config.server.port,
            "store": config.store,
            "IVY_ROUTER_HASH_KEY": keys.get_key("IVY_ROUTER_HASH_KEY"),
            "PGPASSWORD": keys.get_key("PGPASSWORD") if self.resources.database.is_shared else None,
        }

    def _update_restart_settings(self) -> None:
        settings = self._get_startup_settings(self.services.config)
        names = [name for name, value in settings.items() if value != self._initial_settings[name]]
        if names and names != self.restart_settings:
            log.warning("Restart the router to apply the new value of %s.", ", ".join(names))
        self.restart_settings = names


def _has_same_egress_rules(first: Config, second: Config) -> bool:
    return first is second or all(getattr(first, name) == getattr(second, name) for name in _EGRESS_SECTIONS)


def _install_detectors(services: Services, detector_set: DetectorSet | None) -> None:
    if detector_set:
        services.signals.models = detector_set.signal_models
        services.scanner.detectors = detector_set.detectors


def _load_prices(services: Services) -> None:
    """Import the price table, which is slow, before a turn needs it."""
    for channel in services.gate.channels.values():
        if "cost" in channel.counters:
            is_priced(channel)


def _describe_error(error: Exception) -> str:
    """Return the message of a `ConfigError`. Any other message could quote a key, so only its type is given."""
    return str(error) if isinstance(error, ConfigError) else f"The reload failed with {type(error).__name__}."


def _report_detector_error(error: Exception) -> str:
    error_message = str(error) if isinstance(error, ConfigError) else repr(error)
    log.error("The detectors did not load, so nothing will leave this machine: %s", error_message)
    return error_message
