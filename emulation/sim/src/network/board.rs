//! What nodes and the gateway have in common: the hardware, and the port that runs a MAC and a
//! core on it as the firmware does.

use dsme_lora::ExtendedAddress;
use dsme_lora::radio::{Command, Mac, Operation, Outcome, Step};
use journal::flash::FlashOp;
use micros::Instant;
use trust::{SecretKey, SoftwareCrypto, sha256};

use crate::model::air::{Air, RadioOutcome, Channel};
use crate::model::clock::{Clock, Crystal};
use crate::model::energy::Usage;
use crate::model::flash::FlashChip;
use crate::model::power::PowerSupply;
use crate::model::processor::TimedCrypto;
use crate::model::random::{Purpose, Random};
use crate::scenario::{SITE_KEY, Scenario};

/// A MAC and the core above it, from one boot until the power goes.
pub trait Program {
    fn mac(&mut self) -> &mut dyn Mac;

    /// Runs the core, and gives its deadline on the board's clock.
    fn poll(&mut self, now: Instant, board: &mut Board) -> Instant;

    fn flash_op(&self) -> Option<FlashOp<'_>>;

    fn flash_done(&mut self);
}

pub struct Board {
    radio: usize,
    /// The key that the board made at its first boot, and the address that follows from it.
    pub secret: SecretKey,
    pub address: ExtendedAddress,
    /// Of this board's key and of its replacements'.
    key_random: Random,
    site_key: SecretKey,
    pub crypto: TimedCrypto,
    pub clock: Clock,
    pub flash: FlashChip,
    pub random: Random,
    supply: PowerSupply,
    /// When the MAC's sleep ends, or `None` while the radio works for it.
    mac_at: Option<Instant>,
    core_at: Instant,
    /// Transmissions that the MAC asked for when their time had passed.
    pub late_commands: u64,
}

fn new_identity(random: &mut Random, site_key: &SecretKey) -> (SecretKey, ExtendedAddress) {
    // A real site's key must not certify a key that anybody can work out from the seed.
    let hide = |bits: u64| match sha256(&[b"simulated board", &site_key.0, &bits.to_le_bytes()]) {
        _ if *site_key == SITE_KEY => bits,
        hash => u64::from_le_bytes(std::array::from_fn(|at| hash[at])),
    };
    let (secret, public) = SecretKey::generate(&SoftwareCrypto, &mut || hide(random.bits()));
    (secret, public.identity().address())
}

impl Board {
    /// `flash_pages` counts all pages, and those of the journal.
    pub fn new(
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
            late_commands: 0,
        }
    }

    /// Puts a blank board in the place of this one, which is off.
    pub fn replace(&mut self) {
        (self.secret, self.address) = new_identity(&mut self.key_random, &self.site_key);
        self.flash.replace_with_blank();
    }

    pub fn switch_on(&mut self, now: Instant) {
        self.supply.switch(now, true);
        self.clock.restart(now);
        (self.mac_at, self.core_at) = (Some(now), now);
    }

    pub fn switch_off(&mut self, now: Instant, air: &mut Air) {
        self.supply.switch(now, false);
        air.abort(now, self.radio);
        self.flash.cut_power(now, &mut self.random);
    }

    /// Has the core run at the next [`Self::run`], since something was handed to it.
    pub fn wake_core(&mut self) {
        self.core_at = Instant::ZERO;
    }

    pub fn usage(&self, now: Instant, air: &Air) -> Usage {
        Usage {
            flash: self.flash.busy,
            crypto: self.crypto.busy(),
            ..self.supply.usage(now, air.usage(now, self.radio))
        }
    }

    fn complete_radio(&mut self, now: Instant, ending: &RadioOutcome, mac: &mut dyn Mac) {
        let local = self.clock.local_time(now);
        let outcome = match ending {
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

    /// Does what is due, the MAC first, and says when to be called again.
    pub fn run(
        &mut self,
        now: Instant,
        air: &mut Air,
        ending: Option<RadioOutcome>,
        program: &mut impl Program,
    ) -> Instant {
        if let Some(ending) = &ending {
            self.complete_radio(now, ending, program.mac());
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
        if self.flash.is_idle()
            && let Some(op) = program.flash_op()
        {
            self.flash.accept(op);
        }
        self.flash.resume(now, self.mac_at.unwrap_or(now));
        if self.flash.stalls_processor() {
            return self.flash.next_at();
        }
        self.flash
            .next_at()
            .min(self.core_at)
            .min(self.mac_at.unwrap_or(Instant::NEVER))
    }

    fn poll_mac(&mut self, now: Instant, air: &mut Air, mac: &mut dyn Mac) {
        let local = self.clock.local_time(now);
        self.mac_at = match mac.poll(local) {
            Step::Sleep { until } => Some(self.clock.true_time(until)),
            Step::Run(Command {
                at,
                operation: Operation::Transmit(_),
                ..
            }) if at < local => {
                self.late_commands += 1;
                mac.complete(local, Outcome::Fault);
                Some(now)
            }
            Step::Run(command) => {
                self.start_radio(now, air, command);
                None
            }
        };
    }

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
        // The processor sleeps between loading the radio and starting it.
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
