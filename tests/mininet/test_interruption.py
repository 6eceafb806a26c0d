"""A run that is stopped takes all that it made with it, and nothing else."""

import contextlib
import signal
import subprocess
from pathlib import Path

import pytest
from support import wait_until

ENDLESS = "reflexive-push --speed 40 --transactions 10000"


def machine():
    """What Mininet usually changes."""
    sysctls = "net/core/rmem_max", "net/core/wmem_max", "fs/file-max", "kernel/pty/max"
    links = subprocess.run(["ip", "-o", "link"], capture_output=True, check=True).stdout
    return links, [Path("/proc/sys", name).read_text() for name in sysctls]


def family(pid):
    """The process and all below it."""
    below = []
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            below += children.read_text().split()
    return [pid, *(member for child in below for member in family(child))]


def is_running(pid):
    with contextlib.suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()


def await_pushes(folder, count):
    def pushes():
        capture = folder / "wires.pcap"
        # A reading's name crosses the links four times.
        return capture.exists() and capture.read_bytes().count(b"\x08\x04temp") >= 4 * count

    wait_until(pushes, "pushed readings")


@pytest.mark.long
def test_one_of_several_runs_is_stopped_and_marked_and_the_others_go_on(mininet, results, tmp_path):
    before = machine()
    losses = {"interrupted": "0", "killed": "0", "spared": "10%"}
    runs, folders = {}, {}
    for name, loss in losses.items():
        runs[name] = mininet(f"{ENDLESS} --loss {loss}", tmp_path / name)
        folders[name] = tmp_path / name / f"reflexive-push-loss-{loss.rstrip('%')}"
        wait_until((folders[name] / "consumer.log").exists, "the run to start")
    for folder in folders.values():
        await_pushes(folder, 2)
    members = {name: family(run.popen.pid) for name, run in runs.items()}
    assert all(len(pids) > 10 for pids in members.values())

    intruder = mininet(f"{ENDLESS} --loss 10%", tmp_path / "spared")
    assert intruder.wait() == 2 and "another run is writing" in intruder.stderr

    assert runs["interrupted"].stop(signal.SIGINT) == 1
    assert "is incomplete: it was interrupted" in runs["interrupted"].stderr
    assert not any(map(is_running, members["interrupted"]))
    partial = results(folders["interrupted"])
    assert (partial.folder / "INCOMPLETE").exists() and not partial.record["complete"]
    assert partial.summary["method"].startswith("INCOMPLETE")
    assert partial.summary["delivered"] >= 1

    runs["killed"].kill()
    wait_until(lambda: not any(map(is_running, members["killed"])), "its processes to end")
    assert (folders["killed"] / "INCOMPLETE").exists()
    assert not list(tmp_path.glob("[ik]*/*/*.pty"))

    assert all(map(is_running, members["spared"]))
    so_far = (folders["spared"] / "wires.pcap").read_bytes().count(b"\x08\x04temp") // 4
    await_pushes(folders["spared"], so_far + 2)
    assert runs["spared"].stop(signal.SIGTERM) == 1
    assert results(folders["spared"]).summary["delivered"] >= 1
    assert machine() == before
