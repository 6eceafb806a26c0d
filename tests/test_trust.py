"""Signatures on the wire, checked and forged with python-ndn against a live simulated site."""

import asyncio
import contextlib
import json
import re
import shutil
import socket
import threading
import tomllib
import urllib.request

import pytest
from Cryptodome.PublicKey import ECC
from ndn.app_support.security_v2 import parse_certificate
from ndn.encoding import InterestParam, Name, make_data, make_interest, parse_data
from ndn.security import DigestSha256Signer, Sha256WithEcdsaSigner
from ndn.security.validator.known_key_validator import EccChecker
from peers import Stream, interest
from support import wait_until

# n1's readings are signed by the gateway, and n2's by n2.
NODES = "[{ interval = '60s' }, { interval = '60s', sign = 'node' }]"
# Where a simulation under the farm's key pushes.
SIMULATION = "/farm/_simulation"
UNAUTHORISED, STALE = 1, 2
# `get` gives up after eight refusals.
HURRIED = ["--retransmit", "255:100ms"]


@pytest.fixture
def uri(simulate, farm):
    """Of a site that runs under the farm's key."""
    process = simulate(NODES, "--trust", farm)
    process.wait_for("n2 registered")
    return process.listening()


def fetch(uri, packet):
    """The Data that answers an Interest, or None for a Nack."""
    stream = Stream(uri)
    with stream.socket:
        stream.send(packet)
        answer = stream.receive()
    return answer if answer[0] == 6 else None


def signer_of(packet):
    return Name.to_str(parse_data(packet)[3].signature_info.key_locator.name)


def is_signed(packet, certificate):
    name, _, _, signature = parse_data(packet)
    return asyncio.run(EccChecker.from_cert(certificate)(name, signature))


def altered(packet):
    """A reading with one bit of its value changed. Other packets are left as they are."""
    if packet[0] == 6:
        name, meta, content, signature = parse_data(packet)
        content = bytes(content or b"")
        if meta.content_type == 9003:
            return bytes(make_data(name, meta, altered(content), DigestSha256Signer()))
        if re.fullmatch(r"/\w+/\w+/temp/\d+", Name.to_str(name)):
            field = bytes([21, len(content)]) + content
            return packet.replace(field, field[:-1] + bytes([field[-1] ^ 1]))
    return packet


@pytest.fixture
def relay(uri):
    """A relay to the site for one client at a time, which alters readings while `tampers`."""

    class Relay:
        tampers = True

    def pump(receive, send):
        with contextlib.suppress(OSError):
            while packet := receive():
                send(packet)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                client, site = server.accept()[0], Stream(uri)

                def back(packet, client=client):
                    client.sendall(altered(packet) if Relay.tampers else packet)

                threading.Thread(target=pump, args=[site.receive, back], daemon=True).start()
                pump(lambda client=client: client.recv(9000), site.send)
                site.socket.shutdown(socket.SHUT_RDWR)

    with socket.create_server(("127.0.0.1", 0)) as server:
        Relay.uri = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        threading.Thread(target=serve, daemon=True).start()
        yield Relay
        server.shutdown(socket.SHUT_RDWR)


def metric(collector, name):
    with urllib.request.urlopen(f"{collector.listening('http')}/metrics") as response:
        return float(re.search(rf"^lora_icn_{name} (\S+)", response.read().decode(), re.M)[1])


def test_python_ndn_follows_each_readings_signature_to_the_site_key(lora_icn, uri, farm):
    anchor = bytes.fromhex(tomllib.loads((farm / "trust.toml").read_text())["anchor"])
    for node, holder in ("n1", "gateway"), ("n2", "n2"):
        name = f"/farm/{node}/temp/0"
        reading = wait_until(lambda name=name: fetch(uri, interest(name)), name)
        assert signer_of(reading).startswith(f"/farm/{holder}/KEY/")
        certificate = fetch(uri, interest(signer_of(reading)))
        root = fetch(uri, interest(signer_of(certificate)))
        assert is_signed(reading, certificate) and not is_signed(altered(reading), certificate)
        assert is_signed(certificate, root) and is_signed(root, root)
        key = ECC.import_key(bytes(parse_certificate(root).content))
        assert key.export_key(format="SEC1", compress=True) == anchor
        decoded = json.loads(lora_icn("decode", reading.hex(), "--json").stdout)
        assert Name.from_str(decoded["key_locator"]) == Name.from_str(signer_of(reading))


