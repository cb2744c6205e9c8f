//! The private Postgres of `wisk up`. It listens on loopback, and wants a password that only the
//! owner of the state can read.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rand::distr::{Alphanumeric, SampleString};
use rustix::process::geteuid;
use wisk_service::launcher::Daemon;

use super::supervision::{STARTUP_POLL_INTERVAL, restart_if_exited};
use crate::private_files::{make_private_dir, write_private_file};
use crate::programs;

pub const NAME: &str = "postgres";
const MAX_PORT_TRIES: u32 = 5;

pub struct PostgresServer {
    daemon: Daemon,
    config: PostgresConfig,
}

struct PostgresConfig {
    /// Holds `data` and `password`.
    home: PathBuf,
    run_folder: PathBuf,
    password: String,
    port: u16,
}

impl PostgresServer {
    /// Makes the database the first time, and returns once it accepts connections.
    pub async fn start(state: &Path, run_folder: &Path) -> Result<Self> {
        let home = std::path::absolute(state)?.join("postgres");
        if !home.exists() {
            create(&home)?;
        }
        let password = fs::read_to_string(home.join("password"))
            .with_context(|| format!("cannot read the password in {}", home.display()))?;
        let mut config =
            PostgresConfig { home, run_folder: run_folder.to_owned(), password, port: 0 };
        // Postgres cannot pick its own port, and a free one may be taken before it binds.
        for _ in 0..MAX_PORT_TRIES {
            config.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            let mut daemon = config.start()?;
            while daemon.is_running() {
                if config.is_ready() {
                    return Ok(Self { daemon, config });
                }
                tokio::time::sleep(STARTUP_POLL_INTERVAL).await;
            }
            let exit = daemon.describe_exit();
            ensure!(is_port_in_use(&exit), "Postgres {exit}");
        }
        bail!("Postgres found no free port")
    }

    pub fn url(&self) -> String {
        let PostgresConfig { password, port, .. } = &self.config;
        format!("postgres://wisk:{password}@127.0.0.1:{port}/postgres?sslmode=disable")
    }

    pub fn restart_if_exited(&mut self) -> Result<()> {
        restart_if_exited(&mut self.daemon, "Postgres", || self.config.start())
    }
}

/// Postgres exits with status 1 whatever stopped it from starting, so only its log tells the cause.
fn is_port_in_use(log: &str) -> bool {
    log.contains("could not bind")
}

impl PostgresConfig {
    fn lock_file(&self) -> PathBuf {
        self.home.join("data/postmaster.pid")
    }

    /// Reads the lock file's lines if the latest run wrote it. The first line is that run's pid.
    fn read_own_lock_file(&self) -> Option<Vec<String>> {
        let pid = Daemon::last_pid(&self.run_folder, NAME)?.as_raw_pid();
        let text = fs::read_to_string(self.lock_file()).ok()?;
        text.starts_with(&format!("{pid}\n")).then(|| text.lines().map(str::to_owned).collect())
    }

    /// Postgres reports its status in the eighth line of its lock file, which `pg_ctl` waits on
    /// too.
    fn is_ready(&self) -> bool {
        let lines = self.read_own_lock_file().unwrap_or_default();
        lines.get(7).is_some_and(|status| status.trim() == "ready")
    }

    fn start(&self) -> Result<Daemon> {
        const BUSY: &str = "the last Postgres has not ended yet";
        ensure!(Daemon::adopt(&self.run_folder, NAME).is_none(), BUSY);
        // Postgres considers its lock file live if any process has that pid, even a zombie or an
        // unrelated process after a reboot. If the pid is that of the last run, which has ended,
        // the file is stale.
        if self.read_own_lock_file().is_some() {
            fs::remove_file(self.lock_file())?;
        }

        let version = fs::read_to_string(self.home.join("data/PG_VERSION"))?.trim().parse().ok();
        let run_as = RunAs::for_home(&self.home)?;
        let mut command = run_as.command(programs::postgres("postgres", version)?);
        command.args(["-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        // Room for each worker's pool, with a few dozen workers.
        command.args(["-c", "max_connections=500"]);
        Daemon::start(&self.run_folder, NAME, &mut command)?.context(BUSY)
    }
}

/// Creates the database under a temporary name, so that an interrupted `initdb` is not mistaken for
/// a database.
fn create(home: &Path) -> Result<()> {
    let initdb = programs::postgres("initdb", None)?;
    let partial = home.with_extension("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    make_private_dir(&partial, "--state")?;
    let password = partial.join("password");
    write_private_file(&password, &Alphanumeric.sample_string(&mut rand::rng(), 32))?;
    if geteuid().is_root() {
        let (user, group) = unprivileged_user()?;
        for path in [&password, &partial] {
            chown(path, Some(user), Some(group))?;
        }
    }
    let run_as = RunAs::for_home(&partial)?;
    let output = run_as
        .command(initdb)
        .args([
            "--username=wisk",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--pwfile",
        ])
        .arg(run_as.home.join("password"))
        .output()
        .context("cannot run initdb")?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(fs::rename(partial, home)?)
}

/// The uid and gid to run Postgres with when this process is root, which Postgres refuses to be.
fn unprivileged_user() -> Result<(u32, u32)> {
    let id = |which, user| {
        let output = Command::new("id").args([which, user]).output().ok()?;
        String::from_utf8_lossy(&output.stdout).trim().parse().ok()
    };
    let found =
        ["postgres", "nobody"].into_iter().find_map(|user| id("-u", user).zip(id("-g", user)));
    found.context("Postgres cannot run as root, and there is no user `postgres` or `nobody`")
}

/// The folder and the user with which Postgres's programs run.
struct RunAs {
    home: PathBuf,
    /// When this process is root: the folder's metadata, which names its owner, and the open
    /// folder.
    unprivileged: Option<(fs::Metadata, OwnedFd)>,
}

impl RunAs {
    /// The unprivileged user may not be allowed through the folders above, such as `/root` or the
    /// state folder. So it inherits its own folder as a descriptor, and reaches it through
    /// `/proc/self/fd`.
    fn for_home(home: &Path) -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self { home: home.to_owned(), unprivileged: None });
        }
        let folder = File::open(home)?;
        let inherited = rustix::io::dup(&folder)?;
        let home = format!("/proc/self/fd/{}", inherited.as_raw_fd()).into();
        Ok(Self { home, unprivileged: Some((folder.metadata()?, inherited)) })
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        // Drop the caller's `PG*` settings and secrets. `LC_ALL=C` keeps the messages in English
        // for `is_port_in_use`.
        command.env_clear().env("LC_ALL", "C").envs(
            ["PATH", "TZ"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.current_dir("/").arg("-D").arg(self.home.join("data"));
        if let Some((owner, _)) = &self.unprivileged {
            command.uid(owner.uid()).gid(owner.gid());
        }
        command
    }
}
