//! Settings that commands have changed, on top of those that the node was started with.

use control::Change;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Declaration, Error, MAX_STREAMS};
use micros::Duration;

/// What a command can change, as the node was started with it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Local {
    intervals: [Duration; MAX_STREAMS],
    max_delay: Option<Duration>,
}

impl Local {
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
    pub(crate) fn tune(&self, declaration: &mut Declaration, tuning: &Tuning) {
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
pub(crate) struct Tuning {
    /// A hash of the [`Local`] settings. Whoever changes those has the last word.
    base: u32,
    pub wanted: Change,
    /// What a gateway last accepted. The node goes back to it if `wanted` finds no slots.
    pub accepted: Change,
}

impl Tuning {
    pub(crate) const MAX: usize = 5 + 2 * Change::MAX;

    /// Settings that hold what was accepted are the port's own copy of it, and end no later change.
    pub(crate) fn begin(&mut self, declaration: &mut Declaration, revision: u32) -> Local {
        let local = Local::of(declaration);
        let base = local.hash(revision);
        self.accepted.apply(declaration);
        let is_copy =
            self.accepted != Change::default() && Local::of(declaration).hash(revision) == base;
        if self.base != base && !is_copy {
            *self = Self::default();
        }
        self.base = base;
        local.tune(declaration, self);
        local
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        self.wanted.write(writer.number(self.base));
        self.accepted.write(writer);
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            base: reader.number()?,
            wanted: Change::read(reader)?,
            accepted: Change::read(reader)?,
        })
    }
}
