"""Prints each performance figure beside its target. docs/performance.md has the method."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
BAD_INPUT = 2

# Figures that say nothing about a network, so only the default profile has them.
OWN = {"processor_s", "memory_mb", "times_as_long", "plan_error_pct"}

# The energy model's defaults, in mW.
TRANSMIT_MW = 29 * 3.3
SLEEP_MW = 0.0035 * 3.3
# What a gateway must send to a new node, in bytes: messages 2 and 4 of EDHOC.
HANDSHAKE = (159, 66)


@dataclass
class Run:
    summary: dict[str, Any]
    processor_s: float
    memory_mb: float
    plan: dict[str, Any] | None = None
    previous: "Run | None" = None


def late(run: Run, which: str, sign: int) -> float | None:
    error = run.summary["wait_error_s"][which]
    return None if error is None else max(0.0, sign * float(error))


def plan_error(run: Run) -> float | None:
    measured = run.summary["node_power_mw"]["mean"]
    return run.plan and 100 * abs(run.plan["node_power_mw"]["mean"] / measured - 1) or None


def duty_used(run: Run) -> float:
    bands = run.summary["duty"]
    return float(100 * max(max(it["gateway"], it["busiest_node"]) / it["limit"] for it in bands))


FIGURES: dict[str, tuple[str, Callable[[Run], float | None]]] = {
    "power_mw": ("power, mW", lambda run: run.summary["node_power_mw"]["mean"]),
    "mean_s": ("mean latency, s", lambda run: run.summary["latency_s"]["mean"]),
    "p95_s": ("p95 latency, s", lambda run: run.summary["latency_s"]["p95"]),
    "max_s": ("longest latency, s", lambda run: run.summary["latency_s"]["max"]),
    "wait_early_s": ("earliest WAIT, s early", lambda run: late(run, "min", -1)),
    "wait_late_s": ("p99 of WAIT, s late", lambda run: late(run, "p99", 1)),
    "lost": (
        "not delivered, %",
        lambda run: 100 * (1 - run.summary["delivered"] / max(1, run.summary["produced"])),
    ),
    "unjoined": ("nodes not joined", lambda run: len(run.summary["nodes"]) - run.summary["joined"]),
    "last_join_min": ("last join, min", lambda run: (run.summary["last_join_s"] or 0) / 60 or None),
    "duty_used_pct": ("duty limit used, %", duty_used),
    "processor_s": ("processor time, s", lambda run: run.processor_s),
    "memory_mb": ("memory, MB", lambda run: run.memory_mb),
    "times_as_long": (
        "times as long",
        lambda run: run.processor_s / run.previous.processor_s if run.previous else None,
    ),
    "plan_error_pct": ("plan's power off by, %", plan_error),
}


def airtime_s(size: int) -> float:
    """Of a LoRa packet at SF7 with a header and a CRC (SX1276 datasheet, 4.1.1.7)."""
    return (20.25 + 5 * math.ceil((8 * size + 16) / 28)) * 0.001024


def floor(figure: str, run: Run) -> float | None:
    """What no protocol could beat at SF7: the bare value is sent at once, and nothing else."""
    if run.plan is None:
        return None
    group = run.plan["groups"][0]
    if figure == "power_mw":
        return float(SLEEP_MW + TRANSMIT_MW * airtime_s(4) / group["interval_s"])
    if figure in ("mean_s", "p95_s", "max_s"):
        return airtime_s(4) * (2 if group["mode"] == "pull" else 1)
    if figure == "last_join_min":
        return float(group["count"] * sum(map(airtime_s, HANDSHAKE)) / 0.1 / 60)
    return None


def call(command: list[str]) -> Run | None:
    """None if the scenario is refused: that network cannot do this work."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode == BAD_INPUT:
            return None
        if process.returncode != 0:
            sys.exit(f"{' '.join(command)} failed: {errors.read().decode()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Run(json.load(output), usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def measure(program: str, row: dict[str, Any], verb: str, *more: str) -> Run | None:
    sets = [f"--set={it}" for it in (*row.get("set", []), *more)]
    return call([program, "--quiet", verb, str(HERE / row["scenario"]), "--json", *sets])


def line(*cells: str | float | None) -> None:
    texts = ["-" if it is None else it if isinstance(it, str) else f"{it:.3g}" for it in cells]
    print(f"  {texts[0]:<26}" + "".join(f"{text:>10}" for text in texts[1:]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the lora-icn command, built for release")
    parser.add_argument("--only", default="", help="run the rows whose title has this text")
    args = parser.parse_args()
    rows = tomllib.loads((HERE / "targets.toml").read_text())["row"]
    print("All figures are modelled. A target is the most that its figure may be.")
    line("", "default", "target", "", "published", "paper", "LoRaWAN", "confirmed", "floor")
    missed, previous = 0, None
    for row in (row for row in rows if args.only in row["work"]):
        print(row["work"], flush=True)
        ours = measure(args.program, row, "sim") or sys.exit("the scenario is refused")
        plan = measure(args.program, row, "plan")
        ours.plan, ours.previous, previous = plan.summary if plan else None, previous, ours
        lorawan = "network=lorawan"
        others = [
            measure(args.program, row, "sim", *sets) if row["figures"].keys() - OWN else None
            for sets in (["profile=paper"], [lorawan], [lorawan, "lorawan.confirmed=true"])
        ]
        for figure, target in row["figures"].items():
            title, of = FIGURES[figure]
            value = of(ours)
            is_met = value is not None and value <= target
            missed += not is_met
            beside = [of(run) if run and figure not in OWN else None for run in others]
            published = row.get("published", {}).get(figure)
            verdict = "met" if is_met else "MISSED"
            line(title, value, target, verdict, published, *beside, floor(figure, ours))
    sys.exit(f"{missed} missed" if missed else 0)


if __name__ == "__main__":
    main()
