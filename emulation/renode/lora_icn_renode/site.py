"""Makes emulated boards part of a site, with `lora-icn site` on their serial ports."""

import subprocess
from pathlib import Path

from .emulation import Emulation
from .renode import EmulationError

# `lora-icn site` times out by the host's clock, and on a busy host the boards fall far behind it.
_TRIES = 4


class Operator:
    """Keeps the site `name` in `folder`, which is created unless it is there already."""

    def __init__(self, emulation: Emulation, program: Path, folder: Path, name: str) -> None:
        if not program.is_file():
            raise EmulationError(f"there is no {program}: run `make build`")
        self.folder = folder
        self._emulation = emulation
        self._program = program
        if not folder.exists():
            self._run("init", folder, "--name", name)

    def run(self, *args: object) -> str:
        """Runs a `site` subcommand while the boards keep real time, and returns its output."""
        with self._emulation.running():
            return self._run(*args, "--dir", self.folder)

    def enrol_all(self) -> None:
        """Gives each board its own name in the site. No bridge may hold the gateway's port."""
        for name, board in self._emulation.boards.items():
            if name != "gateway":
                self.run("provision", board.port, "--name", name, "--offline")
        self.run("certify", self._emulation.boards["gateway"].port, "--name", "gateway")

    def _run(self, *args: object) -> str:
        command = [str(word) for word in (self._program, "site", *args)]
        for _ in range(_TRIES):
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if "does not answer" not in done.stderr:
                break
        if done.returncode != 0:
            raise EmulationError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
        return done.stdout
