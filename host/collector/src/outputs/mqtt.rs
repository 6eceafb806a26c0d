//! Publishes each reading to an MQTT broker as a JSON message, at least once.
//!
//! The protocol is MQTT 5, because in earlier versions a broker acknowledges even a message that it
//! refuses.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::str::FromStr;
use std::time::Duration;

use hyper::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{ConnectReturnCode, Packet, PubAckReason};
use rumqttc::v5::{self, Client, ClientError, Connection, ConnectionError, Event};
use rumqttc::{NetworkOptions, Outgoing};
use tracing::warn;

use super::{Delivery, Output, Queue};
use crate::reading::Row;
use crate::time::Utc;

/// The most messages in flight. Mosquitto's default limit is the same.
const MAX_BATCH: u16 = 20;
/// How long the broker may stay silent, with messages in flight, before it counts as gone.
const ACK_TIMEOUT: Duration = Duration::from_secs(10);
const PASSWORD_VARIABLE: &str = "LORA_ICN_MQTT_PASSWORD";

#[derive(clap::Args)]
pub(super) struct MqttOptions {
    /// Publish to mqtt://[USER@]HOST[:PORT][/TOPIC], with the password in LORA_ICN_MQTT_PASSWORD
    #[arg(long, value_name = "URL", requires = "db")]
    mqtt: Option<Broker>,
    /// Publish again what was received since TIME (as for `export --from`), or `all`
    #[arg(long, value_name = "TIME", requires = "mqtt", value_parser = Utc::parse_replay_start)]
    mqtt_from: Option<Utc>,
}

/// The output to an MQTT broker.
pub(super) struct Mqtt {
    broker: Broker,
    replay_from: Option<Utc>,
    session: Option<Session>,
}

impl Output for Mqtt {
    const DELIVERY: Delivery = Delivery::Queued(Queue {
        name: "mqtt",
        server: "broker",
        max_batch: MAX_BATCH,
    });

    type Options = MqttOptions;

    fn from_options(options: MqttOptions) -> Option<Self> {
        let mut broker = options.mqtt?;
        if broker.password.is_some() {
            warn!("other users can read a command line; put the password in {PASSWORD_VARIABLE}");
        } else {
            broker.password = std::env::var(PASSWORD_VARIABLE).ok();
        }
        Some(Self {
            broker,
            replay_from: options.mqtt_from,
            session: None,
        })
    }

    fn send(&mut self, rows: &[Row]) -> io::Result<()> {
        // A failure drops the session, and the next attempt makes a new one.
        let session = self.session.take();
        let session = session.map_or_else(|| Session::connect(&self.broker), Ok);
        let mut session = session.map_err(io::Error::other)?;
        (session.publish(&self.broker.topic, rows)).map_err(io::Error::other)?;
        self.session = Some(session);
        Ok(())
    }

    fn target(&self) -> String {
        self.broker.target()
    }

    fn replay_from(&self) -> Option<Utc> {
        self.replay_from
    }

    /// Closes the connection. This happens well within MQTT's keep-alive time, so no ping is ever
    /// needed.
    fn handle_idle(&mut self) {
        // Nothing is in flight, so a failure to disconnect cleanly loses nothing.
        let _ = self.session.take().map(Session::close);
    }
}

/// Why messages could not be published.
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

/// A connection to the broker, after a successful login.
struct Session {
    client: Client,
    connection: Connection,
}

impl Session {
    /// Connects, and waits until the broker has accepted the login.
    fn connect(broker: &Broker) -> Result<Self, Failure> {
        // A broker drops a client when another connects under the same id. So the id is random, and
        // not kept in the database, whose copies would share it.
        let id = format!("loraicn{:016x}", RandomState::new().hash_one(()));
        let mut network = NetworkOptions::new();
        network.set_tcp_nodelay(true);
        let mut options = v5::MqttOptions::new(id, &broker.host, broker.port);
        options
            .set_outgoing_inflight_upper_limit(MAX_BATCH)
            .set_connection_timeout(2 * ACK_TIMEOUT.as_secs())
            .set_network_options(network);
        if let Some(user) = &broker.user {
            options.set_credentials(user, broker.password.clone().unwrap_or_default());
        }
        let (client, connection) = Client::new(options, MAX_BATCH.into());
        let mut session = Self { client, connection };
        while !matches!(session.event()?, Event::Incoming(Packet::ConnAck(_))) {}
        Ok(session)
    }

