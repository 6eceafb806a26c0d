"""How much memory the firmware uses, from its ELF file and a running board."""

import functools
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from .board import Board
from .symbols import addresses

_RAM = range(0x2000_0000, 0x2004_0000)
_PAINT = b"\xcc"


@dataclass(frozen=True)
class MemoryUse:
    """A board's use of memory, in bytes."""

    rom: int
    """The size of the image, without the bootloader."""
    static: int
    stack_used: int
    """The deepest that the stack has been since the last reset, when cortex-m-rt painted it."""
    stack_reserved: int


def memory_use(board: Board, firmware: Path) -> MemoryUse:
    rom, static, stack = _layout(firmware)
    used = len(board.read(stack.start, len(stack)).lstrip(_PAINT))
    return MemoryUse(rom, static, used, len(stack))


@functools.cache
def _layout(firmware: Path) -> tuple[int, int, range]:
    with firmware.open("rb") as file:
        elf = ELFFile(file)
        address = addresses(firmware)
        stack = range(address["_stack_end"], address["_stack_start"])
        static = sum(
            section["sh_size"]
            for section in elf.iter_sections()
            if section["sh_addr"] in _RAM and section["sh_addr"] not in stack
        )
        rom = sum(
            section["sh_size"]
            for section in elf.iter_sections("SHT_PROGBITS")
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and not section.name.startswith(".boot")
        )
    return rom, static, stack
