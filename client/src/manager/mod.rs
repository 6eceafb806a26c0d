//! Runs one management job on a gateway, from the first Interest to the result.
//!
//! Each job first fetches the gateway's status, which gives the sequence number that a signed
//! command needs. It then sends its commands one at a time.

mod job;

use icn_dsme::Label;
use icn_dsme::bytes::Reader;
use micros::{Duration, Instant};
use ndn::{Data, Frame, Interest, Packet, RttEstimator};
use oorandom::Rand64;
use trust::manage::{
    self, AccessListSummary, CHUNK_LEN, Command, Failure, JoinCandidate, Reply, Status,
};
use trust::{PublicKey, SecretKey, SiteAuthority, SoftwareCrypto, sha256};

pub use self::job::{ManageError, ManagementJob, ManagementOutcome};
use crate::encoding::encode;

/// How many Interests in a row may go unanswered by a gateway that has answered before. Over two
/// links that each lose 30 % of packets, that many fail by chance once in 6,000 times.
const MAX_TRIES: u8 = 32;

/// Replaces [`MAX_TRIES`] for a gateway that has never answered, and for the jobs of a
/// [`Publisher`](crate::Publisher), which retries a failed job itself. Until a round trip has been
/// measured, the Interests are a second apart.
const REDUCED_MAX_TRIES: u8 = 16;

/// A job fails after this long without a reply, however few Interests were sent.
const MAX_SILENCE: Duration = Duration::from_secs(120);

/// The first pause while the gateway's flash is busy. Later pauses are longer.
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// A job fails when the cost of its retries exceeds this. Repeating one step costs 1, so the limit
/// allows for some minutes of busy flash.
const MAX_RETRY_COST: u16 = 600;

/// The cost of starting a job over, toward [`MAX_RETRY_COST`].
const RESTART_COST: u16 = MAX_RETRY_COST / 4;

/// What the next Interest is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Fetches the status before the job's commands.
    Status,
    /// Sends the job's next command. The number is the byte offset in the access list.
    SendCommand(usize),
    /// Fetches the status until it shows the committed access list.
    Confirm,
}

/// Runs a [`ManagementJob`] on one gateway.
#[derive(Debug)]
pub struct Manager {
    site: Label,
    gateway: Label,
    gateway_key: PublicKey,
    secret: SecretKey,
    job: ManagementJob,
    step: Step,
    /// The sequence number from the last reply, which the next command must carry.
    sequence: u64,
    /// The installed access list, according to the last status.
    installed: Option<AccessListSummary>,
    /// The part of the access list that has been downloaded so far.
    downloaded: Vec<u8>,
    /// The name and send time of each Interest since the last reply. On a slow link, the reply may
    /// be to an earlier one.
    outstanding: Vec<(Vec<u8>, Instant)>,
    round_trip: RttEstimator,
    /// When to send the next Interest, or [`Instant::NEVER`] once the job has finished.
    due: Instant,
    /// How many Interests have been sent since the last reply.
    tries: u8,
    /// The cost of the retries so far: see [`MAX_RETRY_COST`].
    retry_cost: u16,
    /// The error to report if no valid reply comes.
    timeout_error: ManageError,
    random: Rand64,
    packet: Option<Vec<u8>>,
    result: Option<Result<ManagementOutcome, ManageError>>,
}

impl Manager {
    /// Starts a job. `secret` is the site's key, and `seed` must differ between runs.
    pub fn new(
        site: Label,
        secret: SecretKey,
        (gateway, gateway_key): (Label, PublicKey),
        job: ManagementJob,
        seed: u64,
    ) -> Self {
        Self {
            site,
            gateway,
            gateway_key,
            secret,
            job,
            step: Step::Status,
            sequence: 0,
            installed: None,
            downloaded: Vec::new(),
            outstanding: Vec::new(),
            round_trip: RttEstimator::default(),
            due: Instant::ZERO,
            tries: 0,
            retry_cost: 0,
            timeout_error: ManageError::NoReply,
            random: Rand64::new(seed.into()),
            packet: None,
            result: None,
        }
    }

    /// Starts another job of one command at the time `at`. It reuses the last reply's sequence
    /// number, and so skips the status request.
    pub(crate) fn continue_with(&mut self, job: ManagementJob, at: Instant) {
        (self.job, self.step, self.due) = (job, Step::SendCommand(0), at);
        (self.tries, self.retry_cost, self.timeout_error) = (0, 0, ManageError::NoReply);
        self.outstanding.clear();
    }

