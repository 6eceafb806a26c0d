//! Expresses times in seconds, and formats them for people.

use micros::Instant;

const YEAR_S: f64 = 365.25 * 86_400.0;

/// Returns a time in seconds since the start of the run.
pub(crate) fn seconds(at: Instant) -> f64 {
    (at - Instant::ZERO).as_secs_f64()
}

/// Formats a time in seconds with the unit that suits its size, from milliseconds to years.
pub fn format_seconds(seconds: f64) -> String {
    match seconds.abs() {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        ..259_200.0 => format!("{:.1} h", seconds / 3600.0),
        ..63_115_200.0 => format!("{:.0} days", seconds / 86_400.0),
        _ => format!("{:.1} years", seconds / YEAR_S),
    }
}
