//! Models the hardware that nodes and gateways have in common, and runs a MAC and a core on it in
//! the same way as the firmware does.

use dsme_lora::ExtendedAddress;
use dsme_lora::radio::{Command, Mac, Operation, Outcome, Step};
use journal::flash::FlashOp;
use micros::Instant;
use trust::{SecretKey, SoftwareCrypto, sha256};

use crate::model::air::{Air, Channel, RadioOutcome};
use crate::model::clock::{Clock, Crystal};
use crate::model::energy::Usage;
use crate::model::flash::{FlashChip, StuckBit};
use crate::model::power::PowerSupply;
use crate::model::processor::TimedCrypto;
use crate::model::random::{Purpose, Random};
use crate::scenario::{SITE_KEY, Scenario};

/// The software on a board, from one boot until the power goes off: a MAC, and the node or gateway
/// core above it.
pub(crate) trait Program {
    fn mac(&mut self) -> &mut dyn Mac;

    /// Runs the core, and returns its next deadline in the board's local time.
    fn poll(&mut self, now: Instant, board: &mut Board) -> Instant;

    /// Returns the flash operation that the core is waiting for.
    fn flash_op(&self) -> Option<FlashOp<'_>>;

    /// Tells the core that its flash operation has finished.
    fn flash_done(&mut self);
}

/// The hardware of a node or a gateway: radio, clock, flash, processor and power supply.
pub(crate) struct Board {
    /// The number of the board's radio in [`Air`].
    radio: usize,
    /// The key that the board made at its first boot.
    pub secret: SecretKey,
    /// The EUI-64 that is derived from the key.
    pub address: ExtendedAddress,
    /// The source of this board's key and of the keys of its replacements.
    key_random: Random,
    site_key: SecretKey,
    pub crypto: TimedCrypto,
    pub clock: Clock,
    pub flash: FlashChip,
    /// The source of all other randomness on the board.
    pub random: Random,
    supply: PowerSupply,
    /// When the MAC's sleep ends, or `None` while the radio performs an operation for the MAC.
    mac_at: Option<Instant>,
    /// When the core must next be polled.
    core_at: Instant,
    /// The number of transmissions that the MAC requested after their start time. This must stay
    /// zero.
    pub late_transmissions: u64,
}

/// Generates a board's key and its address.
fn new_identity(random: &mut Random, site_key: &SecretKey) -> (SecretKey, ExtendedAddress) {
    // Under a real site's key, that key is hashed into the random bits. Otherwise the site would
    // certify a key that anybody could derive from the scenario's seed.
    let hide = |bits: u64| match sha256(&[b"simulated board", &site_key.0, &bits.to_le_bytes()]) {
        _ if *site_key == SITE_KEY => bits,
        hash => u64::from_le_bytes(std::array::from_fn(|at| hash[at])),
    };
    let (secret, public) = SecretKey::generate(&SoftwareCrypto, &mut || hide(random.bits()));
    (secret, public.identity().address())
}

impl Board {
    /// Creates a board that is switched off. `flash_pages` is the number of all pages, and the
    /// number of those that hold the journal.
    pub(crate) fn new(
        scenario: &Scenario,
        radio: usize,
        crystal: Crystal,
        flash_pages: (u32, u32),
    ) -> Self {
        let mut keys = Random::new(scenario.seed, Purpose::Key, radio);
        let (secret, address) = new_identity(&mut keys, &scenario.site_key);
        Self {
            radio,
            secret,
            address,
            key_random: keys,
            site_key: scenario.site_key.clone(),
            crypto: TimedCrypto::new(scenario.energy.crypto),
            clock: Clock::new(
                crystal,
                &mut Random::new(scenario.seed, Purpose::Clock, radio),
            ),
            flash: FlashChip::new(flash_pages, &scenario.energy),
            random: Random::new(scenario.seed, Purpose::Board, radio),
            supply: PowerSupply::default(),
            mac_at: None,
            core_at: Instant::NEVER,
            late_transmissions: 0,
        }
    }

    /// Replaces the board, which must be off, with one that has erased flash and a new key.
    pub(crate) fn replace(&mut self) {
        (self.secret, self.address) = new_identity(&mut self.key_random, &self.site_key);
        self.flash.replace_with_blank();
    }

    pub(crate) fn switch_on(&mut self, now: Instant) {
        self.supply.switch(now, true);
        self.clock.restart(now);
        (self.mac_at, self.core_at) = (Some(now), now);
    }

    /// Cuts the power, which interrupts the radio's and the flash's operations.
    pub(crate) fn switch_off(&mut self, now: Instant, air: &mut Air) {
        self.supply.switch(now, false);
        air.abort(now, self.radio);
        self.flash.cut_power(now, &mut self.random);
    }

    /// Makes one bit of the journal stuck.
    pub(crate) fn inject_stuck_bit(&mut self, bit: StuckBit) {
        self.flash.inject_stuck_bit(bit, &mut self.random);
    }

