//! `lora-icn site`: the subcommands that manage a site's key, its node list and its boards.

mod boards;
mod folder;
mod nodes;
mod options;
mod revoke;
mod show;

use anyhow::Result;

use self::options::{Dir, Via, sync};
use crate::site;

/// Keep a site's key and its node list, and bring them to its boards
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn site init farm --name farm
  lora-icn site certify /dev/ttyACM0 --dir farm --name barn
  lora-icn site provision /dev/ttyACM1 --dir farm --name n1
  lora-icn collect --trust farm")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Init(folder::Init),
    Certify(boards::Certify),
    Retire(boards::Retire),
    Provision(boards::Provision),
    Import(nodes::Import),
    Admit(nodes::Admit),
    Revoke(revoke::Revoke),
    Sync(Sync),
    List(show::List),
    Waiting(show::Waiting),
    Backup(folder::Backup),
    Restore(folder::Restore),
}

/// Give the gateways the current access list, after merging into the folder what the site has signed for them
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
        if let Some(transport) = &mut sync(&mut folder, &self.via.via).await? {
            site::warn_of_misnamed(&folder.site, transport).await;
        }
        Ok(())
    }
}

pub(crate) async fn run(args: Args) -> Result<()> {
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
