//! The methods that `lora-icn call` can run on the node. To add one, add an arm to
//! [`Methods::call`].

use lora_icn_board::Led;
use lora_icn_node::CallError;
use ndn::NameBuf;

/// The start of fetched content: as many bytes as the result of a method can hold.
type Content = heapless::Vec<u8, 32, u8>;

/// The state of the fetch that the method `fetch` starts and the method `fetched` reads.
enum FetchState {
    /// No fetch has been requested, or the last one has failed.
    Idle,
    /// The method has been called, and the core has yet to be given this name.
    Requested(NameBuf),
    UnderWay,
    Done(Content),
}

/// The state that the node's methods work on.
pub(crate) struct Methods {
    led: Led,
    fetch: FetchState,
}

impl Methods {
    pub(crate) fn new(led: Led) -> Self {
        Self {
            led,
            fetch: FetchState::Idle,
        }
    }

    /// Runs a method, and returns its result.
    pub(crate) fn call(&mut self, method: &str, argument: &[u8]) -> Result<&[u8], CallError> {
        match (method, argument) {
            ("led", b"on" | b"off" | b"") => {
                if !argument.is_empty() {
                    self.led.set(argument == b"on");
                }
                Ok(if self.led.is_lit() { b"on" } else { b"off" })
            }
            ("fetch", _) => {
                let name = str::from_utf8(argument)
                    .ok()
                    .and_then(|uri| uri.parse().ok());
                let name = name.ok_or(CallError::BadArgument)?;
                if matches!(self.fetch, FetchState::Requested(_) | FetchState::UnderWay) {
                    return Err(CallError::Failed);
                }
                self.fetch = FetchState::Requested(name);
                Ok(b"")
            }
            ("fetched", b"") => match &self.fetch {
                FetchState::Done(content) => Ok(content),
                _ => Err(CallError::Failed),
            },
            ("led" | "fetched", _) => Err(CallError::BadArgument),
            _ => Err(CallError::UnknownMethod),
        }
    }

    /// Returns the name that the core should start to fetch, if there is one. The method cannot
    /// start the fetch itself, because it runs inside a call of the core.
    pub(crate) fn take_fetch_request(&mut self) -> Option<NameBuf> {
        let FetchState::Requested(name) = &self.fetch else {
            return None;
        };
        let name = name.clone();
        self.fetch = FetchState::UnderWay;
        Some(name)
    }

    /// Records the fetched content, or with `None` that the fetch has failed.
    pub(crate) fn end_fetch(&mut self, content: Option<&[u8]>) {
        self.fetch = content.map_or(FetchState::Idle, |content| {
            let mut start = Content::new();
            start.extend(content.iter().copied().take(start.capacity()));
            FetchState::Done(start)
        });
    }
}
