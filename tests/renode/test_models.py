"""The radio and flash models refuse what the chips would, so that passing on them means something.

The boards have no firmware. The tests play the driver, with numbers from the datasheets.
"""

import pytest
from lora_icn_renode import BoardSpec, Emulation, EmulationError

SLEEP, STANDBY, TRANSMIT, LISTEN, LISTEN_ONCE, DETECT = 0x80, 0x81, 0x83, 0x85, 0x86, 0x87
TIMEOUT, RX_DONE, CRC_ERROR, HEADER, TX_DONE, CAD_DONE, CAD_BUSY = 128, 64, 32, 16, 8, 4, 1
ANTENNA, NRESET, DIO0, DIO1 = 30, 3, 35, 36
SYMBOL = 1.024e-3
PAYLOAD = bytes(range(27))
# 868 MHz, 125 kHz, coding rate 4/5, SF7 with CRC, sync word 0x17.
SETTINGS = {0x06: 0xD9, 0x07: 0x00, 0x1D: 0x72, 0x1E: 0x74, 0x39: 0x17}


class Radio:
    def __init__(self, board):
        self.board = board

    def __getitem__(self, register):
        return self.board.spi(bytes([register, 0]))[1]

    def write(self, values):
        for register, value in values.items():
            self.board.spi(bytes([0x80 | register, value]))

    def enter(self, mode):
        self.board.drive(ANTENNA, mode == TRANSMIT)
        self.write({0x01: mode})

    def load(self, payload=PAYLOAD):
        self.write({0x0D: self[0x0E], 0x22: len(payload)})
        self.board.spi(b"\x80" + payload)

    def send(self, payload=PAYLOAD):
        self.load(payload)
        self.enter(TRANSMIT)

    @property
    def flags(self):
        return self[0x12]

    def received(self):
        self.write({0x0D: self[0x10]})
        return self.board.spi(bytes(1 + self[0x13]))[1:]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    specs = [BoardSpec(name, None) for name in "abc"]
    with Emulation(specs, tmp_path_factory.mktemp("models")) as emulation:
        yield emulation


@pytest.fixture
def radios(bench):
    """Three radios in LoRa standby. A violation that the test has not taken fails it."""
    radios = [Radio(board) for board in bench.boards.values()]
    for radio in radios:
        radio.board.power_off()
        radio.board.power_on()
    bench.run_for(0.011)
    for radio in radios:
        radio.write({0x01: 0x00})
        radio.enter(SLEEP)
        radio.write(SETTINGS)
        radio.enter(STANDBY)
    bench.run_for(0.001)
    bench.transmissions.clear()
    yield radios
    assert bench.take_violations() == []


def test_a_frame_arrives_after_its_airtime(bench, radios):
    sender, receiver, _ = radios
    receiver.enter(LISTEN_ONCE)
    sender.send()
    bench.run_for(0.0668)
    assert (sender.flags, receiver.flags, receiver.board.level(DIO0)) == (0, HEADER, False)
    bench.run_for(0.0002)
    assert (sender.flags, receiver.flags) == (TX_DONE, HEADER | RX_DONE)
    assert receiver.board.level(DIO0)
    assert receiver.received() == PAYLOAD
    assert (sender[0x01], receiver[0x01]) == (STANDBY, STANDBY)


@pytest.mark.parametrize(
    ("factor", "length", "airtime"),
    [(7, 5, 0.030976), (7, 127, 0.210176), (9, 64, 0.390144), (12, 64, 2.793472)],
)
def test_airtime_follows_the_datasheet(bench, radios, factor, length, airtime):
    radios[0].write({0x1E: factor << 4 | 4, 0x26: 8 if factor > 10 else 0})
    radios[0].send(bytes(length))
    bench.run_for(3)
    [sent] = bench.transmissions
    assert sent.end - sent.start == pytest.approx(airtime, abs=1e-6)
    assert radios[0].flags == TX_DONE


@pytest.mark.parametrize(
    "wrong",
    [{0x07: 0x0D}, {0x1D: 0x82}, {0x1D: 0x73}, {0x1E: 0x84}, {0x33: 0x67}, {0x39: 0x34}],
    ids=["frequency", "bandwidth", "header", "spreading factor", "inverted", "sync word"],
)
def test_a_receiver_with_another_setting_hears_nothing(bench, radios, wrong):
    sender, right, other = radios
    other.write(wrong)
    right.enter(LISTEN_ONCE)
    other.enter(LISTEN_ONCE)
    sender.send()
    bench.run_for(0.3)
    assert (right.flags, other.flags) == (HEADER | RX_DONE, TIMEOUT)
    assert other.board.level(DIO1)


def test_a_receiver_must_hear_five_symbols_of_the_preamble(bench, radios):
    sender, in_time, late = radios
    sender.send()
    bench.run_for(2.8 * SYMBOL)
    in_time.enter(LISTEN)
    bench.run_for(0.4 * SYMBOL)
    late.enter(LISTEN)
    bench.run_for(0.1)
    assert (in_time.flags, late.flags) == (HEADER | RX_DONE, 0)


def test_a_window_must_last_until_the_lock_but_not_for_the_frame(bench, radios):
    sender, long_enough, short = radios
    for radio, symbols in (long_enough, 16), (short, 14):
        radio.write({0x1F: symbols})
        radio.enter(LISTEN_ONCE)
    bench.run_for(10 * SYMBOL)
    sender.send()
    bench.run_for(0.1)
    assert (long_enough.flags, short.flags) == (HEADER | RX_DONE, TIMEOUT)


