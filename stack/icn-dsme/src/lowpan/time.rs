//! One-octet time codes (RFC 9139, 7): five bits of exponent, three of mantissa.

/// Returns the time that a code stands for, in milliseconds, rounded down.
pub(super) fn decode(code: u8) -> u64 {
    let (exponent, mantissa) = (code >> 3, u64::from(code & 7));
    let in_256ths = match exponent {
        0 => 2 * mantissa,
        _ => (8 + mantissa) << exponent,
    };
    in_256ths * 1000 / 256
}

/// Returns the code of the longest time that does not exceed `millis`.
pub(super) fn encode(millis: u64) -> u8 {
    let fitting = (0..=u8::MAX).take_while(|&code| decode(code) <= millis);
    fitting.last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn codes_are_the_rfcs() {
        for (millis, code) in [(0, 0), (1000, 0x28), (4000, 0x38), (60_000, 0x57)] {
            assert_eq!((super::encode(millis), super::decode(code)), (code, millis));
        }
        assert_eq!(super::encode(127_999), 0x5F);
        assert_eq!(super::encode(u64::MAX), 0xFF);
    }
}
