"""Fixtures for the outside-in tests. `make check-python` builds and installs what they use."""

import json
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from managed import ManagedGateway
from peers import App
from support import ANY_PORT, DEADLINE, LORA_ICN, NDND, PASSPHRASE, Process, wait_until


@pytest.fixture(scope="session")
def lora_icn():
    """lora_icn("decode", "0500") runs the command to its end."""

    def run(*args, timeout=DEADLINE, **options):
        argv = [LORA_ICN, *map(str, args)]
        return subprocess.run(argv, capture_output=True, text=True, timeout=timeout, **options)

    return run


@pytest.fixture
def spawn():
    """spawn(argv) starts a Process. It ends with the test, and a failure shows its output."""
    processes = []

    def spawn(argv, **options):
        processes.append(Process(argv, **options))
        return processes[-1]

    yield spawn
    for process in reversed(processes):
        process.kill()
        print(f"$ {' '.join(process.argv)}\n{process.stderr[-4000:]}{process.stdout[-4000:]}")
    assert not [process.argv for process in processes if "panicked at" in process.stderr]


@pytest.fixture
def start(spawn):
    """start("forwarder", ...) starts the command as a Process."""
    return lambda *args, **options: spawn([LORA_ICN, *args], **options)


@pytest.fixture
def farm(lora_icn, tmp_path):
    """The folder of a new site called farm."""
    assert lora_icn("site", "init", tmp_path / "farm", "--name", "farm").returncode == 0
    return tmp_path / "farm"


@pytest.fixture
def site(lora_icn):
    """site(folder, "list") runs a command, checks its exit status, and returns all it printed."""

    def run(folder, *args, status=0):
        quick = ["--work-factor", 10] if args[0] == "backup" else []
        environment = {**os.environ, "LORA_ICN_PASSPHRASE": PASSPHRASE}
        result = lora_icn("site", *args, *quick, "--dir", folder, env=environment)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture
def listed(lora_icn):
    """listed(folder) gives the rows of `site list` by name, or for the revoked by identity."""

    def run(folder):
        lines = lora_icn("site", "list", "--dir", folder, "--json").stdout.splitlines()
        return {row.get("name", row["identity"]): row for row in map(json.loads, lines)}

    return run


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def gateways(farm, keep):
    """gateways(2) gives that many gateways of the farm, and the flags that reach them all."""

    def make(count):
        made = [keep(ManagedGateway(f"gw{number}", 1 + number)) for number in range(count)]
        for gateway in made:
            gateway.join(farm)
        return made, [word for gateway in made for word in ("--via", gateway.uri)]

    return make


@pytest.fixture
def simulate(start, tmp_path):
    """simulate(nodes, ...) starts a live site, and returns once n1 has registered."""

    def run(nodes, *flags):
        scenario = tmp_path / "live.toml"
        scenario.write_text(f'duration = "30d"\nnodes = {nodes}\n')
        face = [] if "--pty" in flags else ["--listen", ANY_PORT]
        process = start("sim", scenario, "--live", "--speed", 100, *face, *flags)
        process.wait_for("n1 registered")
        return process

    return run


@pytest.fixture(scope="session")
def free_port():
    """free_port() gives a TCP port on loopback, for a server that cannot be told to use port 0."""

    def find():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    return find


@pytest.fixture
def sockets():
    """A folder for Unix sockets, whose paths must be shorter than tmp_path can be."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


class Ndnd:
    """The ndnd forwarder, with a Unix socket at `uri` and no other face."""

    def __init__(self, spawn, folder):
        self._spawn = spawn
        self._socket = folder / "ndnd.sock"
        self._config = folder / "ndnd.yml"
        self.uri = f"unix://{self._socket}"
        faces = {
            "udp": {"enabled_unicast": False, "enabled_multicast": False},
            "tcp": {"enabled": False},
            "websocket": {"enabled": False},
            "http3": {"enabled": False},
            "unix": {"enabled": True, "socket_path": str(self._socket)},
        }
        self._config.write_text(json.dumps({"faces": faces, "fw": {"threads": 1}}))
        self.start()

    def start(self):
        self._socket.unlink(missing_ok=True)
        self.process = self._spawn([NDND, "fw", "run", self._config])
        wait_until(self._accepts, "ndnd's socket")

    def _accepts(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0


@pytest.fixture
def ndnd(spawn, sockets):
    return Ndnd(spawn, sockets)


@pytest.fixture
def app(spawn):
    """app(uri) connects a python-ndn application."""
    with ExitStack() as stack:
        yield lambda uri: stack.enter_context(closing(App(uri)))


@pytest.fixture
def namespace(spawn):
    """The start of a command line that runs in a network namespace of the test's own."""
    script = "ip link set lo up && echo ready && exec sleep infinity"
    holder = spawn(["unshare", "--map-root-user", "--net", "sh", "-c", script])
    holder.wait_for("ready")
    return ["nsenter", f"--target={holder.popen.pid}", "--user", "--net", "--preserve-credentials"]
