//! The macro with which every crate declares its event counters.

/// Declares a struct of public `u32` counters that can list itself by name.
///
/// Give each counter a doc comment. The field names appear in shell and JSON output, so users
/// depend on them.
#[macro_export]
macro_rules! counters {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($(#[$doc:meta])* $field:ident),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        $vis struct $name {
            $($(#[$doc])* pub $field: u32,)*
        }

        impl $name {
            /// Iterates over the name and value of each counter, in the order of declaration.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u32)> + use<> {
                const NAMES: &[&str] = &[$(stringify!($field)),*];
                let counts = [$(self.$field),*];
                (0..NAMES.len()).map(move |index| (NAMES[index], counts[index]))
            }
        }
    };
}

/// Adds one to a counter, saturating at `u32::MAX`.
pub fn count(counter: &mut u32) {
    *counter = counter.saturating_add(1);
}
