//! Fetching a name on demand: an Interest in the CAP, repeated until its Data comes.
//!
//! The node listens only for some seconds after each Interest. Data that takes longer, such as a
//! reading of another sleeping node, is with its gateway or in a cache by the next try.
//!
//! A fetch in the node's own site can take three kinds of Interest. For `latest` and `next`, an
//! ask learns the reading's number. Data from an unknown signer is dropped, the signer's
//! certificate is fetched, and then the Data again, so that no packet has to be kept.

use dsme_lora::{Device, FrameHandle};
use icn_dsme::ask::{self, Answer};
use icn_dsme::{StreamName, Selector, lowpan};
use micros::{Duration, Instant, count};
use ndn::{Data, Interest, Name, NameBuf};
use trust::CertificateName;

use crate::context::Context;
use crate::verifier::{Verdict, Verifier};
use crate::{Counters, Event, FetchError};

/// From one Interest's departure to the next. It doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const MAX_PAUSE: Duration = Duration::from_secs(120);

/// An ask's number stays below this, since a component of over 15 digits cannot be compressed.
const UNIQUE_LIMIT: u64 = 10u64.pow(15);

/// Data that has come down.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReceivedData<'a> {
    pub name: Name<'a>,
    pub content: &'a [u8],
    /// The packet from its start, unless it was compressed. What a site's key has certified never is,
    /// because its KeyLocator has a typed component.
    pub wire: Option<&'a [u8]>,
}

/// How the wanted name is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Exact,
    /// `latest` outside the site: any fresh Data under the rest of the name will do.
    Prefix,
    /// `latest` or `next` in the site. The number is drawn when the ask is first sent, so only an
    /// answer that was made for this fetch has its name.
    Ask(Option<u64>),
}

#[derive(Debug)]
struct PendingFetch {
    name: NameBuf,
    form: Form,
    /// The certificate that has to be fetched first.
    certificate: Option<CertificateName>,
    expires: Instant,
    pause: Duration,
    /// `None` while an Interest is in the MAC's queue.
    due: Option<Instant>,
    ticket: Option<FrameHandle>,
}

#[derive(Debug, Default)]
pub(crate) struct Fetcher {
    pending: Option<PendingFetch>,
    verifier: Verifier,
}

impl Fetcher {
    pub(crate) fn start(
        &mut self,
        site: &str,
        name: Name<'_>,
        now: Instant,
        lifetime: Duration,
    ) -> Result<(), FetchError> {
        let is_latest =
            name.len() == 4 && name.last().and_then(Selector::parse) == Some(Selector::Latest);
        let (form, name) = match StreamName::parse_with_selector(name) {
            Some((stream, Selector::Latest | Selector::Next)) if stream.site == site => {
                (Form::Ask(None), name)
            }
            _ if is_latest => (Form::Prefix, name.prefix(3)),
            _ => (Form::Exact, name),
        };
        let (Ok(name), None) = (name.try_into(), &self.pending) else {
            return Err(FetchError::NoRoom);
        };
        self.pending = Some(PendingFetch {
            name,
            form,
            certificate: None,
            expires: now + lifetime,
            pause: FIRST_PAUSE,
            due: Some(now),
            ticket: None,
        });
        Ok(())
    }

    /// Takes Data from the gateway. Data that is refused leaves the fetch going, since a genuine
    /// answer may still come.
    #[inline(never)]
    pub(crate) fn handle_data(
        &mut self,
        cx: &mut Context<'_>,
        arrival: ReceivedData<'_>,
        counters: &mut Counters,
    ) {
        let (name, mut content) = (arrival.name, arrival.content);
        let Some(wanted) = self.pending.as_mut().filter(|it| it.is_answered_by(name)) else {
            return count(&mut counters.unsolicited_data);
        };
        let is_of_site = icn_dsme::strip_words(name, &[&cx.declaration.site]).is_some();
        let own = cx.credentials.filter(|_| is_of_site);
        if let Some(own) = own {
            let data = arrival.wire.and_then(|wire| Data::parse(wire).ok());
            content = data.map_or(&[], |data| data.content);
            let check = |data| self.verifier.check(cx.platform.crypto(), &own.anchor, &data);
            match data.map_or(Verdict::Refused, check) {
                Verdict::Valid => {}
                Verdict::Refused => return count(&mut counters.unauthentic_data),
                Verdict::NeedsCertificate(locator) => {
                    wanted.certificate = Some(locator);
                    return wanted.schedule_next_step(cx.now);
                }
            }
        }
        if wanted.certificate.take().is_some() {
            wanted.schedule_next_step(cx.now);
        } else if let Form::Ask(_) = wanted.form {
            wanted.handle_answer(cx.now, content);
        } else {
            self.pending = None;
            cx.platform.handle_event(Event::Fetched {
                name,
                content,
                is_verified: own.is_some(),
            });
        }
    }