    /// Makes the next [`Self::run`] poll the core. Call this after handing the core some input.
    pub(crate) fn wake_core(&mut self) {
        self.core_at = Instant::ZERO;
    }

    /// Returns the time that the board has spent in each state so far.
    pub(crate) fn usage(&self, now: Instant, air: &Air) -> Usage {
        Usage {
            flash: self.flash.busy_time,
            crypto: self.crypto.busy_time(),
            ..self.supply.usage(now, air.usage(now, self.radio))
        }
    }

    /// Reports the outcome of a radio operation to the MAC, and schedules a poll of the MAC for
    /// `now`.
    fn complete_radio(&mut self, now: Instant, outcome: &RadioOutcome, mac: &mut dyn Mac) {
        let local = self.clock.local_time(now);
        let outcome = match outcome {
            RadioOutcome::Sent => Outcome::Sent,
            RadioOutcome::Received(frame, quality) => Outcome::Received {
                frame,
                end: local,
                quality: *quality,
            },
            RadioOutcome::Damaged => Outcome::Damaged,
            RadioOutcome::Silence => Outcome::Silence,
            RadioOutcome::Clear => Outcome::Clear,
            RadioOutcome::Busy => Outcome::Busy,
        };
        mac.complete(local, outcome);
        self.mac_at = Some(now);
    }

    /// Does the work that is due, the MAC's before the core's, and returns when to be called again.
    /// `outcome` is the result of a radio operation that has just ended.
    pub(crate) fn run(
        &mut self,
        now: Instant,
        air: &mut Air,
        outcome: Option<RadioOutcome>,
        program: &mut impl Program,
    ) -> Instant {
        if let Some(outcome) = &outcome {
            self.complete_radio(now, outcome, program.mac());
        }
        if self.flash.finish(now) {
            program.flash_done();
            self.wake_core();
        }
        if self.flash.stalls_processor() {
            return self.flash.next_at();
        }
        self.supply.wake(now);
        if self.mac_at.is_some_and(|at| at <= now) {
            self.poll_mac(now, air, program.mac());
        }
        if self.core_at <= now || program.mac().has_events() {
            self.poll_core(now, air, program);
        }
        self.resume_flash(now, program);
        if self.flash.stalls_processor() {
            return self.flash.next_at();
        }
        self.flash
            .next_at()
            .min(self.core_at)
            .min(self.mac_at.unwrap_or(Instant::NEVER))
    }

    /// Polls the core, and then lets the MAC act on what the core has given it. A receive window
    /// is closed early if the MAC now wants the radio for something else.
    fn poll_core(&mut self, now: Instant, air: &mut Air, program: &mut impl Program) {
        let deadline = program.poll(now, self);
        self.core_at = self.clock.true_time(deadline);
        let mac = program.mac();
        if self.mac_at.is_none() && mac.wants_radio() && air.interrupt(now, self.radio) {
            self.complete_radio(now, &RadioOutcome::Silence, mac);
        }
        if self.mac_at.is_some() {
            self.poll_mac(now, air, mac);
        }
        if mac.has_events() {
            self.wake_core();
        }
    }

    /// Starts or continues the core's flash operation. An erase may run only while the MAC sleeps.
    fn resume_flash(&mut self, now: Instant, program: &impl Program) {
        if self.flash.is_idle()
            && let Some(op) = program.flash_op()
        {
            self.flash.accept(op);
        }
        self.flash.resume(now, self.mac_at.unwrap_or(now));
    }

    /// Polls the MAC, and starts the radio operation or the sleep that it requests.
    fn poll_mac(&mut self, now: Instant, air: &mut Air, mac: &mut dyn Mac) {
        let local = self.clock.local_time(now);
        self.mac_at = match mac.poll(local) {
            Step::Sleep { until } => Some(self.clock.true_time(until)),
            Step::Run(Command {
                at,
                operation: Operation::Transmit(_),
                ..
            }) if at < local => {
                self.late_transmissions += 1;
                mac.complete(local, Outcome::Fault);
                Some(now)
            }
            Step::Run(command) => {
                self.start_radio(now, air, command);
                None
            }
        };
    }

    /// Starts a radio operation, converting its times from the board's clock to true time.
    fn start_radio(&mut self, now: Instant, air: &mut Air, command: Command) {
        let Command {
            at,
            frequency_hz,
            spreading_factor,
            mut operation,
        } = command;
        let start = self.clock.true_time(at).max(now);
        if let Operation::Receive { window } = &mut operation {
            *window = self.clock.true_time(at + *window) - start;
        }
        // The processor sleeps between loading the radio and starting it, so the start is another
        // wake-up.
        self.supply.wake(start);
        air.start(
            now,
            self.radio,
            start,
            Channel {
                frequency_hz,
                spreading_factor,
                inverted: false,
            },
            operation,
        );
    }
}
