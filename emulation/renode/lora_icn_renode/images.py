"""A node's flash map, and update images made from the real one or from nothing."""

import struct

ACTIVE, STATE, STAGING = 0x2000, 0x40000, 0x41000
MAGIC = b"LICNnode"
SLEEP_FOR_EVER = 0xE7FD_BF30  # wfi, and a branch back to it


def numbered(image: bytes, version: int) -> bytes:
    """What `make firmware VERSION=...` would have built."""
    at = image.index(MAGIC) + len(MAGIC)
    return image[:at] + struct.pack("<I", version) + image[at + 4 :]


def hanging(version: int) -> bytes:
    """A stack pointer, a reset vector, the header, and code that does nothing."""
    return struct.pack("<II8sII", 0x2000_1000, ACTIVE + 20 + 1, MAGIC, version, SLEEP_FOR_EVER)
