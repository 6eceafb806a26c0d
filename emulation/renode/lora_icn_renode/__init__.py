"""Runs the firmware's ELF files on emulated boards. See docs/reference/emulation.md."""

from .board import Board, BoardSpec, RadioTime, Transmission
from .emulation import Emulation
from .renode import EmulationError
from .site import Operator

__all__ = [
    "Board",
    "BoardSpec",
    "Emulation",
    "EmulationError",
    "Operator",
    "RadioTime",
    "Transmission",
]
