//! Publishes stored readings to an MQTT broker, at least once each.
//!
//! The database is the queue: a cursor in it moves only when the broker has acknowledged a whole
//! batch. So an outage of any length costs no memory, and repeats one batch at most.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use hyper::Uri;
use rumqttc::{Client, Connection, Event, MqttOptions, Outgoing, Packet, QoS};

use crate::metrics::Counters;
use crate::row::{self, Row};
use crate::{Database, Error};

/// Messages in flight. Mosquitto's own default limit is the same.
const BATCH: u16 = 20;
/// A broker that says nothing for this long, with messages in flight, counts as gone.
const PATIENCE: Duration = Duration::from_secs(10);
/// An idle connection is closed well within MQTT's keep-alive time, so it never needs a ping.
const LINGER: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Above the JSON of the largest NDN packet, with every byte of it escaped.
const LONGEST_MESSAGE: usize = 128 * 1024;

/// Where to publish: `mqtt://[USER@]HOST[:PORT][/TOPIC]`.
#[derive(Clone)]
pub struct Broker {
    host: String,
    port: u16,
    topic: String,
    user: Option<String>,
    password: String,
}

/// Text that does not name a broker.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BrokerError {
    #[error("write mqtt://[USER@]HOST[:PORT][/TOPIC], such as mqtt://localhost")]
    Form,
    #[error("TLS is not built in; publish to a mosquitto on this host, and let it bridge over TLS")]
    Tls,
    #[error("other users can read a command line; put the password in LORA_ICN_MQTT_PASSWORD")]
    Password,
    #[error("a topic to publish under may not hold +, # or ?, nor begin with $")]
    Topic,
}

impl FromStr for Broker {
    type Err = BrokerError;

    fn from_str(text: &str) -> Result<Self, BrokerError> {
        let uri: Uri = text.parse().map_err(|_| BrokerError::Form)?;
        let authority = match (
            uri.scheme_str().map(str::to_lowercase).as_deref(),
            uri.authority(),
        ) {
            (Some("mqtt" | "tcp"), Some(authority)) if !authority.host().is_empty() => authority,
            (Some("mqtts" | "ssl"), _) => return Err(BrokerError::Tls),
            _ => return Err(BrokerError::Form),
        };
        let user = authority.as_str().rsplit_once('@').map(|(user, _)| user);
        if user.is_some_and(|user| user.contains(':')) {
            return Err(BrokerError::Password);
        }
        let topic = uri.path().trim_matches('/');
        if text.contains(['#', '?']) || topic.contains('+') || topic.starts_with('$') {
            return Err(BrokerError::Topic);
        }
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str().ends_with(authority.host()) => 1883,
            None => return Err(BrokerError::Form),
        };
        Ok(Self {
            host: authority.host().into(),
            port,
            topic: if topic.is_empty() { "lora-icn" } else { topic }.into(),
            user: user.map(String::from),
            password: String::new(),
        })
    }
}

