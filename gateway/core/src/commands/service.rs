//! The entry points for commands: invocations from upstream, and events from the radio.

use control::invocation::{self, Action, Invocation};
use control::{Message, Response};
use dsme_lora::{FrameHandle, ShortAddress, TxStatus};
use managed::Managed;
use micros::{Duration, Instant, count};
use ndn::{Data, Interest, Name, NameBuf, RttEstimator, reflexive};

use super::invocation::InvocationHandler;
use super::table::CommandTable;
use super::{delivery, responses};
use crate::context::{Context, PitToken};
use crate::custody::{NodeTable, Store};
use crate::requests::Fetches;
use crate::security::GatewayIdentity;

/// The position of the reflexive name prefix in `/<site>/<node>/_call/<prefix>/<digest>`.
const PREFIX_COMPONENT: usize = 3;

/// An invocation whose call the gateway is fetching from the caller, with a reflexive Interest.
#[derive(Debug)]
struct DeferredInvocation {
    name: NameBuf<144>,
    token: Option<heapless::Vec<u8, 32, u8>>,
    handle: u32,
}

/// The commands that the gateway is carrying to its nodes.
pub(crate) struct Commands<'a> {
    table: Managed<'a, CommandTable>,
    /// Only the newest deferred invocation is kept. The caller of one that was replaced gets no
    /// reply, and then sends the call inside its next invocation.
    deferred: Option<DeferredInvocation>,
}

impl<'a> Commands<'a> {
    pub(crate) fn new(table: Managed<'a, CommandTable>) -> Self {
        Self {
            table,
            deferred: None,
        }
    }

    /// Handles an Interest from upstream. Returns false if it is not an invocation.
    #[inline(never)]
    pub(crate) fn handle_interest(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        fetches: &Fetches,
        interest: &Interest<'_>,
        token: PitToken<'_>,
    ) -> bool {
        let name = interest.name;
        if invocation::callee(name).is_none() {
            return false;
        }
        let invocation = Invocation::parse(interest).ok();
        let deferred = (invocation.as_ref()).filter(|it| matches!(it.action, Action::Deferred));
        if (deferred.and_then(|it| self.fetch_call(cx, it, name, token))).is_none() {
            let handler = InvocationHandler {
                table: &mut self.table,
                store,
                identity,
                fetches,
            };
            handler.answer(cx, invocation.as_ref(), name, token);
        }
        true
    }

    /// Handles Data from upstream. Returns false if it is not the call of the deferred invocation.
    #[inline(never)]
    pub(crate) fn handle_data(
        &mut self,
        cx: &mut Context<'_>,
        store: &mut Store<'_>,
        identity: &GatewayIdentity,
        fetches: &Fetches,
        data: &Data<'_>,
    ) -> bool {
        let prefix = reflexive::prefix_of(data.name);
        let is_awaited = |it: &mut DeferredInvocation| {
            prefix.is_some() && it.name.as_name().get(PREFIX_COMPONENT) == prefix
        };
        let Some(deferred) = self.deferred.take_if(is_awaited) else {
            return false;
        };
        let invocation = match Message::parse(data.content) {
            Some(Ok(Message::Call(call))) => Some(Invocation {
                prefix: Default::default(),
                handle: deferred.handle,
                age: Duration::ZERO,
                action: Action::Call(call),
            }),
            _ => None,
        };
        let (name, token) = (deferred.name.as_name(), deferred.token.as_deref());
        let handler = InvocationHandler {
            table: &mut self.table,
            store,
            identity,
            fetches,
        };
        handler.answer(cx, invocation.as_ref(), name, token);
        true
    }

    /// Handles the coordinator's report that a frame has left its queue.
    pub(crate) fn handle_sent(
        &mut self,
        cx: &mut Context<'_>,
        frame: FrameHandle,
        status: TxStatus,
    ) {
        delivery::handle_sent(cx, &mut self.table, frame, status);
    }

    /// Handles a node's request for its pending call.
    pub(crate) fn handle_fetch(&mut self, cx: &mut Context<'_>, index: u16, device: ShortAddress) {
        responses::handle_fetch(cx, &mut self.table, index, device);
    }

    /// Handles a node's answer to a call.
    pub(crate) fn handle_response(
        &mut self,
        cx: &mut Context<'_>,
        nodes: &mut NodeTable<'_>,
        index: u16,
        response: &Response,
    ) {
        responses::handle_response(cx, &mut self.table, nodes, index, response);
    }

    /// Sends, repeats and gives up calls, and returns the next deadline.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        nodes: &mut NodeTable<'_>,
        fetches: &Fetches,
    ) -> Instant {
        delivery::poll(cx, &mut self.table, nodes, fetches)
    }

    /// Sends the reflexive Interest for a deferred invocation's call. Returns `None` if the
    /// invocation's name or token is too long to keep.
    fn fetch_call(
        &mut self,
        cx: &mut Context<'_>,
        invocation: &Invocation<'_>,
        name: Name<'_>,
        token: PitToken<'_>,
    ) -> Option<()> {
        self.deferred = Some(DeferredInvocation {
            name: name.try_into().ok()?,
            token: token.map(heapless::Vec::from_slice).transpose().ok()?,
            handle: invocation.handle,
        });
        let mut caller = NameBuf::<24>::new();
        caller.push(reflexive::component(&invocation.prefix)).ok()?;
        let mut interest = Interest::new(caller.as_name());
        (interest.nonce, interest.lifetime) = (Some(cx.nonce()), Some(RttEstimator::LIFETIME));
        cx.send(|buffer| interest.emit(buffer));
        count(&mut cx.counters.deferred_calls);
        Some(())
    }
}
