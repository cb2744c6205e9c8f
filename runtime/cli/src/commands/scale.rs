//! `wisk scale`

use anyhow::Result;
use wisk_service::store::Store;

use super::launcher::worker_count_parser;
use crate::flags::DatabaseFlags;
use crate::{runtime, terminal};

/// Set how many workers the launcher keeps; with autoscaling, this is the minimum
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wisk scale 4")]
pub struct Args {
    #[arg(value_name = "N", value_parser = worker_count_parser())]
    workers: u32,
    #[command(flatten)]
    database: DatabaseFlags,
}

pub fn run(args: Args) -> Result<()> {
    runtime::block_on(async {
        let store = Store::connect(&args.database.url()?).await?;
        store.set_wanted_workers(args.workers).await?;
        let live = store.live_workers().await?.len();
        terminal::note(&format!("workers wanted: {}; live now: {live}", args.workers));
        Ok(())
    })
}
