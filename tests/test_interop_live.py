"""A live simulated site among real NDN software: python-ndn, ndnd and our other commands."""

import csv
import json
import re
import subprocess

import pytest
from ndn.appv2 import pass_all
from ndn.encoding import NackReason
from ndn.types import InterestNack, InterestTimeout
from support import ANY_PORT, LORA_ICN, wait_until

# n1 and n2 push, n3 waits to be asked.
SCENARIO = """
duration = "30d"

[[nodes]]
count = 2
mode = "push"
interval = "60s"

[[nodes]]
mode = "pull"
interval = "60s"
"""


class Site:
    def __init__(self, spawn, folder, flags, prefix):
        self._out = folder / "out"
        self._out.mkdir()
        scenario = folder / "site.toml"
        scenario.write_text(SCENARIO)
        live = ["--live", "--speed", "100", "--out", self._out]
        self.process = spawn([*prefix, LORA_ICN, "sim", scenario, *live, *flags])
        for node in "n1", "n2", "n3":
            self.process.wait_for(f"{node} registered")

    def sampled(self):
        """End the run, and return the bytes that the sensors gave, by name."""
        assert self.process.stop() == 0
        with open(self._out / "readings.csv") as file:
            return {row["name"]: bytes.fromhex(row["produced_hex"]) for row in csv.DictReader(file)}


@pytest.fixture
def site(spawn, tmp_path):
    return lambda *flags, prefix=(): Site(spawn, tmp_path, flags, prefix)


@pytest.fixture
def get(lora_icn):
    """The JSON of `get`, once the node's route has reached the forwarder."""

    def attempt(name, via):
        result = lora_icn("get", name, "--via", via, "--json")
        assert result.returncode == 0 or "no route" in result.stderr, result.stderr
        return result.stdout

    return lambda name, via: json.loads(wait_until(lambda: attempt(name, via), name))


def fetch(consumer, name):
    """A plain Interest. It is repeated, since a route or the reading may not be there yet."""

    def attempt():
        try:
            return consumer.fetch(name, lifetime=30_000, validator=pass_all)
        except (InterestNack, InterestTimeout):
            return None

    found, content, meta = wait_until(attempt, name)
    assert found == name and not meta.content_type
    return content


def collected(collector, name):
    """The bytes that `collect --json` printed for a reading."""
    return bytes.fromhex(json.loads(collector.wait_for(rf'^.*"name":"{name}".*$')[0])["raw"])


def assert_collected(collector, site):
    names = [f"/lora/{node}/temp/{number}" for node in ("n1", "n2") for number in range(3)]
    arrived = {name: collected(collector, name) for name in names}
    assert arrived.items() <= site.sampled().items()


@pytest.mark.parametrize(
    ("through", "profile"),
    [("tcp", "default"), ("udp", "default"), ("ndnd", "default"), ("tcp", "paper")],
)
def test_python_ndn_fetches_pushed_and_pulled_readings(site, app, request, through, profile):
    if through == "ndnd":
        uri = request.getfixturevalue("ndnd").uri
        site = site("--connect", uri)
    else:
        site = site("--listen", f"{through}://127.0.0.1:0", "--set", f"profile={profile}")
        uri = site.process.listening(through)
    consumer = app(uri)
    names = ["/lora/n1/temp/0", "/lora/n3/temp/0"]
    fetched = {name: fetch(consumer, name) for name in names}
    assert fetched.items() <= site.sampled().items()


def test_through_ndnd_get_follows_a_wait_and_a_plain_interest_gets_the_reading(
    site, ndnd, get, app
):
    site = site("--connect", ndnd.uri)
    reading = get("/lora/n3/temp/0", ndnd.uri)
    assert reading["waits"] >= 1 and reading["signer"].startswith("/lora/gateway/KEY/")
    # At the first attempt: ndnd has cached the WAIT too, but under another name.
    name, content, meta = app(ndnd.uri).fetch("/lora/n3/temp/0", validator=pass_all)
    assert not meta.content_type
    assert content == bytes.fromhex(reading["raw"]) == site.sampled()[name]


def test_get_finds_the_next_and_the_latest_and_says_what_is_unknown(site, get, lora_icn):
    site = site("--listen", ANY_PORT)
    uri = site.process.listening()
    readings = [get(f"/lora/n3/temp/{which}", uri) for which in ["next", "next", "latest"]]
    assert [reading["number"] for reading in readings] == [0, 1, 1]
    assert [reading["waits"] > 0 for reading in readings] == [True, True, False]
    shown = lora_icn("get", "/lora/n3/temp/1", "--via", uri).stdout
    value = re.fullmatch(r"/lora/n3/temp/1  (\S+) °C  sampled .+\n", shown)[1]
    assert float(value) == readings[1]["value"]
    unknown = lora_icn("get", "/lora/n3/rain/latest", "--via", uri)
    assert unknown.returncode == 1 and "no such stream" in unknown.stderr
    assert lora_icn("get", "/lora/n9/temp/latest", "--via", uri).returncode == 1


