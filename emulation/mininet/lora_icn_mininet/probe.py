"""Measures links from the hosts at their ends, and refuses one that is not what was asked for."""

import math
import statistics
import struct
import time
from dataclasses import dataclass

from .job import RunError
from .wires import ETHER_TYPE, Link, Port

PROBES = 1000

# IEEE 802's EtherType for local experiments.
_PROBE = bytes.fromhex("88b5")
_BODY = struct.Struct("Id")

# The most probes in flight. More could overflow a socket's buffer on a busy machine.
_WINDOW = 100
_TIMEOUT_S = 30
_LOSS_SIGMAS = 4.5
_DELAY_SLACK = 1.1
_DELAY_SLACK_S = 0.0005


@dataclass(frozen=True)
class Measurement:
    """One direction of a link. The delays are one-way, by the wall clock."""

    name: str
    loss: float
    least_s: float
    quartile_s: float
    median_s: float

    def check(self, asked: Link) -> None:
        """Raises RunError unless the link has the delay and loss that were asked for.

        Load on the machine only adds delay, so the lower quartile shows the delay of the link
        itself.
        """
        refusal = f"the link {self.name} is not what was asked for"
        longest_s = asked.delay_s * _DELAY_SLACK + _DELAY_SLACK_S
        if self.least_s < asked.delay_s * 0.99 or self.quartile_s > longest_s:
            raise RunError(
                f"{refusal}: it takes {self.quartile_s * 1e3:.2f} ms, not "
                f"{asked.delay_s * 1e3:.2f} ms; if the machine is busy, lower --jobs or --speed"
            )
        sigma = math.sqrt(asked.loss * (1 - asked.loss) / PROBES)
        # A small loss has a longer tail than the normal distribution gives it.
        slack = _LOSS_SIGMAS * sigma + (2 / PROBES if asked.loss else 0)
        if abs(self.loss - asked.loss) > slack:
            raise RunError(
                f"{refusal}: it lost {self.loss:.1%} of {PROBES} frames, not {asked.loss:.1%}; "
                "if the machine is busy, lower --jobs"
            )


class _Path:
    """Probes one direction of a link.

    Probes are counted from the first that arrives, since an interface takes time to come up.
    """

    def __init__(self, name: str, source: Port, target: Port) -> None:
        self.name, self._source, self._target = name, source, target
        self._sent = 0
        self._sent_at = 0.0
        self._first: int | None = None
        self._latest = 0
        self._delays: list[float] = []

    @property
    def is_done(self) -> bool:
        return self._first is not None and self._latest > self._first + PROBES

    def step(self, delay_s: float) -> None:
        for arrival, frame in self._target.receive():
            if frame[ETHER_TYPE] == _PROBE:
                self._latest, departure = _BODY.unpack_from(frame, ETHER_TYPE.stop)
                if self._first is None:
                    self._first = self._latest
                elif not self.is_done:
                    self._delays.append(arrival - departure)
        is_overdue = time.time() > self._sent_at + delay_s + 0.1
        if not self.is_done and (self._sent < self._latest + _WINDOW or is_overdue):
            header = self._target.address + self._source.address + _PROBE
            self._sent, self._sent_at = self._sent + 1, time.time()
            self._source.send(header + _BODY.pack(self._sent, self._sent_at))

    def result(self) -> Measurement:
        if not self.is_done or len(self._delays) < 2:
            raise RunError(f"the link {self.name} carries next to nothing; lower wire.loss")
        quartile, median, _ = statistics.quantiles(self._delays)
        loss = (PROBES - len(self._delays)) / PROBES
        return Measurement(self.name, loss, min(self._delays), quartile, median)


def measure(ends: dict[str, tuple[Port, Port]], asked: Link) -> list[Measurement]:
    """Measures and checks links. `ends` maps the name of each direction to its two ports."""
    paths = [_Path(name, *ports) for name, ports in ends.items()]
    deadline = time.monotonic() + _TIMEOUT_S + 2 * asked.delay_s * PROBES / _WINDOW
    while not all(path.is_done for path in paths) and time.monotonic() < deadline:
        for path in paths:
            path.step(asked.delay_s)
        time.sleep(0.0005)
    measurements = [path.result() for path in paths]
    for measurement in measurements:
        measurement.check(asked)
    return measurements
