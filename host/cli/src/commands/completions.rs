//! `lora-icn completions`: prints a shell completion script.

use std::io::{Write, stdout};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print the script with which a shell completes this command
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn completions bash > ~/.local/share/bash-completion/completions/lora-icn
  lora-icn completions zsh > ~/.zfunc/_lora-icn
  lora-icn completions fish > ~/.config/fish/completions/lora-icn.fish")]
pub(crate) struct Args {
    shell: Shell,
}

pub(crate) fn run(args: Args) -> Result<()> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::Cli::command(),
        "lora-icn",
        &mut script,
    );
    // For bash, the generator spells the hyphen in our name in two ways, which breaks the
    // completion of every subcommand's flags.
    let script = String::from_utf8(script)?.replace("lora__subcmd__icn", "lora__icn");
    Ok(stdout().write_all(script.as_bytes())?)
}
