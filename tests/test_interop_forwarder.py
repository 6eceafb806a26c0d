"""`lora-icn forwarder` between python-ndn applications."""

import json
import re
import socket
import subprocess

import pytest
from ndn.encoding import NackReason, parse_lp_packet
from ndn.types import InterestNack, InterestTimeout
from peers import Stream, data, interest, name_of
from support import ANY_PORT, LORA_ICN, wait_until


def echo(name):
    return data(name, name.encode())


def try_fetch(consumer, name):
    """The content, or the Nack's reason, or None after a second."""
    try:
        return consumer.fetch(name, lifetime=1000)[1]
    except InterestNack as nack:
        return nack.reason
    except InterestTimeout:
        return None


def wait_for_echo(consumer, name):
    wait_until(lambda: try_fetch(consumer, name) == name.encode(), name)


@pytest.mark.parametrize(("serving", "asking"), [("unix", "tcp"), ("tcp", "udp"), ("udp", "unix")])
def test_python_ndn_registers_a_prefix_and_serves_data(start, app, sockets, serving, asking):
    uris = [ANY_PORT, "udp://127.0.0.1:0", f"unix://{sockets}/ndn.sock"]
    forwarder = start("forwarder", *[f"--listen={uri}" for uri in uris])
    app(forwarder.listening(serving)).serve("/shop", lambda name: data(name, name.encode() * 1000))
    consumer = app(forwarder.listening(asking))
    assert consumer.fetch("/shop/1")[:2] == ("/shop/1", b"/shop/1" * 1000)
    with pytest.raises(InterestNack) as nack:
        consumer.fetch("/elsewhere")
    assert nack.value.reason == NackReason.NO_ROUTE


def test_a_route_goes_with_its_face(start, app):
    uri = start("forwarder", "--listen", ANY_PORT).listening()
    producer, consumer = app(uri), app(uri)
    producer.serve("/shop", echo)
    wait_for_echo(consumer, "/shop/1")
    producer.close()
    wait_until(lambda: try_fetch(consumer, "/shop/2") == NackReason.NO_ROUTE)


@pytest.mark.parametrize(("cache", "asked"), [("10", 1), ("0", 2)])
def test_the_cache_can_be_turned_off_and_counters_are_written(start, app, tmp_path, cache, asked):
    file = tmp_path / "counters.json"
    forwarder = start("forwarder", "--listen", ANY_PORT, "--cache", cache, "--counters", file)
    producer, consumer = app(forwarder.listening()), app(forwarder.listening())
    producer.serve("/shop", echo)
    assert consumer.fetch("/shop/1")[1] == consumer.fetch("/shop/1")[1] == b"/shop/1"
    assert forwarder.stop() == 0
    counters = json.loads(file.read_text())
    assert len(producer.asked) == counters["interests_out"] == asked
    assert (counters["data_out"], counters["cache_hits"]) == (2, 2 - asked)


def test_the_forwarder_retransmits_by_itself_when_told_to(start, app):
    flags = ["--pit-lifetime", "2m", "--retransmit", "3:50ms"]
    uri = start("forwarder", "--listen", ANY_PORT, *flags).listening()
    producer = app(uri)
    producer.serve("/deaf", lambda name: echo(name) if len(producer.asked) == 4 else None)
    consumer = Stream(uri)
    # The entry outlives what the Interest asks for.
    consumer.send(interest("/deaf/1", lifetime=1))
    assert consumer.receive() == echo("/deaf/1")


@pytest.mark.parametrize("scheme", ["tcp", "udp", "unix"])
def test_a_static_route_returns_after_its_peer_was_killed(start, app, sockets, free_port, scheme):
    far = f"{scheme}://{sockets}/far" if scheme == "unix" else f"{scheme}://127.0.0.1:{free_port()}"
    consumer = app(start("forwarder", "--listen", ANY_PORT, "--route", f"/shop={far}").listening())
    for name in "/shop/before", "/shop/after":
        forwarder = start("forwarder", "--listen", far)
        app(forwarder.listening(scheme)).serve("/shop", echo)
        wait_for_echo(consumer, name)
        forwarder.kill()


@pytest.fixture
def cable(namespace):
    """The interfaces v0 and v1, joined, in the namespace."""
    script = "ip link add v0 type veth peer name v1 && ip link set v0 up && ip link set v1 up"
    subprocess.run([*namespace, "sh", "-c", script], check=True)


