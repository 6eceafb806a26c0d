"""Run a gateway and nodes on emulated boards, each with a serial port."""

import argparse
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from . import Board, Emulation, EmulationError, Operator

COMMANDS = """\
  temperature BOARD CELSIUS   set a chip's temperature
  supply BOARD VOLTS          set its supply voltage
  reset BOARD                 press its reset button
  off BOARD, on BOARD         cut or restore its power
  status                      virtual time, and what each board has done
  quit                        or Ctrl-C"""

NEXT_STEPS = """
In other terminals:

  {program} bridge {gateway} --listen tcp://127.0.0.1:6363
      joins the gateway to NDN and shows its console; wait a few minutes for `n1 registered`
  {program} get /lora/n1/temp/latest --trust {site} --via tcp://127.0.0.1:6363
      fetches that node's temperature, and verifies it
  screen {node} 115200
      opens a node's shell; press Enter to wake it, then type `help`

Here:
"""

BLANK_STEPS = """
The boards belong to no site. Go on as docs/guides/first-site.md does after flashing,
with these ports.

Here:
"""


def number(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not a number from {low:g} to {high:g}")
        return value

    return parse


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="lora_icn_renode",
        description=__doc__,
        epilog="example: make emulate EMULATE='--nodes 3 --speed 5'",
    )
    add = parser.add_argument
    add("--nodes", type=int, choices=range(1, 33), metavar="N", default=1, help="1 to 32 (1)")
    add("--speed", type=number(0.1, 1000), default=1, help="times real time, at most (1)")
    add("--firmware", type=Path, default=Path("out/firmware"), help="folder of the ELF files")
    add("--out", type=Path, default=Path("out/emulate"), help="folder for ports, logs and site")
    add("--program", type=Path, default=Path("target/release/lora-icn"), help="the command")
    add("--blank", action="store_true", help="leave the boards as they are after flashing")
    return parser.parse_args()


def status(emulation: Emulation) -> str:
    lines = [f"virtual time {emulation.now():.1f} s"]
    for name, board in emulation.boards.items():
        radio = board.radio_time()
        frames = sum(sent.board == name for sent in emulation.transmissions)
        lines.append(
            f"{name}: {'on' if board.is_powered else 'off'}, {frames} frames sent in "
            f"{radio.transmit:.2f} s, listened for {radio.receive:.2f} s"
        )
    return "\n".join(lines)


def execute(emulation: Emulation, words: list[str]) -> None:
    switches = {"reset": Board.reset, "off": Board.power_off, "on": Board.power_on}
    match words:
        case []:
            pass
        case ["status"]:
            print(status(emulation))
        case [_, name, *_] if name not in emulation.boards:
            print(f"there is no board {name}; there are {', '.join(emulation.boards)}")
        case ["temperature", name, celsius]:
            emulation.boards[name].set_temperature(number(-40, 85)(celsius))
        case ["supply", name, volts]:
            emulation.boards[name].set_supply(number(1.7, 3.6)(volts))
        case [switch, name] if switch in switches:
            switches[switch](emulation.boards[name])
        case _:
            print(COMMANDS)


def read_commands(emulation: Emulation, stop: threading.Event) -> None:
    """Runs commands from standard input. Its end is not `quit`, to allow background runs."""
    # A thread that is still blocked on sys.stdin's buffer would abort the interpreter's exit.
    for line in open(os.dup(0), "rb", buffering=0):  # noqa: SIM115
        words = line.decode(errors="replace").split()
        if words == ["quit"]:
            stop.set()
            return
        try:
            execute(emulation, words)
        except argparse.ArgumentTypeError as error:
            print(error)
        sys.stdout.flush()


def main() -> None:
    args = options()
    stop = threading.Event()
    for ending in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, lambda *_: stop.set())

    print("Starting Renode...", file=sys.stderr)
    with Emulation.network(args.firmware, args.nodes, args.out) as emulation:
        emulation.boards["gateway"].set_answer_time(0.5)
        places = {"gateway": args.out / "gateway", "node": args.out / "n1"}
        site = args.out / "site"
        if not args.blank:
            print(f"Provisioning the boards from {site}...", file=sys.stderr)
            Operator(emulation, args.program, site, "lora").enrol_all()
        for name in emulation.boards:
            print(f"{name:8} {args.out / name}")
        steps = BLANK_STEPS if args.blank else NEXT_STEPS
        print(steps.format(program=args.program, site=site, **places))
        print(COMMANDS, flush=True)
        with emulation.running(args.speed):
            threading.Thread(target=read_commands, args=[emulation, stop], daemon=True).start()
            while not stop.wait(1):
                for violation in emulation.take_violations():
                    print(f"violation: {violation}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (EmulationError, OSError) as error:
        sys.exit(f"error: {error}")
