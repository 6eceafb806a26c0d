//! Runs the driver against a model of the chip.

mod model;
mod reference;

use embassy_futures::select::select;
use micros::{Duration, Instant};
use model::{Bench, Flaw, Frame, Radio, SLEEP, STANDBY, airtime};
use sx1276::{Amplifier, Channel, Clock, Config, Error, Operation, Outcome};

const SF7: Channel = Channel {
    frequency_hz: 869_525_000,
    spreading_factor: 7,
};
const SHORT: Operation = listen(10);
const LONG: Operation = listen(4_000);
const HELLO: Operation = Operation::Transmit(b"hello");

const fn listen(millis: u64) -> Operation<'static> {
    Operation::Receive {
        window: Duration::from_millis(millis),
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

struct Rig {
    bench: Bench,
    radio: Radio,
    channel: Channel,
    buffer: [u8; 100],
}

impl Rig {
    fn with(amplifier: Amplifier) -> Self {
        let mut config = Config::new(amplifier);
        config.sync_word = 0x34;
        config.max_frame = 127;
        let bench = Bench::new();
        Self {
            radio: bench.radio(config),
            bench,
            channel: SF7,
            buffer: [0; 100],
        }
    }

    fn new() -> Self {
        let mut rig = Self::with(Amplifier::Rfo { dbm: 13 });
        rig.reset().unwrap();
        rig
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.bench.run(self.radio.reset())
    }

    fn prepare(&mut self, operation: Operation) -> Result<(), Error> {
        self.bench.run(self.radio.prepare(self.channel, operation))
    }

    fn finish(&mut self) -> Result<Outcome, Error> {
        self.bench.run(self.radio.finish(&mut self.buffer))
    }

    /// Runs an operation, and returns its result and the time from its start to its end.
    fn time(&mut self, operation: Operation) -> (Result<Outcome, Error>, Duration) {
        self.prepare(operation).unwrap();
        self.radio.start().unwrap();
        let start = self.bench.now();
        (self.finish(), self.bench.now() - start)
    }

    fn perform(&mut self, operation: Operation) -> Result<Outcome, Error> {
        self.time(operation).0
    }

    /// Puts a frame on the air after `delay`, and returns the time at which it ends.
    fn put_on_air(&mut self, delay: Duration, length: u8, flaw: Flaw) -> Instant {
        let start = self.bench.now() + delay;
        self.bench.model().incoming = Some(Frame {
            start,
            bytes: (0..length).collect(),
            flaw,
            snr_register: 40,
            rssi_register: 60,
            ..Frame::default()
        });
        start + airtime(self.channel.spreading_factor, length.into())
    }

    fn assert_receives(&mut self, operation: Operation, delay: Duration) {
        let end = self.put_on_air(delay, 90, Flaw::None);
        let expected = Outcome::Received {
            length: 90,
            end,
            rssi_dbm: -93,
            snr_db: 10,
        };
        self.buffer.fill(0xEE);
        assert_eq!(self.perform(operation), Ok(expected));
        assert!(self.buffer.iter().copied().take(90).eq(0..90));
        assert_eq!(self.bench.model().mode(), STANDBY);
    }

    fn assert_works(&mut self) {
        assert_eq!(self.perform(HELLO), Ok(Outcome::Sent));
        self.assert_receives(SHORT, ms(1));
    }
}

#[test]
fn reset_calibrates_for_the_band_applies_the_errata_and_sleeps() {
    let rig = Rig::new();
    let model = rig.bench.model();
    assert_eq!(model.calibrated_at, Some([0xD9, 0x00, 0x00]));
    let errata = [0x36, 0x31, 0x2F, 0x30].map(|address| model.registers[address]);
    assert_eq!(errata, [0x03, 0x43, 0x40, 0x00]);
    assert_eq!(model.registers[0x01], 0x80);
}

#[test]
fn a_missing_chip_is_reported() {
    for level in [0x00, 0xFF] {
        let mut rig = Rig::new();
        rig.bench.model().absent = Some(level);
        assert_eq!(rig.prepare(HELLO), Err(Error::ConfigurationLost));
        let error = rig.reset().unwrap_err();
        assert_eq!(error, Error::NotFound);
        assert!(error.to_string().contains("shield"));
        assert_eq!(rig.prepare(HELLO), Err(Error::OutOfOrder));
    }
}

#[test]
fn a_prepared_frame_leaves_when_started_and_not_before() {
    let mut rig = Rig::new();
    rig.prepare(HELLO).unwrap();
    let slot = rig.bench.now() + ms(3);
    rig.bench.run(rig.bench.until(slot));
    assert!(!rig.bench.model().antenna);
    rig.radio.start().unwrap();
    assert_eq!(rig.finish(), Ok(Outcome::Sent));
    rig.radio.sleep().unwrap();

    let model = rig.bench.model();
    assert_eq!(model.sent, [(slot, b"hello".to_vec())]);
    assert_eq!((model.mode(), model.antenna), (SLEEP, false));
}

#[test]
fn no_frame_of_any_length_or_spreading_factor_outlasts_its_deadline() {
    let mut rig = Rig::new();
    for spreading_factor in 7..=12 {
        rig.channel.spreading_factor = spreading_factor;
        for length in 1..=255 {
            let expected = (Ok(Outcome::Sent), airtime(spreading_factor, length));
            assert_eq!(rig.time(Operation::Transmit(&vec![7; length])), expected);
        }
    }
}

#[test]
fn a_frame_is_received_in_full_wherever_it_starts_in_the_window() {
    let mut rig = Rig::new();
    rig.assert_receives(SHORT, ms(0));
    rig.assert_receives(SHORT, ms(4));
    rig.assert_receives(LONG, ms(2_000));
    rig.assert_receives(LONG, ms(3_994));
}

#[test]
fn the_timestamp_allows_for_a_late_interrupt_at_slow_rates() {
    let mut rig = Rig::new();
    rig.channel.spreading_factor = 12;
    let sent_end = rig.put_on_air(ms(1), 100, Flaw::None);
    rig.bench.model().incoming.as_mut().unwrap().lag = Duration::from_micros(31_189);
    let outcome = rig.perform(listen(200));
    assert!(matches!(outcome, Ok(Outcome::Received { end, .. }) if end == sent_end));
}

#[test]
fn an_empty_window_ends_on_time_and_the_next_slot_works() {
    let mut rig = Rig::new();
    for (window, micros) in [
        (0, 4_096),
        (10, 10_240),
        (1_047, 1_047_552),
        (1_048, 1_048_000),
    ] {
        let expected = (Ok(Outcome::NoFrame), Duration::from_micros(micros));
        assert_eq!(rig.time(listen(window)), expected);
        rig.assert_works();
    }
}

#[test]
fn a_flawed_or_oversized_frame_is_never_delivered() {
    let mut rig = Rig::new();
    let flawed = [Flaw::BadCrc, Flaw::NoCrc, Flaw::BadHeader].map(|flaw| (20, flaw));
    for (length, flaw) in flawed
        .into_iter()
        .chain([(101, Flaw::None), (128, Flaw::None)])
    {
        for (operation, delay) in [(SHORT, 1), (listen(500), 1), (LONG, 3_990)] {
            rig.put_on_air(ms(delay), length, flaw);
            assert_eq!(rig.perform(operation), Ok(Outcome::Damaged));
            rig.assert_works();
        }
    }
}

#[test]
fn detection_distinguishes_a_preamble_from_a_clear_channel() {
    let mut rig = Rig::new();
    rig.put_on_air(ms(0), 20, Flaw::None);
    assert_eq!(
        rig.perform(Operation::DetectActivity),
        Ok(Outcome::ChannelBusy)
    );
    rig.bench.model().incoming = None;
    assert_eq!(
        rig.perform(Operation::DetectActivity),
        Ok(Outcome::ChannelClear)
    );
}

#[test]
fn a_reception_can_be_checked_on_and_then_resumed_or_abandoned() {
    let mut rig = Rig::new();
    let start = rig.bench.now();
    rig.put_on_air(ms(100), 50, Flaw::None);
    rig.prepare(LONG).unwrap();
    rig.radio.start().unwrap();
    for (after, receiving) in [(50, false), (120, true)] {
        let look = rig.bench.until(start + ms(after));
        rig.bench
            .run(select(rig.radio.finish(&mut rig.buffer), look));
        assert_eq!(rig.radio.is_receiving(), Ok(receiving));
    }
    assert!(matches!(
        rig.finish(),
        Ok(Outcome::Received { length: 50, .. })
    ));

    rig.prepare(LONG).unwrap();
    rig.radio.start().unwrap();
    rig.assert_works();
}

#[test]
fn flags_left_set_do_not_end_the_next_operation() {
    let mut rig = Rig::new();
    rig.bench.model().registers[0x12] = 0xFF;
    assert_eq!(rig.time(HELLO), (Ok(Outcome::Sent), airtime(7, 5)));
    rig.bench.model().registers[0x12] = 0xFF;
    assert_eq!(rig.perform(SHORT), Ok(Outcome::NoFrame));
}

#[test]
fn a_lost_or_stuck_interrupt_ends_by_the_deadline_and_the_next_slot_works() {
    let mut rig = Rig::new();
    for level in [false, true] {
        for operation in [HELLO, SHORT, Operation::DetectActivity] {
            rig.bench.model().dio0_stuck = Some(level);
            rig.put_on_air(ms(1), 5, Flaw::None);
            let (result, took) = rig.time(operation);
            assert_eq!(result, Err(Error::InterruptMismatch));
            assert!(took < ms(50), "{took:?}");
            rig.bench.model().dio0_stuck = None;
            rig.assert_works();
        }
    }
}

#[test]
fn a_hung_modem_is_stopped_at_the_deadline() {
    let mut rig = Rig::new();
    rig.bench.model().hung = true;
    for operation in [HELLO, SHORT, Operation::DetectActivity] {
        let (result, took) = rig.time(operation);
        assert_eq!(result, Err(Error::Timeout));
        assert!(took < ms(50), "{took:?}");
        let model = rig.bench.model();
        assert_eq!((model.mode(), model.antenna), (STANDBY, false));
    }
    assert_eq!(rig.reset(), Err(Error::Timeout));
}

#[test]
fn a_chip_that_lost_power_is_noticed_and_a_reset_restores_it() {
    let mut rig = Rig::new();
    rig.prepare(LONG).unwrap();
    rig.radio.start().unwrap();
    rig.bench.model().restart();
    assert_eq!(rig.finish(), Err(Error::ConfigurationLost));
    assert_eq!(rig.prepare(HELLO), Err(Error::ConfigurationLost));
    rig.reset().unwrap();
    rig.assert_works();
}

#[test]
fn what_the_chip_cannot_do_is_refused() {
    for amplifier in [Amplifier::Rfo { dbm: 15 }, Amplifier::Boost { dbm: 1 }] {
        assert_eq!(Rig::with(amplifier).reset(), Err(Error::Unsupported));
    }
    let mut rig = Rig::new();
    for frame in [&[][..], &[0; 256]] {
        assert_eq!(
            rig.prepare(Operation::Transmit(frame)),
            Err(Error::Unsupported)
        );
    }
    for (frequency_hz, spreading_factor) in [(433_000_000, 7), (868_000_000, 6), (868_000_000, 13)]
    {
        rig.channel = Channel {
            frequency_hz,
            spreading_factor,
        };
        assert_eq!(rig.prepare(HELLO), Err(Error::Unsupported));
    }
    assert_eq!(rig.radio.start(), Err(Error::OutOfOrder));
    assert_eq!(rig.finish(), Err(Error::OutOfOrder));
}

#[test]
fn every_power_setting_gives_that_power_by_the_datasheets_formula() {
    let rfo = (-4..=14).map(|dbm| (Amplifier::Rfo { dbm }, dbm));
    let boost = (2..=20).map(|dbm| (Amplifier::Boost { dbm }, dbm));
    for (amplifier, dbm) in rfo.chain(boost) {
        let mut rig = Rig::with(amplifier);
        rig.reset().unwrap();
        let registers = &rig.bench.model().registers;
        let (config, high_power) = (registers[0x09], registers[0x4D] == 0x87);
        let (max, out) = (f64::from(config >> 4 & 7), f64::from(config & 15));
        assert_eq!(config >= 0x80, matches!(amplifier, Amplifier::Boost { .. }));
        let actual = match config {
            0x80.. => 2.0 + out + 3.0 * f64::from(high_power),
            _ => 10.8 + 0.6 * max - (15.0 - out),
        };
        assert!(
            (actual - f64::from(dbm)).abs() < 0.25,
            "{amplifier:?}: {actual}"
        );
    }
}
