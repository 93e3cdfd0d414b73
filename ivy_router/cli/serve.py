"""The `serve` command."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from ivy_router.cli.common import load_credentials, resolve_config, run_coroutine
from ivy_router.cli.terminal import describe_model

if TYPE_CHECKING:
    from ivy_router.cli.worker import WorkerOptions
    from ivy_router.config.schema import Config

_LOOPBACK_BY_WILDCARD_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_MAX_WORKER_COUNT = 64


@click.command()
@click.option("--host", help="The address to listen on. Defaults to `server.host`, which is loopback.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Defaults to `server.port`, which is 8484. 0 selects a free port."
)
@click.option(
    "--journal/--no-journal",
    default=None,
    help="Write a content-free record of each turn. Defaults to IVY_ROUTER_JOURNAL, then `journal.enabled`.",
)
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(1, _MAX_WORKER_COUNT),
    default=1,
    show_default=True,
    help="The number of processes, which share the port, budgets and labels (Linux). Each loads its own detectors.",
)
@click.pass_obj
def serve(
    config_path: Path | None, host: str | None, port: int | None, journal: bool | None, worker_count: int
) -> None:
    """Run the OpenAI-compatible server and the dashboard.

    Without a config, it serves a model from Ollama, or else the built-in starter model. After Ctrl-C or SIGTERM,
    responses in progress have ten seconds to finish; a second Ctrl-C ends them immediately.

    An edit to the config or the keys applies to the next request. While the file is invalid, all egress is blocked.
    """
    from ivy_router.cli.worker import WorkerOptions, run_worker
    from ivy_router.config.urls import is_loopback
    from ivy_router.config.watcher import find_config_file

    config_file = find_config_file(config_path)
    config = resolve_config(config_path)
    host = (host or config.server.host).strip("[]")
    if port is None:
        port = config.server.port
    if not is_loopback(host):
        click.echo(
            f"Warning: {host} is not loopback, so other machines can connect. They need the token, but the traffic "
            "is not encrypted: use a trusted network or a TLS reverse proxy.",
            err=True,
        )
    options = WorkerOptions(config=config, config_file=config_file, host=host, port=port, journal=journal)
    on_ready = partial(_print_startup_message, config, host)
    if worker_count == 1:
        run_worker(options, on_ready)
    else:
        _supervise_workers(options, worker_count, on_ready)


def _supervise_workers(options: WorkerOptions, worker_count: int, on_ready: Callable[[int], None]) -> None:
    from ivy_router.egress.supervisor import WorkerSupervisor, reserve_port

    with reserve_port(options.host, options.port) as bound_port:
        serialized_options = pickle.dumps(replace(options, port=bound_port, shared_port=True))
        supervisor = WorkerSupervisor("ivy_router.cli.worker", serialized_options)
        run_coroutine(supervisor.supervise(worker_count, partial(on_ready, bound_port)))


def _print_startup_message(config: Config, host: str, port: int) -> None:
    credentials = load_credentials()
    client_origin = _format_origin(_LOOPBACK_BY_WILDCARD_ADDRESS.get(host, host), port)
    # Redirected output is usually a log, which must not contain the token.
    token = quote(credentials.get_token(), safe="") if sys.stdout.isatty() else "TOKEN"
    models = [describe_model(name, config) for name in config.chat_models]
    lines = [
        f"Ready at {_format_origin(host, port)}/v1",
        f"  Models     {', '.join(models)}",
        f"  Token      in {credentials.get_token_origin()}; `ivy-router keys token` prints it",
        f"  Dashboard  {client_origin}/#token={token}",
        "",
        "Give any OpenAI client that base URL, the token as its API key, and the model `auto`. Or try:",
        f'  curl {client_origin}/v1/chat/completions -H "Authorization: Bearer $(ivy-router keys token)" \\',
        """    -d '{"model": "auto", "messages": [{"role": "user", "content": "Hello"}]}'""",
        "  ivy-router chat",
        '  ivy-router explain "Is it OK to drink on my new dose?"',
    ]
    click.echo("\n".join(lines))


def _format_origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
