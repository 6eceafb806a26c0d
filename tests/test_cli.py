"""The command line: results, messages and exit status."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess

import pytest
from ndn import encoding
from ndn.security import DigestSha256Signer
from peers import data, interest
from support import ANY_PORT, DEADLINE, LORA_ICN, wait_until

SCENARIO = 'duration = "1h"\n[radio]\nloss = 0.1\n[[nodes]]\ncount = 3\ninterval = "60s"\n'
FILES = ["summary.json", "readings.csv", "air.pcap"]


@pytest.fixture
def scenario(tmp_path):
    path = tmp_path / "my site.toml"
    path.write_text(SCENARIO)
    return path


def test_every_command_has_help_with_examples_that_parse(lora_icn):
    def check(*command):
        text = lora_icn(*command, "--help").stdout
        examples = text.partition("Examples:\n")[2]
        assert " ".join(["lora-icn", *command]) in examples, command
        # Up to a remark, a pipe or a redirection. `--help` then stops it before it does anything.
        for line in re.findall(r"(?:^  |\| |sudo )lora-icn (.*?)(?:  | [|>]|$)", examples, re.M):
            assert lora_icn(*shlex.split(line), "--help").returncode == 0, line
        listed = text.partition("Commands:")[2].partition("Options:")[0]
        names = set(re.findall(r"^  (\S+)", listed, re.MULTILINE)) - {"help"}
        return {" ".join(command)}.union(*(check(*command, name) for name in names))

    assert check() >= {"sim", "get", "decode", "flash", "bridge", "collect", "site revoke"}


@pytest.mark.parametrize(
    ("args", "remedy"),
    [
        ("get /a --via localhost:6363", "use tcp://HOST:PORT"),
        ("get /a --timeout 5", "like 500ms"),
        ("get /a%zz", "%"),
        ("forwarder --route /lora", "PREFIX=URI"),
        ("forwarder --retransmit 3", "3:1s"),
        ("forwarder --listen unix://./ndn.sock --counters no/such/file", "give --counters"),
        ("sim site.toml --speed 10", "--live"),
        ("sim site.toml --listen tcp://127.0.0.1:0", "--live"),
        ("sim site.toml --live --speed 0", "1..=100000"),
        ("sim site.toml", "site.toml"),
        ("decode 05g0", "two digits"),
        ("decode 050", "two digits"),
        ("decode 0510070808", "whole Interest"),
    ],
)
def test_bad_usage_exits_with_2_and_a_remedy(lora_icn, tmp_path, args, remedy):
    result = lora_icn(*args.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert remedy in result.stderr


def test_decode_reads_python_ndns_packets(lora_icn):
    asking = interest("/lora/n1/v=3", nonce=1, lifetime=500, must_be_fresh=True)
    nack = bytes(encoding.make_network_nack(asking, encoding.NackReason.NO_ROUTE))
    answer = data("/lora/n1/%00", b"21")
    for packet, fields in [
        (asking, {"type": "Interest", "name": "/lora/n1/v=3", "lifetime_ms": 500}),
        (nack, {"type": "LpPacket", "name": "/lora/n1/v=3", "nack_reason": 150}),
        (answer, {"type": "Data", "name": "/lora/n1/%00", "digest_ok": True}),
        (answer.replace(b"21", b"22"), {"content_hex": "3232", "digest_ok": False}),
        (b"\x64\x00", {"type": "LpPacket", "name": None}),
    ]:
        assert (
            fields.items() <= json.loads(lora_icn("decode", packet.hex(), "--json").stdout).items()
        )


def test_decode_takes_hexadecimal_as_tools_print_it(lora_icn):
    packet = data("/a", b"b")
    expected = lora_icn("decode", packet.hex()).stdout
    assert re.search(r"^name +/a$", expected, re.MULTILINE)
    for words in [packet.hex(":").upper()], ["0x" + packet.hex()], packet.hex(" ").split():
        assert lora_icn("decode", *words).stdout == expected
    assert lora_icn("decode", "-", input=packet.hex("\n", 30) + "\r\n").stdout == expected


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    argv = [LORA_ICN, "decode", data("/a", b"b").hex()]
    result = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("text", "override", "words"),
    [
        ("colour = 1\n" + SCENARIO, "seed=1", ["colour"]),
        (SCENARIO + 'intervall = "1s"', "seed=1", ["intervall", "interval"]),
        (SCENARIO, "wire.los=0.05", ["wire.los", "loss"]),
        (SCENARIO.replace("60s", "60kg"), "seed=1", ["interval", "60kg"]),
        (SCENARIO.replace("60s", "5s"), "nodes.0.count=900", ["count", "interval"]),
        (SCENARIO.replace("60s", "1s"), "seed=1", ["interval", "duty limit", "lengthen"]),
    ],
    ids=["top key", "node key", "overridden key", "unit", "too many nodes", "over the duty limit"],
)
def test_a_wrong_scenario_exits_with_2_and_names_the_key(lora_icn, scenario, text, override, words):
    scenario.write_text(text)
    result = lora_icn("sim", scenario, "--set", override, "--out", scenario.parent / "out")
    print(result.stderr)
    assert (result.returncode, result.stdout) == (2, "")
    assert all(word in result.stderr for word in words)
    assert not (scenario.parent / "out").exists()


def test_the_same_seed_gives_the_same_bytes(lora_icn, scenario, tmp_path):
    def run(folder, *flags):
        result = lora_icn("sim", scenario, "--out", tmp_path / folder, *flags)
        assert result.returncode == 0, result.stderr
        return [(tmp_path / folder / file).read_bytes() for file in FILES]

    first = run("a", "--seed", 7)
    assert run("b", "--seed", 7) == run("c", "--set", "seed=7") == first
    assert all(one != other for one, other in zip(run("a", "--seed", 8), first, strict=True))


def test_a_suggested_command_can_be_pasted(lora_icn, scenario, tmp_path):
    suggested = re.search(r"^  (.* --out .*)$", lora_icn("sim", scenario).stderr, re.MULTILINE)[1]
    subprocess.run(suggested, shell=True, cwd=tmp_path, check=True, capture_output=True)
    summary = json.loads((tmp_path / "out/run/summary.json").read_text())
    assert summary == json.loads(lora_icn("sim", scenario, "--json").stdout)


def test_a_live_run_ends_with_its_scenario(lora_icn, scenario):
    flags = ["--live", "--listen", ANY_PORT, "--speed", 100_000, "--json"]
    assert json.loads(lora_icn("sim", scenario, *flags).stdout)["joined"] == 3


@pytest.fixture
def producer(start, app):
    uri = start("forwarder", "--listen", ANY_PORT).listening()
    producer = app(uri)
    producer.uri = uri
    return producer


def test_get_fetches_any_name_and_shows_no_control_characters(lora_icn, producer):
    producer.serve("/shop", lambda name: data(name, b"\x1b[2Jhello"))
    get = ["get", "/shop/a", "--via", producer.uri]
    assert lora_icn(*get).stdout == '/shop/a  "\\u{1b}[2Jhello"\n'
    assert lora_icn(*get, "--raw").stdout == "\x1b[2Jhello"
    assert json.loads(lora_icn(*get, "--json").stdout)["raw"] == b"\x1b[2Jhello".hex()


def test_get_fails_on_silence_and_on_either_kind_of_nack(lora_icn, producer):
    def refuse(name):
        meta = encoding.MetaInfo(content_type=encoding.ContentType.NACK)
        return encoding.make_data(name, meta, b"", DigestSha256Signer())

    producer.serve("/silent", lambda name: None)
    producer.serve("/refusing", refuse)
    for args, cause in [
        ("/silent --timeout 100ms", "no answer"),
        ("/silent --once --lifetime 100ms --retransmit 0:1s", "no answer"),
        ("/refusing", "no such data"),
        ("/lora/n1/temp/latest", "no route"),
    ]:
        result = lora_icn("get", *args.split(), "--via", producer.uri)
        assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr


def test_get_passes_over_data_with_a_wrong_digest(start):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(DEADLINE)
        get = start("get", "/a", "--raw", "--via", f"udp://127.0.0.1:{server.getsockname()[1]}")
        packet = b""
        while not packet.startswith(b"\x05"):
            packet, sender = server.recvfrom(9000)
        server.sendto(data("/a", b"right").replace(b"right", b"wrong"), sender)
        server.sendto(data("/a", b"right"), sender)
        assert (get.wait(), get.stdout) == (0, "right")


def test_get_outlasts_a_restart_of_its_forwarder(start, app, sockets):
    uri = f"unix://{sockets}/ndn.sock"
    forwarder = start("forwarder", "--listen", uri)
    producer = app(forwarder.listening("unix"))
    producer.serve("/shop", lambda name: None)
    get = start("get", "/shop/a", "--raw", "--via", uri)
    wait_until(lambda: producer.asked)
    # Held still, so that it cannot ask while the new forwarder has no route yet.
    get.popen.send_signal(signal.SIGSTOP)
    forwarder.kill()
    app(start("forwarder", "--listen", uri).listening("unix")).serve(
        "/shop", lambda name: data(name, b"late")
    )
    get.popen.send_signal(signal.SIGCONT)
    assert (get.wait(), get.stdout) == (0, "late")


@pytest.mark.parametrize("scheme", ["tcp", "udp"])
def test_get_says_what_to_start_when_nothing_listens(namespace, scheme):
    argv = [*namespace, LORA_ICN, "get", "/a", "--via", f"{scheme}://127.0.0.1"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == 1 and "Start `lora-icn bridge`" in result.stderr
