"""Runs external programs, never through a shell: a channel's worker, and OpenClaw's config validator."""

import asyncio
import logging
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import orjson

from ivy_router.egress.billing import BudgetMeter, Reservation
from ivy_router.state.clearance import Cleared
from ivy_router.state.codes import ErrorCode
from ivy_router.state.errors import UpstreamError

MAX_OUTPUT_BYTES = 8 * 2**20  # For each of stdout and stderr.
_PIPE_DRAIN_TIMEOUT_SECONDS = 1.0
_VALIDATION_TIMEOUT_SECONDS = 120
_STDIN_FD = 0
_STDOUT_FD = 1
_STDERR_FD = 2

logger = logging.getLogger("ivy_router")


@dataclass(frozen=True, slots=True, repr=False)
class ProcessResult:
    """The exit status, stdout and stderr of a program, with the budget reservation of its run."""

    exit_status: int
    stdout: bytes
    stderr: bytes
    reservation: Reservation


class _CaptureProtocol(asyncio.SubprocessProtocol):
    """Buffers a program's output, and reports its exit separately from the end of that output.

    A child process that outlives the program can keep the pipes open.
    """

    def __init__(self) -> None:
        self.buffers = {_STDOUT_FD: bytearray(), _STDERR_FD: bytearray()}
        self.has_overflowed = False
        self.finished = asyncio.Event()  # The program exited, or exceeded `MAX_OUTPUT_BYTES`.
        self.pipes_closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.buffers[fd]) + len(data) > MAX_OUTPUT_BYTES:
            self.has_overflowed = True
            self.finished.set()
        else:
            self.buffers[fd] += data

    def process_exited(self) -> None:
        self.finished.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.pipes_closed.set()


@asynccontextmanager
async def run_program(
    budget_meter: BudgetMeter,
    cleared: Cleared,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    *,
    max_cost: float,
) -> AsyncIterator[ProcessResult]:
    """Run the program of `cleared.channel` in an empty directory, with the cleared prompt on stdin.

    `max_cost` is the cost to reserve, in US dollars. `arguments` and `environment` must come from code or config, never
    from a request. There is no timeout here. The process group is killed before the result is yielded.

    Raises `UpstreamError` if the program cannot start or writes too much.
    """
    async with budget_meter.reserve(cleared, max_cost=max_cost) as reservation:
        with tempfile.TemporaryDirectory(prefix="worker-", ignore_cleanup_errors=True) as working_directory:
            try:
                transport, protocol = await asyncio.get_running_loop().subprocess_exec(
                    _CaptureProtocol,
                    _resolve_program_path(cleared.channel.targets[0]),
                    *arguments,
                    cwd=working_directory,
                    env=dict(environment),
                    start_new_session=True,
                )
            except OSError:
                reservation.sent = False
                raise UpstreamError(ErrorCode.NO_PROGRAM) from None
            try:
                _write_stdin(transport, cleared.payload["prompt"].encode())
                await protocol.finished.wait()
            finally:
                await _kill_process_group(transport, protocol)
        if protocol.has_overflowed:
            raise UpstreamError(ErrorCode.REPLY_TOO_LONG)
        yield ProcessResult(
            exit_status=transport.get_returncode() or 0,
            stdout=bytes(protocol.buffers[_STDOUT_FD]),
            stderr=bytes(protocol.buffers[_STDERR_FD]),
            reservation=reservation,
        )


def get_openclaw_validation_errors(state_directory: Path, config_path: Path) -> list[str]:
    """Return the paths of the settings that `openclaw config validate` rejects.

    Its messages are omitted, because they can quote a key. If it cannot run, log a warning and return no paths.
    """
    program_path = shutil.which("openclaw")
    if program_path is None:
        logger.warning(
            "`openclaw` is not on PATH, so it has not checked its new config. Run `openclaw config validate`."
        )
        return []
    try:
        process = subprocess.run(
            [program_path, "config", "validate", "--json"],
            env=os.environ | {"OPENCLAW_STATE_DIR": str(state_directory), "OPENCLAW_CONFIG_PATH": str(config_path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VALIDATION_TIMEOUT_SECONDS,
        )
        report = orjson.loads(process.stdout)
        if report["valid"]:
            return []
        return [str(issue["path"] or "its top level") for issue in report["issues"]]
    except OSError, subprocess.TimeoutExpired, ValueError, KeyError, TypeError:
        logger.warning("`openclaw` gave no verdict on its new config. Run `openclaw config validate`.")
        return []


def _resolve_program_path(program: str) -> str:
    program_path = shutil.which(Path(program).expanduser())
    if program_path is None:
        raise FileNotFoundError(program)
    return str(Path(program_path).absolute())


def _write_stdin(transport: asyncio.SubprocessTransport, prompt: bytes) -> None:
    stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(_STDIN_FD))
    if not stdin.is_closing():
        stdin.write(prompt)
        stdin.close()


async def _kill_process_group(transport: asyncio.SubprocessTransport, protocol: _CaptureProtocol) -> None:
    """Kill the program and its children, then read the output that is still in the pipes."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(transport.get_pid(), signal.SIGKILL)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(protocol.pipes_closed.wait(), _PIPE_DRAIN_TIMEOUT_SECONDS)
    finally:
        transport.close()
