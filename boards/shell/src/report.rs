//! Writes the shell's replies, which are mostly lines of `key: value`.

use core::fmt::{self, Arguments, Display};

use dsme_lora::{Band, DutyStatus, GtsAllocation, Schedule};
use micros::Duration;
use trust::PublicKey;

/// The destination of a reply. It has no buffer and cannot fail. Lines end in `\n`.
pub struct Report<'a>(&'a mut dyn FnMut(&str));

impl<'a> Report<'a> {
    /// Creates a report that passes each piece of text to `out`.
    pub fn new(out: &'a mut dyn FnMut(&str)) -> Self {
        Self(out)
    }

    /// Writes `text` as it is.
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0(text);
        self
    }

    /// Lets `write!` and `writeln!` write to a report, with no result to handle.
    pub fn write_fmt(&mut self, arguments: Arguments<'_>) {
        fmt::write(self, arguments).ok();
    }

    /// Writes a `key: value` line with a text.
    pub fn field(&mut self, key: &str, value: &str) {
        self.message(key, &value);
    }

    /// Writes a `key: value` line with anything that can be displayed, such as an error.
    #[inline(never)]
    pub fn message(&mut self, key: &str, message: &dyn Display) {
        writeln!(self, "{key}: {message}");
    }

    /// Writes a `key: value` line with a decimal number.
    pub fn number(&mut self, key: &str, value: u32) {
        self.message(key, &value);
    }

    /// Writes a `key: value` line with a time in whole milliseconds.
    pub fn millis(&mut self, key: &str, time: Duration) {
        let millis = u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        writeln!(self, "{key}: {millis} ms");
    }

    /// Writes the reply to `identity`, which `lora-icn site` parses.
    pub fn identity(&mut self, key: &PublicKey) {
        writeln!(self, "identity {}\nkey {key}", key.identity());
    }

    /// Writes a group of counters, each as a `group.name: count` line.
    pub fn counters<'n>(&mut self, group: &str, named: impl Iterator<Item = (&'n str, u32)>) {
        for (name, count) in named {
            self.text(group).text(".").number(name, count);
        }
    }

    /// Writes the airtime that has been used, and that is still available, on each sub-band.
    pub fn airtime(&mut self, mut status_of: impl FnMut(Band) -> DutyStatus) {
        for &(prefix, band) in &[
            ("airtime.common.", Band::Common),
            ("airtime.uplink.", Band::Uplink),
        ] {
            let status = status_of(band);
            self.text(prefix).millis("used", status.used);
            self.text(prefix).millis("available", status.available);
        }
    }

    /// Writes a schedule's configuration and the durations that follow from it.
    pub fn schedule(&mut self, schedule: &Schedule) {
        let config = schedule.config();
        self.number("sf", config.spreading_factor.into());
        self.number("so", config.so.into());
        self.number("mo", config.mo.into());
        self.number("bo", config.bo.into());
        self.field(
            "cap_reduction",
            if config.cap_reduction { "yes" } else { "no" },
        );
        self.millis("slot", schedule.slot());
        self.millis("cycle", schedule.multisuperframe());
        self.millis("beacon_interval", schedule.beacon_interval());
        self.number("slots_per_cycle", schedule.gts_count().into());
    }

    /// Writes a node's slots, without ending the line. `up 12 every 2, down 3 every 1` means GTS 12
    /// of every second multi-superframe for the uplink, and GTS 3 of each for the downlink.
    pub fn gts_allocation(&mut self, allocation: GtsAllocation) -> &mut Self {
        for &(direction, gts) in &[
            ("up", allocation.uplink()),
            (", down", allocation.downlink()),
        ] {
            match gts {
                Some(gts) => write!(self, "{direction} {} every {}", gts.index(), gts.period()),
                None => write!(self, "{direction} none"),
            }
        }
        self
    }
}

impl fmt::Write for Report<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text(text);
        Ok(())
    }
}
