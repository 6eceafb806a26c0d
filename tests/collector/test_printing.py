"""`lora-icn collect` without a database shows readings as they come, and takes none."""

import json

from collector.gateway import reading
from support import wait_until


def names(collector):
    return [json.loads(line)["name"] for line in collector.stdout.splitlines()]


def test_an_offered_reading_is_printed_once_and_never_acknowledged(start, gateway):
    collector = start("collect", "--via", gateway.uri)
    gateway.offer([reading("/lora/n1/temp/0", 2153, 1_750_000_000_120)])
    collector.wait_for("temp/0")
    gateway.offer([reading("/lora/n1/note/0", "\x1b[2Jopen", 1_750_000_001_000, unit="")])
    collector.wait_for("note/0")
    fetches = gateway.fetches
    wait_until(lambda: gateway.fetches >= fetches + 4, "further offers")
    assert collector.stop() == 0
    assert gateway.acknowledged == []
    assert collector.stdout.splitlines() == [
        "2025-06-15T15:06:40.120Z  /lora/n1/temp/0  21.53 °C  via gw, -87 dBm, SNR 9 dB",
        '2025-06-15T15:06:41.000Z  /lora/n1/note/0  "\\u{1b}[2Jopen"  via gw, -87 dBm, SNR 9 dB',
    ]


def test_it_follows_every_node_and_leaves_the_readings_to_a_collector_that_stores(
    simulate, start, db
):
    site = simulate("[{ count = 20, interval = '60s' }]")
    printing = start("collect", "--via", site.listening(), "--json")

    def nodes_with_three(collector):
        nodes = [name.split("/")[2] for name in names(collector) if "/temp/" in name]
        return {node for node in nodes if nodes.count(node) >= 3}

    wait_until(lambda: len(nodes_with_three(printing)) == 20, "three readings of each node")
    assert printing.stop() == 0
    printed = names(printing)
    assert len(set(printed)) == len(printed)

    # The later of two equal routes would win, so the second printer must not make an equal one.
    storing = start("collect", "--via", site.listening(), "--json", "--db", db)
    storing.wait_for("registered")
    beside = start("collect", "--via", site.listening(), "--json")
    wait_until(lambda: set(printed) <= set(names(storing)), "what was printed to be stored")
    known = set(names(storing))
    wait_until(lambda: set(names(beside)) & set(names(storing)) - known, "both to get a new one")
