//! Small packets, handed to the MAC whole.

use dsme_lora::radio::Shared;
use dsme_lora::{Access, Device, MAX_PAYLOAD, SendError, Ticket};
use icn_dsme::lowpan::Contexts;
use icn_dsme::notice::{MAX_NOTICE, Notice};
use icn_dsme::{Declaration, Profile, fragment};
use micros::{Duration, Instant};
use trust::{Credentials, KeyId};

use crate::Port;

/// [`Shared`] without its type parameters, so that the firmware holds the node's code once.
pub(crate) trait Radio {
    fn call(&mut self, call: &mut dyn FnMut(&mut Device));
}

impl<S: Shared<Device>> Radio for S {
    fn call(&mut self, call: &mut dyn FnMut(&mut Device)) {
        self.with(call);
    }
}

pub(crate) type Queue<'a> = dyn Fn(&mut Device, &[u8]) -> Result<Ticket, SendError> + 'a;

/// What every step of one poll shares.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub radio: &'a mut dyn Radio,
    pub port: &'a mut dyn Port,
    pub profile: &'a Profile,
    pub declaration: &'a Declaration,
    /// None unless the profile is secured.
    pub credentials: Option<&'a Credentials>,
    /// The id of the node's key, while the gateway wants readings signed with it.
    pub signs_as: &'a mut Option<KeyId>,
}

impl<'a> Context<'a> {
    pub(crate) fn mac<R: Default>(&mut self, mut call: impl FnMut(&mut Device) -> R) -> R {
        let mut result = R::default();
        self.radio.call(&mut |device| result = call(device));
        result
    }

    /// None if packets go uncompressed.
    pub(crate) fn contexts(&self) -> Option<Contexts<'a>> {
        let contexts = Contexts::Node(self.declaration);
        self.profile.compression.then_some(contexts)
    }

    /// A random time below `limit`.
    pub(crate) fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.port.random() % limit.as_micros().max(1))
    }

    pub(crate) fn max_payload(&mut self) -> usize {
        let schedule = self.mac(|mac| mac.schedule());
        schedule.map_or(0, |schedule| schedule.max_payload())
    }

    pub(crate) fn send(&mut self, access: Access, payload: &[u8]) -> Option<Ticket> {
        self.mac(|mac| mac.send(access, payload).ok())
    }

    /// Queues all of a packet's fragments through `queue`, and gives the last one's ticket.
    pub(crate) fn send_whole(&mut self, packet: &[u8], queue: &Queue<'_>) -> Option<Ticket> {
        let frame = &mut [0; MAX_PAYLOAD][..self.max_payload()];
        let tag = self.port.random() as u16;
        let mut last = None;
        for index in 0..fragment::count(packet.len(), frame.len()) {
            let payload = fragment::emit(packet, tag, index, frame).ok()?;
            last = Some(self.mac(|mac| queue(mac, payload).ok())?);
        }
        last
    }

    pub(crate) fn notify(&mut self, access: Access, notice: &Notice) -> Option<Ticket> {
        self.send(access, notice.emit(&mut [0; MAX_NOTICE]).ok()?)
    }
}
