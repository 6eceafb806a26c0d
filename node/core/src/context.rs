//! Small packets, handed to the MAC whole.

use dsme_lora::radio::Shared;
use dsme_lora::{ChannelAccess, Device, MAX_PAYLOAD, SendError, FrameHandle};
use icn_dsme::lowpan::Contexts;
use icn_dsme::notice::{MAX_NOTICE, Notice};
use icn_dsme::{Declaration, Profile, fragment};
use micros::{Duration, Instant};
use trust::{Credentials, KeyId};

use crate::Platform;

/// [`Shared`] without its type parameters, so that the firmware holds the node's code once.
pub(crate) trait MacHandle {
    fn call(&mut self, call: &mut dyn FnMut(&mut Device));
}

impl<S: Shared<Device>> MacHandle for S {
    fn call(&mut self, call: &mut dyn FnMut(&mut Device)) {
        self.with(call);
    }
}

pub(crate) type Enqueue<'a> = dyn Fn(&mut Device, &[u8]) -> Result<FrameHandle, SendError> + 'a;

/// What every step of one poll shares.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub mac_handle: &'a mut dyn MacHandle,
    pub platform: &'a mut dyn Platform,
    pub profile: &'a Profile,
    pub declaration: &'a Declaration,
    /// None unless the profile is secured.
    pub credentials: Option<&'a Credentials>,
    /// The id of the node's key, while the gateway wants readings signed with it.
    pub signing_key_id: &'a mut Option<KeyId>,
}

impl<'a> Context<'a> {
    pub(crate) fn mac<R: Default>(&mut self, mut call: impl FnMut(&mut Device) -> R) -> R {
        let mut result = R::default();
        self.mac_handle.call(&mut |device| result = call(device));
        result
    }

    /// None if packets go uncompressed.
    pub(crate) fn compression_contexts(&self) -> Option<Contexts<'a>> {
        let contexts = Contexts::Node(self.declaration);
        self.profile.compression.then_some(contexts)
    }

    /// A random time below `limit`.
    pub(crate) fn random_delay(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.platform.random() % limit.as_micros().max(1))
    }

    pub(crate) fn max_payload(&mut self) -> usize {
        let schedule = self.mac(|mac| mac.schedule());
        schedule.map_or(0, |schedule| schedule.max_payload())
    }

    pub(crate) fn send(&mut self, access: ChannelAccess, payload: &[u8]) -> Option<FrameHandle> {
        self.mac(|mac| mac.send(access, payload).ok())
    }

    /// Queues all of a packet's fragments through `queue`, and gives the last one's ticket.
    pub(crate) fn send_packet(&mut self, packet: &[u8], queue: &Enqueue<'_>) -> Option<FrameHandle> {
        let frame = &mut [0; MAX_PAYLOAD][..self.max_payload()];
        let tag = self.platform.random() as u16;
        let mut last = None;
        for index in 0..fragment::count(packet.len(), frame.len()) {
            let payload = fragment::emit(packet, tag, index, frame).ok()?;
            last = Some(self.mac(|mac| queue(mac, payload).ok())?);
        }
        last
    }

    pub(crate) fn send_notice(&mut self, access: ChannelAccess, notice: &Notice) -> Option<FrameHandle> {
        self.send(access, notice.emit(&mut [0; MAX_NOTICE]).ok()?)
    }
}
