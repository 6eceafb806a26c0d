//! The subcommands, one file each.

mod bridge;
mod decode;
mod forwarder;

#[derive(clap::Subcommand)]
pub enum Command {
    Bridge(bridge::Args),
    Forwarder(forwarder::Args),
    Decode(decode::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Bridge(args) => bridge::run(args).await,
            Self::Forwarder(args) => forwarder::run(args).await,
            Self::Decode(args) => decode::run(args),
        }
    }
}
