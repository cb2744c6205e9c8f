//! A Postgres server for one test. It is a copy of one made earlier, so it starts in a moment.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::paths::shared;
use crate::{Finish, Port, Process, Sql, scratch, tool};

/// Has the superuser `wisk`, who needs no password.
pub struct Postgres {
    server: Option<Process>,
    pub port: Port,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let folder = scratch();
        copy(&TEMPLATE, &folder.path().join("data"));
        let mut postgres = Self { server: None, port: Port::reserve(), folder };
        postgres.resume();
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://wisk@{}/postgres", self.port)
    }

    /// A new session.
    pub fn sql(&self) -> Sql {
        Sql::connect(&self.url()).unwrap()
    }

    /// Where `postgresql.conf` and `pg_hba.conf` are.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        self.server.as_ref().unwrap().stderr()
    }

    /// Stops as a crash would: connections break, and the next start replays the log.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Starts again, on the same data and port.
    pub fn resume(&mut self) {
        let mut command = unprivileged("postgres", &self.data_dir());
        command.args(["-D", ".", "-h", "127.0.0.1", "-k", ".", "-c", "fsync=off", "-p"]);
        command.arg(self.port.number.to_string());
        let mut server = Process::spawn_stopped_by(Signal::QUIT, &mut command);
        server.wait_for_log("ready to accept connections");
        self.server = Some(server);
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }
}

/// A [`tool`] that refuses to run as root, set to run in `folder`. Under root it runs as the user
/// `postgres`, who is given the folder.
pub fn unprivileged(program: &str, folder: &Path) -> Command {
    static ACCOUNT: LazyLock<[u32; 2]> = LazyLock::new(|| {
        ["-u", "-g"].map(|which| {
            Command::new("id").args([which, "postgres"]).finish().success().trim().parse().unwrap()
        })
    });
    let mut command = Command::new(tool(program));
    command.current_dir(folder).env("LC_ALL", "C");
    if geteuid().is_root() {
        let [user, group] = *ACCOUNT;
        chown(folder, Some(user), Some(group)).unwrap();
        command.uid(user).gid(group);
    }
    command
}

static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let version = Command::new(tool("postgres")).arg("--version").finish();
    let cache = shared("postgres");
    let template = cache.join(format!("{} {}", version.success().trim(), geteuid().as_raw()));
    // Other test processes may be here too.
    let lock = fs::File::open(&cache).unwrap();
    lock.lock().unwrap();
    if !template.exists() {
        let folder = scratch();
        unprivileged("initdb", folder.path())
            .args(["-D", "data", "-U", "wisk", "-A", "trust", "-E", "UTF8", "--locale=C"])
            .args(["--no-sync", "--wal-segsize=2"])
            .finish()
            .success();
        let staged = tempfile::tempdir_in(&cache).unwrap();
        copy(&folder.path().join("data"), &staged.path().join("data"));
        fs::rename(staged.path().join("data"), &template).unwrap();
    }
    template
});

fn copy(from: &Path, to: &Path) {
    Command::new("cp").arg("-a").args([from, to]).finish().success();
}
