//! Splits typed or stored lines into words and numbers.

/// A word in lower case, for comparison with the names of commands, settings and values.
type Keyword = heapless::String<15, u8>;

/// Converts a word to lower case. A word that is too long to be a keyword becomes `?`, which
/// matches none.
pub(crate) fn keyword(word: &str) -> Keyword {
    let mut word = Keyword::try_from(word)
        .or_else(|_| "?".try_into())
        .unwrap_or_default();
    word.make_ascii_lowercase();
    word
}

/// Splits a line into its first word, in lower case, and the rest. `key value`, `key=value` and
/// `key: value` all give the same result.
pub fn split_word(text: &str) -> (Keyword, &str) {
    fn is_separator(byte: u8) -> bool {
        matches!(byte, b' ' | b'=' | b':')
    }
    let (word, rest) = split_while(text.trim_ascii(), |byte| !is_separator(byte));
    (keyword(word), split_while(rest, is_separator).1)
}

/// Parses the decimal number at the start of `text`. Also returns the rest, without outer spaces.
pub(crate) fn leading_number(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = split_while(text, |byte| byte.is_ascii_digit());
    Some((digits.parse().ok()?, rest.trim_ascii()))
}

/// Splits `text` before the first byte that does not match.
fn split_while(text: &str, matches: fn(u8) -> bool) -> (&str, &str) {
    let length = text
        .bytes()
        .position(|byte| !matches(byte))
        .unwrap_or(text.len());
    text.split_at_checked(length).unwrap_or((text, ""))
}