    /// Sends an Interest if one is due, or fails the job after too many. Returns when to call it
    /// again.
    pub fn poll(&mut self, now: Instant) -> Instant {
        let tries = match self.job {
            ManagementJob::ListNodes { .. } | ManagementJob::Multicast { .. } => REDUCED_MAX_TRIES,
            _ if self.round_trip == RttEstimator::default() => REDUCED_MAX_TRIES,
            _ => MAX_TRIES,
        };
        let is_overdue = |(_, sent): &(_, Instant)| now - *sent >= MAX_SILENCE;
        let is_silent = self.tries >= tries || self.outstanding.first().is_some_and(is_overdue);
        if self.due <= now && is_silent {
            self.finish(Err(self.timeout_error));
        } else if self.due <= now {
            self.packet = self.build_interest();
            let sent = self
                .packet
                .as_deref()
                .and_then(|wire| Interest::parse(wire).ok());
            self.outstanding
                .extend(sent.map(|it| (it.name.as_bytes().to_vec(), now)));
            (self.tries, self.due) = (self.tries + 1, now + self.round_trip.timeout());
        }
        self.due
    }

    /// Returns the next packet to send to the forwarder.
    pub fn poll_transmit(&mut self) -> Option<Vec<u8>> {
        self.packet.take()
    }

    /// Returns the job's result, once, when it has finished.
    pub fn poll_result(&mut self) -> Option<Result<ManagementOutcome, ManageError>> {
        self.result.take()
    }

    /// Handles a packet from the forwarder, and returns whether it answered one of this job's
    /// Interests. Call [`Self::poll`] next.
    pub fn handle_packet(&mut self, now: Instant, wire: &[u8]) -> bool {
        let Ok(Frame {
            packet: Packet::Data(data),
            ..
        }) = Frame::parse(wire)
        else {
            return false;
        };
        let answered = (self.outstanding.iter()).find(|(name, _)| name == data.name.as_bytes());
        let sent = answered
            .map(|&(_, at)| at)
            .filter(|_| self.due != Instant::NEVER);
        let is_awaited = sent.is_some();
        if is_awaited
            && !self
                .gateway_key
                .has_signed(&SoftwareCrypto, data.signature())
        {
            self.timeout_error = ManageError::Unauthentic;
        } else if let Some(sent) = sent {
            // Each Interest has a unique name, so every reply gives an unambiguous round-trip time.
            self.round_trip.handle_answer(now - sent, 1);
            (self.tries, self.due) = (0, now);
            self.outstanding.clear();
            if let Some(result) = self.handle_reply(now, &data).transpose() {
                self.finish(result.map_err(ManageError::from));
            }
        }
        is_awaited
    }

    fn finish(&mut self, result: Result<ManagementOutcome, ManageError>) {
        (self.result, self.due) = (Some(result), Instant::NEVER);
    }

    /// Encodes the Interest for the current step.
    fn build_interest(&mut self) -> Option<Vec<u8>> {
        let nonce = self.random.rand_u64() as u32;
        let Step::SendCommand(offset) = self.step else {
            let name =
                manage::status_name(&self.site, &self.gateway, self.random.rand_u64()).ok()?;
            let mut interest = Interest::new(name.as_name());
            interest.nonce = Some(nonce.to_be_bytes());
            interest.lifetime = Some(RttEstimator::LIFETIME);
            return encode(|buffer| interest.emit(buffer)).ok();
        };
        let command = match &self.job {
            ManagementJob::InstallAccessList(access_list) => {
                match access_list[offset..].chunks(CHUNK_LEN).next() {
                    Some(bytes) => Command::Write {
                        offset: offset as u32,
                        bytes,
                    },
                    None => Command::Commit {
                        len: offset as u32,
                        digest: sha256(&[access_list]),
                    },
                }
            }
            ManagementJob::ReadAccessList => Command::Read {
                offset: offset as u32,
            },
            ManagementJob::ListWaiting | ManagementJob::Status => Command::ListCandidates,
            &ManagementJob::ListNodes { from } => Command::ListNodes { from },
            ManagementJob::Multicast {
                reservation,
                frames,
            } => Command::Multicast {
                reservation,
                frames,
            },
        };
        let key = SiteAuthority::new(&SoftwareCrypto, &self.site, &self.secret)?.signer()?;
        let names = [self.site.as_str(), &self.gateway];
        encode(|buffer| command.emit(names, self.sequence, nonce, &key, buffer)).ok()
    }

