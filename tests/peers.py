"""Things for the command to talk to, none of which shares code with it."""

import asyncio
import contextlib
import os
import pty
import select
import socket
import threading
import tty
import zlib
from urllib.parse import urlparse

from ndn import appv2, encoding, types
from ndn.security import DigestSha256Signer, sha256_digest_checker
from support import DEADLINE, wait_until


def interest(name, **fields):
    fields.setdefault("nonce", int.from_bytes(os.urandom(4)))
    fields.setdefault("lifetime", DEADLINE * 1000)
    return bytes(encoding.make_interest(name, encoding.InterestParam(**fields)))


def data(name, content):
    return bytes(encoding.make_data(name, encoding.MetaInfo(), content, DigestSha256Signer()))


def name_of(packet):
    parse = encoding.parse_interest if packet[0] == 5 else encoding.parse_data
    return encoding.Name.to_str(parse(packet)[0])


async def check_digest(name, signature, _context):
    valid = await sha256_digest_checker(name, signature)
    return types.ValidResult.PASS if valid else types.ValidResult.FAIL


class App:
    """A python-ndn application in a thread of its own. `asked` lists the Interests it has had."""

    def __init__(self, uri):
        self.asked = []
        self._app = appv2.NDNApp(client_conf={"transport": uri})
        started = threading.Event()

        async def after_start():
            self._loop = asyncio.get_running_loop()
            started.set()

        self._thread = threading.Thread(
            target=self._app.run_forever, args=[after_start()], daemon=True
        )
        self._thread.start()
        assert started.wait(DEADLINE)

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def fetch(self, name, lifetime=DEADLINE * 1000, validator=check_digest, **fields):
        """Return name, content and MetaInfo, or raise InterestNack or InterestTimeout."""

        async def express():
            return await self._app.express(name, validator, lifetime=lifetime, **fields)

        found, content, context = self._run(express())
        return encoding.Name.to_str(found), bytes(content or b""), context["meta_info"]

    def serve(self, prefix, answer):
        """Register a prefix. answer(name) gives the packet to reply with, or None."""

        def on_interest(name, _parameters, reply, _context):
            self.asked.append(encoding.Name.to_str(name))
            if packet := answer(self.asked[-1]):
                reply(packet)

        self._app.attach_handler(prefix, on_interest, appv2.pass_all)
        # python-ndn waits only a second for the forwarder's answer.
        wait_until(lambda: self._run(self._app.register(prefix)), f"registration of {prefix}")

    def close(self):
        # If the forwarder has hung up, the loop is already closed and refuses the call.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._app.shutdown)
        self._thread.join(DEADLINE)


class Stream:
    """A TCP or Unix connection that sends any bytes and receives whole packets."""

    def __init__(self, uri):
        url = urlparse(uri)
        unix = url.scheme == "unix"
        self.socket = socket.socket(socket.AF_UNIX if unix else socket.AF_INET)
        self.socket.settimeout(DEADLINE)
        self.socket.connect(url.path if unix else (url.hostname, url.port))
        self._file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def receive(self):
        """The next packet, or no bytes if the other end has hung up."""
        header = self._file.read(2)
        if not header:
            return b""
        if header[1] == 253:
            header += self._file.read(2)
        return header + self._file.read(int.from_bytes(header[2:] or header[1:]))


class Board:
    """The board's end of an ethos line. `port` is the name to give the bridge."""

    ADDRESS = bytes.fromhex("02aabbccddee")
    TEXT, HELLO, HELLO_REPLY = b"\x7d\x21", b"\x7d\x22", b"\x7d\x23"

    def __init__(self, port):
        self.port = port
        self.plug_in()

    def plug_in(self):
        self._line, self._device = pty.openpty()
        tty.setraw(self._device)
        self._unread = b""
        self.port.symlink_to(os.ttyname(self._device))

    def unplug(self):
        self.port.unlink()
        os.close(self._line)
        os.close(self._device)

    def write(self, raw):
        assert os.write(self._line, raw) == len(raw)

    @staticmethod
    def framed(payload, kind=b""):
        escaped = payload.replace(b"\x7d", b"\x7d\x5d").replace(b"\x7e", b"\x7d\x5e")
        return b"\x7e" + kind + escaped + b"\x7e"

    def on_line(self, packet, checksum=True, ether_type=b"\x86\x24"):
        frame = b"\xff" * 6 + self.ADDRESS + ether_type + packet
        trailer = zlib.crc32(frame).to_bytes(4, "little") if checksum else b""
        return self.framed(frame + trailer)

    def send(self, packet, **form):
        self.write(self.on_line(packet, **form))

    def receive(self, kind=b""):
        """The payload of the next frame of a kind, by default an Ethernet frame."""
        while True:
            while b"\x7e" not in self._unread:
                assert select.select([self._line], [], [], DEADLINE)[0], "the line is silent"
                self._unread += os.read(self._line, 4096)
            frame, self._unread = self._unread.split(b"\x7e", 1)
            found = frame[:2] if frame[:2] in (self.TEXT, self.HELLO, self.HELLO_REPLY) else b""
            if frame and found == kind:
                escaped = frame[len(kind) :]
                return escaped.replace(b"\x7d\x5e", b"\x7e").replace(b"\x7d\x5d", b"\x7d")

    def receive_packet(self):
        frame = self.receive()
        assert frame[-4:] == zlib.crc32(frame[:-4]).to_bytes(4, "little")
        return frame[14:-4]

    def answer_hello(self):
        self.receive(self.HELLO)
        self.write(self.framed(self.ADDRESS, self.HELLO_REPLY))

    def register(self, prefix, scope="localhost"):
        """Register a prefix upstream, as a gateway does."""
        name = encoding.Name.to_bytes(prefix)
        parameters = encoding.Component.from_bytes(bytes([104, len(name)]) + name)
        self.send(interest([scope, "nfd", "rib", "register", parameters]))
        assert b"\x66\x01\xc8" in self.receive_packet(), "the status is not 200"
