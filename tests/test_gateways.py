"""Several gateways of one site push to one collector, however their forwarders are joined."""

import pytest
from support import ANY_PORT

LIVE = ["--live", "--speed", 200]

# Each node is in range of one gateway only.
BOTH = """
duration = "30d"
gateways = [{}, { position = "50km" }]
nodes = [{}, { near = "gateway2" }]
"""

# Two boards of one site, each with one node. The first is `gateway` and the second `gateway2`.
BOARDS = [
    'duration = "30d"\nnodes = [{}]\n',
    'duration = "30d"\nnodes = [{ start = "29d" }, {}]\ngateways = [{ start = "29d" }, {}]\n',
]


@pytest.fixture
def collect(start, tmp_path):
    return lambda via: start("collect", "--via", via, "--db", tmp_path / "readings.db", "--json")


def wait_for_both_gateways(collector):
    # A reading this late was sampled long after both had registered the site's prefix.
    for gateway in "gateway", "gateway2":
        collector.wait_for(rf'^(?=.*"name":"/lora/n\d+/temp/5").*"gateway":"{gateway}"')


def test_both_gateways_of_a_live_simulation_push(start, collect, tmp_path):
    (tmp_path / "site.toml").write_text(BOTH)
    site = start("sim", tmp_path / "site.toml", *LIVE, "--listen", ANY_PORT)
    wait_for_both_gateways(collect(site.listening()))


@pytest.mark.parametrize("middle", ["forwarder", "default route", "ndnd", "bridge"])
def test_two_bridged_gateways_push_through_the_same_forwarder(
    start, collect, request, tmp_path, middle
):
    ports = [tmp_path / "tty1", tmp_path / "tty2"]
    if middle == "ndnd":
        near = far = request.getfixturevalue("ndnd").uri
    elif middle == "bridge":
        near = far = start("bridge", ports[0], "--wait", "--listen", ANY_PORT).listening()
    else:
        near = far = start("forwarder", "--listen", ANY_PORT).listening()
    if middle == "default route":
        near = start("forwarder", "--listen", ANY_PORT, "--route", f"/={far}").listening()
    for port in ports[middle == "bridge" :]:
        start("bridge", port, "--wait", "--connect", near)
    for port, text in zip(ports, BOARDS, strict=True):
        port.with_suffix(".toml").write_text(text)
        start("sim", port.with_suffix(".toml"), *LIVE, "--pty", port)
    wait_for_both_gateways(collect(far))
