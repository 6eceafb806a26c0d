//! Tests of the superframe structure.

use super::*;

fn config(so: u8, mo: u8, bo: u8) -> SuperframeConfig {
    SuperframeConfig {
        so,
        mo,
        bo,
        ..SuperframeConfig::PAPER
    }
}

#[test]
fn the_papers_schedules_have_the_papers_lengths() {
    let six = Schedule::new(SuperframeConfig::PAPER).unwrap();
    assert_eq!(
        (six.slot().as_millis(), six.multisuperframe().as_millis()),
        (480, 30_720)
    );
    assert_eq!(
        (six.gts_count(), six.max_payload()),
        (28, crate::MAX_PAYLOAD)
    );
    let symbol = Duration::from_micros(1_024);
    let five = Schedule::new(SuperframeConfig {
        symbol,
        ..config(3, 7, 7)
    })
    .unwrap();
    assert_eq!(
        (five.beacon_interval().as_millis(), five.gts_count()),
        (125_829, 112)
    );
}

#[test]
fn impossible_schedules_are_refused_with_their_cause() {
    use ScheduleError as Error;
    let too_short = Error::SlotTooShort {
        slot_ms: 480,
        needed_ms: 2_514,
    };
    for (config, error) in [
        (
            SuperframeConfig {
                spreading_factor: 6,
                ..SuperframeConfig::PAPER
            },
            Error::SpreadingFactor,
        ),
        (
            SuperframeConfig {
                symbol: Duration::MAX,
                ..SuperframeConfig::PAPER
            },
            Error::Symbol,
        ),
        (config(4, 3, 5), Error::Orders),
        (config(3, 5, 200), Error::Orders),
        (config(8, 8, 11), Error::BeaconIntervalTooLong),
        (config(3, 9, 9), Error::TooManyGts),
        (config(3, 3, 10), Error::TooManyAcknowledgements),
        (
            SuperframeConfig {
                spreading_factor: 12,
                ..SuperframeConfig::PAPER
            },
            too_short,
        ),
        (
            SuperframeConfig {
                symbol: Duration::from_micros(1_100),
                ..config(1, 1, 1)
            },
            Error::BeaconDuty,
        ),
    ] {
        assert_eq!(Schedule::new(config), Err(error));
    }
}

#[test]
fn every_gts_has_one_slot_outside_beacon_and_cap() {
    for cap_reduction in [false, true] {
        let schedule = Schedule::new(SuperframeConfig {
            cap_reduction,
            ..config(3, 7, 7)
        })
        .unwrap();
        let found = (0..256).filter_map(|slot| Some((slot, schedule.gts_of_slot(slot + 512)?)));
        for (expected, (slot, gts)) in (0..).zip(found.clone()) {
            assert_eq!(gts, expected);
            assert_eq!(schedule.gts_offset(gts.into()), schedule.slot_start(slot));
            assert!(slot % 16 > 8 || cap_reduction && slot > 16 && slot % 16 > 0);
        }
        assert_eq!(found.count(), schedule.gts_count().into());
    }
}
