//! The shell's output: lines of `key: value`.

use core::fmt::{self, Arguments, Display};

use dsme_lora::{DutyStatus, Band, GtsAllocation, Schedule};
use micros::Duration;
use trust::PublicKey;

/// Where a reply goes.
pub struct Report<'a>(&'a mut dyn FnMut(&str));

impl<'a> Report<'a> {
    pub fn new(out: &'a mut dyn FnMut(&str)) -> Self {
        Self(out)
    }

    #[inline(never)]
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.0(text);
        self
    }

    /// `value` in base 10 or 16, with zeros in front up to `width` digits.
    pub fn digits(&mut self, value: u32, base: u32, width: u32) -> &mut Self {
        if value >= base || width > 1 {
            self.digits(value / base, base, width.saturating_sub(1));
        }
        let digit = (value % base) as usize;
        self.text("0123456789abcdef".get(digit..digit + 1).unwrap_or("?"))
    }

    pub fn decimal(&mut self, value: u32) -> &mut Self {
        self.digits(value, 10, 1)
    }

    pub fn write_fmt(&mut self, arguments: Arguments<'_>) {
        fmt::write(self, arguments).ok();
    }

    /// Starts a line that the caller ends.
    pub fn key(&mut self, key: &str) -> &mut Self {
        self.text(key).text(": ")
    }

    pub fn field(&mut self, key: &str, value: &str) {
        self.key(key).text(value).text("\n");
    }

    pub fn message(&mut self, key: &str, message: &dyn Display) {
        writeln!(self.key(key), "{message}");
    }

    pub fn number(&mut self, key: &str, value: u32) {
        self.key(key).decimal(value).text("\n");
    }

    pub fn millis(&mut self, key: &str, time: Duration) {
        let millis = u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        self.key(key).decimal(millis).text(" ms\n");
    }

    /// The reply to `identity`, which `lora-icn site` reads.
    pub fn identity(&mut self, key: &PublicKey) {
        writeln!(self, "identity {}\nkey {key}", key.identity());
    }

    /// A group of counters, as `group.name: count`.
    pub fn counters<'n>(&mut self, group: &str, named: impl Iterator<Item = (&'n str, u32)>) {
        for (name, count) in named {
            self.text(group).text(".").number(name, count);
        }
    }

    /// The airtime used and left on each sub-band.
    pub fn airtime(&mut self, mut of_band: impl FnMut(Band) -> DutyStatus) {
        for &(name, band) in &[
            ("airtime.common.", Band::Common),
            ("airtime.uplink.", Band::Uplink),
        ] {
            let airtime = of_band(band);
            self.text(name).millis("used", airtime.used);
            self.text(name).millis("available", airtime.available);
        }
    }

    pub fn schedule(&mut self, schedule: &Schedule) {
        let orders = schedule.config();
        self.number("sf", orders.spreading_factor.into());
        self.number("so", orders.so.into());
        self.number("mo", orders.mo.into());
        self.number("bo", orders.bo.into());
        self.field(
            "cap_reduction",
            if orders.cap_reduction { "yes" } else { "no" },
        );
        self.millis("slot", schedule.slot());
        self.millis("cycle", schedule.multisuperframe());
        self.millis("beacon_interval", schedule.beacon_interval());
        self.number("slots_per_cycle", schedule.gts_count().into());
    }

    /// `up 12 every 2, down 3 every 1` means slot 12 of every second cycle and slot 3 of each.
    pub fn gts_allocation(&mut self, lease: GtsAllocation) -> &mut Self {
        for &(direction, cell) in &[("up ", lease.uplink()), (", down ", lease.downlink())] {
            self.text(direction);
            match cell {
                Some(cell) => self
                    .decimal(cell.index().into())
                    .text(" every ")
                    .decimal(cell.period().into()),
                None => self.text("none"),
            };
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

#[cfg(test)]
mod tests {
    extern crate std;

    use std::format;
    use std::string::String;

    use super::*;

    #[test]
    fn digits_are_those_that_rust_would_write() {
        for value in [0, 9, 10, 15, 16, 99, 100, 0xABC_DEF0, u32::MAX] {
            let mut text = String::new();
            let append = &mut |part: &str| text.push_str(part);
            let out = &mut Report::new(append);
            out.decimal(value).text(" ").digits(value, 10, 2);
            out.text(" ").digits(value, 16, 8);
            assert_eq!(text, format!("{value} {value:02} {value:08x}"));
        }
    }
}
