//! Builders of test input.

use icn_dsme::{Declaration, DeclaredStream, Format, Kind, Load, Mode};
use micros::Duration;
use oorandom::Rand32;

pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// Returns up to `longest` random bytes.
pub(crate) fn noise(rng: &mut Rand32, longest: u32) -> Vec<u8> {
    let length = rng.rand_range(0..longest + 1);
    (0..length).map(|_| rng.rand_u32() as u8).collect()
}

/// Returns a copy with a few bytes changed, and sometimes with its end cut off.
pub(crate) fn damage(rng: &mut Rand32, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.rand_range(1..4) {
        let at = rng.rand_range(0..bytes.len() as u32) as usize;
        bytes[at] = rng.rand_u32() as u8;
    }
    bytes.truncate(rng.rand_range(0..2 * bytes.len() as u32) as usize);
    bytes
}

pub(crate) fn declaration(site: &str, node: &str, streams: &[&str]) -> Declaration {
    let declare = |name: &&str| DeclaredStream {
        name: name.parse().unwrap(),
        load: Load {
            mode: Mode::Push,
            interval: Duration::from_secs(60),
            size: 2,
        },
        format: Format {
            kind: Kind::Signed,
            scale: -2,
            unit: "Cel".parse().unwrap(),
        },
    };
    Declaration {
        site: site.parse().unwrap(),
        node: node.parse().unwrap(),
        streams: streams.iter().map(declare).collect(),
        max_delay: None,
        first_slot: None,
    }
}
