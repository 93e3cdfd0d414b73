import pytest

from ivy_router.store.database import Database


@pytest.fixture
def open_database(home):
    """A factory of SQLite databases, which are closed after the test."""
    databases = []

    def create_database(state_directory=home, key_check=1):
        databases.append(Database(None, state_directory, key_check))
        return databases[-1]

    yield create_database
    for database in databases:
        database.close()