@pytest.mark.parametrize(
    ("delay", "frequency", "flags"),
    [(0.002, 0x00, 0), (0.04, 0x00, HEADER | RX_DONE | CRC_ERROR), (0.04, 0x0D, HEADER | RX_DONE)],
    ids=["in the preamble", "in the payload", "on the next channel"],
)
def test_frames_collide_on_one_channel(bench, radios, delay, frequency, flags):
    first, second, receiver = radios
    receiver.enter(LISTEN)
    first.send()
    bench.run_for(delay)
    second.write({0x07: frequency})
    second.send()
    bench.run_for(0.2)
    assert receiver.flags == flags
    assert (receiver.received() == PAYLOAD) == (flags == HEADER | RX_DONE)


def test_a_power_cut_spoils_the_frame_on_the_air(bench, radios):
    sender, receiver, _ = radios
    receiver.enter(LISTEN)
    sender.send()
    bench.run_for(0.05)
    sender.board.power_off()
    bench.run_for(0.05)
    assert receiver.flags & CRC_ERROR
    assert [sent.complete for sent in bench.transmissions] == [False]


def test_activity_detection_sees_only_preambles(bench, radios):
    sender, early, late = radios
    sender.send()
    bench.run_for(0.005)
    early.enter(DETECT)
    bench.run_for(0.02)
    late.enter(DETECT)
    bench.run_for(0.003)
    assert (early.flags, late.flags) == (CAD_DONE | CAD_BUSY, CAD_DONE)


def test_radio_time_is_counted_by_mode(bench, radios):
    radio = radios[0]
    before = radio.board.radio_time()
    radio.enter(LISTEN)
    bench.run_for(2)
    radio.enter(SLEEP)
    bench.run_for(5)
    after = radio.board.radio_time()
    assert after.receive - before.receive == pytest.approx(2)
    assert (after.standby, after.transmit) == (before.standby, before.transmit)


ILLEGAL = {
    "running crystal": lambda radio: (radio.enter(SLEEP), radio.load()),
    "FIFO needs": lambda radio: (radio.enter(SLEEP), radio.enter(STANDBY), radio.load()),
    "only in standby": lambda radio: (radio.enter(LISTEN), radio.board.spi(b"\x80\x01")),
    "is configuration": lambda radio: (radio.enter(LISTEN), radio.write({0x07: 1})),
    "read-only": lambda radio: radio.write({0x42: 1}),
    "PA_BOOST": lambda radio: (radio.write({0x09: 0x8F}), radio.send()),
    "antenna": lambda radio: (radio.board.drive(ANTENNA, False), radio.write({0x01: TRANSMIT})),
    "LowDataRateOptimize": lambda radio: (radio.write({0x1E: 0xC4}), radio.send()),
    "outside the band": lambda radio: (radio.write({0x06: 0xC0}), radio.send()),
    "only in sleep": lambda radio: [radio.write({0x01: mode}) for mode in (0x80, 0, 1, 0x83)],
    "in reset": lambda radio: (
        radio.board.drive(NRESET, False),
        radio[0x42],
        radio.board.drive(NRESET, None),
    ),
}


@pytest.mark.parametrize("reason", ILLEGAL)
def test_an_illegal_access_is_reported(bench, radios, reason):
    ILLEGAL[reason](radios[0])
    bench.run_for(0.001)
    violations = bench.take_violations()
    assert violations and reason in violations[0]


NVMC_CONFIG, ERASE_PAGE, ERASE_PARTLY, PAGE = 0x4001E504, 0x4001E508, 0x4001E518, 0x80000


def test_flash_only_clears_bits_until_a_full_erase(bench, radios):
    board = radios[0].board
    board.write(PAGE, 0)
    assert "not enabled" in bench.take_violations()[0]
    board.write(NVMC_CONFIG, 1)
    board.write(PAGE, 0x0000FFFF)
    board.write(PAGE, 0x00FF00FF)
    bench.run_for(0.001)
    board.power_off()
    board.power_on()
    bench.run_for(0.001)
    assert board.read(PAGE, 4) == b"\xff\0\0\0"

    board.write(NVMC_CONFIG, 1)
    for word in range(0, 256, 4):
        board.write(PAGE + word, 0)
    [third_write] = bench.take_violations()
    assert "needs a full erase" in third_write

    board.write(NVMC_CONFIG, 2)
    board.write(ERASE_PARTLY, PAGE)
    assert board.read(PAGE, 256) not in (bytes(256), b"\xff" * 256)
    for _ in range(8):
        board.write(ERASE_PARTLY, PAGE)
    assert board.read(PAGE, 4096) == b"\xff" * 4096

    # More erasing does no harm, but less than a full erase after a write does.
    for violations in 0, 1:
        board.write(NVMC_CONFIG, 2)
        board.write(ERASE_PARTLY, PAGE)
        board.write(NVMC_CONFIG, 1)
        board.write(PAGE, 0)
        assert len(bench.take_violations()) == violations


def test_a_power_cut_tears_the_word_being_written(bench, radios):
    board = radios[1].board
    board.write(NVMC_CONFIG, 1)
    board.power_off_in_write(1)
    board.write(PAGE, 0)
    bench.run_for(0.001)
    assert not board.is_powered
    assert board.read(PAGE, 4) not in (bytes(4), b"\xff" * 4)


def test_an_address_without_a_model_is_reported(bench, radios):
    radios[0].board.write(0x40027500, 1)
    assert "40027500" in bench.run_until(bench.take_violations, "Renode's log", 600, speed=10)[0]


def test_a_second_emulation_cannot_take_the_ports_of_the_first(bench):
    port = bench.boards["a"].port
    with pytest.raises(EmulationError, match="another emulation"):
        Emulation([BoardSpec("a", None)], port.parent)
    assert port.exists()
