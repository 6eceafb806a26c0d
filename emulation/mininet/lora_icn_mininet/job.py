"""Describes one run: the user's options, and the values from its scenario file."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, cast

ROOT = Path(__file__).resolve().parents[3]
LORA_ICN = Path(os.environ.get("LORA_ICN", ROOT / "target/release/lora-icn")).resolve()

SIMULATED = "simulated"
RENODE = "renode"

COMPARISON = "comparison.csv"
INCOMPLETE = "INCOMPLETE"
"""This file stands in a run's folder until all of the run's results have been written."""


class RunError(Exception):
    """A run failed. The message names the cause and the remedy."""

    status = 1


class BadInput(RunError):
    status = 2


class NodeLayout(TypedDict):
    name: str
    mode: str
    interval_s: float
    max_delay_s: float | None


class Layout(TypedDict):
    """The values of a scenario, as `lora-icn replay FILE describe` prints them."""

    seed: int
    duration_s: float
    end_s: float
    delay_s: float
    loss: float
    profile: str
    site: str
    sink: str
    pushes: bool
    sf: int
    orders: list[int]
    cap_reduction: bool
    nodes: list[NodeLayout]


@dataclass(frozen=True)
class Job:
    file: Path
    overrides: list[str]
    layout: Layout
    out: Path
    speed: int
    gateway: str
    """SIMULATED, RENODE or the path of a serial port."""
    firmware: Path
    ndnd: bool
    prompt: bool

    @property
    def has_boards(self) -> bool:
        return self.gateway != SIMULATED

    @property
    def can_be_simulated(self) -> bool:
        """Whether the simulator can run the same experiment."""
        return not (self.has_boards or self.ndnd)

    def replay(self, *role: object) -> list[object]:
        """Returns the command line for one of the run's processes."""
        scenario = scenario_arguments(self.file, self.overrides, self.has_boards)
        return [LORA_ICN, "replay", *scenario, "--speed", self.speed, "--out", self.out, *role]

    def read(self, name: str) -> Any:
        return json.loads((self.out / name).read_text())


def scenario_arguments(file: Path, overrides: list[str], has_boards: bool = False) -> list[str]:
    return [str(file), *(f"--set={key}" for key in overrides), *["--boards"] * has_boards]


def run_for_json(*arguments: str) -> Any:
    """Runs a `lora-icn` command, and returns the JSON that it prints."""
    done = subprocess.run([LORA_ICN, *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        kind = BadInput if done.returncode == BadInput.status else RunError
        raise kind(done.stderr.strip().removeprefix("error: ") or "lora-icn was stopped")
    return json.loads(done.stdout)


def describe(file: Path, overrides: list[str], has_boards: bool, count: int | None) -> Layout:
    """Reads a scenario. With `count`, its duration is set to give that many transactions."""
    scenario = scenario_arguments(file, overrides, has_boards)
    length = [f"--transactions={count}"] if count else []
    return cast(Layout, run_for_json("replay", *scenario, "describe", *length))
