"""The embedding model for tests that use it without a router."""

from functools import cache

from ivy_router.config.directories import get_cache_directory
from ivy_router.egress.downloads import fetch_model_directory
from ivy_router.ml.embedding import ENCODER_FILES, ENCODER_MODEL, Embedding


@cache
def load_embedding():
    """Load the model once for each test process."""
    return Embedding(fetch_model_directory(ENCODER_MODEL, ENCODER_FILES), get_cache_directory())
