//! The shell's output: lines of `key: value`.

use core::fmt::{self, Arguments, Display, Write};

use dsme_lora::{Airtime, Band, Lease, Schedule};
use micros::Duration;

/// Where a reply goes. A port that fails has nobody to tell, so errors are dropped.
pub struct Report<'a>(&'a mut dyn Write);

impl<'a> Report<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self(out)
    }

    pub fn text(&mut self, text: &str) {
        self.0.write_str(text).ok();
    }

    /// Makes `write!` work.
    pub fn write_fmt(&mut self, arguments: Arguments<'_>) {
        self.0.write_fmt(arguments).ok();
    }

    pub fn field(&mut self, key: &str, value: &dyn Display) {
        writeln!(self, "{key}: {value}");
    }

    pub fn number(&mut self, key: &str, value: u32) {
        self.field(key, &value);
    }

    pub fn millis(&mut self, key: &str, time: Duration) {
        let millis = u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        self.field(key, &format_args!("{millis} ms"));
    }

    /// A group of counters, as `group.name: count`.
    pub fn counters(&mut self, group: &str, named: &mut dyn Iterator<Item = (&str, u32)>) {
        for (name, count) in named {
            write!(self, "{group}.");
            self.number(name, count);
        }
    }

    /// The airtime used and left on each sub-band.
    pub fn airtime(&mut self, of_band: &mut dyn FnMut(Band) -> Airtime) {
        for (name, band) in [("common", Band::Common), ("uplink", Band::Uplink)] {
            let airtime = of_band(band);
            for (key, time) in [("used", airtime.used), ("available", airtime.available)] {
                write!(self, "airtime.{name}.");
                self.millis(key, time);
            }
        }
    }

    pub fn schedule(&mut self, schedule: &Schedule) {
        let orders = schedule.orders();
        self.number("sf", orders.spreading_factor.into());
        self.number("so", orders.so.into());
        self.number("mo", orders.mo.into());
        self.number("bo", orders.bo.into());
        let reduction = if orders.cap_reduction { "yes" } else { "no" };
        self.field("cap_reduction", &reduction);
        self.millis("slot", schedule.slot());
        self.millis("cycle", schedule.cycle());
        self.millis("beacon_interval", schedule.beacon_interval());
        self.number("slots_per_cycle", schedule.gts_count().into());
    }
}

/// Shows a lease: `up 12 every 2, down 3 every 1` means slot 12 of every second cycle and slot 3
/// of each.
pub struct Slots(pub Lease);

impl Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (direction, cell) in [("up ", self.0.up()), (", down ", self.0.down())] {
            f.write_str(direction)?;
            match cell.map(|cell| (u32::from(cell.gts()), u32::from(cell.every()))) {
                Some((slot, every)) => write!(f, "{slot} every {every}")?,
                None => f.write_str("none")?,
            }
        }
        Ok(())
    }
}
