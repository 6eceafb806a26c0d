//! The well-known name components, and helpers that build and match names from *words*: strings
//! that each stand for one generic component.

use core::hash::Hasher as _;

use hash32::{FnvHasher, Hasher as _};

use crate::Error;

/// The name of the stream that carries a [`NodeHealth`](crate::NodeHealth) or a
/// [`GatewayHealth`](crate::GatewayHealth) report.
pub const HEALTH_STREAM: &str = "health";

/// The first component of every name that crosses only one radio hop.
pub(crate) const LOCALHOP: &str = "localhop";

/// The prefix of a registration's name.
pub(crate) const JOIN_PREFIX: [&str; 2] = [LOCALHOP, "join"];

/// Builds a name with one generic component for each word. Three labels always fit a
/// [`ndn::NameBuf`] of the default size.
pub fn name_from_words<const N: usize>(words: &[&str]) -> Result<ndn::NameBuf<N>, Error> {
    let mut name = ndn::NameBuf::new();
    push_words(&mut name, words).map(|()| name)
}

/// Appends one generic component for each word. Working in place saves a node's stack the copies
/// that [`name_from_words`] makes.
pub(crate) fn push_words<const N: usize>(
    name: &mut ndn::NameBuf<N>,
    words: &[&str],
) -> Result<(), Error> {
    for word in words {
        name.push_generic(word.as_bytes())?;
    }
    Ok(())
}

/// Returns the rest of `name` if it starts with `words`, as generic components.
pub fn strip_words<'a>(name: ndn::Name<'a>, words: &[&str]) -> Option<ndn::Name<'a>> {
    let mut components = name.components();
    let is_next = |word: &&str| components.next() == Some(ndn::Component::generic(word.as_bytes()));
    words.iter().all(is_next).then(|| name.suffix(words.len()))
}

/// Returns the 32-bit FNV-1a hash of the labels, each preceded by a slash. Formats in flash depend
/// on this value.
pub fn hash_labels(labels: &[&str]) -> u32 {
    let mut hasher = FnvHasher::default();
    for label in labels {
        hasher.write(b"/");
        hasher.write(label.as_bytes());
    }
    hasher.finish32()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_of_labels_is_the_one_stored_in_flash() {
        assert_eq!(hash_labels(&[]), 0x811C_9DC5);
        assert_eq!(hash_labels(&["lora", "n1"]), 0x83D3_EFF2);
    }
}
