"""The site's list: what it takes from gateways, the numbers that it gives out, and its size."""

import hashlib
import json
import shlex
import shutil
import tomllib

import pytest
from managed import ManagedGateway
from shells import Gateway, Node, identity_of, new_key
from support import wait_until

# A folder of the release, in which n1 was revoked and a spare took its name.
ANCHOR = "029a65173d48a0a0c706eeec2a75ae1f56793be988b2d407e9a7d3aba7574a9ea5"
RELEASED = {
    "site.key": f'version = 1\nsecret = "{"51" * 32}"\n',
    "site.toml": f"""version = 1
site = "lora"
anchor = "{ANCHOR}"

[gateways]

[nodes.n1]
identity = "bbb47e39-6351524a-1298a3b6-d355f224"
sign = "gateway"
""",
    "revoked.txt": f"""lora-icn revocations 1 {ANCHOR}
c562abf3-a0edc3ce-03e3ce5d-39ee3dd4 2026-12-31T05:45:43.880Z n1
""",
}


def board(number):
    return hashlib.sha256(str(number).encode()).digest()[:16].hex("-", 4)


def entry(kind, identity, name=None):
    label = bytes([len(name)]) + name.encode() if name else b""
    return bytes([kind]) + bytes.fromhex(identity.replace("-", "")) + label


def ranges(folder):
    nodes = tomllib.loads((folder / "site.toml").read_text())["nodes"]
    return {name: node.get("range", 0) for name, node in nodes.items()}


@pytest.mark.parametrize("signature", ["kept", "left out"])
def test_a_gateway_cannot_add_or_revoke_nodes(farm, site, gateways, tmp_path, signature):
    (gateway,), via = gateways(1)
    site(farm, "admit", board(1), "--name", "a", *via)
    old, true, before = (
        shutil.copytree(farm, tmp_path / "old"),
        gateway.access_list,
        site(farm, "list"),
    )
    claims = entry(1, board(2), "intruder") + entry(0, board(1))
    forged = true[:-66] + claims + (true[-66:] if signature == "kept" else b"")

    gateway.access_list = forged
    said = site(farm, "sync", *via)
    assert f"{board(2)} is listed as intruder" in said and f"{board(1)} is revoked" in said
    assert (site(farm, "list"), gateway.access_list) == (before, true)

    gateway.access_list = forged
    mark_as_restored(old)
    assert "may lack later revocations" in site(old, "sync", *via, status=1)
    assert (ranges(old), gateway.access_list) == ({"a": 0}, forged)


def test_a_list_that_was_signed_for_another_gateway_is_not_taken(
    farm, site, gateways, keep, tmp_path
):
    (gateway,), via = gateways(1)
    trial, other = shutil.copytree(farm, tmp_path / "trial"), keep(ManagedGateway("trial", 9))
    site(trial, "retire", gateway.name)
    other.join(trial)
    site(trial, "admit", board(1), "--name", "a", "--via", other.uri)
    gateway.access_list = other.access_list
    assert f"{board(1)} is listed as a" in site(farm, "sync", *via)
    assert ranges(farm) == {}


def mark_as_restored(folder):
    path = folder / "site.toml"
    path.write_text(path.read_text().replace("anchor =", "awaits_revocations = true\nanchor ="))


def test_one_gateway_with_an_old_list_cannot_hide_a_revocation(farm, site, gateways, tmp_path):
    (stolen, honest), via = gateways(2)
    site(farm, "admit", board(1), "--name", "a", *via)
    old, earlier = shutil.copytree(farm, tmp_path / "old"), stolen.access_list
    site(farm, "revoke", "a", *via)
    mark_as_restored(old)
    stolen.access_list, later, honest.access_list = earlier, honest.access_list, None
    assert "may lack later revocations" in site(old, "sync", *via, status=1)
    honest.access_list = later
    site(old, "sync", *via)
    assert site(old, "list") == site(farm, "list")


def test_a_single_gateway_cannot_show_that_it_was_not_revoked(
    farm, site, listed, gateways, tmp_path
):
    _, via = gateways(1)
    backup, new = tmp_path / "backup", tmp_path / "new"
    site(farm, "sync", *via)
    site(farm, "backup", backup)
    site(farm, "revoke", "gw0", "--offline")
    said = site(new, "restore", backup, *via, status=1)
    assert "a single gateway" in said and "--no-revocations" in said
    site(new, "sync", *via, status=1)
    assert not (new / "trust.toml").exists()
    site(new, "restore", backup, "--revocations", farm)
    assert "gw0" not in listed(new)


def test_a_single_gateway_gives_its_newer_nodes_to_a_folder_that_has_the_revocations(
    farm, site, gateways, tmp_path
):
    _, via = gateways(1)
    backup, new = tmp_path / "backup", tmp_path / "new"
    site(farm, "backup", backup)
    site(farm, "admit", board(1), "--name", "a", *via)
    said = site(new, "restore", backup, "--no-revocations", *via)
    assert "may lack" not in said and ranges(new) == {"a": 0}


