"""`lora-icn collect` acknowledges what it has stored and nothing else, and stores it once."""

import contextlib
import json
import random
import resource
import time
from datetime import datetime

import pytest
from collector.gateway import WINDOW, Gateway, node_health, now_ms, reading
from support import wait_until

NAMES = "SELECT '/' || site || '/' || node || '/' || stream || '/' || number FROM readings"


def millis(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def test_a_row_holds_everything_known_about_a_reading(collect, gateway, exported, sql):
    collector, before = collect("--json"), now_ms()
    gateway.push(reading("/lora/n1/temp/7", -1205, 1_750_000_000_120), rssi=-101, snr=-3)
    [row] = exported()
    assert json.loads(collector.wait_for(r"^\{.*")[0]) == row
    assert before <= millis(row.pop("received")) <= now_ms()
    assert row == {
        "name": "/lora/n1/temp/7",
        "site": "lora",
        "node": "n1",
        "stream": "temp",
        "number": 7,
        "value": -12.05,
        "unit": "°C",
        "raw": "fb4b",
        "sampled": "2025-06-15T15:06:40.120Z",
        "estimated": False,
        "gateway": "gw",
        "rssi_dbm": -101,
        "snr_db": -3,
        "sampled_earliest": None,
        "sampled_latest": None,
    }
    view = sql("SELECT node, value, unit, raw, sampled FROM readings")
    assert view == [("n1", -12.05, "°C", b"\xfb\x4b", "2025-06-15T15:06:40.120Z")]


def test_killed_fifty_times_under_load_it_loses_and_repeats_nothing(collect, gateway, sql):
    chance, values = random.Random(5), {}
    for _ in range(50):
        while gateway.backlog < 2000:
            name = f"/lora/n{len(values) % 20}/temp/{len(values) // 20}"
            values[name] = chance.randrange(-4000, 8000)
            gateway.offer([reading(name, values[name])])
        before = len(gateway.acknowledged)
        collector = collect("--no-print")
        wait_until(lambda before=before: len(gateway.acknowledged) > before, "progress")
        time.sleep(chance.uniform(0, 0.02))
        collector.kill()
    collect("--no-print")
    gateway.push()

    # What was acknowledged was never offered again, so an early acknowledgement would show here.
    rows = sql(NAMES.replace("FROM", ", value FROM"))
    assert sorted(rows) == sorted((name, value / 100) for name, value in values.items())
    [(stored, redundant)] = sql("SELECT sum(stored), sum(redundant) FROM streams")
    assert stored == len(values)
    assert redundant > 0, "no kill fell between a commit and its acknowledgement"
    assert sql("SELECT * FROM conflicts") == []
    assert sql("PRAGMA integrity_check") == [("ok",)]


def test_a_lost_acknowledgement_and_a_restart_leave_one_row(collect, gateway, sql, status):
    gateway.loses_acknowledgements = True
    gateway.offer([reading("/lora/n1/temp/0", 100)])
    first = collect()
    wait_until(lambda: gateway.lost_acknowledgements, "an acknowledgement")
    first.kill()
    second = collect()
    second.wait_for("registered")
    gateway.loses_acknowledgements = False
    gateway.push()
    second.stop()
    assert sql(NAMES) == [("/lora/n1/temp/0",)]
    assert status()["nodes"][0]["streams"][0]["redundant"] >= 1
    assert "temp/0" in first.stdout and "temp/0" not in second.stdout


def test_on_a_full_disk_nothing_is_acknowledged_and_all_arrives_later(collect, gateway, exported):
    # Python ignores SIGXFSZ, and so does this child: past the limit its writes just fail.
    collector = collect(restore_signals=False)
    gateway.push(reading("/lora/n1/temp/0", 0, 1_750_000_000_000))
    limits = resource.prlimit(collector.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(collector.popen.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    times = [1_750_000_000_000 + 60_000 * n for n in range(100)]
    gateway.offer(reading(f"/lora/n1/temp/{n}", n, times[n]) for n in range(1, 100))
    collector.wait_for("has space")
    wait_until(lambda: gateway.fetches > 3 * WINDOW, "several attempts")
    assert gateway.acknowledged == ["/lora/n1/temp/0"]

    resource.prlimit(collector.popen.pid, resource.RLIMIT_FSIZE, limits)
    gateway.push()
    assert [(millis(row["sampled"]), row["estimated"]) for row in exported()] == [
        (time, False) for time in times
    ]
    assert collector.stderr.count("has space") == 1


def test_another_reading_under_a_stored_name_is_kept_apart(collect, gateway, exported, status):
    collector = collect()
    other = reading("/lora/n1/temp/0", 200)
    for arrival in (reading("/lora/n1/temp/0", 100), other, other):
        gateway.push(arrival)
    collector.wait_for("/lora/n1/temp/0 came again as another reading")
    assert [row["value"] for row in exported()] == [1]
    assert [row["value"] for row in exported("--conflicts")] == [2]
    assert [finding["code"] for finding in status()["nodes"][0]["findings"]] == ["conflict"]


def test_gaps_are_asked_for_across_a_restart_until_they_are_lost(collect, gateway, status):
    collector = collect()
    gateway.push(*(reading(f"/lora/n1/temp/{n}", n) for n in (0, 1, 6, 7)))
    gateway.push(node_health("/lora/n1/health/0", temp=(0, 8)))
    assert gateway.missing == ("temp", 2, 4)
    collector.kill()
    collect()
    gateway.push(reading("/lora/n1/temp/5", 5))
    assert gateway.missing == ("temp", 2, 3)
    gateway.push(node_health("/lora/n1/health/1", temp=(4, 8)))
    assert gateway.missing == ("temp", 4, 1)
    temp = status()["nodes"][0]["streams"][1]
    assert (temp["missing_ranges"], temp["lost_ranges"]) == ([[4, 4]], [[2, 3]])


def test_it_serves_several_gateways_and_says_when_one_is_cut_off(collect, gateway, sql, status):
    with contextlib.closing(Gateway("/lora/barn")) as barn:
        collect("--via", barn.uri)
        both = reading("/lora/n1/temp/0", 100)
        gateway.push(both)
        barn.push(both, reading("/lora/n1/temp/1", 101))
        assert sql("SELECT number, gateway FROM readings") == [(0, "gw"), (1, "barn")]
        assert status()["nodes"][0]["gateway"] == "barn"
        wait_until(lambda: status()["collector"]["state"] == "well", "both links")
    findings = wait_until(lambda: status()["collector"]["findings"], "a finding")
    assert [finding["code"] for finding in findings] == ["wire_down"]


def test_status_notices_that_the_collector_has_stopped(collect, gateway, lora_icn, db):
    collector = collect()
    gateway.push(reading("/lora/n1/temp/0", 2150))
    wait_until(lambda: lora_icn("status", "--db", db, "--check").returncode == 0, "all to be well")
    assert collector.stop() == 0
    result = lora_icn("status", "--db", db, "--check")
    assert result.returncode == 1
    assert "`lora-icn collect` is not running" in result.stdout
    [line] = [line.split() for line in result.stdout.splitlines() if line.startswith("/lora/n1")]
    assert line[:2] + line[-8:-3] == ["/lora/n1", "well", "1", "0", "0", "21.5", "°C,"]


@pytest.mark.parametrize("command", ["collect", "export", "status"])
def test_a_file_that_is_not_ours_to_use_is_refused_untouched(lora_icn, gateway, db, sql, command):
    def refusal():
        before = db.read_bytes()
        via = ["--via", gateway.uri] if command == "collect" else []
        result = lora_icn(command, "--db", db, *via)
        assert (result.returncode, db.read_bytes()) == (2, before)
        return result.stderr

    db.write_text("name,value\n" * 100)
    assert "is not a database of" in refusal()
    db.unlink()
    sql("CREATE TABLE recipes (name)")
    assert "is not a database of" in refusal()
    sql(f"PRAGMA application_id = {int.from_bytes(b'LICN')}")
    sql("PRAGMA user_version = 99")
    assert "schema version 99" in refusal()


def test_with_trust_an_unsigned_offer_is_neither_fetched_nor_acknowledged(collect, gateway, farm):
    gateway.prefix = "/farm/gw"
    gateway.offer([reading("/farm/n1/temp/0", 2150)])
    collector = collect("--trust", farm)
    collector.wait_for("signature is missing or wrong")
    assert collector.stop() == 0
    assert (gateway.fetches, gateway.acknowledged, collector.stdout) == (0, [], "")
