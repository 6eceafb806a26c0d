//! Remote settings: the changes that `set` commands have made on top of the node's local settings.

use control::SettingsChange;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error, MAX_STREAMS};
use micros::Duration;

/// The settings that a command can change, with the values that the node was started with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalSettings {
    intervals: [Duration; MAX_STREAMS],
    max_delay: Option<Duration>,
}

impl LocalSettings {
    fn of(declaration: &Declaration) -> Self {
        let mut intervals = [Duration::ZERO; MAX_STREAMS];
        for (interval, stream) in intervals.iter_mut().zip(&declaration.streams) {
            *interval = stream.load.interval;
        }
        Self {
            intervals,
            max_delay: declaration.max_delay,
        }
    }

    /// Sets a declaration's intervals and `max_delay` to the local values, overridden by the wanted
    /// remote ones.
    pub(crate) fn apply(&self, declaration: &mut Declaration, remote: &RemoteSettings) {
        for (stream, interval) in declaration.streams.iter_mut().zip(self.intervals) {
            stream.load.interval = interval;
        }
        declaration.max_delay = self.max_delay;
        remote.wanted.apply(declaration);
    }

    /// Returns a hash of the times. It is stored in checkpoints, so it must not change between
    /// releases.
    fn hash(&self) -> u32 {
        let times = self.intervals.iter().chain(&self.max_delay);
        times.fold(0, |hash: u32, time| {
            (hash ^ time.as_millis() as u32).wrapping_mul(0x0100_0193)
        })
    }
}

/// The remote settings, as stored in the checkpoint.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RemoteSettings {
    /// A hash of the [`LocalSettings`] that the changes were made on. If the local settings change,
    /// the remote ones are dropped.
    local_hash: u32,
    /// The changes that the node registers with.
    pub wanted: SettingsChange,
    /// The changes that a gateway last accepted. The node returns to them if there are no slots for
    /// `wanted`.
    pub accepted: SettingsChange,
}

impl RemoteSettings {
    /// The longest encoding, in bytes.
    pub(super) const MAX_LEN: usize = 5 + 2 * SettingsChange::MAX_LEN;

    /// Applies the remote settings to the declaration at boot, and returns the local values.
    ///
    /// The remote settings are dropped first if the local settings have changed. There is one
    /// exception: new local settings that already include the accepted changes. The platform has
    /// then only saved those changes in its own configuration, and a later command must still take
    /// effect.
    pub(crate) fn apply_at_boot(&mut self, declaration: &mut Declaration) -> LocalSettings {
        let local = LocalSettings::of(declaration);
        let local_hash = local.hash();
        self.accepted.apply(declaration);
        let is_copy = self.accepted != SettingsChange::default()
            && LocalSettings::of(declaration).hash() == local_hash;
        if self.local_hash != local_hash && !is_copy {
            *self = Self::default();
        }
        self.local_hash = local_hash;
        local.apply(declaration, self);
        local
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        self.wanted.write(writer.number(self.local_hash));
        self.accepted.write(writer);
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            local_hash: reader.number()?,
            wanted: SettingsChange::read(reader)?,
            accepted: SettingsChange::read(reader)?,
        })
    }
}
