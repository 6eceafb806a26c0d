//! What `lora-icn call` can ask of the node. Another method goes here.

use lora_icn_board::Led;
use lora_icn_node::CallError;
use ndn::NameBuf;

/// As much as a result holds.
type Content = heapless::Vec<u8, 32, u8>;

enum Fetch {
    /// None was asked for, or the last has failed.
    Idle,
    Wanted(NameBuf),
    UnderWay,
    Done(Content),
}

pub struct Methods {
    led: Led,
    fetch: Fetch,
}

impl Methods {
    pub fn new(led: Led) -> Self {
        Self {
            led,
            fetch: Fetch::Idle,
        }
    }

    pub fn call(&mut self, method: &str, argument: &[u8]) -> Result<&[u8], CallError> {
        match (method, argument) {
            ("led", b"on" | b"off" | b"") => {
                if !argument.is_empty() {
                    self.led.set(argument == b"on");
                }
                Ok(if self.led.is_lit() { b"on" } else { b"off" })
            }
            ("fetch", _) => {
                let name = str::from_utf8(argument).ok().and_then(|it| it.parse().ok());
                let name = name.ok_or(CallError::BadArgument)?;
                if matches!(self.fetch, Fetch::Wanted(_) | Fetch::UnderWay) {
                    return Err(CallError::Failed);
                }
                self.fetch = Fetch::Wanted(name);
                Ok(b"")
            }
            ("fetched", b"") => match &self.fetch {
                Fetch::Done(content) => Ok(content),
                _ => Err(CallError::Failed),
            },
            ("led" | "fetched", _) => Err(CallError::BadArgument),
            _ => Err(CallError::UnknownMethod),
        }
    }

    /// The name to start fetching now. A method cannot do that, since the core is calling it.
    pub fn take_fetch(&mut self) -> Option<NameBuf> {
        let Fetch::Wanted(name) = &self.fetch else {
            return None;
        };
        let name = name.clone();
        self.fetch = Fetch::UnderWay;
        Some(name)
    }

    pub fn end_fetch(&mut self, content: Option<&[u8]>) {
        self.fetch = content.map_or(Fetch::Idle, |content| {
            let mut start = Content::new();
            start.extend(content.iter().copied().take(start.capacity()));
            Fetch::Done(start)
        });
    }
}
