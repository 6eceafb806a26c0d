"""The symbols and contents of a firmware's ELF file."""

from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection


def addresses(firmware: Path) -> dict[str, int]:
    """Returns the address of each linker symbol. A function's is that of its first instruction."""
    with firmware.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        return {
            symbol.name: symbol["st_value"] & ~(symbol["st_info"]["type"] == "STT_FUNC")
            for symbol in table.iter_symbols()
        }


def segments(firmware: Path) -> dict[int, bytes]:
    """Returns the bytes that flashing writes, by their start address."""
    with firmware.open("rb") as file:
        loaded = ELFFile(file).iter_segments("PT_LOAD")
        return {segment["p_paddr"]: segment.data() for segment in loaded if segment["p_filesz"]}
