"""Computes metrics from one run, and their confidence intervals over several."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .figures import BadInput
from .runs import Floats

# Student's t for 95 %, by degrees of freedom. A missing entry takes the wider of its neighbours.
STUDENT_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 7: 2.365, 9: 2.262, 19: 2.093}

HOSTS = ("consumer", "forwarder", "gateway", "node")


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and half the width of its 95 % interval. NaN stands for unknown."""

    mean: float = math.nan
    margin: float = math.nan

    @staticmethod
    def of(values: list[float]) -> "Estimate":
        known = [value for value in values if not math.isnan(value)]
        if len(known) < 2:
            return Estimate(*known)
        t = STUDENT_T[max(freedom for freedom in STUDENT_T if freedom < len(known))]
        return Estimate(statistics.fmean(known), t * statistics.stdev(known) / len(known) ** 0.5)

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return "–"
        digits = sum(abs(self.mean) < limit for limit in (1000, 30, 1))
        margin = "" if math.isnan(self.margin) else f" ± {self.margin:.{digits}f}"
        return f"{self.mean:.{digits}f}{margin}"


@dataclass(frozen=True)
class Sample:
    """The results of one run, as the input of a metric."""

    summary: dict[str, Any]
    # The latency of each reading that counts. It is infinite for one that never arrived.
    latency_s: Floats
    # The level of each axis, by the axis's name.
    labels: dict[str, str]

    def field(self, path: str) -> float:
        """Returns a number from `summary.json` by its path, such as `counters.gateway.waits`."""
        value: Any = self.summary
        try:
            for key in path.split("."):
                value = value[int(key) if isinstance(value, list) else key]
            return math.nan if value is None else float(value)
        except (LookupError, TypeError, ValueError) as error:
            remedy = f"use one of {', '.join(METRICS)}"
            raise BadInput(f"{path!r} is not a number of summary.json; {remedy}") from error

    def delay(self, of: Callable[[Floats], Any]) -> float:
        arrived = self.latency_s[np.isfinite(self.latency_s)]
        return float(of(arrived)) if arrived.size else math.nan

    def delivered_pct(self) -> float:
        return 100 * float(np.isfinite(self.latency_s).mean()) if self.latency_s.size else math.nan

    def per_reading(self, path: str) -> float:
        return self.field(path) / (self.field("produced") or math.nan)

    def duty_pct(self, sender: str) -> float:
        return 100 * max(float(band[sender]) for band in self.summary["duty"])


def queue_wait_s(sample: Sample) -> float:
    """The mean wait for one slot a cycle T, with Poisson arrivals at rate λ."""
    cycle_s = sample.field("schedule.cycle_s")
    return cycle_s / (2 * (1 - cycle_s / float(sample.labels["interval (s)"])))


def aloha_load(sample: Sample) -> float:
    """The offered load G: the other nodes' frames on one channel in the airtime of one frame."""
    airtime_s = sample.field("nodes.0.transmit_s") / sample.field("nodes.0.produced")
    others = sample.field("produced") * (1 - 1 / sample.field("joined"))
    return others * airtime_s / sample.field("duration_s") / int(sample.labels["channels"])


def always_on_mw(sample: Sample) -> float:
    """The first node's power if its receiver ran whenever it was not sending."""
    receive_mw = sample.field("nodes.0.power_by_cause_mw.receive")
    idle_s = sample.field("nodes.0.window_s") - sample.field("nodes.0.transmit_s")
    more = idle_s / sample.field("nodes.0.receive_s") - 1
    return sample.field("nodes.0.power_mw") + receive_mw * more


@dataclass(frozen=True)
class Metric:
    heading: str
    of: Callable[[Sample], float]
    # The measured metric that this one predicts. A plot of that metric shows this one too.
    predicts: str = ""


def per_cycle(power_mw: Callable[[Sample], float]) -> Callable[[Sample], float]:
    return lambda sample: power_mw(sample) * sample.field("schedule.cycle_s")


def from_summary(heading: str, path: str) -> Metric:
    return Metric(heading, lambda sample: sample.field(path))


def sent(host: str, kind: str) -> Metric:
    heading = f"{host} {kind.capitalize()}"
    return Metric(heading, lambda sample: sample.per_reading(f"transmissions.{host}.{kind}"))


POWER = from_summary("node power, modelled (mW)", "node_power_mw.mean")

METRICS = {
    "delivered_pct": Metric("delivered (%)", Sample.delivered_pct),
    "loss_pct": Metric("loss (%)", lambda sample: 100 - sample.delivered_pct()),
    "unjoined": from_summary("nodes that never joined", "unjoined"),
    "skipped": from_summary("requests skipped", "skipped"),
    "mean_s": Metric("mean delay (s)", lambda sample: sample.delay(np.mean)),
    "median_s": Metric("median delay (s)", lambda sample: sample.delay(np.median)),
    "max_s": Metric("longest delay (s)", lambda sample: sample.delay(np.max)),
    "readings": Metric("readings a run", lambda sample: sample.latency_s.size),
    "packets": from_summary("packets per item", "packets_per_item"),
    "power_mw": POWER,
    "battery_days": from_summary("battery, modelled (days)", "battery_days"),
    "cycle_mj": Metric("energy a cycle, modelled (mJ)", per_cycle(POWER.of)),
    "always_on_mj": Metric("with the receiver always on (mJ)", per_cycle(always_on_mw)),
    "cycle_s": from_summary("cycle (s)", "schedule.cycle_s"),
    "last_join_s": from_summary("last join (s)", "last_join_s"),
    "gateway_duty_pct": Metric("gateway duty (%)", lambda sample: sample.duty_pct("gateway")),
    "node_duty_pct": Metric("node duty (%)", lambda sample: sample.duty_pct("busiest_node")),
    "collided_pct": Metric(
        "frames collided (%)", lambda s: 100 * s.field("air.collided") / s.field("air.frames")
    ),
    "queued": Metric(
        "mean queue, by Little's law", lambda s: s.delay(np.mean) / float(s.labels["interval (s)"])
    ),
    "queue_wait_s": Metric("T / (2 (1 − λT))", queue_wait_s, "mean_s"),
    "aloha_load": Metric("load G", aloha_load),
    "aloha_pct": Metric("e^(−2G)", lambda s: 100 * math.exp(-2 * aloha_load(s)), "delivered_pct"),
} | {f"{host}_{kind}": sent(host, kind) for host in HOSTS for kind in ("interests", "data")}


def metric(name: str) -> Metric:
    """Returns the metric of this name from `METRICS`, or else that field of `summary.json`."""
    return METRICS.get(name) or from_summary(name, name)
