"""The Renode process, and the two pipes to the testbed inside it (models/Testbed.cs)."""

import contextlib
import os
import queue
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

VERSION = "1.16.1"
HOME = Path(__file__).resolve().parent.parent

# Renode starts in seconds and answers in milliseconds. This only ends a wait on one that hangs.
_DEADLINE_S = 300
_WARNING = re.compile(r"\[(WARNING|ERROR)\](?! Could not find '.renode-root')")


class EmulationError(Exception):
    """Renode could not start, ended or hung, or something awaited did not happen."""


class Renode:
    """A Renode process, which starts with virtual time paused.

    `on_report(kind, seconds, board, text)` is called on another thread for each event.
    """

    def __init__(
        self,
        boards: Sequence[str],
        folder: Path,
        on_report: Callable[[str, float, str, str], None],
    ) -> None:
        prefix = Path(os.environ.get("TOOLS", HOME.parent.parent / ".tools")) / f"renode-{VERSION}"
        if not (prefix / "bin/renode").exists():
            raise EmulationError(f"Renode is not in {prefix}: run `make renode`")
        self.log = folder / "renode.log"
        self._on_report = on_report
        self._answers: dict[str, queue.Queue[tuple[float, str] | None]] = {
            "reply": queue.Queue(),
            "held": queue.Queue(),
        }
        self._asking = threading.Lock()
        self._telling = threading.Lock()

        their_commands, commands = os.pipe()
        self._reports, their_reports = os.pipe()
        self._commands = os.fdopen(commands, "w")
        self._scratch = tempfile.TemporaryDirectory(prefix="lora-icn-renode-")
        scratch = Path(self._scratch.name)
        script = _write_script(boards, scratch, their_commands, their_reports)
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [prefix / "bin/renode", "--console", "--disable-gui", "--plain", "-e", script],
                cwd=scratch,
                env=_environment(prefix, scratch),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=(their_commands, their_reports),
                start_new_session=True,
            )
        # The monitor gets to this only if the script fails.
        assert self._process.stdin
        os.write(self._process.stdin.fileno(), b"quit\n")
        self._unread_log = self.log.open(errors="replace")
        os.close(their_commands)
        os.close(their_reports)
        self._reader = threading.Thread(target=self._read_reports, daemon=True)
        self._reader.start()

    def tell(self, *words: object) -> None:
        """Sends a command that has no reply."""
        try:
            with self._telling:
                print(*words, file=self._commands, flush=True)
        except BrokenPipeError as error:
            raise self._failure("ended") from error

    def ask(self, *words: object) -> tuple[float, str]:
        """Runs a command, and returns the virtual time and its reply."""
        with self._asking:
            self.tell(*words)
            return self._take("reply")

    def wait_until_held(self) -> float:
        """Returns the virtual time at which a `run` of limited length ends."""
        return self._take("held")[0]

    def take_warnings(self) -> list[str]:
        """Returns Renode's new warnings, such as an access to an address with no model."""
        return [line.strip() for line in self._unread_log if _WARNING.search(line)]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._reader.join()
        self._unread_log.close()
        self._scratch.cleanup()
        with contextlib.suppress(BrokenPipeError):
            self._commands.close()

    def _take(self, kind: str) -> tuple[float, str]:
        try:
            answer = self._answers[kind].get(timeout=_DEADLINE_S)
        except queue.Empty:
            raise self._failure("hangs") from None
        if answer is None:
            self._answers[kind].put(None)
            raise self._failure("ended")
        return answer

    def _failure(self, what: str) -> EmulationError:
        tail = self.log.read_text(errors="replace")[-2000:]
        return EmulationError(f"Renode {what}. {self.log} ends with:\n{tail}")

    def _read_reports(self) -> None:
        with open(self._reports) as reports:
            for line in reports:
                if not line.endswith("\n"):
                    break
                kind, micros, board, text = line[:-1].split(" ", 3)
                if kind in self._answers:
                    self._answers[kind].put((int(micros) / 1e6, text))
                else:
                    self._on_report(kind, int(micros) / 1e6, board, text)
        for answers in self._answers.values():
            answers.put(None)


def _write_script(boards: Sequence[str], folder: Path, commands: int, reports: int) -> str:
    # Renode compiles each included file on its own, which is slow and hides it from the others.
    sources = sorted((HOME / "models").glob("*.cs"))
    models = "".join(f'#line 1 "{path.name}"\n{path.read_text()}' for path in sources)
    (folder / "models.cs").write_text(models)

    lines = ["logLevel 2", "include @models.cs"]
    for name in boards:
        lines += [
            f'mach create "{name}"',
            f'machine LoadPlatformDescription "{HOME / "nrf52840dk.repl"}"',
            "cpu IsHalted true",
            'macro reset "cpu VectorTableOffset 0"',
        ]
    lines += [
        "emulation SetGlobalSerialExecution true",
        "emulation SetGlobalAdvanceImmediately true",
        f'emulation StartTestbed "/dev/fd/{commands}" "/dev/fd/{reports}"',
    ]
    (folder / "boards.resc").write_text("\n".join(lines) + "\n")
    return "include @boards.resc"


def _environment(prefix: Path, folder: Path) -> dict[str, str]:
    return {
        **os.environ,
        "CONDA_PREFIX": str(prefix),
        "DOTNET_ROOT": str(prefix / "lib/dotnet"),
        "DOTNET_EnableDiagnostics": "0",
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        # Renode's settings and temporary files stay apart from the user's and from other runs'.
        "XDG_CONFIG_HOME": str(folder),
        "TMPDIR": str(folder),
    }
