"""The release ELF files as a gateway and two nodes. The tests share one run, in this order."""

import json
import re
import secrets
import statistics

import capture
import pytest
from Cryptodome.Hash import SHA256
from Cryptodome.PublicKey import ECC
from Cryptodome.Signature import DSS
from lora_icn_renode.images import STAGING, hanging, numbered
from ndn import encoding, types

BEACON, DATA, ACKNOWLEDGEMENT, COMMAND = range(4)
WAIT = 9001
LED_2 = 14
RTC_WRAP = 512
RADIO_WINDOW = 600
STACK_MARGIN = 2048
# After the headers of the page and the record, and the version.
SECRET_KEY = 0xF8000 + 12 + 4 + 1


class Wait(encoding.TlvModel):
    name = encoding.NameField()
    delay_ms = encoding.UintField(128)


def kind(sent):
    return sent.frame[0] & 7


def is_secured(sent):
    return sent.frame[0] & 8 != 0


def signed_by(board):
    """A validator that wants the very signature of RFC 6979, under the key a debugger reads."""
    key = ECC.construct(curve="P-256", d=int.from_bytes(board.read(SECRET_KEY, 32)))
    signer = DSS.new(key, "deterministic-rfc6979", "der")

    async def validate(_name, signature, _context):
        expected = signer.sign(SHA256.new(b"".join(signature.signature_covered_part)))
        valid = expected == bytes(signature.signature_value_buf)
        return types.ValidResult.PASS if valid else types.ValidResult.FAIL

    return validate


def handshakes(site):
    """EDHOC handshakes since each board's last start."""
    return [
        int(site.shell(name, "counters")[f"{role}.handshakes"])
        for name, role in [("gateway", "gateway"), ("n1", "node"), ("n2", "node")]
    ]


def celsius(content):
    return int.from_bytes(content, signed=True) / 100


def pull(site, temperature):
    """python-ndn asks n2 for a new reading, follows the WAIT, and returns the reading's number."""
    site.boards["n2"].set_temperature(temperature)
    before = len(site.emulation.transmissions)
    ask = f"/lora/n2/_ask/temp/next/{secrets.randbits(60)}"
    with site.emulation.running():
        _, content, meta = site.app.fetch(ask, validator=signed_by(site.boards["gateway"]))
    assert meta.content_type == WAIT, content
    wait = Wait.parse(content)
    site.emulation.run_for(wait.delay_ms / 1000)
    answers = [sent for sent in site.emulation.transmissions[before:] if sent.board == "n2"]
    with site.emulation.running(speed=10):
        name, content, _ = site.app.fetch(wait.name, validator=signed_by(site.boards["n2"]))
    assert celsius(content) == temperature
    assert DATA in map(kind, answers), "the WAIT ended before the answer came"
    return int(name.removeprefix("/lora/n2/temp/"))


def push(site, temperature):
    """Return the first reading of a new temperature that n1 gets to the collector."""
    site.boards["n1"].set_temperature(temperature)
    return site.until(
        lambda: [each for each in site.collected("n1") if each["value"] == temperature],
        f"{temperature} °C at the collector",
    )[0]


@pytest.fixture(scope="module")
def first_registration(running_site):
    """When n1 acknowledges the answer to its first Interest, and its radio time until then."""

    def is_registered():
        sent = [each for each in running_site.emulation.transmissions if each.board == "n1"]
        sealed = [at for at, each in enumerate(sent) if kind(each) == DATA and is_secured(each)]
        return sealed and ACKNOWLEDGEMENT in map(kind, sent[sealed[0] :])

    running_site.until(is_registered, "n1 to register", step=0.25)
    moment = running_site.emulation.now(), running_site.boards["n1"].radio_time()
    running_site.await_registration()
    return moment


pytestmark = pytest.mark.usefixtures("first_registration")


def test_the_nodes_join_securely_and_register(site):
    assert {"n1", "n2"} <= site.shell("gateway", "nodes").keys()
    assert handshakes(site) == [2, 1, 1]
    status = site.shell("gateway", "status")
    assert (status["state"], status["waiting"]) == ("running", "0")
    # A registration carries the stream's name.
    assert not any(b"temp" in sent.frame for sent in site.emulation.transmissions)


