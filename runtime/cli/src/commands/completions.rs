//! `wisk completions`.

use clap_complete::Shell;

use crate::terminal;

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

pub fn run(args: Args, mut wisk: clap::Command) -> anyhow::Result<()> {
    // The generator panics if a write fails, so it writes to memory first.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut wisk, "wisk", &mut script);
    terminal::write_stdout(|out| out.write_all(&script))
}
