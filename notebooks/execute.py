"""Execute the notebooks in a temporary state directory. No file is modified without `--refresh`."""

import argparse
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

NOTEBOOK_DIRECTORY = Path(__file__).resolve().parent
CELL_TIMEOUT_SECONDS = 900  # The first run downloads the detectors' model.


def build_isolated_environment(temporary_directory: Path) -> dict[str, str]:
    """Return environment variables that exclude the owner's state, config, API keys and IPython start-up files."""
    inherited_variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("IVY_ROUTER_", "MPLBACKEND")) and not name.endswith("_API_KEY")
    }
    return inherited_variables | {
        "IVY_ROUTER_HOME": str(temporary_directory / "state"),
        "IVY_ROUTER_HASH_KEY": "the same placeholders in every run",
        "IPYTHONDIR": str(temporary_directory / "ipython"),
        "OPENBLAS_NUM_THREADS": "1",  # As in the CLI. More threads are slower on a busy machine.
    }


def execute_notebook(path: Path) -> nbformat.NotebookNode:
    """Return the notebook at `path` with new outputs."""
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory(prefix="ivy-") as temporary_directory:
        # With empty `kernel_dirs`, the kernel is this interpreter, even if another is installed as `python3`.
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        if os.name == "posix":
            kernel.transport = "ipc"
            kernel.ip = f"{temporary_directory}/kernel"
        client = NotebookClient(
            notebook, kernel, timeout=CELL_TIMEOUT_SECONDS, record_timing=False, coalesce_streams=True
        )
        environment = build_isolated_environment(Path(temporary_directory))
        client.execute(cwd=str(NOTEBOOK_DIRECTORY), env=environment, cleanup_kc=True)
    return notebook


def save_notebook(notebook: nbformat.NotebookNode, path: Path) -> None:
    """Write `notebook` to `path` without machine-specific output: progress bars, warnings and versions."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


def main() -> int:
    """Execute the notebooks named on the command line, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="NOTEBOOK", help="by default, all in this directory")
    parser.add_argument("--refresh", action="store_true", help="store the new outputs in the notebooks")
    arguments = parser.parse_args()
    for path in arguments.paths:
        if not path.is_file():
            parser.error(f"{path} is not a file")

    failure_count = 0
    for path in arguments.paths or sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")):
        print(f"{path.name} ", end="", flush=True)
        start_time = time.monotonic()
        try:
            notebook = execute_notebook(path)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            print(f"failed\n{error}")
            failure_count += 1
            continue
        if arguments.refresh:
            save_notebook(notebook, path)
        print(f"ran in {time.monotonic() - start_time:.0f} s")
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
