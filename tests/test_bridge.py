"""`lora-icn bridge` with a scripted board on a pseudo-terminal."""

import json
import struct
import subprocess
import time

import capture
import pytest
from peers import Board, Stream, data, interest, name_of
from support import ANY_PORT, LORA_ICN


@pytest.fixture
def board(tmp_path):
    board = Board(tmp_path / "ttyACM0")
    yield board
    board.unplug()


@pytest.fixture
def bridge(start, board, tmp_path):
    bridge = start("bridge", board.port, "--listen", ANY_PORT, "--counters", tmp_path / "counters")
    board.answer_hello()
    board.register("/lora")
    return bridge


def ask(consumer, board, name):
    consumer.send(interest(name))
    assert name_of(board.receive_packet()) == name


def exchange(consumer, board, name, **form):
    ask(consumer, board, name)
    reading = data(name, b"\x7d\x7e needs escapes")
    board.send(reading, **form)
    assert consumer.receive() == reading


def test_the_console_is_shown_and_typed_lines_reach_the_board(bridge, board):
    bridge.type("status ~}")
    assert board.receive(Board.TEXT) == b"status ~}\n"
    board.write(Board.framed(b"3 nodes\n", Board.TEXT))
    bridge.wait_for("^3 nodes$")
    assert bridge.stdout == "3 nodes\n"


def test_the_end_of_standard_input_does_not_end_the_bridge(bridge, board):
    bridge.popen.stdin.close()
    exchange(Stream(bridge.listening()), board, "/lora/1")
    assert bridge.stop() == 0


def test_boot_text_is_shown_and_costs_no_frame(bridge, board):
    board.write(b"Boot loader 1.0\r\n\x7e" + Board.framed(Board.ADDRESS, Board.HELLO))
    assert len(board.receive(Board.HELLO_REPLY)) == 6
    bridge.wait_for("Boot loader 1.0")
    exchange(Stream(bridge.listening()), board, "/lora/1")


def test_damaged_frames_are_counted_and_never_passed_on(bridge, board, tmp_path):
    consumer = Stream(bridge.listening())
    ask(consumer, board, "/lora/1")
    # With an empty signature, nothing but the line's checksum shows the damage.
    reading = bytes.fromhex("0617 0709 08046c6f7261 080131 1503323135 16031b0100 1700")
    whole = board.on_line(reading)
    board.write(whole.replace(b"215", b"915") + whole.replace(b"215", b"25"))
    board.send(reading.replace(b"215", b"000"), checksum=False)
    board.write(whole)
    assert consumer.receive() == reading
    assert bridge.stop() == 0
    assert json.loads((tmp_path / "counters").read_text())["damaged"] == 3


def test_a_board_without_checksums_is_answered_on_its_own_ethertype(bridge, board):
    board.write(Board.framed(Board.ADDRESS, Board.HELLO))
    board.receive(Board.HELLO_REPLY)
    consumer = Stream(bridge.listening())
    exchange(consumer, board, "/lora/1", checksum=False, ether_type=b"\x08\x01")
    consumer.send(interest("/lora/2"))
    assert board.receive()[12:14] == b"\x08\x01"


def test_the_bridge_survives_unplugging_in_the_middle_of_a_frame(bridge, board):
    consumer = Stream(bridge.listening())
    for round in 1, 2:
        board.write(board.on_line(data("/lora/cut", b"short"))[:30])
        board.unplug()
        bridge.wait_for("waiting for it to come back", count=round)
        board.plug_in()
        board.answer_hello()
        exchange(consumer, board, f"/lora/{round}")


def test_a_hello_is_repeated_until_it_is_answered(start, board):
    bridge = start("bridge", board.port, "--listen", ANY_PORT)
    board.receive(Board.HELLO)
    board.answer_hello()
    bridge.wait_for("no answer from")
    bridge.wait_for("board 02aabbccddee answers")


