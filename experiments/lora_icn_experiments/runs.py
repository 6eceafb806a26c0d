"""Runs `lora-icn sim` on all cores, and caches each result for one build of the simulator."""

import csv
import hashlib
import json
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from .figures import EXPERIMENTS, BadInput, Case, Figure

Floats = NDArray[np.float64]


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Run:
    scenario: str
    settings: tuple[str, ...]
    # Alternative further settings. The first with which every node gets its slots is used.
    first_fit: tuple[str, ...]
    seed: int

    @staticmethod
    def of(figure: Figure, case: Case) -> list["Run"]:
        fits = tuple(figure.first_fit)
        return [Run(case.scenario, case.settings, fits, 1 + n) for n in range(figure.seeds)]


@dataclass(frozen=True)
class Result:
    # The command line without the seed, to be run at the root of the repository.
    command: str
    summary: dict[str, Any]
    produced_s: Floats
    # The latency of each reading. It is infinite for a reading that never arrived.
    latency_s: Floats


class Simulator:
    def __init__(self, program: Path, cache: Path) -> None:
        try:
            build = hashlib.sha256(program.read_bytes()).hexdigest()
        except OSError as error:
            raise BadInput(f"cannot read {program}: {error.strerror}; run `make build`") from error
        self._program = program.resolve()
        self._cache = cache / f"build-{build[:16]}"
        for other in set(cache.glob("build-*")) - {self._cache}:
            shutil.rmtree(other)
        self._cache.mkdir(parents=True, exist_ok=True)

    def run_all(self, runs: Iterable[Run], jobs: int) -> dict[Run, Result | None]:
        """Returns the result of each run, or None for a run that no schedule fits."""
        pool = ThreadPoolExecutor(jobs)
        try:
            futures = {pool.submit(self._cached, run): run for run in dict.fromkeys(runs)}
            interval_s = 0.2 if os.isatty(2) else 15
            done = tqdm(
                as_completed(futures),
                "simulating",
                len(futures),
                unit="run",
                mininterval=interval_s,
            )
            return {futures[future]: future.result() for future in done}
        finally:
            pool.shutdown(cancel_futures=True)

    def _cached(self, run: Run) -> Result | None:
        try:
            scenario = (EXPERIMENTS / run.scenario).read_bytes()
        except OSError as error:
            remedy = "give its path from experiments/"
            raise BadInput(f"cannot read {run.scenario}: {error.strerror}; {remedy}") from error
        path = self._cache / f"{hashlib.sha256(repr(run).encode() + scenario).hexdigest()}.npz"
        if path.exists():
            with np.load(path) as kept:
                return Result(*json.loads(kept["about"].item()), *kept["times"])
        with tempfile.TemporaryDirectory(dir=self._cache) as name:
            folder = Path(name)
            if result := self._simulate(run, folder):
                about = json.dumps([result.command, result.summary]).encode()
                np.savez(
                    folder / path.name, about=about, times=[result.produced_s, result.latency_s]
                )
                (folder / path.name).rename(path)
        return result

    def _simulate(self, run: Run, folder: Path) -> Result | None:
        (folder / "air.pcap").symlink_to(os.devnull)
        for more in [[fit] for fit in run.first_fit] or [[]]:
            words = ["sim", str(EXPERIMENTS.name / Path(run.scenario))]
            words += [word for setting in [*run.settings, *more] for word in ("--set", setting)]
            command = shlex.join(["lora-icn", *words])
            argv = [str(self._program), *words, f"--seed={run.seed}", f"--out={folder.resolve()}"]
            ended = subprocess.run(argv, cwd=EXPERIMENTS.parent, capture_output=True, text=True)
            if ended.returncode == 0:
                return read_result(command, folder)
            if not (more and "impossible schedule" in ended.stderr):
                failure = BadInput if ended.returncode == 2 else RunFailed
                raise failure(f"{command} --seed {run.seed}\n{ended.stderr.strip()}")
        return None


def read_result(command: str, folder: Path) -> Result:
    summary = json.loads((folder / "summary.json").read_bytes())
    # A thousand runs' tables of nodes would fill memory.
    del summary["nodes"][1:]
    with (folder / "readings.csv").open(newline="") as file:
        rows = csv.reader(file)
        header = next(rows)
        made, came = header.index("produced_s"), header.index("delivered_s")
        times = [(float(row[made]), float(row[came] or math.inf)) for row in rows]
    produced, delivered = np.array(times).reshape(-1, 2).T
    return Result(command, summary, produced, delivered - produced)
