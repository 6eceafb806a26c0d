"""Compares the results of Mininet runs with simulations of the same length."""

import csv
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .job import Job, run_for_json, scenario_arguments

SEEDS = range(1, 21)

# The name in the CSV file, the heading, and the decimals shown.
_FIGURES = [
    ("success_percent", "success %", 1),
    ("packets_per_item", "packets", 2),
    ("latency_s", "mean time s", 1),
]


@dataclass(frozen=True)
class Figure:
    measured: float | None
    mean: float | None
    """The simulator's mean over SEEDS."""
    deviation: float | None
    """The standard deviation of a simulated run, which is the sampling error of `measured`."""

    def show(self, decimals: int) -> list[str]:
        measured = "-" if self.measured is None else f"{self.measured:.{decimals}f}"
        if self.mean is None or self.deviation is None:
            return [measured, "-"]
        return [measured, f"{self.mean:.{decimals}f} ± {2 * self.deviation:.{decimals}f}"]


@dataclass(frozen=True)
class Row:
    name: str
    loss: float
    transactions: int
    figures: list[Figure]


def _figures(summary: Any) -> list[float | None]:
    success = 100 * summary["delivered"] / summary["produced"] if summary["produced"] else None
    return [success, summary["packets_per_item"], summary["latency_s"]["mean"]]


def compare(job: Job) -> Row:
    def simulate(seed: int) -> list[float | None]:
        scenario = scenario_arguments(job.file, job.overrides)
        return _figures(run_for_json("sim", *scenario, "--quiet", "--json", f"--seed={seed}"))

    seeds = SEEDS if job.can_be_simulated else []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        simulated = list(pool.map(simulate, seeds))
    summary = job.read("summary.json")
    figures = []
    for measured, *others in zip(_figures(summary), *simulated, strict=True):
        known = [other for other in others if other is not None]
        if len(known) < 2:
            figures.append(Figure(measured, None, None))
        else:
            figures.append(Figure(measured, statistics.mean(known), statistics.stdev(known)))
    return Row(job.file.stem, job.layout["loss"], summary["produced"], figures)


def table(rows: list[Row]) -> str:
    headings = [word for _, heading, _ in _FIGURES for word in (heading, "simulator")]
    lines = [["experiment", "loss %", "items", *headings]]
    for row in rows:
        lines.append([row.name, f"{row.loss * 100:g}", str(row.transactions)])
        for figure, (_, _, decimals) in zip(row.figures, _FIGURES, strict=True):
            lines[-1] += figure.show(decimals)
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )


def write(rows: list[Row], path: Path) -> None:
    endings = "", "_simulator_mean", "_simulator_deviation"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        columns = [name + ending for name, _, _ in _FIGURES for ending in endings]
        writer.writerow(["experiment", "loss", "transactions", *columns])
        for row in rows:
            cells = [(one.measured, one.mean, one.deviation) for one in row.figures]
            rounded = [
                None if cell is None else round(cell, 4) for three in cells for cell in three
            ]
            # A file's name is the user's text, which a spreadsheet must not take for a formula.
            name = f"'{row.name}" if row.name[:1] in "=+-@" else row.name
            writer.writerow([name, row.loss, row.transactions, *rounded])
