"""`lora-icn decode` on captures, against tshark and what the simulator saw outside the stack."""

import csv
import json
import re
import shutil
import subprocess

import capture
import pytest

# Runs, fragments, a node that signs, Interests, commands, an update, and a restart of the gateway,
# after which the nodes have other addresses and keys.
SCENARIO = """
duration = "70m"
radio.loss = 0.05
nodes = [
    { count = 3 },
    { mode = "pull" },
    { payload = 300, interval = "10m" },
    { sign = "node", interval = "5m" },
]
faults = [{ kind = "gateway-off", at = "15m", for = "2m" }]
commands = [{ at = "35m", nodes = ["n1"], set = "interval=5m" }]
updates = [{ at = "40m", size = 2000 }]
"""


@pytest.fixture(scope="module")
def simulate(lora_icn, tmp_path_factory):
    def run(text):
        folder = tmp_path_factory.mktemp("run")
        (folder / "site.toml").write_text(text)
        result = lora_icn("sim", folder / "site.toml", "--out", folder)
        assert result.returncode == 0, result.stderr
        return folder / "air.pcap"

    return run


@pytest.fixture(scope="module")
def decode(lora_icn):
    def run(*args, status=0):
        result = lora_icn("decode", *args, "--json")
        assert result.returncode == status, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    return run


@pytest.fixture(scope="module")
def air(simulate):
    return simulate(SCENARIO)


@pytest.fixture(scope="module")
def frames(air, decode):
    frames, log = decode(air)
    assert "WARN" not in log
    return frames


def messages(frames, *kinds):
    found = (each for frame in frames for each in frame["messages"])
    return [each for each in found if not kinds or each["type"] in kinds]


def assert_has_every_delivered_reading(frames, air):
    seen = {(each["name"], each["raw"]) for each in messages(frames, "reading")}
    rows = list(csv.DictReader((air.parent / "readings.csv").open()))
    delivered = {(row["name"], row["produced_hex"]) for row in rows if row["delivered_s"]}
    produced = {(row["name"], row["produced_hex"]) for row in rows}
    assert len(delivered) > 20
    assert delivered <= {each for each in seen if "/health/" not in each[0]} <= produced


def test_every_reading_is_decrypted_reassembled_and_named(frames, air):
    assert_has_every_delivered_reading(frames, air)
    readings = messages(frames, "reading")
    assert any(len(each["raw"]) == 600 for each in readings)
    assert {each["name"].split("/")[2] for each in readings if each["signed"]} == {"n6"}
    # The update restarts the nodes.
    assert {each["value"]["boot"] for each in readings if "/health/" in each["name"]} == {1, 2}


@pytest.mark.parametrize("setting", ['profile = "paper"', "protocol.security = false"])
def test_an_open_network_needs_no_keys(simulate, decode, setting):
    air = simulate(f'duration = "30m"\n{setting}\nnodes = [{{}}, {{ mode = "pull" }}]')
    frames, log = decode(air)
    assert "WARN" not in log
    assert_has_every_delivered_reading(frames, air)


def test_headers_are_as_tshark_reads_them(frames, air):
    kinds = {"beacon": 0, "data": 1, "ack": 2, "command": 3}
    theirs = capture.read(air)
    for ours, frame in zip(sorted(frames, key=lambda it: it["time_s"]), theirs, strict=True):
        assert ours["time_s"] == pytest.approx(frame.start, abs=1e-7)
        assert (ours["frequency_hz"], ours["length"]) == (frame.khz * 1000, frame.length)
        assert (kinds[ours["type"]], ours["from"]) == (frame.kind, frame.source)
        assert ours.get("sequence", ours.get("number")) % 256 == frame.sequence
        assert ours.get("counter") == frame.counter


def test_beacons_give_the_schedule_and_acknowledge_slots_that_were_used(frames):
    used, acknowledged, last = set(), 0, None
    for frame in frames:
        if frame["type"] != "beacon":
            used.add(frame.get("gts"))
            continue
        assert set(frame.get("acks", [])) <= used
        if last and (last["epoch"], last["number"] + 1) == (frame["epoch"], frame["number"]):
            interval = 960 * 2 ** frame["bo"] * frame["symbol_us"] / 1e6
            assert frame["time_s"] - last["time_s"] == pytest.approx(interval, rel=1e-3)
        used, acknowledged, last = set(), acknowledged + len(frame.get("acks", [])), frame
    assert acknowledged > 100


