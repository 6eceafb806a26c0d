"""Reads the files in `experiments/figures`, and the values that the paper published."""

import csv
import itertools
import math
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

EXPERIMENTS = Path(__file__).resolve().parent.parent
MAX_RUNS = 20_000


class BadInput(Exception):
    """Something that the user wrote is wrong. The message says what, and how to put it right."""


@dataclass(frozen=True)
class Case:
    """One row of a table: a scenario with settings, to be run once for each seed."""

    labels: tuple[str, ...]
    scenario: str
    settings: tuple[str, ...]

    @property
    def name(self) -> str:
        return "; ".join(self.labels)


@dataclass(frozen=True)
class Level:
    label: str
    set: list[str] = field(default_factory=list)
    scenario: str = ""
    # The style of this level's line, as a Matplotlib format string.
    style: str = ""


@dataclass(frozen=True)
class Axis:
    name: str
    levels: list[Level]


@dataclass(frozen=True)
class Difference:
    """A finding and its cause. Without checks or other evidence, the cause is only likely."""

    what: str
    cause: str
    evidence: str = ""
    checks: list[Level] = field(default_factory=list)
    show: list[str] = field(default_factory=list)

    @property
    def is_checked(self) -> bool:
        return bool(self.checks or self.evidence)


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    axis: list[Axis]
    draw: list[str]
    show: list[str] = field(default_factory=list)
    plot: str = "lines"
    log: list[str] = field(default_factory=list)
    method: str = ""
    scenario: str = ""
    set: list[str] = field(default_factory=list)
    first_fit: list[str] = field(default_factory=list)
    seeds: int = 5
    skip_first_s: float = 0
    skip_last_s: float = 0
    tolerance: dict[str, dict[str, float]] = field(default_factory=dict)
    difference: list[Difference] = field(default_factory=list)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(self.draw + self.show))

    def case(self, *levels: Level) -> Case:
        scenario = next((level.scenario for level in levels if level.scenario), self.scenario)
        settings = self.set + [setting for level in levels for setting in level.set]
        return Case(tuple(level.label for level in levels), scenario, tuple(settings))

    def cases(self) -> list[Case]:
        grid = itertools.product(*(axis.levels for axis in self.axis))
        return [self.case(*levels) for levels in grid]

    def checks(self) -> list[Case]:
        return [self.case(check) for entry in self.difference for check in entry.checks]

    def quick(self) -> "Figure":
        """Returns a quick version of the figure.

        It has one seed and two levels of each axis or, if it has a tolerance, two seeds and all
        levels.
        """
        if self.tolerance:
            return replace(self, seeds=2)
        axes = [replace(axis, levels=axis.levels[:2]) for axis in self.axis]
        differences = [replace(entry, checks=entry.checks[:1]) for entry in self.difference]
        return replace(self, seeds=1, axis=axes, difference=differences)


def read_axis(
    name: str,
    key: str = "",
    unit: str = "",
    values: list[Any] | None = None,
    levels: list[dict[str, Any]] | None = None,
) -> Axis:
    found = [Level(str(value), [f"{key}={value}{unit}"]) for value in values or []]
    found += [Level(**level) for level in levels or []]
    if not found or len({level.label for level in found}) < len(found):
        raise ValueError(f"the axis {name!r} needs `values` or `levels`, each a different one")
    return Axis(name, found)


def read_figure(path: Path) -> Figure:
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        keys["axis"] = [read_axis(**axis) for axis in keys.get("axis", [])]
        keys["difference"] = [
            Difference(**entry | {"checks": [Level(**check) for check in entry.get("checks", [])]})
            for entry in keys.get("difference", [])
        ]
        figure = Figure(name=path.stem, **keys)
        runs = figure.seeds * math.prod(len(axis.levels) for axis in figure.axis)
        if not 1 <= runs <= MAX_RUNS:
            raise ValueError(f"its seeds and axes make {runs} runs, not 1 to {MAX_RUNS}")
        if not all(case.scenario for case in figure.cases() + figure.checks()):
            raise ValueError("it names no `scenario`")
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(f"{path}: {error}; docs/reference/experiments.md lists the keys") from error
    return figure


def find(name: str) -> Path:
    """Returns a figure's file, given its name or its path."""
    known = catalogue()
    if name not in known and not name.endswith(".toml"):
        raise BadInput(f"no figure is called {name!r}; give a file or one of {', '.join(known)}")
    return known.get(name, Path(name))


def catalogue() -> dict[str, Path]:
    """The figures by name: those of the paper first, in its order, and then the others."""
    files = {path.stem: path for path in sorted((EXPERIMENTS / "figures").glob("*.toml"))}
    first = [name for name in dict.fromkeys(key[0] for key in references()) if name in files]
    return {name: files[name] for name in first} | files


@dataclass(frozen=True)
class Span:
    """A published value: one number, or a range such as 10..16."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g}" if self.low == self.high else f"{self.low:g}..{self.high:g}"


def references() -> dict[tuple[str, str, str], dict[str, Span]]:
    """Returns the values of `paper.csv`, by figure, case and metric, and then by source."""

    def span(text: str) -> Span:
        ends = text.split("..")
        return Span(float(ends[0]), float(ends[-1]))

    with (EXPERIMENTS / "paper.csv").open(encoding="utf-8-sig", newline="") as file:
        return {
            (row["figure"], row["case"], row["metric"]): {
                source: span(row[source]) for source in ("paper", "ideal") if row[source]
            }
            for row in csv.DictReader(file)
        }
