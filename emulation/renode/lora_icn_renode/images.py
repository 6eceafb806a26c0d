"""A node's flash map, and update images made from the real one or from nothing."""

import hashlib
import struct

ACTIVE, STATE, STAGING = 0x2000, 0x40000, 0x41000
MAGIC = b"LICNnode"
SLEEP_FOR_EVER = 0xE7FD_BF30  # wfi, and a branch back to it


def contents(update: bytes) -> bytes:
    """An update file without the digest that ends it."""
    return update[: -hashlib.sha256().digest_size]


def sealed(image: bytes) -> bytes:
    return image + hashlib.sha256(image).digest()


def numbered(update: bytes, version: int) -> bytes:
    """What `make firmware VERSION=...` would have built."""
    image = bytearray(contents(update))
    struct.pack_into("<I", image, image.index(MAGIC) + len(MAGIC), version)
    return sealed(bytes(image))


def hanging(version: int) -> bytes:
    """A stack pointer, a reset vector, the header, and code that does nothing."""
    reset = ACTIVE + 20 + 1
    return sealed(struct.pack("<II8sII", 0x2000_1000, reset, MAGIC, version, SLEEP_FOR_EVER))
