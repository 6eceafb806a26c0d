//! The readings that are on offer to the sink, and the frames whose acknowledgement waits for them.

use core::ops::{Deref, DerefMut};

use dsme_lora::AckToken;
use journal::Position;
use micros::Instant;
use ndn::reflexive;

use crate::context::Context;
use crate::custody::{Location, RamKey};

/// The most readings that are on offer at once.
///
/// A push takes two round trips, so this many carry 6 readings a second when a round trip takes
/// 10 s. Each offer takes 64 bytes of RAM.
pub const MAX_OFFERS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OfferState {
    /// No trigger has been sent yet, or the last offer of this reading has failed.
    Waiting,
    /// A trigger has been sent, and is repeated until the sink acknowledges it.
    Offered,
    /// The sink has the reading. Only the mark on its record remains to be written.
    Delivered,
}

/// The frame that is to be acknowledged once the sink or the flash has a held reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PendingAck {
    None,
    /// The frame that the intake is still working through.
    CurrentFrame,
    Frame(AckToken),
}

/// One reading in the window of offers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(super) location: Location,
    pending_ack: PendingAck,
    pub(super) state: OfferState,
    /// The reflexive name prefix of the latest offer. It is kept after a failure, so that a late
    /// acknowledgement still counts. The fields below also describe the latest offer.
    pub(super) prefix: Option<reflexive::Prefix>,
    /// The reading's number.
    pub(super) number: u32,
    /// About how many bytes the reading takes on the serial line.
    pub(super) size: u16,
    /// When the first trigger was sent.
    pub(super) first_sent: Instant,
    /// How many triggers have been sent.
    pub(super) tries: u8,
    /// When the trigger is to be repeated.
    pub(super) due: Instant,
    /// Whether the sink has sent its Interest for the reading.
    pub(super) is_fetched: bool,
}

impl Offer {
    /// Returns the reading's key in RAM, if it is held there.
    pub(super) fn ram_key(&self) -> Option<RamKey> {
        match self.location {
            Location::Ram(key) => Some(key),
            Location::Flash(_) => None,
        }
    }

    /// Returns the reading's position in the journal, if it is in flash.
    pub(super) fn position(&self) -> Option<Position> {
        match self.location {
            Location::Flash(position) => Some(position),
            Location::Ram(_) => None,
        }
    }
}

/// The window of offers, in the order in which they are made. Further readings wait in flash.
pub(crate) struct Offers(heapless::Vec<Offer, MAX_OFFERS>);

impl Offers {
    pub(crate) const EMPTY: Self = Self(heapless::Vec::new());

    /// Adds an offer, for which there must be room. A reading in RAM delays the acknowledgement of
    /// the frame that the intake is working through.
    pub(super) fn add(&mut self, location: Location) {
        self.0.extend([Offer {
            location,
            pending_ack: match location {
                Location::Ram(_) => PendingAck::CurrentFrame,
                Location::Flash(_) => PendingAck::None,
            },
            state: OfferState::Waiting,
            prefix: None,
            number: 0,
            size: 0,
            first_sent: Instant::ZERO,
            tries: 0,
            due: Instant::ZERO,
            is_fetched: false,
        }]);
    }

    /// Removes the first delivered reading that is in flash, and returns its position.
    pub(super) fn pop_delivered(&mut self) -> Option<Position> {
        let is_delivered = |it: &Offer| it.state == OfferState::Delivered && it.ram_key().is_none();
        let at = self.iter().position(is_delivered)?;
        self.0.remove(at).position()
    }

    /// Removes the readings that were delivered from RAM, which have no record to mark.
    pub(super) fn remove_delivered_from_ram(&mut self) {
        (self.0).retain(|it| it.ram_key().is_none() || it.state != OfferState::Delivered);
    }

    /// Returns the undelivered offer that has this reflexive name prefix.
    pub(super) fn find_by_prefix(&self, prefix: &[u8]) -> Option<usize> {
        self.iter().position(|offer| {
            offer.state != OfferState::Delivered && offer.prefix.is_some_and(|it| it == prefix)
        })
    }

    /// Returns the offer of a reading that is held in RAM.
    pub(super) fn find_held(&self, key: RamKey) -> Option<usize> {
        self.iter().position(|offer| offer.ram_key() == Some(key))
    }

    /// Ties the held readings of the frame that has just been processed to its token, and
    /// acknowledges the frame at once if there are none.
    pub(super) fn finish_frame(&mut self, cx: &mut Context<'_>, ack_token: Option<AckToken>) {
        let ack = ack_token.map_or(PendingAck::None, PendingAck::Frame);
        for offer in self.iter_mut() {
            if offer.pending_ack == PendingAck::CurrentFrame {
                offer.pending_ack = ack;
            }
        }
        self.acknowledge_if_stored(cx, ack);
    }

    /// Records that the sink or the flash has a reading, and acknowledges the reading's frame
    /// unless that has other held readings.
    pub(super) fn mark_stored(&mut self, cx: &mut Context<'_>, at: usize) {
        let ack = core::mem::replace(&mut self[at].pending_ack, PendingAck::None);
        self.acknowledge_if_stored(cx, ack);
    }

    #[inline(never)]
    fn acknowledge_if_stored(&self, cx: &mut Context<'_>, ack: PendingAck) {
        if let PendingAck::Frame(token) = ack
            && self.iter().all(|offer| offer.pending_ack != ack)
        {
            cx.mac(|mac| mac.acknowledge(token));
        }
    }
}

impl Deref for Offers {
    type Target = [Offer];

    fn deref(&self) -> &[Offer] {
        &self.0
    }
}

impl DerefMut for Offers {
    fn deref_mut(&mut self) -> &mut [Offer] {
        &mut self.0
    }
}