def test_the_bridge_captures_the_frames_that_the_radio_model_saw(site, lora_icn, tmp_path):
    copy = tmp_path / "air.pcap"
    copy.write_bytes(site.capture.read_bytes())
    frames, raw = capture.read(copy), copy.read_bytes()
    on_air = [sent for sent in site.emulation.transmissions if sent.complete]
    # The gateway never sends a frame twice, so its last gives the offset between the clocks.
    ours = [sent for sent in on_air if sent.board == "gateway" and sent.frame in raw]
    offset = [it for it in frames if it.source == capture.GATEWAY][-1].start - ours[-1].start
    for frame in frames:
        sent = min(on_air, key=lambda sent: abs(sent.start + offset - frame.start))
        assert sent.start + offset == pytest.approx(frame.start, abs=0.02)
        assert (len(sent.frame), round(sent.frequency_hz / 1000)) == (frame.length, frame.khz)
        assert sent.frame in raw and frame.fcs_ok
    window = [sent for sent in on_air if ours[0].start <= sent.start <= ours[-1].start]
    assert [sent for sent in window if sent.board == "gateway"] == ours
    shown = [json.loads(line) for line in lora_icn("decode", copy, "--json").stdout.splitlines()]
    steps = [each.get("step") for frame in shown for each in frame["messages"]]
    assert min(steps.count(f"edhoc-{step}") for step in range(1, 5)) >= 2
    assert {frame["rssi_dbm"] for frame in shown if frame["from"] == "0x0001"} <= {-81, -80, -79}


def test_each_board_has_its_own_key_and_shows_only_the_public_half(site, firmware):
    images = b"".join(path.read_bytes() for path in firmware.glob("*.elf"))
    keys = set()
    for name, board in site.boards.items():
        secret, shown = board.read(SECRET_KEY, 32), site.shell(name, "identity")
        key = ECC.construct(curve="P-256", d=int.from_bytes(secret)).public_key()
        public = key.export_key(format="SEC1", compress=True)
        assert shown["key"] == public.hex()
        assert shown["identity"].replace("-", "") == SHA256.new(public).hexdigest()[:32]
        assert site.shell(name, "status")["identity"] == shown["identity"]
        assert secret not in images
        keys.add(public)
    assert len(keys) == 3


def test_python_ndn_follows_a_wait_to_the_sensors_value(site):
    assert pull(site, -12.25) + 1 == pull(site, 37.5)


def test_a_pushed_reading_reaches_the_sink(site, lora_icn):
    reading = push(site, 22.75)
    assert (reading["unit"], reading["gateway"]) == ("°C", "gw")
    assert (reading["rssi_dbm"], reading["snr_db"]) == (pytest.approx(-80, abs=1), 9)
    with site.emulation.running():
        result = lora_icn("get", "/lora/n1/temp/latest", *site.client, "--json")
    assert json.loads(result.stdout)["value"] == 22.75


def test_radio_on_time_is_the_simulators(site, first_registration, lora_icn, tmp_path, capsys):
    since, before = first_registration
    site.emulation.run_for(max(0, since + RADIO_WINDOW - site.emulation.now()))
    window, after = site.emulation.now() - since, site.boards["n1"].radio_time()
    emulated = after.transmit + after.receive - before.transmit - before.receive

    schedule, node = site.shell("gateway", "schedule"), site.shell("n1", "settings")
    scenario = tmp_path / "same.toml"
    scenario.write_text(f"""
        duration = "1h"
        [schedule]
        so = {schedule["so"]}
        mo = {schedule["mo"]}
        bo = {schedule["bo"]}
        cap_reduction = {json.dumps(schedule["cap_reduction"] == "yes")}
        [[nodes]]
        mode = "{node["mode"]}"
        interval = "{node["interval"]}"
        payload = 2
        drift_ppm = 20
    """)

    def simulate(*options):
        result = lora_icn("sim", scenario, "--out", tmp_path, *options)
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / "summary.json").read_text())["nodes"][0]

    summary = simulate("--set", f"duration={simulate()['joined_s'] + window:.0f}s")
    assert summary["window_s"] == pytest.approx(window, abs=1)
    simulated = summary["transmit_s"] + summary["receive_s"]
    with capsys.disabled():
        print(
            f"\nradio on in {window:.0f} s: {emulated:.3f} s emulated, {simulated:.3f} s simulated"
        )
    assert emulated == pytest.approx(simulated, rel=0.15)


def test_readings_flow_past_the_rtc_wrap(site):
    wrapped = max(board.boots[-1][0] for board in site.boards.values()) + RTC_WRAP + 1
    site.emulation.run_for(max(0, wrapped - site.emulation.now()))
    push(site, 23.5)
    pull(site, 5.25)
    for name in "n1", "n2":
        counters = site.shell(name, "counters")
        assert (counters["mac.associations"], counters["mac.missed_beacons"]) == ("1", "0")


def test_flash_erases_make_no_slot_late(site):
    # Enough saves to fill pages of the settings' flash, spread over several cycles.
    for save in range(100):
        site.shell("n1", f"set max_delay {31 + save}s")
        site.emulation.run_for(0.6)
    site.shell("n1", "set max_delay auto")
    counters = site.shell("n1", "counters")
    assert [counters[key] for key in ("radio.late", "mac.late", "mac.missed_beacons")] == ["0"] * 3


