"""`lora-icn collect` follows trust.toml while it runs, and keeps whatever it acknowledges."""

import re
import shutil

import pytest
from support import wait_until

NODES = "[{ count = 2, interval = '60s' }]"


@pytest.fixture
def site(simulate, tmp_path):
    """A live site, its trust.toml as it should be, and the collector's copy of that file."""
    process = simulate(NODES, "--site-dir", tmp_path / "site")
    (tmp_path / "copy").mkdir()
    right = (tmp_path / "site/trust.toml").read_text()
    return process.listening(), right, tmp_path / "copy/trust.toml"


def test_readings_that_an_old_file_objects_to_block_nothing_and_follow_its_correction(
    site, start, db, sql
):
    uri, right, file = site
    file.write_text(right.replace("signing_nodes = []", 'signing_nodes = ["n1"]'))
    collector = start("collect", "--via", uri, "--trust", file.parent, "--db", db)
    collector.wait_for("held back")
    held = "SELECT number FROM quarantine WHERE node = 'n1' AND stream = 'temp'"
    # That is more than a gateway offers at once.
    wait_until(lambda: len(sql(held)) > 8, "readings in quarantine")
    collector.wait_for("/n2/temp/", count=9)
    numbers = set(sql(held))
    assert "/n1/" not in collector.stdout

    file.write_text(right[: len(right) // 2])
    collector.wait_for("last contents stay in force")
    assert sql("SELECT * FROM readings WHERE node = 'n1'") == []

    file.with_name("new").write_text(right)
    file.with_name("new").replace(file)
    collector.wait_for("/n1/temp/", count=len(numbers))
    wait_until(lambda: sql("SELECT * FROM quarantine") == [], "an empty quarantine")
    assert numbers <= set(sql("SELECT number FROM readings WHERE node = 'n1'"))


def test_a_new_sink_key_takes_effect_and_another_sites_file_ends_the_collector(
    site, start, db, farm
):
    uri, right, file = site
    file.write_text(re.sub(r'sink_key = "\w+"', f'sink_key = "{"00" * 32}"', right))
    collector = start("collect", "--via", uri, "--trust", file.parent, "--db", db)
    collector.wait_for("signature is missing or wrong")
    assert collector.stdout == ""
    file.write_text(right)
    collector.wait_for("/n1/temp/")
    shutil.copy(farm / "trust.toml", file)
    assert collector.wait() == 1 and "another site's" in collector.stderr
