"""Experiments on Mininet hosts give what the protocols say that they must."""

import csv
import json
import subprocess

import pytest
from support import ROOT


def latencies(run):
    done = [row for row in run.readings if row["delivered_s"]]
    return [float(row["delivered_s"]) - float(row["produced_s"]) for row in done]


def shape(summary):
    """The fields of a summary, without the counters that only some runs have."""
    inner = {key: value for key, value in summary.items() if key != "counters"}
    return [(key, list(value) if isinstance(value, dict) else None) for key, value in inner.items()]


def test_each_way_of_retrieval_takes_its_own_packets_and_time(play, lora_icn, tmp_path):
    runs = play(
        "vanilla-1-inr vanilla-2-cr delay-tolerant reflexive-push --loss 0 --transactions 4"
    )
    for run in runs.values():
        assert (run.summary["produced"], run.summary["wrong"]) == (4, 0)
        assert [row["name"] for row in run.readings] == [f"/lora/n1/temp/{n}" for n in range(4)]
        assert all(row["delivered_hex"] in ("", row["produced_hex"]) for row in run.readings)
        assert all(row["produced_hex"] for row in run.readings)
        assert not (run.folder / "INCOMPLETE").exists()

    waiting = runs["delay-tolerant-loss-0"]
    assert waiting.sent() == [(8, 0), (8, 8), (4, 8), (0, 4)]
    assert [32 < time < 34 for time in latencies(waiting)] == [True] * 4
    assert waiting.summary["wait_error_s"]["count"] == 4

    pushed = runs["reflexive-push-loss-0"]
    assert pushed.sent() == [(4, 4), (8, 8), (4, 4), (0, 4)]
    assert [0 < time < 33 for time in latencies(pushed)] == [True] * 4

    # Only a forwarder whose entries expire in the scenario's time passes every poll on.
    polled = runs["vanilla-2-cr-loss-0"]
    (polls, _), (passed_on, _), *_ = polled.sent()
    assert polls == passed_on == sum(time // 15 + 1 for time in latencies(polled)) > 4
    assert [time % 15 < 5 for time in latencies(polled)] == [True] * 4

    hasty = runs["vanilla-1-inr-loss-0"]
    failed = 4 - hasty.summary["delivered"]
    assert failed >= 2 and all(time < 4 for time in latencies(hasty))
    assert all(4 * failed <= interests <= 16 for interests, _ in hasty.sent()[:2])

    scenario = ROOT / "experiments/retrieval/delay-tolerant.toml"
    virtual = tmp_path / "virtual"
    assert lora_icn("sim", scenario, "--set=duration=10m", "--out", virtual).returncode == 0
    assert shape(waiting.summary) == shape(json.loads((virtual / "summary.json").read_text()))
    for name, length in ("readings.csv", 60), ("air.pcap", 24):
        assert (waiting.folder / name).read_bytes()[:length] == (virtual / name).read_bytes()[
            :length
        ]

    with (tmp_path / "comparison.csv").open() as file:
        row = next(csv.DictReader(file))
    assert row["experiment"] == "delay-tolerant"
    assert float(row["packets_per_item"]) == float(row["packets_per_item_simulator_mean"]) == 10

    read = ["tshark", "-r", waiting.folder / "wires.pcap", "-T", "fields", "-e", "eth.type"]
    kinds = subprocess.run(read, capture_output=True, text=True, check=True).stdout.split()
    assert len(kinds) >= 32 and set(kinds) == {"0x8624"}


@pytest.mark.long
def test_pushes_and_waits_get_through_ndnd(play):
    runs = play("delay-tolerant reflexive-push --ndnd --loss 0 --transactions 2")
    assert len(runs) == 2
    for run in runs.values():
        assert run.record["forwarder"] == "ndnd"
        assert [run.summary[key] for key in ("produced", "delivered", "wrong")] == [2, 2, 0]


@pytest.mark.long
def test_the_firmware_in_renode_answers_with_wait_and_then_the_temperature(mininet, results):
    # On a busy machine, a host can miss its turn while the boards go on.
    patient = "--set consumer.patience=2m --set drain=3m --speed 20"
    process = mininet(f"delay-tolerant --gateway renode --loss 0 --transactions 1 {patient}")
    assert process.wait(timeout=600) == 0, process.stderr
    run = results("delay-tolerant-loss-0")
    [reading] = run.readings
    # Reading 0 told the consumer where to start. The emulated chip is at 21.00 °C.
    assert (reading["name"], reading["delivered_hex"]) == ("/lora/n1/temp/1", f"{2100:04x}")
    assert run.summary["latency_s"]["mean"] == pytest.approx(latencies(run)[0])
    assert latencies(run)[0] > 32
    assert run.summary["packets_per_item"] is None


def test_the_prompt_reaches_the_node_from_the_consumer_host(mininet):
    process = mininet("delay-tolerant --prompt --speed 20 --set protocol.wait=1s")
    get = "lora-icn get /lora/n1/temp/0 --json --via ether://consumer-eth0"
    process.type(f"consumer until {get}; do sleep 1; done")
    process.wait_for('"name":"/lora/n1/temp/0"')
    process.popen.stdin.close()
    assert process.wait() == 0, process.stderr


def test_a_run_without_a_transaction_fails(mininet):
    process = mininet("reflexive-push --loss 0 --set duration=5s --set drain=1s")
    assert process.wait() == 1
    assert "is incomplete: no reading was asked for or pushed" in process.stderr


@pytest.mark.parametrize(
    "options, cause",
    [
        ("vanilla-4", "one of delay-tolerant, reflexive-push, vanilla-1-cr"),
        ("delay-tolerant --loss 5", "wire.loss"),
        ("delay-tolerant --speed 0", "from 1 to 100"),
        ("delay-tolerant --gateway README.md", "is no serial port"),
        ("delay-tolerant --gateway /dev/null --speed 2", "keeps real time"),
        ("--prompt", "name one experiment"),
        ("examples/outage.toml", "only the simulator has faults"),
        ("examples/fetch.toml", "only the simulator has nodes that fetch"),
        ("examples/lorawan.toml", "speaks no NDN"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_made(mininet, tmp_path, options, cause):
    process = mininet(options)
    assert process.wait() == 2
    assert cause in process.stderr
    assert not list(tmp_path.iterdir())