@pytest.mark.long
def test_settings_and_numbering_survive_a_reset_of_the_nodes(site):
    settings = {name: site.shell(name, "settings") for name in ("n1", "n2")}
    pulled, pushed = pull(site, 6), push(site, 24)["number"]
    site.note_memory()
    for name in settings:
        site.boards[name].reset()
    site.emulation.run_for(1)
    site.await_registration()

    assert {name: site.shell(name, "settings") for name in settings} == settings
    assert handshakes(site) == [2, 0, 0]
    assert "pin" in site.shell("n1", "status")["reset"]
    assert pull(site, 7) == pulled + 1
    assert push(site, 24.5)["number"] > pushed


@pytest.mark.long
def test_readings_flow_after_a_reset_of_the_gateway(site):
    site.note_memory()
    site.boards["gateway"].reset()
    site.emulation.run_for(1)
    site.await_registration()
    assert handshakes(site) == [0, 0, 0]
    assert push(site, 25)["gateway"] == "gw"
    pull(site, 8)


@pytest.mark.parametrize(("name", "temperature"), [("n1", 26), ("gateway", 28)])
def test_each_reading_is_stored_once_across_a_power_cut(site, lora_icn, name, temperature):
    board = site.boards[name]
    site.note_memory()
    site.boards["n1"].set_temperature(temperature)
    site.emulation.run_for(35)
    board.power_off_in_write(2)
    site.until(lambda: not board.is_powered, f"{name} to write to its flash")
    site.emulation.run_for(100)
    board.power_on()
    site.emulation.run_for(1)
    site.await_registration()
    push(site, temperature + 1)

    logged = site.await_every_reading()
    exported = lora_icn("export", "--db", site.database, "--format", "jsonl").stdout.splitlines()
    rows = [json.loads(line) for line in exported]
    stored = sorted(
        (row["number"], row["value"])
        for row in rows
        if (row["node"], row["stream"]) == ("n1", "temp")
    )[:logged]
    assert [number for number, _ in stored] == list(range(logged))
    # n1 has only ever been made warmer.
    values = [value for _, value in stored]
    assert values == sorted(values) and temperature in values
    printed = [each["number"] for each in site.collected("n1")]
    assert len(printed) == len(set(printed))


def allocated_slots(site, node, direction, time):
    """The node's slot, as its shell showed it last before a time and first after it."""
    noted = [(when, slots) for when, name, slots in site.allocations if name == node]
    around = [slots for when, slots in noted if when <= time][-1:]
    around += [slots for when, slots in noted if when > time][:1]
    return set(map(int, re.findall(rf"{direction} (\d+)", " ".join(around))))


def test_every_transmission_lies_inside_its_slot(site):
    """Lays the superframe of IEEE 802.15.4 over the radio models' log, from the beacons."""
    schedule = site.shell("gateway", "schedule")
    slot, interval = (int(schedule[key].split()[0]) / 1000 for key in ("slot", "beacon_interval"))
    assert (schedule["cap_reduction"], schedule["mo"]) == ("yes", schedule["bo"])
    slots = range(round(interval / slot))
    guaranteed = [index for index in slots if index > 8 and index % 16]

    # Each start of the gateway begins a new grid, and a node moves to it by associating.
    origins, seen = {}, set()
    boots = [time for time, _ in site.boards["gateway"].boots]
    for sent in sorted(site.emulation.transmissions, key=lambda sent: sent.start):
        if kind(sent) == BEACON and boots and boots[0] < sent.start:
            boots = [time for time in boots if time > sent.start]
            origins["gateway"] = sent.start
        if kind(sent) == COMMAND and sent.frame[1] >> 6 == 3:
            origins[sent.board] = origins["gateway"]
        start = (sent.start - origins[sent.board]) % interval
        index, end = int(start / slot), start + sent.end - sent.start

        if kind(sent) == BEACON:
            seen.add("beacon")
            assert min(start, interval - start) < 0.001 and sent.end - sent.start < slot, sent
        elif 1 <= index <= 8:
            seen.add("contention")
            assert end <= 9 * slot, sent
        else:
            direction = "down" if sent.board == "gateway" else "up"
            owners = ["n1", "n2"] if direction == "down" else [sent.board]
            own = {
                guaranteed[n]
                for node in owners
                for n in allocated_slots(site, node, direction, sent.start)
            }
            seen.add(direction)
            assert index in own and end <= (index + 1) * slot, sent
    assert seen == {"beacon", "contention", "up", "down"}


