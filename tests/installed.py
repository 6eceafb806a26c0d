"""A user with an installed command and no checkout. No probe exists, so a script plays pyOCD."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from lora_icn_renode.symbols import addresses

IDENTITY = "3fa1c07e-5b92d4e0-88c1f3a6-0d47be29"
# Only a failing test waits this long. It covers building the firmware.
DEADLINE = 3600

PYOCD = f"""#!{sys.executable}
import json, os, shlex, sys
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
print("pyOCD's own chatter")
if sys.argv[1] == os.environ.get("FAILING"):
    sys.exit(1)
if sys.argv[1] == "commander":
    with open(shlex.split(sys.argv[-1])[-1], "w") as memory:
        memory.write("{IDENTITY}")
"""


class User:
    def __init__(self, program, folder):
        self.program = program
        self.folder = folder / "my work"
        self.cache = folder / "cache"
        self.bin = folder / "tools"
        self.folder.mkdir()
        self.bin.mkdir()
        self.install("pyocd", PYOCD)

    def install(self, name, script):
        (self.bin / name).write_text(script)
        (self.bin / name).chmod(0o755)

    def run(self, *args, status=0, **variables):
        env = {"PATH": f"{self.bin}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(self.cache)}
        result = subprocess.run(
            [self.program, *map(str, args)],
            cwd=self.folder,
            env=os.environ | env | variables,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert result.returncode == status, result.stderr
        return result

    def pyocd_calls(self):
        """Those since this was last asked, that would have reached a board."""
        log = self.bin / "pyocd.calls"
        calls = [json.loads(line) for line in log.read_text().splitlines()]
        log.unlink()
        return [call for call in calls if call != ["--version"]]

    def runs_the_demo(self):
        result = self.run("demo")
        summary = json.loads((self.folder / "out/demo/summary.json").read_text())
        assert summary["delivered"] == summary["produced"] > 19_000
        assert (summary["joined"], summary["duplicates"]) == (14, 0)
        assert str(summary["delivered"]) in re.sub(r"(?<=\d)[, ](?=\d{3})", "", result.stdout)
        # What it suggests needs no other file.
        assert "sim out/demo/demo.toml --set" in result.stderr
        assert (self.folder / "out/demo/demo.toml").exists()

    def plans_a_site(self):
        self.run("examples")
        plan = self.run("plan", "examples/demo.toml", "--set", "nodes.0.count=40", "--json")
        assert json.loads(plan.stdout)

    def flashes_both_boards(self):
        """Return the folder that the images came from."""
        folder = Path(self.run("firmware").stdout.strip())
        for role in "node", "gateway":
            assert self.run("flash", role).stdout == f"identity {IDENTITY}\n"
            load, commander = self.pyocd_calls()
            image = folder / f"{role}.hex"
            assert " ".join(load[:-1]) == "load --target nrf52840 --no-wait --erase sector"
            assert load[-1] == str(image)
            assert image.read_text().split()[-1] == ":00000001FF"
            address = addresses(image.with_suffix(".elf"))["BOARD_IDENTITY"]
            assert shlex.split(commander[-1])[:3] == ["savemem", hex(address), "35"]
            assert {"auto_unlock=false", "attach"} <= set(commander)
        assert b"LICNnode" in (folder / "node.bin").read_bytes()
        return folder
