//! The [`Node`] type, which owns the node's parts and is the crate's entry point.
//!
//! [`poll`] runs the parts in order, and [`receive`] passes the MAC's events to them.

mod defragmenter;
mod poll;
mod receive;

use control::CommandId;
use dsme_lora::Device;
use dsme_lora::radio::Shared;
use icn_dsme::{Declaration, MAX_STREAMS, Profile, Refusal, ResetCause};
use journal::flash::FlashOp;
use micros::{Duration, Instant, count};
use ndn::Name;
use trust::{Credentials, KeyId};

use self::defragmenter::Defragmenter;
use crate::commands::CommandHandler;
use crate::context::{Context, MacHandle};
use crate::download::Download;
use crate::fetch::{self, Fetcher};
use crate::join::Membership;
use crate::sampling::{Recorder, Sampler};
use crate::storage::{LocalSettings, Log};
use crate::uplink::{Outbox, PreviousDelivery, RequestQueue};
use crate::{Counters, FetchError, Platform, Settings, SetupError};

/// A snapshot of a node's state, for display.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether the node is registered with a gateway.
    pub registered: bool,
    /// Why a gateway last refused the node, unless one has accepted it since.
    pub refusal: Option<Refusal>,
    /// How many times the node has started. During a restart loop, only the first few starts that
    /// log nothing are counted.
    pub boot: u32,
    /// How many readings no gateway has acknowledged, including those of previous names and
    /// formats.
    pub backlog: u32,
    /// The next reading number of each stream, or `None` until the node has first registered.
    pub next: Option<[u32; MAX_STREAMS]>,
    /// Whether the node is listening for a file or an image.
    pub is_downloading: bool,
    /// The last command that the node accepted.
    pub command: Option<CommandId>,
    /// Whether the flash takes no more records. The node then samples nothing.
    pub flash_has_failed: bool,
}

/// A sensor node. The [crate's documentation](crate) explains how to run one.
#[derive(Debug)]
pub struct Node {
    profile: Profile,
    /// The names, streams and intervals that the node registers with, remote settings included.
    declaration: Declaration,
    local_settings: LocalSettings,
    /// Whether the pending flash operation is the download's. The log's next one then has to wait.
    download_has_flash: bool,
    credentials: Option<Credentials>,
    signing_key_id: Option<KeyId>,
    parts: Parts,
}

/// The parts of a node, each of which owns its state. They are apart from the settings in [`Node`]
/// so that a [`Context`] can borrow the settings while the parts change.
#[derive(Debug)]
struct Parts {
    log: Log,
    membership: Membership,
    sampler: Sampler,
    recorder: Recorder,
    requests: RequestQueue,
    outbox: Outbox,
    previous: PreviousDelivery,
    commands: CommandHandler,
    fetcher: Fetcher,
    download: Download,
    defragmenter: Defragmenter,
    /// See [`Status::refusal`].
    refusal: Option<Refusal>,
    counters: Counters,
}

impl Node {
    /// Validates the settings, and recovers the node's state from its log in flash. Call
    /// [`Self::poll`] next.
    pub fn new(
        settings: Settings,
        reset_cause: ResetCause,
        platform: &mut impl Platform,
        now: Instant,
    ) -> Result<Self, SetupError> {
        let mut declaration = settings.declare(platform)?;
        let credentials = match settings.profile.secured {
            true => Some(settings.credentials.ok_or(SetupError::Unprovisioned)?),
            false => None,
        };
        let mut log = Log::mount(&declaration, settings.profile.custody, platform)?;
        let local_settings = (log.state_mut().remote_settings).apply_at_boot(&mut declaration);
        let mut sampler = Sampler::new(&settings.streams);
        sampler.update_intervals(&declaration, now, platform);
        if log.state().is_numbered {
            sampler.start(now, platform);
        }
        Ok(Self {
            profile: settings.profile,
            declaration,
            local_settings,
            download_has_flash: false,
            credentials,
            signing_key_id: None,
            parts: Parts {
                log,
                membership: Membership::DETACHED,
                sampler,
                recorder: Recorder::new(now, reset_cause),
                requests: RequestQueue::default(),
                outbox: Outbox::default(),
                previous: PreviousDelivery::default(),
                commands: CommandHandler::default(),
                fetcher: Fetcher::default(),
                download: Download::new(now + settings.trial_timeout, reset_cause),
                defragmenter: Defragmenter::EMPTY,
                refusal: None,
                counters: Counters::default(),
            },
        })
    }

