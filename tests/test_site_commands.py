"""`lora-icn site`: its folder, CSV files, boards on a serial port, and a live gateway."""

import json
import re
import shutil
import signal
import tomllib
from contextlib import ExitStack, closing

import pytest
from shells import Gateway, Node, identity_of, new_key
from support import ANY_PORT, locked, wait_until

KEY = new_key()
A, B, C = identity_of(KEY), "0a0b0c0d-00000000-12345678-000000e1", "cc" * 4 + "-cccccccc" * 3
NODES_CSV = f"identity,name,sign,key\n{A},a,node,{KEY}\n{B},b,,\n"
THREE = "[{ count = 3, interval = '60s' }]"


@pytest.fixture
def load(site, farm, tmp_path):
    """load(content) imports a CSV file into the farm."""

    def run(content, status=0):
        csv_file = tmp_path / "nodes.csv"
        csv_file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return site(farm, "import", csv_file, "--offline", status=status)

    return run


@pytest.fixture
def plug(spawn):
    with ExitStack() as stack:
        yield lambda board: stack.enter_context(closing(board))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def anchor(folder):
    return tomllib.loads((folder / "trust.toml").read_text())["anchor"]


def test_a_new_site_is_private_and_is_never_overwritten(lora_icn, farm, site, tmp_path):
    before = contents(farm)
    assert sorted(before) == ["revoked.txt", "site.key", "site.toml", "trust.toml"]
    site(farm, "backup", tmp_path / "backup")
    for path in [*farm.iterdir(), tmp_path / "backup"]:
        assert path.stat().st_mode & 0o777 == 0o600
    secret = tomllib.loads(before["site.key"].decode())["secret"]
    assert [name for name in before if secret.encode() in before[name]] == ["site.key"]
    assert lora_icn("site", "init", farm, "--name", "farm").returncode == 2
    assert "no backup of this site" in site(farm, "backup", farm / "site.key", status=2)
    lora_icn("site", "init", tmp_path / "other", "--name", "farm")
    assert anchor(tmp_path / "other") != anchor(farm)
    site(tmp_path / "other", "backup", tmp_path / "backup", status=2)
    site(tmp_path / "other", "backup", tmp_path / "other.backup")
    assert "another site" in site(farm, "restore", tmp_path / "other.backup", status=2)
    assert contents(farm) == before


def test_changes_to_a_folder_wait_their_turn_and_none_is_lost(farm, start, listed):
    changes = [["admit", A, "--name", "a"], ["admit", B, "--name", "b"], ["revoke", C]]
    with locked(farm):
        commands = [start("site", *change, "--dir", farm, "--offline") for change in changes]
        for command in commands:
            command.wait_for("waiting for another command")
        assert listed(farm) == {}
    assert [command.wait() for command in commands] == [0, 0, 0]
    assert listed(farm).keys() == {"a", "b", C}


def test_a_command_that_waits_for_a_folder_can_be_interrupted(farm, start, tmp_path):
    before = contents(farm)
    (scenario := tmp_path / "live.toml").write_text(f'duration = "1h"\nnodes = {THREE}\n')
    with locked(farm):
        for command in (
            start("site", "revoke", A, "--dir", farm, "--offline"),
            start("sim", scenario, "--live", "--listen", ANY_PORT, "--site-dir", farm),
        ):
            command.wait_for("waiting for another command")
            assert command.stop() == -signal.SIGTERM
    assert contents(farm) == before


