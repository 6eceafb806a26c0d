"""The example sensor's firmware, on an emulated board."""

import os
import re
from pathlib import Path

from lora_icn_renode import Emulation
from lora_icn_renode.images import ACTIVE
from lora_icn_renode.symbols import segments
from support import ROOT

D6, D7 = 32 + 7, 32 + 8
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "boards/nrf52840/target"))


def test_a_door_is_sampled_and_a_cut_cable_gives_no_reading(firmware, tmp_path):
    door = segments(TARGET / "thumbv7em-none-eabihf/release/door")
    with Emulation.network(firmware, 1, tmp_path) as emulation:
        node = emulation.boards["n1"]
        node.program({start: data for start, data in door.items() if start >= ACTIVE})
        node.reset()

        def shell(*lines):
            for line in ("", *lines):
                node.output.clear()
                node.send(line.encode() + b"\r")
                emulation.run_for(1)
            return dict(re.findall(r"^([\w.]+):? (.*?)\r$", node.output.decode(), re.MULTILINE))

        def samples(seconds):
            emulation.run_for(seconds)
            counters = shell("counters")
            return [int(counters.get(f"node.{it}", 0)) for it in ("sampled", "sensor_failures")]

        emulation.run_for(1)
        # In an ethos text frame.
        emulation.boards["gateway"].send(b"~}!set profile paper\nreboot\n~")
        shell("set profile paper", "set interval 40s", "reboot")
        assert shell("status")["stream"].endswith("/door")
        emulation.run_until(lambda: samples(30)[1], "a sample with both wires open", 900, step=0)
        assert samples(0)[0] == 0

        node.drive(D7, False)
        _, failures = samples(0)
        sampled, later_failures = samples(90)
        assert sampled >= 2 and later_failures == failures

        node.drive(D6, False)
        sampled, _ = samples(0)
        assert samples(50)[0] == sampled
        assert emulation.take_violations() == []
