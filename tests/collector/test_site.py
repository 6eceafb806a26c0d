"""The collector at the end of a whole simulated network."""

import csv
import json
import os
import signal
import urllib.request

import pytest
from support import LORA_ICN, ROOT, wait_until

SCENARIO = """
duration = "40m"
drain = "30d"
radio.loss = 0.1
nodes = [{ count = 4, interval = "60s" }]
faults = [{ kind = "gateway-replace", at = "25m", for = "5m" }]
"""


def test_a_lost_database_and_a_replaced_gateway_lose_no_reading(
    start, db, tmp_path, exported, status
):
    (tmp_path / "site.toml").write_text(SCENARIO)
    live = ["--live", "--listen", "tcp://127.0.0.1:0", "--speed", 500, "--out", tmp_path]
    site = start("sim", tmp_path / "site.toml", *live)
    first = start("collect", "--via", site.listening(), "--db", tmp_path / "lost.db")
    first.wait_for("/temp/", count=10)
    first.kill()
    start("collect", "--via", site.listening(), "--db", db).wait_for("registered")

    def is_complete(node):
        has_finished = node["health"] and node["health"]["uptime_s"] > 3600
        return has_finished and not any(stream["missing"] for stream in node["streams"])

    wait_until(lambda: sum(map(bool, map(is_complete, status()["nodes"]))) == 4, "every reading")
    assert site.stop() == 0
    with open(tmp_path / "readings.csv") as file:
        produced = [(row["name"], row["produced_hex"]) for row in csv.DictReader(file)]
    assert len(produced) > 100
    assert sorted((row["name"], row["raw"]) for row in exported()) == sorted(produced)
    assert exported("--conflicts", "--stream", "temp") == []


@pytest.fixture
def live(spawn, sockets):
    """What `make live` runs, with its temporary files in `sockets`."""
    script, environment = ROOT / "host/collector/live", {**os.environ, "TMPDIR": str(sockets)}
    return lambda scenario: spawn([script, LORA_ICN, scenario, 0], env=environment)


def test_the_live_site_serves_its_page_and_leaves_nothing_behind(live, sockets):
    site = live(ROOT / "host/collector/live.toml")
    url = site.listening("http")

    def gateways():
        with urllib.request.urlopen(f"{url}/api/status") as response:
            return [it for it in json.load(response)["gateways"] if it["health"]]

    assert wait_until(gateways, "the gateway's report")[0]["health"]["schedule"]
    assert list(sockets.iterdir())
    # Only the script gets the signal, so it must end the others itself.
    site.popen.send_signal(signal.SIGTERM)
    assert site.wait() == 0
    assert not list(sockets.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(site.popen.pid, 0)


def test_the_live_site_fails_cleanly_on_a_bad_scenario(live, sockets, tmp_path):
    site = live(tmp_path / "absent.toml")
    assert site.wait() == 2
    assert "absent.toml" in site.stderr
    assert not list(sockets.iterdir())