    pub(crate) fn handle_sent(&mut self, now: Instant, ticket: FrameHandle) {
        if let Some(wanted) = self.pending.as_mut().filter(|it| it.ticket == Some(ticket)) {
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
        if self.pending.take_if(|it| it.expires <= cx.now).is_some() {
            cx.platform.handle_event(Event::Unanswered);
        }
        let Some(wanted) = &mut self.pending else {
            return Instant::NEVER;
        };
        if is_registered && wanted.due.take_if(|due| *due <= cx.now).is_some() {
            // False Data can name a certificate that does not exist.
            (wanted.certificate).take_if(|_| wanted.pause == MAX_PAUSE);
            if wanted.form == Form::Ask(None) {
                wanted.form = Form::Ask(Some(cx.platform.random() % UNIQUE_LIMIT));
            }
            wanted.ticket = wanted.interest_name().and_then(|name| {
                let mut interest = Interest::new(name.as_name());
                interest.can_be_prefix = wanted.is_prefix();
                interest.must_be_fresh = wanted.is_prefix();
                express_interest(cx, interest, &Device::request)
            });
            match wanted.ticket {
                Some(_) => count(&mut counters.air_interests),
                None => wanted.back_off(cx.now),
            }
        }
        let due = wanted.due.filter(|_| is_registered);
        due.map_or(wanted.expires, |due| due.min(wanted.expires))
    }
}

impl PendingFetch {
    fn interest_name(&self) -> Option<NameBuf> {
        match (&self.certificate, self.form) {
            (Some(certificate), _) => certificate.as_name().try_into().ok(),
            (None, Form::Ask(unique)) => {
                let (stream, which) = StreamName::parse_with_selector(self.name.as_name())?;
                ask::name_only(stream, which, unique?).ok()
            }
            (None, _) => Some(self.name.clone()),
        }
    }

    fn is_prefix(&self) -> bool {
        self.form == Form::Prefix && self.certificate.is_none()
    }

    fn is_answered_by(&self, name: Name<'_>) -> bool {
        self.interest_name()
            .is_some_and(|asked| match self.is_prefix() {
                true => name.starts_with(asked.as_name()),
                false => name == asked.as_name(),
            })
    }

    /// Follows the answer to an ask. After a refusal the next ask has a new name, since caches
    /// would repeat the refusal.
    fn handle_answer(&mut self, now: Instant, content: &[u8]) {
        self.form = Form::Ask(None);
        if let Some(Answer::Wait { delay, name }) = Answer::parse_wait(content)
            && name.prefix(3) == self.name.as_name().prefix(3)
            && let Ok(name) = name.try_into()
        {
            (self.name, self.form) = (name, Form::Exact);
            self.schedule_next_step(now + delay);
        }
    }

    /// One step has succeeded, and the next Interest is due then.
    fn schedule_next_step(&mut self, at: Instant) {
        (self.due, self.ticket, self.pause) = (Some(at), None, FIRST_PAUSE);
    }

    fn back_off(&mut self, now: Instant) {
        self.due = Some(now + self.pause);
        self.pause = (self.pause * 2).min(MAX_PAUSE);
    }
}

/// Queues an Interest, with a fresh nonce.
#[inline(never)]
pub(crate) fn express_interest(
    cx: &mut Context<'_>,
    mut interest: Interest<'_>,
    queue: &crate::context::Enqueue<'_>,
) -> Option<FrameHandle> {
    interest.nonce = Some((cx.platform.random() as u32).to_be_bytes());
    let buffer = &mut [0; 256];
    let packet = lowpan::emit_interest(&interest, cx.compression_contexts(), buffer).ok()?;
    cx.send_packet(packet, queue)
}
