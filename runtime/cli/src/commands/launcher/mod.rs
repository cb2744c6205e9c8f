//! `wisk launcher`

mod environment;
mod nomad;
mod yarn;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use wisk_service::launcher::{
    AutoscaleConfig, ClusterManager, Launcher, LocalProcessManager, Nomad, ScalingConfig,
    WorkerCommand, Yarn,
};
use wisk_service::proxy::Proxy;
use wisk_service::store::Store;

use self::environment::EnvironmentFlags;
use self::nomad::NomadFlags;
use self::yarn::YarnFlags;
use crate::error::UsageError;
use crate::flags::{DatabaseFlags, StateFlags};
use crate::logging::LogFlags;
use crate::private_files::make_private_dir;
use crate::runtime::{self, StopSignals};

const EXAMPLES: &str = "\
Examples, with WISK_DATABASE_URL and WISK_PROXY set:
  wisk launcher --workers 4 -- --data /srv/data
  wisk launcher --manager yarn --yarn-url http://rm:8088 --workers 4 -- --data hdfs:///data
  wisk launcher --manager nomad --workers 2 --max-workers 20 --worker-env AWS_REGION \\
    --worker-secret AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY -- --data s3://bucket
  wisk launcher --manager external

Workers keep running when the launcher stops, and the next launcher adopts them.";

/// Keep a number of workers behind HAProxy, and remove dead ones from it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// HAProxy's Runtime API (unix:///PATH, tcp://HOST:PORT) or Data Plane API (https://USER:PASSWORD@HOST:PORT)
    #[arg(long, env = "WISK_PROXY", value_name = "URL", hide_env_values = true)]
    proxy: String,
    /// What runs the workers
    #[arg(long, env = "WISK_MANAGER", default_value = "processes")]
    manager: ManagerKind,
    /// The wisk program that workers run; for YARN, a file here [default: this one]
    #[arg(long, env = "WISK_WORKER_PROGRAM", value_name = "PATH")]
    worker_program: Option<String>,
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    count: CountFlags,
    /// Flags for `wisk worker`; the launcher passes on the database and the proxy itself
    #[arg(last = true, value_name = "WORKER_FLAGS")]
    worker_flags: Vec<String>,
    #[command(flatten)]
    environment: EnvironmentFlags,
    #[command(flatten)]
    nomad: NomadFlags,
    #[command(flatten)]
    yarn: YarnFlags,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ManagerKind {
    /// Processes on this machine, with their logs in --state
    Processes,
    /// A Nomad job
    Nomad,
    /// A YARN service
    Yarn,
    /// Kubernetes, systemd or the like; the launcher only removes dead workers from HAProxy
    External,
}

#[derive(clap::Args)]
pub struct CountFlags {
    /// How many workers to keep, until `wisk scale` says otherwise [default: 2; for a launcher, as last set]
    #[arg(long, visible_alias = "min-workers", env = "WISK_WORKERS", value_name = "N", value_parser = worker_count_parser())]
    pub workers: Option<u32>,
    /// Scales the number of workers with the queue, from --workers up to this many
    #[arg(long, env = "WISK_MAX_WORKERS", value_name = "N", value_parser = worker_count_parser())]
    max_workers: Option<u32>,
    /// With --max-workers: how many queued and running jobs call for one worker
    #[arg(long, env = "WISK_JOBS_PER_WORKER", value_name = "N", default_value = "4")]
    jobs_per_worker: NonZero<u32>,
    /// With --max-workers: how long the queue must be short before workers are drained
    #[arg(long, env = "WISK_COOLDOWN_SECS", value_name = "SECS", default_value_t = 60)]
    cooldown_secs: u64,
}

pub fn worker_count_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(0..=10_000)
}

impl CountFlags {
    pub fn autoscale(&self) -> Result<Option<AutoscaleConfig>> {
        let Some(max_workers) = self.max_workers else { return Ok(None) };
        if self.workers.is_some_and(|min| min > max_workers) {
            bail!(UsageError("--workers is more than --max-workers".to_owned()));
        }
        let cooldown = Duration::from_secs(self.cooldown_secs);
        Ok(Some(AutoscaleConfig { max_workers, jobs_per_worker: self.jobs_per_worker, cooldown }))
    }
}

pub fn run(args: Args) -> Result<()> {
    args.log.start()?;
    let proxy = Proxy::from_url(&args.proxy).map_err(|error| UsageError(format!("{error:#}")))?;
    runtime::serve(async {
        let mut signals = StopSignals::listen()?;
        let mut launcher = Launcher::new(proxy, scaling(args).await?)?;
        tokio::select! {
            () = launcher.run() => {}
            () = signals.next() => {}
        }
        launcher.resign().await;
        Ok(())
    })
}

async fn scaling(args: Args) -> Result<Option<ScalingConfig>> {
    let command = || {
        let mut command = worker_command(&args.database.url()?, &args.proxy, args.worker_flags)?;
        command.program = args.worker_program.unwrap_or(command.program);
        args.environment.add_to(&mut command)?;
        anyhow::Ok(command)
    };
    let manager: Box<dyn ClusterManager> = match args.manager {
        ManagerKind::Processes => {
            let state = &args.database.state;
            Box::new(process_manager(state, &run_folder(state)?, command()?)?)
        }
        ManagerKind::Nomad => {
            Box::new(Nomad::new(args.nomad.job(args.environment.has_secrets())?, &command()?)?)
        }
        ManagerKind::Yarn => {
            let command = command()?;
            Box::new(Yarn::new(args.yarn.service(&command)?, &command)?)
        }
        ManagerKind::External if !args.environment.is_empty() => {
            bail!(UsageError(
                "with --manager external the workers' environment is not the launcher's to set"
                    .into()
            ))
        }
        ManagerKind::External if args.count.workers.or(args.count.max_workers).is_some() => {
            bail!(UsageError(
                "with --manager external the count is not the launcher's to set".into()
            ))
        }
        ManagerKind::External => return Ok(None),
    };
    let autoscale = args.count.autoscale()?;
    let store = Store::connect(&args.database.url()?).await?;
    if let Some(workers) = args.count.workers {
        store.set_wanted_workers(workers).await?;
    }
    Ok(Some(ScalingConfig { store, manager, autoscale, elect: true }))
}

pub fn worker_command(database_url: &str, proxy: &str, args: Vec<String>) -> Result<WorkerCommand> {
    let urls = [("WISK_DATABASE_URL", database_url), ("WISK_PROXY", proxy)];
    let secrets = urls.map(|(name, url)| (name.to_owned(), url.to_owned())).into();
    Ok(WorkerCommand { program: text(&std::env::current_exe()?)?, args, env: Vec::new(), secrets })
}

/// Makes the folder for pid files and logs.
pub fn run_folder(state: &StateFlags) -> Result<PathBuf> {
    let folder = std::path::absolute(&state.state)?.join("run");
    make_private_dir(&folder, "--state")?;
    Ok(folder)
}

/// Passes the state folder to the workers, so that they keep jobs out of it.
pub fn process_manager(
    state: &StateFlags,
    folder: &Path,
    mut command: WorkerCommand,
) -> Result<LocalProcessManager> {
    command.env.push(("WISK_STATE".to_owned(), text(&state.state)?));
    LocalProcessManager::new(folder, command)
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).with_context(|| format!("{} is not UTF-8", path.display()))
}
