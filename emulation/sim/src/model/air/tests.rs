//! Tests reception, collisions and energy accounting on the modelled channel.

use dsme_lora::region::eu868::EU868;

use super::*;

const SF7: Channel = Channel {
    frequency_hz: 869_525_000,
    spreading_factor: 7,
    inverted: false,
};
const SYMBOL: u64 = 1024;
const FRAME: [u8; 27] = [7; 27];
const AIRTIME: u64 = 66_816;

/// Radio 0 is in the middle. Radios 1 and 2 arrive there equally strong, radio 3 is 23 dB weaker,
/// and radio 4 is below the sensitivity.
const POSITIONS: [Position; 5] = [
    Position(0.0, 0.0),
    Position(100.0, 0.0),
    Position(0.0, 100.0),
    Position(1e3, 0.0),
    Position(5e3, 0.0),
];

fn air(propagation: Propagation) -> Air {
    Air::new(&EU868, propagation, Duration::from_millis(1), &POSITIONS, 1)
}

fn start(air: &mut Air, id: usize, at: u64, operation: Operation) {
    air.start(Instant::ZERO, id, Instant::from_micros(at), SF7, operation);
}

fn send(air: &mut Air, id: usize, at: u64) {
    start(air, id, at, Operation::Transmit(FRAME.into()));
}

fn listen(air: &mut Air, at: u64, window: u64) {
    start(
        air,
        0,
        at,
        Operation::Receive {
            window: Duration::from_micros(window),
        },
    );
}

/// Runs the channel up to `end`, and returns when and how radio 0's operation ended.
fn run_until(air: &mut Air, end: Instant) -> Option<(u64, RadioOutcome)> {
    let (mut now, mut result) = (Instant::ZERO, None);
    while air.next_at() < end {
        now = now.max(air.next_at());
        if let Some((0, outcome)) = air.pop(now) {
            result = Some((now.as_micros(), outcome));
        }
    }
    result
}

fn outcome(air: &mut Air) -> (u64, RadioOutcome) {
    run_until(air, Instant::NEVER).unwrap()
}

fn received_among(propagation: Propagation, senders: &[(usize, u64)]) -> RadioOutcome {
    let mut air = air(propagation);
    listen(&mut air, 0, 1_000_000);
    senders.iter().for_each(|&(id, at)| send(&mut air, id, at));
    outcome(&mut air).1
}

fn received(rssi_dbm: i16, snr_db: i8) -> RadioOutcome {
    RadioOutcome::Received(FRAME.into(), LinkQuality { rssi_dbm, snr_db })
}

#[test]
fn a_frame_is_received_only_by_a_receiver_that_caught_its_preamble() {
    let heard = |opens, window| {
        let mut air = air(Propagation::default());
        send(&mut air, 1, 10_000);
        listen(&mut air, opens, window);
        outcome(&mut air)
    };
    let whole = (10_000 + AIRTIME, received(-93, 10));
    assert_eq!(heard(0, 10_000 + 5 * SYMBOL), whole);
    assert_eq!(
        heard(0, 9_999 + 5 * SYMBOL),
        (9_999 + 5 * SYMBOL, RadioOutcome::Silence)
    );
    assert_eq!(heard(10_000 + 3 * SYMBOL, 5 * SYMBOL), whole);
    assert_eq!(heard(10_001 + 3 * SYMBOL, 500_000).1, RadioOutcome::Silence);
}

#[test]
fn another_frequency_is_neither_received_nor_harmful() {
    let elsewhere = |air: &mut Air| {
        let channel = Channel {
            frequency_hz: 865_100_000,
            ..SF7
        };
        air.start(
            Instant::ZERO,
            2,
            Instant::ZERO,
            channel,
            Operation::Transmit(FRAME.into()),
        );
    };
    let mut air = air(Propagation::default());
    listen(&mut air, 0, 1_000_000);
    elsewhere(&mut air);
    send(&mut air, 3, 10_000);
    assert_eq!(outcome(&mut air).1, received(-116, 1));
}

#[test]
fn a_frame_below_sensitivity_is_not_received() {
    assert_eq!(
        received_among(Propagation::default(), &[(4, 0)]),
        RadioOutcome::Silence
    );
}

