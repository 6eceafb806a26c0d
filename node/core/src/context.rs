//! The context that every part of the node works in during one poll, with helpers for sending
//! through the MAC.

use dsme_lora::radio::Shared;
use dsme_lora::{ChannelAccess, Device, FrameHandle, MAX_PAYLOAD, SendError};
use icn_dsme::lowpan::Contexts;
use icn_dsme::notice::{MAX_NOTICE, Notice};
use icn_dsme::{Declaration, Profile, fragment};
use micros::{Duration, Instant};
use trust::{Credentials, KeyId};

use crate::Platform;

/// An object-safe form of [`Shared`], so that the firmware contains only one copy of the node's
/// code.
pub(crate) trait MacHandle {
    /// Runs `call` with exclusive access to the MAC.
    fn call(&mut self, call: &mut dyn FnMut(&mut Device));
}

impl<S: Shared<Device>> MacHandle for S {
    fn call(&mut self, call: &mut dyn FnMut(&mut Device)) {
        self.with(call);
    }
}

/// A function that puts one frame's payload into one of the MAC's queues.
pub(crate) type Enqueue<'a> = dyn Fn(&mut Device, &[u8]) -> Result<FrameHandle, SendError> + 'a;

/// The time, the MAC, the platform and the settings, borrowed for one poll.
pub(crate) struct Context<'a> {
    pub now: Instant,
    pub mac_handle: &'a mut dyn MacHandle,
    pub platform: &'a mut dyn Platform,
    pub profile: &'a Profile,
    pub declaration: &'a Declaration,
    /// The node's key and the site's public key. `None` unless the profile is secured.
    pub credentials: Option<&'a Credentials>,
    /// The id of the node's key while the gateway requires signed readings, and `None` otherwise.
    pub signing_key_id: &'a mut Option<KeyId>,
}

impl<'a> Context<'a> {
    /// Runs `call` on the MAC. Keep it short, since the radio task is locked out meanwhile.
    pub(crate) fn mac<R: Default>(&mut self, mut call: impl FnMut(&mut Device) -> R) -> R {
        let mut result = R::default();
        self.mac_handle.call(&mut |device| result = call(device));
        result
    }

    /// Returns the contexts for name compression, or `None` if the profile sends packets
    /// uncompressed.
    pub(crate) fn compression_contexts(&self) -> Option<Contexts<'a>> {
        let contexts = Contexts::Node(self.declaration);
        self.profile.compression.then_some(contexts)
    }

    /// Returns a uniformly random time below `limit`.
    pub(crate) fn random_delay(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.platform.random() % limit.as_micros().max(1))
    }

    /// Returns the longest frame payload in bytes, or zero while the MAC has no schedule.
    pub(crate) fn max_payload(&mut self) -> usize {
        let schedule = self.mac(|mac| mac.schedule());
        schedule.map_or(0, |schedule| schedule.max_payload())
    }

    /// Queues one frame. Returns `None` if the MAC refuses it.
    pub(crate) fn send(&mut self, access: ChannelAccess, payload: &[u8]) -> Option<FrameHandle> {
        self.mac(|mac| mac.send(access, payload).ok())
    }

    /// Queues a packet through `enqueue`, in as many fragments as it needs. Returns the handle of
    /// the last frame, or `None` if the MAC refuses any.
    pub(crate) fn send_packet(
        &mut self,
        packet: &[u8],
        enqueue: &Enqueue<'_>,
    ) -> Option<FrameHandle> {
        let frame = &mut [0; MAX_PAYLOAD][..self.max_payload()];
        let tag = self.platform.random() as u16;
        let mut last = None;
        for index in 0..fragment::count(packet.len(), frame.len()) {
            let payload = fragment::emit(packet, tag, index, frame).ok()?;
            last = Some(self.mac(|mac| enqueue(mac, payload).ok())?);
        }
        last
    }

    /// Queues a notice for the gateway, which always fits one frame.
    pub(crate) fn send_notice(
        &mut self,
        access: ChannelAccess,
        notice: &Notice,
    ) -> Option<FrameHandle> {
        self.send(access, notice.emit(&mut [0; MAX_NOTICE]).ok()?)
    }
}
