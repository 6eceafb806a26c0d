//! Sending one object to many nodes, through each of a site's gateways.

mod audience;
mod channel;
mod object;

use std::collections::BTreeMap;

use control::Message;
use control::feed::{Fed, Listener, Relayed, Survey};
use icn_dsme::bytes::Reader;
use icn_dsme::{Error, Label};
use micros::{Duration, Instant};
use oorandom::Rand64;
use trust::{PublicKey, SecretKey};

use self::audience::Audience;
pub use self::audience::Progress;
use self::channel::Channel;
pub use self::object::{Estimate, Object, ObjectError};
use crate::{Job, ManageError, Manager, Outcome};

/// When no gateway has answered for this long, on the host's clock, sending ends.
const OUTAGE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishEvent {
    /// A gateway does not answer. Unless that is at the start, it is tried again.
    Trouble(Label, ManageError),
    /// Nothing is on the air yet.
    Estimated(Estimate),
    Node(Label, Progress),
    Finished(Result<BTreeMap<Label, Progress>, PublishError>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    #[error(transparent)]
    Gateway(#[from] ManageError),
    #[error("no node is registered: wait for them to join")]
    Nobody,
    #[error("the gateway's slots do not hold a full frame: give it a schedule with a higher SO")]
    ShortFrames,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    /// With the nodes of the pages so far.
    Listing(BTreeMap<Label, Listener>),
    /// Listed for the first time, while other gateways are not.
    Listed,
    Feeding,
    /// Its beacons are to stop announcing.
    Closing,
    Over,
}

#[derive(Debug)]
struct Link {
    name: Label,
    manager: Manager,
    step: Step,
    channel: Channel,
    /// The gateway's clock at its last reply, and the time since the start by it.
    uptime: Option<Duration>,
    elapsed: Duration,
    is_in_trouble: bool,
}

#[derive(Debug)]
pub struct Publisher {
    object: Object,
    session: u16,
    /// Empty: every node that is registered at the start.
    wanted: Vec<Label>,
    links: Vec<Link>,
    audience: Audience,
    has_started: bool,
    last_reply: Instant,
    error: Option<PublishError>,
    is_over: bool,
}

impl Publisher {
    /// `secret` is the site's key. Without `nodes`, the object is for all that are registered.
    /// `seed` must differ from run to run.
    pub fn new(
        (site, secret): (Label, SecretKey),
        gateways: impl IntoIterator<Item = (Label, PublicKey)>,
        object: Object,
        nodes: Vec<Label>,
        seed: u64,
    ) -> Self {
        let mut random = Rand64::new(seed.into());
        let session = random.rand_u64() as u16;
        let link = |gateway: (Label, PublicKey)| Link {
            name: gateway.0.clone(),
            manager: Manager::new(
                site.clone(),
                secret.clone(),
                gateway,
                Job::Nodes { from: 0 },
                random.rand_u64(),
            ),
            step: Step::Listing(BTreeMap::new()),
            channel: Channel::default(),
            uptime: None,
            elapsed: Duration::ZERO,
            is_in_trouble: false,
        };
        Self {
            links: gateways.into_iter().map(link).collect(),
            object,
            session,
            wanted: nodes,
            audience: Audience::default(),
            has_started: false,
            last_reply: Instant::ZERO,
            error: None,
            is_over: false,
        }
    }

    /// Takes any packet from the forwarder. Poll next.
    pub fn receive(&mut self, now: Instant, wire: &[u8]) {
        (self.links.iter_mut()).any(|link| link.manager.receive(now, wire));
    }

    /// Does what is due, and says when to call again. Take the events before the packets: after
    /// [`PublishEvent::Estimated`] the first frames are among those.
    pub fn poll(&mut self, now: Instant) -> Instant {
        let mut deadline = Instant::NEVER;
        for at in 0..self.links.len() {
            deadline = deadline.min(self.links[at].manager.poll(now));
            if let Some(result) = self.links[at].manager.take_result() {
                self.on_result(now, at, result);
                deadline = now;
            }
        }
        let all = |is: fn(&Step) -> bool| self.links.iter().all(|link| is(&link.step));
        if all(|step| *step == Step::Over) && !self.is_over {
            let targets = self.audience.targets.iter();
            let nodes = targets.map(|(node, it)| (node.clone(), it.progress));
            let error = (self.error).or((!self.has_started).then_some(PublishError::Nobody));
            let result = error.map_or(Ok(nodes.collect()), Err);
            self.audience
                .events
                .push_back(PublishEvent::Finished(result));
            self.is_over = true;
        } else if all(|step| matches!(step, Step::Listed | Step::Over)) && !self.is_over {
            self.start(now);
            deadline = now;
        }
        deadline
    }

    pub fn pop_packet(&mut self) -> Option<Vec<u8>> {
        (self.links.iter_mut()).find_map(|link| link.manager.pop_packet())
    }

    pub fn pop_event(&mut self) -> Option<PublishEvent> {
        self.audience.events.pop_front()
    }

    /// The blocks sent, and those that are known to be needed.
    pub fn position(&self) -> (u64, u64) {
        let channels = self.links.iter().map(|link| &link.channel);
        let sum = |of: fn(&Channel) -> u32| channels.clone().map(|it| u64::from(of(it))).sum();
        (sum(|it| it.cursor), sum(|it| it.end))
    }

    /// Has the gateways stop, and then finishes with the nodes as they are.
    pub fn stop(&mut self, now: Instant) {
        for link in &mut self.links {
            if link.uptime.is_none() || link.is_in_trouble {
                link.end();
            } else if link.step != Step::Over {
                let (announcement, frames) = (Vec::new(), Vec::new());
                link.manager.go_on(
                    Job::Feed {
                        announcement,
                        frames,
                    },
                    now,
                );
                link.step = Step::Closing;
            }
        }
    }

    fn fail(&mut self, now: Instant, error: PublishError) {
        self.error = Some(error);
        self.stop(now);
    }

    /// Every gateway has said who is there, or has not answered.
    fn start(&mut self, now: Instant) {
        let mut estimate = Estimate::default();
        for link in self.links.iter().filter(|link| link.step == Step::Listed) {
            let Channel {
                survey, present, ..
            } = &link.channel;
            if usize::from(survey.max_payload) < Message::MAX_FEED {
                return self.fail(now, PublishError::ShortFrames);
            }
            let is_wanted =
                |it: &&Listener| self.wanted.is_empty() || self.wanted.contains(&it.node);
            let mut longest = None;
            for listener in present.values().filter(is_wanted) {
                let rest = Duration::from_secs(listener.rest_s.into());
                self.audience
                    .invite(listener.node.clone(), Progress::Invited, rest);
                longest = longest.max(Some(rest));
            }
            longest.inspect(|&rest| estimate.add(&self.object, survey, rest));
        }
        estimate.nodes = self.audience.targets.len();
        if estimate.nodes == 0 && self.wanted.is_empty() {
            return self.fail(now, PublishError::Nobody);
        }
        for node in &self.wanted {
            if !self.audience.targets.contains_key(node) {
                (self.audience).invite(node.clone(), Progress::Absent, Duration::ZERO);
            }
        }
        (self.has_started, self.error) = (true, None);
        self.audience
            .events
            .push_back(PublishEvent::Estimated(estimate));
        for at in 0..self.links.len() {
            if self.links[at].step == Step::Listed {
                self.links[at]
                    .channel
                    .invite(&mut self.audience, &self.object);
                self.go_on(at, now);
            }
        }
    }

    fn on_result(&mut self, now: Instant, at: usize, result: Result<Outcome, ManageError>) {
        let malformed = ManageError::Refused(trust::manage::Failure::Malformed);
        let outcome = result.and_then(|outcome| match outcome {
            Outcome::Reply(body) => {
                (self.on_reply(now, at, &mut Reader::new(&body))).or(Err(malformed))
            }
            _ => Err(malformed),
        });
        let link = &mut self.links[at];
        let was_in_trouble = std::mem::replace(&mut link.is_in_trouble, outcome.is_err());
        let Err(error) = outcome else {
            return self.last_reply = now;
        };
        if link.step == Step::Closing {
            return link.end();
        }
        if !was_in_trouble {
            let event = PublishEvent::Trouble(link.name.clone(), error);
            self.audience.events.push_back(event);
        }
        if !self.has_started {
            link.end();
            self.error = Some(error.into());
        } else if matches!(error, ManageError::Refused(_)) || now - self.last_reply > OUTAGE {
            self.fail(now, error.into());
        } else {
            self.go_on(at, now);
        }
    }

    fn on_reply(&mut self, now: Instant, at: usize, body: &mut Reader<'_>) -> Result<(), Error> {
        let (link, audience) = (&mut self.links[at], &mut self.audience);
        let channel = &mut link.channel;
        match &mut link.step {
            Step::Listing(nodes) => {
                channel.survey = Survey::read(body)?;
                let page = Vec::from_iter(std::iter::from_fn(|| Listener::read(body).ok()));
                if let Some(from) = page.last().and_then(|it| it.device.0.checked_add(1)) {
                    nodes.extend(page.into_iter().map(|it| (it.node.clone(), it)));
                    link.manager.go_on(Job::Nodes { from }, now);
                    return Ok(());
                }
                channel.present = std::mem::take(nodes);
                link.step = Step::Listed;
                if self.has_started {
                    channel.call_roll(audience, &self.object, self.session);
                    self.go_on(at, now);
                }
            }
            Step::Feeding => {
                let fed = Fed::read(body)?;
                channel
                    .frames
                    .drain(..channel.frames.len().min(fed.taken.into()));
                let before = link.uptime.replace(fed.uptime).unwrap_or(fed.uptime);
                link.elapsed += fed.uptime - before;
                audience.elapsed = audience.elapsed.max(link.elapsed);
                if fed.uptime < before {
                    link.elapsed = audience.elapsed;
                    channel.invite(audience, &self.object);
                }
                while let Ok(Relayed { node, report }) = Relayed::read(body) {
                    if report.session == self.session
                        && audience.on_report(&node, &report, self.object.layout())
                    {
                        channel.on_report(audience, &report, &self.object);
                    }
                }
                audience.give_up_on_the_silent(self.object.manifest.kind);
                self.go_on(at, now + fed.pause);
            }
            _ => link.end(),
        }
        Ok(())
    }

    /// Gives a gateway its next command.
    fn go_on(&mut self, at: usize, when: Instant) {
        if !self
            .audience
            .targets
            .values()
            .any(|it| it.progress.is_open())
        {
            return self.stop(when);
        }
        // Neighbours' feeds have the same times, so they take turns.
        let blocks_others = |link: &Link| {
            let is_busy = !link.is_in_trouble && link.channel.is_streaming(&self.audience);
            is_busy && link.channel.survey.has_neighbours
        };
        let may_stream = !self.links[at].channel.survey.has_neighbours
            || !self.links[..at].iter().any(blocks_others);
        let link = &mut self.links[at];
        link.channel
            .fill(&mut self.audience, &self.object, may_stream);
        let is_roll_due = link.channel.roll_due <= self.audience.elapsed;
        let job = if is_roll_due && link.channel.frames.is_empty() {
            link.step = Step::Listing(BTreeMap::new());
            Job::Nodes { from: 0 }
        } else {
            link.step = Step::Feeding;
            Job::Feed {
                announcement: channel::frame(&Message::Announcement {
                    session: self.session,
                }),
                frames: link.channel.batch(),
            }
        };
        link.manager.go_on(job, when);
    }
}

impl Link {
    fn end(&mut self) {
        self.manager.go_on(Job::Status, Instant::NEVER);
        self.step = Step::Over;
    }
}
