import pytest


@pytest.fixture
def workspace_directory(tmp_path):
    directory = tmp_path / "agent"
    directory.mkdir()
    return directory


@pytest.fixture
def write_files(workspace_directory):
    """Return a function that writes a mapping of relative paths to text or bytes into the workspace."""

    def write_workspace_files(files):
        for name, content in files.items():
            path = workspace_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return write_workspace_files


@pytest.fixture
def start_with_files(start_router, workspace_directory, write_files):
    """Return a function that starts a router on a workspace with `files`."""

    def start_workspace_router(files, **config):
        write_files(files)
        return start_router(workspace=str(workspace_directory), **config)

    return start_workspace_router
