"""Weight files: those in the package, and the owner's in the state directory. They hold no text."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ivy_router.ml.network import Weights
from ivy_router.state.errors import ConfigError

type WeightsByModel = dict[str, Weights]

# Increment it whenever a feature or a network changes, so that older files are rejected and not misinterpreted.
FORMAT_VERSION = "1"

_RETRAIN_HINT = "Run `ivy-router train` again with your examples, or delete the file to use the shipped weights."


def get_owner_weights_path(shipped_path: Path, state_directory: Path) -> Path:
    """Return the path of the owner's retrained version of the file at `shipped_path`."""
    return state_directory / "weights" / shipped_path.name


def load_models(shipped_path: Path, state_directory: Path) -> WeightsByModel:
    """Load the owner's version of `shipped_path` if it exists, and otherwise the shipped file.

    Raises:
        ConfigError: The file is unreadable or has another format version. Falling back to the shipped weights would
            silently discard the owner's training.
    """
    path = get_owner_weights_path(shipped_path, state_directory)
    if not path.exists():
        path = shipped_path
    models: WeightsByModel = {}
    try:
        with safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("format") != FORMAT_VERSION:
                raise ConfigError(f"{path} was trained by another version of ivy-router. {_RETRAIN_HINT}")
            for key in file.keys():  # noqa: SIM118 (not a mapping)
                model_name, _, tensor_name = key.partition(".")
                models.setdefault(model_name, {})[tensor_name] = file.get_tensor(key).astype(np.float32)
    except OSError, SafetensorError:
        raise ConfigError(f"{path} cannot be read as weights. {_RETRAIN_HINT}") from None
    return models


def serialize_models(models: WeightsByModel) -> bytes:
    """Return the content of a weight file for `models`, in half precision."""
    tensors = {
        f"{model_name}.{tensor_name}": np.ascontiguousarray(tensor, np.float16)
        for model_name, weights in models.items()
        for tensor_name, tensor in weights.items()
    }
    return save(tensors, {"format": FORMAT_VERSION})
