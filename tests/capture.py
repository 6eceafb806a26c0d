"""Reads air.pcap with tshark. Nothing here comes from the simulator or the MAC's own code."""

import math
import subprocess
from dataclasses import dataclass

BEACON, DATA, ACK, COMMAND = range(4)
GATEWAY = "0x0000"
COMMON_KHZ = 869_525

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

    @property
    def end(self):
        return self.start + self.airtime

    def __repr__(self):
        return f"<type {self.kind} from {self.source} at {self.start:.3f} s on {self.khz} kHz>"


def read(path, sf=7):
    """The frames in order of their start. A capture does not record the spreading factor."""
    argv = ["tshark", "-r", path, "--disable-protocol", "6lowpan", "-T", "fields"]
    argv += ["-E", "aggregator=|", *(f"-e{field}" for field in FIELDS)]
    output = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    frames = [_frame(line.split("\t"), sf) for line in output.splitlines()]
    return sorted(frames, key=lambda frame: frame.start)


def _frame(row, sf):
    time, khz, length, kind, sequence, src16, src64, dst16, dst64, command, *rest = row
    descriptor, payload, fcs_ok, complaints = rest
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
    )


def _number(text):
    return int(text, 0) if text else None


def _bytes(text):
    return bytes.fromhex(text.split("|")[0].replace(":", ""))
