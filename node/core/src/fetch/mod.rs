//! Fetches a name for the application, by repeating an Interest in the CAP until its Data arrives.
//!
//! The node listens for only a few seconds after each Interest. Data that takes longer, such as a
//! reading of another sleeping node, has reached the gateway or a cache by the next attempt.
//!
//! A fetch within the node's own site can need three kinds of Interest. For `latest` and `next`, an
//! ask first finds the reading's number. Data from an unknown signer is dropped, the signer's
//! certificate is fetched, and then the Data is fetched again, so that no packet has to be kept in
//! RAM.

mod verifier;

use dsme_lora::{ChannelAccess, Device, FrameHandle};
use icn_dsme::ask::{self, Answer};
use icn_dsme::{Selector, StreamName, lowpan};
use micros::{Duration, Instant, count};
use ndn::{Data, Interest, Name, NameBuf};
use trust::CertificateName;

use self::verifier::{Verdict, Verifier};
use crate::context::{Context, Enqueue};
use crate::{Counters, Event};

/// The pause between the first Interest and the second. It doubles up to [`MAX_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const MAX_PAUSE: Duration = Duration::from_secs(120);

/// The bound on an ask's unique number. A name component of over 15 digits cannot be compressed.
const UNIQUE_LIMIT: u64 = 10u64.pow(15);

/// Why [`Node::fetch`](crate::Node::fetch) could not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FetchError {
    /// The profile sends the Interest at once, and the node has no gateway.
    #[error("the node is not registered; wait until it is")]
    Unregistered,
    /// The name does not fit, another fetch has not ended, or the MAC's queue is full.
    #[error("the name is too long, or an earlier fetch is still under way")]
    NoRoom,
}

/// A Data packet from the downlink.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReceivedData<'a> {
    pub name: Name<'a>,
    pub content: &'a [u8],
    /// The bytes from the start of the packet, or `None` if it was compressed. Data signed by a
    /// certified key is never compressed, because its KeyLocator has a typed component.
    pub wire: Option<&'a [u8]>,
}

/// How the Interest for the wanted name is formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InterestForm {
    /// The Interest has exactly the wanted name.
    Exact,
    /// `latest` in another site: the Interest has the stream's prefix, and any fresh Data under it
    /// matches.
    Prefix,
    /// `latest` or `next` in the node's site: the Interest is an ask with this unique number. The
    /// number is drawn when the ask is first sent, so no cached answer can match.
    Ask(Option<u64>),
}

/// The fetch that is under way.
#[derive(Debug)]
struct PendingFetch {
    name: NameBuf,
    form: InterestForm,
    /// The name of a certificate that has to be fetched before the Data can be verified.
    certificate: Option<CertificateName>,
    /// When the fetch is given up.
    expires: Instant,
    /// The pause after the next Interest.
    pause: Duration,
    /// When the next Interest is due. `None` while one is in the MAC's queue.
    due: Option<Instant>,
    handle: Option<FrameHandle>,
}

/// Runs one fetch at a time. A second is refused until the first has ended.
#[derive(Debug, Default)]
pub(crate) struct Fetcher {
    pending: Option<PendingFetch>,
    verifier: Verifier,
}

