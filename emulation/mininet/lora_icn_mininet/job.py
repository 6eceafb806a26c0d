"""One run: what was asked for, and what its scenario file says."""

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
"""A file in a run's folder, from before its first result until after its last."""


class RunError(Exception):
    """The message has the cause and the remedy."""

    status = 1


class BadInput(RunError):
    status = 2


class NodeLayout(TypedDict):
    name: str
    mode: str
    interval_s: float
    max_delay_s: float | None


class Layout(TypedDict):
    """As `lora-icn replay FILE describe` prints it."""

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
    def has_twin(self) -> bool:
        """Whether the simulator can run the same experiment."""
        return not (self.has_boards or self.ndnd)

    def replay(self, *role: object) -> list[object]:
        """The command for one of the run's processes."""
        scenario = scenario_arguments(self.file, self.overrides, self.has_boards)
        return [LORA_ICN, "replay", *scenario, "--speed", self.speed, "--out", self.out, *role]

    def read(self, name: str) -> Any:
        return json.loads((self.out / name).read_text())


def scenario_arguments(file: Path, overrides: list[str], has_boards: bool = False) -> list[str]:
    return [str(file), *(f"--set={key}" for key in overrides), *["--boards"] * has_boards]


def ask(*arguments: str) -> Any:
    """The JSON that a `lora-icn` command prints."""
    done = subprocess.run([LORA_ICN, *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        kind = BadInput if done.returncode == BadInput.status else RunError
        raise kind(done.stderr.strip().removeprefix("error: ") or "lora-icn was stopped")
    return json.loads(done.stdout)


def describe(file: Path, overrides: list[str], has_boards: bool, count: int | None) -> Layout:
    """With a count of transactions, the layout has the duration that gives them."""
    scenario = scenario_arguments(file, overrides, has_boards)
    length = [f"--transactions={count}"] if count else []
    return cast(Layout, ask("replay", *scenario, "describe", *length))
