"""Durable runs on SQLite and on a real Postgres, in real servers that are killed."""

from concurrent.futures import ThreadPoolExecutor

import anyio
import psycopg
import pytest

from orchestra import InputError, Orchestra
from tests.integration import crashes
from tests.integration.postgres import running_postgres


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


def test_a_killed_fan_out_goes_on_from_sqlite(tmp_path):
    crashes.check_a_killed_fan_out_goes_on(tmp_path, tmp_path / "runs.db")


def test_an_approved_tool_is_not_run_again_after_a_kill(postgres, tmp_path):
    crashes.check_an_approved_tool_is_not_run_again(tmp_path, postgres.new_database())


def test_two_servers_share_sessions_approvals_and_a_dead_ones_runs(postgres, tmp_path):
    database = postgres.new_database()
    with (
        crashes.server(tmp_path, database) as first,
        crashes.server(tmp_path, database) as second,
        ThreadPoolExecutor(8) as pool,
    ):

        def on_both(path, body):
            clients = [first.client, second.client] * 4
            return list(pool.map(lambda client: client.post(path, json=body), clients))

        turns = [reply.json() for reply in on_both("/v1/agents/chat?session=s", "Hi")]
        assert sorted(turns) == list("12345678")

        [approval] = first.client.post("/v1/agents/payment", json=5).json()["approvals"]
        postgres.control("restart")
        assert second.client.get("/v1/approvals").json()["data"] == [approval]
        decisions = on_both(f"/v1/approvals/{approval['id']}", {"approved": True})
        assert sorted(reply.status_code for reply in decisions) == [200] + [409] * 7
        assert crashes.calls(tmp_path) == {"model Hi": 8, "pay 5": 1}

        (tmp_path / "calls.txt").unlink()
        run_id = crashes.begin_fan_out(first, tmp_path)
        assert second.client.get(f"/v1/runs/{run_id}").json()["status"] == "running"
        crashes.kill(first)
        (tmp_path / "hold").unlink()
        crashes.check_fan_out_ended(second.client, tmp_path, run_id)


def test_a_later_releases_database_is_refused(postgres):
    database = postgres.new_database()

    async def use():
        async with Orchestra(None, None, durable=database) as orchestra:
            return await orchestra.approvals()

    assert anyio.run(use) == []
    with psycopg.connect(database) as connection:
        connection.execute("UPDATE orchestra.orchestra_format SET version = 2")
    with pytest.raises(InputError, match="has version 2 of the format"):
        anyio.run(use)
