"""The Mininet network: consumer - forwarder - gateway. It needs namespaces of its own around it."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from mininet.net import Mininet
from mininet.node import Host

from .job import RunError
from .probe import Measurement, measure
from .wires import Link, Port, Wires

CONSUMER_ADDRESS = "02:00:00:00:01:01"
FORWARDER_ADDRESS = "02:00:00:00:01:02"

CONSUMER_PORT = "consumer-eth0"
FORWARDER_PORTS = ["forwarder-eth0", "forwarder-eth1"]
"""The forwarder's interfaces towards the consumer and towards the gateway."""
TAP = "tap0"

_CLONE_NEWNET = 0x40000000


class Topology:
    """Three hosts, whose two links pass through a relay in this process's network namespace.

    Nothing is taken down again, since all of it ends with the namespaces.
    """

    def __init__(self, link: Link, seed: int, capture: BinaryIO) -> None:
        # Mininet's start-up would raise the machine's sysctls.
        Mininet.inited = True
        self.net = Mininet(controller=None)
        self.consumer, self.forwarder, self.gateway = (
            self.net.addHost(name, ip=None) for name in ("consumer", "forwarder", "gateway")
        )
        wires = self.net.addHost("wires", ip=None, inNamespace=False)
        self.net.addLink(self.consumer, wires, addr1=CONSUMER_ADDRESS)
        for _ in FORWARDER_PORTS:
            self.net.addLink(self.forwarder, wires, addr1=FORWARDER_ADDRESS)
        self.net.addLink(self.gateway, wires)
        self.net.build()
        for command in [
            "link add br0 up type bridge mcast_snooping 0",
            "link set gateway-eth0 master br0",
            f"tuntap add {TAP} mode tap",
            f"link set {TAP} master br0 up",
        ]:
            _, error, status = self.gateway.pexec(["ip", *command.split()])
            if status != 0:
                raise RunError(
                    f"`ip {command}` failed: {error.strip()}. The kernel needs bridges and "
                    "TAP devices; run as root if only root may open /dev/net/tun"
                )
        pairs = [("wires-eth0", "wires-eth1"), ("wires-eth2", "wires-eth3")]
        self.wires = Wires(pairs, link, seed, capture)

    def verify(self, asked: Link) -> list[Measurement]:
        links = [
            [(self.consumer, CONSUMER_PORT), (self.forwarder, FORWARDER_PORTS[0])],
            [(self.forwarder, FORWARDER_PORTS[1]), (self.gateway, "br0")],
        ]
        ends = {}
        with contextlib.ExitStack() as stack:
            for link in links:
                ports = {}
                for host, interface in link:
                    with inside(host):
                        ports[host.name] = stack.enter_context(contextlib.closing(Port(interface)))
                for source, target in (ports, reversed(ports)):
                    ends[f"from {source} to {target}"] = ports[source], ports[target]
            return measure(ends, asked)

    def tap_is_ready(self) -> bool:
        return "state forwarding" in self.gateway.pexec(["ip", "-d", "link", "show", TAP])[0]


@contextlib.contextmanager
def inside(host: Host) -> Iterator[None]:
    """Enters the host's network namespace. Sockets that are made there stay there."""
    with (
        Path("/proc/thread-self/ns/net").open() as home,
        Path(f"/proc/{host.pid}/ns/net").open() as there,
    ):
        _enter(there.fileno())
        try:
            yield
        finally:
            _enter(home.fileno())


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
