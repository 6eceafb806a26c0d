"""Run experiments in the simulator, and write a page of plots with their CSV files."""

import argparse
import os
import sys
import time
from pathlib import Path

from . import page, plots
from .figures import EXPERIMENTS, BadInput, catalogue, find, read_figure
from .runs import Run, RunFailed, Simulator

EXAMPLES = """examples:
  make experiments
  make experiments EXPERIMENTS='figure-6.6 table-6.2'
  make experiments EXPERIMENTS='mine.toml --out out/mine'"""


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "lora_icn_experiments",
        description=__doc__,
        epilog=f"figures:\n  {' '.join(catalogue())}\n\n{EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    program = EXPERIMENTS.parent / "target/release/lora-icn"
    add = parser.add_argument
    add("figures", nargs="*", metavar="FIGURE", help="a figure's name or file (default: all)")
    add("--out", type=Path, default=Path("out/experiments"), help="default: %(default)s")
    add("--jobs", type=int, default=os.cpu_count(), help="runs at once (default: all cores)")
    add("--quick", action="store_true", help="fewer seeds, and only a part of each sweep")
    add("--lora-icn", type=Path, default=program, help="the program that simulates")
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return args


def experiments(args: argparse.Namespace) -> int:
    started = time.monotonic()
    figures = [read_figure(find(name)) for name in dict.fromkeys(args.figures or catalogue())]
    if args.quick:
        figures = [figure.quick() for figure in figures]
    for figure in figures:
        plots.check(figure)
    runs = [
        run
        for figure in figures
        for case in figure.cases() + figure.checks()
        for run in Run.of(figure, case)
    ]
    results = Simulator(args.lora_icn, args.out / "cache").run_all(runs, args.jobs)
    print("drawing", file=sys.stderr)
    sections = [page.section(figure, results) for figure in figures]
    print(page.write(sections, args.out, args.quick))
    wall_s, cpu_s = time.monotonic() - started, sum(os.times()[:4])
    print(f"{len(results)} runs in {wall_s:.0f} s, with {cpu_s:.0f} s of CPU time", file=sys.stderr)
    misses = [miss for section in sections for miss in section.table.misses()]
    for miss in misses:
        print(f"out of tolerance: {miss}", file=sys.stderr)
    return 1 if misses else 0


def main() -> int:
    try:
        return experiments(arguments())
    except (BadInput, RunFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt:
        print("interrupted; the runs that had ended are kept for the next time", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
