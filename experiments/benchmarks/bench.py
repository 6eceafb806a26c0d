"""Prints each figure beside its target. docs/reference/performance.md has the method."""

import argparse
import functools
import json
import math
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
BAD_INPUT = 2

# Figures that say nothing about a network, so only the default profile has them.
OWN = {"processor_s", "memory_mb", "times_as_long", "plan_error_pct"}

# The overrides of the columns beside the default profile's.
OTHERS = (["profile=paper"], ["network=lorawan"], ["network=lorawan", "lorawan.confirmed=true"])

# The energy model's defaults, in mW.
TRANSMIT_MW = 29 * 3.3
SLEEP_MW = 0.0035 * 3.3
# What a gateway must send to a new node, in bytes: messages 2 and 4 of EDHOC.
HANDSHAKE = (159, 66)
# The bytes of a reading in every scenario here, and the legal shares of the time.
VALUE = 4
NODE_DUTY, GATEWAY_DUTY = 0.01, 0.1


@dataclass(frozen=True)
class Run:
    summary: dict[str, Any]
    processor_s: float
    memory_mb: float
    plan: dict[str, Any] | None = None
    baseline: "Run | None" = None


def late(run: Run, which: str, sign: int) -> float | None:
    error = run.summary["wait_error_s"][which]
    return None if error is None else max(0.0, sign * float(error))


def plan_error(run: Run) -> float | None:
    measured = run.summary["node_power_mw"]["mean"]
    if run.plan is None or measured is None:
        return None
    return float(100 * abs(run.plan["node_power_mw"]["mean"] / measured - 1))


def last_join(run: Run) -> float | None:
    """Returns when the last node joined, or None for LoRaWAN, whose model has no joining."""
    seconds = run.summary["last_join_s"]
    return None if seconds is None or run.summary["schedule"] is None else seconds / 60


def duty_used(run: Run) -> float:
    bands = run.summary["duty"]
    return float(100 * max(max(it["gateway"], it["busiest_node"]) / it["limit"] for it in bands))


def lost(run: Run) -> float:
    """A node that never joined counts as having lost its share of the readings."""
    summary = run.summary
    delivered = summary["delivered"] / max(1, summary["produced"] + summary["skipped"])
    return float(100 * (1 - delivered * summary["joined"] / len(summary["nodes"])))


def of_update(of: Callable[[dict[str, Any]], float | None]) -> Callable[[Run], float | None]:
    return lambda run: of(run.summary["updates"][0])


FIGURES: dict[str, tuple[str, Callable[[Run], float | None]]] = {
    "power_mw": ("power, mW", lambda run: run.summary["node_power_mw"]["mean"]),
    "mean_s": ("mean latency, s", lambda run: run.summary["latency_s"]["mean"]),
    "p95_s": ("p95 latency, s", lambda run: run.summary["latency_s"]["p95"]),
    "max_s": ("longest latency, s", lambda run: run.summary["latency_s"]["max"]),
    "wait_early_s": ("earliest WAIT, s early", lambda run: late(run, "min", -1)),
    "wait_late_s": ("p99 of WAIT, s late", lambda run: late(run, "p99", 1)),
    "lost": ("not delivered, %", lost),
    "unjoined": ("nodes not joined", lambda run: run.summary["unjoined"]),
    "last_join_min": ("last join, min", last_join),
    "duty_used_pct": ("duty limit used, %", duty_used),
    "update_min": (
        "last node has it, min",
        of_update(lambda it: it["received_s"] and it["received_s"] / 60),
    ),
    "update_airtime": ("airtime, times once", of_update(lambda it: it["airtime_s"] / it["once_s"])),
    "not_updated": (
        "nodes not updated",
        lambda run: len(run.summary["nodes"]) - run.summary["updates"][0]["succeeded"],
    ),
    "processor_s": ("processor time, s", lambda run: run.processor_s),
    "memory_mb": ("memory, MB", lambda run: run.memory_mb),
    "times_as_long": (
        "times as long",
        lambda run: run.processor_s / run.baseline.processor_s if run.baseline else None,
    ),
    "plan_error_pct": ("plan's power off by, %", plan_error),
}


