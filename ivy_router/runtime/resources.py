"""The resources that outlive every config reload."""

import asyncio
from contextlib import suppress
from pathlib import Path

from ivy_router.config.credentials import Credentials
from ivy_router.config.schema import Config
from ivy_router.egress.billing import BudgetMeter
from ivy_router.egress.http import HttpClient
from ivy_router.privacy.fingerprints import Hasher
from ivy_router.state.errors import StoreError
from ivy_router.store.budgets import BudgetStore
from ivy_router.store.database import Database
from ivy_router.store.labels import DatabaseLabelStore


class Resources:
    """The keys, the store with its unwritten labels, and the HTTP connection pools."""

    def __init__(self, config: Config, state_directory: Path) -> None:
        self.state_directory = state_directory
        self.credentials = Credentials(state_directory)
        self.hasher = Hasher(self.credentials.get_hash_key(shared=config.store is not None))
        password = self.credentials.get_key("PGPASSWORD")
        self.database = Database(config.store, state_directory, self.hasher.compute_key("key check"), password)
        self.label_store = DatabaseLabelStore(self.database)
        self.database.on_reconnect = self.label_store.flush_pending
        self.budgets = BudgetStore(self.database, config.budgets)
        self.http = HttpClient(BudgetMeter(self.budgets))

    async def close(self) -> None:
        """Close the connections, after writing any labels that are waiting."""
        await self.http.close()
        with suppress(StoreError):
            await self.label_store.flush_pending()
        await asyncio.to_thread(self.database.close)
