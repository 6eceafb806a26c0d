"""Starts runs in parallel, each in namespaces of its own, and waits for them to end."""

import contextlib
import fcntl
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import time
from collections import deque

from .job import COMPARISON, INCOMPLETE, BadInput, Job

# The files that a run writes. Anything else in its folder is the user's, and is kept.
_RESULTS = """summary.json readings.csv air.pcap wires.pcap mininet.json observed.json
    gateway.pty bridge.log consumer.log forwarder.log site.log""".split()  # noqa: SIM905

_GRACE_S = 30
_PROGRESS_S = 10


def lock_folder(job: Job, stack: contextlib.ExitStack) -> int:
    """Locks the run's folder, and returns the file descriptor that holds the lock."""
    try:
        job.out.mkdir(parents=True, exist_ok=True)
        lock = os.open(job.out, os.O_RDONLY)
        stack.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BadInput(f"another run is writing to {job.out}; give --out another folder") from None
    except OSError as error:
        raise BadInput(f"cannot use {job.out}: {error.strerror}; give --out another") from None
    return lock


def _clear(job: Job) -> None:
    (job.out / INCOMPLETE).write_text("it has not come to its end\n")
    (job.out.parent / COMPARISON).unlink(missing_ok=True)
    for name in _RESULTS:
        (job.out / name).unlink(missing_ok=True)
    shutil.rmtree(job.out / "renode", ignore_errors=True)


def isolated(*arguments: object) -> list[str]:
    """Returns the command line that runs Python as the first process of new namespaces."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    spaces = ["--net", "--pid", "--mount-proc", "--kill-child"]
    return ["unshare", *user, *spaces, sys.executable, *map(str, arguments)]


class _Running:
    def __init__(self, job: Job, lock: int) -> None:
        self.job = job
        self.state = "starting"
        child_job_pipe, job_pipe = os.pipe()
        self._states, child_state_pipe = os.pipe()
        self._process = subprocess.Popen(
            isolated("-m", f"{__package__}.run", child_job_pipe, child_state_pipe),
            pass_fds=[child_job_pipe, child_state_pipe, lock],
            stdin=None if job.prompt else subprocess.DEVNULL,
            start_new_session=not job.prompt,
        )
        os.close(child_job_pipe)
        os.close(child_state_pipe)
        self._job_pipe = os.fdopen(job_pipe, "wb", buffering=0)
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(job, self._job_pipe)

    def fileno(self) -> int:
        return self._states

    def read_state(self) -> bool:
        """Reads the run's latest state. Returns False once the run has ended."""
        lines = os.read(self._states, 65536).decode().splitlines()
        self.state = lines[-1] if lines else self.state
        return bool(lines)

    def stop(self) -> None:
        self._job_pipe.close()

    def reap(self) -> None:
        try:
            self._process.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._job_pipe.close()
        os.close(self._states)
        if self.state == "starting" and (self.job.out / INCOMPLETE).exists():
            (self.job.out / INCOMPLETE).write_text(
                "it did not start; run as root if this machine allows no user namespaces\n"
            )


def launch(jobs: list[Job], at_once: int) -> None:
    """Runs the jobs. Ctrl-C, SIGTERM and SIGHUP stop them, and they write partial results."""
    signals: list[int] = []
    for ending in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, lambda number, _: signals.append(number))
    if jobs[0].prompt:
        signal.signal(signal.SIGINT, lambda *_: None)
    with contextlib.ExitStack() as stack:
        waiting = deque([(job, lock_folder(job, stack)) for job in jobs])
        for job in jobs:
            _clear(job)
        running: list[_Running] = []
        shown = time.monotonic()
        try:
            while (waiting or running) and not signals:
                # Links are measured for one run at a time, since that takes a whole core.
                all_have_started = all(run.state.isdigit() for run in running)
                if waiting and len(running) < at_once and all_have_started:
                    running.append(_Running(*waiting.popleft()))
                for run in select.select(running, [], [], 0.2)[0]:
                    if not run.read_state():
                        running.remove(run)
                        run.reap()
                if time.monotonic() > shown + _PROGRESS_S and not jobs[0].prompt:
                    shown = time.monotonic()
                    _show(running, len(waiting))
        finally:
            for run in running:
                run.stop()
            for run in running:
                run.reap()
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _show(running: list[_Running], waiting: int) -> None:
    counts = [int(run.state) for run in running if run.state.isdigit()]
    parts = [f"{len(counts)} running, with {sum(counts)} readings delivered"] * bool(counts)
    parts += [f"{run.job.out.name}: {run.state}" for run in running if not run.state.isdigit()]
    parts += [f"{waiting} waiting"] * bool(waiting)
    print("; ".join(parts), file=sys.stderr)
