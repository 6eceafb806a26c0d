//! Fetching a name on demand: an Interest in the CAP, repeated until its Data comes.
//!
//! The node listens only for some seconds after each Interest. Data that takes longer, such as a
//! reading of another sleeping node, is with its gateway or in a cache by the next try.

use dsme_lora::{Device, Ticket};
use icn_dsme::lowpan;
use micros::{Duration, Instant, count};
use ndn::{Interest, Name, NameBuf};

use crate::link::Context;
use crate::{Counters, Event, FetchError};

/// From one Interest's departure to the next. It doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// The last component of a name that stands for a stream's latest reading.
const LATEST: &[u8] = b"latest";

#[derive(Debug)]
struct Wanted {
    name: NameBuf,
    /// Whether any fresh Data under the name will do.
    is_prefix: bool,
    until: Instant,
    pause: Duration,
    /// `None` while an Interest is in the MAC's queue.
    due: Option<Instant>,
    ticket: Option<Ticket>,
}

#[derive(Debug, Default)]
pub(crate) struct Retrieval(Option<Wanted>);

impl Retrieval {
    pub(crate) fn start(
        &mut self,
        name: Name<'_>,
        now: Instant,
        lifetime: Duration,
    ) -> Result<(), FetchError> {
        let is_prefix = name.len() == 4 && name.last().is_some_and(|it| it.value == LATEST);
        let name = name.prefix(name.len() - usize::from(is_prefix));
        let (Ok(name), None) = (name.try_into(), &self.0) else {
            return Err(FetchError::NoRoom);
        };
        self.0 = Some(Wanted {
            name,
            is_prefix,
            until: now + lifetime,
            pause: FIRST_PAUSE,
            due: Some(now),
            ticket: None,
        });
        Ok(())
    }

    /// Whether the Data is what was wanted.
    pub(crate) fn on_data(&mut self, name: Name<'_>) -> bool {
        let answers = |it: &mut Wanted| match it.is_prefix {
            true => name.starts_with(it.name.as_name()),
            false => name == it.name.as_name(),
        };
        self.0.take_if(answers).is_some()
    }

    pub(crate) fn on_sent(&mut self, now: Instant, ticket: Ticket) {
        if let Some(wanted) = self.0.as_mut().filter(|it| it.ticket == Some(ticket)) {
            wanted.back_off(now);
        }
    }

    /// Says when to call again.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        is_registered: bool,
        counters: &mut Counters,
    ) -> Instant {
        if self.0.take_if(|it| it.until <= cx.now).is_some() {
            cx.port.event(Event::Unanswered);
        }
        let Some(wanted) = &mut self.0 else {
            return Instant::NEVER;
        };
        if is_registered && wanted.due.take_if(|due| *due <= cx.now).is_some() {
            let mut interest = Interest::new(wanted.name.as_name());
            (interest.can_be_prefix, interest.must_be_fresh) = (wanted.is_prefix, wanted.is_prefix);
            wanted.ticket = express(cx, interest, &Device::request);
            match wanted.ticket {
                Some(_) => count(&mut counters.air_interests),
                None => wanted.back_off(cx.now),
            }
        }
        let due = wanted.due.filter(|_| is_registered);
        due.map_or(wanted.until, |due| due.min(wanted.until))
    }
}

impl Wanted {
    fn back_off(&mut self, now: Instant) {
        self.due = Some(now + self.pause);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }
}

/// Queues an Interest, with a fresh nonce.
#[inline(never)]
pub(crate) fn express(
    cx: &mut Context<'_>,
    mut interest: Interest<'_>,
    queue: &crate::link::Queue<'_>,
) -> Option<Ticket> {
    interest.nonce = Some((cx.port.random() as u32).to_be_bytes());
    let buffer = &mut [0; 256];
    let packet = lowpan::pack_interest(&interest, cx.contexts(), buffer).ok()?;
    cx.send_whole(packet, queue)
}
