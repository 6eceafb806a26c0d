"""`lora-icn collect` writes only to a sound database of its own, and opens those of the release."""

import contextlib
import os
import shlex
import shutil
import sqlite3
from pathlib import Path

import pytest
from collector.gateway import reading
from support import LORA_ICN

# Written by release 0.1.0: /lora/n1/temp/0, 1, 2 and 5, a health report, a conflict, and an MQTT
# cursor at the second reading.
RELEASE = Path(__file__).with_name("release.db")


@pytest.fixture
def refusal(lora_icn, gateway, db):
    """refusal(...) gives what a collector says that must not start."""

    def run(*args):
        result = lora_icn("collect", "--via", gateway.uri, "--db", db, *args)
        assert result.returncode == 2, result.stderr
        return result.stderr

    return run


@pytest.fixture
def starts(collect):
    """starts(...) checks that a collector starts, and stops it."""

    def run(*args):
        collector = collect(*args)
        collector.wait_for("storing readings in")
        assert collector.stop() == 0

    return run


def test_a_database_of_the_release_is_read_unchanged_and_migrates_whole(
    collect, gateway, db, exported, sql, status
):
    shutil.copy(RELEASE, db)
    before = exported()
    assert [row["value"] for row in before] == [21, 21.01, 21.02, 21.05]
    assert status()["nodes"][0]["streams"][1]["missing_ranges"] == [[3, 4]]
    assert db.read_bytes() == RELEASE.read_bytes()

    sql("CREATE VIEW mine AS SELECT value, alive_ms FROM readings, collector")
    collect("--adopt")
    gateway.push(reading("/lora/n1/temp/4", 2104))
    assert gateway.missing == ("temp", 3, 1)
    assert exported()[:4] == before and len(sql("SELECT * FROM mine")) == 5
    assert [row["value"] for row in exported("--conflicts")] == [9.99]
    assert sql("SELECT name, cursor, state FROM outputs") == [("mqtt", 2, "off")]


def test_a_real_sites_database_takes_nothing_unverified_or_from_another_key(
    starts, refusal, farm, lora_icn, tmp_path
):
    starts("--trust", farm)
    assert "belongs to the real site farm" in refusal()
    assert "belongs to the real site farm" in refusal("--site", "farm")
    assert "belongs to the real site" in refusal("--trust", farm, "--prefix", "/farm/_simulation")
    for name in "farm", "barn":
        lora_icn("site", "init", tmp_path / f"other-{name}", "--name", name)
    assert "has another key" in refusal("--trust", tmp_path / "other-farm")
    starts("--trust", farm, "--trust", tmp_path / "other-barn")


def test_a_real_sites_database_takes_nothing_under_the_simulators_key(
    starts, refusal, farm, simulate, tmp_path
):
    simulate("[{}]", "--site-dir", tmp_path / "simulated").stop()
    assert "is simulated" in refusal("--trust", farm, "--trust", tmp_path / "simulated")
    starts("--trust", farm)
    assert "belongs to the real site" in refusal("--trust", tmp_path / "simulated")


def test_a_trials_database_becomes_a_real_sites_only_on_request(
    collect, gateway, starts, refusal, farm
):
    trial = collect()
    gateway.push(reading("/lora/n1/temp/0", 100))
    trial.stop()
    assert "holds a trial's readings" in refusal("--trust", farm)
    starts("--trust", farm, "--adopt")
    starts("--trust", farm)


def test_a_forgotten_trust_that_stored_nothing_does_not_spoil_the_database(starts, farm):
    starts("--site", "farm")
    starts("--trust", farm)


def test_a_named_sites_database_of_the_release_counts_as_real(starts, refusal, db, sql, farm):
    shutil.copy(RELEASE, db)
    sql("UPDATE devices SET site = 'farm'")
    assert "may be real" in refusal("--site", "farm")
    assert sql("PRAGMA user_version") == [(1,)]
    starts("--trust", farm)
    assert "belongs to the real site farm" in refusal()


def test_a_second_collector_is_refused_also_through_a_link(collect, gateway, lora_icn, db):
    first = collect()
    first.wait_for("registered")
    db.with_name("link.db").symlink_to(db)
    second = lora_icn("collect", "--via", gateway.uri, "--db", db.with_name("link.db"))
    assert second.returncode == 2 and "another collector" in second.stderr
    gateway.push(reading("/lora/n1/temp/0", 100))


@pytest.mark.parametrize("damage", ["a page", "the end"])
def test_it_does_not_start_on_a_damaged_database(refusal, db, sql, damage):
    shutil.copy(RELEASE, db)
    [(page,)] = sql("SELECT rootpage FROM sqlite_schema WHERE name = 'samples_by_time'")
    with db.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096) if damage == "a page" else file.truncate()
    before = db.read_bytes()
    assert "is damaged" in refusal()
    assert db.read_bytes() == before


MISHAPS = {
    "deleted": lambda db: db.unlink(),
    "log deleted": lambda db: os.unlink(f"{db}-wal"),
    "moved": lambda db: db.rename(db.with_name("moved.db")),
    "replaced": lambda db: os.replace(shutil.copy(RELEASE, db.with_name("copy.db")), db),
    "emptied": lambda db: db.write_bytes(b""),
    "overwritten": lambda db: shutil.copyfile(RELEASE, db),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_it_acknowledges_nothing_once_its_database_is_gone(collect, gateway, db, exported, mishap):
    first = collect()
    gateway.push(*(reading(f"/lora/n2/temp/{n}", n) for n in range(10)))
    first.stop()
    collector = collect()
    gateway.push(reading("/lora/n2/temp/10", 10))
    MISHAPS[mishap](db)
    gateway.offer([reading("/lora/n2/temp/11", 11)])
    assert collector.wait() == 1
    assert gateway.backlog == 1
    if mishap in ("log deleted", "replaced"):
        assert len(exported()) == (4 if mishap == "replaced" else 11)
    if mishap == "moved":
        db.with_name("moved.db").rename(db)
        assert len(exported()) == 11


def test_another_program_may_delete_rows_and_compact_the_file(collect, gateway, db, exported):
    collect()
    gateway.push(*(reading(f"/lora/n1/temp/{n}", n) for n in range(10)))
    with contextlib.closing(sqlite3.connect(db, timeout=60)) as other:
        other.executescript("DELETE FROM samples; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    gateway.push(reading("/lora/n1/temp/10", 10))
    assert [row["number"] for row in exported()] == [10]


def test_a_suggested_command_works_when_pasted(lora_icn, spawn, tmp_path):
    shutil.copy(RELEASE, db := tmp_path / "Bob's farm.db")
    suggestion = lora_icn("export", "--db", db, "--node", "n9").stderr.split("`")[-2]
    shell = spawn(["sh", "-c", suggestion.replace("lora-icn", shlex.quote(str(LORA_ICN)), 1)])
    assert shell.wait() == 0 and "/lora/n1" in shell.stdout
