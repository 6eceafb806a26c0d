"""Boards on their own: a missing shield, a crash, reflashing, and `make emulate`."""

import os
import re
import sys

import pytest
from lora_icn_renode import Board, BoardSpec, Emulation
from lora_icn_renode.images import SLEEP_FOR_EVER
from lora_icn_renode.symbols import addresses
from support import LORA_ICN, ROOT, wait_until

ANCHOR = "036b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296"
UNUSED_RAM = 0x2003FF00


@pytest.fixture(scope="module")
def bench(firmware, tmp_path_factory):
    specs = [
        BoardSpec("bare-node", firmware / "node.elf", shield=False),
        BoardSpec("bare-gateway", firmware / "gateway.elf", shield=False),
        BoardSpec("node", firmware / "node.elf"),
    ]
    with Emulation(specs, tmp_path_factory.mktemp("bench")) as emulation:
        emulation.run_for(2)
        yield emulation
        assert emulation.take_violations() == []


def console(board):
    """The board's output, with the gateway's consecutive text frames joined."""
    return board.output.replace(b"~~}!", b"").decode(errors="replace")


def banner_after(bench, action, seconds=2):
    board = bench.boards["node"]
    board.output.clear()
    action(board)
    bench.run_for(seconds)
    return console(board)


def identity(text):
    return re.findall(r"identity: (\S+)", text)[-1]


def test_a_board_without_an_anchor_names_the_remedy_and_stays_off_the_air(bench):
    bench.run_for(40)
    for board in bench.boards.values():
        assert re.search(r"stopped: .* no site yet.*`lora-icn site", console(board))
    assert bench.boards["node"].radio_time().receive == 0


def test_an_anchor_starts_the_boards_and_the_gateway_asks_for_an_access_list(bench):
    lines = f"set anchor {ANCHOR}\nreboot\n".encode()
    for name, board in bench.boards.items():
        board.send(b"~}!" + lines + b"~" if name == "bare-gateway" else lines)
    bench.run_for(2)
    assert "state: searching" in console(bench.boards["node"])
    assert "charter: none" in console(bench.boards["bare-gateway"])


@pytest.mark.parametrize("name", ["bare-node", "bare-gateway"])
def test_a_missing_shield_is_named(bench, name):
    board = bench.boards[name]
    # Longer than the watchdog's period: the board must stay up to be asked.
    bench.run_for(max(0, 200 - bench.now()))
    assert "no SX1276 answers; check that the shield is seated" in console(board)
    assert board.boots[-1][0] < 45


def test_a_crash_resets_the_board_and_leaves_its_reason(bench):
    banner = banner_after(bench, Board.fault)
    assert "reset: panic" in banner and "crash: " in banner


def test_the_watchdog_resets_a_board_whose_core_hangs(bench):
    def hang(board):
        board.write(UNUSED_RAM, SLEEP_FOR_EVER)
        board.jump(UNUSED_RAM)

    assert "reset: watchdog" in banner_after(bench, hang, 125)


def test_settings_survive_reflashing_but_not_a_change_of_role(bench, firmware):
    def flash(image):
        return banner_after(bench, lambda board: board.flash(firmware / f"{image}.elf"), 20)

    def name_after_flashing(image):
        flash(image)
        line = b"~}!settings\n~" if image == "gateway" else b"settings\r"
        return re.search(r"name: (\S+)", banner_after(bench, lambda board: board.send(line)))[1]

    banner_after(bench, Board.reset)
    assert "saved" in banner_after(bench, lambda board: board.send(b"set name kept\r"))
    assert "stream: /lora/kept/temp" in flash("node")
    assert name_after_flashing("gateway").startswith("gw-")
    assert name_after_flashing("node").startswith("n-")


def test_the_identity_survives_resets_and_reflashing_and_a_debugger_can_read_it(bench, firmware):
    first = identity(banner_after(bench, Board.reset))
    assert first != identity(console(bench.boards["bare-node"]))
    image = firmware / "node.elf"
    assert identity(banner_after(bench, lambda board: board.flash(image))) == first
    assert bench.boards["node"].read(addresses(image)["BOARD_IDENTITY"], 35).decode() == first


@pytest.mark.long
def test_make_emulate_provisions_the_boards_and_removes_their_ports(firmware, spawn, tmp_path):
    options = ["--firmware", firmware, "--out", tmp_path, "--program", LORA_ICN]
    emulate = spawn(
        [sys.executable, "-m", "lora_icn_renode", *options], cwd=ROOT / "emulation/renode"
    )
    port = emulate.wait_for(r"^n1 +(\S+)")[1]
    emulate.type("temperature n1 warm\ntemperature n9 1\ntemperature n1 30.5\nstatus")
    emulate.wait_for(r"warm is not a number(.*\n)+there is no board n9(.*\n)+virtual time")

    heard = bytearray()
    with open(os.open(port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK), "r+b", 0) as line:

        def hears(text):
            heard.extend(line.read() or b"")
            return text in heard

        line.write(b"status\r")
        wait_until(lambda: hears(b"temperature: 30.50 C"), "the temperature")
        assert b"stream: /lora/n1/temp" in heard

    emulate.type("quit")
    assert emulate.wait() == 0
    assert "violation" not in emulate.stderr
    assert not os.path.lexists(port)
