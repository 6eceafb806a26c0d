"""One emulated site for all the firmware tests, with the bridge and the collector on its host."""

import json
import re
from contextlib import ExitStack, closing

import pytest
from lora_icn_renode import Emulation, Operator
from lora_icn_renode.memory import memory_use
from lora_icn_renode.symbols import addresses
from peers import App
from support import LORA_ICN, ROOT, Process

FIRMWARE = ROOT / "out/firmware"
SETTINGS = {
    "n1": {"mode": "push", "interval": "30s"},
    "n2": {"mode": "pull", "interval": "60s"},
}
KEY_OPERATIONS = ("public_key", "agree", "sign", "verify")
# In virtual seconds. Only a failing test waits this long.
PATIENCE = 1500
# Subcommands pace themselves by the host's clock, and fall behind boards that run faster than this.
COMMAND_SPEED = 30


def image(board):
    return FIRMWARE / ("gateway.elf" if board == "gateway" else "node.elf")


class Site:
    """`n1` pushes its temperature, and `n2` samples when asked and signs for itself.

    The boards are set up as docs/guides/first-site.md says.
    """

    def __init__(self, emulation, folder, stack):
        self.emulation = emulation
        self.boards = emulation.boards
        self.database = folder / "readings.db"
        self.capture = folder / "air.pcap"
        self.memory = {}
        self.allocations = []
        self.expected_resets = set()
        self._stack = stack
        self._timed = {name: self._time_key_operations(name) for name in self.boards}
        self.operator = Operator(emulation, LORA_ICN, folder / "site", "lora")
        self.operator.run("certify", self.boards["gateway"].port, "--name", "gw")
        flags = ["--listen", "tcp://127.0.0.1:0", "--capture", self.capture]
        self.bridge = self._start("bridge", self.boards["gateway"].port, *flags)
        self.uri = self.bridge.listening()
        self.client = ("--via", self.uri, "--trust", self.operator.folder)
        self.collector = self._start("collect", *self.client, "--db", self.database, "--json")
        self.collector.wait_for("registered /lora/sink")
        self.app = stack.enter_context(closing(App(self.uri)))
        self.boards["gateway"].set_answer_time(0.3)

    def provision(self, name, *options):
        for key, value in SETTINGS[name].items():
            self.shell(name, f"set {key} {value}")
        port = self.boards[name].port
        self.operator.run("provision", port, "--name", name, "--via", self.uri, *options)

    def _time_key_operations(self, name):
        symbols = addresses(image(name))
        timed = {}
        for operation in KEY_OPERATIONS:
            method = re.compile(rf"Engine.*Crypto.*{len(operation)}{operation}(17h|$)")
            [timed[operation]] = (symbols[each] for each in symbols if method.search(each))
            self.boards[name].time_calls(timed[operation])
        return timed

    def key_times(self, name, operation):
        """The seconds that each call of an operation on P-256 has taken on a board."""
        return self.boards[name].calls[self._timed[name][operation]]

    def _start(self, *args):
        process = Process([LORA_ICN, *args])
        self._stack.callback(process.kill)
        return process

    def command(self, *args):
        """Start a subcommand that acts on the site's nodes."""
        return self._start(*args, "--dir", self.operator.folder, "--via", self.uri)

    def finish(self, process, within=PATIENCE):
        """Let time pass until a subcommand ends, and return its exit status."""
        self.emulation.run_until(
            lambda: process.popen.poll() is not None, process.argv[1], within, COMMAND_SPEED
        )
        print(process.output)
        return process.wait()

    def until(self, condition, what, step=5.0):
        return self.emulation.run_until(condition, what, PATIENCE, step=step)

    def shell(self, name, command):
        """Type a command, at the bridge or a node's shell, and return the reply's fields."""
        if name == "gateway":
            with self.emulation.running():
                # The bridge passes on whole lines only, so a second command marks the reply's end.
                start, ends = len(self.bridge.stdout), self.bridge.stdout.count("slots_per_cycle")
                self.bridge.type(f"{command}\nschedule")
                self.bridge.wait_for("slots_per_cycle", ends + 1 + (command == "schedule"))
            reply = self.bridge.stdout[start:]
        else:
            self._type(name, "")
            reply = self._type(name, command)
        assert "error: " not in reply
        return dict(re.findall(r"^(?:> )*([\w.-]+):? (.*?)\r?$", reply, re.MULTILINE))

    def _type(self, name, line):
        board = self.boards[name]
        board.output.clear()
        board.send(line.encode() + b"\r")
        self.until(lambda: board.output.endswith(b"\n> "), f"{name}'s prompt", step=0.05)
        return board.output.decode()

    def await_registration(self, *names):
        """Wait until both ends agree that the nodes are registered, and note their slots."""
        for name in names or ("n1", "n2"):
            self.until(lambda name=name: self._is_registered(name), f"{name} to register", step=15)
            self.allocations.append(
                (self.emulation.now(), name, self.shell(name, "schedule")["slots"])
            )

    def _is_registered(self, name):
        since = self.boards["gateway"].boots[-1][0]
        return (
            any(sent.board == name and sent.start > since for sent in self.emulation.transmissions)
            and self.shell(name, "status")["state"] == "registered"
        )

    def collected(self, node):
        """The temperatures that the collector has printed for a node, as JSON objects."""
        readings = map(json.loads, self.collector.stdout.splitlines())
        return [each for each in readings if (each["node"], each["stream"]) == (node, "temp")]

    def await_every_reading(self):
        """Wait until the collector has all that n1 has logged, and return how many that is."""
        logged = int(self.shell("n1", "status")["next_reading"])
        self.until(
            lambda: {each["number"] for each in self.collected("n1")} >= set(range(logged)),
            f"all {logged} readings",
        )
        return logged

    def note_memory(self, *names):
        """A reset paints the stack anew, so call this before each."""
        for name in names or self.boards:
            board = self.boards[name]
            use = memory_use(board, image(name))
            if board.is_powered and use.stack_used >= self.memory.get(name, use).stack_used:
                self.memory[name] = use


@pytest.fixture(scope="session")
def firmware():
    return FIRMWARE


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        emulation = stack.enter_context(Emulation.network(FIRMWARE, 2, folder))
        emulation.run_for(1)
        site = Site(emulation, folder, stack)
        site.note_memory()
        site.provision("n2", "--sign", "node")
        site.provision("n1")
        yield site


@pytest.fixture
def site(running_site):
    """The site. A violation, a panic or a watchdog reset during the test fails it."""
    started = running_site.emulation.now()
    running_site.expected_resets = {"Pin", "PowerOn"}
    yield running_site
    print(running_site.bridge.output[-4000:], running_site.collector.stderr[-2000:])
    assert running_site.emulation.take_violations() == []
    for board in running_site.boards.values():
        causes = {cause for time, cause in board.boots if time > started}
        assert causes <= running_site.expected_resets, f"{board.name} restarted by itself"