def test_pushed_readings_reach_collect_behind_ndnd(site, ndnd, start, tmp_path):
    collector = start("collect", "--via", ndnd.uri, "--json", "--db", tmp_path / "db")
    assert_collected(collector, site("--connect", ndnd.uri))


def test_collect_without_trust_serves_a_gateway_of_the_paper_profile(site, start):
    site = site("--listen", ANY_PORT, "--set", "profile=paper")
    collector = start("collect", "--via", site.process.listening(), "--json")
    reading = json.loads(collector.wait_for(r'^.*"name":"/lora/n1/temp/.*$')[0])
    assert bytes.fromhex(reading["raw"]) == site.sampled()[reading["name"]]
    assert "readings can be forged" in collector.stderr


@pytest.mark.parametrize("is_pinned", [False, True])
def test_push_crosses_two_forwarders_that_have_no_route_to_the_gateway(
    site, start, app, lora_icn, tmp_path, is_pinned
):
    lora_icn("site", "init", tmp_path / "lora", "--name", "lora")
    trust = ["--trust", tmp_path / "lora"] * is_pinned
    sink = "/lora/_simulation" if is_pinned else "/lora/sink"
    far = start("forwarder", "--listen", ANY_PORT).listening()
    flags = ["--listen", ANY_PORT, "--registration", "off", "--route", f"{sink}={far}"]
    near = start("forwarder", *flags).listening()
    collector = start(
        "collect", "--via", far, "--json", "--db", tmp_path / "db", "--prefix", sink, *trust
    )
    signer = "node" if is_pinned else "gateway"
    site = site("--connect", near, "--set", f"nodes.0.sign={signer}", *trust)
    collected(collector, "/lora/n1/temp/0")
    for forwarder in near, far:
        with pytest.raises(InterestNack) as nack:
            app(forwarder).fetch("/lora/n1/temp/1000")
        assert nack.value.reason == NackReason.NO_ROUTE
    assert_collected(collector, site)


@pytest.mark.parametrize("attached", ["directly", "by the bridge"])
def test_routes_and_push_return_after_ndnd_was_killed(site, ndnd, start, get, tmp_path, attached):
    if attached == "directly":
        site = site("--connect", ndnd.uri)
    else:
        start("bridge", tmp_path / "tty", "--wait", "--connect", ndnd.uri)
        site = site("--pty", tmp_path / "tty")
    collector = start("collect", "--via", ndnd.uri, "--json", "--db", tmp_path / "db")
    before = get("/lora/n3/temp/next", ndnd.uri)
    ndnd.process.kill()
    ndnd.start()
    after = get("/lora/n3/temp/next", ndnd.uri)
    assert after["number"] > before["number"]
    # Everything up to a reading that was sampled after the restart arrives, and only once.
    last = get("/lora/n1/temp/next", ndnd.uri)["number"]
    names = [f"/lora/n1/temp/{number}" for number in range(last + 1)]
    arrived = {name: collected(collector, name) for name in names}
    assert arrived.items() <= site.sampled().items()
    assert all(collector.stdout.count(f'"{name}"') == 1 for name in names)


def test_the_gateway_announces_itself_through_a_tap_device(
    site, spawn, start, get, namespace, sockets
):
    uri, port = f"unix://{sockets}/ndn.sock", sockets / "tty"
    flags = ["--listen", uri, "--listen", "ether://tap0", "--registration", "any"]
    spawn([*namespace, LORA_ICN, "forwarder", *flags]).listening("unix")
    spawn([*namespace, LORA_ICN, "bridge", port, "--wait", "--tap", "tap0"])
    collector = start("collect", "--via", uri, "--json")
    site = site("--pty", port)
    assert get("/lora/n3/temp/next", uri)["waits"] >= 1
    assert_collected(collector, site)


@pytest.mark.parametrize(
    "middle", [[], ["forwarder"], ["bridge"], ["forwarder", "bridge"]], ids=str
)
def test_the_commands_find_each_other_with_their_defaults(site, spawn, namespace, tmp_path, middle):
    command = [*namespace, LORA_ICN]
    collector = spawn([*command, "collect", "--json"])
    if "forwarder" in middle:
        spawn([*command, "forwarder"]).listening()
    if "bridge" in middle:
        spawn([*command, "bridge", tmp_path / "tty", "--wait"])
    site = site(*["--pty", tmp_path / "tty"] * ("bridge" in middle), prefix=namespace)
    get = [*command, "get", "/lora/n3/temp/next"]
    wait_until(lambda: subprocess.run(get, capture_output=True).returncode == 0, "a reading")
    assert_collected(collector, site)
