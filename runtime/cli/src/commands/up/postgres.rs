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

use super::{STARTUP_POLL, revive, write_secret};
use crate::flags::make_private_dir;
use crate::programs;

pub const NAME: &str = "postgres";
const PORT_TRIES: u32 = 5;

pub struct Postgres {
    daemon: Daemon,
    setup: Setup,
}

struct Setup {
    /// Holds `data` and `password`.
    home: PathBuf,
    run_folder: PathBuf,
    password: String,
    port: u16,
}

impl Postgres {
    /// Makes the database the first time, and returns once it accepts connections.
    pub async fn start(state: &Path, run_folder: &Path) -> Result<Self> {
        let home = std::path::absolute(state)?.join("postgres");
        if !home.exists() {
            create(&home)?;
        }
        let password = fs::read_to_string(home.join("password"))
            .with_context(|| format!("cannot read the password in {}", home.display()))?;
        let mut setup = Setup { home, run_folder: run_folder.to_owned(), password, port: 0 };
        // Postgres cannot pick its own port, and a free one may be taken before it binds.
        for _ in 0..PORT_TRIES {
            setup.port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            let mut daemon = setup.start()?;
            while daemon.is_running() {
                if fs::read_to_string(daemon.log_file())?.contains("ready to accept connections") {
                    return Ok(Self { daemon, setup });
                }
                tokio::time::sleep(STARTUP_POLL).await;
            }
            let obituary = daemon.obituary();
            ensure!(obituary.contains("could not bind"), "Postgres {obituary}");
        }
        bail!("Postgres found no free port")
    }

    pub fn url(&self) -> String {
        let Setup { password, port, .. } = &self.setup;
        format!("postgres://wisk:{password}@127.0.0.1:{port}/postgres?sslmode=disable")
    }

    pub fn revive(&mut self) -> Result<()> {
        revive(&mut self.daemon, "Postgres", || self.setup.start())
    }
}

impl Setup {
    fn start(&self) -> Result<Daemon> {
        const BUSY: &str = "the last Postgres has not ended yet";
        ensure!(Daemon::adopt(&self.run_folder, NAME).is_none(), BUSY);
        // Postgres takes its lock file to be live if anything has that pid, even a zombie or, after
        // a reboot, a stranger. If it names our last run, we know better.
        let lock = self.home.join("data/postmaster.pid");
        let last_pid = Daemon::last_pid(&self.run_folder, NAME);
        let text = fs::read_to_string(&lock).unwrap_or_default();
        if last_pid.is_some_and(|pid| text.starts_with(&format!("{}\n", pid.as_raw_pid()))) {
            fs::remove_file(lock)?;
        }

        let version = fs::read_to_string(self.home.join("data/PG_VERSION"))?.trim().parse().ok();
        let access = Access::to(&self.home)?;
        let mut command = access.command(programs::postgres("postgres", version)?);
        command.args(["-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        // Room for each worker's pool, with a few dozen workers.
        command.args(["-c", "max_connections=500"]);
        Daemon::start(&self.run_folder, NAME, &mut command)?.context(BUSY)
    }
}

/// Under another name until it is whole, so that an interrupted run is not taken for a database.
fn create(home: &Path) -> Result<()> {
    let initdb = programs::postgres("initdb", None)?;
    let partial = home.with_extension("partial");
    if partial.exists() {
        fs::remove_dir_all(&partial)?;
    }
    make_private_dir(&partial, "--state")?;
    let password = partial.join("password");
    write_secret(&password, &Alphanumeric.sample_string(&mut rand::rng(), 32))?;
    if geteuid().is_root() {
        let (user, group) = stand_in_for_root()?;
        for path in [&password, &partial] {
            chown(path, Some(user), Some(group))?;
        }
    }
    let access = Access::to(&partial)?;
    let output = access
        .command(initdb)
        .args([
            "--username=wisk",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--pwfile",
        ])
        .arg(access.home.join("password"))
        .output()
        .context("cannot run initdb")?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(fs::rename(partial, home)?)
}

/// Postgres refuses to run as root.
fn stand_in_for_root() -> Result<(u32, u32)> {
    let id = |which, user| {
        let output = Command::new("id").args([which, user]).output().ok()?;
        String::from_utf8_lossy(&output.stdout).trim().parse().ok()
    };
    let found =
        ["postgres", "nobody"].into_iter().find_map(|user| id("-u", user).zip(id("-g", user)));
    found.context("Postgres cannot run as root, and there is no user `postgres` or `nobody`")
}

/// How Postgres's programs get at their folder.
struct Access {
    home: PathBuf,
    /// Under root: the folder's owner, and the open folder.
    stand_in: Option<(fs::Metadata, OwnedFd)>,
}

impl Access {
    /// Root's stand-in may not pass through the folders above, such as `/root` or the state itself.
    /// So it inherits its own folder open, and goes through that.
    fn to(home: &Path) -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self { home: home.to_owned(), stand_in: None });
        }
        let folder = File::open(home)?;
        let inherited = rustix::io::dup(&folder)?;
        let home = format!("/proc/self/fd/{}", inherited.as_raw_fd()).into();
        Ok(Self { home, stand_in: Some((folder.metadata()?, inherited)) })
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        // None of the caller's `PG*` settings or secrets, and messages that can be recognised.
        command.env_clear().env("LC_ALL", "C").envs(
            ["PATH", "TZ"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.current_dir("/").arg("-D").arg(self.home.join("data"));
        if let Some((owner, _)) = &self.stand_in {
            command.uid(owner.uid()).gid(owner.gid());
        }
        command
    }
}
