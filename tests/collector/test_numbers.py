"""The collector tells a gateway which numbers a name has used."""

import contextlib
import os

from collector.gateway import Gateway, components, reading, tlv
from support import wait_until


class AskingGateway(Gateway):
    def __init__(self):
        self._answers = {}
        super().__init__()

    def next_number(self, site, node):
        name = components(f"/lora/sink/numbers/{site}/{node}/7")
        self._peer.sendall(tlv(5, tlv(7, name) + tlv(10, os.urandom(4))))
        return int.from_bytes(wait_until(lambda: self._answers.get(name), "the answer"))

    def _receive(self, is_interest, packet):
        self._answers[packet[7]] = packet.get(21)
        super()._receive(is_interest, packet)


def test_the_answer_is_above_every_stored_stream_of_that_node_alone(start, db):
    with contextlib.closing(AskingGateway()) as gateway:
        start("collect", "--via", gateway.uri, "--db", db)
        names = ["/lora/n1/temp/7", "/lora/n1/rain/41", "/lora/n1/rain/3", "/lora/n10/temp/90"]
        gateway.push(*(reading(name, 1) for name in names))
        assert gateway.next_number("lora", "n1") == 42
        assert gateway.next_number("lora", "n2") == gateway.next_number("other", "n1") == 0
