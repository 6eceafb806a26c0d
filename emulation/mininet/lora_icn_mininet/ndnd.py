"""Runs ndnd as the forwarder. It has no Ethernet face, so frames are relayed to it by UDP."""

import contextlib
import json
import os
import select
import socket
import threading
from pathlib import Path

from mininet.node import Host

from .job import ROOT, Job
from .programs import Program
from .topology import FORWARDER_PORTS, inside
from .wires import ETHER_TYPE, LONGEST_FRAME, NDN, Port

NDND = Path(os.environ.get("NDND", ROOT / ".tools/ndnd-v1.5.2/ndnd")).resolve()

_ADDRESS = "127.0.0.1", 6363
_NDN_GROUP = bytes.fromhex("01005e0017aa")


def start(host: Host, job: Job, scratch: Path) -> tuple[Program, threading.Thread]:
    """Starts ndnd and adds its routes. Returns it with the thread that relays its frames."""
    settings, control = scratch / "ndnd.yml", scratch / "ndnd.sock"
    kinds = {
        "udp": {"enabled_unicast": True, "enabled_multicast": False},
        "unix": {"enabled": True, "socket_path": str(control)},
        "tcp": {"enabled": False},
        "websocket": {"enabled": False},
    }
    settings.write_text(json.dumps({"faces": kinds, "fw": {"threads": 1}}))
    ndnd = Program(
        host, [NDND, "fw", "run", settings], job.out / "forwarder.log", pipe_output=False
    )
    faces: dict[Port, socket.socket] = {}
    prefixes = job.layout["sink"], f"/{job.layout['site']}"
    for interface, prefix in zip(FORWARDER_PORTS, prefixes, strict=True):
        with inside(host):
            face = faces[Port(interface)] = socket.socket(type=socket.SOCK_DGRAM)
        face.connect(_ADDRESS)
        _add_route(host, ndnd, control, prefix, "udp://{}:{}".format(*face.getsockname()))
    thread = threading.Thread(target=_relay_frames, args=[faces], daemon=True)
    thread.start()
    return ndnd, thread


def _add_route(host: Host, ndnd: Program, control: Path, prefix: str, face: str) -> None:
    transport = f"NDN_CLIENT_TRANSPORT=unix://{control}"
    command = ["env", transport, str(NDND), "fw", "route-add", f"prefix={prefix}", f"face={face}"]
    ndnd.wait_until(lambda: host.pexec(command)[2] == 0, f"ndnd to take a route for {prefix}")


def _relay_frames(faces: dict[Port, socket.socket]) -> None:
    ends = [end for port, face in faces.items() for end in (port.fileno(), face.fileno())]
    while True:
        select.select(ends, [], [])
        for port, face in faces.items():
            # Either there is nothing more to read, or ndnd has ended, which the run notices.
            with contextlib.suppress(OSError):
                for _, frame in port.receive():
                    if frame[ETHER_TYPE] == NDN:
                        face.send(frame[ETHER_TYPE.stop :])
                while packet := face.recv(LONGEST_FRAME, socket.MSG_DONTWAIT):
                    port.send(_NDN_GROUP + port.address + NDN + packet)