def test_joining_commands_and_updates_are_named(frames):
    assert {each["type"] for each in messages(frames)} >= {
        *("association-request", "association-response", "registration", "grant", "interest"),
        *("gts-request", "gts-response", "gts-notify", "announcement", "roll", "block", "report"),
    }
    steps = {each["step"] for each in messages(frames, "handshake")}
    assert steps >= {"edhoc-1", "edhoc-2", "edhoc-3", "edhoc-4", "resume", "resumed"}
    assert {(each["method"], each["interval_s"]) for each in messages(frames, "call")} == {
        ("set", 300)
    }
    assert {each["outcome"] for each in messages(frames, "return")} == {"applied"}
    assert {each["length"] for each in messages(frames, "manifest")} == {2000}


def test_the_text_has_a_line_for_each_frame_and_each_message(lora_icn, air, frames):
    text = lora_icn("decode", air).stdout
    assert len(text.splitlines()) == len(frames) + len(messages(frames))
    assert re.search(r"data node=n1 .*\n +reading name=/lora/n1/temp/0 .*value=[\d.]+ °C\n", text)


def test_without_keys_headers_and_beacons_remain(air, frames, decode, tmp_path):
    moved = shutil.copy(air, tmp_path)
    locked, log = decode(moved)
    assert "--keys" in log and not messages(locked, "reading", "unreadable")
    assert [it.get("acks") for it in locked] == [it.get("acks") for it in frames]
    assert {it.get("security") for it in locked} == {None, "no-key"}
    assert decode(moved, "--keys", air.parent / "wireshark")[0] == frames


def test_keys_are_read_as_editors_save_them_or_their_line_is_named(air, frames, decode, tmp_path):
    keys = shutil.copytree(air.parent / "wireshark", tmp_path / "keys")
    table = keys / "ieee802154_keys"
    table.write_text("\ufeff# Saved by Wireshark\n\n" + table.read_text(), newline="\r\n")
    assert decode(air, "--keys", keys)[0] == frames
    table.write_text('\n"00","0","No hash"\n')
    assert "ieee802154_keys: line 2" in decode(air, "--keys", keys, status=2)[1]


@pytest.mark.parametrize("form", ["pcapng", "nsecpcap"])
def test_a_capture_that_wireshark_has_saved_reads_the_same(air, frames, decode, form):
    subprocess.run(["editcap", "-F", form, air, air.with_name(form)], check=True)
    assert decode(air.with_name(form))[0] == frames


def test_a_capture_that_starts_late_says_what_it_lacks(air, decode):
    subprocess.run(["editcap", "-r", air, air.with_name("late.pcap"), "700-800"], check=True)
    found = messages(decode(air.with_name("late.pcap"))[0], "unreadable")
    assert found and all("registration" in each["why"] for each in found)


def test_damage_costs_only_the_frames_that_it_hits(air, frames, decode):
    whole, copy = air.read_bytes(), air.with_name("copy.pcap")
    copy.write_bytes(whole[:-3])
    shown, log = decode(copy, status=2)
    assert shown == frames[:-1] and f"after frame {len(shown)}: it is cut short" in log
    copy.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    shown, log = decode(copy)
    assert shown[:-1] == frames[:-1] and shown[-1]["type"] == "unreadable" and "1 of them" in log


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda whole: b"", "not a pcap"),
        (lambda whole: b"name,produced_s\n" * 9, "not a pcap"),
        (lambda whole: whole[:20] + bytes([1, 0, 0, 0]) + whole[24:], "link type is 1,"),
        (lambda whole: whole[:20] + bytes([14, 1, 0, 0]) + whole[24:], "LoRaWAN"),
        (lambda whole: whole[:28] + b"\xff" * 4 + whole[32:], "damaged"),
        (None, "No such file"),
    ],
)
def test_another_file_is_refused_with_its_cause(air, decode, tmp_path, change, words):
    if change:
        (tmp_path / "other.pcap").write_bytes(change(air.read_bytes()))
    shown, log = decode(tmp_path / "other.pcap", status=2)
    assert shown == [] and words in log