def test_a_remote_peer_registers_only_with_leave(spawn, namespace, cable):
    command = [*namespace, LORA_ICN]
    for flags, outcome in [
        ([], "refused to register"),
        (["--registration=any"], "INFO registered"),
    ]:
        forwarder = spawn([*command, "forwarder", "--listen=ether://v0", *flags])
        forwarder.wait_for("connected to")
        spawn([*command, "collect", "--via=ether://v1"]).wait_for(f"{outcome} /lora/sink")
        forwarder.stop()
        assert ("registered" in forwarder.stderr) == bool(flags)


def test_both_ends_of_an_idle_tcp_connection_probe_it(spawn, namespace):
    spawn([*namespace, LORA_ICN, "forwarder"]).listening()
    spawn([*namespace, LORA_ICN, "collect"]).wait_for("registered /lora/sink")
    timers = [*namespace, "ss", "--tcp", "--numeric", "--options"]
    probing = r"timer:\(keepalive,\d+sec"
    wait_until(lambda: len(re.findall(probing, subprocess.check_output(timers, text=True))) == 2)


def test_forwarders_meet_over_ethernet(spawn, app, namespace, cable, sockets):
    command = [*namespace, LORA_ICN, "forwarder"]
    near = spawn([*command, f"--listen=unix://{sockets}/a", "--route=/shop=ether://v0"])
    far = spawn([*command, f"--listen=unix://{sockets}/b", "--listen=ether://v1"])
    producer, consumer = app(far.listening("unix")), app(near.listening("unix"))
    producer.serve("/shop", lambda name: data(name, bytes(2000)) if "big" in name else echo(name))
    wait_for_echo(consumer, "/shop/1")
    assert try_fetch(consumer, "/shop/big") is None
    far.wait_for("dropped a packet")
    wait_for_echo(consumer, "/shop/2")


def test_malformed_packets_are_counted_and_leave_the_face_usable(start, app, tmp_path):
    file = tmp_path / "counters.json"
    forwarder = start("forwarder", "--listen", ANY_PORT, "--counters", file)
    app(forwarder.listening()).serve("/shop", echo)
    consumer = Stream(forwarder.listening())
    truncated_name = bytes.fromhex("0504 0708 0803")
    lifetime_of_three_bytes = bytes.fromhex("050a 0703080161 0c03000fa0")
    # One byte at a time, so that packets and their headers arrive in pieces.
    consumer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    for byte in truncated_name + lifetime_of_three_bytes + interest("/shop/" + "x" * 300):
        consumer.send(bytes([byte]))
    assert name_of(consumer.receive()) == "/shop/" + "x" * 300
    forwarder.stop()
    assert json.loads(file.read_text())["malformed"] == 2


def test_an_impossible_length_ends_only_that_connection(start):
    uri = start("forwarder", "--listen", ANY_PORT).listening()
    good, bad = Stream(uri), Stream(uri)
    bad.send(bytes.fromhex("05 fe ffffffff"))
    assert bad.receive() == b""
    good.send(interest("/nowhere"))
    assert parse_lp_packet(good.receive())[0] == NackReason.NO_ROUTE


def test_a_peer_that_stops_reading_holds_up_no_other(start, app, sockets, tmp_path):
    file = tmp_path / "counters.json"
    uri = f"unix://{sockets}/ndn.sock"
    forwarder = start("forwarder", "--listen", uri, "--counters", file)
    producer, consumer = app(forwarder.listening("unix")), app(uri)
    producer.serve("/shop", lambda name: data(name, bytes(8000)))
    consumer.fetch("/shop/cached")
    stalled = Stream(uri)
    stalled.send(b"".join(interest("/shop/cached") for _ in range(3000)) + interest("/shop/last"))
    wait_until(lambda: "/shop/last" in producer.asked)
    assert consumer.fetch("/shop/other")[1] == bytes(8000)
    forwarder.stop()
    assert json.loads(file.read_text())["unsent"] > 0


def test_a_socket_file_is_removed_at_exit_and_never_taken_from_its_owner(start, lora_icn, sockets):
    path = sockets / "ndn.sock"
    first = start("forwarder", "--listen", f"unix://{path}")
    second = lora_icn("forwarder", "--listen", first.listening("unix"))
    assert second.returncode == 1 and "Stop the program that is there" in second.stderr
    assert path.is_socket() and first.stop() == 0 and not path.exists()
    path.write_text("not a socket")
    assert lora_icn("forwarder", "--listen", f"unix://{path}").returncode == 1
    assert path.read_text() == "not a socket"