def test_public_key_work_is_shorter_than_the_serial_buffer(site, capsys):
    """The gateway's buffer holds 110 ms of the line, and its longest step is three operations."""
    for operation in "public_key", "agree", "sign", "verify":
        times = [time for name in site.boards for time in site.key_times(name, operation)]
        median = statistics.median(times)
        with capsys.disabled():
            print(f"\n{operation}: {median * 1000:.2f} ms, median of {len(times)} calls", end="")
        assert 0 < median < 0.110 / 3


def test_commands_switch_the_led_and_change_settings_for_good(site):
    # The LED is lit when its pin is low.
    assert site.boards["n1"].level(LED_2) is True
    call, change = site.command("call", "n1", "led", "on"), site.command("set", "n2", "interval=5m")
    assert (site.finish(call), call.stdout) == (0, "applied: on\n")
    assert (site.boards["n1"].level(LED_2), site.boards["n2"].level(LED_2)) == (False, True)
    assert (site.finish(change), change.stdout) == (0, "applied\n")
    site.until(lambda: site.shell("n2", "settings")["interval"] == "5m", "the new interval")


def test_a_node_fetches_another_nodes_reading(site):
    site.await_registration("n2")
    site.command("call", "n2", "fetch", "/lora/n1/temp/latest")
    board = site.boards["n2"]
    board.output.clear()

    def has_fetched():
        # It tells only a shell that is awake.
        board.send(b"\r")
        return re.search(rb"fetched /lora/n1/temp/\d+", board.output)

    site.emulation.run_until(has_fetched, "the fetch", 600, speed=30, step=10)


@pytest.mark.long
def test_a_good_update_stays_and_a_bad_one_rolls_back(site, firmware, tmp_path):
    """A real image takes an hour on the air, so both nodes get a tiny one, which hangs. As n1
    restarts, a debugger puts the real image in its place. whole_update.py sends all of it."""
    nodes = "n1", "n2"
    before = {name: site.shell(name, "status") for name in nodes}
    settings = {name: site.shell(name, "settings") for name in nodes}
    version = int(before["n1"]["version"]) + 1
    (tiny := tmp_path / "node.bin").write_bytes(hanging(version))
    site.expected_resets |= {"Software", "Watchdog"}
    n1, boots = site.boards["n1"], len(site.boards["n1"].boots)

    def has_restarted():
        if not (restarted := len(n1.boots) > boots):
            site.note_memory("n1")
        return restarted

    update = site.command("update", tiny, "--node", "n1", "--node", "n2")
    site.emulation.run_until(has_restarted, "n1 to restart", 3000, speed=30, step=2)
    # The swap starts with the last page, and is still among blank ones.
    assert n1.read(STAGING, len(tiny.read_bytes())) == tiny.read_bytes()
    n1.program({STAGING: numbered((firmware / "node.bin").read_bytes(), version)})
    assert site.finish(update, 3000) == 1
    assert re.search(r"^n1 runs the new image\nn2 went back", update.stdout, re.MULTILINE)
    assert site.boards["n2"].boots[-1][1] == "Watchdog"

    n1.reset()
    site.emulation.run_for(1)
    after = {name: site.shell(name, "status") for name in nodes}
    assert (after["n1"]["version"], after["n1"].get("update")) == (str(version), None)
    assert (after["n2"]["version"], after["n2"]["update"]) == (str(version - 1), "rolled back")
    for name in nodes:
        assert after[name]["identity"] == before[name]["identity"]
        assert site.shell(name, "settings") == settings[name]
    site.await_every_reading()
    site.note_memory()
    assert all(use.stack_used < use.stack_reserved - STACK_MARGIN for use in site.memory.values())


def test_the_paper_profile_runs_open_on_the_same_images(site):
    site.note_memory()
    for name, board in site.boards.items():
        site.shell(name, "set profile paper")
        site.shell(name, "set anchor none")
        board.reset()
    site.emulation.run_for(1)
    before = len(site.emulation.transmissions)
    site.await_registration()
    assert not any(map(is_secured, site.emulation.transmissions[before:]))


def test_the_stack_has_room_to_spare(site, capsys):
    site.note_memory()
    with capsys.disabled():
        for name, use in site.memory.items():
            print(
                f"\n{name}: ROM {use.rom} B, RAM {use.static + use.stack_used} B, which is "
                f"{use.static} static and {use.stack_used} of the stack's {use.stack_reserved}",
                end="",
            )
    for use in site.memory.values():
        assert 0 < use.stack_used < use.stack_reserved - STACK_MARGIN


def test_the_images_keep_to_their_memory_budgets(site):
    site.note_memory()
    node, gateway = site.memory["n1"], site.memory["gateway"]
    # An update has less than 192 kB, and leaves a fifth of the 248 kB slot free.
    assert node.rom < min(192 * 1024, 248 * 1024 * 4 // 5)
    assert node.static + node.stack_reserved <= 36 * 1024
    assert gateway.static + gateway.stack_reserved <= 241 * 1024
