"""Carries out one run, as the first process of new namespaces, which end with it.

Its arguments are two pipes. The first brings the Job, and is closed to stop the run. The second
takes a line for each change of state.
"""

import contextlib
import json
import os
import pickle
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from lora_icn_renode import Emulation, EmulationError
from mininet.cli import CLI
from mininet.log import setLogLevel

from . import boards, ndnd
from .job import INCOMPLETE, LORA_ICN, RENODE, SIMULATED, Job, RunError
from .programs import DEADLINE_S, Program
from .topology import (
    CONSUMER_ADDRESS,
    CONSUMER_PORT,
    FORWARDER_ADDRESS,
    FORWARDER_PORTS,
    TAP,
    Topology,
)
from .wires import Link

STALL_S = 0.5
"""A lag of this many scenario seconds counts as a stall: half the shortest timer of Table 6.1."""

PROMPT_HINT = """\
The forwarder and the gateway are running, and their logs are in {out}.
A node takes a minute or two to register. Then try one of these; Ctrl-D ends it all.

  consumer lora-icn get /{site}/n1/temp/next --via ether://{port}
  consumer lora-icn collect --site {site} --via ether://{port} --db {out}/readings.db
"""


class Stopped(BaseException):
    pass


class Run:
    def __init__(
        self, job: Job, stack: contextlib.ExitStack, report_state: Callable[[str], None]
    ) -> None:
        self._job, self._stack, self._report_state = job, stack, report_state
        self._emulation: Emulation | None = None
        self._site: Program | None = None
        self._clocked_programs: list[Program] = []

        report_state("measuring the links")
        link = Link(job.layout["delay_s"] / job.speed, job.layout["loss"])
        self._capture = job.out / "wires.pcap"
        self._net = Topology(link, job.layout["seed"], self._capture.open("wb", buffering=0))
        self._links = self._net.verify(link)
        self._threads = [self._net.wires.thread]

        port = self._start_gateway()
        self._is_real_time = _raise_priority(0)
        self._bridge = Program(
            self._net.gateway,
            [LORA_ICN, "bridge", port, "--tap", TAP],
            job.out / "bridge.log",
            pipe_output=False,
        )
        self._bridge.wait_until(self._net.tap_is_ready, "the TAP device")
        self._forwarder = self._start_forwarder()
        self._servers = [self._bridge, self._forwarder, *filter(None, [self._site])]

    def prompt(self) -> None:
        self._start_clock()
        job = self._job
        print(PROMPT_HINT.format(out=job.out, site=job.layout["site"], port=CONSUMER_PORT))
        setLogLevel("output")
        # The prompt's history is not kept, since that would be a file in the user's home.
        CLI.readlineInited = True
        signal.signal(signal.SIGINT, signal.default_int_handler)
        CLI(self._net.net)

    def play(self) -> bool:
        """Runs the experiment, writes the results, and returns whether they are complete."""
        job = self._job
        role = f"ether://{CONSUMER_PORT}", self._capture, CONSUMER_ADDRESS, FORWARDER_ADDRESS
        consumer = self._start(self._net.consumer, "consumer", *role)
        # Renode's time stands still while the machine does.
        lags = [] if self._emulation else self._net.wires.watch_lags(STALL_S / job.speed)
        self._start_clock()
        try:
            self._report_state("0")
            self._follow(consumer)
            is_complete = True
        except Stopped:
            is_complete = False
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        record: dict[str, Any] = {
            "version": 1,
            "complete": is_complete,
            "scenario": str(job.file),
            "set": job.overrides,
            "speed": job.speed,
            "gateway": job.gateway,
            "forwarder": "ndnd" if job.ndnd else "lora-icn",
            "links": [asdict(link) for link in self._links],
            "real_time_priority": self._is_real_time,
            "stalls": len(lags),
            "longest_stall_s": max(lags, default=0) * job.speed,
        }
        if not is_complete:
            consumer.stop()
        if self._emulation and (violations := self._emulation.take_violations()):
            raise RunError(f"the firmware broke a rule of the chips: {violations[0]}")
        if self._site:
            self._site.stop()
        else:
            (job.out / "air.pcap").unlink()
        if not job.ndnd:
            self._forwarder.stop()
            record["forwarder_counters"] = json.loads(self._forwarder.read_line())
        (job.out / "mininet.json").write_text(json.dumps(record, indent=2) + "\n")
        if is_complete and job.read("summary.json")["produced"] == 0:
            raise RunError(
                "no reading was asked for or pushed; see in site.log or bridge.log whether a node "
                "registered before the end of `duration`"
            )
        return is_complete

    def _start(self, host: Any, *role: object) -> Program:
        program = Program(host, self._job.replay(*role), self._job.out / f"{role[0]}.log")
        program.wait_until_ready()
        self._clocked_programs.append(program)
        return program

    def _start_gateway(self) -> object:
        """Starts the gateway, unless it is a real board, and returns its serial port."""
        job = self._job
        if job.gateway == SIMULATED:
            port = job.out / "gateway.pty"
            self._stack.callback(port.unlink, missing_ok=True)
            self._site = self._start(self._net.gateway, "site", port)
            return port
        if job.gateway != RENODE:
            return job.gateway
        self._report_state("starting Renode")
        nodes, seed = len(job.layout["nodes"]), job.layout["seed"] % 1_000_000
        emulation = Emulation.network(job.firmware, nodes, job.out / "renode", seed)
        self._emulation = self._stack.enter_context(emulation)
        boards.bring_up(emulation, job)
        return emulation.boards["gateway"].port

    def _start_forwarder(self) -> Program:
        if self._job.ndnd:
            scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            forwarder, thread = ndnd.start(self._net.forwarder, self._job, scratch)
            self._threads.append(thread)
            return forwarder
        faces = (f"ether://{port}" for port in FORWARDER_PORTS)
        return self._start(self._net.forwarder, "forwarder", *faces)

    def _start_clock(self) -> None:
        for thread in self._threads:
            _raise_priority(thread.native_id or 0)
        if self._site:
            _raise_priority(self._site.process.pid)
        if self._emulation:
            stepping = boards.stepping(self._emulation, self._job.speed, self._hold_clock)
            self._threads.append(self._stack.enter_context(stepping))
        else:
            self._write_to_all(f"start {time.time() * 1e6:.0f}")

    def _hold_clock(self, seconds: float) -> None:
        self._write_to_all(f"hold {seconds * 1e6:.0f}")

    def _write_to_all(self, line: str) -> None:
        for program in self._clocked_programs:
            program.write_line(line)

    def _follow(self, consumer: Program) -> None:
        assert consumer.process.stdout
        output = consumer.process.stdout.fileno()
        while True:
            for server in self._servers:
                server.check()
            if not all(thread.is_alive() for thread in self._threads):
                raise RunError("the links or Renode have stopped, for the cause given above")
            if select.select([output], [], [], 0.5)[0]:
                counts = os.read(output, 4096).split()
                if not counts:
                    break
                self._report_state(counts[-1].decode())
        if consumer.process.wait(DEADLINE_S) != 0:
            raise consumer.failure()


