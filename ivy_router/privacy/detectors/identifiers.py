"""Finds personal identifiers: contact details, official numbers, addresses and names."""

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.privacy.detectors.addresses import AddressDetector
from ivy_router.privacy.detectors.configured_names import ConfiguredNames
from ivy_router.privacy.detectors.names import NameDetector
from ivy_router.privacy.detectors.numbers import NumberDetector
from ivy_router.state.labels import Finding


class IdentifierScanner:
    """Run all the identifier detectors, including the one for `config.names`."""

    def __init__(self, config: PrivacyConfig) -> None:
        self._detectors = (NumberDetector(), AddressDetector(), NameDetector(), ConfiguredNames(config.names))

    def find(self, text: str) -> list[Finding]:
        """Return one finding for each distinct identifier in `text`."""
        findings_by_value: dict[str, Finding] = {}
        for detector in self._detectors:
            for finding in detector.find(text):
                findings_by_value.setdefault(finding.value, finding)
        return list(findings_by_value.values())
