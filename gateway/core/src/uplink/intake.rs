//! The queue of frames from nodes, which are processed strictly in order.

use dsme_lora::{AckToken, ChannelAccess};
use icn_dsme::Error;
use icn_dsme::fragment::Fragment;
use managed::ManagedSlice;
use micros::count;

use super::decoder::{Decoder, FrameProgress, decline_unregistered};
use super::message::{Dispatch, UplinkFrame};
use super::reassembly::{Reassembler, ReassemblyBuffer};
use crate::context::Context;
use crate::custody::{Disposition, NodeTable, Store};
use crate::requests::forecast;
use crate::security::GatewayIdentity;

/// The most frames that wait to be processed. A further one is dropped, and its node sends it
/// again.
const MAX_FRAMES: usize = 8;

/// A frame whose messages have all been handled, and whose records are all in flash.
pub(crate) struct FinishedFrame {
    /// The token with which to acknowledge the frame. It is `None` if any message was declined.
    pub ack_token: Option<AckToken>,
}

/// The frames that wait to be processed.
pub(crate) struct Intake<'a> {
    frames: heapless::Deque<UplinkFrame, MAX_FRAMES>,
    /// How far the oldest frame has been processed.
    progress: FrameProgress,
    reassembler: Reassembler<'a>,
}

impl<'a> Intake<'a> {
    pub(crate) fn new(buffers: ManagedSlice<'a, ReassemblyBuffer>) -> Self {
        Self {
            frames: heapless::Deque::new(),
            progress: FrameProgress::default(),
            reassembler: Reassembler::new(buffers),
        }
    }

    /// Queues a frame, and charges its airtime to the estimate of its node's duty ledger.
    #[inline(never)]
    pub(crate) fn push(
        &mut self,
        cx: &mut Context<'_>,
        nodes: &mut NodeTable<'_>,
        frame: UplinkFrame,
    ) {
        if let Some(index) = nodes.index_of(frame.from)
            && frame.access == ChannelAccess::Slot
        {
            forecast::charge_frame(cx, &mut nodes[index], frame.payload.len());
        }
        if self.frames.push_back(frame).is_err() {
            count(&mut cx.counters.intake_full);
        }
    }

    /// Passes the oldest frame's remaining messages to `dispatch`. Returns `None` if there is no
    /// frame, or if it has to wait for the flash or the sink.
    pub(crate) fn process_next(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        dispatch: Dispatch<'_>,
    ) -> Option<FinishedFrame> {
        if !store.is_flushed() || self.frames.is_empty() {
            return None;
        }
        let decoded = self.decode_oldest(cx, store, identity, dispatch);
        let disposition = decoded.unwrap_or_else(|_| {
            count(&mut cx.counters.malformed);
            Disposition::Declined
        });
        self.progress.record(disposition);
        if disposition == Disposition::Waiting || !store.is_flushed() {
            return None;
        }
        let is_declined = core::mem::take(&mut self.progress).is_declined();
        let ack_token = self.frames.pop_front()?.ack_token.filter(|_| !is_declined);
        Some(FinishedFrame { ack_token })
    }

    /// Renews the sender's registration, reassembles the oldest frame's payload, and decodes it.
    fn decode_oldest(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        dispatch: Dispatch<'_>,
    ) -> Result<Disposition, Error> {
        let Some(frame) = self.frames.front() else {
            return Ok(Disposition::Done);
        };
        match store.nodes().registered_index_of(frame.from) {
            Some(index) => store.nodes_mut().renew(index, cx.seconds()),
            None if frame.access == ChannelAccess::Slot => return Ok(decline_unregistered(cx)),
            // A frame in the CAP may be a request to register.
            None => {}
        }
        let payload = match Fragment::parse(&frame.payload)? {
            Some(fragment) => self.reassembler.add(cx, frame, &fragment),
            None => Some(&frame.payload[..]),
        };
        let Some(payload) = payload else {
            count(&mut cx.counters.dropped_fragments);
            return Ok(Disposition::Declined);
        };
        Decoder::new(frame, &mut self.progress, store, dispatch).decode(cx, identity, payload)
    }
}
