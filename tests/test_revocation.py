"""`lora-icn site revoke` for gateways and for nodes that sign, and who then refuses them."""

import re
import shutil
import sqlite3
import tomllib
from contextlib import closing

import pytest
from shells import identity_of
from support import ANY_PORT, wait_until

STRANGER = "0a0b0c0d-00000000-12345678-000000e1"


def sink_key(folder):
    return tomllib.loads((folder / "trust.toml").read_text())["sink_key"]


def test_get_refuses_a_revoked_node_and_a_revoked_gateway(lora_icn, site, simulate, tmp_path):
    folder = tmp_path / "site"
    nodes = "[{ interval = '60s', sign = 'node' }, { interval = '60s' }]"
    via = ["--via", simulate(nodes, "--site-dir", folder).listening()]

    def get(node, *flags):
        return lora_icn("get", f"/lora/{node}/temp/0", "--trust", folder, *via, *flags)

    def assert_refused(node, cause):
        def says_why():
            # Otherwise it waits some seconds for a genuine answer.
            result = get(node, "--once", "--lifetime", "1s", "--retransmit", "1:200ms")
            assert result.returncode == 1
            return cause in result.stderr

        wait_until(says_why, cause)

    wait_until(lambda: get("n1").returncode == get("n2").returncode == 0, "both readings")
    site(folder, "revoke", "n1", "--offline")
    assert_refused("n1", "node that signed the reading has been revoked")
    assert get("n2").returncode == 0

    # The trust.toml of 0.1.0 lists no revocations, and the revoked.txt beside it does.
    text = (folder / "trust.toml").read_text().replace("version = 2", "version = 1")
    (folder / "trust.toml").write_text(re.sub(r"revoked = .*\n", "", text))
    assert_refused("n1", "has been revoked")

    site(folder, "revoke", "gateway", "--offline")
    assert_refused("n2", "gateway that signed the Data has been revoked")


def test_a_running_collector_gets_every_reading_although_a_revoked_gateway_stays_on(
    site, start, tmp_path
):
    folder, db, scenario = tmp_path / "site", tmp_path / "readings.db", tmp_path / "live.toml"
    scenario.write_text(
        'duration = "30d"\nnodes = [{ interval = "2m" }]\n'
        'gateways = [{}, { position = "300m", start = "5m" }]\n'
    )
    live = ["--live", "--speed", 500, "--listen", ANY_PORT, "--site-dir", folder]
    via = ["--via", start("sim", scenario, *live).listening()]
    collector = start("collect", *via, "--trust", folder, "--db", db)
    collector.wait_for("/n1/temp/", count=5)
    assert "gateway2 has the new access list" in site(folder, "revoke", "gateway", *via)
    collector.wait_for("read the changed trust.toml")

    def gateways_without_a_gap():
        query = "SELECT number, gateway FROM readings WHERE stream = 'temp' ORDER BY number"
        with closing(sqlite3.connect(db, timeout=60)) as connection:
            numbers, gateways = zip(*connection.execute(query), strict=True)
        return numbers == tuple(range(len(numbers))) and gateways.count("gateway2") > 7 and gateways

    assert wait_until(gateways_without_a_gap, "the readings, sent again")[0] == "gateway"


def test_only_the_revocation_of_a_gateway_changes_the_sink_key(farm, site, listed, gateways):
    (first, second, kept), via = gateways(3)
    site(farm, "sync", *via)
    keys = [sink_key(farm)]
    assert "--gateway" in site(farm, "revoke", STRANGER, *via)
    site(farm, "retire", "gw1")
    assert sink_key(farm) == keys[0]
    assert listed(farm)[identity_of(second.key.hex())]["kind"] == "retired"

    access_list = first.access_list
    for board in (["gw0"], ["gw1"], [STRANGER, "--gateway"]):
        assert "gw2 has the new access list" in site(farm, "revoke", *board, *via)
        keys.append(sink_key(farm))
    assert len(set(keys)) == 4 and first.access_list == access_list and kept.access_list[0] == 2
    assert [row["kind"] for row in listed(farm).values()] == ["gateway", *["revoked"] * 3]
    assert "gw2 is up to date" in site(farm, "revoke", identity_of(first.key.hex()), *via)
    assert sink_key(farm) == keys[-1]


@pytest.mark.parametrize("source", ["revoked.txt", "gateways", "later backup", "old copy"])
def test_a_restored_backup_does_not_undo_the_revocation_of_a_gateway(
    farm, site, listed, gateways, tmp_path, source
):
    (stolen, *_), via = gateways(3)
    backup, new = tmp_path / "backup", tmp_path / "new"
    site(farm, "sync", *via)
    site(farm, "backup", backup)
    if source == "old copy":
        shutil.copytree(farm, new)
    site(farm, "revoke", "gw0", *via)
    access_list = stolen.access_list

    if source == "later backup":
        site(farm, "backup", backup)
        site(new, "restore", backup, "--no-revocations")
    elif source == "old copy":
        site(new, "sync", *via)
    else:
        site(new, "restore", backup, status=1)
        assert not (new / "trust.toml").exists()
        site(new, "restore", backup, *(via if source == "gateways" else ["--revocations", farm]))
    site(new, "restore", backup)
    assert (new / "trust.toml").read_text() == (farm / "trust.toml").read_text()
    assert listed(new) == listed(farm) and "gw0" not in listed(new)
    site(new, "sync", *via)
    assert stolen.access_list == access_list
