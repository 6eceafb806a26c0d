use micros::Duration;
use ndn::RttEstimator;
use oorandom::Rand32;

use crate::support::secs;

/// Runs one exchange to its first answer, and gives its time and how many Interests it took.
fn exchange(
    estimate: &mut RttEstimator,
    round_trip: Duration,
    mut is_lost: impl FnMut() -> bool,
) -> (Duration, u32) {
    let (mut now, mut answered, mut tries) = (Duration::ZERO, Duration::MAX, 0);
    while now < answered {
        tries += 1;
        if !is_lost() {
            answered = answered.min(now + round_trip);
        }
        now += estimate.interval(tries);
    }
    estimate.handle_answer(answered, tries);
    (answered, tries)
}

#[test]
fn measurements_give_the_timeout_of_rfc_6298() {
    let mut estimate = RttEstimator::default();
    assert_eq!(estimate.timeout(), secs(1));
    estimate.handle_answer(secs(2), 1);
    assert_eq!(estimate.timeout(), secs(2 + 4));
    // RTTVAR = 3/4 * 1 + 1/4 * 2, and SRTT = 7/8 * 2 + 1/8 * 4.
    estimate.handle_answer(secs(4), 1);
    assert_eq!(estimate.timeout(), Duration::from_millis(2250 + 4 * 1250));
}

#[test]
fn retransmissions_stop_soon_after_any_change_of_the_round_trip() {
    let (mut estimate, mut random) = (RttEstimator::default(), Rand32::new(1));
    for _ in 0..200 {
        let round_trip = Duration::from_millis(random.rand_range(1..20_000).into());
        let tries = [(); 60].map(|()| exchange(&mut estimate, round_trip, || false).1);
        assert!(tries[12..].iter().all(|&it| it == 1), "{round_trip:?}");
        assert!(estimate.timeout() <= secs(1).max(round_trip * 2));
    }
}

#[test]
fn heavy_loss_is_not_taken_for_a_slow_path() {
    let (mut estimate, mut random) = (RttEstimator::default(), Rand32::new(1));
    let mut is_lost = || random.rand_float() > 0.7f32.powi(4);
    let times = (0..1000).map(|_| exchange(&mut estimate, Duration::from_millis(80), &mut is_lost));
    let mean = times.map(|(time, _)| time.as_secs_f64()).sum::<f64>() / 1000.0;
    // One try a second would take 3.2 s.
    assert!(mean < 5.0, "{mean} s");
}
