"""What the outside-in tests share. conftest.py makes fixtures of it."""

import fcntl
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("TOOLS", ROOT / ".tools"))
LORA_ICN = Path(os.environ.get("LORA_ICN", ROOT / "target/debug/lora-icn"))
NDND = Path(os.environ.get("NDND", TOOLS / "ndnd-v1.5.2/ndnd"))

# The server then tells its port: see Process.listening.
ANY_PORT = "tcp://127.0.0.1:0"

# Of the backups that the fixture `site` makes.
PASSPHRASE = "grüne Wiese am Bach"

# Seconds. Only a failing test waits this long, so it can suit a slow and busy machine.
DEADLINE = 120


def wait_until(condition, what="a condition", timeout=DEADLINE):
    """Return the first true value of condition()."""
    end = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < end, f"waited {timeout} s in vain for {what}"
        time.sleep(0.02)
    return value


@contextmanager
def locked(folder):
    """Hold a site's folder as a command that changes it does."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


class Process:
    """A running program. `stdout` and `stderr` hold what it has written so far."""

    def __init__(self, argv, **options):
        self.argv = [str(arg) for arg in argv]
        self.stdout = self.stderr = ""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.popen = subprocess.Popen(
            self.argv, text=True, errors="replace", start_new_session=True, **pipes, **options
        )
        self._readers = [
            threading.Thread(target=self._read, args=[stream], daemon=True)
            for stream in ("stdout", "stderr")
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, stream):
        with getattr(self.popen, stream) as pipe:
            for line in pipe:
                setattr(self, stream, getattr(self, stream) + line)

    @property
    def output(self):
        return self.stderr + self.stdout

    def wait_for(self, pattern, count=1, timeout=DEADLINE):
        """Return the count-th match of a regular expression in either output."""

        def match():
            ended = not any(reader.is_alive() for reader in self._readers)
            matches = list(re.finditer(pattern, self.output, re.MULTILINE))
            assert len(matches) >= count or not ended, f"ended without {pattern!r}:\n{self.output}"
            return len(matches) >= count and matches[count - 1]

        return wait_until(match, f"{pattern!r} from {self.argv}", timeout)

    def listening(self, scheme="tcp"):
        """The URI that a lora-icn server listens on, with the port that it got for port 0."""
        return self.wait_for(rf"listening on ({scheme}://\S+)")[1]

    def type(self, line):
        self.popen.stdin.write(line + "\n")
        self.popen.stdin.flush()

    def wait(self, timeout=DEADLINE):
        """Return the exit status, once all output has been read."""
        status = self.popen.wait(timeout)
        self.popen.stdin.close()
        for reader in self._readers:
            reader.join(timeout)
        return status

    def stop(self, how=signal.SIGTERM):
        """Signal the process and those it started, and return its exit status."""
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, how)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)
