//! The names of reflexive forwarding (draft-irtf-icnrg-reflexive-forwarding).
//!
//! A trigger Interest ends its name with a fresh random Reflexive Name Prefix (RNP). While it is
//! pending, an Interest whose name starts with that RNP travels back along the trigger's path.

use crate::{Component, Interest, Name};

/// The name component type of an RNP. The draft assigns none for NDN, so this is our choice.
pub const COMPONENT_TYPE: u16 = 240;

/// The value of an RNP: 128 random bits.
pub type Prefix = [u8; 16];

/// Returns the name component that holds `prefix`.
pub const fn component(prefix: &Prefix) -> Component<'_> {
    Component {
        kind: COMPONENT_TYPE,
        value: prefix,
    }
}

/// Returns the RNP of a trigger: the last component of its name, not counting the parameters
/// digest.
pub fn trigger_prefix<'a>(interest: &Interest<'a>) -> Option<Component<'a>> {
    // An RNP in the first component marks a reflexive Interest, even if it is also the last.
    let last = interest.name_without_digest().suffix(1).last();
    last.filter(is_prefix)
}

/// Returns the RNP with which the name of a reflexive Interest or its Data starts.
pub fn prefix_of(name: Name<'_>) -> Option<Component<'_>> {
    name.get(0).filter(is_prefix)
}

fn is_prefix(component: &Component) -> bool {
    component.kind == COMPONENT_TYPE && component.value.len() == size_of::<Prefix>()
}
