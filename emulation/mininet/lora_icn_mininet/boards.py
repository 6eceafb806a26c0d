"""Sets up real or emulated boards as the gateway and nodes of a scenario."""

import contextlib
import os
import re
import termios
import threading
import time
from collections.abc import Callable, Iterator

from lora_icn_renode import Board, Emulation

from .job import Job, Layout, RunError

_JOIN_S = 1800
_STEP_S = 0.1


def settings(layout: Layout) -> dict[str, list[str]]:
    """Returns the shell commands that give each board the scenario's settings."""
    common = {"site": layout["site"], "profile": layout["profile"], "sf": layout["sf"]}
    schedule = [*map(str, layout["orders"]), *["cap-reduction"] * layout["cap_reduction"]]
    sink = "auto" if layout["pushes"] else "none"
    boards = {"gateway": {**common, "schedule": " ".join(schedule), "sink": sink}}
    for node in layout["nodes"]:
        boards[node["name"]] = {
            **common,
            "name": node["name"],
            "mode": node["mode"],
            "interval": f"{node['interval_s']:.0f}s",
            "max_delay": f"{node['max_delay_s']:.0f}s" if node["max_delay_s"] else "auto",
        }
    return {
        board: [*(f"set {key} {value}" for key, value in keys.items()), "reboot"]
        for board, keys in boards.items()
    }


def bring_up(emulation: Emulation, job: Job) -> None:
    """Sets the boards up, and runs them as fast as they go until every node has registered."""
    emulation.run_for(1)
    for name, lines in settings(job.layout).items():
        for line in lines:
            reply = _type(emulation, emulation.boards[name], line)
            if refusal := re.search(r"error: ([ -|]*)", reply):
                raise RunError(f"the board {name} refuses `{line}`: {refusal[1]}")
    gateway = emulation.boards["gateway"]
    notices = [f"{node['name']} registered".encode() for node in job.layout["nodes"]]
    emulation.run_until(
        lambda: all(notice in gateway.output for notice in notices),
        "the nodes to register",
        _JOIN_S,
    )
    # What the gateway has sent so far was for a forwarder that was not there.
    port = os.open(gateway.port, os.O_RDONLY | os.O_NOCTTY)
    termios.tcflush(port, termios.TCIFLUSH)
    os.close(port)


@contextlib.contextmanager
def stepping(
    emulation: Emulation, speed: int, reached: Callable[[float], None]
) -> Iterator[threading.Thread]:
    """Runs the boards in short steps, and calls `reached` with the virtual time after each.

    Renode is slow while a board is awake. Hosts that went by the wall clock would retransmit
    meanwhile, and so keep it awake.
    """
    stop = threading.Event()

    def run() -> None:
        steps = 0
        while not stop.is_set():
            began = time.monotonic()
            reached(steps * _STEP_S)
            emulation.run_for(_STEP_S)
            steps += 1
            stop.wait(began + _STEP_S / speed - time.monotonic())

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join()


def _type(emulation: Emulation, board: Board, line: str) -> str:
    text = line.encode() + b"\n"
    board.output.clear()
    # The gateway's shell is in ethos text frames.
    board.send(b"\x7e\x7d\x21" + text + b"\x7e" if board.name == "gateway" else text)
    emulation.run_for(1)
    return board.output.decode(errors="replace")
