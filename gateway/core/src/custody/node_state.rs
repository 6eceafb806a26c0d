//! What the gateway keeps in RAM about one name. The name and its declaration stay in flash.

use dsme_lora::ShortAddress;
use icn_dsme::StreamId;
use journal::Position;
use micros::{Duration, Instant};
use ndn::management::Verb;

use super::window::NumberWindow;

/// A registration ends this many seconds after its node's last frame. Raising it keeps a dead
/// node's name and slots from others for longer; lowering it makes nodes renew more often.
pub(crate) const REGISTRATION_LIFETIME_S: u32 = 3 * 3600;

/// The request budget protects a node's battery and the gateway's airtime. It allows a burst of
/// this many requests.
const REQUEST_BURST: u32 = 32;

/// After a burst, the budget allows one request in this many seconds, or in a quarter of the
/// stream's interval if that is shorter.
const REQUEST_INTERVAL_S: u32 = 15;

/// The unit in which an entry stores when its node's duty ledger will be full.
const DECISECOND: Duration = Duration::from_millis(100);

/// Who may use a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NameState {
    /// Any node may take the name.
    Free,
    /// The name is kept for its node, which has to register again before its frames are accepted.
    Reserved,
    /// The node is registered.
    Registered,
}

/// What the forwarder upstream has yet to be told about a node's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RouteState {
    UpToDate,
    ToRegister,
    ToUnregister,
}

impl RouteState {
    /// Returns the command that brings the forwarder up to date.
    pub(super) fn verb(self) -> Option<Verb> {
        match self {
            Self::UpToDate => None,
            Self::ToRegister => Some(Verb::Register),
            Self::ToUnregister => Some(Verb::Unregister),
        }
    }
}

/// One entry of the node table. Times are stored in 32 bits, since there are over 1,000 entries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeState {
    /// The generation of the entry's current owner, or 0 if the entry has never been used.
    pub(super) generation: u32,
    /// The hash of the registration's name. A match must be confirmed in flash.
    pub(super) hash: u16,
    /// Where the registration record lies in the journal.
    pub(super) registration: Position,
    /// Where the node's most recently written reading lies in the journal.
    pub(super) last_reading: Position,
    pub(super) windows: [NumberWindow; StreamId::COUNT],
    pub(super) name_state: NameState,
    /// When the registration or reservation ends, in seconds.
    pub(super) expires_s: u32,
    /// The node's short address, or 0 if it has none.
    pub(super) device: u16,
    pub(super) route: RouteState,
    /// The number of sweeps since the node's prefix was last announced. See
    /// [`SWEEP_INTERVAL`](crate::limits::SWEEP_INTERVAL).
    pub(super) route_age: u8,
    /// When the node's request budget, a token bucket, will be full again, in seconds.
    budget_full_s: u32,
    /// When the node's duty ledger for uplink slots should be full again, in tenths of a second. A
    /// full ledger is one with all of its airtime available.
    ledger_full_ds: u32,
    signs: bool,
    is_silent: bool,
    reports_command_count: bool,
    command_count: u16,
}

// On a board, every four bytes more take 4 kB of RAM.
const _: () = assert!(size_of::<NodeState>() <= 68);

impl NodeState {
    pub(crate) const EMPTY: Self = Self {
        generation: 0,
        hash: 0,
        registration: Position::START,
        last_reading: Position::START,
        windows: [NumberWindow::at(0); StreamId::COUNT],
        name_state: NameState::Free,
        expires_s: 0,
        device: 0,
        route: RouteState::UpToDate,
        route_age: 0,
        budget_full_s: 0,
        ledger_full_ds: 0,
        signs: false,
        is_silent: false,
        reports_command_count: false,
        command_count: 0,
    };

    /// Returns whether any node may take this entry's name.
    pub(crate) fn is_free(&self) -> bool {
        self.name_state == NameState::Free
    }

    pub(crate) fn is_registered(&self) -> bool {
        self.name_state == NameState::Registered
    }

    /// Returns whether the name is registered or reserved, and the time for that has run out.
    pub(crate) fn has_expired(&self, now_s: u32) -> bool {
        !self.is_free() && self.expires_s <= now_s
    }

