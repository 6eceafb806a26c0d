//! Matches the keys and keywords in a scenario against the valid ones, which it extracts from the
//! `Deserialize` code that serde derives.

use serde::de::value::Error;
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

/// The Jaro-Winkler similarity above which a word is suggested in place of a misspelt one.
const MIN_SIMILARITY: f64 = 0.8;

/// Returns the standard spelling of a key or keyword: lower case, with `_` for `-` and for a space.
pub(super) fn normalize(word: &str) -> String {
    word.trim().to_lowercase().replace(['-', ' '], "_")
}

/// Returns the candidate that `word` is most likely a misspelling of, if any is similar enough.
pub(super) fn closest<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let similarity = |other: &str| strsim::jaro_winkler(word, other);
    candidates
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
        .filter(|best| similarity(best) > MIN_SIMILARITY)
}

/// Returns the keys of a struct, or the keywords of an enum, that derives `Deserialize`.
pub(super) fn names_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut names: &[&str] = &[];
    _ = T::deserialize(NameRecorder(&mut names));
    names
}

/// A deserializer that only records the field or variant names which derived code passes to it, and
/// then fails.
struct NameRecorder<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for NameRecorder<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no input"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_struct(name, variants, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}
