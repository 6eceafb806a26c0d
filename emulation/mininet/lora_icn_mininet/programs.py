"""Starts and controls programs on Mininet hosts."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from mininet.node import Host

from .job import RunError

# Programs start and end in milliseconds. This only ends a wait on one that hangs.
DEADLINE_S = 120


class Program:
    """A running program. Standard error goes to `log`, as does output unless `pipe_output`."""

    def __init__(
        self, host: Host, argv: Sequence[object], log: Path, pipe_output: bool = True
    ) -> None:
        self.log = log
        with log.open("w") as file:
            self.process: subprocess.Popen[str] = host.popen(
                [str(word) for word in argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if pipe_output else file,
                stderr=file,
                text=True,
            )

    def read_line(self) -> str:
        """Returns the next line of the program's output, which is empty once it has ended."""
        assert self.process.stdout
        return self.process.stdout.readline().strip()

    def wait_until_ready(self) -> None:
        if self.read_line() != "ready":
            raise self.failure()

    def write_line(self, line: str) -> None:
        """Writes a line to standard input. If the program has ended, `check` reports that."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), line.encode() + b"\n")

    def check(self) -> None:
        """Raises RunError if the program has ended."""
        if self.process.poll() is not None:
            raise self.failure()

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise RunError(f"waited {DEADLINE_S} s in vain for {what}; see {self.log}")
            time.sleep(0.05)

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait(DEADLINE_S) != 0:
            raise self.failure()

    def failure(self) -> RunError:
        status = self.process.wait(DEADLINE_S)
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = last if last.startswith("error: ") else f"status {status}; see {self.log}"
        return RunError(f"the {self.log.stem} has ended: {cause.removeprefix('error: ')}")