def test_a_folder_is_read_while_another_command_changes_it(farm, site, load, simulate, tmp_path):
    load(NODES_CSV)
    with locked(farm):
        assert A in site(farm, "list")
        site(farm, "backup", tmp_path / "backup")
        assert "no gateway yet" in site(farm, "waiting", status=1)
        simulate(THREE, "--trust", farm)
    assert "2 nodes" in site(tmp_path / "new", "restore", tmp_path / "backup", "--no-revocations")


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("site.toml", "version = 2", "version = 3", "update lora-icn"),
        ("site.toml", "[nodes]", "[nodes", "site.toml is damaged"),
        ("site.key", 'secret = "', 'secret = "00', "site.key is damaged"),
        ("revoked.txt", "\n", "\n0a0b\n", "line 2"),
        ("revoked.txt", "revocations 1", "revocations 2", "update lora-icn"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(farm, site, file, old, new, cause):
    secret = tomllib.loads((farm / "site.key").read_text())["secret"]
    (farm / file).write_text((farm / file).read_text().replace(old, new))
    said = site(farm, "list", status=2)
    assert cause in said and secret not in said


@pytest.mark.parametrize(
    "content",
    [
        NODES_CSV,
        NODES_CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        ("\ufeff" + NODES_CSV.replace(",", "\t")).encode("utf-16-le"),
        "sep=;\nNodes, spring;;;\n;;;\n" + NODES_CSV.replace(",", ";").replace("\n", "\n;;;\n\n"),
        NODES_CSV.partition("\n")[2].replace("\n", "\r"),
        f'Place,Name, "Public key",SIGN,Identity\n"Hütte, Süd",a,{KEY.upper()},Node,{A.upper()}\n'
        f",b ,,Gateway,{B.replace('-', '')}".encode("cp1252"),
    ],
    ids=["plain", "excel", "utf-16", "title", "bare", "typed"],
)
def test_csv_files_are_read_as_they_are_saved_and_again_without_effect(farm, load, listed, content):
    assert "2 new, 0 changed, 0 listed" in load(content)
    found = {name: (it["identity"], it["sign"], it["key"]) for name, it in listed(farm).items()}
    assert found == {"a": (A, "node", KEY), "b": (B, "gateway", None)}
    assert tomllib.loads((farm / "trust.toml").read_text())["signing_nodes"] == ["a"]
    before = contents(farm)
    assert "0 new, 0 changed, 2 listed" in load(content)
    assert contents(farm) == before


def test_wrong_rows_are_all_named_and_nothing_is_imported(farm, load):
    rows = {
        "1.2E+31,c": "32 hexadecimal digits",
        f"{C},my node": "letters, digits",
        f"{C},a": "name of another node",
        f"{A},c": "listed as a already",
        f"{C},c,maybe": "no signer",
        f"{C},c,,{KEY}": "does not belong",
        f"{C},sink": "reserved",
        f"{C},": "no name",
        f"{B},b,node": "row 3 gives this node another signer",
    }
    before = contents(farm)
    said = load(NODES_CSV + "\n" + "\n".join(rows), status=2)
    for number, cause in enumerate(rows.values(), 5):
        assert re.search(f"row {number}: .*{cause}", said)
    assert "headings" in load("serial,label\n1,a\n", status=2)
    assert "row 2: a quote" in load(f'identity,name,note\n{A},a,"roof\n{B},b,\n', status=2)
    assert "two columns" in load("identity,name,Name\n", status=2)
    many = "".join(f"{number:032x},{number:032}\n" for number in range(12_000))
    assert "a gateway holds" in load(many, status=2)
    assert contents(farm) == before


def test_a_revoked_node_stays_out_and_its_name_is_free(farm, site, load, listed):
    load(NODES_CSV)
    assert "neither a listed name" in site(farm, "revoke", "c", "--offline", status=2)
    assert "keep a copy of" in site(farm, "revoke", "a", "--offline")
    first = (farm / "revoked.txt").read_text()
    assert "row 2 is left out" in load(NODES_CSV)
    assert "revoked" in site(farm, "admit", A, "--name", "c", "--offline", status=2)
    site(farm, "admit", C, "--name", "a", "--offline")
    site(farm, "revoke", B.upper(), "--offline")
    assert (farm / "revoked.txt").read_text().startswith(first)
    kinds = {name: row["kind"] for name, row in listed(farm).items()}
    assert kinds == {"a": "node", A: "revoked", B: "revoked"}


@pytest.mark.parametrize("source", ["folder", "file", "in place", "none"])
def test_a_restored_folder_certifies_nobody_until_it_has_the_revocations(
    farm, site, load, listed, tmp_path, source
):
    load(NODES_CSV)
    backup, spare, port = tmp_path / "backup", tmp_path / "spare", tmp_path / "no-port"
    site(farm, "backup", backup)
    site(farm, "revoke", "a", "--offline")
    if source == "in place":
        spare.mkdir()
        shutil.copy(farm / "revoked.txt", spare)
    else:
        for _ in range(2):
            assert "may lack later revocations" in site(spare, "restore", backup, status=1)
        assert "may lack later revocations" in site(spare, "certify", port, status=1)
    flags = {
        "folder": ["--revocations", farm],
        "file": ["--revocations", farm / "revoked.txt"],
        "in place": [],
        "none": ["--no-revocations"],
    }
    site(spare, "restore", backup, *flags[source])
    assert set(listed(spare)) == {"a" if source == "none" else A, "b"}
    assert "cannot open the serial port" in site(spare, "certify", port, status=2)


def test_the_revocations_of_another_site_do_not_count(lora_icn, farm, site, tmp_path):
    lora_icn("site", "init", tmp_path / "other", "--name", "farm")
    site(farm, "backup", tmp_path / "backup")
    restore = ["restore", tmp_path / "backup", "--revocations", tmp_path / "other"]
    assert "another site" in site(tmp_path / "spare", *restore, status=2)


def test_provisioning_sets_a_node_up_and_lists_it(farm, site, load, listed, plug, tmp_path):
    node = plug(Node(tmp_path / "tty", KEY))
    provision = ["provision", node.port, "--offline", "--name"]
    load(f"{B},b")
    assert "name of another node" in site(farm, *provision, "b", status=2)
    assert node.stored["site"] == "lora"
    node.refuses = "anchor"
    assert "refused `set anchor" in site(farm, *provision, "a", status=1)
    assert set(listed(farm)) == {"b"}
    node.refuses = None
    assert f"provisioned /farm/a {A}" in site(farm, *provision, "a", "--sign", "node")
    assert node.running.items() >= {"site": "farm", "name": "a", "anchor": anchor(farm)}.items()
    site(farm, *provision, "renamed")
    rows = listed(farm)
    assert set(rows) == {"b", "renamed"}
    assert (rows["renamed"]["key"], rows["renamed"]["sign"]) == (KEY, "node")
    node.stored["profile"] = "paper"
    assert "set profile default" in site(farm, *provision, "a", status=1)


def test_a_spare_from_an_old_backup_admits_the_nodes_but_not_the_revoked_one(
    farm, site, listed, simulate, plug, tmp_path
):
    # The simulations stand in for boards, and --pty is refused once the folder lists a gateway.
    without_gateways = shutil.copytree(farm, tmp_path / "without-gateways")

    def gateway(name, nodes):
        pty = tmp_path / f"{name}.pty"
        process = simulate(nodes, "--trust", without_gateways, "--pty", pty)
        process.wait_for("n2 registered")
        return process, plug(Gateway(tmp_path / f"{name}.tty", pty, "farm"))

    _, old = gateway("old", THREE)
    site(farm, "certify", old.port, "--name", "gateway")
    assert old.running.items() >= {"site": "farm", "anchor": anchor(farm)}.items()
    assert set(listed(farm)) == {"gateway", "n1", "n2", "n3"}
    site(farm, "backup", tmp_path / "backup")
    site(farm, "revoke", "n2", "--offline")

    # With one node more, the gateway has another key and the others keep theirs.
    process, new = gateway("new", THREE.replace("3", "4"))
    spare = tmp_path / "spare"
    site(spare, "restore", tmp_path / "backup", "--revocations", farm / "revoked.txt")
    said = site(spare, "certify", new.port, "--name", "gateway")
    assert f"replaces {identity_of(old.key)}" in said
    assert listed(spare)["gateway"]["key"] == new.key != old.key
    process.wait_for("n2 is no longer registered")
    assert "n1 is no longer" not in process.output


def test_a_gateway_tells_an_old_folder_what_it_lacks(site, listed, simulate, plug, tmp_path):
    folder, backup, spare = tmp_path / "site", tmp_path / "backup", tmp_path / "spare"
    process = simulate(THREE, "--site-dir", folder)
    via = ["--via", process.listening()]
    process.wait_for("n2 registered")
    site(folder, "backup", backup)
    shutil.copytree(folder, tmp_path / "copy")
    assert "gateway is up to date" in site(folder, "sync", *via)
    assert "gateway has the new access list" in site(folder, "revoke", "n2", *via)
    process.wait_for("n2 is no longer registered")
    node = plug(Node(tmp_path / "tty", KEY))
    said = site(folder, "provision", node.port, "--name", "a", "--sign", "node", *via)
    assert "gateway has the new access list" in said

    assert "a single gateway" in site(spare, "restore", backup, *via, status=1)
    assert listed(spare) == listed(folder)
    assert "gateway is up to date" in site(spare, "restore", backup, "--no-revocations", *via)
    assert "gateway is up to date" in site(tmp_path / "copy", "sync", *via)
    assert listed(spare) == listed(tmp_path / "copy") == listed(folder)

    site(spare, "admit", B, "--name", "b", *via)
    site(folder, "admit", C, "--name", "b", "--offline")
    assert "revoke one of the two" in site(folder, "sync", *via, status=1)
    site(folder, "revoke", C, *via)
    assert listed(folder)["b"]["identity"] == B


def test_a_waiting_node_is_admitted_and_signs_with_the_key_that_it_showed(
    lora_icn, site, simulate, tmp_path
):
    folder = tmp_path / "site"
    nodes = "[{ interval = '60s' }, { interval = '60s', listed = false }]"
    process = simulate(nodes, "--site-dir", folder)
    via = ["--via", process.listening()]
    row = json.loads(wait_until(lambda: site(folder, "waiting", "-q", "--json", *via), "n2"))
    assert (row["name"], row["identity"]) == ("n2", identity_of(row["key"]))
    site(folder, "admit", row["identity"], "--name", "n2", "--sign", "node", *via)
    assert "no node is waiting" in site(folder, "waiting", *via)
    process.wait_for("n2 registered")
    get = ["get", "/lora/n2/temp/next", "--trust", folder, "--json", *via]
    reading = json.loads(wait_until(lambda: lora_icn(*get).stdout, "a reading"))
    assert reading["signer"].startswith("/lora/n2/KEY/")


def test_a_revocation_that_reaches_no_gateway_is_kept_and_fails(
    site, listed, simulate, sockets, tmp_path
):
    folder, via = tmp_path / "site", ["--via", f"unix://{sockets}/nobody.sock"]
    simulate(THREE, "--site-dir", folder).stop()
    assert "site sync" in site(folder, "revoke", "n1", *via, status=1)
    assert "site sync" in site(folder, "admit", A, "--name", "a", *via)
    assert "n1" not in listed(folder) and "a" in listed(folder)
    site(folder, "retire", "gateway")
    assert "no gateway yet" in site(folder, "sync", *via)
