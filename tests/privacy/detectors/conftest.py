import pytest

from ivy_router.config.privacy import PrivacyConfig
from ivy_router.privacy.detectors.identifiers import IdentifierScanner
from ivy_router.privacy.detectors.secrets.scanner import SecretScanner


@pytest.fixture(scope="session")
def secret_scanner(tmp_path_factory):
    return SecretScanner(tmp_path_factory.mktemp("rules"))


@pytest.fixture(scope="session")
def identifier_scanner():
    return IdentifierScanner(PrivacyConfig())
