"""What is on the air, judged from air.pcap alone. Each check is also shown to fail."""

import functools
import struct
from dataclasses import replace

import air
import capture
import pytest
from capture import BEACON, COMMAND, GATEWAY

ORDINARY = """
duration = "3h"
nodes = [
    { count = 10, mode = "push", interval = "60s", jitter = "10s" },
    { count = 3, mode = "pull", interval = "60s", jitter = "10s" },
    { mode = "pull", start = "20m", leave = "50m" },
]
"""

# The backlogs take hours to drain, and the nodes lose power while they are at the duty limit.
POWER_CUTS = """
duration = "6h"
radio.loss = 0.1
nodes = [{ count = 4, mode = "push", interval = "30s", payload = 80 }]
faults = [
    { kind = "gateway-off", at = "30m", for = "90m" },
    { kind = "gateway-off", at = "5h", for = "5s" },
    { kind = "node-off", at = "4h", for = "5s", every = "20m" },
]
"""

# More Interests than the gateway may send, since the paper's are not compressed.
GREEDY_CONSUMERS = """
profile = "paper"
duration = "80m"
schedule = { so = 2, mo = 4, bo = 4, cap_reduction = true }
nodes = [{ count = 25, mode = "pull", interval = "10s" }]
"""

# Collisions and loss bring retries in the CAP, which show the backoff.
CROWD = """
duration = "1h"
radio.loss = 0.2
nodes = [{ count = 100, mode = "push", interval = "5m" }]
"""

SCENARIOS = {
    "ordinary": ORDINARY,
    "paper": 'profile = "paper"' + ORDINARY,
    "cap-reduction": "schedule = { so = 2, mo = 4, bo = 5, cap_reduction = true }" + ORDINARY,
    "sf9": "radio.sf = 9" + ORDINARY,
    "crowd": CROWD,
    "power-cuts": POWER_CUTS,
    "greedy-consumers": GREEDY_CONSUMERS,
}
NEGOTIATED = ["ordinary", "cap-reduction", "sf9"]


@pytest.fixture(scope="module")
def pcap(lora_icn, tmp_path_factory):
    @functools.cache
    def simulate(scenario, *options):
        folder = tmp_path_factory.mktemp("air")
        (folder / "scenario.toml").write_text(SCENARIOS[scenario])
        result = lora_icn("sim", folder / "scenario.toml", "--out", folder, *options)
        assert result.returncode == 0, result.stderr
        return folder / "air.pcap"

    return simulate


@pytest.fixture(scope="module")
def frames(pcap):
    @functools.cache
    def read(scenario, *options):
        frames = capture.read(pcap(scenario, *options), sf=9 if scenario == "sf9" else 7)
        assert len(frames) > 1000
        return frames

    return read


@pytest.mark.parametrize(
    ("length", "sf", "ms"), [(5, 7, 30.976), (127, 7, 210.176), (64, 9, 390.144), (32, 11, 987.136)]
)
def test_airtime_is_the_datasheets(length, sf, ms):
    assert capture.airtime(length, sf) == pytest.approx(ms / 1000)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_frame_is_well_formed_with_a_good_fcs(frames, scenario):
    air.check_well_formed(frames(scenario))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_two_slot_frames_overlap(frames, scenario):
    assert len(air.slot_frames(frames(scenario))) > 500
    air.check_no_overlap(frames(scenario))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_sliding_hour_is_over_the_duty_limit(frames, scenario):
    air.check_duty(frames(scenario))


@pytest.mark.parametrize(
    ("scenario", "band"), [("power-cuts", air.UPLINK_BAND), ("greedy-consumers", air.COMMON_BAND)]
)
def test_only_the_duty_ledger_keeps_the_heavy_scenarios_legal(frames, scenario, band):
    def busiest(*options):
        hours = air.busiest_hours(frames(scenario, *options))
        return max(used for (_, where), used in hours.items() if where == band) / band[2]

    assert 0.8 < busiest() <= 1 < busiest("--set", "mac.duty_limit=false")


@pytest.mark.parametrize("scenario", [*NEGOTIATED, "paper"])
def test_frames_keep_to_their_slots_and_uplink_slots_hop(frames, scenario):
    air.check_slot_boundaries(frames(scenario))
    air.check_hopping(frames(scenario))


def test_cap_frames_back_off_at_random(frames):
    air.check_backoff(frames("crowd"))


@pytest.mark.parametrize("scenario", NEGOTIATED)
def test_a_slot_is_allocated_used_and_released(frames, scenario):
    air.check_allocation(frames(scenario))