def airtime_s(size: int, sf: int) -> float:
    """Returns the airtime of a LoRa packet with header and CRC (SX1276 datasheet, 4.1.1.7)."""
    bits_per_block = 4 * (sf - 2 if sf >= 11 else sf)
    blocks = math.ceil((8 * size - 4 * sf + 44) / bits_per_block)
    return (20.25 + 5 * blocks) * (1 << sf) / 125_000


def floor(figure: str, run: Run) -> float | None:
    """Returns the lower bound of a figure: the bare value is sent at once, and nothing else."""
    if run.plan is None:
        return None
    group, sf = run.plan["groups"][0], run.plan["schedule"]["sf"]
    value_s = airtime_s(VALUE, sf)
    if figure == "power_mw":
        return float(SLEEP_MW + TRANSMIT_MW * value_s / group["interval_s"])
    if figure in ("mean_s", "p95_s", "max_s"):
        return value_s + (airtime_s(0, sf) if group["mode"] == "pull" else 0)
    if figure == "duty_used_pct":
        return float(100 * value_s / group["interval_s"] / NODE_DUTY)
    if figure == "update_min":
        return float(run.summary["updates"][0]["once_s"] / GATEWAY_DUTY / 60)
    if figure == "last_join_min":
        each_s = sum(airtime_s(size, sf) for size in HANDSHAKE)
        return float(group["count"] * each_s / GATEWAY_DUTY / 60)
    return None


@functools.cache
def call(*command: str) -> Run | None:
    """Runs a command. Returns None if it refuses the scenario, as that network cannot run it."""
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
    return call(program, "--quiet", verb, str(HERE / row["scenario"]), "--json", *sets)


def show(cell: str | float | None) -> str:
    if cell is None or isinstance(cell, str):
        return "-" if cell is None else cell
    return f"{cell:.0f}" if cell >= 100 else f"{cell:.3g}"


def line(title: str, *cells: str | float | None) -> None:
    print(f"  {title:<26}" + "".join(f"{show(cell):>10}" for cell in cells), flush=True)


def report(program: str, row: dict[str, Any], given: list[str]) -> int:
    """Prints a row's figures, and returns how many of them miss their targets."""
    print(row["work"], flush=True)
    ours = measure(program, row, "sim", *given) or sys.exit("`lora-icn sim` refuses this scenario")
    plan = measure(program, row, "plan", *given)
    baseline = measure(
        program, row | {"set": row.get("baseline", row.get("set", []))}, "sim", *given
    )
    ours = replace(ours, plan=plan.summary if plan else None, baseline=baseline)
    others = [
        measure(program, row, "sim", *given, *sets) if row["figures"].keys() - OWN else None
        for sets in OTHERS
    ]
    missed = 0
    for figure, target in row["figures"].items():
        title, of = FIGURES[figure]
        value = of(ours)
        is_met = value is not None and value <= target
        missed += not is_met
        beside = [of(run) if run and figure not in OWN else None for run in others]
        published = row.get("published", {}).get(figure)
        verdict = "met" if is_met else "MISSED"
        line(title, value, target, verdict, published, *beside, floor(figure, ours))
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the lora-icn command, built for release")
    parser.add_argument("--only", default="", help="run the rows whose title has this text")
    parser.add_argument(
        "--set", action="append", default=[], help="override a key in every run, as in seed=2"
    )
    args = parser.parse_args()
    rows = tomllib.loads((HERE / "targets.toml").read_text())["row"]
    rows = [row for row in rows if args.only in row["work"]]
    if not rows:
        parser.error(f"no row of targets.toml has {args.only!r} in its title")
    print("The networks are modelled. A target is the most that its figure may be.")
    print("A dash: that network cannot do the work, or has no such figure.")
    line("", "default", "target", "", "published", "paper", "LoRaWAN", "confirmed", "floor")
    missed = sum(report(args.program, row, args.set) for row in rows)
    sys.exit(f"{missed} missed" if missed else 0)


if __name__ == "__main__":
    main()
