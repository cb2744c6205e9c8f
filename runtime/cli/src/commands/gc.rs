use wisk_service::collect_garbage;
use wisk_service::store::{Retention, Store};

use crate::flags::{DataFlags, DatabaseFlags};
use crate::runtime::block_on;
use crate::terminal;

/// Remove old jobs, tasks, logs and unused modules now, or change how long they are kept
#[derive(clap::Args)]
#[command(after_help = "\
A TIME is such as `12h`, `7 days` or `forever`. Workers apply the saved times once an hour.

Examples:
  wisk gc                             apply the saved times now
  wisk gc --older-than 1d             this once, remove all that ended over a day ago
  wisk gc --keep-jobs forever --save  from now on, never remove a job")]
pub struct Args {
    #[command(flatten)]
    database: DatabaseFlags,
    /// The time for each --keep-* flag that is not given
    #[arg(long, value_name = "TIME")]
    older_than: Option<String>,
    /// How long a job and its result are kept after it ends
    #[arg(long, value_name = "TIME")]
    keep_jobs: Option<String>,
    /// How long a job's tasks are kept after it ends
    #[arg(long, value_name = "TIME")]
    keep_tasks: Option<String>,
    /// How long a job's log is kept after it ends
    #[arg(long, value_name = "TIME")]
    keep_logs: Option<String>,
    /// How long a module with no name and no job is kept after its upload
    #[arg(long, value_name = "TIME")]
    keep_modules: Option<String>,
    /// Save these times as the cluster's settings
    #[arg(long)]
    save: bool,
    /// The workers' data root, to clear abandoned output too; running workers do that themselves
    #[arg(long, env = "WISK_DATA", value_name = "ROOT")]
    data: Option<String>,
    /// The workers' mounts, to clear abandoned output there too
    #[arg(long = "mount", env = "WISK_MOUNT", value_name = "NAME=ROOT", requires = "data")]
    mounts: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let url = args.database.url()?;
    let data = args.data.map(|data| DataFlags { data, mounts: args.mounts });
    let roots = data.map(|data| data.open(&[&args.database.state.state])).transpose()?;
    let choose = |given: Option<String>, saved| match given.or_else(|| args.older_than.clone()) {
        Some(time) => (time != "forever").then_some(time),
        None => saved,
    };
    let (keep, collected) = block_on(async {
        let store = Store::connect(&url).await?;
        let saved = store.retention().await?;
        let keep = Retention {
            jobs: choose(args.keep_jobs, saved.jobs),
            tasks: choose(args.keep_tasks, saved.tasks),
            logs: choose(args.keep_logs, saved.logs),
            modules: choose(args.keep_modules, saved.modules),
        };
        if args.save {
            store.set_retention(&keep).await?;
        }
        let collected = collect_garbage(&store, &keep, roots.as_ref()).await?;
        Ok((keep, collected))
    })?;
    terminal::write_stdout(|out| {
        if args.json {
            return writeln!(out, "{}", serde_json::json!({"keep": keep, "removed": collected}));
        }
        let removed = collected.removed;
        for (what, count, time) in [
            ("jobs", removed.jobs, keep.jobs),
            ("tasks", removed.tasks, keep.tasks),
            ("log pieces", removed.log_pieces, keep.logs),
            ("unused modules", removed.modules, keep.modules),
        ] {
            writeln!(out, "{what}: removed {count}, keeping {}", time.as_deref().unwrap_or("all"))?;
        }
        match roots {
            Some(_) => {
                writeln!(out, "staged output: cleared after {} attempts", collected.cleaned_runs)
            }
            None => Ok(()),
        }
    })
}
