//! The macro for enums whose codes travel on the air.

/// Declares an enum from each variant's code on the air, name and message for the operator. An
/// unknown code is read as the first variant.
macro_rules! codes {
    ($(#[$doc:meta])* $type:ident { $first:ident $first_text:literal, $($code:literal $name:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum $type {
            /// A code that this release does not know.
            #[default]
            #[error($first_text)]
            $first = 0,
            $(
                #[doc = concat!("Code ", $code, ": ", $text, ".")]
                #[error($text)]
                $name = $code,
            )*
        }

        impl $type {
            /// Decodes a value. A code that this release does not know gives the default variant.
            pub fn from_code(code: u8) -> Self {
                match code {
                    $($code => Self::$name,)*
                    _ => Self::$first,
                }
            }
        }
    };
}

pub(crate) use codes;
