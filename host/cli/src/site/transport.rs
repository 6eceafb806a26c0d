//! Runs management jobs on a site's gateways, through forwarders or over a serial line.

use anyhow::{Result, anyhow, bail};
use icn_dsme::Label;
use lora_icn_client::{ManageError, ManagementJob, ManagementOutcome, Manager};
use lora_icn_site::Site;
use micros::Instant;
use ndn::FaceId;
use tracing::warn;
use trust::manage::JoinCandidate;

use crate::faces::{Event, Faces, Uri};
use crate::process::{Clock, random_seed};
use crate::serial::ethos_line::{EthosLine, LineEvent};

/// The connection that carries packets to and from gateways.
pub(crate) enum GatewayTransport {
    /// Faces to one or more forwarders.
    Network(Faces, Vec<FaceId>),
    /// The serial line of a single gateway.
    Serial(Box<EthosLine>),
}

impl GatewayTransport {
    /// Connects to the forwarders, and fails if none can be reached. A connection that is lost
    /// later is made again.
    pub(crate) async fn connect(uris: &[Uri]) -> Result<Self> {
        let (mut faces, mut ids, mut failures) = (Faces::new(), Vec::new(), Vec::new());
        for uri in uris {
            match faces.connect_and_keep(uri).await {
                Ok(face) => {
                    while !matches!(faces.next().await, (id, Event::Up(_)) if id == face) {}
                    ids.push(face);
                }
                Err(error) => failures.push(format!("cannot reach {uri}: {error}")),
            }
        }
        if ids.is_empty() {
            let failures = failures.join("; ");
            bail!("{failures}. Start `lora-icn bridge` there, or give --via its address");
        }
        failures.iter().for_each(|failure| warn!("{failure}"));
        Ok(Self::Network(faces, ids))
    }

    /// Sends a packet on every face.
    pub(crate) fn send(&mut self, packet: &[u8]) {
        match self {
            Self::Network(faces, ids) => {
                ids.iter().for_each(|&id| _ = faces.send(id, packet.into()))
            }
            Self::Serial(line) => line.send(packet),
        }
    }

    /// Waits for the next packet. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Vec<u8> {
        self.next_with_face().await.1
    }

    async fn next_with_face(&mut self) -> (Option<FaceId>, Vec<u8>) {
        loop {
            match self {
                Self::Network(faces, _) => {
                    if let (face, Event::Packet(packet)) = faces.next().await {
                        return (Some(face), packet);
                    }
                }
                Self::Serial(line) => {
                    if let LineEvent::Packet { packet, .. } = line.next().await {
                        return (None, packet);
                    }
                }
            }
        }
    }

    /// Runs one job on each of the named gateways concurrently, and returns the results in the
    /// order of `jobs`.
    pub(super) async fn run(
        &mut self,
        site: &Site,
        jobs: impl IntoIterator<Item = (Label, ManagementJob)>,
    ) -> Vec<(Label, Result<ManagementOutcome, ManageError>)> {
        let mut running = Vec::from_iter(jobs.into_iter().map(|job| RunningJob::new(site, job)));
        let clock = Clock::start();
        loop {
            let mut due = Instant::NEVER;
            for run in running.iter_mut().filter(|run| run.result.is_none()) {
                due = due.min(run.manager.poll(clock.now()));
                run.result = run.manager.poll_result();
                let Some(packet) = run.manager.poll_transmit() else {
                    continue;
                };
                match (&mut *self, run.face.take()) {
                    (Self::Network(faces, _), Some(face)) => _ = faces.send(face, packet),
                    _ => self.send(&packet),
                }
            }
            if running.iter().all(|run| run.result.is_some()) {
                let results = running.into_iter();
                return Vec::from_iter(results.filter_map(|run| Some((run.gateway, run.result?))));
            }
            tokio::select! {
                (face, packet) = self.next_with_face() => {
                    for run in &mut running {
                        if run.manager.handle_packet(clock.now(), &packet) {
                            run.face = face;
                        }
                    }
                }
                () = clock.sleep_until(due) => {}
            }
        }
    }
}

/// The state of one gateway's job.
struct RunningJob {
    gateway: Label,
    manager: Manager,
    /// The face on which the last reply arrived. The next Interest is sent there alone, so that it
    /// does not load the other gateways' serial lines. If it gets no reply, the retransmission goes
    /// to every face.
    face: Option<FaceId>,
    result: Option<Result<ManagementOutcome, ManageError>>,
}

impl RunningJob {
    fn new(site: &Site, (gateway, job): (Label, ManagementJob)) -> Self {
        let (name, secret) = (site.name.clone(), site.secret().clone());
        let record = (gateway.clone(), site.gateways[&gateway]);
        Self {
            gateway,
            manager: Manager::new(name, secret, record, job, random_seed()),
            face: None,
            result: None,
        }
    }
}

/// Returns the nodes that have asked to join through this gateway, and that its access list does
/// not admit.
pub(crate) async fn waiting_nodes(
    site: &Site,
    transport: &mut GatewayTransport,
    gateway: &Label,
) -> Result<Vec<JoinCandidate>> {
    match transport
        .run(site, [(gateway.clone(), ManagementJob::ListWaiting)])
        .await
        .pop()
    {
        Some((_, Ok(ManagementOutcome::Waiting(candidates)))) => Ok(candidates),
        Some((_, Err(error))) => Err(error.into()),
        other => Err(anyhow!("it answered with {other:?}")),
    }
}
