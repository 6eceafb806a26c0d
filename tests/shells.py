"""Boards' shells on pseudo-terminals, as `lora-icn site` meets them. No code is the product's."""

import hashlib
import os
import select
import threading

from Cryptodome.PublicKey import ECC
from ndn.encoding import parse_data
from peers import Board, interest


def new_key():
    return ECC.generate(curve="P-256").public_key().export_key(format="SEC1", compress=True).hex()


def identity_of(key):
    return hashlib.sha256(bytes.fromhex(key)).digest()[:16].hex("-", 4)


class Shell(Board):
    """`stored` holds the settings, and `running` those that it last booted with."""

    def __init__(self, port, key):
        super().__init__(port)
        self.key = key
        self.stored = {"site": "lora", "name": "n-0001", "anchor": "none", "profile": "default"}
        self.running = dict(self.stored)
        self.refuses = None
        self._closed = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._closed = True
        self._thread.join()
        self.unplug()

    def answer(self, line):
        match line.rpartition("\x15")[2].split():
            case ["identity"]:
                return f"identity {identity_of(self.key)}\nkey {self.key}\n> "
            case ["settings"]:
                return "".join(f"{key}: {value}\n" for key, value in self.stored.items()) + "> "
            case ["set", key, value] if key in self.stored and key != self.refuses:
                self.stored[key] = value
                return "saved; `reboot` applies it\n> "
            case ["reboot"]:
                self.running = dict(self.stored)
                return "rebooting\n\nLoRa-ICN; `help` lists the commands\nstate: starting\n> "
        return "error: no such command; `help` lists them\n> "


class Node(Shell):
    """It echoes, ends lines with CR LF, and loses the keystrokes that wake it."""

    def _run(self):
        typed, to_lose = "", 3
        while not self._closed:
            if select.select([self._line], [], [], 0.02)[0]:
                byte = os.read(self._line, 1).decode()
                if (to_lose := to_lose - 1) >= 0:
                    continue
                shown, typed = byte.replace("\x15", "\n> "), typed + byte
                if byte == "\n":
                    shown, typed = shown + self.answer(typed), ""
                self.write(shown.replace("\n", "\r\n").encode())


class Gateway(Shell):
    """A shell in front of the simulated gateway at `pty`, which gets every frame but text."""

    def __init__(self, port, pty, site):
        self._inner = os.open(pty, os.O_RDWR | os.O_NOCTTY)
        self._line, self._unread = self._inner, b""
        name = f"/{site}/gateway/_manage/status/1"
        self.send(interest(name))
        while (packet := self.receive_packet())[0] != 6:
            pass
        super().__init__(port, bytes(parse_data(packet)[2][10:43]).hex())

    def close(self):
        super().close()
        os.close(self._inner)

    def _run(self):
        unread = {self._line: b"", self._inner: b""}
        while not self._closed:
            for end in select.select(list(unread), [], [], 0.02)[0]:
                *frames, unread[end] = (unread[end] + os.read(end, 4096)).split(b"\x7e")
                for frame in filter(None, frames):
                    if end == self._line and frame.startswith(self.TEXT):
                        self.write(self.framed(self.answer(frame[2:].decode()).encode(), self.TEXT))
                    else:
                        other = self._inner if end == self._line else self._line
                        os.write(other, b"\x7e" + frame + b"\x7e")
