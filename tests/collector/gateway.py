"""The gateway's side of reflexive push, from docs/reference/protocol.md and not our code.

It can push faster than any radio, lose what a test tells it to, and say anything of its health.
"""

import contextlib
import hashlib
import io
import os
import select
import socket
import threading
import time

from ndn.encoding import parse_tl_num
from support import wait_until

RETRY_S = 0.5
WINDOW = 32
POWER_ON, WATCHDOG = 1, 3


def tlv(kind, value=b""):
    if isinstance(value, int):
        value = value.to_bytes(next(size for size in (1, 2, 4, 8) if value < 256**size))
    length = bytes([len(value)]) if len(value) < 253 else b"\xfd" + len(value).to_bytes(2)
    return bytes([kind]) + length + value


def fields(wire):
    stream, found = io.BytesIO(wire), {}
    while kind := stream.read(1):
        length, size = parse_tl_num(wire, stream.tell())
        found[kind[0]] = stream.read(size + length)[size:]
    return found


def components(name):
    return b"".join(tlv(8, word.encode()) for word in name.strip("/").split("/"))


def data(name, content, meta=b""):
    signed = tlv(7, name) + tlv(20, meta) + tlv(21, content) + tlv(22, tlv(27, 0))
    return tlv(6, signed + tlv(23, hashlib.sha256(signed).digest()))


def sdnv(*numbers):
    wire = b""
    for number in numbers:
        shifts = range(7 * ((number.bit_length() - 1) // 7), 0, -7)
        wire += bytes([number >> shift & 0x7F | 0x80 for shift in shifts] + [number & 0x7F])
    return wire


def counted(value):
    return sdnv(len(value)) + value


def now_ms():
    return time.time_ns() // 1_000_000


def reading(name, value, utc_ms=None, unit="°C"):
    """Hundredths of the unit if the value is a number, else text."""
    is_text = isinstance(value, str)
    content = value.encode() if is_text else value.to_bytes(2, signed=True)
    form = (b"\x01\x00" if is_text else b"\x03\xfe") + counted(unit.encode())
    return name, data(components(name), content, tlv(128, utc_ms or now_ms()) + tlv(134, form))


def node_health(name, temp=(0, 0), supply_mv=3000, cause=POWER_ON, up=0, down=1, utc_ms=None):
    """`temp` is the oldest and the next number of that stream, which is sampled each minute."""
    number = int(name.rsplit("/", 1)[1])
    uptime_ms = 3_600_000 * (number + 1)
    report = b"\x01" + sdnv(1, uptime_ms, cause, supply_mv + 1, 0, 0, 0, uptime_ms // 900)
    report += counted(bytes([0x11, up, 1, 0, down, 2, 0])) + b"\x02"
    report += counted(b"temp") + b"\x00" + sdnv(60_000, 0, *temp, 0, 0)
    report += counted(b"health") + b"\x00" + sdnv(3_600_000, 0, 0, number + 1, 0, 0)
    return name, data(components(name), report, tlv(128, utc_ms or now_ms()))


def gateway_health(prefix, nodes, airtime_s):
    """After its first hour, with the paper's schedule."""
    name = f"{prefix}/health/{now_ms() // 60_000}"
    report = b"\x81" + sdnv(1, 3_600_000, POWER_ON, 300_000, nodes, 0, 1000 * airtime_s)
    report += sdnv(1000) + bytes([3, 5, 5, 0, 7, 0])
    return name, data(components(name), report, tlv(128, now_ms()))


class Gateway:
    """Listens at `uri` like a forwarder, and offers each reading until it is acknowledged."""

    def __init__(self, prefix="/lora/gw"):
        self.prefix = prefix
        self.acknowledged = []
        # The stream, first number and count in the latest acknowledgement.
        self.missing = None
        self.fetches = 0
        self.lost_acknowledgements = 0
        self.loses_acknowledgements = False
        # Every offer, the places of those under way, and the place for each reflexive prefix.
        self._queue, self._open, self._places = [], set(), {}
        self._server = socket.create_server(("127.0.0.1", 0))
        self.uri = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self._closed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, readings, rssi=-87, snr=9):
        quality = rssi.to_bytes(2, signed=True) + snr.to_bytes(1, signed=True)
        self._queue += [(name, wire, quality) for name, wire in readings]

    def push(self, *readings, **quality):
        """Offer readings, and wait until all that were ever offered are acknowledged."""
        self.offer(readings, **quality)
        wait_until(lambda: not self.backlog, "acknowledgements")

    @property
    def backlog(self):
        return len(self._queue) - len(self.acknowledged)

    def close(self):
        self._closed = True
        self._thread.join()
        self._server.close()

    def _run(self):
        while not self._closed:
            if select.select([self._server], [], [], 0.02)[0]:
                with self._server.accept()[0] as self._peer, contextlib.suppress(ConnectionError):
                    self._peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._serve()

    def _serve(self):
        unread, retry = b"", 0
        while not self._closed:
            if time.monotonic() > retry:
                retry = time.monotonic() + RETRY_S
                for place in self._open:
                    self._trigger(place)
            while len(self._open) < min(WINDOW, self.backlog):
                place = len(self.acknowledged) + len(self._open)
                self._open.add(place)
                self._trigger(place)
            if select.select([self._peer], [], [], 0.01)[0]:
                if not (received := self._peer.recv(65536)):
                    return
                unread += received
                # Nothing that the collector sends is long enough to need a longer length field.
                while len(unread) > 1 and len(unread) >= (end := 2 + unread[1]):
                    packet, unread = unread[:end], unread[end:]
                    self._receive(packet[0] == 5, fields(packet[2:]))

    def _trigger(self, place):
        prefix = tlv(240, os.urandom(16))
        self._places[prefix] = place
        name, _, quality = self._queue[place]
        where = tlv(7, components(name)) + tlv(128, components(self.prefix))
        parameters = tlv(36, where + tlv(130, quality))
        digest = tlv(2, hashlib.sha256(parameters).digest())
        name = components(f"{self.prefix.split('/')[1]}/sink/push") + prefix + digest
        self._peer.sendall(tlv(5, tlv(7, name) + tlv(10, os.urandom(4)) + parameters))

    def _receive(self, is_interest, packet):
        name = packet[7]
        place = self._places.get(tlv(240, fields(name).get(240, b"")))
        if name.startswith(components("localhost")):
            self._peer.sendall(data(name, tlv(101, tlv(102, 200) + tlv(103, b"OK"))))
        elif place not in self._open:
            pass
        elif is_interest:
            self.fetches += 1
            self._peer.sendall(data(name, self._queue[place][1], tlv(24, 9003)))
        elif self.loses_acknowledgements:
            self.lost_acknowledgements += 1
        else:
            said = fields(packet.get(21, b""))
            numbers = [int.from_bytes(said[kind]) for kind in (134, 136) if said]
            self.missing = (said[132].decode(), *numbers) if said else None
            self._open.remove(place)
            self.acknowledged.append(self._queue[place][0])
