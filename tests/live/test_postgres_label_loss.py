"""Label loss, recovery and database encodings, on a real PostgreSQL."""

import asyncio

import pytest

from ivy_router.state.errors import LabelsLostError
from ivy_router.store import expiry
from ivy_router.store.database import Database
from ivy_router.store.labels import DatabaseLabelStore
from ivy_router.store.recovery import recover_store
from tests.live.postgres_server import PostgresServer
from tests.store.label_loss import (
    PRIVATE_RECORD,
    create_private_reply,
    get_health,
    look_up_keys,
    paste_reply,
    save_private_label,
)
from tests.support.factories import EASY_PROMPTS, make_canary
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def postgres():
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture
def database_name(postgres, monkeypatch):
    monkeypatch.setenv("IVY_ROUTER_HASH_KEY", make_canary(32))
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    return postgres.create_database()


@pytest.fixture
async def open_database(postgres, database_name, tmp_path):
    databases = []

    def create_database(directory_name, *, shared=True, key_check=1):
        url = postgres.get_url(database_name) if shared else None
        databases.append(Database(url, tmp_path / directory_name, key_check, postgres.password))
        return databases[-1]

    yield create_database
    for database in databases:
        await asyncio.to_thread(database.close)


def recreate_database(postgres, name, options=""):
    postgres.execute_sql("postgres", f"DROP DATABASE {name} WITH (FORCE)")
    postgres.execute_sql("postgres", f"CREATE DATABASE {name} {options}")


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_database_encoding_is_supported(postgres, database_name, start_router, local, cloud, encoding):
    recreate_database(postgres, database_name, f"ENCODING '{encoding}' TEMPLATE template0")
    router = start_router(store=postgres.get_url(database_name))
    canary = create_private_reply(router, local, session="s")
    models = [router.send_chat(prompt, "cloud", "s").model for prompt in EASY_PROMPTS[:4]]
    assert models == [LOCAL_MODEL, LOCAL_MODEL, LOCAL_MODEL, CLOUD_MODEL]
    assert paste_reply(router, canary).model == LOCAL_MODEL
    assert not cloud.has_received(canary)
    assert get_health(router)["status"] == "ok"


def test_recreated_database_blocks_egress_until_recovery(postgres, database_name, start_process, local, cloud, ivy):
    router = start_process(store=postgres.get_url(database_name))
    canary = create_private_reply(router, local)
    recreate_database(postgres, database_name)
    assert "ivy-router store recover" in paste_reply(router, canary).text
    assert not cloud.received
    assert "Recovered" in ivy("store", "recover").output
    assert router.send_chat(EASY_PROMPTS[0], "cloud").model == CLOUD_MODEL


def test_kill_during_outage_loses_no_label(postgres, database_name, start_process, local, cloud):
    router = start_process(store=postgres.get_url(database_name))
    router.send_chat(EASY_PROMPTS[0], "cloud")
    with postgres.stop_temporarily():
        canary = create_private_reply(router, local)
        router.stop()
    router.start()
    wait_until(lambda: get_health(router)["status"] == "ok")
    assert paste_reply(router, canary).model == LOCAL_MODEL
    assert not cloud.has_received(canary)


async def test_one_recovery_applies_to_every_replica(postgres, database_name, open_database):
    for key, directory_name in enumerate(("one", "two"), 1):
        await save_private_label(open_database(directory_name), key)
    recreate_database(postgres, database_name)
    await save_private_label(open_database("new"), 3)
    for directory_name in ("one", "new"):
        with pytest.raises(LabelsLostError):
            await look_up_keys(open_database(directory_name))
    await recover_store(open_database("one"))
    for directory_name in ("one", "two", "new", "newer"):
        assert await look_up_keys(open_database(directory_name), 1, 2, 3) == {3}


@pytest.mark.parametrize("statement", ["TRUNCATE marks", "DROP TABLE marks"])
async def test_new_replica_detects_emptied_table(postgres, database_name, open_database, statement):
    await save_private_label(open_database("one"), 1)
    postgres.execute_sql(database_name, statement)
    with pytest.raises(LabelsLostError, match="emptied"):
        await look_up_keys(open_database("two"))


async def test_switch_from_sqlite_imports_labels(open_database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(expiry, "RETENTION_SECONDS", -1)
        await save_private_label(open_database("one", shared=False), 1)
    await DatabaseLabelStore(open_database("one", shared=False)).save_labels(
        dict.fromkeys(range(2, 2500), PRIVATE_RECORD), None
    )
    assert await look_up_keys(open_database("one"), 1, 2, 2499) == {1, 2, 2499}
    assert await look_up_keys(open_database("two"), 1, 2, 2499) == {1, 2, 2499}


async def test_switch_with_another_key_is_loss_only_if_labels_exist(open_database):
    await look_up_keys(open_database("empty", shared=False, key_check=2))
    assert await look_up_keys(open_database("empty")) == set()
    await save_private_label(open_database("one", shared=False, key_check=2), 1)
    with pytest.raises(LabelsLostError, match="previous store"):
        await look_up_keys(open_database("one"))


async def test_switch_to_sqlite_is_loss(open_database):
    await save_private_label(open_database("one"), 1)
    with pytest.raises(LabelsLostError, match="previous store"):
        await look_up_keys(open_database("one", shared=False))
