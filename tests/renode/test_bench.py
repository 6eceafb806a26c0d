"""Boards on their own: a missing shield, a crash, reflashing, and `make emulate`."""

import os
import sys

import pytest
from lora_icn_renode import Board, BoardSpec, Emulation
from support import ROOT, wait_until

UNUSED_RAM = 0x2003FF00
SLEEP_FOR_EVER = 0xE7FD_BF30  # wfi, and a branch back to it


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


@pytest.mark.parametrize("name", ["bare-node", "bare-gateway"])
def test_a_missing_shield_is_named(bench, name):
    board = bench.boards[name]
    # Longer than the watchdog's period: the board must stay up to be asked.
    bench.run_for(max(0, 150 - bench.now()))
    assert "no SX1276 answers; check that the shield is seated" in console(board)
    assert board.boots[-1][0] < 1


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

    banner_after(bench, Board.reset)
    assert "saved" in banner_after(bench, lambda board: board.send(b"set name kept\r"))
    assert "stream: /lora/kept/temp" in flash("node")
    assert "prefix: /lora/gw-" in flash("gateway")
    assert "stream: /lora/n-" in flash("node")


def test_make_emulate_gives_serial_ports_and_removes_them(firmware, spawn, tmp_path):
    emulate = spawn(
        [sys.executable, "-m", "lora_icn_renode", "--firmware", firmware, "--out", tmp_path],
        cwd=ROOT / "emulation/renode",
    )
    port = emulate.wait_for(r"^n1 +(\S+)")[1]
    emulate.type("temperature n1 warm\ntemperature n9 1\ntemperature n1 30.5\nstatus")
    emulate.wait_for(r"warm is not a number(.*\n)+there is no board n9(.*\n)+virtual time")

    heard = bytearray()
    with open(os.open(port, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK), "r+b", 0) as line:

        def hears(text):
            heard.extend(line.read() or b"")
            return text in heard

        wait_until(lambda: hears(b"\n> "), "the prompt")
        heard.clear()
        line.write(b"status\r")
        wait_until(lambda: hears(b"temperature: 30.50 C"), "the temperature")

    emulate.type("quit")
    assert emulate.wait() == 0
    assert "violation" not in emulate.stderr
    assert not os.path.lexists(port)
