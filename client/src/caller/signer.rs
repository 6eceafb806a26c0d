//! Signs the call, and tracks whether a signed call may have reached the node.
//!
//! A call is valid only for one board, one epoch of its gateway and one nonce. When those change,
//! the command has to be signed again.

use control::invocation::{Progress, Stage};
use control::{Call, Recipient, Validity};
use trust::{SecretKey, SoftwareCrypto};

use super::command::NodeCommand;

/// A command, and what it is currently signed for.
#[derive(Debug)]
pub(super) struct CallSigner {
    secret: SecretKey,
    command: NodeCommand,
    sequence: u64,
    /// What the latest call is signed for, while the gateway holds the command under that nonce.
    signed_for: Option<(Recipient, Validity)>,
    /// The count of accepted commands that the gateway reported for the node, as signed into the
    /// latest call. It is frozen once a call may have reached the node, so that the node can tell
    /// whether it still remembers every command since then.
    count: u16,
    /// Whether a call under an earlier nonce may have reached the node.
    may_have_been_sent: bool,
}

impl CallSigner {
    pub(super) fn new(secret: SecretKey, command: NodeCommand, sequence: u64) -> Self {
        Self {
            secret,
            command,
            sequence,
            signed_for: None,
            count: 0,
            may_have_been_sent: false,
        }
    }

    pub(super) fn command(&self) -> &NodeCommand {
        &self.command
    }

    /// Whether there is a call that the gateway may be holding.
    pub(super) fn has_call(&self) -> bool {
        self.signed_for.is_some()
    }

    /// Whether it is certain that the command has not run and cannot run: no gateway holds a call,
    /// and none has sent one.
    pub(super) fn is_certainly_unsent(&self) -> bool {
        self.signed_for.is_none() && !self.may_have_been_sent
    }

    /// Whether a call may have reached the node, according to the gateway's latest `progress`.
    pub(super) fn may_have_run(&self, progress: Option<Progress>) -> bool {
        self.may_have_been_sent || self.has_call() && progress.is_some_and(|it| it.was_sent)
    }

    /// Forgets the call if the gateway no longer holds it. If the nonce has changed, the gateway
    /// has lost track of the call, which may therefore have been sent.
    pub(super) fn handle_progress(&mut self, progress: &Progress) {
        let is_lost = (self.signed_for).is_some_and(|(_, it)| it.nonce != progress.validity.nonce);
        if is_lost || progress.stage == Stage::Closed {
            self.may_have_been_sent |=
                self.signed_for.take().is_some() && (is_lost || progress.was_sent);
        }
    }

    /// Makes [`Self::call`] sign for the recipient and nonce in `progress`, with a deadline in
    /// seconds of network time.
    pub(super) fn sign_for(&mut self, progress: &Progress, deadline_s: u32) {
        if progress.stage == Stage::Ready && !self.may_have_run(Some(*progress)) {
            self.count = progress.validity.count;
        }
        let validity = Validity {
            nonce: progress.validity.nonce,
            count: self.count,
            deadline_s,
        };
        self.signed_for = Some((progress.recipient, validity));
    }

    /// Returns the call, signed with the site's key.
    pub(super) fn call(&self) -> Option<Call<'_>> {
        let NodeCommand { method, argument } = &self.command;
        Call::sign(
            &SoftwareCrypto,
            &self.secret,
            self.signed_for?,
            self.sequence,
            method.clone(),
            argument,
        )
    }
}