def test_get_accepts_only_the_site_that_it_is_told_to_trust(lora_icn, uri, farm, tmp_path):
    get = ["get", "/farm/n1/temp/0", "--via", uri, "--json", *HURRIED]
    unpinned = lora_icn(*get)
    assert unpinned.stderr.count("not pinned") == 1 and not json.loads(unpinned.stdout)["trusted"]

    public = tmp_path / "public"
    public.mkdir()
    (public / "trust.toml").write_text(
        re.sub("sink_key =.*", "", (farm / "trust.toml").read_text())
    )
    pinned = lora_icn(*get, "--trust", public)
    assert "WARN" not in pinned.stderr and json.loads(pinned.stdout)["trusted"]
    collect = lora_icn("collect", "--via", uri, "--trust", public)
    assert collect.returncode == 2 and "no sink_key" in collect.stderr

    lora_icn("site", "init", tmp_path / "other", "--name", "farm")
    other = lora_icn(*get, "--trust", tmp_path / "other")
    assert (other.returncode, other.stdout) == (1, "")
    assert "does not lead to the site's key" in other.stderr

    listing = (public / "trust.toml").read_text().replace("nodes = []", 'nodes = ["n1"]')
    (public / "trust.toml").write_text(listing)
    overruled = lora_icn(*get, "--trust", public)
    assert overruled.returncode == 1 and "its node signs" in overruled.stderr


@pytest.mark.parametrize("is_pinned", [True, False])
def test_get_refuses_an_altered_reading(lora_icn, relay, farm, is_pinned):
    get = ["get", "/farm/n1/temp/0", "--via", relay.uri, *HURRIED, *["--trust", farm] * is_pinned]
    refused = lora_icn(*get)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "altered on the way" in refused.stderr
    relay.tampers = False
    assert lora_icn(*get).returncode == 0


def test_collect_refuses_altered_readings_and_gets_them_later(
    start, lora_icn, relay, uri, farm, tmp_path
):
    part = tmp_path / "part"
    part.mkdir()
    shutil.copy(farm / "trust.toml", part)
    flags = ["--db", tmp_path / "db", "--http", 0, "--json", "--prefix", SIMULATION]
    collector = start("collect", "--via", relay.uri, "--trust", part, *flags)
    wait_until(lambda: metric(collector, "unauthentic_total") >= 2, "refusals")
    assert "/temp/" not in collector.stdout
    relay.tampers = False
    for name in "/farm/n1/temp/0", "/farm/n2/temp/0":
        stored = json.loads(collector.wait_for(rf'^.*"name":"{name}".*$')[0])
        assert stored["raw"] == bytes(parse_data(fetch(uri, interest(name)))[2]).hex()


def test_collect_without_trust_takes_nothing_that_a_real_sites_key_protects(start, uri, tmp_path):
    collector = start("collect", "--via", uri, "--prefix", SIMULATION, "--db", tmp_path / "db")
    collector.wait_for("check that --trust names")
    assert collector.stdout == ""


def test_a_simulation_under_a_real_key_offers_the_sites_collector_nothing(
    start, uri, farm, tmp_path
):
    flags = ["collect", "--via", uri, "--trust", farm]
    real = start(*flags, "--db", tmp_path / "real.db", "--http", 0)
    real.wait_for("registered /farm/sink")
    trial = start(*flags, "--db", tmp_path / "trial.db", "--prefix", SIMULATION)
    trial.wait_for("/farm/n1/temp/", count=3)
    assert (metric(real, "triggers_total"), real.stdout) == (0, "")


class CommandSigner(Sha256WithEcdsaSigner):
    def __init__(self, key, sequence):
        super().__init__("/farm/KEY/any", key.export_key(format="DER"))
        self.sequence = sequence

    def write_signature_info(self, signature_info):
        super().write_signature_info(signature_info)
        signature_info.signature_seq_num = self.sequence


def test_management_takes_a_fresh_interest_that_the_site_key_has_signed(uri, farm):
    def reply(packet):
        content = bytes(parse_data(fetch(uri, packet))[2])
        return int.from_bytes(content[1:9]), content[9], content[10:]

    def read_access_list(signer):
        # MustBeFresh takes a replay past the forwarder's cache, to the gateway.
        options = InterestParam(nonce=0x5EED5EED, must_be_fresh=True)
        return bytes(make_interest("/farm/gateway/_manage/command", options, b"\1\2\0", signer))

    def replayed(packet):
        return packet.replace(bytes.fromhex("0a045eed5eed"), bytes.fromhex("0a0400000001"))

    secret = tomllib.loads((farm / "site.key").read_text())["secret"]
    own, other = ECC.construct(curve="P-256", d=int(secret, 16)), ECC.generate(curve="P-256")
    sequence, *_ = reply(interest("/farm/gateway/_manage/status/1"))
    for signer in None, CommandSigner(other, sequence):
        assert reply(read_access_list(signer)) == (sequence, UNAUTHORISED, b"")
    assert reply(read_access_list(CommandSigner(own, sequence + 1))) == (sequence, STALE, b"")
    genuine = read_access_list(CommandSigner(own, sequence))
    following, failure, access_list = reply(genuine)
    assert (following, failure) == (sequence + 1, 0) and b"\x02n1" in access_list
    assert reply(replayed(genuine)) == (following, STALE, b"")
