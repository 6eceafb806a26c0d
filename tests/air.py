"""The rules of the air, as checks on a list of captured frames.

The arithmetic follows IEEE 802.15.4, ETSI EN 300 220 and docs/reference/mac.md, and shares
nothing with the MAC. Each check raises AssertionError at the first frame that breaks its rule.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, pairwise

from capture import ACK, BEACON, COMMAND, COMMON_KHZ, DATA, GATEWAY

HOUR = 3600
# Lowest and highest frequency in kHz, and the seconds that one transmitter may use in any hour.
UPLINK_BAND = (865_000, 868_000, 36)
COMMON_BAND = (869_400, 869_650, 360)
HALF_CHANNEL_KHZ = 62.5
HOPPING = [16, 17, 23, 18, 15, 25, 22, 19, 11, 12, 13, 24, 14, 20, 21]
ASSOCIATION_RESPONSE, GTS_REQUEST, GTS_RESPONSE, GTS_NOTIFY = range(0x14, 0x18)
# Seconds by which a device's idea of the time may differ from the gateway's.
TOLERANCE = 0.004
# tshark names DSME's IE and commands, but has no dissectors for their fields.
EXPECTED_COMPLAINTS = {"Unsupported IE ID", "Unsupported Command ID"}


def little(data):
    return int.from_bytes(data, "little")


class Timetable:
    """The slots that follow a beacon."""

    def __init__(self, beacon):
        fields = beacon.descriptor
        after_pending = fields[3 + 2 * (fields[2] & 7) :]
        hopping = after_pending[13 + little(after_pending[11:13]) :]
        so, mo = fields[0] >> 4, after_pending[0] & 15
        symbol = little(beacon.payload[7:9]) / 1e6 if beacon.payload[6] & 0x80 else 0.001
        self.start = beacon.start
        self.slot = 60 * 2**so * symbol
        self.backoff_period = 20 * symbol
        self.superframes_per_cycle = 2 ** (mo - so)
        self.cap_reduction = bool(after_pending[0] & 0x40)
        self.hop = hopping[1] + little(hopping[2:4])

    def position(self, time):
        """The superframe since the beacon, the slot in that, and the seconds into the slot."""
        slots, offset = divmod(time - self.start + TOLERANCE, self.slot)
        return *divmod(int(slots), 16), offset - TOLERANCE

    def gts(self, time):
        """The superframe in its cycle and the GTS id, or None in a beacon slot or CAP."""
        superframe, slot, _ = self.position(time)
        superframe %= self.superframes_per_cycle
        first = 1 if self.cap_reduction and superframe > 0 else 9
        return (superframe, slot - first) if slot >= first else None

    def uplink_khz(self, time):
        stride = 15 if self.cap_reduction else 7
        index = self.position(time)[0] * stride + self.gts(time)[1] + self.hop
        return 865_100 + 200 * (HOPPING[index % 15] - 11)

    def cap_time(self, time):
        """The seconds since the start of the superframe's CAP."""
        _, slot, offset = self.position(time)
        return (slot - 1) * self.slot + offset


def timed(frames):
    """Each frame but the beacons, with the timetable of the last beacon before it."""
    timetable = None
    for frame in frames:
        if frame.kind == BEACON:
            timetable = Timetable(frame)
        else:
            assert timetable, f"{frame} comes before any beacon"
            yield frame, timetable


def is_uplink(frame):
    return frame.khz != COMMON_KHZ


def slot_frames(frames):
    return [frame for frame, table in timed(frames) if is_uplink(frame) or table.gts(frame.start)]


def check_well_formed(frames):
    for frame in frames:
        assert frame.fcs_ok, f"{frame} has a bad FCS"
        complaints = set(frame.complaints) - EXPECTED_COMPLAINTS
        assert not complaints, f"{frame} is malformed: {complaints}"
        assert frame.kind in (BEACON, DATA, ACK, COMMAND), f"{frame} is malformed: unknown type"
        assert frame.source and frame.length <= 127, f"{frame} is malformed: no source, or too long"


def check_no_overlap(frames):
    """On any two channels, since the gateway has one radio."""
    for first, second in pairwise(slot_frames(frames)):
        assert first.end <= second.start, f"{first} overlaps {second}"


def check_slot_boundaries(frames):
    """A slot frame keeps to one GTS, and any other frame to one CAP."""
    for frame, table in timed(frames):
        _, slot, offset = table.position(frame.start)
        if table.gts(frame.start):
            fits = frame.kind == DATA and offset >= 0 and offset + frame.airtime <= table.slot
        else:
            in_time = table.cap_time(frame.start) + frame.airtime <= 8 * table.slot
            fits = slot > 0 and in_time and not is_uplink(frame)
        assert fits, f"{frame} is outside its slot or CAP"


def band_of(frame):
    for band in (UPLINK_BAND, COMMON_BAND):
        if band[0] + HALF_CHANNEL_KHZ <= frame.khz <= band[1] - HALF_CHANNEL_KHZ:
            return band
    raise AssertionError(f"{frame} is outside both sub-bands")


