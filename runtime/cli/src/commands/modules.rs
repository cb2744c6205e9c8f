//! `wisk modules`.

use std::path::PathBuf;

use reqwest::Method;
use wisk_service::wire::{Module, Modules};

use crate::client::ClientFlags;
use crate::runtime::block_on;
use crate::{job_source, table, terminal, units};

const EXAMPLES: &str = "\
Examples:
  wisk modules put . --name words     build and upload once
  wisk submit words -- books/         run it by name, from anywhere";

/// Upload, name, list and delete modules
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Option<ModulesCommand>,
    /// Prints modules as the API gives them
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Subcommand)]
enum ModulesCommand {
    /// List the modules (the default)
    #[command(alias = "list")]
    Ls,
    /// Upload a module, give it a name and print its digest
    #[command(alias = "upload")]
    Put {
        /// A .wasm file, or a crate's folder to build
        job: PathBuf,
        /// The module's name, which is taken from any other module that has it [default: the
        /// program's name]
        #[arg(long)]
        name: Option<String>,
        /// Which of a crate's programs to build
        #[arg(long, value_name = "NAME")]
        bin: Option<String>,
    },
    /// Delete a module
    Rm {
        /// Its name or digest
        module: String,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    match args.action.unwrap_or(ModulesCommand::Ls) {
        ModulesCommand::Ls => {
            let all: Modules = block_on(client.json(client.get("modules")))?;
            if args.json {
                return terminal::print_json(&all);
            }
            table::print(
                &["DIGEST", "SIZE", "UPLOADED", "NAMES", "FILE"],
                all.modules.into_iter().map(row),
            )
        }
        ModulesCommand::Put { job, name, bin } => {
            let built = job_source::load(&job, bin.as_deref())?;
            let name = name.unwrap_or_else(|| built.name.clone());
            let module = block_on(client.upload(built, Some(&name)))?;
            if args.json {
                return terminal::print_json(&module);
            }
            terminal::note(&format!("Uploaded. Run it with: wisk submit {name}"));
            terminal::write_stdout(|out| writeln!(out, "{}", terminal::escape_line(&module.digest)))
        }
        ModulesCommand::Rm { module } => {
            let request = client.request(Method::DELETE, &format!("modules/{module}"));
            block_on(client.bytes(request)).map(drop)
        }
    }
}

fn row(module: Module) -> Vec<String> {
    let size = units::bytes(module.bytes.unsigned_abs());
    let (names, file) = (module.names.join(", "), module.file_name.unwrap_or_default());
    vec![module.digest, size, units::timestamp(module.uploaded_at), names, file]
}