impl Fetcher {
    /// Starts to fetch `name`. `site` is the node's own site.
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
                (InterestForm::Ask(None), name)
            }
            _ if is_latest => (InterestForm::Prefix, name.prefix(3)),
            _ => (InterestForm::Exact, name),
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
            handle: None,
        });
        Ok(())
    }

    /// Handles Data from the gateway. Data that fails verification does not end the fetch, since a
    /// valid answer may still arrive.
    #[inline(never)]
    pub(crate) fn handle_data(
        &mut self,
        cx: &mut Context<'_>,
        received: ReceivedData<'_>,
        counters: &mut Counters,
    ) {
        let (name, mut content) = (received.name, received.content);
        let Some(pending) = self.pending.as_mut().filter(|it| it.is_answered_by(name)) else {
            return count(&mut counters.unsolicited_data);
        };
        let is_of_site = icn_dsme::strip_words(name, &[&cx.declaration.site]).is_some();
        let credentials = cx.credentials.filter(|_| is_of_site);
        if let Some(credentials) = credentials {
            let data = received.wire.and_then(|wire| Data::parse(wire).ok());
            content = data.map_or(&[], |data| data.content);
            let check = |data| {
                self.verifier
                    .check(cx.platform.crypto(), &credentials.anchor, &data)
            };
            match data.map_or(Verdict::Refused, check) {
                Verdict::Valid => {}
                Verdict::Refused => return count(&mut counters.unauthentic_data),
                Verdict::NeedsCertificate(locator) => {
                    pending.certificate = Some(locator);
                    return pending.schedule_next_step(cx.now);
                }
            }
        }
        if pending.certificate.take().is_some() {
            pending.schedule_next_step(cx.now);
        } else if let InterestForm::Ask(_) = pending.form {
            pending.handle_answer(cx.now, content);
        } else {
            self.pending = None;
            cx.platform.handle_event(Event::Fetched {
                name,
                content,
                is_verified: credentials.is_some(),
            });
        }
    }

    /// Starts the pause before the next attempt, once the MAC has finished with the Interest.
    pub(crate) fn handle_sent(&mut self, now: Instant, handle: FrameHandle) {
        if let Some(pending) = self.pending.as_mut().filter(|it| it.handle == Some(handle)) {
            pending.back_off(now);
        }
    }

    /// Sends an Interest if one is due, or ends a fetch that has expired. Returns the next
    /// deadline.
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
        let Some(pending) = &mut self.pending else {
            return Instant::NEVER;
        };
        if is_registered && pending.due.take_if(|due| *due <= cx.now).is_some() {
            // Forged Data can name a certificate that does not exist. So once the back-off has
            // reached its maximum, the node gives the certificate up and requests the Data again.
            (pending.certificate).take_if(|_| pending.pause == MAX_PAUSE);
            if pending.form == InterestForm::Ask(None) {
                pending.form = InterestForm::Ask(Some(cx.platform.random() % UNIQUE_LIMIT));
            }
            pending.handle = pending.interest_name().and_then(|name| {
                let mut interest = Interest::new(name.as_name());
                interest.can_be_prefix = pending.is_prefix();
                interest.must_be_fresh = pending.is_prefix();
                express_interest(cx, interest, &Device::request)
            });
            match pending.handle {
                Some(_) => count(&mut counters.air_interests),
                None => pending.back_off(cx.now),
            }
        }
        let due = pending.due.filter(|_| is_registered);
        due.map_or(pending.expires, |due| due.min(pending.expires))
    }
}

impl PendingFetch {
    /// Returns the name for the next Interest.
    fn interest_name(&self) -> Option<NameBuf> {
        match (&self.certificate, self.form) {
            (Some(certificate), _) => certificate.as_name().try_into().ok(),
            (None, InterestForm::Ask(unique)) => {
                let (stream, which) = StreamName::parse_with_selector(self.name.as_name())?;
                ask::name_only(stream, which, unique?).ok()
            }
            (None, _) => Some(self.name.clone()),
        }
    }

    fn is_prefix(&self) -> bool {
        self.form == InterestForm::Prefix && self.certificate.is_none()
    }

    fn is_answered_by(&self, name: Name<'_>) -> bool {
        self.interest_name()
            .is_some_and(|asked| match self.is_prefix() {
                true => name.starts_with(asked.as_name()),
                false => name == asked.as_name(),
            })
    }

    /// Handles the answer to an ask. A WAIT gives the name to fetch. After a refusal the next ask
    /// gets a new name, since caches would repeat the refusal.
    fn handle_answer(&mut self, now: Instant, content: &[u8]) {
        self.form = InterestForm::Ask(None);
        if let Some(Answer::Wait { delay, name }) = Answer::parse_wait(content)
            && name.prefix(3) == self.name.as_name().prefix(3)
            && let Ok(name) = name.try_into()
        {
            (self.name, self.form) = (name, InterestForm::Exact);
            self.schedule_next_step(now + delay);
        }
    }

    /// Schedules the next step's Interest for `at`, and resets the back-off.
    fn schedule_next_step(&mut self, at: Instant) {
        (self.due, self.handle, self.pause) = (Some(at), None, FIRST_PAUSE);
    }

    fn back_off(&mut self, now: Instant) {
        self.due = Some(now + self.pause);
        self.pause = (self.pause * 2).min(MAX_PAUSE);
    }
}

/// Sends a single Interest, for profiles that leave retransmission to the application.
pub(crate) fn send_once(
    cx: &mut Context<'_>,
    access: ChannelAccess,
    name: Name<'_>,
    lifetime: Duration,
) -> Result<(), FetchError> {
    let mut interest = Interest::new(name);
    interest.lifetime = Some(lifetime);
    let enqueue = |mac: &mut Device, payload: &[u8]| mac.send(access, payload);
    express_interest(cx, interest, &enqueue).ok_or(FetchError::NoRoom)?;
    Ok(())
}

/// Gives an Interest a fresh nonce, encodes it and queues it.
#[inline(never)]
fn express_interest(
    cx: &mut Context<'_>,
    mut interest: Interest<'_>,
    enqueue: &Enqueue<'_>,
) -> Option<FrameHandle> {
    interest.nonce = Some((cx.platform.random() as u32).to_be_bytes());
    let buffer = &mut [0; 256];
    let packet = lowpan::emit_interest(&interest, cx.compression_contexts(), buffer).ok()?;
    cx.send_packet(packet, enqueue)
}
