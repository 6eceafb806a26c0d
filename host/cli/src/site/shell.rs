//! Configures a board by typing commands at its serial shell, as an operator would.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use icn_dsme::Label;
use lora_icn_site::Site;
use tokio::time::{Instant, timeout, timeout_at};
use trust::{Crypto, PublicKey, SoftwareCrypto};

use super::GatewayTransport;
use crate::serial::ethos_line::{EthosLine, HOST, LineEvent};
use crate::serial::port::{self, SerialPort, cannot_open};

/// The longest wait for a reply. It allows for a first boot, and for an emulator that runs slowly.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// How often the first command is repeated. A sleeping node loses the keystrokes that wake it, and
/// so does a board that is starting.
const REPEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The key that erases the line typed so far.
const CONTROL_U: char = '\x15';
/// The most output that is kept while no line ends. Beyond this, the oldest bytes are dropped.
const MAX_UNREAD: usize = 8192;

/// How a shell is reached. A node's is plain text on the port, and a gateway's is carried in ethos
/// text frames.
enum Terminal {
    Node(SerialPort),
    Gateway(Box<EthosLine>),
}

/// A connection to one board's shell.
pub(crate) struct Shell {
    path: PathBuf,
    terminal: Terminal,
    unread: VecDeque<u8>,
}

/// The key and name that a board reports.
pub(crate) struct BoardInfo {
    pub(crate) key: PublicKey,
    pub(crate) name: Label,
}

impl Shell {
    /// Opens the shell of the node on this serial port.
    pub(crate) fn of_node(path: &Path) -> Result<Self> {
        Ok(Self::new(path, Terminal::Node(open(path)?)))
    }

    /// Opens the shell of the gateway on this serial port. It first waits for an ethos hello, so
    /// that nothing is typed at a node by mistake.
    pub(crate) async fn of_gateway(path: &Path) -> Result<Self> {
        let mut line = Box::new(EthosLine::new(open(path)?, HOST));
        let hello = async {
            while !matches!(
                line.next().await,
                LineEvent::Hello(_) | LineEvent::HelloReply(_)
            ) {}
        };
        match timeout(REPLY_TIMEOUT, hello).await {
            Ok(()) => Ok(Self::new(path, Terminal::Gateway(line))),
            Err(_) => bail!(
                "no answer from {}: is that the board with the gateway firmware?",
                path.display()
            ),
        }
    }

    fn new(path: &Path, terminal: Terminal) -> Self {
        Self {
            path: path.into(),
            terminal,
            unread: VecDeque::new(),
        }
    }

    /// Turns a gateway's line into a transport for management packets. Returns `None` for a node.
    pub(crate) fn into_transport(self) -> Option<GatewayTransport> {
        match self.terminal {
            Terminal::Node(_) => None,
            Terminal::Gateway(line) => Some(GatewayTransport::Serial(line)),
        }
    }

    /// Reads the board's key and name. It fails if the board has the `paper` profile.
    pub(crate) async fn read_info(&mut self) -> Result<BoardInfo> {
        let key = self.read_key().await?;
        let name = self.run_command("settings", "name: ").await?;
        if self.wait_for_reply("settings", "profile: ").await? == "paper" {
            bail!(
                "the board has the paper profile, which has no security: type `set profile \
                 default` at its shell"
            );
        }
        let name = name.parse().map_err(|_| self.wrong_setting_error("name"))?;
        Ok(BoardInfo { key, name })
    }

    /// Sets the board's site, name and trust anchor, restarts it, and checks that it has kept them.
    pub(crate) async fn enrol(&mut self, site: &Site, name: &Label, key: PublicKey) -> Result<()> {
        if *site.secret() == lora_icn_sim::SITE_KEY {
            tracing::warn!("this is a simulated site, whose key is public: it protects nothing");
        }
        self.run_command(&format!("set site {}", site.name), "saved")
            .await?;
        self.run_command(&format!("set name {name}"), "saved")
            .await?;
        self.run_command(&format!("set anchor {}", site.anchor()), "saved")
            .await?;
        self.run_command("reboot", "rebooting").await?;
        if self.read_key().await? != key {
            bail!("the board has another key after its restart: its flash may be worn out");
        }
        // The settings are read back, because a node's serial line has no checksum.
        for (setting, value) in [
            ("site", site.name.to_string()),
            ("name", name.to_string()),
            ("anchor", site.anchor().to_string()),
        ] {
            if self
                .run_command("settings", &format!("{setting}: "))
                .await?
                != value
            {
                return Err(self.wrong_setting_error(setting));
            }
        }
        Ok(())
    }

