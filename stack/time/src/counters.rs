//! Named counters, which every core keeps in the same way.

/// Declares a struct of public `u32` counters that can list itself by name.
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
            /// Each counter with its name.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u32)> + use<> {
                const NAMES: &[&str] = &[$(stringify!($field)),*];
                let counts = [$(self.$field),*];
                (0..NAMES.len()).map(move |index| (NAMES[index], counts[index]))
            }
        }
    };
}

/// Adds one to a counter, which stays at its maximum once there.
pub fn count(counter: &mut u32) {
    *counter = counter.saturating_add(1);
}