def transmitters(frames):
    """Each frame with its sender. A node is known by its EUI-64, since a restarted gateway gives
    out short addresses anew, and the gateway by its short address."""
    known = {}
    for frame in frames:
        if frame.command == ASSOCIATION_RESPONSE:
            known[frame.source] = GATEWAY
            known[f"0x{little(frame.payload[:2]):04x}"] = frame.destination
        yield frame, known.get(frame.source, frame.source)


def busiest_hours(frames):
    """For each transmitter and sub-band, the most seconds on the air in any sliding hour."""
    sent = defaultdict(list)
    for frame, sender in transmitters(frames):
        sent[sender, band_of(frame)].append(frame)
    return {key: _busiest_hour(own) for key, own in sent.items()}


def _busiest_hour(frames):
    # Some busiest hour begins with a frame. One that it cuts short is counted whole.
    starts = [frame.start for frame in frames]
    total = [0, *accumulate(frame.airtime for frame in frames)]
    return max(total[bisect_left(starts, at + HOUR)] - total[n] for n, at in enumerate(starts))


def check_duty(frames):
    for (sender, (low, _, limit)), used in busiest_hours(frames).items():
        assert used <= limit, f"{sender} is over the duty limit from {low} kHz: {used:.2f} s"


def check_hopping(frames):
    """Uplink frames follow the hopping sequence, and a node that sends often uses all of it."""
    channels = defaultdict(list)
    for frame, table in timed(frames):
        if frame.source != GATEWAY and table.gts(frame.start):
            assert frame.khz == table.uplink_khz(frame.start), f"{frame} is on the wrong channel"
            channels[frame.source].append(frame.khz)
    frequent = [set(used) for used in channels.values() if len(used) >= 100]
    assert frequent and all(len(used) == 15 for used in frequent), "some channel is never used"


def contending(frames):
    """The frames that are sent by CSMA-CA, with their timetables."""
    return [(f, table) for f, table in timed(frames) if f.kind != ACK and not table.gts(f.start)]


def retries(frames):
    """Each CAP frame that a node repeats in the same CAP, after the copy that went before."""
    last = {}
    for frame, table in contending(frames):
        before, last[frame.source] = last.get(frame.source), frame
        if (
            before
            and frame.destination == GATEWAY
            and (before.sequence, before.payload) == (frame.sequence, frame.payload)
            and frame.start - before.start <= table.cap_time(frame.start)
        ):
            yield before, frame, table


def check_backoff(frames):
    """CAP frames start on backoff boundaries, a random number of periods after they are ready.

    The air shows when a retry is ready: just after the copy that was not acknowledged.
    """
    for frame, table in contending(frames):
        offset = (table.cap_time(frame.start) + TOLERANCE) % table.backoff_period
        assert offset <= 2 * TOLERANCE, f"{frame} is off the backoff boundaries"
    waits = [
        int((retry.start - before.end) / table.backoff_period)
        for before, retry, table in retries(frames)
    ]
    assert len(set(waits)) >= 5, f"no random backoff in waits of {waits} periods"
    assert min(waits) >= 2, "a retry left no time to assess the channel twice"


@dataclass(frozen=True)
class Handshake:
    """What the three commands of a GTS handshake agree on."""

    node: str
    allocate: bool
    downlink: bool
    gts: tuple[int, int]

    @classmethod
    def of(cls, frame):
        body = frame.payload
        node = f"0x{little(body[1:3]):04x}" if frame.command == GTS_RESPONSE else frame.source
        gts = little(body[6:8]), little(body[8:10]).bit_length() - 1
        return cls(node, body[0] & 7 == 1, bool(body[0] & 8), gts)


def check_allocation(frames):
    """A node sends only in a slot between its allocation and its release. At least one slot goes
    through all of that, with request, response and notify each time."""
    asked, granted, held, used, released = set(), set(), set(), set(), set()
    for frame, table in timed(frames):
        if is_uplink(frame):
            slot = frame.source, table.gts(frame.start)
            assert slot in held, f"{frame} is in a slot that its sender does not hold"
            used.add(slot)
        elif frame.command in (GTS_REQUEST, GTS_RESPONSE, GTS_NOTIFY):
            handshake = Handshake.of(frame)
            slot = handshake.node, handshake.gts
            if frame.command == GTS_REQUEST:
                asked.add(handshake)
            elif frame.command == GTS_RESPONSE:
                assert handshake in asked, f"{frame} answers no request"
                if frame.payload[0] >> 5 == 0:
                    granted.add(handshake)
            else:
                assert handshake in granted, f"{frame} confirms what was never granted"
                if handshake.downlink:
                    continue
                if handshake.allocate:
                    held.add(slot)
                else:
                    held.discard(slot)
                    released.add(slot)
    assert used & released, "no slot was allocated, used and released"
