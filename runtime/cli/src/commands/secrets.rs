//! `wisk secrets`.

use std::io::{self, IsTerminal, Read};

use anyhow::Context;
use reqwest::Method;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use wisk_engine::{MAX_SECRET_BYTES, check_secret_name, check_secret_value};
use wisk_service::wire::{Secret, Secrets};

use crate::client::ClientFlags;
use crate::error::UsageError;
use crate::runtime::{StopSignals, block_on};
use crate::{table, terminal, units};

const EXAMPLES: &str = "\
Examples:
  wisk secrets put API_KEY                  asks for the value, and does not show it
  wisk secrets put SIGNING_KEY < key.pem
  wisk submit --secret API_KEY report       the job reads the variable API_KEY";

/// Store, list and delete the secrets that jobs get as variables
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<SecretsCommand>,
    /// Prints secrets as the API gives them, which is without their values
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Subcommand)]
enum SecretsCommand {
    /// List the secrets' names (the default)
    #[command(alias = "list")]
    Ls,
    /// Store a secret from stdin, without its final newline
    Put { name: String },
    /// Delete a secret
    Rm { name: String },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    match args.action.unwrap_or(SecretsCommand::Ls) {
        SecretsCommand::Ls => {
            let all: Secrets = block_on(client.json(client.get("secrets")))?;
            if args.json {
                return terminal::print_json(&all);
            }
            let row = |secret: Secret| vec![secret.name, units::timestamp(secret.updated_at)];
            table::print(&["NAME", "UPDATED"], all.secrets.into_iter().map(row))
        }
        SecretsCommand::Put { name } => {
            check_secret_name(&name).map_err(UsageError)?;
            let input =
                if io::stdin().is_terminal() { prompt_without_echo(&name) } else { read_piped() };
            let input = input.context("cannot read the secret from stdin")?;
            let line = input.strip_suffix(b"\n").map(|it| it.strip_suffix(b"\r").unwrap_or(it));
            let value = check_secret_value(line.unwrap_or(&input)).map_err(anyhow::Error::msg)?;
            let request = client.request(Method::PUT, &format!("secrets/{name}"));
            let secret: Secret = block_on(client.json(request.body(value.to_owned())))?;
            if args.json {
                return terminal::print_json(&secret);
            }
            terminal::note(&format!("Stored. Give it to a job with: --secret {name}"));
            Ok(())
        }
        SecretsCommand::Rm { name } => {
            check_secret_name(&name).map_err(UsageError)?;
            let request = client.request(Method::DELETE, &format!("secrets/{name}"));
            block_on(client.bytes(request)).map(drop)
        }
    }
}

fn read_piped() -> anyhow::Result<Vec<u8>> {
    // Enough for CRLF and one more byte, so that a value that is too long is noticed.
    let (mut input, max_bytes) = (Vec::new(), MAX_SECRET_BYTES as u64 + 3);
    io::stdin().take(max_bytes).read_to_end(&mut input)?;
    Ok(input)
}

/// Reads one line with the terminal's echo off. Ctrl-C turns the echo on again too.
fn prompt_without_echo(name: &str) -> anyhow::Result<Vec<u8>> {
    block_on(async {
        let mut signals = StopSignals::listen()?;
        let settings = tcgetattr(io::stdin())?;
        let mut silent = settings.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        tcsetattr(io::stdin(), OptionalActions::Now, &silent)?;
        terminal::note(&format!(
            "Type the value of {name} on one line, which is not shown. Pipe in a longer one."
        ));
        let (sender, typed) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(io::stdin().lines().next().transpose()));
        let typed = tokio::select! {
            typed = typed => typed.ok(),
            () = signals.next() => None,
        };
        // Further lines of a pasted secret must not reach the shell.
        tcsetattr(io::stdin(), OptionalActions::Flush, &settings)?;
        Ok(typed.context("interrupted")??.unwrap_or_default().into_bytes())
    })
}
