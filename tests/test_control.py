"""`set`, `call`, `publish` and `update` against a live simulated site."""

import hashlib
import json
import os
import random
import re
import signal
import struct

import pytest
from ndn.encoding import MetaInfo, make_data
from ndn.security import DigestSha256Signer
from support import ANY_PORT, locked

# n3 is far from the others, at a gateway of its own.
SCENARIO = """
duration = "30d"
gateways = [{}, { position = "50km" }]
nodes = [{ payload = 40 }, {}, { near = "gateway2" }]
commands = [{ at = "1s", call = "led" }]
"""


class Site:
    def __init__(self, start, lora_icn, folder):
        self.lora_icn, self.dir = lora_icn, folder / "site"
        (folder / "site.toml").write_text(SCENARIO)
        live = ["--live", "--speed", 200, "--listen", ANY_PORT, "--site-dir", self.dir]
        self.sim = start("sim", folder / "site.toml", *live)
        self.sim.wait_for(r"n\d registered", count=3)
        self.uri = self.sim.listening()

    def run(self, *args, status=0):
        result = self.lora_icn(*args, "--dir", self.dir, "--via", self.uri)
        assert result.returncode == status, result.stdout + result.stderr
        return result


@pytest.fixture
def site(start, lora_icn, tmp_path):
    return Site(start, lora_icn, tmp_path)


def image(path, version, product=b"lora-icn-node", board=b"nrf52840dk-sx1276"):
    header = struct.pack("<8sI4s32s32s", b"LICNnode", version, b"NAME", product, board)
    body = header + random.Random(version).randbytes(3000 - 68)
    path.write_bytes(body + hashlib.sha256(body).digest())
    return path


def holds(node, content):
    digest = hashlib.sha256(content).hexdigest()
    return f"{node} holds {len(content)} bytes with the SHA-256 {digest}"


def test_a_call_is_queued_sent_and_applied_once_or_refused(site):
    result = site.run("call", "n1", "led", "on", "--sequence", 5)
    assert result.stdout == "applied: on\n"
    assert re.search("queued.*sent", result.stderr, re.DOTALL)
    assert site.run("call", "n1", "led", "on", "--sequence", 5).stdout == "applied: on\n"
    for sequence in (2**64 - 1, 4, 5):
        assert site.run("call", "n1", "led", "on", "--sequence", sequence).stdout == "applied: on\n"
    assert site.run("call", "n3", "led", "--hex").stdout == f"applied: 0x{b'off'.hex()}\n"
    site.sim.wait_for("n3 ran led")
    assert site.sim.output.count("n1 ran led") == 3

    assert "no such method" in site.run("call", "n1", "dance", "x" * 512, status=1).stderr
    assert "no such node" in site.run("call", "n9", "led", status=1).stderr
    assert "[[commands]]" in site.sim.stderr


def test_a_setting_is_applied_or_refused_and_a_command_expires_or_is_withdrawn(site, start):
    assert "duty limit" in site.run("set", "n1", "interval=2s", status=1).stderr
    assert site.run("set", "n1", "Interval = 2m", "max-delay=30m").stdout == "applied\n"
    site.sim.wait_for("n1 has its new settings in force")
    # Its slot may be about to come. Once it has answered, the next is half an hour away.
    site.run("call", "n1", "led")
    late = site.run("call", "n1", "led", "on", "--lifetime", "1s", status=1)
    assert "expired before the node's slot came" in late.stderr

    call = start("call", "n1", "led", "on", "--dir", site.dir, "--via", site.uri)
    call.wait_for("queued")
    assert call.stop(signal.SIGINT) == 1
    assert "withdrawn in time" in call.stderr


def test_commands_run_side_by_side_even_while_the_folder_is_being_changed(site, start, tmp_path):
    (tmp_path / "limits.cfg").write_text("20")
    commands = [
        ["call", "n1", "led", "on"],
        ["set", "n2", "interval=5m"],
        ["publish", tmp_path / "limits.cfg", "--node", "n3"],
    ]
    with locked(site.dir):
        running = [start(*command, "--dir", site.dir, "--via", site.uri) for command in commands]
        assert [command.wait() for command in running] == [0, 0, 0]
    last_lines = [command.stdout.splitlines()[-1] for command in running]
    assert last_lines == ["applied: on", "applied", "n3 received"]


