"""What air.pcap shows with its keys and without them. tshark's CCM* is the judge of ours."""

import csv
import functools
import struct
from binascii import crc_hqx

import capture
import pytest
from capture import ACK, BEACON, COMMAND, DATA

# Values this long are random, so none turns up by chance.
SITE = """
duration = "1h"
site = "orchard"
nodes = [{ count = 11, payload = 16, interval = "3m" }, { mode = "pull", payload = 16 }]
"""

# A revocation changes the group key at 50 minutes. The cuts come in the middle of traffic.
EVENTFUL = """
duration = "2h"
radio.loss = 0.1
nodes = [{ count = 3 }, { count = 2, mode = "pull" }, { leave = "10m" }, { start = "15m" }]
faults = [
    { kind = "revoke", at = "20m", nodes = "n1" },
    { kind = "node-off", at = "55m", for = "1s", every = "25m" },
    { kind = "gateway-off", at = "70m", for = "1s" },
    { kind = "gateway-replace", at = "95m" },
]
"""

# What every message of a handshake starts with, and what a fragment of one does.
HANDSHAKE = tuple(bytes([0xFE, dispatch]) for dispatch in range(0x90, 0x98))
FRAGMENTS = (0xC0, 0xE0)
ASSOCIATION = (0x13, 0x14)


@pytest.fixture(scope="module")
def out(lora_icn, tmp_path_factory):
    @functools.cache
    def simulate(scenario, *options):
        folder = tmp_path_factory.mktemp("air")
        (folder / "scenario.toml").write_text(scenario)
        result = lora_icn("sim", folder / "scenario.toml", "--out", folder, *options)
        assert result.returncode == 0, result.stderr
        return folder

    return simulate


@pytest.fixture(scope="module")
def eventful(out):
    return capture.read(out(EVENTFUL) / "air.pcap")


def secured(frames):
    return [frame for frame in frames if frame.counter is not None]


def test_tshark_decrypts_and_authenticates_every_secured_frame(eventful):
    assert [frame for frame in secured(eventful) if not frame.key] == []
    assert {frame.kind for frame in secured(eventful)} == {BEACON, DATA, ACK, COMMAND}
    # The first gateway's two, one after its restart, and the spare's.
    assert len({frame.key for frame in eventful if frame.kind == BEACON}) == 4


def test_only_the_steps_of_joining_are_open(eventful):
    for frame in eventful:
        if frame.counter is None and frame.kind != ACK and frame.command not in ASSOCIATION:
            assert frame.kind == DATA and frame.khz == capture.COMMON_KHZ, frame
            assert frame.payload.startswith(HANDSHAKE) or frame.payload[0] & 0xF8 in FRAGMENTS


def test_no_nonce_repeats_across_power_cuts(eventful):
    nonces = [(frame.key, frame.sender, frame.counter) for frame in secured(eventful)]
    assert len(set(nonces)) == len(nonces) > 1000
    # Counters do start over, so it is the new keys that keep nonces apart.
    assert len({nonce[1:] for nonce in nonces}) < 0.7 * len(nonces)


def test_tshark_refuses_a_secured_frame_with_a_flipped_bit(out, tmp_path):
    def reflect(data):
        return bytes(int(f"{byte:08b}"[::-1], 2) for byte in data)

    data = bytearray((out(SITE) / "air.pcap").read_bytes())
    # The file's header takes 24 bytes, a record's 16, and the TAP header 20.
    start, end = 60, 40 + struct.unpack_from("<I", data, 32)[0]
    (tmp_path / "wireshark").symlink_to(out(SITE) / "wireshark")
    for flip in (0, 1):
        data[end - 7] ^= flip
        data[end - 2 : end] = reflect(crc_hqx(reflect(data[start : end - 2]), 0).to_bytes(2))
        (tmp_path / "air.pcap").write_bytes(data[:end])
        [beacon] = capture.read(tmp_path / "air.pcap")
        assert beacon.fcs_ok and bool(beacon.key) != bool(flip)


def secrets(folder):
    """Every value, and the names that are too long to turn up by chance."""
    with (folder / "readings.csv").open() as table:
        values = [bytes.fromhex(row["produced_hex"]) for row in csv.DictReader(table)]
    assert len(values) > 200
    return [*values, b"orchard", b"temp", b"n10", b"n11", b"n12"]


def test_values_and_names_are_visible_only_with_the_keys(out):
    folder = out(SITE)
    raw = (folder / "air.pcap").read_bytes()
    assert [secret for secret in secrets(folder) if secret in raw] == []
    assert not any(frame.key for frame in capture.read(folder / "air.pcap", keys=False))
    plain = b"".join(frame.payload for frame in capture.read(folder / "air.pcap"))
    assert [secret for secret in secrets(folder) if secret not in plain] == []


def test_without_security_they_are_all_visible(out):
    folder = out(SITE, "--set", "protocol.security=false")
    raw = (folder / "air.pcap").read_bytes()
    assert [secret for secret in secrets(folder) if secret not in raw] == []
    assert not (folder / "wireshark").exists()
