//! `wisk completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, terminal};

const EXAMPLES: &str = "\
Examples:
  wisk completions bash > ~/.local/share/bash-completion/completions/wisk
  wisk completions zsh > ~/.zfunc/_wisk
  wisk completions fish > ~/.config/fish/completions/wisk.fish";

/// Print the script that completes wisk's commands in a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    // The generator panics if a write fails, so it gets memory to write to.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "wisk", &mut script);
    terminal::stdout(|out| out.write_all(&script))
}
