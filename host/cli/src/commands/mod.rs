//! The subcommands, one file each.

mod decode;

#[derive(clap::Subcommand)]
pub enum Command {
    Decode(decode::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Decode(args) => decode::run(args),
        }
    }
}
