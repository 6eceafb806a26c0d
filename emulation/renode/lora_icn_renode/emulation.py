"""Runs several boards on one radio channel and one virtual clock."""

import contextlib
import fcntl
import os
import select
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self, TypeVar

from .board import Board, BoardSpec, Transmission
from .renode import EmulationError, Renode
from .symbols import segments

T = TypeVar("T")


class Emulation:
    """Powered boards at time 0. Time passes only in `run_for`, `run_until` and `running`.

    Their `speed` is the most virtual seconds that may pass in a second of the host's; None is
    as fast as the host can. `folder` gets the serial ports' links and the logs.
    """

    def __init__(self, specs: Sequence[BoardSpec], folder: Path, seed: int = 1) -> None:
        for spec in specs:
            if spec.firmware is not None and not spec.firmware.is_file():
                raise EmulationError(f"there is no {spec.firmware}: run `make firmware`")
        folder = folder.resolve()
        folder.mkdir(parents=True, exist_ok=True)
        self.transmissions: list[Transmission] = []
        self._violations: list[str] = []

        with contextlib.ExitStack() as stack:
            self._events = stack.enter_context((folder / "events.log").open("a", buffering=1))
            try:
                fcntl.flock(self._events, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message = f"another emulation uses {folder}: end it, or choose another folder"
                raise EmulationError(message) from None
            self._events.truncate(0)
            self.boards: dict[str, Board] = {}
            stack.callback(self._close_ports)
            self._renode = Renode([spec.name for spec in specs], folder, self._record)
            stack.callback(self._renode.close)
            self._renode.wait_until_held()
            for index, spec in enumerate(specs):
                board = self.boards[spec.name] = Board(spec.name, self._renode, folder)
                has_firmware = spec.firmware is not None
                board._ask("fit", has_firmware, spec.shield, spec.drift_ppm, seed * 1000 + index)
                if spec.firmware is not None:
                    board.program(segments(spec.firmware))
                board.power_on()
            stack.enter_context(self._relaying())
            self._resources = stack.pop_all()

    @classmethod
    def network(cls, firmware: Path, nodes: int, folder: Path, seed: int = 1) -> Self:
        """Makes `gateway` and nodes `n1`, `n2`, ..., with crystals 20 ppm fast and slow in turn."""
        specs = [BoardSpec("gateway", firmware / "gateway.elf")]
        for index in range(nodes):
            drift_ppm = -20 if index % 2 else 20
            specs.append(BoardSpec(f"n{index + 1}", firmware / "node.elf", drift_ppm=drift_ppm))
        return cls(specs, folder, seed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def now(self) -> float:
        """Virtual seconds since the start."""
        return self._renode.ask("time")[0]

    def run_for(self, seconds: float, speed: float | None = None) -> None:
        self._renode.ask("run", round(seconds * 1e6), speed or "-")
        self._renode.wait_until_held()

    def run_until(
        self,
        condition: Callable[[], T | None],
        what: str,
        within: float,
        speed: float | None = None,
        step: float = 1.0,
    ) -> T:
        """Returns the first true value of `condition`, tried every `step` virtual seconds."""
        deadline = self.now() + within
        while not (result := condition()):
            if self.now() >= deadline:
                raise EmulationError(f"waited {within:g} virtual seconds in vain for {what}")
            self.run_for(step, speed)
        return result

    @contextlib.contextmanager
    def running(self, speed: float | None = 1.0) -> Iterator[None]:
        """Lets time pass while the caller does something else."""
        self._renode.ask("run", "-", speed or "-")
        try:
            yield
        finally:
            self.run_for(0)

    def take_violations(self) -> list[str]:
        """Returns each illegal or unmodelled use of the hardware since the last call."""
        self.now()
        taken, self._violations = self._violations, []
        return taken + self._renode.take_warnings()

    def _record(self, kind: str, time: float, name: str, text: str) -> None:
        board = self.boards[name]
        if kind == "serial":
            board._emit(bytes.fromhex(text))
            return
        if kind == "sent":
            start, end, complete, frequency, factor, frame = text.split()
            details = complete == "True", int(frequency), int(factor), bytes.fromhex(frame)
            self.transmissions.append(
                Transmission(name, int(start) / 1e6, int(end) / 1e6, *details)
            )
        elif kind == "boot":
            board.boots.append((time, text))
        elif kind == "call":
            address, micros = map(int, text.split())
            board.calls[address].append(micros / 1e6)
        elif kind == "off":
            board.is_powered = False
        else:
            self._violations.append(f"{name} at {time:.6f} s: {text}")
        print(f"{time:.6f} {name} {kind} {text}", file=self._events)

    @contextlib.contextmanager
    def _relaying(self) -> Iterator[None]:
        """Relays to the boards what programs write to their serial ports."""
        boards = {board._terminal: board for board in self.boards.values()}
        stopped, stop = os.pipe()

        def relay() -> None:
            with contextlib.suppress(EmulationError):
                while stopped not in (ready := select.select([stopped, *boards], [], [])[0]):
                    for terminal in ready:
                        boards[terminal].send(os.read(terminal, 4096))

        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.close(stop)
            thread.join()
            os.close(stopped)

    def _close_ports(self) -> None:
        for board in self.boards.values():
            board._close()