def test_tshark_notices_a_flipped_bit(pcap, tmp_path):
    data = bytearray(pcap("ordinary").read_bytes())
    order = "<" if data[3] == 0xA1 else ">"
    # The file's header takes 24 bytes, and the first record's 16.
    end = 40 + struct.unpack_from(f"{order}I", data, 32)[0]
    data[end - 3] ^= 1
    (tmp_path / "air.pcap").write_bytes(data[:end])
    with pytest.raises(AssertionError, match="bad FCS"):
        air.check_well_formed(capture.read(tmp_path / "air.pcap"))


def change_first(frames, which, change):
    at = next(n for n, frame in enumerate(frames) if which(frame))
    return [*frames[:at], replace(frames[at], **change(frames[at])), *frames[at + 1 :]]


def is_command(frame):
    return frame.kind == COMMAND


def malformed(frames):
    return change_first(frames, is_command, lambda _: {"complaints": ("Malformed Packet",)})


def second_sender_on_another_channel(frames):
    first = next(filter(air.is_uplink, frames))
    return [*frames, replace(first, start=first.end - 0.001, khz=first.khz + 200, source="0x0099")]


def late_in_its_slot(frames):
    slot = air.Timetable(frames[0]).slot
    return change_first(frames, air.is_uplink, lambda frame: {"start": frame.start + 0.9 * slot})


def burst(frames, like, seconds):
    """Half before and half after a full hour, so that only a sliding hour sees all of it."""
    count = int(seconds / like.airtime) + 1
    return [*frames, *(replace(like, start=7200 + (n - count / 2) / 2) for n in range(count))]


def talkative_node(frames):
    return burst(frames, next(filter(air.is_uplink, frames)), 36)


def talkative_gateway(frames):
    assert (frames[0].kind, frames[0].source) == (BEACON, GATEWAY)
    return burst(frames, frames[0], 360)


def below_the_band(frames):
    return change_first(frames, air.is_uplink, lambda _: {"khz": 864_900})


def no_hopping(frames):
    return [replace(frame, khz=865_100) if air.is_uplink(frame) else frame for frame in frames]


def between_backoff_boundaries(frames):
    return change_first(frames, is_command, lambda frame: {"start": frame.start + 0.01})


def no_backoff(frames):
    """Each retry comes at the third boundary after its copy ends, and is the only one."""
    retries = list(air.retries(frames))
    moved = {retry for _, retry, _ in retries}
    return [frame for frame in frames if frame not in moved] + [
        replace(retry, start=before.start + (before.airtime // 0.02 + 3) * 0.02)
        for before, retry, _ in retries
        if before not in moved
    ]


def without_handshakes(allocate):
    commands = (air.GTS_REQUEST, air.GTS_RESPONSE, air.GTS_NOTIFY)
    return lambda frames: [
        frame
        for frame in frames
        if frame.command not in commands or air.Handshake.of(frame).allocate != allocate
    ]


def sending_after_the_release(frames):
    leaver = [frame for frame in frames if frame.command == air.GTS_NOTIFY][-1].source
    last = [frame for frame in frames if air.is_uplink(frame) and frame.source == leaver][-1]
    beacons = [frame.start for frame in frames if frame.kind == BEACON]
    before = max(start for start in beacons if start < last.start)
    return [*frames, replace(last, start=last.start - before + beacons[-1])]


@pytest.mark.parametrize(
    ("doctor", "check", "message"),
    [
        (malformed, air.check_well_formed, "is malformed"),
        (second_sender_on_another_channel, air.check_no_overlap, "overlaps"),
        (late_in_its_slot, air.check_slot_boundaries, "outside its slot"),
        (talkative_node, air.check_duty, "over the duty limit from 865000"),
        (talkative_gateway, air.check_duty, "0x0000 is over the duty limit from 869400"),
        (below_the_band, air.check_duty, "outside both sub-bands"),
        (no_hopping, air.check_hopping, "wrong channel"),
        (between_backoff_boundaries, air.check_backoff, "off the backoff boundaries"),
        (no_backoff, air.check_backoff, "no random backoff"),
        (without_handshakes(allocate=True), air.check_allocation, "does not hold"),
        (without_handshakes(allocate=False), air.check_allocation, "no slot was allocated"),
        (sending_after_the_release, air.check_allocation, "does not hold"),
    ],
)
def test_each_check_fails_on_doctored_frames(frames, doctor, check, message):
    sound = frames("crowd" if check is air.check_backoff else "ordinary")
    check(sound)
    doctored = sorted(doctor(sound), key=lambda frame: frame.start)
    with pytest.raises(AssertionError, match=message):
        check(doctored)