def test_a_node_fetches_from_outside_and_from_other_nodes(site, app):
    def forecast(name):
        return make_data(name, MetaInfo(), b"rain", DigestSha256Signer())

    app(site.uri).serve("/weather", forecast)
    site.run("call", "n1", "fetch", "/weather/today")
    site.sim.wait_for(rf"n1 fetched /weather/today: {b'rain'.hex()} \(unverified\)")
    assert site.run("call", "n1", "fetched").stdout == "applied: rain\n"
    for node in ("n2", "n3"):
        site.run("call", "n1", "fetch", f"/lora/{node}/temp/latest")
        name, value = site.sim.wait_for(rf"n1 fetched (/lora/{node}/temp/\d+): (\w+)").groups()
        reading = site.lora_icn("get", name, "--via", site.uri, "--json")
        assert json.loads(reading.stdout)["raw"] == value


def test_a_file_reaches_the_chosen_nodes(site, tmp_path):
    content = random.Random(1).randbytes(2000)
    (tmp_path / "limits.cfg").write_bytes(content)
    result = site.run("publish", tmp_path / "limits.cfg", "--node", "n1", "--node", "n3")
    assert result.stdout.splitlines()[1:] == ["n1 received", "n3 received"]
    for node in ("n1", "n3"):
        site.sim.wait_for(holds(node, content))
    assert "n2 holds" not in site.sim.output


def test_a_far_ahead_sequence_locks_no_node_out_of_files(site, tmp_path):
    for content, flags in [(b"first", ["--sequence", 2**32 - 1]), (b"second", [])]:
        (tmp_path / "limits.cfg").write_bytes(content)
        site.run("publish", tmp_path / "limits.cfg", "--node", "n1", *flags)
        site.sim.wait_for(holds("n1", content))


def test_an_update_shows_its_cost_and_progress_and_boots(site, tmp_path):
    new = image(tmp_path / "node.bin", 3)
    cost = site.run("update", new, "--dry-run").stdout
    assert re.fullmatch(r"3044 bytes for 3 nodes: about .* mAh .*modelled.*\n", cost)

    result = site.run("update", new, "--all")
    assert "version 3 of lora-icn-node" in result.stderr
    assert "n1 tries the image first" in result.stderr
    assert result.stdout.startswith(cost)
    assert re.search(r"n1 has \d+ %", result.stderr)
    assert result.stdout.splitlines()[1:] == [f"n{n} runs the new image" for n in (1, 2, 3)]
    site.sim.wait_for(holds("n1", new.read_bytes()))

    older = site.run("update", image(tmp_path / "old.bin", 2), "--node", "n1", status=1)
    assert "n1 refused it, since it has a newer version" in older.stdout
    door = site.run("update", image(tmp_path / "door.bin", 4, b"door"), "--node", "n1", status=1)
    assert "n1 refused it, since the node runs another product" in door.stdout


def test_the_whole_site_is_updated_only_after_a_yes(site, lora_icn, tmp_path):
    command = "update", image(tmp_path / "node.bin", 1), "--dir", site.dir, "--via", site.uri
    unasked = lora_icn(*command, input="y\n")
    assert (unasked.returncode, unasked.stdout) == (2, "")
    assert "--all" in unasked.stderr

    def answer(line):
        keyboard, terminal = os.openpty()
        with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
            keys.write(line)
            return lora_icn(*command, stdin=stdin)

    declined = answer(b"\n")
    assert declined.returncode == 1
    assert "[y/N]" in declined.stderr and "nothing was sent" in declined.stderr
    assert answer(b"y\n").stdout.count("has this version already") == 3


@pytest.mark.parametrize(
    ("args", "remedy"),
    [
        (["set", "n1", "colour=red"], "interval=5m"),
        (["set", "n1", "interval=5"], "as in 5m"),
        (["call", "n1", "led", "x" * 513], "publish it"),
        (["call", "n1", "led", "0g", "--hex"], "hexadecimal"),
        (["update", "cut.bin"], "build or copy it again"),
        (["update", "notes.txt"], "node.bin"),
        (["publish", "large"], "smaller"),
        (["publish", "missing"], "check the path"),
        (["publish", "two words"], "--name"),
        (["publish", "notes.txt"], "site certify"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(lora_icn, farm, tmp_path, args, remedy):
    (tmp_path / "cut.bin").write_bytes(image(tmp_path / "cut.bin", 2).read_bytes()[:-1])
    (tmp_path / "notes.txt").write_text("not firmware")
    (tmp_path / "large").write_bytes(bytes(192 * 1024))
    nowhere = f"unix://{tmp_path}/none"
    result = lora_icn(*args, "--dir", farm, "--via", nowhere, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert remedy in result.stderr