def test_a_name_that_a_replaced_gateway_had_does_not_revoke_its_spare(
    lora_icn, farm, site, listed, gateways, keep
):
    (stolen,), _ = gateways(1)
    site(farm, "retire", "gw0")
    spare = keep(ManagedGateway("gw0", 9))
    spare.join(farm)
    before = listed(farm)
    said = site(farm, "revoke", "gw0", "--offline", status=2)
    assert listed(farm) == before
    commands = [shlex.split(line) for line in said.splitlines() if line.startswith("  lora-icn")]
    old, new = (identity_of(it.key.hex()) for it in (stolen, spare))
    assert [words[3] for words in commands] == [old, new]
    assert lora_icn(*commands[0][1:]).returncode == 0
    assert (listed(farm)[old]["kind"], listed(farm)["gw0"]["kind"]) == ("revoked", "gateway")
    assert f"revoked {new}" in site(farm, "revoke", "gw0", "--offline")


def test_a_gateway_of_the_release_is_told_to_update(farm, site, gateways):
    (gateway,), via = gateways(1)
    gateway.access_list_version = b""
    assert "update its firmware" in site(farm, "sync", *via, status=1)


def test_a_board_cannot_displace_a_gateway_by_claiming_its_name(
    farm, site, simulate, keep, tmp_path
):
    simulate("[{ interval = '60s' }]", "--pty", tmp_path / "pty")
    shell = keep(Gateway(tmp_path / "tty", tmp_path / "pty", "lora"))
    keep(ManagedGateway(shell.stored["name"], 1)).join(farm)
    before = site(farm, "list")
    assert "another gateway's name" in site(farm, "certify", shell.port, status=2)
    assert site(farm, "list") == before


def test_only_a_change_of_name_gives_a_provisioned_board_new_numbers(farm, site, keep, tmp_path):
    node = keep(Node(tmp_path / "tty", new_key()))
    for name, expected in [("a", 0), ("a", 0), ("b", 0), ("a", 1)]:
        site(farm, "provision", node.port, "--name", name, "--offline")
        assert ranges(farm) == {name: expected}
    site(farm, "revoke", identity_of(node.key), "--offline")
    site(farm, "admit", board(1), "--name", "b", "--offline")
    assert ranges(farm) == {"b": 1}


def test_a_folder_of_the_release_keeps_its_spares_apart(site, tmp_path):
    for name, text in RELEASED.items():
        (tmp_path / name).write_text(text)
    site(tmp_path, "admit", board(1), "--name", "n2", "--offline")
    assert ranges(tmp_path) == {"n1": 1, "n2": 0}
    site(tmp_path, "revoke", "n1", "--offline")
    site(tmp_path, "admit", board(2), "--name", "n1", "--offline")
    assert ranges(tmp_path) == {"n1": 2, "n2": 0}


@pytest.mark.parametrize("source", ["revocations", "gateway"])
def test_a_restored_folder_gives_out_no_numbers_that_the_lost_one_did(
    farm, site, gateways, tmp_path, source
):
    _, via = gateways(2)
    backup, new = tmp_path / "backup", tmp_path / "new"
    site(farm, "admit", board(1), "--name", "a", "--offline")
    site(farm, "backup", backup)
    for spare in (2, 3):
        site(farm, "revoke", "a", "--offline")
        site(farm, "admit", board(spare), "--name", "a", "--offline")
    site(farm, "admit", board(4), "--name", "b", *via)
    lost = ranges(farm)

    site(new, "restore", backup, *(via if source == "gateway" else ["--revocations", farm]))
    for number, name in enumerate("abc", 5):
        if name in ranges(new):
            site(new, "revoke", name, "--offline")
        site(new, "admit", board(number), "--name", name, "--offline")
    assert all(ranges(new)[name] > lost[name] for name in lost)
    # Only a gateway can show that no board has had the new name.
    assert (ranges(new)["c"] == 0) == (source == "gateway")


def crowd(path, count, *rows):
    names = (f"north-vineyard.soil-probe-{number:05}" for number in range(count))
    lines = [f"{board(number)},{name}" for number, name in enumerate(names)]
    path.write_text("\n".join(["identity,name", *lines, *rows]))
    return path


def test_gateways_take_a_list_of_8192_nodes(farm, site, gateways, tmp_path):
    (first, second), via = gateways(2)
    old = shutil.copytree(farm, tmp_path / "old")
    said = site(farm, "import", crowd(tmp_path / "nodes.csv", 8192), *via)
    assert "8192 new" in said and said.count("has the new access list") == 2
    assert site(farm, "sync", *via).count("is up to date") == 2
    assert first.reads == second.reads == 0
    second.access_list = None
    assert "lists 8192 nodes that the folder lacks" in site(old, "sync", *via)


def test_a_node_of_a_long_list_joins_a_live_gateway(site, simulate, tmp_path):
    folder = tmp_path / "site"
    nodes = "[{ interval = '60s' }, { interval = '60s', listed = false }]"
    process = simulate(nodes, "--site-dir", folder)
    via = ["--via", process.listening()]
    row = json.loads(wait_until(lambda: site(folder, "waiting", "-q", "--json", *via), "n2"))
    csv_file = crowd(tmp_path / "nodes.csv", 8190, f"{row['identity']},n2")
    assert "gateway has the new access list" in site(folder, "import", csv_file, *via)
    process.wait_for("n2 registered")
    assert "n1 is no longer" not in process.output
