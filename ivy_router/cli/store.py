"""The `store` command group."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ivy_router.cli.common import has_config, open_database, require_config, run_coroutine
from ivy_router.cli.terminal import print_untrusted
from ivy_router.state.errors import StoreError

if TYPE_CHECKING:
    from ivy_router.store.recovery import RecoveryResult

_RECOVERED_MESSAGE = """\
Recovered. New conversations can use the cloud again, and a running server needs no restart.
In older conversations, a reply that has no label is withheld, with its question and tool results.
An old private reply that is pasted as a new message is judged by its content alone."""


@click.group()
def store() -> None:
    """Recover the store of privacy labels."""


@store.command()
@click.pass_obj
def recover(config_path: Path | None) -> None:
    """Unblock egress after the store has lost privacy labels.

    A corrupt SQLite file is moved, never deleted. A healthy store is not modified. The server may be running
    or stopped; use the same config and IVY_ROUTER_HASH_KEY as it does.
    """
    database_url = require_config(config_path).store if has_config(config_path) else None
    result = run_coroutine(_recover_database(database_url))
    if result.damaged_directory:
        print_untrusted(f"store.sqlite was corrupt. Moved it to {result.damaged_directory}, and created a new store.")
    elif result.loss:
        print_untrusted(f"Privacy labels were lost: {result.loss.description}. All remaining labels are kept.")
    click.echo(_RECOVERED_MESSAGE if result.loss else "The store is healthy. There is nothing to recover.")


async def _recover_database(url: str | None) -> RecoveryResult:
    from ivy_router.store.recovery import recover_store

    with open_database(url) as database:
        try:
            return await recover_store(database)
        except StoreError as error:
            raise StoreError(f"The store cannot be recovered: {error}.") from None