impl Broker {
    /// Sets the password that goes with the user's name.
    pub fn with_password(self, password: String) -> Self {
        Self { password, ..self }
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Connection(#[from] Box<rumqttc::ConnectionError>),
    #[error(transparent)]
    Client(#[from] rumqttc::ClientError),
    #[error("no answer for {} s", PATIENCE.as_secs())]
    Silence,
    #[error(transparent)]
    Database(#[from] Error),
}

struct Session {
    client: Client,
    connection: Connection,
}

impl Session {
    fn new(broker: &Broker, client_id: &str) -> Self {
        let mut options = MqttOptions::new(client_id, &broker.host, broker.port);
        options
            .set_inflight(BATCH)
            .set_max_packet_size(LONGEST_MESSAGE, LONGEST_MESSAGE);
        if let Some(user) = &broker.user {
            options.set_credentials(user, &broker.password);
        }
        let (client, mut connection) = Client::new(options, BATCH.into());
        connection.eventloop.network_options.set_tcp_nodelay(true);
        Self { client, connection }
    }

    fn publish(&mut self, topic: &str, rows: &[Row]) -> Result<(), Failure> {
        for row in rows {
            let topic = format!("{topic}/{}/{}/{}", row.site, row.node, row.stream);
            self.client
                .try_publish(topic, QoS::AtLeastOnce, false, row.to_json())?;
        }
        for _ in rows {
            while !matches!(self.event()?, Event::Incoming(Packet::PubAck(_))) {}
        }
        Ok(())
    }

    fn close(mut self) -> Result<(), Failure> {
        self.client.try_disconnect()?;
        while self.event()? != Event::Outgoing(Outgoing::Disconnect) {}
        Ok(())
    }

    fn event(&mut self) -> Result<Event, Failure> {
        let event = self.connection.recv_timeout(PATIENCE);
        Ok(event.map_err(|_| Failure::Silence)?.map_err(Box::new)?)
    }
}

pub(crate) struct Publisher {
    database: Database,
    broker: Broker,
    client_id: String,
    /// The last row that the broker has acknowledged.
    cursor: i64,
    session: Option<Session>,
    counters: Arc<Counters>,
}

impl Publisher {
    pub(crate) fn new(
        database: Database,
        broker: Broker,
        counters: Arc<Counters>,
    ) -> Result<Self, Error> {
        // A cursor that is lost in a power cut only repeats some messages.
        database.sql.pragma_update(None, "synchronous", "NORMAL")?;
        let (client_id, cursor) = database.sql.query_row(
            "SELECT 'loraicn' || id, mqtt_cursor FROM collector",
            [],
            |row| row.try_into(),
        )?;
        Ok(Self {
            database,
            broker,
            client_id,
            cursor,
            session: None,
            counters,
        })
    }

    /// Publishes until the sender of `news`, which signals each commit, is dropped.
    pub(crate) fn run(mut self, news: &Receiver<()>) {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Err(failure) = self.catch_up(&mut pause) {
                self.counters.mqtt_failures.fetch_add(1, Relaxed);
                if pause == FIRST_PAUSE {
                    let Broker { host, port, .. } = &self.broker;
                    tracing::warn!(
                        "cannot publish to {host}:{port}: {failure}; \
                         readings wait in the database until the broker takes them"
                    );
                }
                self.session = None;
                thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
                continue;
            }
            match news.recv_timeout(LINGER) {
                Ok(()) => {}
                // Nothing is in flight, so a failure to say goodbye loses nothing.
                Err(RecvTimeoutError::Timeout) => drop(self.session.take().map(Session::close)),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn catch_up(&mut self, pause: &mut Duration) -> Result<(), Failure> {
        loop {
            let rows = self.next_batch()?;
            let Some(last) = rows.last() else {
                return Ok(());
            };
            let connect = || Session::new(&self.broker, &self.client_id);
            self.session
                .get_or_insert_with(connect)
                .publish(&self.broker.topic, &rows)?;
            self.cursor = last.id;
            self.counters
                .mqtt_published
                .fetch_add(rows.len() as u64, Relaxed);
            let save = "UPDATE collector SET mqtt_cursor = ?";
            self.database
                .sql
                .execute(save, [self.cursor])
                .map_err(Error::from)?;
            if std::mem::replace(pause, FIRST_PAUSE) != FIRST_PAUSE {
                tracing::info!("publishing to the broker again");
            }
        }
    }

    fn next_batch(&self) -> Result<Vec<Row>, Error> {
        let query = format!(
            "{} WHERE samples.id > ? ORDER BY samples.id LIMIT ?",
            row::select("samples")
        );
        let mut query = self.database.sql.prepare_cached(&query)?;
        let rows = query.query_map((self.cursor, BATCH), Row::from_sql)?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_address_has_defaults_for_all_but_the_host() {
        let parts = |text: &str| {
            let broker: Broker = text.parse().unwrap();
            format!(
                "{:?} {} {} {}",
                broker.user, broker.host, broker.port, broker.topic
            )
        };
        assert_eq!(parts("mqtt://localhost"), "None localhost 1883 lora-icn");
        assert_eq!(
            parts("MQTT://me@[::1]:18/a/b/"),
            "Some(\"me\") [::1] 18 a/b"
        );
    }

    #[test]
    fn a_bad_broker_address_is_refused_with_the_remedy() {
        for (text, remedy) in [
            ("localhost", "write mqtt://"),
            ("mqtt://localhost:99999", "write mqtt://"),
            ("mqtts://localhost", "bridge over TLS"),
            ("mqtt://me:secret@localhost", "LORA_ICN_MQTT_PASSWORD"),
            ("mqtt://localhost/a/#", "may not hold"),
            ("mqtt://localhost/+/a", "may not hold"),
        ] {
            let error = text.parse::<Broker>().err().unwrap().to_string();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
