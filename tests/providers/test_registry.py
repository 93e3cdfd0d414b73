"""The table of providers."""

import subprocess
import sys
from typing import get_args

from ivy_router.config.models import ProviderName
from ivy_router.providers.registry import PROVIDER_FACTORIES


def test_every_chat_provider_name_has_factory():
    assert PROVIDER_FACTORIES.keys() == set(get_args(ProviderName)) - {"claude-cli"}


def test_libraries_of_unused_providers_are_not_imported():
    script = (
        "import sys, ivy_router.providers.registry, ivy_router.providers.embedded;"
        "print(sorted({'ctranslate2', 'tokenizers', 'langchain_ollama'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
