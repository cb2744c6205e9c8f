//! `wisk up`: a whole cluster on one machine.

mod forwarded;
mod haproxy;
mod postgres;
mod supervision;

use std::fs::{self, File, TryLockError};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use wisk_service::SecretKeys;
use wisk_service::launcher::{
    DEFAULT_WORKERS, Daemon, Launcher, LocalProcessManager, ROUND_INTERVAL, ScalingConfig,
};
use wisk_service::proxy::Proxy;
use wisk_service::store::Store;

use super::launcher::{CountFlags, process_manager, run_folder, worker_command};
use super::worker::WorkerFlags;
use crate::flags::StateFlags;
use crate::logging::LogFlags;
use crate::private_files::write_private_file;
use crate::runtime::{self, StopSignals};
use crate::{secret_key, terminal};
use forwarded::Forwarded;
use haproxy::HaproxyServer;
use postgres::PostgresServer;
use supervision::STARTUP_POLL_INTERVAL;

const EXAMPLES: &str = "\
Examples:
  wisk up
  wisk up --workers 4 --slots 1 --data ~/data

It prints `ready URL` once every worker serves. Ctrl-C stops everything; jobs and results stay in
--state for the next time, and each process's log is in its folder `run`.";

/// How long running jobs get at a stop. It is shorter than a worker's default, since a user is
/// waiting.
const DRAIN_GRACE: Duration = Duration::from_secs(2);
/// How long a process may take to stop before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Start a cluster on this machine: Postgres, HAProxy and workers, on loopback only
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The port for clients; 0 picks a free one
    #[arg(long, env = "WISK_UP_PORT", default_value_t = 8080)]
    port: u16,
    #[command(flatten)]
    state: StateFlags,
    /// The Postgres to use [default: a private one, kept in --state]
    #[arg(long, env = "WISK_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    #[command(flatten)]
    count: CountFlags,
    #[command(flatten, next_help_heading = "Each worker")]
    worker: Forwarded<WorkerFlags>,
    #[command(flatten)]
    log: Forwarded<LogFlags>,
}

pub fn run(args: Args) -> Result<()> {
    args.log.parsed.start()?;
    let is_new = !args.state.state.exists();
    let folder = run_folder(&args.state)?;
    if is_new {
        // The state folder usually lies in a git checkout, and holds a password.
        fs::write(args.state.state.join(".gitignore"), "*\n")?;
    }
    let _lock = lock(&args.state.state)?;
    let key_file = secret_key::file(&args.state);
    if std::env::var_os(secret_key::VARIABLE).is_none_or(|key| key.is_empty()) && !key_file.exists()
    {
        write_private_file(&key_file, &format!("{}\n", SecretKeys::generate()))?;
    }
    // One thread, so that a descriptor meant for one child cannot leak into another.
    runtime::block_on(async {
        let mut signals = StopSignals::listen()?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut servers = Servers::default();
        let outcome = tokio::select! {
            outcome = serve(&args, &folder, &mut servers) => outcome,
            () = signals.next() => Ok(()),
            _ = hangup.recv() => Ok(()),
        };
        tracing::info!("stopping");
        // The file is missing if the start failed.
        let _ = fs::remove_file(args.state.database_url_file());
        // The first SIGTERM drains a worker, and the second has it hand its jobs back.
        let _ = tokio::time::timeout(DRAIN_GRACE, stop_workers(&folder, Signal::TERM)).await;
        tokio::select! {
            () = stop_workers(&folder, Signal::TERM) => {}
            () = signals.next() => stop_workers(&folder, Signal::KILL).await,
        }
        stop_servers(&folder).await;
        outcome
    })
}

/// Kept outside `serve`, so that what they own lasts until they have stopped.
#[derive(Default)]
struct Servers {
    postgres: Option<PostgresServer>,
    haproxy: Option<HaproxyServer>,
}

async fn serve(args: &Args, folder: &Path, servers: &mut Servers) -> Result<()> {
    let autoscale = args.count.autoscale()?;
    // A `wisk up` that was killed leaves these running.
    stop_workers(folder, Signal::KILL).await;
    stop_servers(folder).await;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).with_context(|| {
        format!("cannot listen on port {}; choose another with --port", args.port)
    })?;
    let address = listener.local_addr()?;
    let haproxy = servers.haproxy.insert(HaproxyServer::start(folder, listener)?);
    let database_url = match &args.database_url {
        Some(url) => url.clone(),
        None => {
            servers.postgres.insert(PostgresServer::start(&args.state.state, folder).await?).url()
        }
    };
    let store = Store::connect(&database_url).await?;
    write_private_file(&args.state.database_url_file(), &format!("{database_url}\n"))?;
    let max_workers = autoscale.map_or(u32::MAX, |rule| rule.max_workers);
    let workers = args.count.workers.unwrap_or(DEFAULT_WORKERS).min(max_workers);
    store.set_wanted_workers(workers).await?;

    let flags = [args.worker.arguments.clone(), args.log.arguments.clone()].concat();
    let mut command = worker_command(&database_url, &haproxy.admin_url(), flags)?;
    command
        .args
        .extend(["--listen=127.0.0.1:0", "--internal-listen=127.0.0.1:0"].map(String::from));
    let manager = Box::new(process_manager(&args.state, folder, command)?);
    // The lock on the state already makes this the only launcher of these processes.
    let scaling = ScalingConfig { store, manager, autoscale, elect: false };
    let mut launcher = Launcher::new(Proxy::from_url(&haproxy.admin_url())?, Some(scaling))?;

    haproxy.wait_until_ready().await?;
    loop {
        let round = launcher.run_round().await;
        if let Some(failure) = round.failures.first() {
            bail!("{failure}");
        }
        if round.serving >= workers {
            break;
        }
        tokio::time::sleep(STARTUP_POLL_INTERVAL).await;
    }
    terminal::write_stdout(|out| writeln!(out, "ready http://{address}"))?;
    tokio::join!(launcher.run(), servers.keep_running());
    Ok(())
}

impl Servers {
    async fn keep_running(&mut self) {
        loop {
            let postgres = self.postgres.as_mut().map(PostgresServer::restart_if_exited);
            let haproxy = self.haproxy.as_mut().map(HaproxyServer::restart_if_exited);
            let mut pause = ROUND_INTERVAL;
            for error in [postgres, haproxy].into_iter().flatten().filter_map(Result::err) {
                tracing::error!("{error:#}");
                pause = 4 * ROUND_INTERVAL;
            }
            tokio::time::sleep(pause).await;
        }
    }
}

async fn stop_workers(folder: &Path, signal: Signal) {
    let mut workers = LocalProcessManager::running_in(folder).unwrap_or_default();
    join_all(workers.values_mut().map(|worker| worker.stop(signal, STOP_TIMEOUT))).await;
}

async fn stop_servers(folder: &Path) {
    // Postgres gets SIGINT, since on SIGTERM it would wait for every client to disconnect.
    for (name, signal) in [(haproxy::NAME, Signal::TERM), (postgres::NAME, Signal::INT)] {
        if let Some(mut daemon) = Daemon::adopt(folder, name) {
            daemon.stop(signal, STOP_TIMEOUT).await;
        }
    }
}

fn lock(state: &Path) -> Result<File> {
    let lock = File::open(state)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "another `wisk up` is using {}; stop it, or choose another folder with --state",
            state.display()
        ),
        other => other?,
    }
    Ok(lock)
}
