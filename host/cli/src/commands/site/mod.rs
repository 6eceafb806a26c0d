//! `lora-icn site`: the subcommands that manage a site's key, its node list and its boards.

mod boards;
mod keeping;
mod nodes;
mod revoke;
mod show;

use std::path::PathBuf;

use anyhow::Result;
use tracing::warn;

use crate::faces::{DEFAULT_URI, Uri};
use crate::site::{self, GatewayTransport, Site, SiteFolder};

/// Keep a site's key and its list of nodes, and bring them to its boards
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site init farm --name farm
  lora-icn site certify /dev/ttyACM0 --dir farm --name barn
  lora-icn site provision /dev/ttyACM1 --dir farm --name n1
  lora-icn collect --trust farm")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Init(keeping::Init),
    Certify(boards::Certify),
    Retire(boards::Retire),
    Provision(boards::Provision),
    Import(nodes::Import),
    Admit(nodes::Admit),
    Revoke(revoke::Revoke),
    Sync(Sync),
    List(show::List),
    Waiting(show::Waiting),
    Backup(keeping::Backup),
    Restore(keeping::Restore),
}

/// The `--dir` option.
#[derive(clap::Args)]
struct Dir {
    /// The site's folder
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
}

impl Dir {
    /// Opens and locks the folder, in order to change it.
    fn open(&self) -> Result<SiteFolder> {
        SiteFolder::open(&self.dir)
    }

    /// Returns the folder's path, quoted for a command line that is suggested to the user.
    fn quoted(&self) -> String {
        let dir = self.dir.to_string_lossy();
        shlex::try_quote(&dir).map_or_else(|_| dir.to_string(), Into::into)
    }

    /// Reads the site without locking its folder.
    fn read(&self) -> Result<Site> {
        site::read_site(&self.dir)
    }
}

/// The `--via` option.
#[derive(clap::Args)]
struct Via {
    /// A forwarder or bridge that leads to gateways; may be repeated
    #[arg(long, value_name = "URI", default_value = DEFAULT_URI)]
    via: Vec<Uri>,
}

/// The options that choose whether and how a change is sent to the gateways.
#[derive(clap::Args)]
struct Delivery {
    #[command(flatten)]
    via: Via,
    /// Only change the folder, and leave the gateways to a later `sync`
    #[arg(long, conflicts_with = "via")]
    offline: bool,
}

impl Delivery {
    /// Returns these options as flags, for a command line that is suggested to the user.
    fn flags(&self) -> String {
        if self.offline {
            return " --offline".into();
        }
        let uris = self.via.via.iter().map(Uri::to_string);
        String::from_iter(
            uris.map(|uri| format!(" --via {}", shlex::try_quote(&uri).unwrap_or_default())),
        )
    }

    /// Synchronises the gateways unless `--offline` is given, and returns the transport that was
    /// used.
    async fn deliver(&self, folder: &mut SiteFolder) -> Result<Option<GatewayTransport>> {
        match self.offline {
            true => Ok(None),
            false => sync(folder, &self.via.via).await,
        }
    }

    /// Like [`Self::deliver`], but a failure is only a warning. This suits changes that may safely
    /// arrive late.
    async fn deliver_or_warn(&self, folder: &mut SiteFolder) -> Option<GatewayTransport> {
        self.deliver(folder).await.unwrap_or_else(|error| {
            warn!("{error:#}. The folder has the change: run `lora-icn site sync` later");
            None
        })
    }

    /// Like [`Self::deliver_or_warn`], and then warns of nodes whose own name differs from the node
    /// list's. This suits changes that are made without the boards at hand.
    async fn deliver_and_check_names(&self, folder: &mut SiteFolder) {
        if let Some(way) = &mut self.deliver_or_warn(folder).await {
            site::warn_of_misnamed(&folder.site, way).await;
        }
    }
}

/// Bring the list to the gateways, after adding what the site has signed for them and the folder lacks
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site sync --dir farm
  lora-icn site sync --dir farm --via tcp://127.0.0.1:6363 --via tcp://127.0.0.1:6364")]
struct Sync {
    #[command(flatten)]
    dir: Dir,
    #[command(flatten)]
    via: Via,
}

impl Sync {
    async fn run(self) -> Result<()> {
        let mut folder = self.dir.open()?;
        if let Some(way) = &mut sync(&mut folder, &self.via.via).await? {
            site::warn_of_misnamed(&folder.site, way).await;
        }
        Ok(())
    }
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Init(args) => args.run(),
        Command::Certify(args) => args.run().await,
        Command::Retire(args) => args.run(),
        Command::Provision(args) => args.run().await,
        Command::Import(args) => args.run().await,
        Command::Admit(args) => args.run().await,
        Command::Revoke(args) => args.run().await,
        Command::Sync(args) => args.run().await,
        Command::List(args) => args.run(),
        Command::Waiting(args) => args.run().await,
        Command::Backup(args) => args.run(),
        Command::Restore(args) => args.run().await,
    }
}

/// Synchronises all of the site's gateways. Returns the transport to them, or `None` if the site
/// has no gateway.
async fn sync(folder: &mut SiteFolder, via: &[Uri]) -> Result<Option<GatewayTransport>> {
    let gateways = Vec::from_iter(folder.site.gateways.keys().cloned());
    if gateways.is_empty() {
        warn!("the site has no gateway yet; `lora-icn site certify` gives one the list");
        return folder.save().map(|()| None);
    }
    let mut way = GatewayTransport::connect(via).await?;
    site::sync(folder, &mut way, &gateways).await?;
    Ok(Some(way))
}