def _raise_priority(thread: int) -> bool:
    """Asks for real-time priority, so that other work on the machine does not stretch timers."""
    try:
        os.sched_setscheduler(thread, os.SCHED_RR, os.sched_param(1))
    except PermissionError:
        return False
    return True


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Stopped


def _stop_when_closed(pipe: BinaryIO) -> None:
    pipe.read()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def main() -> int:
    job_pipe, state_pipe = map(int, sys.argv[1:])
    for pipe in job_pipe, state_pipe:
        os.set_inheritable(pipe, False)

    def report_state(line: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(state_pipe, line.encode() + b"\n")

    with open(job_pipe, "rb", closefd=False) as file:
        job: Job = pickle.load(file)
    marker = job.out / INCOMPLETE
    os.environ["PATH"] = f"{LORA_ICN.parent}:{os.environ['PATH']}"
    try:
        signal.signal(signal.SIGTERM, _stop)
        stop_pipe = open(job_pipe, "rb", buffering=0)  # noqa: SIM115
        threading.Thread(target=_stop_when_closed, args=[stop_pipe], daemon=True).start()
        with contextlib.ExitStack() as stack:
            run = Run(job, stack, report_state)
            if job.prompt:
                run.prompt()
            elif not run.play():
                raise Stopped
        marker.unlink()
        return 0
    except Stopped:
        marker.write_text("it was interrupted\n")
    except (RunError, EmulationError, OSError) as error:
        marker.write_text(f"{error}\n")
    return 1


if __name__ == "__main__":
    sys.exit(main())