    /// Publishes each row under `topic/SITE/NODE/STREAM`, and waits until all are accepted.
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

/// Returns whether `event` is the broker's acceptance of a message. A refusal is an error.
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

/// The characters that are escaped before parsing. A URI is ASCII without spaces, but people type
/// user names and topics as they are.
const TO_ESCAPE: &AsciiSet = &CONTROLS.add(b' ');

/// The address of a broker: `mqtt://[USER[:PASSWORD]@]HOST[:PORT][/TOPIC]`, with percent-escapes.
#[derive(Clone)]
struct Broker {
    host: String,
    port: u16,
    topic: String,
    user: Option<String>,
    password: Option<String>,
}

/// Why a broker's address cannot be parsed.
#[derive(Debug, thiserror::Error)]
enum BrokerError {
    #[error(
        "write mqtt://[USER@]HOST[:PORT][/TOPIC], such as mqtt://localhost; \
         within a part, write @ as %40, / as %2F, : as %3A, # as %23, ? as %3F and % as %25"
    )]
    Form,
    #[error("TLS is not built in; publish to a mosquitto on this host, and let it bridge over TLS")]
    Tls,
    #[error("a topic to publish under may not hold +, # or ?, nor begin with $")]
    Topic,
}

/// Decodes percent-escapes. MQTT's strings must be UTF-8 without control characters.
fn decode(part: &str) -> Result<String, BrokerError> {
    let text = percent_decode_str(part).decode_utf8().ok();
    let text = text.filter(|text| !text.contains(char::is_control));
    text.map(String::from).ok_or(BrokerError::Form)
}

impl FromStr for Broker {
    type Err = BrokerError;

    fn from_str(text: &str) -> Result<Self, BrokerError> {
        let text = utf8_percent_encode(text, TO_ESCAPE).to_string();
        let uri: Uri = text.parse().map_err(|_| BrokerError::Form)?;
        let authority = match (
            uri.scheme_str().map(str::to_lowercase).as_deref(),
            uri.authority(),
        ) {
            (Some("mqtt" | "tcp"), Some(authority)) if !authority.host().is_empty() => authority,
            (Some("mqtts" | "ssl"), _) => return Err(BrokerError::Tls),
            _ => return Err(BrokerError::Form),
        };
        let port = match authority.port_u16() {
            Some(port) => port,
            None if authority.as_str().ends_with(authority.host()) => 1883,
            None => return Err(BrokerError::Form),
        };
        let login = authority.as_str().rsplit_once('@').map(|(login, _)| login);
        let (user, password) = match login.and_then(|login| login.split_once(':')) {
            Some((user, password)) => (Some(user), Some(password)),
            None => (login, None),
        };
        let topic = decode(uri.path().trim_matches('/'))?;
        if text.contains(['#', '?']) || topic.contains(['+', '#']) || topic.starts_with('$') {
            return Err(BrokerError::Topic);
        }
        Ok(Self {
            host: authority.host().into(),
            port,
            topic: if topic.is_empty() {
                "lora-icn".into()
            } else {
                topic
            },
            user: user.map(decode).transpose()?,
            password: password.map(decode).transpose()?,
        })
    }
}

impl Broker {
    /// Returns the host and port, without the login.
    fn target(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> String {
        let it: Broker = text.parse().unwrap();
        format!(
            "{:?} {:?} {} {}",
            it.user,
            it.password,
            it.target(),
            it.topic
        )
    }

    #[test]
    fn a_broker_address_has_defaults_for_all_but_the_host() {
        assert_eq!(
            parts("mqtt://localhost"),
            "None None localhost:1883 lora-icn"
        );
        assert_eq!(
            parts("MQTT://me@[::1]:18/a/b/"),
            r#"Some("me") None [::1]:18 a/b"#
        );
    }

    #[test]
    fn percent_escapes_are_decoded_once_in_every_part() {
        assert_eq!(
            parts("mqtt://me%40farm%3A1:p%40%2F%2540@localhost/my%20farm/K%C3%BChe/Süd west"),
            r#"Some("me@farm:1") Some("p@/%40") localhost:1883 my farm/Kühe/Süd west"#
        );
    }

    #[test]
    fn a_bad_broker_address_is_refused_with_the_remedy() {
        for (text, remedy) in [
            ("localhost", "write mqtt://"),
            ("mqtt://localhost:99999", "write mqtt://"),
            ("mqtt://me:a/b@localhost", "/ as %2F"),
            ("mqtt://localhost/a%00", "write mqtt://"),
            ("mqtt://localhost/a%FF", "write mqtt://"),
            ("mqtts://localhost", "bridge over TLS"),
            ("mqtt://localhost/a/#", "may not hold"),
            ("mqtt://localhost/a/%23", "may not hold"),
            ("mqtt://localhost/%2B/a", "may not hold"),
            ("mqtt://localhost/%24SYS", "may not hold"),
        ] {
            let error = text.parse::<Broker>().err().unwrap().to_string();
            assert!(error.contains(remedy), "{text}: {error}");
        }
    }
}
