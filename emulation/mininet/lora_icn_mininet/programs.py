"""The programs on the hosts."""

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
    """Its standard error goes to `log`, and so does its output unless that is to be read."""

    def __init__(self, host: Host, argv: Sequence[object], log: Path, talks: bool = True) -> None:
        self.log = log
        with log.open("w") as file:
            self.process: subprocess.Popen[str] = host.popen(
                [str(word) for word in argv],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if talks else file,
                stderr=file,
                text=True,
            )

    def hear(self) -> str:
        """The next line of its output, which is empty once it has ended."""
        assert self.process.stdout
        return self.process.stdout.readline().strip()

    def await_ready(self) -> None:
        if self.hear() != "ready":
            raise self.failure()

    def tell(self, line: str) -> None:
        """A program that has ended is told nothing, and is left for `check` to find."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), line.encode() + b"\n")

    def check(self) -> None:
        """Fails unless it still runs."""
        if self.process.poll() is not None:
            raise self.failure()

    def await_that(self, condition: Callable[[], object], what: str) -> None:
        gives_up = time.monotonic() + DEADLINE_S
        while not condition():
            self.check()
            if time.monotonic() > gives_up:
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
