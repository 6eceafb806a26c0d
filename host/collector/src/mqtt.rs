//! Publishes stored readings to an MQTT broker, at least once each.
//!
//! The output's cursor moves only when the broker has accepted a whole batch, so a failure repeats
//! one batch at most. The protocol is MQTT 5, because in earlier versions a broker acknowledges
//! even a message that it refuses.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, Packet, PubAckReason};
use rumqttc::v5::{Client, ClientError, Connection, ConnectionError, Event, MqttOptions};
use rumqttc::{NetworkOptions, Outgoing};

use crate::metrics::Counters;
use crate::output::Output;
use crate::{Broker, Error, Row};

/// Messages in flight. Mosquitto's own default limit is the same.
const BATCH: u16 = 20;
/// A broker that says nothing for this long, with messages in flight, counts as gone.
const ACK_TIMEOUT: Duration = Duration::from_secs(10);
/// An idle connection is closed well within MQTT's keep-alive time, so it never needs a ping.
const LINGER: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the broker refused the login ({0:?}); check the user and LORA_ICN_MQTT_PASSWORD")]
    Login(ConnectReturnCode),
    #[error(
        "the broker refused a message (NotAuthorized); let this user publish to {0}/# in its access list"
    )]
    Denied(String),
    #[error("the broker refused a message ({0:?})")]
    Refused(PubAckReason),
    #[error("{0}; check that the broker runs and speaks MQTT 5")]
    Connection(Box<ConnectionError>),
    #[error(transparent)]
    Client(#[from] Box<ClientError>),
    #[error("no answer for {} s", ACK_TIMEOUT.as_secs())]
    Timeout,
    #[error(transparent)]
    Database(#[from] Error),
}

impl From<ConnectionError> for Failure {
    fn from(error: ConnectionError) -> Self {
        use ConnectReturnCode::{BadUserNamePassword, Banned, NotAuthorized};
        match error {
            ConnectionError::ConnectionRefused(
                code @ (BadUserNamePassword | Banned | NotAuthorized),
            ) => Self::Login(code),
            error => Self::Connection(error.into()),
        }
    }
}

struct Session {
    client: Client,
    connection: Connection,
}

impl Session {
    /// Returns once the broker has accepted the login.
    fn connect(broker: &Broker) -> Result<Self, Failure> {
        // A broker drops a client when another connects under the same id. So the id is random, and
        // not kept in the database, whose copies would share it.
        let id = format!("loraicn{:016x}", RandomState::new().hash_one(()));
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        let mut options = MqttOptions::new(id, &broker.host, broker.port);
        options
            .set_outgoing_inflight_upper_limit(BATCH)
            .set_connection_timeout(2 * ACK_TIMEOUT.as_secs())
            .set_network_options(network);
        if let Some(user) = &broker.user {
            options.set_credentials(user, broker.password.clone().unwrap_or_default());
        }
        let (client, connection) = Client::new(options, BATCH.into());
        let mut session = Self { client, connection };
        while !matches!(session.event()?, Event::Incoming(Packet::ConnAck(_))) {}
        Ok(session)
    }

    /// Succeeds only if the broker has accepted every row.
    fn publish(&mut self, topic: &str, rows: &[Row]) -> Result<(), Failure> {
        for row in rows {
            let topic = format!("{topic}/{}/{}/{}", row.site, row.node, row.stream);
            self.client
                .try_publish(topic, QoS::AtLeastOnce, false, row.to_json())
                .map_err(Box::new)?;
        }
        let mut awaited = rows.len();
        while awaited > 0 {
            match self.event() {
                Ok(event) => awaited -= usize::from(is_acceptance(&event, topic)?),
                Err(failure) => {
                    // Mosquitto can close the connection right after a refusal. The client then
                    // reports the closing first, and the refusal that explains it is still queued.
                    for event in &self.connection.eventloop.state.events {
                        is_acceptance(event, topic)?;
                    }
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    fn close(mut self) -> Result<(), Failure> {
        self.client.try_disconnect().map_err(Box::new)?;
        while self.event()? != Event::Outgoing(Outgoing::Disconnect) {}
        Ok(())
    }

    fn event(&mut self) -> Result<Event, Failure> {
        let event = self.connection.recv_timeout(ACK_TIMEOUT);
        Ok(event.map_err(|_| Failure::Timeout)??)
    }
}

/// Whether an event says that the broker has accepted a message. A refusal is an error.
fn is_acceptance(event: &Event, topic: &str) -> Result<bool, Failure> {
    let Event::Incoming(Packet::PubAck(answer)) = event else {
        return Ok(false);
    };
    match answer.reason {
        PubAckReason::Success | PubAckReason::NoMatchingSubscribers => Ok(true),
        PubAckReason::NotAuthorized => Err(Failure::Denied(topic.into())),
        reason => Err(Failure::Refused(reason)),
    }
}

pub(crate) struct Publisher {
    output: Output,
    broker: Broker,
    /// The last row that the broker has accepted.
    cursor: i64,
    /// The last row that has been sent. After a failure, the rows up to it go one at a time, so
    /// that a message which the broker keeps refusing does not make its whole batch repeat.
    sent: i64,
    session: Option<Session>,
    /// Why the last attempt failed, as it was logged.
    failure: Option<String>,
    counters: Arc<Counters>,
}

impl Publisher {
    pub(crate) fn new(path: &Path, broker: Broker, counters: Arc<Counters>) -> Result<Self, Error> {
        let output = Output::start(path, "mqtt", &broker.target(), broker.from)?;
        Ok(Self {
            cursor: output.cursor()?,
            sent: 0,
            output,
            broker,
            session: None,
            failure: None,
            counters,
        })
    }

    /// Publishes until the sender of `news`, which signals each commit, is dropped.
    pub(crate) fn run(mut self, news: &Receiver<()>) {
        // The login is tried even with nothing to publish, so that a wrong one shows at once.
        let (mut pause, mut must_connect) = (FIRST_PAUSE, true);
        loop {
            match self.publish_batch(must_connect) {
                Err(failure) => {
                    self.note_failure(&failure);
                    thread::sleep(pause);
                    (pause, must_connect) = (LONGEST_PAUSE.min(2 * pause), true);
                }
                Ok(true) => (pause, must_connect) = (FIRST_PAUSE, false),
                Ok(false) => match news.recv_timeout(LINGER) {
                    Ok(()) => {}
                    // Nothing is in flight, so a failure to say goodbye loses nothing.
                    Err(RecvTimeoutError::Timeout) => drop(self.session.take().map(Session::close)),
                    Err(RecvTimeoutError::Disconnected) => return,
                },
            }
        }
    }

    /// False if there was nothing to do.
    fn publish_batch(&mut self, must_connect: bool) -> Result<bool, Failure> {
        let limit = if self.cursor < self.sent { 1 } else { BATCH };
        let rows = self.output.rows_after(self.cursor, limit)?;
        if rows.is_empty() && !must_connect {
            return Ok(false);
        }
        // A failure drops the session, and the next attempt makes a new one.
        let session = self.session.take();
        let mut session = session.map_or_else(|| Session::connect(&self.broker), Ok)?;
        let last = rows.last().map_or(self.cursor, |row| row.id);
        self.sent = self.sent.max(last);
        session.publish(&self.broker.topic, &rows)?;
        (self.session, self.cursor) = (Some(session), last);
        let published = &self.counters.mqtt_published;
        published.fetch_add(rows.len() as u64, Relaxed);
        self.output.record_success(self.cursor)?;
        if self.failure.take().is_some() {
            tracing::info!("publishing to the broker again");
        }
        Ok(true)
    }

    fn note_failure(&mut self, failure: &Failure) {
        self.counters.mqtt_failures.fetch_add(1, Relaxed);
        let text = failure.to_string();
        // If the database cannot be written, the writer reports that, and the next attempt retries.
        let _ = self.output.record_failure(&text);
        if self.failure.as_ref() != Some(&text) {
            tracing::warn!(
                "cannot publish to {}: {text}. Readings wait in the database until the broker \
                 takes them",
                self.broker.target()
            );
        }
        self.failure = Some(text);
    }
}
