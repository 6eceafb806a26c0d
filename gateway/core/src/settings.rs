//! What a gateway is told at boot.

use icn_dsme::push::{MAX_SINK, SINK};
use icn_dsme::{Label, Profile, name_from_words};
use ndn::{Name, NameBuf, Policy};
use trust::Credentials;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    pub site: Label,
    /// Each gateway of a site needs its own.
    pub name: Label,
    pub profile: Profile,
    /// A secured profile needs them.
    pub credentials: Option<Credentials>,
    /// Where readings are pushed. A full store then stops acknowledging; with no sink it
    /// overwrites the oldest readings.
    pub sink: Option<NameBuf>,
    pub pit: Policy,
    /// The speed of the serial line upstream, which pushing keeps within. None if it has no limit.
    pub baud: Option<u32>,
    /// How many times as fast as the hosts upstream the gateway's clock runs: 1, except in a live
    /// simulation that is sped up.
    pub wire_time_scale: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    #[error("the sink's prefix must have 1 to {MAX_SINK} bytes, and not be the site's own")]
    Sink,
    #[error("the gateway's name lies under the sink's prefix: choose another")]
    Name,
    #[error("the gateway belongs to no site yet: certify it with `lora-icn site`")]
    Uncertified,
    #[error(transparent)]
    Flash(#[from] journal::MountError),
}

impl Settings {
    /// The default profile, pushing to `/<site>/sink`.
    pub fn new(site: Label, name: Label) -> Self {
        Self {
            sink: name_from_words(&[&site, SINK]).ok(),
            site,
            name,
            profile: Profile::DEFAULT,
            credentials: None,
            pit: Policy::DEFAULT,
            baud: Some(115_200),
            wire_time_scale: 1,
        }
    }

    /// Declares that the gateway's clock runs `scale` times as fast as those of the hosts upstream.
    #[cfg(feature = "simulation")]
    pub fn set_time_scale(&mut self, scale: u32) {
        self.wire_time_scale = scale;
    }

    pub(crate) fn check_consistency(&self) -> Result<(), SetupError> {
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

    /// Whether a node of this name would take the sink's Interests.
    pub(crate) fn conflicts_with_sink(&self, node: &str) -> bool {
        let under = |sink| icn_dsme::strip_words(sink, &[&self.site, node]);
        self.sink().and_then(under).is_some()
    }

    pub(crate) fn time_scale(&self) -> u64 {
        self.wire_time_scale.max(1).into()
    }
}
