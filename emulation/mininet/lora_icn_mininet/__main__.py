"""Run the paper's chapter 6 experiments, or other scenario files, on Mininet hosts."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from . import boards, compare
from .job import (
    COMPARISON,
    INCOMPLETE,
    LORA_ICN,
    RENODE,
    ROOT,
    SIMULATED,
    BadInput,
    Job,
    RunError,
    describe,
)
from .launch import launch
from .ndnd import NDND

EXPERIMENTS = ROOT / "experiments/retrieval"

EXAMPLES = """examples:
  make mininet
  make mininet MININET='delay-tolerant vanilla-2-cr --loss 5% --transactions 200'
  make mininet MININET='reflexive-push --ndnd --transactions 5'
  make mininet MININET='delay-tolerant --gateway renode --transactions 5'
  make mininet MININET='delay-tolerant --gateway /dev/ttyACM0 --loss 0'
  make mininet MININET='delay-tolerant --prompt'"""


def whole_number(high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 to {high}")
        return int(text)

    return parse


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="lora_icn_mininet",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("experiments", nargs="*", help="names in experiments/retrieval, or files (all eight)")
    add("--transactions", type=whole_number(100_000), metavar="N", help="of each run (60)")
    add("--loss", action="append", metavar="P", help="of each link; may be repeated (0 and 5%%)")
    add(
        "--speed",
        type=whole_number(100),
        metavar="N",
        help="times real time (30; Renode 10; else 1)",
    )
    add("--gateway", default=SIMULATED, help="simulated, renode, or a serial port (simulated)")
    add("--ndnd", action="store_true", help="use ndnd as the forwarder")
    add("--prompt", action="store_true", help="give a Mininet prompt in place of the consumer")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a scenario key")
    add("--jobs", type=whole_number(64), metavar="N", help="runs side by side (16; with boards 1)")
    add("--firmware", type=Path, default=Path("out/firmware"), help="folder of Renode's ELF files")
    add("--out", type=Path, default=Path("out/mininet"), help="folder for results (out/mininet)")
    return parser.parse_intermixed_args()


def find(experiment: str) -> Path:
    known = {file.stem: file for file in sorted(EXPERIMENTS.glob("*.toml"))}
    if Path(experiment).is_file():
        return Path(experiment).resolve()
    if file := known.get(experiment.lower().removesuffix(".toml")):
        return file
    raise BadInput(f"there is no {experiment}; give a file, or one of {', '.join(known)}")


def check(args: argparse.Namespace) -> None:
    if args.prompt and (len(args.experiments) != 1 or len(args.loss or []) > 1):
        raise BadInput("--prompt is for one network; name one experiment and at most one --loss")
    if args.gateway not in (SIMULATED, RENODE):
        if not Path(args.gateway).is_char_device():
            raise BadInput(
                f"{args.gateway} is no serial port; give --gateway simulated, renode, or a port "
                "from /dev/serial/by-id"
            )
        if (args.speed or 1, args.jobs or 1) != (1, 1):
            raise BadInput("a board keeps real time, for one run; leave out --speed and --jobs")
        if len(args.experiments) != 1:
            raise BadInput("boards are set up for one experiment at a time; name one")
    needed = [(LORA_ICN, "build"), *[(NDND, "ndnd")] * args.ndnd]
    for program, target in needed:
        if not program.is_file():
            raise RunError(f"there is no {program}; run `make {target}`")
    # Debian leaves these off the path of users other than root.
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if not all(map(shutil.which, ["unshare", "mnexec", "ifconfig", "ip"])):
        raise RunError("Mininet is missing; on Linux, run `sudo apt-get install mininet iproute2`")


def plan(args: argparse.Namespace) -> list[Job]:
    has_boards = args.gateway != SIMULATED
    usual_speed = {SIMULATED: 30, RENODE: 10}.get(args.gateway, 1)
    speed = args.speed or (1 if args.ndnd or args.prompt else usual_speed)
    keys = {override.partition("=")[0].strip().lower() for override in args.set}
    losses = [[f"wire.loss={loss}"] for loss in args.loss or ["0", "5%"]]
    if not args.loss and (args.prompt or "wire.loss" in keys):
        losses = [[]]
    count = args.transactions or (None if args.prompt or "duration" in keys else 60)
    jobs: dict[Path, Job] = {}
    for file in map(find, args.experiments) if args.experiments else EXPERIMENTS.glob("*.toml"):
        for loss in losses:
            overrides = [*args.set, *loss]
            layout = describe(file, overrides, has_boards, count)
            if has_boards and layout["profile"] != "paper":
                raise BadInput(
                    "the sink here has the scenario's clock, which boards would take for UTC; "
                    'use a scenario with profile = "paper"'
                )
            if count:
                overrides.append(f"duration={layout['duration_s']:.0f}s")
            out = args.out.resolve() / f"{file.stem}-loss-{layout['loss'] * 100:g}"
            firmware = args.firmware.resolve()
            job = Job(
                file, overrides, layout, out, speed, args.gateway, firmware, args.ndnd, args.prompt
            )
            if jobs.setdefault(out, job).file != file:
                raise BadInput(f"two of the files are called {file.name}; rename one")
    return sorted(jobs.values(), key=lambda job: (job.file.stem, job.layout["loss"]))


def warn(text: str) -> None:
    print(text, file=sys.stderr)


def announce(jobs: list[Job], at_once: int) -> None:
    first = jobs[0]
    if first.gateway not in (SIMULATED, RENODE):
        warn("The boards must have these settings, and the nodes must have registered:")
        for board, lines in boards.settings(first.layout).items():
            warn(f"  {board}: {'; '.join(lines)}")
    if first.ndnd and first.speed > 1:
        warn(f"warning: ndnd is not sped up, so its timers are {first.speed} times too long")
    if not first.prompt:
        rounds = -(-len(jobs) // at_once)
        minutes = rounds * max(job.layout["end_s"] for job in jobs) / first.speed / 60
        runs = "1 run" if len(jobs) == 1 else f"{len(jobs)} runs"
        warn(f"{runs} at speed {first.speed}, in about {max(1, round(minutes))} min")


def report(jobs: list[Job], out: Path) -> bool:
    """Prints the results, and returns whether every run is complete."""
    complete = []
    for job in jobs:
        if (job.out / INCOMPLETE).exists():
            cause = (job.out / INCOMPLETE).read_text().strip()
            warn(f"error: {os.path.relpath(job.out)} is incomplete: {cause}")
        elif not job.prompt:
            complete.append(job)
            if lag_s := job.read("mininet.json")["longest_stall_s"]:
                warn(
                    f"warning: {job.out.name} fell up to {lag_s:.1f} s behind the scenario's "
                    "time, which can change its results; lower --speed or --jobs"
                )
    if complete:
        rows = [compare.compare(job) for job in complete]
        compare.write(rows, out / COMPARISON)
        print(compare.table(rows), flush=True)
        if complete[0].can_be_simulated:
            warn(
                f"The simulator's figures are the mean and two standard deviations of "
                f"{len(compare.SEEDS)} runs of the same length."
            )
        warn(f"The results are in {out}.")
    return not any((job.out / INCOMPLETE).exists() for job in jobs)


def main() -> int:
    args = options()
    if args.gateway.lower() in (SIMULATED, RENODE):
        args.gateway = args.gateway.lower()
    try:
        check(args)
        jobs = plan(args)
        at_once = args.jobs or (1 if jobs[0].has_boards else 16)
        announce(jobs, at_once)
        launch(jobs, at_once)
        return 0 if report(jobs, args.out) else 1
    except (RunError, OSError) as error:
        warn(f"error: {error}")
        return error.status if isinstance(error, RunError) else 1
    except KeyboardInterrupt:
        return 1


if __name__ == "__main__":
    sys.exit(main())
