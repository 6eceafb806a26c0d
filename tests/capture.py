"""Reads air.pcap with tshark. Nothing here comes from the simulator or the MAC's own code."""

import csv
import math
import os
import subprocess
from dataclasses import dataclass

BEACON, DATA, ACK, COMMAND = range(4)
GATEWAY = "0x0000"
COMMON_KHZ = 869_525

# Dissectors that guess whether a payload is theirs.
GUESSERS = ["6lowpan", "lwm", "zbee_nwk", "zbee_nwk_gp"]

FIELDS = [
    "frame.time_epoch",
    "wpan-tap.ch_freq",
    "wpan-tap.data_length",
    "wpan.frame_type",
    "wpan.seq_no",
    "wpan.src16",
    "wpan.src64",
    "wpan.dst16",
    "wpan.dst64",
    "wpan.cmd",
    "wpan.ie.unknown_content",
    "data.data",
    "wpan.fcs_ok",
    "_ws.expert.message",
    "wpan.aux_sec.frame_counter",
    "wpan.key_number",
]


def airtime(length, sf):
    """Seconds, at 125 kHz and coding rate 4/5, with 8 preamble symbols, a header and a CRC."""
    bits_per_block = 4 * (sf - 2 if sf >= 11 else sf)
    blocks = max(0, math.ceil((8 * length - 4 * sf + 28 + 16) / bits_per_block))
    return (8 + 4.25 + 8 + 5 * blocks) * 2**sf / 125_000


@dataclass(frozen=True)
class Frame:
    start: float
    airtime: float
    khz: int
    length: int
    kind: int | None
    sequence: int | None
    source: str
    destination: str
    command: int | None
    # A beacon's DSME PAN descriptor, which tshark names but does not take apart.
    descriptor: bytes
    payload: bytes
    fcs_ok: bool
    complaints: tuple[str, ...]
    # Of a secured frame: its counter, and if its tag is right, the key and the sender's EUI-64.
    counter: int | None
    key: str | None
    sender: str

    @property
    def end(self):
        return self.start + self.airtime

    def __repr__(self):
        return f"<type {self.kind} from {self.source} at {self.start:.3f} s on {self.khz} kHz>"


def read(path, sf=7, keys=True):
    """The frames in order of their start. A capture does not record the spreading factor.

    With `keys`, each is read under the first of the Wireshark profiles beside it that decrypts it.
    """
    folder = path.parent / "wireshark"
    profiles = [folder, *folder.glob("profiles/*")] if keys and folder.exists() else [None]
    readings = zip(*(_read(path, sf, profile) for profile in profiles), strict=True)
    frames = [next((frame for frame in same if frame.key), same[0]) for same in readings]
    return sorted(frames, key=lambda frame: frame.start)


def _read(path, sf, profile):
    argv = ["tshark", "-r", path, "-T", "fields", "-E", "aggregator=|"]
    argv += [f"-e{field}" for field in FIELDS]
    keys, folder = [], profile or path.parent / "no-configuration"
    if profile:
        keys = [
            row[0] for row in csv.reader((profile / "ieee802154_keys").read_text().splitlines())
        ]
    else:
        argv += [f"--disable-protocol={name}" for name in GUESSERS]
    if folder.parent.name == "profiles":
        argv += ["-C", folder.name]
        folder = folder.parent.parent
    env = os.environ | {"WIRESHARK_CONFIG_DIR": str(folder)}
    output = subprocess.run(argv, capture_output=True, text=True, check=True, env=env).stdout
    return [_frame(line.split("\t"), sf, keys) for line in output.splitlines()]


def _frame(row, sf, keys):
    time, khz, length, kind, sequence, src16, src64, dst16, dst64, command, *rest = row
    descriptor, payload, fcs_ok, complaints, counter, key = rest
    return Frame(
        start=float(time),
        airtime=airtime(int(length), sf),
        khz=round(float(khz)),
        length=int(length),
        kind=_number(kind),
        sequence=_number(sequence),
        source=src16 or src64,
        destination=dst16 or dst64,
        command=_number(command),
        descriptor=_bytes(descriptor),
        payload=_bytes(payload),
        fcs_ok=fcs_ok in ("1", "True"),
        complaints=tuple(filter(None, complaints.split("|"))),
        counter=_number(counter),
        key=keys[int(key)] if key else None,
        sender=src64,
    )


def _number(text):
    return int(text, 0) if text else None


def _bytes(text):
    return bytes.fromhex(text.split("|")[0].replace(":", ""))
