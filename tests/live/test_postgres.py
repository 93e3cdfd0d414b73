"""Router processes that share one real PostgreSQL database."""

import asyncio
import random
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from ivy_router.state.errors import StoreError
from ivy_router.state.records import ConversationRecord
from ivy_router.store import expiry, schema
from ivy_router.store.budgets import RateLimiter
from ivy_router.store.database import Database
from ivy_router.store.labels import DatabaseLabelStore
from tests.live.postgres_server import PostgresServer
from tests.store.label_loss import PRIVATE_RECORD, PUBLIC_RECORD, get_health, look_up_keys, save_private_label
from tests.support.factories import (
    EASY_PROMPTS,
    HARD_PROMPT,
    make_api_key,
    make_benign_line,
    make_canary,
    make_private_message,
)
from tests.support.router import CLOUD_MODEL, LOCAL_MODEL, wait_until

pytestmark = pytest.mark.live
HASH_KEY = make_canary(32)


@pytest.fixture(scope="module")
def postgres():
    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture
def database_name(postgres):
    return postgres.create_database()


@pytest.fixture
def start_replica(postgres, database_name, start_process, tmp_path):
    """A factory of routers with separate state directories, so that they share only the database."""

    def start_one_replica(directory_name, hash_key=HASH_KEY, arguments=(), **config):
        environment = {"IVY_ROUTER_HASH_KEY": hash_key, "PGPASSWORD": postgres.password}
        url = postgres.get_url(database_name)
        return start_process(environment, arguments, home=tmp_path / directory_name, store=url, **config)

    return start_one_replica


@pytest.fixture
def start_two_replicas(start_replica):
    return lambda **config: map_concurrently(partial(start_replica, **config), ["one", "two"])


@pytest.fixture
async def open_database(postgres, database_name, home):
    databases = []

    def create_database():
        databases.append(Database(postgres.get_url(database_name), home, 1, postgres.password))
        return databases[-1]

    yield create_database
    for database in databases:
        await asyncio.to_thread(database.close)


def map_concurrently(function, items):
    with ThreadPoolExecutor(len(items)) as executor:
        return list(executor.map(function, items))


def send_concurrent_requests(routers, prompt=HARD_PROMPT):
    """Send `prompt` with model `cloud` to each of `routers`, and return the models that answered."""
    return map_concurrently(lambda router: router.send_chat(prompt, "cloud").model, routers)


def is_healthy(router):
    return get_health(router)["status"] == "ok"