    /// Types lines that change settings, and restarts the board with them.
    pub(crate) async fn configure(&mut self, lines: &[String]) -> Result<()> {
        // The board refuses a spreading factor that does not suit its current schedule. The
        // automatic schedule suits all of them, so it is selected before the new settings are
        // typed.
        self.run_command("set schedule auto", "saved").await?;
        for line in lines {
            self.run_command(line, "saved").await?;
        }
        self.run_command("reboot", "rebooting").await.map(drop)
    }

    /// Asks for the board's identity until it answers with a valid key that matches it.
    async fn read_key(&mut self) -> Result<PublicKey> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        let mut identity = None;
        while Instant::now() < deadline {
            self.type_line(&format!("{CONTROL_U}identity"));
            let repeat_at = Instant::now() + REPEAT_INTERVAL;
            while let Ok(line) = timeout_at(repeat_at, self.next_line()).await {
                match line.split_once(' ') {
                    Some(("identity", text)) => identity = text.parse().ok(),
                    Some(("key", text)) => {
                        let key = text.parse().ok().filter(|key: &PublicKey| {
                            Some(key.identity()) == identity
                                && SoftwareCrypto.decompress(key).is_some()
                        });
                        if let Some(key) = key {
                            return Ok(key);
                        }
                    }
                    _ => {}
                }
            }
        }
        let kind = match self.terminal {
            Terminal::Node(_) => "node",
            Terminal::Gateway(_) => "gateway",
        };
        bail!(
            "{} does not tell its identity: is that a board with this release's {kind} firmware?",
            self.path.display()
        )
    }

    /// Types `command`, and returns the rest of the first line of output that begins with `start`.
    async fn run_command(&mut self, command: &str, start: &str) -> Result<String> {
        self.type_line(command);
        self.wait_for_reply(command, start).await
    }

    /// Returns the rest of the next line that begins with `start`. `command` is used only in error
    /// messages.
    async fn wait_for_reply(&mut self, command: &str, start: &str) -> Result<String> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        while let Ok(line) = timeout_at(deadline, self.next_line()).await {
            if let Some(rest) = line.strip_prefix(start) {
                return Ok(rest.into());
            } else if let Some(cause) = line.strip_prefix("error: ") {
                bail!("the board refused `{command}`: {cause}");
            }
        }
        let path = self.path.display();
        bail!("{path} does not answer `{command}`: check its cable, and try again")
    }

    fn wrong_setting_error(&self, setting: &str) -> anyhow::Error {
        let path = self.path.display();
        anyhow!("{path} shows a wrong {setting}: check its cable, and try again")
    }

    fn type_line(&mut self, line: &str) {
        let line = format!("{line}\n");
        match &mut self.terminal {
            Terminal::Node(port) => _ = port.write(line.bytes()),
            Terminal::Gateway(link) => link.send_text(line.as_bytes()),
        }
    }

    /// Returns the next line of output, without prompts. This is cancel safe.
    async fn next_line(&mut self) -> String {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let bytes = self
                    .unread
                    .drain(..=end)
                    .filter(|byte| matches!(byte, b' '..=b'~'));
                let line = String::from_iter(bytes.map(char::from));
                return line.trim_start_matches(['>', ' ']).trim_end().into();
            }
            self.unread
                .drain(..self.unread.len().saturating_sub(MAX_UNREAD));
            match &mut self.terminal {
                Terminal::Node(port) => {
                    if let port::Event::Bytes(bytes) = port.next().await {
                        self.unread.extend(bytes);
                    }
                }
                Terminal::Gateway(link) => {
                    if let LineEvent::Text(bytes) = link.next().await {
                        self.unread.extend(bytes);
                    }
                }
            }
        }
    }
}

fn open(path: &Path) -> Result<SerialPort> {
    SerialPort::device(path, false).map_err(|error| cannot_open(path, error, ""))
}
