"""The bootloader, on one node without a gateway. A debugger stages each image and asks for it."""

import re
import struct

import pytest
from lora_icn_renode import BoardSpec, Emulation
from lora_icn_renode.images import (
    ACTIVE,
    STAGING,
    STATE,
    STOCK_BOARD,
    STOCK_PRODUCT,
    contents,
    hanging,
    numbered,
    sealed,
)
from lora_icn_renode.symbols import segments

ANCHOR = "036b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296"
SWAP = b"\xf0" * 4


@pytest.fixture(scope="module")
def emulation(firmware, tmp_path_factory):
    spec = BoardSpec("node", firmware / "node.elf")
    with Emulation([spec], tmp_path_factory.mktemp("bootloader")) as emulation:
        yield emulation


@pytest.fixture
def node(emulation, firmware):
    board = emulation.boards["node"]
    board.flash(firmware / "node.elf")
    yield board
    assert emulation.take_violations() == []


@pytest.fixture(scope="module")
def update(firmware):
    return (firmware / "node.bin").read_bytes()


@pytest.fixture(scope="module")
def image(update):
    return contents(update)


def greeting(emulation, node):
    """The fields of the `status` that the node shows when it next starts."""
    node.output.clear()
    emulation.run_until(lambda: node.output.endswith(b"\n> "), "the node to start", 200)
    return dict(re.findall(r"^(\w+): (.*)\r$", node.output.decode(), re.MULTILINE))


def set_anchor(emulation, node, anchor):
    node.send(f"set anchor {anchor}\r".encode())
    emulation.run_until(lambda: b"saved" in node.output, "the anchor to be saved", 60)


def install(node, image):
    node.program({STAGING: image, STATE: SWAP})
    node.reset()


def cut_power_again_and_again(emulation, node):
    """In erases and in writes, of the images and of the record of progress, but before the end."""
    for seconds in 0.04, 0.13, 1.5, 0.3, 0.21:
        emulation.run_for(seconds)
        node.power_off()
        node.power_on()
    # A page of code is some 1,024 words, and its progress is noted in the word after them.
    for word in 1, 500, *range(1020, 1027):
        node.power_off_in_write(word)
        emulation.run_until(lambda: not node.is_powered, "a write", 10, step=0.1)
        node.power_on()


def test_the_update_file_is_the_flashed_image_and_states_its_version(
    emulation, node, update, image
):
    assert update == sealed(image)
    status = greeting(emulation, node)
    assert node.read(ACTIVE, len(image)) == image
    at = image.index(b"LICNnode", 0, 1024)
    assert at % 4 == 0
    assert struct.unpack_from("<I", image, at + 8) == (int(status["version"]),)
    names = STOCK_PRODUCT, STOCK_BOARD
    assert (status["product"], status["board"]) == names
    assert image[at + 12 : at + 80] == b"NAME" + b"".join(
        n.encode().ljust(32, b"\0") for n in names
    )
    assert "update" not in status


def test_the_hex_file_holds_the_bootloader_too(firmware):
    written, base = {}, 0
    for line in (firmware / "node.hex").read_text().split():
        _, address, kind = struct.unpack_from(">BHB", record := bytes.fromhex(line[1:]))
        if kind == 0:
            written.update(enumerate(record[4:-1], base + address))
        elif kind in (2, 4):
            base = int.from_bytes(record[4:-1]) << (4 if kind == 2 else 16)
    flashed = {
        address: byte
        for start, data in segments(firmware / "node.elf").items()
        for address, byte in enumerate(data, start)
    }
    assert written.items() <= flashed.items()
    assert all(flashed[address] == 0 for address in flashed.keys() - written.keys())
    assert {0, ACTIVE, STATE} <= written.keys()


def test_power_cuts_stop_neither_a_swap_nor_its_undoing(emulation, node, update, image):
    before = greeting(emulation, node)
    set_anchor(emulation, node, ANCHOR)
    # It reaches the last word that an image may use.
    newer = numbered(update, 7000).ljust(STATE - ACTIVE - 4, b"\xff") + b"last"
    node.output.clear()
    install(node, newer)
    cut_power_again_and_again(emulation, node)
    assert node.output == b""
    trial = greeting(emulation, node)
    assert (trial["version"], trial["identity"]) == ("7000", before["identity"])
    assert trial["update"].startswith("on trial")
    assert node.read(ACTIVE, len(newer)) == newer

    node.reset()
    cut_power_again_and_again(emulation, node)
    after = greeting(emulation, node)
    assert (after["version"], after["update"]) == (before["version"], "rolled back")
    assert node.read(ACTIVE, len(newer)) == image.ljust(len(newer), b"\xff")


def test_an_image_that_hangs_at_once_is_rolled_back(emulation, node):
    before = greeting(emulation, node)
    install(node, hanging(7000))
    after = greeting(emulation, node)
    assert (after["version"], after["update"]) == (before["version"], "rolled back")
    assert node.boots[-1][1] == "Watchdog"


def test_an_image_that_cannot_start_its_core_is_rolled_back(emulation, node, update):
    before = greeting(emulation, node)
    set_anchor(emulation, node, "none")
    install(node, numbered(update, 7000))
    after = greeting(emulation, node)
    assert (after["version"], after["update"]) == (before["version"], "rolled back")


@pytest.mark.long
def test_an_image_that_finds_no_gateway_is_rolled_back_after_an_hour(emulation, node, update):
    before = greeting(emulation, node)
    set_anchor(emulation, node, ANCHOR)
    install(node, numbered(update, 7000))
    assert greeting(emulation, node)["version"] == "7000"
    boots = len(node.boots)
    emulation.run_for(3595)
    assert len(node.boots) == boots
    after = greeting(emulation, node)
    assert (after["version"], after["update"]) == (before["version"], "rolled back")


def test_reflashing_in_the_middle_of_a_swap_ends_the_update(emulation, node, firmware, image):
    install(node, hanging(7000))
    emulation.run_for(3)
    node.flash(firmware / "node.elf")
    assert "update" not in greeting(emulation, node)
    assert node.read(ACTIVE, len(image)) == image
