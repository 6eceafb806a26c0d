"""What a user meets first: `make emulate`, and a board without its shield."""

import os
import sys

from lora_icn_renode import BoardSpec, Emulation
from support import ROOT, wait_until


def test_a_missing_shield_is_named(firmware, tmp_path):
    specs = [BoardSpec(name, firmware / f"{name}.elf", shield=False) for name in ["node"]]
    with Emulation(specs, tmp_path) as emulation:
        # Longer than the watchdog's period: the boards must stay up to be asked.
        emulation.run_for(150)
        for board in emulation.boards.values():
            text = board.output.replace(b"~~}!", b"").decode(errors="replace")
            assert "no SX1276 answers" in text and "check that the shield is seated" in text
            assert board.boots[-1][0] < 1
        assert emulation.take_violations() == []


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