def test_the_board_hears_of_a_restart_of_the_forwarder(start, board, sockets):
    uri = f"unix://{sockets}/ndn.sock"
    bridge = start("bridge", board.port, "--connect", uri)
    board.answer_hello()
    bridge.wait_for("answers")
    for round in 1, 2:
        forwarder = start("forwarder", "--listen", uri)
        bridge.wait_for("connected to", count=round)
        board.answer_hello()
        board.register("/lora")
        exchange(Stream(uri), board, f"/lora/{round}")
        forwarder.kill()


def test_a_forwarder_reaches_the_board_through_a_tap_device(spawn, board, namespace, sockets):
    # An existing device is used as it is, and outlives the bridge.
    subprocess.run([*namespace, "ip", "tuntap", "add", "tap0", "mode", "tap"], check=True)
    bridge = spawn([*namespace, LORA_ICN, "bridge", board.port, "--tap", "tap0"])
    board.answer_hello()
    bridge.wait_for("answers")
    uri = f"unix://{sockets}/ndn.sock"
    flags = ["--listen", uri, "--listen", "ether://tap0", "--registration", "any"]
    for round in 1, 2:
        forwarder = spawn([*namespace, LORA_ICN, "forwarder", *flags])
        forwarder.wait_for("connected to")
        board.answer_hello()
        board.register("/lora", scope="localhop")
        exchange(Stream(uri), board, f"/lora/{round}")
        forwarder.kill()


def test_a_missing_port_is_an_error_unless_the_bridge_is_to_wait(start, lora_icn, board):
    board.unplug()
    failed = lora_icn("bridge", board.port, "--listen", ANY_PORT)
    assert failed.returncode == 2 and "Plug the board in" in failed.stderr
    start("bridge", board.port, "--listen", ANY_PORT, "--wait").wait_for("cannot open")
    board.plug_in()
    board.answer_hello()


def test_a_second_bridge_on_one_port_is_refused(bridge, board, lora_icn):
    second = lora_icn("bridge", board.port, "--listen", ANY_PORT)
    assert second.returncode == 1 and "another program is using it" in second.stderr
    exchange(Stream(bridge.listening()), board, "/lora/1")


def test_a_capture_has_the_gateways_own_times_and_counts_lost_copies(start, board, tmp_path):
    def send(kind, micros, rest=b"", epoch=7):
        board.send(struct.pack(">BBHQ", 1, kind, epoch, micros) + rest, ether_type=b"\x88\xb5")

    def await_request():
        assert board.receive()[12:16] == b"\x88\xb5\x01\x00"

    ack = bytes.fromhex("42a8 09 cdab 0200 0000 fcca")
    file, began = tmp_path / "air.pcap", time.time()
    bridge = start("bridge", board.port, "--listen", ANY_PORT, "--capture", file)
    board.answer_hello()
    await_request()
    send(1, 500_000_000)
    send(2, 501_000_000, struct.pack(">HI", 65535, 869_525_000) + ack)
    send(3, 503_000_250, struct.pack(">HIh", 2, 865_100_000, -97) + ack)
    # A restart: the clock and the serial numbers begin anew.
    board.write(Board.framed(Board.ADDRESS, Board.HELLO))
    board.receive(Board.HELLO_REPLY)
    await_request()
    send(2, 1000, struct.pack(">HI", 1, 869_525_000) + ack, epoch=8)
    bridge.wait_for("capturing to", count=2)
    assert bridge.stop() == 0 and "captured 3 frames, and missed 2" in bridge.stderr
    frames = capture.read(file)
    assert all(frame.fcs_ok and began <= frame.start <= time.time() + 4 for frame in frames)
    [received] = (frame for frame in frames if frame.khz == 865_100)
    assert pytest.approx(2.00025, abs=1e-6) in [received.start - it.start for it in frames]


def test_a_capture_that_cannot_be_written_is_refused_at_once(lora_icn, board, tmp_path):
    result = lora_icn("bridge", board.port, "--listen", ANY_PORT, "--capture", tmp_path / "no/file")
    assert result.returncode == 2 and "give --capture a file" in result.stderr
