"""`lora-icn status` follows the site's list, and names the collector's own faults."""

import contextlib
import json
import sqlite3

import pytest
from collector.gateway import reading
from support import ANY_PORT, wait_until

SCENARIO = """
duration = "30d"
nodes = [{ count = 2, interval = "10m" }, { listed = false, interval = "10m" }]
"""
ABSENT = "0a0b0c0d-00000000-12345678-000000e1"


@pytest.fixture
def check(lora_icn, db):
    return lambda: lora_icn("status", "--db", db, "--check").returncode


def test_status_follows_the_list_and_names_a_misnamed_node(
    start, lora_icn, db, status, check, tmp_path
):
    def site(*args):
        result = lora_icn("site", *args, "--dir", folder, "--via", uri)
        assert result.returncode == 0, result.stderr
        return result

    def verdicts():
        nodes = status()["nodes"]
        return {it["name"]: [it["state"], *(it["code"] for it in it["findings"])] for it in nodes}

    def becomes(**expected):
        wait_until(lambda: verdicts() == expected, expected)

    folder, well = tmp_path / "site", ["well"]
    (tmp_path / "site.toml").write_text(SCENARIO)
    live = ["--live", "--listen", ANY_PORT, "--speed", 500, "--site-dir", folder]
    uri = start("sim", tmp_path / "site.toml", *live).listening()
    start("collect", "--via", uri, "--trust", folder, "--db", db).wait_for("/health/")
    becomes(n1=well, n2=well)
    assert check() == 0

    site("admit", ABSENT, "--name", "shed")
    becomes(n1=well, n2=well, shed=["silent", "never_heard"])
    assert check() == 1
    site("revoke", "shed")
    site("revoke", "n2")
    retired = ["unused", "retired"]
    becomes(n1=well, n2=retired)
    assert check() == 0

    identity = json.loads(wait_until(lambda: site("waiting", "--json").stdout, "n3"))["identity"]
    (tmp_path / "nodes.csv").write_text(f"identity,name\n{identity},pump\n")
    assert "pump calls itself n3" in site("import", tmp_path / "nodes.csv").stderr
    becomes(n1=well, n2=retired, pump=["silent", "wrong_name"])
    assert "calls itself n3" in site("waiting").stdout
    assert "calls itself" not in site("admit", identity, "--name", "n3").stderr
    becomes(n1=well, n2=retired, n3=well)


def test_a_database_that_another_program_has_locked_is_named_as_such(collect, gateway, db, status):
    collect()
    gateway.push(reading("/lora/n1/temp/0", 1))
    with contextlib.closing(sqlite3.connect(db, isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        gateway.offer([reading("/lora/n1/temp/1", 2)])
        [finding] = wait_until(lambda: status()["collector"]["findings"], "a finding")
    assert finding["code"] == "cannot_store"
    assert "locked" in finding["text"] and "space" not in finding["text"]
    wait_until(lambda: status()["collector"]["state"] == "well", "the finding to go")


def test_a_killed_collector_is_missed_at_once_whatever_its_clock_said(
    collect, gateway, sql, status
):
    collector = collect()
    gateway.push(reading("/lora/n1/temp/0", 1))
    collector.kill()
    sql("UPDATE collector SET alive_ms = alive_ms + 86400000")
    assert status()["collector"]["findings"][0]["code"] == "collector_stopped"
    collect()
    wait_until(lambda: status()["collector"]["state"] == "well", "the next collector")
