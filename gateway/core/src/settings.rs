//! The gateway's configuration, which is fixed from one boot to the next.

use icn_dsme::push::{MAX_SINK, SINK};
use icn_dsme::{Label, Profile, name_from_words};
use ndn::{Name, NameBuf, Policy};
use trust::Credentials;

/// A gateway's configuration. Start from [`Settings::new`], and change the fields that differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The site's name, which is the first component of every reading's name.
    pub site: Label,
    /// The gateway's name, which must be unique in its site.
    pub name: Label,
    /// The protocol's parameters. The gateway's nodes must use the same profile.
    pub profile: Profile,
    /// The gateway's secret key and the site's public key. A secured profile requires them.
    pub credentials: Option<Credentials>,
    /// The prefix to which readings are pushed.
    ///
    /// With a sink, a full store stops acknowledging readings. Without one, a full store overwrites
    /// its oldest readings.
    pub sink: Option<NameBuf>,
    /// The forwarder's policy for its table of pending Interests.
    pub pit: Policy,
    /// The speed of the serial line upstream, which pushes are paced to fit. `None` means no limit.
    pub baud: Option<u32>,
    /// How many times as fast as the hosts upstream the gateway's clock runs. It is 1, except in a
    /// live simulation that is sped up.
    time_scale: u32,
}

/// The reason why a gateway cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The sink's prefix is empty, too long, or the same as the site's prefix.
    #[error("the sink's prefix must have 1 to {MAX_SINK} bytes, and not be the site's own")]
    Sink,
    /// The gateway's own prefix would attract Interests that are meant for the sink.
    #[error("the gateway's name lies under the sink's prefix: choose another")]
    Name,
    /// The profile is secured, and the credentials are missing or hold an invalid key.
    #[error("the gateway belongs to no site yet: certify it with `lora-icn site`")]
    Uncertified,
    /// The journal in flash cannot be opened.
    #[error(transparent)]
    Flash(#[from] journal::MountError),
}

impl Settings {
    /// Returns settings with the default profile, which push to `/<site>/sink`.
    pub fn new(site: Label, name: Label) -> Self {
        Self {
            sink: name_from_words(&[&site, SINK]).ok(),
            site,
            name,
            profile: Profile::DEFAULT,
            credentials: None,
            pit: Policy::DEFAULT,
            baud: Some(115_200),
            time_scale: 1,
        }
    }

    /// Declares that the gateway's clock runs `scale` times as fast as those of the hosts upstream.
    /// The gateway then stretches its timers for them, and shortens the delays that it reports.
    #[cfg(feature = "simulation")]
    pub fn set_time_scale(&mut self, scale: u32) {
        self.time_scale = scale.max(1);
    }

    /// Checks that the sink's prefix is usable, and does not collide with the gateway's name.
    pub(crate) fn validate(&self) -> Result<(), SetupError> {
        let Some(sink) = self.sink() else {
            return Ok(());
        };
        let is_site = icn_dsme::strip_words(sink, &[&self.site]).is_some_and(Name::is_empty);
        if is_site || !(1..=MAX_SINK).contains(&sink.as_bytes().len()) {
            Err(SetupError::Sink)
        } else if self.conflicts_with_sink(&self.name) {
            Err(SetupError::Name)
        } else {
            Ok(())
        }
    }

    pub(crate) fn sink(&self) -> Option<Name<'_>> {
        self.sink.as_ref().map(NameBuf::as_name)
    }

    /// Returns whether no node may have this name, because it belongs to the gateway or the sink.
    pub(crate) fn is_reserved_name(&self, node: &Label) -> bool {
        *node == self.name || self.conflicts_with_sink(node)
    }

    /// Returns the ratio of the gateway's time to *host time*, which the hosts upstream keep.
    pub(crate) fn time_scale(&self) -> u64 {
        self.time_scale.into()
    }

    /// Returns whether the route to `/<site>/<name>` would attract the sink's Interests.
    fn conflicts_with_sink(&self, name: &str) -> bool {
        let strip_prefix = |sink| icn_dsme::strip_words(sink, &[&self.site, name]);
        self.sink().and_then(strip_prefix).is_some()
    }
}
