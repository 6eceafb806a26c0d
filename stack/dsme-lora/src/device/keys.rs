//! A device's keys, and which frames it believes. Keys last as long as one association.

use micros::{Duration, count};

use super::Device;
use super::mailbox::Note;
use crate::cipher::{Aes, Key};
use crate::radio::FrameBytes;
use crate::service::{Extended, GroupKey, LinkKeys};
use crate::wire::security::{Lock, Sealed};
use crate::wire::{Address, Frame};

/// How long a device sleeps when it finds that it has followed recorded beacons.
const MISLED_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Keys {
    /// None yet. The last beacon is kept, to be checked when they come.
    Awaited(FrameBytes),
    Held(Session),
}

#[derive(Clone, Copy, Debug)]
pub struct Session {
    link: Key,
    group: GroupKey,
    next: Option<GroupKey>,
    /// The index of the last key that the layer above was told to fetch.
    announced: u8,
    /// The counter of the last frame sent.
    sent: u32,
    /// The lowest counters that are still new, under the link key and under the group key.
    fresh: [u32; 2],
}

impl Keys {
    pub const NONE: Self = Self::Awaited(FrameBytes::new());

    fn session(&mut self) -> Option<&mut Session> {
        match self {
            Self::Held(session) => Some(session),
            Self::Awaited(_) => None,
        }
    }
}

impl Session {
    /// Checks a frame's tag under the key that it names, and moves on to a next key that fits.
    fn open<'b>(
        &mut self,
        aes: Aes,
        sender: Extended,
        sealed: &Sealed<'_>,
        buffer: &'b mut FrameBytes,
    ) -> Option<Frame<'b>> {
        let next = self.next.filter(|it| Some(it.index) == sealed.key_index);
        let group = next.unwrap_or(self.group);
        let key = sealed.key_index.map_or(&self.link, |_| &group.key);
        let frame = sealed.open(Some(Lock { aes, key, sender }), buffer)?;
        if next.is_some() {
            (self.group, self.next) = (group, None);
        }
        Some(frame)
    }
}

impl Device {
    /// Starts to use the keys of a handshake. Frames that wait to be sent are given up.
    ///
    /// If they show that the beacons so far were recorded ones, the association ends instead: those
    /// have good tags, and their acknowledgements and times would be believed.
    pub fn secure(&mut self, keys: LinkKeys) {
        if (self.tracker.as_ref()).is_some_and(|tracker| tracker.upcoming < keys.beacon) {
            count(&mut self.counters.replays);
            return self.pause(MISLED_PAUSE);
        }
        let (Keys::Awaited(beacon), Some(sender)) = (&self.keys, self.coordinator()) else {
            return;
        };
        let mut session = Session {
            link: keys.link,
            group: keys.group,
            next: None,
            announced: 0,
            sent: 0,
            fresh: [keys.counter; 2],
        };
        let buffer = &mut FrameBytes::new();
        let sealed = Sealed::parse(beacon);
        let frame = sealed.and_then(|it| session.open(self.aes, sender, &it, buffer));
        if let Some(Frame::Beacon(beacon)) = frame {
            self.take_utc(&beacon);
        }
        self.keys = Keys::Held(session);
        self.mailbox.flush();
        (self.attempt, self.disturbed) = (None, true);
    }

    /// Takes the group key that beacons have announced.
    pub fn rekey(&mut self, next: GroupKey) {
        if let Some(session) = self.keys.session() {
            session.next = Some(next).filter(|it| it.index != session.group.index);
        }
    }

    /// The link key and the group key in use, with which a capture can be read.
    pub fn keys(&self) -> Option<(Key, GroupKey)> {
        match &self.keys {
            Keys::Held(session) => Some((session.link, session.group)),
            Keys::Awaited(_) => None,
        }
    }

    /// The PAN id of the network last heard.
    pub fn pan(&self) -> Option<u16> {
        self.tracker.as_ref().map(|tracker| tracker.pan)
    }

    /// The epoch of the network last heard.
    pub fn epoch(&self) -> Option<u16> {
        self.tracker.as_ref().map(|tracker| tracker.epoch)
    }

    /// The address of the coordinator, while associated.
    pub fn coordinator(&self) -> Option<Extended> {
        match self.member()?.coordinator {
            Address::Extended(address) => Some(address),
            Address::Short(_) => None,
        }
    }

    pub(super) fn has_keys(&self) -> bool {
        matches!(self.keys, Keys::Held(_))
    }

    /// Has the layer above fetch a key that a beacon announces, once for each key.
    pub(super) fn expect_key(&mut self, index: u8, within: Duration) {
        if let Some(session) = self.keys.session()
            && session.next.is_none_or(|next| next.index != index)
            && core::mem::replace(&mut session.announced, index) != index
        {
            let seconds = (within.as_micros() / 1_000_000) as u32;
            (self.mailbox).note(Note::StaleKey(seconds), &mut self.counters);
        }
    }

    /// Protects a frame, if the device has keys.
    pub(super) fn seal(&mut self, plain: FrameBytes) -> Option<FrameBytes> {
        let Some(session) = self.keys.session() else {
            return Some(plain);
        };
        // At the duty limit the counter lasts for over 60 years.
        session.sent = session.sent.checked_add(1)?;
        let lock = Lock {
            aes: self.aes,
            key: &session.link,
            sender: self.address,
        };
        lock.seal(&plain, session.sent, None)
    }

    /// A sealed frame that is worth reading, and whether it is proven to be new and genuine.
    pub(super) fn unseal<'b>(
        &mut self,
        sealed: &Sealed<'_>,
        buffer: &'b mut FrameBytes,
    ) -> Option<(Frame<'b>, bool)> {
        let header = sealed.header();
        if header.is_some_and(|header| !self.is_for_me(&header)) {
            return None;
        }
        let (aes, sender) = (self.aes, self.coordinator());
        let Some((session, sender)) = self.keys.session().zip(sender) else {
            return Some((sealed.open(None, buffer)?, false));
        };
        // Every device has the group key, so it vouches for nothing that is meant for one.
        let shared = header.is_none_or(|header| header.to == Address::BROADCAST);
        let genuine = shared == sealed.key_index.is_some()
            && session.open(aes, sender, sealed, buffer).is_some();
        if !genuine {
            let frame = sealed.open(None, buffer);
            // Only a device that has lost its beacons considers that the network has changed.
            let searching = self.scan.is_some() && matches!(frame, Some(Frame::Beacon(_)));
            if !searching {
                count(&mut self.counters.unauthentic);
            }
            return frame.filter(|_| searching).map(|frame| (frame, false));
        }
        let frame = sealed.opened(buffer)?;
        let fresh = &mut session.fresh[usize::from(shared)];
        let is_new = match (frame, &self.tracker) {
            // A beacon is new if its time has not passed, whatever frames have been missed.
            (Frame::Beacon(beacon), Some(tracker)) => beacon.number >= tracker.upcoming,
            _ => sealed.counter >= *fresh,
        };
        if !is_new {
            count(&mut self.counters.replays);
            return None;
        }
        *fresh = sealed.counter.saturating_add(1);
        Some((frame, true))
    }
}
