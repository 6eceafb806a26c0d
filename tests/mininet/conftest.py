"""`make mininet`, started as its recipe starts it."""

import csv
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import LORA_ICN, NDND, ROOT

PACKAGES = f"{ROOT}/emulation/mininet:{ROOT}/emulation/renode"
ENVIRONMENT = {**os.environ, "PYTHONPATH": PACKAGES, "LORA_ICN": LORA_ICN, "NDND": NDND}


@dataclass
class Results:
    folder: Path

    def __post_init__(self):
        self.summary = json.loads((self.folder / "summary.json").read_text())
        self.record = json.loads((self.folder / "mininet.json").read_text())
        with (self.folder / "readings.csv").open() as file:
            self.readings = list(csv.DictReader(file))

    def sent(self):
        """Interests and Data of each host, from the consumer to the node."""
        return [
            (host["interests"], host["data"]) for host in self.summary["transmissions"].values()
        ]


@pytest.fixture
def python(spawn):
    return lambda argv: spawn(argv, env=ENVIRONMENT, cwd=ROOT)


@pytest.fixture
def mininet(python, tmp_path):
    """mininet("delay-tolerant --loss 0") starts a Process."""

    def start(options, out=tmp_path):
        return python([sys.executable, "-m", "lora_icn_mininet", *options.split(), "--out", out])

    return start


@pytest.fixture
def results(tmp_path):
    return lambda name: Results(tmp_path / name)


@pytest.fixture
def play(mininet, results, tmp_path):
    """Gives each run's Results by name. If the machine was too busy, the speed is lowered."""

    def play(options):
        for speed in 40, 12, 4:
            process = mininet(f"{options} --set drain=40s --speed {speed}")
            status = process.wait(timeout=600)
            if "if the machine is busy" in process.stderr:
                continue
            assert status == 0, process.stderr
            runs = {path.name: results(path.name) for path in tmp_path.iterdir() if path.is_dir()}
            if not any(run.record["stalls"] for run in runs.values()):
                break
        assert status == 0, process.stderr
        return runs

    return play
