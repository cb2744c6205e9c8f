//! `wisk workers`.

use wisk_service::wire::{Worker, Workers};

use crate::client::ClientFlags;
use crate::{runtime, table, terminal, units};

/// List the live workers and their load
#[derive(clap::Args)]
pub struct Args {
    /// Prints the workers as the API gives them
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let client = args.client.connect()?;
    let all: Workers = runtime::block_on(client.json(client.get("workers")))?;
    if args.json {
        return terminal::print_json(&all);
    }
    let header = [
        "ID",
        "ADDRESS",
        "PID",
        "STATE",
        "SLOTS",
        "DRIVERS",
        "WAITING",
        "IN MEMORY",
        "ON DISK",
        "UP",
    ];
    table::print(&header, all.workers.into_iter().map(row))
}

fn row(worker: Worker) -> Vec<String> {
    vec![
        worker.id,
        worker.address,
        worker.pid.to_string(),
        if worker.draining { "draining" } else { "serving" }.to_owned(),
        format!("{}/{}", worker.running_tasks, worker.slots),
        format!("{}/{}", worker.running_drivers, worker.drivers),
        worker.waiting_tasks.to_string(),
        units::bytes(worker.block_memory_bytes),
        units::bytes(worker.block_disk_bytes),
        units::span(worker.started_at, None),
    ]
}
