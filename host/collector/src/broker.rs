use std::str::FromStr;

use hyper::Uri;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::Utc;

/// The characters that are escaped before parsing. A URI is ASCII without spaces, but people type
/// user names and topics as they are.
const TO_ESCAPE: &AsciiSet = &CONTROLS.add(b' ');

/// The address of a broker: `mqtt://[USER[:PASSWORD]@]HOST[:PORT][/TOPIC]`, with percent-escapes.
#[derive(Clone)]
pub struct Broker {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) topic: String,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) from: Option<Utc>,
}

/// Why a broker's address cannot be parsed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BrokerError {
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
            from: None,
        })
    }
}

impl Broker {
    /// Whether a password has been given, in the address or since.
    pub fn has_password(&self) -> bool {
        self.password.is_some()
    }

    /// Sets the password that goes with the user's name.
    pub fn with_password(self, password: String) -> Self {
        let password = Some(password);
        Self { password, ..self }
    }

    /// Starts with the readings that were received at or after `from`, sent before or not.
    pub fn replaying_from(self, from: Option<Utc>) -> Self {
        Self { from, ..self }
    }

    /// The host and port, which are no secret.
    pub(crate) fn target(&self) -> String {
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
