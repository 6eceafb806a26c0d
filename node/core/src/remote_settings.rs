//! Settings that commands have changed, on top of those that the node was started with.

use control::SettingsChange;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error, MAX_STREAMS};
use micros::Duration;

/// What a command can change, as the node was started with it.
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

    /// Makes a declaration these settings, changed.
    pub(crate) fn apply(&self, declaration: &mut Declaration, tuning: &RemoteSettings) {
        for (stream, interval) in declaration.streams.iter_mut().zip(self.intervals) {
            stream.load.interval = interval;
        }
        declaration.max_delay = self.max_delay;
        tuning.wanted.apply(declaration);
    }

    fn hash(&self, revision: u32) -> u32 {
        let times = self.intervals.iter().chain(&self.max_delay);
        times.fold(revision, |hash: u32, time| {
            (hash ^ time.as_millis() as u32).wrapping_mul(0x0100_0193)
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RemoteSettings {
    /// A hash of the [`Local`] settings. Whoever changes those has the last word.
    local_hash: u32,
    pub wanted: SettingsChange,
    /// What a gateway last accepted. The node goes back to it if `wanted` finds no slots.
    pub accepted: SettingsChange,
}

impl RemoteSettings {
    pub(crate) const MAX: usize = 5 + 2 * SettingsChange::MAX_LEN;

    /// Settings that hold what was accepted are the port's own copy of it, and end no later change.
    pub(crate) fn apply_at_boot(&mut self, declaration: &mut Declaration, revision: u32) -> LocalSettings {
        let local = LocalSettings::of(declaration);
        let base = local.hash(revision);
        self.accepted.apply(declaration);
        let is_copy =
            self.accepted != SettingsChange::default() && LocalSettings::of(declaration).hash(revision) == base;
        if self.local_hash != base && !is_copy {
            *self = Self::default();
        }
        self.local_hash = base;
        local.apply(declaration, self);
        local
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        self.wanted.write(writer.number(self.local_hash));
        self.accepted.write(writer);
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            local_hash: reader.number()?,
            wanted: SettingsChange::read(reader)?,
            accepted: SettingsChange::read(reader)?,
        })
    }
}