    /// Handles an authentic reply. Returns the outcome if that finishes the job.
    fn handle_reply(
        &mut self,
        now: Instant,
        data: &Data<'_>,
    ) -> Result<Option<ManagementOutcome>, Failure> {
        let reply = Reply::parse(data.content).map_err(|_| Failure::Malformed)?;
        self.sequence = reply.sequence;
        match (reply.outcome, self.step) {
            (Ok(body), Step::SendCommand(offset)) => self.handle_command_reply(now, offset, body),
            (Ok(body), _) => {
                self.handle_status(now, Status::parse(body).map_err(|_| Failure::Malformed)?)
            }
            // The frames may have been queued already, or the gateway may have restarted. Only the
            // publisher can decide which of them are safe to send again.
            (Err(Failure::StaleSequence), _)
                if matches!(self.job, ManagementJob::Multicast { .. }) =>
            {
                Err(Failure::StaleSequence)
            }
            (Err(failure @ (Failure::StaleSequence | Failure::Busy)), step) => {
                self.retry_from(now, step, failure)
            }
            // The gateway has restarted, or another manager is writing an access list too.
            (Err(Failure::Incomplete), _) => {
                self.retry_from(now, Step::Status, Failure::Incomplete)
            }
            (Err(failure), _) => Err(failure),
        }
    }

    /// Goes back to `step` after a pause, or fails with `failure` once the retries have cost more
    /// than [`MAX_RETRY_COST`].
    fn retry_from(
        &mut self,
        now: Instant,
        step: Step,
        failure: Failure,
    ) -> Result<Option<ManagementOutcome>, Failure> {
        self.retry_cost += if step == self.step { 1 } else { RESTART_COST };
        let pause = BUSY_PAUSE * u64::from(1 + self.retry_cost % RESTART_COST / 8);
        (self.step, self.due) = (step, now + pause);
        if self.retry_cost > MAX_RETRY_COST {
            Err(failure)
        } else {
            Ok(None)
        }
    }

    /// Handles the gateway's status, which either finishes the job or starts its commands.
    fn handle_status(
        &mut self,
        now: Instant,
        status: Status,
    ) -> Result<Option<ManagementOutcome>, Failure> {
        self.installed = status.access_list;
        let (digest, changed) = (
            status.access_list.map(|it| it.digest),
            self.step == Step::Confirm,
        );
        Ok(match &self.job {
            ManagementJob::Status => Some(ManagementOutcome::Status(status)),
            ManagementJob::InstallAccessList(access_list)
                if digest == Some(sha256(&[access_list])) =>
            {
                Some(ManagementOutcome::Installed { changed })
            }
            ManagementJob::InstallAccessList(_) if changed => {
                return self.retry_from(now, Step::Confirm, Failure::Incomplete);
            }
            ManagementJob::ReadAccessList if digest.is_none() => {
                Some(ManagementOutcome::AccessList(None))
            }
            _ => {
                self.step = Step::SendCommand(0);
                self.downloaded.clear();
                None
            }
        })
    }

    /// Handles the successful reply to the command at `offset`.
    fn handle_command_reply(
        &mut self,
        now: Instant,
        offset: usize,
        body: &[u8],
    ) -> Result<Option<ManagementOutcome>, Failure> {
        // Progress clears the cost of repeated steps, but not that of starting over.
        self.retry_cost -= self.retry_cost % RESTART_COST;
        self.step = match &self.job {
            ManagementJob::InstallAccessList(access_list) if offset == access_list.len() => {
                Step::Confirm
            }
            ManagementJob::InstallAccessList(access_list) => {
                Step::SendCommand(access_list.len().min(offset + CHUNK_LEN))
            }
            ManagementJob::ReadAccessList
                if body.len() == CHUNK_LEN && offset < trust::access_list::MAX_LEN =>
            {
                self.downloaded.extend(body);
                Step::SendCommand(self.downloaded.len())
            }
            ManagementJob::ReadAccessList => {
                self.downloaded.extend(body);
                if self
                    .installed
                    .is_some_and(|it| it.digest == sha256(&[&self.downloaded]))
                {
                    return Ok(Some(ManagementOutcome::AccessList(Some(std::mem::take(
                        &mut self.downloaded,
                    )))));
                }
                return self.retry_from(now, Step::Status, Failure::Incomplete);
            }
            ManagementJob::ListNodes { .. } | ManagementJob::Multicast { .. } => {
                return Ok(Some(ManagementOutcome::Reply(body.into())));
            }
            ManagementJob::ListWaiting | ManagementJob::Status => {
                let reader = &mut Reader::new(body);
                let candidates = std::iter::from_fn(|| JoinCandidate::read(reader).ok());
                return Ok(Some(ManagementOutcome::Waiting(candidates.collect())));
            }
        };
        Ok(None)
    }
}