#[test]
fn equal_frames_that_overlap_destroy_each_other() {
    let usual = Propagation::default();
    assert_eq!(
        received_among(usual, &[(1, 0), (2, AIRTIME - 1)]),
        RadioOutcome::Damaged
    );
    assert_eq!(
        received_among(usual, &[(1, 0), (2, AIRTIME)]),
        received(-93, 10)
    );
}

#[test]
fn a_much_stronger_frame_survives_unless_the_receiver_is_taken() {
    let usual = Propagation::default();
    assert_eq!(
        received_among(usual, &[(1, 0), (3, 20_000)]),
        received(-93, 10)
    );
    assert_eq!(
        received_among(usual, &[(3, 0), (1, 2 * SYMBOL)]),
        received(-93, 10)
    );
    assert_eq!(
        received_among(usual, &[(3, 0), (1, 20_000)]),
        RadioOutcome::Damaged
    );
    let no_capture = Propagation {
        capture_db: None,
        ..usual
    };
    assert_eq!(
        received_among(no_capture, &[(1, 0), (3, 20_000)]),
        RadioOutcome::Damaged
    );
}

#[test]
fn detection_sees_preambles_only() {
    let detect = |sender, at| {
        let mut air = air(Propagation::default());
        send(&mut air, sender, 10_000);
        start(&mut air, 0, at, Operation::Detect);
        outcome(&mut air).1
    };
    assert_eq!(detect(1, 9_000), RadioOutcome::Clear);
    assert_eq!(detect(1, 10_000), RadioOutcome::Busy);
    assert_eq!(detect(1, 10_000 + 11 * SYMBOL), RadioOutcome::Busy);
    assert_eq!(detect(1, 10_000 + 12 * SYMBOL), RadioOutcome::Clear);
    assert_eq!(detect(4, 10_000), RadioOutcome::Clear);
}

#[test]
fn a_jam_or_a_power_cut_damages_the_frame_in_flight() {
    let midway = Instant::from_micros(30_000);
    let damaged_by = |fault: fn(&mut Air, Instant)| {
        let mut air = air(Propagation::default());
        listen(&mut air, 0, 1_000_000);
        send(&mut air, 1, 0);
        run_until(&mut air, midway);
        assert!(!air.interrupt(midway, 0));
        fault(&mut air, midway);
        outcome(&mut air).1
    };
    assert_eq!(
        damaged_by(|air, _| air.set_jammed(true)),
        RadioOutcome::Damaged
    );
    assert_eq!(
        damaged_by(|air, now| air.abort(now, 1)),
        RadioOutcome::Damaged
    );
}

#[test]
fn each_receiver_loses_frames_on_its_own() {
    let positions = [Position::default(); 2001];
    let lossy = Propagation {
        loss: 0.2,
        ..Propagation::default()
    };
    let mut air = Air::new(&EU868, lossy, Duration::ZERO, &positions, 1);
    send(&mut air, 0, 0);
    let window = Duration::from_secs(1);
    (1..positions.len()).for_each(|id| start(&mut air, id, 0, Operation::Receive { window }));
    assert_eq!(air.pop(Instant::ZERO), None);
    let ended = std::iter::from_fn(|| air.pop(Instant::from_micros(AIRTIME)));
    let heard = ended
        .filter(|(_, outcome)| matches!(outcome, RadioOutcome::Received(..)))
        .count();
    assert!((1_540..1_660).contains(&heard), "{heard} of 2000");
}

#[test]
fn time_is_charged_to_the_state_that_the_radio_is_in() {
    let mut air = air(Propagation::default());
    send(&mut air, 1, 3_000);
    listen(&mut air, 0, 50_000);
    outcome(&mut air);
    let times = |id| {
        let usage = air.usage(Instant::from_micros(1_000_000), id);
        [usage.standby, usage.transmit, usage.receive].map(Duration::as_micros)
    };
    assert_eq!(times(1), [3_000, AIRTIME, 0]);
    assert_eq!(times(0), [1_000, 0, 3_000 + AIRTIME]);
}
