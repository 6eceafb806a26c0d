//! Parses and prints face URIs, such as `tcp://127.0.0.1:6363`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// The URI at which commands listen and connect by default.
pub(crate) const DEFAULT_URI: &str = "tcp://127.0.0.1:6363";

const NDN_PORT: u16 = 6363;
const FORMS: &str = "use tcp://HOST:PORT, udp://HOST:PORT, unix:///PATH or ether://INTERFACE";

/// The address of a face.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Uri {
    /// A TCP address, as `host:port`.
    Tcp(String),
    /// A UDP address, as `host:port`.
    Udp(String),
    /// The path of a Unix stream socket.
    Unix(PathBuf),
    /// The name of an Ethernet interface.
    Ether(String),
}

impl FromStr for Uri {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            return Err(format!("it has no scheme; {FORMS}"));
        };
        match (scheme.to_ascii_lowercase().as_str(), rest) {
            (_, "") => Err(format!("nothing follows the scheme; {FORMS}")),
            ("tcp" | "tcp4" | "tcp6", _) => host_and_port(rest).map(Self::Tcp),
            ("udp" | "udp4" | "udp6", _) => host_and_port(rest).map(Self::Udp),
            ("unix", _) => Ok(Self::Unix(rest.into())),
            ("ether", _) => Ok(Self::Ether(rest.into())),
            _ => Err(format!("'{scheme}' is not a kind of face; {FORMS}")),
        }
    }
}

/// Normalises `host[:port]` to `host:port`, with NDN's port as the default.
fn host_and_port(text: &str) -> Result<String, String> {
    let text = text.trim_end_matches('/');
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            let not_a_port = |_| format!("'{port}' is not a port; use a number up to 65535");
            (host, port.parse().map_err(not_a_port)?)
        }
        _ => (text, NDN_PORT),
    };
    if host.is_empty() {
        return Err("it has no host; use 127.0.0.1 for this machine".into());
    }
    if host.contains(':') && !host.starts_with('[') {
        return Err("an IPv6 address needs brackets, as in tcp://[::1]:6363".into());
    }
    Ok(format!("{host}:{port}"))
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Udp(address) => write!(f, "udp://{address}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Ether(interface) => write!(f, "ether://{interface}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_that_other_ndn_tools_print_are_understood() {
        for (given, meant) in [
            ("tcp://localhost", "tcp://localhost:6363"),
            ("TCP4://10.0.0.1:1/", "tcp://10.0.0.1:1"),
            ("udp6://[::1]", "udp://[::1]:6363"),
            ("udp://[::1]:7", "udp://[::1]:7"),
            ("unix:///run/nfd/nfd.sock", "unix:///run/nfd/nfd.sock"),
            ("ether://tap0", "ether://tap0"),
        ] {
            assert_eq!(given.parse::<Uri>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_wrong_uri_is_refused_with_its_cause() {
        for (given, cause) in [
            ("localhost:6363", "no scheme"),
            ("ws://localhost", "not a kind of face"),
            ("unix://", "nothing follows"),
            ("tcp://:6363", "no host"),
            ("tcp://localhost:65536", "not a port"),
            ("tcp://::1", "brackets"),
        ] {
            assert!(given.parse::<Uri>().unwrap_err().contains(cause), "{given}");
        }
    }
}
