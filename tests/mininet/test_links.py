"""A link is measured before it is trusted."""

import json

import pytest
from lora_icn_mininet.launch import isolated

MEASURE = """
import dataclasses, json, os
from lora_icn_mininet.topology import Link, Topology
network = Topology(Link{built}, 1, open(os.devnull, "wb"))
print(json.dumps([dataclasses.asdict(link) for link in network.verify(Link(0.02, 0.05))]))
"""


@pytest.fixture
def measure(python):
    """Builds links with this delay and loss, and takes them for 20 ms and 5 %."""
    return lambda *built: python(isolated("-c", MEASURE.format(built=built)))


def test_each_direction_has_its_delay_and_its_loss(measure):
    process = measure(0.02, 0.05)
    assert process.wait() == 0, process.stderr
    links = json.loads(process.stdout)
    assert len({link["name"] for link in links}) == 4
    for link in links:
        assert 0.0199 < link["least_s"] < 0.022
        assert 0.03 < link["loss"] < 0.07
    assert len({link["loss"] for link in links}) > 1


def test_a_link_with_another_delay_or_loss_is_refused(measure):
    causes = {
        (0, 0.05): "ms, not 20.00 ms",
        (0.03, 0.05): "ms, not 20.00 ms",
        (0.02, 0): "it lost 0.0% of 1000 frames, not 5.0%",
        (0.02, 0.12): "of 1000 frames, not 5.0%",
    }
    for built, cause in causes.items():
        process = measure(*built)
        assert process.wait() != 0
        assert "is not what was asked for" in process.stderr and cause in process.stderr
