"""`make check-update`: all of node.bin over the radio, which is too slow for `make test`."""

import re

from lora_icn_renode.images import ACTIVE, STAGING, numbered

NODES = "n1", "n2"
BLANK = b"\xff" * 4


def test_a_whole_image_reaches_both_nodes_across_a_power_cut(site, firmware, tmp_path, capsys):
    site.await_registration()
    version = int(site.shell("n1", "status")["version"]) + 1
    image = numbered((firmware / "node.bin").read_bytes(), version)
    (tmp_path / "node.bin").write_bytes(image)
    site.expected_resets.add("Software")
    started = site.emulation.now()
    update = site.command("update", tmp_path / "node.bin")

    # The cut tears a block, and n1 misses those that are sent until it has joined again.
    n1 = site.boards["n1"]
    site.emulation.run_until(lambda: n1.read(STAGING + 20_000, 4) != BLANK, "blocks", 3600, 30, 10)
    n1.power_off_in_write(10)
    site.until(lambda: not n1.is_powered, "n1 to write to its flash")
    n1.power_on()

    # Repair and the last checks are the deepest work, and the restart paints the stack anew.
    boots = len(n1.boots)
    while len(n1.boots) == boots and update.popen.poll() is None:
        site.note_memory("n1")
        site.emulation.run_for(5, 30)
    assert site.finish(update, 3 * 3600) == 0
    minutes = (site.emulation.now() - started) / 60
    assert re.findall(r"^(n\d) installed", update.stdout, re.MULTILINE) == list(NODES)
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
