"""A node's flash map, and update images made from the real one or from nothing."""

import hashlib
import struct

ACTIVE, STATE, STAGING = 0x2000, 0x40000, 0x41000
MAGIC = b"LICNnode"
STOCK_PRODUCT, STOCK_BOARD = "lora-icn-node", "nrf52840dk-sx1276"
SLEEP_FOR_EVER = 0xE7FD_BF30  # wfi, and a branch back to it


def contents(update: bytes) -> bytes:
    """Returns the image in an update file, without the digest that ends the file."""
    return update[: -hashlib.sha256().digest_size]


def sealed(image: bytes) -> bytes:
    return image + hashlib.sha256(image).digest()


def numbered(update: bytes, version: int) -> bytes:
    """Returns the update file that `make firmware VERSION=...` would have built."""
    image = bytearray(contents(update))
    struct.pack_into("<I", image, image.index(MAGIC) + len(MAGIC), version)
    return sealed(bytes(image))


def hanging(version: int) -> bytes:
    """Returns a tiny update file whose code sleeps for ever, so that the watchdog fires."""
    header = struct.pack(
        "<8sI4s32s32s", MAGIC, version, b"NAME", STOCK_PRODUCT.encode(), STOCK_BOARD.encode()
    )
    reset = ACTIVE + 8 + len(header) + 1
    vectors = struct.pack("<II", 0x2000_1000, reset)
    return sealed(vectors + header + struct.pack("<I", SLEEP_FOR_EVER))
