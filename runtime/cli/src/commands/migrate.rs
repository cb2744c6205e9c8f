use wisk_service::store::{SCHEMA_VERSION, Store};

use crate::flags::DatabaseFlags;
use crate::runtime::block_on;
use crate::terminal;

/// Create or upgrade wisk's schema in Postgres
#[derive(clap::Args)]
#[command(after_help = "\
Workers do this themselves as they start. Run it first if their role may not change the schema.")]
pub struct Args {
    #[command(flatten)]
    database: DatabaseFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let store = Store::new(&args.database.url()?)?;
    let found = block_on(store.migrate())?;
    terminal::write_stdout(|out| match found {
        SCHEMA_VERSION => writeln!(out, "the schema is up to date, at version {found}"),
        _ => writeln!(out, "migrated the schema from version {found} to {SCHEMA_VERSION}"),
    })
}