def assert_50_of_200_requests_reach_cloud(routers, cloud):
    models = send_concurrent_requests(routers * (200 // len(routers)))
    assert len(cloud.chat_requests) == 50
    assert models.count(CLOUD_MODEL) == 50
    assert models.count(LOCAL_MODEL) == 150


def test_replicas_share_budget(start_two_replicas, cloud, postgres, database_name):
    assert_50_of_200_requests_reach_cloud(start_two_replicas(budgets={"cloud_calls_per_day": 50}), cloud)
    assert postgres.execute_sql(database_name, "SELECT used FROM spending WHERE counter = 'cloud_calls'") == [(50,)]


def test_workers_share_budget(start_replica, cloud):
    router = start_replica("one", arguments=["--workers", "2"], budgets={"cloud_calls_per_day": 50})
    try:
        assert_50_of_200_requests_reach_cloud([router], cloud)
    finally:
        router.process.terminate()
        assert router.process.wait(30) == 0


def test_replicas_share_labels_and_placeholders(start_two_replicas, local, cloud, postgres, database_name):
    first_replica, second_replica = start_two_replicas()
    canary = make_canary()
    api_key = make_api_key()
    local.script = [make_benign_line(canary)]
    reply_text = first_replica.send_chat(make_private_message("Lyon"), session="s").text
    assert second_replica.send_chat(f"Translate this:\n{reply_text}", "cloud").model == LOCAL_MODEL
    requests = zip([second_replica, first_replica] * 2, EASY_PROMPTS, strict=False)
    models = [router.send_chat(prompt, "cloud", "s").model for router, prompt in requests]
    assert models == [LOCAL_MODEL, LOCAL_MODEL, LOCAL_MODEL, CLOUD_MODEL]

    for router in (first_replica, second_replica):
        assert router.send_chat(f"Why does the key {api_key} give a 401?", "cloud").model == CLOUD_MODEL
    assert cloud.chat_requests[-1]["messages"] == cloud.chat_requests[-2]["messages"]
    assert not cloud.has_received(canary)
    assert not cloud.has_received(api_key)
    dump = str([postgres.execute_sql(database_name, f"SELECT * FROM {table}") for table in schema.metadata.tables])
    assert CLOUD_MODEL in dump
    assert not re.search(f"{canary}|{api_key}|{HASH_KEY}|Lyon", dump)


def test_replica_with_different_hash_key_blocks_egress(start_replica, cloud):
    router = start_replica("one")
    assert router.send_chat(EASY_PROMPTS[0], "cloud").model == CLOUD_MODEL
    mismatched_router = start_replica("two", make_canary(32))
    assert {mismatched_router.send_chat(prompt, "cloud").model for prompt in EASY_PROMPTS} == {LOCAL_MODEL}
    assert "store" in get_health(mismatched_router)["degraded"]
    assert len(cloud.chat_requests) == 1
    assert is_healthy(router)


@pytest.mark.parametrize("simulate_outage", [PostgresServer.stop_temporarily, PostgresServer.freeze_temporarily])
def test_outage_blocks_egress_and_loses_no_label(start_two_replicas, postgres, local, cloud, simulate_outage):
    replicas = start_two_replicas()
    first_replica, second_replica = replicas
    send_concurrent_requests(replicas * 12, EASY_PROMPTS[0])  # Each replica opens several connections.
    cloud.reset()
    canary = make_canary()
    private_reply = make_benign_line(canary)
    with simulate_outage(postgres):
        assert set(send_concurrent_requests(replicas * 12)) == {LOCAL_MODEL}
        local.script = [private_reply]
        assert private_reply in first_replica.send_chat(make_private_message("Lyon"), session="s").text
        assert not is_healthy(first_replica)
        assert not is_healthy(second_replica)
        assert not cloud.chat_requests

    # The replica that holds the label gets no further request, and the other is polled as soon as the outage ends.
    def is_cloud_available():
        assert second_replica.send_chat(f"Translate this:\n{private_reply}", "cloud").model == LOCAL_MODEL
        return second_replica.send_chat(HARD_PROMPT, "cloud").model == CLOUD_MODEL

    wait_until(is_cloud_available, timeout_seconds=60)
    assert is_cloud_available()
    assert second_replica.send_chat(EASY_PROMPTS[1], "cloud", "s").model == LOCAL_MODEL
    assert not cloud.has_received(canary)
    wait_until(lambda: is_healthy(first_replica))
    assert set(send_concurrent_requests(replicas * 12)) == {CLOUD_MODEL}


def test_replica_started_during_outage_answers_locally_then_recovers(start_replica, postgres):
    with postgres.stop_temporarily():
        router = start_replica("one")
        assert router.send_chat(HARD_PROMPT, "cloud").model == LOCAL_MODEL
    wait_until(lambda: router.send_chat(EASY_PROMPTS[0], "cloud").model == CLOUD_MODEL, timeout_seconds=60)


async def test_only_first_operation_waits_for_frozen_server(open_database, postgres):
    database = open_database()
    operation_calls = []
    await database.read(operation_calls.append)
    with postgres.freeze_temporarily():
        with pytest.raises(StoreError, match=r"did not respond|timeout"):
            await database.read(lambda connection: connection.exec_driver_sql("SELECT 1"))
        write_coroutine = database.write(operation_calls.append)
        with pytest.raises(StoreError):
            write_coroutine.send(None)  # It raises before its first suspension.
    assert len(operation_calls) == 1


async def test_client_side_timeout_interrupts_query_without_retry(open_database):
    """The timeout depends on psycopg passing every command through `Connection.wait`."""
    operation_calls = []

    def run_slow_query(connection):
        operation_calls.append(connection)
        connection.exec_driver_sql("SELECT pg_sleep(30)")

    with pytest.raises(StoreError, match="did not respond within 3 seconds"):
        await open_database().read(run_slow_query)
    assert len(operation_calls) == 1


async def test_dropped_connections_are_replaced_transparently(open_database, postgres, database_name):
    rate_limiter = RateLimiter(open_database())
    terminate_connections = f"""
        SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE application_name = 'ivy-router' AND datname = '{database_name}'
    """
    for _ in range(2):
        assert await asyncio.gather(*(rate_limiter.acquire("service", [(100, 60)]) for _ in range(20))) == [0] * 20
        assert postgres.execute_sql(database_name, terminate_connections)
    assert postgres.execute_sql(database_name, "SELECT count(*) FROM window_uses") == [(40,)]


async def test_idle_replica_applies_grace_period_after_server_restart(open_database, postgres, monkeypatch):
    monkeypatch.setattr("ivy_router.store.database._GRACE_PERIOD_SECONDS", 600)
    database = open_database()
    await look_up_keys(database, 5)
    postgres.stop()
    postgres.start()
    await save_private_label(database, 5)
    with pytest.raises(StoreError, match="just recovered from an outage"):
        await look_up_keys(database, 5)


async def test_deadlocked_writers_both_succeed(open_database, postgres, database_name):
    first_database = open_database()
    second_database = open_database()
    await DatabaseLabelStore(first_database).save_labels(dict.fromkeys((1, 2), PRIVATE_RECORD), None)

    def update_rows(keys, connection):
        for key in keys:
            connection.exec_driver_sql(f"UPDATE marks SET basis = basis + 1 WHERE key = {key}; SELECT pg_sleep(0.3)")

    await asyncio.gather(
        first_database.write(partial(update_rows, [1, 2])), second_database.write(partial(update_rows, [2, 1]))
    )
    assert postgres.execute_sql(database_name, "SELECT basis FROM marks") == [(2,), (2,)]


async def test_concurrent_first_start_migrates_once(open_database, postgres, database_name, monkeypatch):
    migration_calls = []
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, migration_calls.append])
    await asyncio.gather(*(look_up_keys(open_database(), 5) for _ in range(8)))
    assert len(migration_calls) == 1
    version_rows = postgres.execute_sql(database_name, "SELECT value FROM meta WHERE name = 'version'")
    assert version_rows == [(len(schema.MIGRATIONS),)]


