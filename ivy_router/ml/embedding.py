"""The multilingual tokenizer and encoder that all the learned models share."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import ceil
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from ivy_router.ml.encoder import HIDDEN_SIZE, Encoder, Floats, Tokens
from ivy_router.state.errors import ConfigError

ENCODER_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TOKENIZER_FILE = "sentencepiece.bpe.model"
WEIGHTS_FILE = "model.safetensors"
ENCODER_FILES = (TOKENIZER_FILE, WEIGHTS_FILE)

_UNKNOWN_TOKEN = 3
_MAX_WINDOW_TOKENS = 126  # The model was trained on 128 tokens, including the start and end tokens.
_MAX_CACHED_TEXTS = 256


class Embedding:
    """Tokenize and embed text with the model in `model_directory`. Training caches its work in `cache_directory`.

    Raises:
        ConfigError: A file of the model is missing or corrupt.
    """

    def __init__(self, model_directory: Path, cache_directory: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self.cache_directory = cache_directory
        try:
            self._tokenizer = SentencePieceProcessor(model_file=str(model_directory / TOKENIZER_FILE))
            self.encoder = Encoder(model_directory / WEIGHTS_FILE)
        except (OSError, RuntimeError, ValueError, SafetensorError) as error:
            raise ConfigError(
                f"{model_directory} does not hold a complete copy of {ENCODER_MODEL}. "
                "Delete it to have the model downloaded again."
            ) from error
        self.tokenize = lru_cache(_MAX_CACHED_TEXTS)(self._tokenize_text)
        """Return the tokens of a short text. Cached, because several models tokenize the same text in one request."""

    def encode(self, texts: Sequence[str]) -> Floats:
        """Return one unit vector for each of `texts`: the mean over all its tokens, however long the text is."""
        windows: list[Tokens] = []
        text_indices: list[int] = []
        for text_index, text in enumerate(texts):
            for window in _split_into_windows(self._tokenize_text(text)):
                windows.append(window)
                text_indices.append(text_index)
        vectors = np.zeros((len(texts), HIDDEN_SIZE), np.float32)
        for window_index, hidden_states in self.encoder.compute_hidden_states(windows):
            vectors[text_indices[window_index]] += hidden_states.sum(0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _tokenize_text(self, text: str) -> Tokens:
        # The model's token ids are those of SentencePiece plus one, which reserves an id for padding.
        piece_ids = self._tokenizer.encode(text.encode(errors="replace"))
        return [piece_id + 1 if piece_id else _UNKNOWN_TOKEN for piece_id in piece_ids]


def _split_into_windows(tokens: Tokens) -> list[Tokens]:
    """Split `tokens` into at least one window, all of nearly equal length."""
    window_count = max(1, ceil(len(tokens) / _MAX_WINDOW_TOKENS))
    offsets = [len(tokens) * index // window_count for index in range(window_count + 1)]
    return [tokens[start:end] for start, end in pairwise(offsets)]
