"""The collector with ten million stored readings. `make bench-collector` runs this."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from collector.browser import chromium
from collector.gateway import Gateway, reading
from support import LORA_ICN, ROOT, Process

RUNS = 5
PUSHED = 20_000
UNTIL_DRAWN = """
const [span, done] = arguments, find = (selector) => document.querySelector(selector);
const look = () => find("polyline") && find("#spans [aria-pressed=true]").textContent === span
    && requestAnimationFrame(() => setTimeout(done));
new MutationObserver(look).observe(document.body, { childList: true, subtree: true });
look();
"""


def processor_seconds(pid="self"):
    """The processor time of a process and all its descendants, living or ended."""
    try:
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[11:15]))
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(processor_seconds, " ".join(lists).split()))


def timed(what, action, target=None):
    """Rows for the median elapsed time and processor time. A busy machine stretches the first."""

    def once():
        used, start = processor_seconds(), time.monotonic()
        action()
        return time.monotonic() - start, processor_seconds() - used

    elapsed, used = map(statistics.median, zip(*(once() for _ in range(RUNS)), strict=True))
    return [(what, elapsed, "s", target), ("  processor time", used, "s", None)]


def command(*args):
    """Return a file that holds the command's output."""
    output = tempfile.TemporaryFile()  # noqa: SIM115
    subprocess.run([LORA_ICN, "-q", *args], stdout=output, check=True)
    output.seek(0)
    return output


def time_page(url):
    def load():
        browser.refresh()
        browser.execute_async_script(UNTIL_DRAWN, "day")

    def whole_history():
        forget = "document.querySelector('#plots').replaceChildren();"
        choose = "document.querySelector('#spans :last-child').click();"
        browser.execute_async_script(forget + choose + UNTIL_DRAWN, "year")

    with chromium() as browser:
        browser.get(f"{url}/#lora/n1")
        yield from timed("page, loaded and drawn", load, 1)
        yield from timed("page, a node's whole history", whole_history, 1)


def measure(db):
    day = ["export", "--db", db, "--from", "2d", "--to", "1d"]
    rows = command(*day).read().count(b"\n") - 1
    for form in ("csv", "jsonl"):
        what = f"export of one day ({rows:,} readings), {form}"
        yield from timed(what, lambda form=form: command(*day, "--format", form), 1)
    yield from timed("status", lambda: command("status", "--db", db))

    with contextlib.ExitStack() as cleanup:
        gateway = cleanup.enter_context(contextlib.closing(Gateway()))
        options = ["--via", gateway.uri, "--db", db, "--http", 0, "--no-print"]
        collector = Process([LORA_ICN, "collect", *options])
        cleanup.callback(collector.stop)
        yield from time_page(collector.listening("http"))
        readings = [reading(f"/lora/n{n % 1000 + 1}/more/{n // 1000}", n) for n in range(PUSHED)]
        start = time.monotonic()
        gateway.push(*readings)
        yield "storing and acknowledging", PUSHED / (time.monotonic() - start), "readings/s", None
        memory = Path(f"/proc/{collector.popen.pid}/status").read_text()
        yield (
            "collector's peak memory",
            int(re.search(r"VmHWM:\s*(\d+)", memory)[1]) / 1e3,
            "MB",
            100,
        )
    yield "database file", db.stat().st_size / 1e6, "MB", None


def main(fill, readings):
    (ROOT / "out").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "out") as folder:
        db = Path(folder) / "readings.db"
        subprocess.run([fill, db, readings], check=True)
        print(f"Collector, with {int(readings):,} stored readings of 1,000 nodes")
        for what, figure, unit, target in measure(db):
            verdict = (
                f"target {target} {unit}: {'met' if figure <= target else 'MISSED'}"
                if target
                else ""
            )
            print(f"  {what:48}{figure:9.2f} {unit:12}{verdict}".rstrip(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
