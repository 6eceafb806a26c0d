"""`make check-update`: all of node.bin over the radio, which is too slow for `make test`."""

import re

from lora_icn_renode.images import ACTIVE, STAGING, numbered

NODES = "n1", "n2"
BLANK = b"\xff" * 4
# `update` pauses by the host's clock, and boards much faster than this run out of blocks meanwhile.
SPEED = 6


def test_a_whole_image_reaches_both_nodes_across_a_power_cut(site, firmware, tmp_path, capsys):
    site.await_registration()
    version = int(site.shell("n1", "status")["version"]) + 1
    image = numbered((firmware / "node.bin").read_bytes(), version)
    (tmp_path / "node.bin").write_bytes(image)
    site.expected_resets.add("Software")
    started = site.emulation.now()
    update = site.command("update", tmp_path / "node.bin", "--all")

    # The cut tears a block, and n1 misses those that are sent until it has joined again.
    n1 = site.boards["n1"]
    run_until = site.emulation.run_until
    run_until(lambda: n1.read(STAGING + 20_000, 4) != BLANK, "blocks", 3600, SPEED, 10)
    n1.power_off_in_write(10)
    site.until(lambda: not n1.is_powered, "n1 to write to its flash")
    boots = len(n1.boots)
    n1.power_on()
    site.until(lambda: len(n1.boots) > boots, "n1 to start", step=1)
    site.emulation.run_for(1)

    # Repair and the last checks are the deepest work, and the restart paints the stack anew.
    def has_restarted():
        if n1.boots[-1][1] == "Software":
            return True
        site.note_memory("n1")
        return update.popen.poll() is not None

    run_until(has_restarted, "n1 to restart", 4 * 3600, SPEED, 5)
    assert site.finish(update, 3600) == 0
    minutes = (site.emulation.now() - started) / 60
    assert re.findall(r"^(n\d) runs the new image", update.stdout, re.MULTILINE) == list(NODES)
    for name in NODES:
        status = site.shell(name, "status")
        assert (status["version"], status.get("update")) == (str(version), None)
        assert site.boards[name].read(ACTIVE, len(image)) == image
    site.await_every_reading()

    site.note_memory()
    with capsys.disabled():
        print(f"\n{len(image)} bytes in {minutes:.0f} virtual minutes")
        for name, use in site.memory.items():
            print(f"{name}: {use.stack_used} of the stack's {use.stack_reserved} bytes")
    assert all(use.stack_used < use.stack_reserved for use in site.memory.values())
