//! The reasons for which a gateway or a node refuses a request.

/// Declares [`Refusal`] from each variant's code, name and message for the operator.
macro_rules! refusals {
    ($($code:literal $name:ident $text:literal,)*) => {
        /// Why a request, registration or handshake was refused. The codes are fixed, because they
        /// travel on the air and on the wire.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
        #[non_exhaustive]
        pub enum Refusal {
            $(
                #[doc = concat!("Code ", $code, ": ", $text, ".")]
                #[error($text)]
                $name = $code,
            )*
        }

        impl Refusal {
            /// Decodes a refusal. A code that this release does not know gives [`Refusal::Other`].
            pub fn from_code(code: u8) -> Self {
                match code {
                    $($code => Self::$name,)*
                    _ => Self::Other,
                }
            }
        }
    };
}

refusals! {
    0 Other "refused for a reason that this release does not know",
    1 UnknownNode "the gateway knows no such node: check the name, or wait for the node to join",
    2 UnknownStream "the node has no such stream: check the name",
    3 Offline "the node is not registered at present: try again later",
    4 Busy "too many requests for this node: try again later",
    5 TooFarAhead "that number is far above the stream's latest: ask for 'next' or 'latest'",
    6 Gone "neither the gateway nor the node holds that reading",
    7 SensorFailed "the node's sensor failed",
    8 Malformed "the request is malformed, or from a newer release",
    16 WrongSite "the gateway serves another site: set the same site on both",
    17 NameTaken "the name is in use: choose another, or wait for its registration to expire",
    18 NoRoom "no slots are free that often: raise interval or max_delay, or change the schedule",
    19 WrongProfile "the gateway uses another profile: set the same profile on both",
    20 Full "the gateway's tables or flash are full: start its collector, or add a gateway",
    21 Unlisted "the node is not on the site's list: admit it with `lora-icn site`",
    22 Revoked "the node has been revoked: erase it, so that it makes a new key, and admit that",
    23 WrongName "the site's list gives this node another name: set that name, or change the list",
    24 OverDuty "the node's duty limit cannot carry readings that often: give a longer interval",
    25 Unauthorised "the site's key has not signed this for the node: give the right site's folder",
    30 Outdated "the node's firmware is too old to refuse a late command: install this release with `lora-icn update`",
}

impl Refusal {
    /// Whether the same request may succeed later without any change.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Offline | Self::Busy)
    }
}
