import lzma

import pytest

from tests.released.harness import FIXTURES, Installation, MockServer


@pytest.fixture
def installation(tmp_path_factory):
    """A state directory with only the released config, and no server."""
    with MockServer() as mock:
        yield Installation(tmp_path_factory.mktemp("installation"), mock)


@pytest.fixture(scope="session")
def upgraded_router(tmp_path_factory):
    """A running router on the released store, hash key and journal."""
    with MockServer() as mock:
        installation = Installation(tmp_path_factory.mktemp("upgraded"), mock)
        installation.install_store()
        installation.copy_fixture("journal/journal.jsonl")
        with installation.run_server():
            yield installation


@pytest.fixture(scope="session")
def fresh_router(tmp_path_factory):
    """The control: a running router on the same config, with a new store and the shipped weights."""
    with MockServer() as mock, Installation(tmp_path_factory.mktemp("fresh"), mock).run_server() as installation:
        yield installation


@pytest.fixture(scope="session")
def trained_router(tmp_path_factory):
    """A running router on the released owner-trained weights."""
    with MockServer() as mock:
        installation = Installation(tmp_path_factory.mktemp("trained"), mock)
        weights_directory = installation.state_directory / "weights"
        weights_directory.mkdir()
        for archive in FIXTURES.glob("weights/*.xz"):
            (weights_directory / archive.stem).write_bytes(lzma.decompress(archive.read_bytes()))
        with installation.run_server():
            yield installation
