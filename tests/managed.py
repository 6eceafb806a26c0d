"""A gateway's side of management, which shows whatever access list a test gives it."""

import contextlib
import hashlib
import socket
import threading

from Cryptodome.PublicKey import ECC
from ndn.encoding import MetaInfo, make_data, parse_interest, parse_tl_num
from ndn.security import Sha256WithEcdsaSigner

WRITE, COMMIT, READ = 0, 1, 2
CHUNK = 512


def sdnv(number):
    shifts = range(7 * ((number.bit_length() - 1) // 7), 0, -7)
    return bytes([number >> shift & 0x7F | 0x80 for shift in shifts] + [number & 0x7F])


def split_sdnv(wire):
    number = 0
    for at, byte in enumerate(wire):
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            return number, wire[at + 1 :]
    raise ValueError("the number does not end")


class ManagedGateway:
    """It listens at `uri`, signs its replies with `key`, and takes any access list."""

    def __init__(self, name, secret):
        self.name, self.access_list, self.reads = name, None, 0
        self.access_list_version = b"\x02"
        pair = ECC.construct(curve="P-256", d=secret)
        self.key = pair.public_key().export_key(format="SEC1", compress=True)
        self._signer = Sha256WithEcdsaSigner("/KEY", pair.export_key(format="DER"))
        self._server = socket.create_server(("127.0.0.1", 0))
        self.uri = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._run, daemon=True).start()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def join(self, folder):
        """Enter it in a site's folder, as `site certify` would."""
        path, line = folder / "site.toml", f'{self.name} = "{self.key.hex()}"'
        path.write_text(path.read_text().replace("[gateways]", f"[gateways]\n{line}"))

    def _run(self):
        while True:
            try:
                connection, _ = self._server.accept()
            except OSError:
                return
            with connection, connection.makefile("rb") as stream, contextlib.suppress(OSError):
                while header := stream.read(2):
                    header += stream.read(2) if header[1] == 253 else b""
                    packet = header + stream.read(parse_tl_num(header, 1)[0])
                    name, _, parameters, _ = parse_interest(packet)
                    if bytes(name[1][2:]) == self.name.encode():
                        body = self._obey(bytes(parameters)) if parameters else self._status()
                        content = b"\x01" + bytes(8) + b"\x00" + body
                        connection.sendall(make_data(name, MetaInfo(), content, self._signer))

    def _status(self):
        if self.access_list is None:
            return self.key + b"\x00" + self.access_list_version
        summary = (
            sdnv(len(self.access_list) + 1) + hashlib.sha256(self.access_list).digest() + b"\x00"
        )
        return self.key + summary + self.access_list_version

    def _obey(self, parameters):
        if parameters[1] == WRITE:
            offset, piece = split_sdnv(parameters[2:])
            self._draft = (self._draft[:offset] if offset else b"") + piece
        elif parameters[1] == COMMIT:
            self.access_list = self._draft
        elif parameters[1] == READ:
            self.reads += 1
            return self.access_list[split_sdnv(parameters[2:])[0] :][:CHUNK]
        return b""