async def test_rate_limit_is_shared_under_repeatable_read_default(open_database, postgres, database_name):
    statement = f"ALTER DATABASE {database_name} SET default_transaction_isolation = 'repeatable read'"
    postgres.execute_sql(database_name, statement)
    rate_limiters = [RateLimiter(open_database()), RateLimiter(open_database())]
    windows = [(4, 300), (100, 86400)]
    wait_seconds = await asyncio.gather(*(limiter.acquire("service", windows) for limiter in rate_limiters * 20))
    assert wait_seconds.count(0) == 4
    assert max(wait_seconds) <= 300


async def test_concurrent_pruning_retains_private_labels(open_database, postgres, database_name, monkeypatch):
    for limit_name in ("MAX_PUBLIC_LABELS", "MAX_PRIVATE_LABELS", "MAX_CONVERSATIONS"):
        monkeypatch.setattr(expiry, limit_name, 50)
    databases = [open_database(), open_database()]
    label_store = DatabaseLabelStore(databases[0])
    make_key = partial(random.Random(1).getrandbits, 63)
    private_keys = [make_key() for _ in range(300)]
    for key in private_keys:
        await label_store.save_labels({key: PRIVATE_RECORD, make_key(): PUBLIC_RECORD}, ConversationRecord(key))

    await asyncio.gather(*(database.write(partial(expiry.prune_expired, database)) for database in databases))

    count_query = "SELECT (SELECT count(*) FROM marks), (SELECT count(*) FROM conversations)"
    assert postgres.execute_sql(database_name, count_query) == [(100, 50)]
    unknown_keys = [make_key() for _ in range(5000)]
    lookup = await DatabaseLabelStore(databases[1]).look_up_labels(private_keys + unknown_keys, None)
    assert lookup.records == dict.fromkeys(private_keys, PRIVATE_RECORD)
