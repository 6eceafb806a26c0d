"""Controls and observes one emulated nRF52840-DK, as a person with a debugger could."""

import contextlib
import os
import tty
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .renode import Renode
from .symbols import segments

_PAGE = 4096


@dataclass(frozen=True)
class BoardSpec:
    name: str
    firmware: Path | None
    """An ELF file. Without one the processor stays halted, and the caller drives the chip."""
    shield: bool = True
    drift_ppm: float = 0.0
    """The error of the 32 kHz crystal."""


@dataclass(frozen=True)
class Transmission:
    board: str
    start: float
    end: float
    complete: bool
    """False if it was cut short, by a change of mode or a power cut."""
    frequency_hz: int
    spreading_factor: int
    frame: bytes


@dataclass(frozen=True)
class RadioTime:
    """The seconds that a radio has spent in each state since the emulation began."""

    standby: float
    transmit: float
    receive: float
    """The time spent receiving, which includes channel activity detection."""


class Board:
    def __init__(self, name: str, renode: Renode, folder: Path) -> None:
        self.name = name
        self.port = folder / name
        """A link to the pseudo-terminal that stands for the debugger's serial port."""
        self.output = bytearray()
        """The last megabyte or so that the board has sent on its serial port."""
        self.boots: list[tuple[float, str]] = []
        """The time of each start, and its cause: PowerOn, Pin, Watchdog or Software."""
        self.calls: dict[int, list[float]] = {}
        """For each address given to `time_calls`, the seconds that each call has taken."""
        self.is_powered = False
        self._renode = renode

        # Holding the far end open keeps the port usable between one program and the next.
        self._terminal, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        os.set_blocking(self._terminal, False)
        self.port.unlink(missing_ok=True)
        self.port.symlink_to(os.ttyname(self._far_end))

    def set_temperature(self, celsius: float) -> None:
        """Sets the chip's temperature, which it measures in quarters of a degree."""
        self._ask("celsius", celsius)

    def set_supply(self, volts: float) -> None:
        self._ask("volts", volts)

    def set_answer_time(self, seconds: float) -> None:
        """After output on `port`, slows the emulation to real time until the host answers.

        That lasts `seconds` at most. It lets a fast emulation talk to programs in real time.
        """
        self._ask("answer-time", round(seconds * 1e6))

    def reset(self) -> None:
        """Presses the reset button. RAM and the radio keep their state."""
        self._ask("reset")

    def flash(self, firmware: Path) -> None:
        """Programs an ELF file, and resets. Stored data stays."""
        self.program(segments(firmware))
        self.reset()

    def program(self, contents: Mapping[int, bytes]) -> None:
        """Puts bytes at addresses in flash as a debug probe does, erasing each page it touches."""
        pages: dict[int, bytearray] = {}
        for start, data in contents.items():
            for page in range(start - start % _PAGE, start + len(data), _PAGE):
                part = data[max(0, page - start) : page + _PAGE - start]
                offset = max(0, start - page)
                filled = pages.setdefault(page, bytearray(b"\xff" * _PAGE))
                filled[offset : offset + len(part)] = part
        for page, filled in pages.items():
            self._ask("program", page, filled.hex())

    def power_off(self) -> None:
        """Cuts the power. Only flash is kept, and a write or erase in progress is torn."""
        self._ask("off")

    def power_off_in_write(self, word: int) -> None:
        """Cuts the power later, half-way through the `word`-th flash word from now."""
        self._ask("off-in-write", word)

    def power_on(self) -> None:
        self._ask("on")
        self.is_powered = True

    def send(self, data: bytes) -> None:
        """Sends bytes to the board as if they had been written to `port`."""
        self._renode.tell("serial", self.name, data.hex())

    def level(self, pin: int) -> bool | None:
        """A pin's level, or None if it floats. P1.00 is pin 32."""
        return {"True": True, "False": False, "-": None}[self._ask("level", pin)]

    def drive(self, pin: int, level: bool | None) -> None:
        """Drives a pin from outside, as a button does. None lets go of it."""
        self._ask("drive", pin, "-" if level is None else level)

    def read(self, address: int, length: int) -> bytes:
        """Reads memory, as a debugger would."""
        return bytes.fromhex(self._ask("read", address, length))

    def write(self, address: int, word: int) -> None:
        self._ask("write", address, word)

    def jump(self, address: int) -> None:
        """Sets the program counter. A sleeping processor goes there after its next interrupt."""
        self._ask("jump", address)

    def time_calls(self, address: int) -> None:
        """Records in `calls` how long each call of a function takes. It must not be re-entered."""
        self.calls[address] = []
        self._ask("time-calls", address)

    def fault(self) -> None:
        """Raises a HardFault."""
        self._ask("fault")

    def spi(self, data: bytes) -> bytes:
        """Runs one SPI transaction with the radio, bypassing the processor."""
        return bytes.fromhex(self._ask("spi", data.hex()))

    def radio_time(self) -> RadioTime:
        modes = [int(micros) / 1e6 for micros in self._ask("radio-time").split()]
        _sleep, standby, tuned_to_send, transmit, tuned_to_listen, *receive = modes
        return RadioTime(standby + tuned_to_send + tuned_to_listen, transmit, sum(receive))

    def _ask(self, command: str, *values: object) -> str:
        return self._renode.ask(command, self.name, *values)[1]

    def _emit(self, data: bytes) -> None:
        if len(self.output) > 2_000_000:
            del self.output[:1_000_000]
        self.output += data
        # As on a real line, bytes are lost once nobody has read them for long enough.
        with contextlib.suppress(BlockingIOError):
            os.write(self._terminal, data)

    def _close(self) -> None:
        self.port.unlink(missing_ok=True)
        os.close(self._terminal)
        os.close(self._far_end)
