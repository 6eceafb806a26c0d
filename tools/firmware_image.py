"""The steps of `make firmware` that follow the linker.

It uses only the standard library and binutils, so that building the firmware needs no venv.
"""

import argparse
import hashlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

# The length of a name in the image's header. node/firmware/memory.x has the layout.
NAME_SIZE = 32
# The largest object that a gateway can send to nodes. See stack/control/src/manifest.rs.
MAX_UPDATE_SIZE = 192 * 1024
ROM_SECTION = re.compile(r"\.(vector_table|image_\w+|text|rodata|data)")
RAM_SECTIONS = (".data", ".bss", ".uninit", ".stack")
# A crate with less code than this in every image is not listed by name.
MIN_LISTED_BYTES = 1024
SMALL_CRATES, UNATTRIBUTED = "smaller crates", "constants and other"


def write_product_name(file: Path, product: str) -> None:
    """Write the contents of the header's field for the product."""
    if not re.fullmatch(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{NAME_SIZE - 1}}}", product):
        sys.exit("give PRODUCT up to 32 of A-Z a-z 0-9 . _ -, starting with a letter or digit")
    file.write_bytes(product.encode().ljust(NAME_SIZE, b"\0"))


def append_digest(update: Path) -> None:
    """End an update with its SHA-256, by which `lora-icn update` detects a damaged file."""
    image = update.read_bytes()
    update.write_bytes(image + hashlib.sha256(image).digest())


def check_slot(update: Path, elf: Path) -> None:
    """Fail unless the update can be sent, and leaves a fifth of its slot for later releases."""
    [slot] = (int(row[0], 16) for row in table("nm", elf) if row[-1] == "_image_slot_size")
    size = update.stat().st_size
    if size > slot * 4 // 5:
        sys.exit(f"{update} has {size} B, which leaves less than a fifth of its {slot} B slot free")
    if size > MAX_UPDATE_SIZE:
        sys.exit(f"{update} has {size} B, but an update may have at most {MAX_UPDATE_SIZE} B")


def table(*command: str | Path) -> list[list[str]]:
    """The output of a binutils program, with each line split into at most four columns."""
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [line.split(maxsplit=3) for line in output.splitlines() if line.strip()]


def section_sizes(elf: Path) -> dict[str, int]:
    rows = table("size", "-A", elf)
    return {row[0]: int(row[1]) for row in rows if row[0].startswith(".") and row[1].isdigit()}


def rom_size(elf: Path) -> int:
    """The bytes of flash that an image takes, without the bootloader."""
    return sum(size for name, size in section_sizes(elf).items() if ROM_SECTION.fullmatch(name))


def rom_by_crate(elf: Path) -> Counter[str]:
    """Attribute each function and named constant to the first crate in its path.

    Inlined code counts toward the crate that it was inlined into.
    """
    # The linker merges identical functions, so several symbols can share one address.
    by_address: dict[str, tuple[str, int]] = {}
    for row in table("nm", "--demangle", "--print-size", elf):
        if (
            len(row) == 4
            and row[2] in "TtRrWw"
            and (crate := re.search(r"(\w+)(\[\w+\])?::", row[3]))
        ):
            by_address.setdefault(row[0], (crate[1], int(row[1], 16)))
    sizes: Counter[str] = Counter()
    for name, size in by_address.values():
        sizes[name] += size
    return sizes


def print_sizes(elfs: list[Path]) -> None:
    """Print the ROM of each crate with a column for each image, and then each image's totals."""
    columns = [rom_by_crate(elf) for elf in elfs]
    crates = [name for name, _ in sum(columns, Counter[str]()).most_common()]
    listed = [name for name in crates if any(sizes[name] >= MIN_LISTED_BYTES for sizes in columns)]
    for elf, sizes in zip(elfs, columns, strict=True):
        attributed = sizes.total()
        sizes[SMALL_CRATES] = attributed - sum(sizes[name] for name in listed)
        sizes[UNATTRIBUTED] = rom_size(elf) - attributed

    print(f"{'Bytes of ROM by crate':25}", *(f"{elf.stem:>8}" for elf in elfs))
    for name in [*listed, SMALL_CRATES, UNATTRIBUTED]:
        print(f"{name:25}", *(f"{sizes[name] or '-':>8}" for sizes in columns))
    print()
    for elf in elfs:
        sections = section_sizes(elf)
        ram, stack = sum(sections.get(name, 0) for name in RAM_SECTIONS), sections[".stack"]
        print(f"{elf!s:25} ROM {rom_size(elf):6} B, RAM {ram:6} B with {stack} B of stack")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("product-name", help=write_product_name.__doc__)
    command.add_argument("file", type=Path)
    command.add_argument("product")
    command.set_defaults(run=write_product_name)

    command = commands.add_parser("append-digest", help=append_digest.__doc__)
    command.add_argument("update", type=Path)
    command.set_defaults(run=append_digest)

    command = commands.add_parser("check-slot", help=check_slot.__doc__)
    command.add_argument("update", type=Path)
    command.add_argument("elf", type=Path)
    command.set_defaults(run=check_slot)

    command = commands.add_parser("sizes", help=print_sizes.__doc__)
    command.add_argument("elfs", type=Path, nargs="+")
    command.set_defaults(run=print_sizes)

    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)


if __name__ == "__main__":
    main()
