"""`sim --live --trust`: a simulation under the key of a real site."""

import shlex
from contextlib import closing

from shells import Gateway


def test_a_simulation_of_a_site_with_gateways_is_kept_from_its_forwarder(
    farm, site, simulate, lora_icn, start, tmp_path
):
    simulate("[{ interval = '60s' }]", "--trust", farm, "--pty", tmp_path / "pty")
    with closing(Gateway(tmp_path / "tty", tmp_path / "pty", "farm")) as board:
        site(farm, "certify", board.port, "--name", "gateway")

    command = ["sim", tmp_path / "live.toml", "--live", "--speed", 100, "--trust", farm]
    for face in ["--connect", f"unix://{tmp_path}/nfd.sock"], ["--pty", tmp_path / "other"]:
        refused = lora_icn(*command, *face)
        assert refused.returncode == 2 and "has real gateways" in refused.stderr
    _, *suggested = shlex.split(refused.stderr.split("`")[-2])
    start(*suggested).wait_for("n1 registered")
