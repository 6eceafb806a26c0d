"""Links with delay and loss, relayed in user space.

Many kernels have no netem, and its loss cannot be seeded.
"""

import random
import select
import socket
import struct
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import BinaryIO

NDN = bytes.fromhex("8624")
ETHER_TYPE = slice(12, 14)
LONGEST_FRAME = 2048

# From <asm/socket.h> and <linux/if_ether.h>.
_SO_TIMESTAMPNS = 35
_ETH_P_ALL = 3

_HEARTBEAT_S = 0.02


class Port:
    """A raw socket on an interface of the calling thread's network namespace."""

    def __init__(self, interface: str) -> None:
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._socket.bind((interface, _ETH_P_ALL))
        self.address: bytes = self._socket.getsockname()[4]

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, frame: bytes) -> None:
        try:
            self._socket.send(frame)
        except OSError:
            return  # The interface is down, as after `link ... down` at the prompt.

    def receive(self) -> list[tuple[float, bytes]]:
        """Returns the waiting frames, each with the time at which the kernel received it."""
        frames: list[tuple[float, bytes]] = []
        while True:
            try:
                frame, [(_, _, timestamp)], _, source = self._socket.recvmsg(LONGEST_FRAME, 64)
            except OSError:
                return frames
            if source[2] != socket.PACKET_OUTGOING:
                seconds, nanoseconds = struct.unpack("ll", timestamp)
                frames.append((seconds + nanoseconds / 1e9, frame))


@dataclass(frozen=True)
class Link:
    delay_s: float
    """The delay in each direction, by the wall clock."""
    loss: float


@dataclass
class _Direction:
    exit: Port
    seed: str
    generators: dict[bytes, random.Random] = field(default_factory=dict)

    def draw(self, frame: bytes) -> float:
        """Draws the number that decides whether a frame is lost.

        Each EtherType has its own generator, so other traffic does not change which NDN frames are
        lost.
        """
        kind = frame[ETHER_TYPE]
        if kind not in self.generators:
            self.generators[kind] = random.Random(f"{self.seed} {kind.hex()}")
        return self.generators[kind].random()


class Wires:
    """Joins pairs of interfaces, and captures the NDN frames that are sent, lost ones too."""

    def __init__(
        self, pairs: list[tuple[str, str]], link: Link, seed: int, capture: BinaryIO
    ) -> None:
        self._link = link
        self._directions: dict[Port, _Direction] = {}
        for names in pairs:
            one, other = map(Port, names)
            self._directions[one] = _Direction(other, f"{seed} {names[0]}")
            self._directions[other] = _Direction(one, f"{seed} {names[1]}")
        self._transit: deque[tuple[float, Port, bytes]] = deque()
        self._capture = capture
        capture.write(struct.pack("<IHHQII", 0xA1B2C3D4, 2, 4, 0, LONGEST_FRAME, 1))
        self._lags: list[float] = []
        self._least_lag_s = float("inf")
        self.thread = threading.Thread(target=self._relay, daemon=True)
        self.thread.start()

    def watch_lags(self, least_s: float) -> list[float]:
        """Returns a list to which the relay adds each later lag of `least_s` or more."""
        self._least_lag_s = least_s
        return self._lags

    def _relay(self) -> None:
        while True:
            due = time.time() + _HEARTBEAT_S
            if self._transit:
                due = min(due, self._transit[0][0])
            ready = select.select(self._directions, [], [], max(0, due - time.time()))[0]
            for port in ready:
                for arrival, frame in port.receive():
                    self._enter(self._directions[port], arrival, frame)
            now = time.time()
            if now - due >= self._least_lag_s:
                self._lags.append(now - due)
            while self._transit and self._transit[0][0] <= now:
                _, port, frame = self._transit.popleft()
                port.send(frame)

    def _enter(self, direction: _Direction, arrival: float, frame: bytes) -> None:
        if frame[ETHER_TYPE] == NDN:
            seconds, microseconds = divmod(round(arrival * 1e6), 1_000_000)
            header = struct.pack("<4I", seconds, microseconds, len(frame), len(frame))
            self._capture.write(header + frame)
        if direction.draw(frame) >= self._link.loss:
            self._transit.append((arrival + self._link.delay_s, direction.exit, frame))
