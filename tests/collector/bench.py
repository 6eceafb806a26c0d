"""The collector with ten million stored readings. `make bench-collector` runs this."""

import contextlib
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


def median_seconds(action):
    def once():
        start = time.monotonic()
        action()
        return time.monotonic() - start

    return statistics.median(once() for _ in range(RUNS))


def command(*args):
    return subprocess.run([LORA_ICN, "-q", *args], stdout=subprocess.PIPE, check=True).stdout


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
        yield "page, loaded and drawn", median_seconds(load), "s", 1
        yield "page, a node's whole history", median_seconds(whole_history), "s", 1


def measure(db):
    day = ["export", "--db", db, "--from", "2d", "--to", "1d"]
    rows = command(*day).count(b"\n") - 1
    for form in ("csv", "jsonl"):
        seconds = median_seconds(lambda form=form: command(*day, "--format", form))
        yield f"export of one day ({rows:,} readings), {form}", seconds, "s", 1
    yield "status", median_seconds(lambda: command("status", "--db", db)), "s", None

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