    /// Does all work that is due, and returns when to call it again.
    ///
    /// Call it also when the MAC has events, and after [`Self::flash_done`]. It may queue frames,
    /// so poll the MAC afterwards if the radio is asleep.
    pub fn poll(
        &mut self,
        now: Instant,
        mac: &mut impl Shared<Device>,
        platform: &mut impl Platform,
    ) -> Instant {
        let (parts, mut cx) = self.split(now, mac, platform);
        let mut deadline = parts.poll(&mut cx);
        if parts.commands.take_reconfiguration() {
            // New settings need other slots, and those are allocated only when a node joins.
            parts.membership.rejoin(&mut cx, Duration::ZERO);
            self.apply_remote_settings(now, platform);
            deadline = now;
        }
        let Parts { log, download, .. } = &self.parts;
        self.download_has_flash |= log.flash_op().is_none() && download.flash_op().is_some();
        deadline
    }

    /// Returns the write or erase that the platform has to carry out next. It stays the same until
    /// [`Self::flash_done`] is called.
    pub fn flash_op(&self) -> Option<FlashOp<'_>> {
        match self.download_has_flash {
            true => self.parts.download.flash_op(),
            false => self.parts.log.flash_op(),
        }
    }

    /// Reports that the operation from [`Self::flash_op`] has finished. Call [`Self::poll`] next,
    /// which reads the change back.
    pub fn flash_done(&mut self) {
        match core::mem::take(&mut self.download_has_flash) {
            true => self.parts.download.flash_done(),
            false => self.parts.log.flash_done(),
        }
    }

    /// Starts to fetch a name, which may be a stream's `latest` or `next`. The fetch ends in
    /// [`Event::Fetched`](crate::Event::Fetched) or
    /// [`Event::Unanswered`](crate::Event::Unanswered). Call [`Self::poll`] next.
    ///
    /// If the profile's mapping has an `interest_up`, the node sends just one Interest that way,
    /// and retransmission is left to the caller.
    pub fn fetch(
        &mut self,
        now: Instant,
        name: Name<'_>,
        lifetime: Duration,
        mac: &mut impl Shared<Device>,
        platform: &mut impl Platform,
    ) -> Result<(), FetchError> {
        let Some(access) = self.profile.mapping.interest_up else {
            return (self.parts.fetcher).start(&self.declaration.site, name, now, lifetime);
        };
        let (parts, mut cx) = self.split(now, mac, platform);
        if !parts.membership.is_registered() {
            return Err(FetchError::Unregistered);
        }
        fetch::send_once(&mut cx, access, name, lifetime)?;
        count(&mut parts.counters.air_interests);
        Ok(())
    }

    /// Stops sampling, gives up the slots and the name, and stays silent until the next boot.
    pub fn leave(&mut self, mac: &mut impl Shared<Device>) {
        self.stop_sampling();
        self.parts.membership = Membership::DETACHED;
        mac.with(Device::leave);
    }

    /// Stops the push streams from sampling. The backlog is still sent, and requests are still
    /// served.
    pub fn stop_sampling(&mut self) {
        self.parts.sampler.stop();
    }

    /// Returns a snapshot of the node's state.
    pub fn status(&self) -> Status {
        let Parts {
            log,
            membership,
            download,
            ..
        } = &self.parts;
        let state = log.state();
        let next = core::array::from_fn(|index| state.streams[index].next);
        Status {
            registered: membership.is_registered(),
            refusal: self.parts.refusal,
            boot: state.boot,
            backlog: log.backlog() + log.previous_backlog(),
            next: state.is_numbered.then_some(next),
            is_downloading: download.is_listening() && membership.is_registered(),
            command: state.history.last().map(|(id, _)| id),
            flash_has_failed: log.has_failed(),
        }
    }

    /// Returns what the node has done since it started.
    pub fn counters(&self) -> &Counters {
        &self.parts.counters
    }

    /// Updates the declaration and the sampling timers from the remote settings in the checkpoint.
    fn apply_remote_settings(&mut self, now: Instant, platform: &mut dyn Platform) {
        let Parts { log, sampler, .. } = &mut self.parts;
        let remote = &log.state().remote_settings;
        self.local_settings.apply(&mut self.declaration, remote);
        sampler.update_intervals(&self.declaration, now, platform);
    }

    /// Borrows the node as its parts and the context that they work in.
    fn split<'a>(
        &'a mut self,
        now: Instant,
        mac_handle: &'a mut dyn MacHandle,
        platform: &'a mut dyn Platform,
    ) -> (&'a mut Parts, Context<'a>) {
        let context = Context {
            now,
            mac_handle,
            platform,
            profile: &self.profile,
            declaration: &self.declaration,
            credentials: self.credentials.as_ref(),
            signing_key_id: &mut self.signing_key_id,
        };
        (&mut self.parts, context)
    }
}
