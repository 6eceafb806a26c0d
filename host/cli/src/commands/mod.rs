//! The subcommands. Each has a file or folder with its clap options and a `run` function.
//!
//! Doc comments on those options are the text of `--help`. To add a subcommand, add its module, a
//! variant of [`Command`] and an arm of [`Command::run`].

mod bridge;
mod call;
mod collect;
mod completions;
mod database;
mod decode;
mod demo;
mod examples;
mod export;
mod firmware;
mod flash;
mod forwarder;
mod get;
mod plan;
mod publish;
mod replay;
mod sim;
mod site;
mod status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Demo(demo::Args),
    Examples(examples::Args),
    Sim(sim::Args),
    Plan(plan::Args),
    Get(get::Args),
    Set(call::Set),
    Call(call::Call),
    Publish(publish::Publish),
    Update(publish::Update),
    Flash(flash::Args),
    Firmware(firmware::Args),
    Site(site::Args),
    Bridge(bridge::Args),
    Collect(collect::Args),
    Status(status::Args),
    Export(export::Args),
    Forwarder(forwarder::Args),
    Decode(decode::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Replay(replay::Args),
}

impl Command {
    pub(crate) async fn run(self, quiet: bool) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args, quiet).await,
            Self::Examples(args) => examples::run(args),
            Self::Flash(args) => flash::run(args),
            Self::Firmware(args) => firmware::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Sim(args) => sim::run(args, quiet).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Get(args) => get::run(args).await,
            Self::Set(args) => args.run().await,
            Self::Call(args) => args.run().await,
            Self::Publish(args) => args.run(quiet).await,
            Self::Update(args) => args.run(quiet).await,
            Self::Site(args) => site::run(args).await,
            Self::Bridge(args) => bridge::run(args).await,
            Self::Collect(args) => collect::run(args).await,
            Self::Status(args) => status::run(args),
            Self::Export(args) => export::run(args),
            Self::Forwarder(args) => forwarder::run(args).await,
            Self::Decode(args) => decode::run(args),
            Self::Replay(args) => replay::run(args).await,
        }
    }
}