    /// Returns when a registered node's last frame arrived, to the second.
    pub(crate) fn last_frame_at(&self) -> Instant {
        let seconds = self.expires_s.saturating_sub(REGISTRATION_LIFETIME_S);
        Instant::ZERO + Duration::from_secs(seconds.into())
    }

    /// Returns the node's short address, even if the node has yet to register again.
    pub(crate) fn device(&self) -> Option<ShortAddress> {
        (self.device != 0).then_some(ShortAddress(self.device))
    }

    /// Returns the node's short address, but only while the node is registered.
    pub(crate) fn registered_device(&self) -> Option<ShortAddress> {
        self.device().filter(|_| self.is_registered())
    }

    pub(crate) fn window(&self, stream: StreamId) -> NumberWindow {
        self.windows[stream.index()]
    }

    /// Returns, for each stream, one more than the highest number that is known to exist.
    pub(crate) fn next_numbers(&self) -> [u32; StreamId::COUNT] {
        self.windows.map(NumberWindow::next)
    }

    /// Aligns a stream's window with the `next` number that the node states when it registers.
    ///
    /// A window that is ahead of the node is emptied and moved back. A window that is behind the
    /// node moves forward only if it has no stored reading or `may_skip` is set.
    pub(crate) fn align_window(&mut self, stream: StreamId, next: u32, may_skip: bool) {
        let window = &mut self.windows[stream.index()];
        if window.next() > next {
            *window = NumberWindow::at(next);
        } else if window.is_empty() || may_skip {
            window.advance_to(next);
        }
    }

    /// Counts one more sweep since the node's prefix was announced.
    pub(crate) fn age_route(&mut self) {
        self.route_age = self.route_age.saturating_add(1);
    }

    /// Charges the request budget for one request to or from the node. Returns false if the budget
    /// is used up. `interval` is that of the requested stream, if there is one.
    pub(crate) fn try_spend_request(&mut self, now_s: u32, interval: Option<Duration>) -> bool {
        let quarter = interval.unwrap_or(Duration::MAX).as_secs() / 4;
        let cost_s = quarter.clamp(1, REQUEST_INTERVAL_S.into()) as u32;
        let full_s = now_s.max(self.budget_full_s) + cost_s;
        let is_allowed = full_s - now_s <= REQUEST_BURST * cost_s;
        if is_allowed {
            self.budget_full_s = full_s;
        }
        is_allowed
    }

    /// Returns when the node's duty ledger for uplink slots should be full again.
    pub(crate) fn ledger_full_at(&self) -> Instant {
        Instant::ZERO + DECISECOND * self.ledger_full_ds.into()
    }

    pub(crate) fn set_ledger_full_at(&mut self, at: Instant) {
        self.ledger_full_ds = at.as_micros().div_ceil(DECISECOND.as_micros()) as u32;
    }

    /// Returns whether the node's readings must bear its signature.
    pub(crate) fn signs(&self) -> bool {
        self.signs
    }

    pub(crate) fn set_signs(&mut self, signs: bool) {
        self.signs = signs;
    }

    /// Returns whether the node has left a command or an Interest unanswered, and has sent nothing
    /// since. Such a node may be dead, so it must not take slots or table entries from others.
    pub(crate) fn is_silent(&self) -> bool {
        self.is_silent
    }

    pub(crate) fn set_silent(&mut self, is_silent: bool) {
        self.is_silent = is_silent;
    }

    /// Returns whether the node's firmware reports how many commands it has accepted. Older
    /// firmware does not, and is sent no commands.
    pub(crate) fn reports_command_count(&self) -> bool {
        self.reports_command_count
    }

    /// Returns the number of accepted commands that the node last reported.
    pub(crate) fn command_count(&self) -> u16 {
        self.command_count
    }

    /// Stores the count of commands from a registration request, which older firmware leaves out.
    pub(crate) fn reset_command_count(&mut self, count: Option<u16>) {
        (self.reports_command_count, self.command_count) =
            (count.is_some(), count.unwrap_or_default());
    }

    /// Stores the count of commands from a node's response, and returns whether it has changed.
    pub(crate) fn update_command_count(&mut self, count: u16) -> bool {
        core::mem::replace(&mut self.command_count, count) != count
    }
}
