from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from safetensors.numpy import save_file
from threadpoolctl import threadpool_info, threadpool_limits

from ivy_router.egress.downloads import fetch_model_directory
from ivy_router.ml.embedding import ENCODER_FILES, ENCODER_MODEL, TOKENIZER_FILE, WEIGHTS_FILE, Embedding
from ivy_router.ml.encoder import HIDDEN_SIZE, Encoder
from ivy_router.state.errors import ConfigError
from tests.support.embedding import load_embedding

WORD_TABLE_NAME = "embeddings.word_embeddings.weight"


@pytest.fixture(scope="module")
def embedding():
    return load_embedding()


def test_similarity_follows_meaning_across_languages(embedding):
    english, french, unrelated = embedding.encode(
        ["The ferry leaves at dawn.", "Le ferry part à l'aube.", "Boil the rice."]
    )
    assert english @ french > 0.85
    assert english @ unrelated < 0.3


def test_unit_vectors_do_not_depend_on_batch(embedding):
    texts = ["", "a", "\ud800 \0 🙂", "A much longer sentence, which makes the others need padding."]
    vectors = embedding.encode(texts)
    assert vectors.shape == (4, 384)
    assert vectors.dtype == np.float32
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert np.allclose(vectors, [embedding.encode([text])[0] for text in texts], atol=1e-4)
    assert embedding.encode([]).shape == (0, 384)


def test_end_of_long_text_affects_vector(embedding):
    prefix = "The committee reviewed the budget. " * 90
    bees, ships, topic = embedding.encode(
        [prefix + "Bees make honey. " * 30, prefix + "Ships dock. " * 30, "Honey bees"]
    )
    assert bees @ topic > ships @ topic + 0.1


def test_concurrent_encoding_gives_same_vectors(embedding):
    texts = [f"Carriage {number} is near the buffet." for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        vectors = list(pool.map(lambda text: embedding.encode([text])[0], texts))
    assert np.allclose(vectors, embedding.encode(texts), atol=1e-4)


@pytest.mark.parametrize("size_bytes", [0, 100, 100_000])
def test_truncated_model_file_raises_config_error(tmp_path, size_bytes):
    model_directory = fetch_model_directory(ENCODER_MODEL, ENCODER_FILES)
    (tmp_path / TOKENIZER_FILE).symlink_to(model_directory / TOKENIZER_FILE)
    with (model_directory / WEIGHTS_FILE).open("rb") as weights_file:
        (tmp_path / WEIGHTS_FILE).write_bytes(weights_file.read(size_bytes))
    with pytest.raises(ConfigError, match="complete copy"):
        Embedding(tmp_path, tmp_path)


def test_word_table_with_wrong_shape_is_rejected(tmp_path):
    save_file({WORD_TABLE_NAME: np.zeros((4, 8), np.float32)}, tmp_path / WEIGHTS_FILE)
    with pytest.raises(ValueError, match="384 columns"):
        Encoder(tmp_path / WEIGHTS_FILE)


def test_word_table_is_readable_after_file_is_deleted(tmp_path):
    table = np.random.default_rng(0).standard_normal((1000, HIDDEN_SIZE), np.float32)
    save_file({WORD_TABLE_NAME: table}, tmp_path / WEIGHTS_FILE)
    encoder = Encoder(tmp_path / WEIGHTS_FILE)
    (tmp_path / WEIGHTS_FILE).unlink()
    assert np.array_equal(encoder.look_up_token_vectors(range(len(table))), table)


def test_word_table_does_not_become_resident():
    encoder = Encoder(fetch_model_directory(ENCODER_MODEL, ENCODER_FILES) / WEIGHTS_FILE)
    initial_rss_bytes = psutil.Process().memory_info().rss
    for token in range(0, 250_000, 4):
        encoder.look_up_token_vectors([token])
    assert psutil.Process().memory_info().rss - initial_rss_bytes < 100_000_000


def test_loading_does_not_change_blas_thread_count(tmp_path):
    with threadpool_limits(2, "blas"):
        initial_pools = threadpool_info()
        Embedding(fetch_model_directory(ENCODER_MODEL, ENCODER_FILES), tmp_path)
        assert threadpool_info() == initial_pools
